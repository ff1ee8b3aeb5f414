"""What the log of published lists costs a night, on generated lists.

python benchmarks/list_log.py [USERS] [DAYS]

Each user has two lists of ten among 20,000 items, and a fifth of their places change every day.
"""

import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys import columns as c
from recsys.config.job import Config
from recsys.config.loading import make_config
from recsys.config.period import day_number
from recsys.data.index import Index
from recsys.data.policy import IN_MODEL_GROUP, ListPolicy
from recsys.data.snapshot import Timeline
from recsys.evaluation.outcomes import measure
from recsys.publish.list_log import SCHEMA, ListLog, parts_of
from recsys.publish.rotation import write_rested
from recsys.storage import file_sizes, make_folder, remove_tree, write_table
from recsys.workspace.folder import Pointer, Workspace
from recsys.workspace.run import INTERACTIONS, ListHealth, Run

ITEMS, TOP_N, USERS_PER_FILE = 20_000, 10, 20_000
FIRST = date(2025, 1, 1)
ITEM_IDS = pa.array([f"sku-{number:06}" for number in range(ITEMS)])


@contextmanager
def timed(label: str) -> Iterator[None]:
    started = time.process_time()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{label}: {time.process_time() - started:.2f} CPU seconds; peak so far {peak} MB")


def finished_run(workspace: Workspace, day: date, users: pa.Array, top: np.ndarray) -> Run:
    """`top` is (2, users, TOP_N): the default list and `home`."""
    run, policies = workspace.new_run(""), dict.fromkeys([c.RECOMMENDATIONS, "home"], ListPolicy())
    timeline = Timeline(np.array([day_number(day) - 1.0, day_number(day)]), True)
    tables = pa.table({c.USER: users}), pa.table({c.ITEM: ITEM_IDS})
    Index(day, timeline, "UTC", [], *tables, policies).save(run.model)
    make_folder(run.inputs / INTERACTIONS)
    for table, items in zip([c.RECOMMENDATIONS, c.LISTS], top, strict=True):
        make_folder(run.table(table))
        for start in range(0, len(users), USERS_PER_FILE):
            own = items[start : min(start + USERS_PER_FILE, len(users))]
            row, place = np.indices(own.shape, np.int32).reshape(2, -1)
            name, shelf, group = (pa.repeat(v, own.size) for v in ("home", "", IN_MODEL_GROUP))
            rows = [name, shelf, users.take(start + row), ITEM_IDS.take(own.ravel()), group]
            file = run.table(table) / f"{start}.parquet"
            write_table(pa.table([*rows, place + 1], schema=SCHEMA), file)
    run.take_inventory()
    health = ListHealth(users=0, missing_users=0, not_finite=0, sameness=0, by_basis={})
    return workspace.update(run, as_of=day, as_of_given=True, lists=health, seconds={"score": 0})


def nights(config: Config, n_users: int, days: int) -> None:
    random, workspace, log = np.random.default_rng(0), Workspace(config), ListLog(config)
    users = pa.array(sorted(random.bytes(8).hex() for _ in range(n_users)))
    top = np.zeros((2, n_users, TOP_N), np.int32)
    for night in range(days):
        changed = random.random(top.shape, np.float32) < (0.2 if night else 1)
        top[changed] = ITEMS * random.random(changed.sum()) ** 3
        is_last = night == days - 1
        run = finished_run(workspace, FIRST + timedelta(night), users[: n_users - is_last], top)
        workspace.point(Pointer(run=run.id))
        if night < days - 2:
            log.follow(workspace)
            remove_tree(run.folder)
            continue
        with timed("Logging a night that removes a user" if is_last else "Logging a night"):
            log.follow(workspace)
    size = sum(file_sizes(log.folder).values())
    print(f"The log: {size / 1e6:.0f} MB, {size / top.size / days:.2f} bytes a row")
    with timed("Rotation of both lists"):
        write_rested(config, run.model)
    chosen = random.integers(n_users, size=n_users)
    goals = pa.table({c.USER: users.take(chosen), c.ITEM: ITEM_IDS.take(top[0, chosen, 0])})
    events = goals.to_pandas().assign(time=day_number(FIRST) + days * random.random(n_users))
    spans = log.spans()
    by_part: dict[int, pd.DataFrame] = dict(
        list(events.groupby(parts_of(goals[c.USER], spans[0].entry.parts)))
    )
    with timed("Outcomes, after Spark has read the events"):
        measure(log, spans, events[c.TIME].max(), by_part.__getitem__)


def main(n_users: int = 200_000, days: int = 35) -> None:
    with tempfile.TemporaryDirectory() as folder:
        columns = {name: name for name in (c.USER, c.ITEM, c.TIME)}
        settings = {
            "name": "log",
            "workspace": "workspace",
            "inputs": {INTERACTIONS: {"path": "unread.csv", "columns": columns}},
            "rules": {"rotate": {"after": 3, "within": "14d"}},
            "lists": {"home": {}},
        }
        config = make_config(settings, Path(folder), "the benchmark")
        with Workspace(config).locked():
            nights(config, n_users, days)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
