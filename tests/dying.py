"""A nightly run that kills itself with SIGKILL: python dying.py CONF DATE MOMENT

MOMENT is a stage, which dies as it writes its first file, or `alias`, just after the pointer.
"""

import os
import signal
import sys
import threading
import time
from contextlib import contextmanager
from datetime import date

from recsys.config.loading import load_config
from recsys.pipeline import STAGES, Monitor
from recsys.pipeline.nightly import run_nightly
from recsys.workspace.folder import Workspace

SIDE_BY_SIDE = {"neighbourhoods": "/pairs", "train": "/model"}
"""The folder that each of them writes to first."""


def die():
    os.killpg(0, signal.SIGKILL)


class DyingMonitor(Monitor):
    def __init__(self, folder, stage):
        self.folder, self.title = folder, STAGES.get(stage)
        self.own = SIDE_BY_SIDE.get(stage, "")

    @contextmanager
    def stage(self, title):
        if self.title in title.split("; "):
            threading.Thread(target=self.watch, args=[self.files()], daemon=True).start()
        yield

    def files(self):
        folders = (each for each in os.walk(self.folder) if each[0].endswith(self.own))
        return {(top, name) for top, _, names in folders for name in names}

    def watch(self, before):
        while self.files() == before:
            time.sleep(0.002)
        die()


if __name__ == "__main__":
    config, as_of, moment = load_config(sys.argv[1]), date.fromisoformat(sys.argv[2]), sys.argv[3]
    if moment == "alias":
        point = Workspace.point
        Workspace.point = lambda *arguments: (point(*arguments), die())
    run_nightly(config, as_of, monitor=DyingMonitor(config.workspace / "runs", moment))
