"""Keep users' data in a local workspace from other accounts, and the published tables open.

Spark's JVM and the executors choose their own files' modes, so every write happens behind a closed
folder. A run's whole folder is closed while it is at work. It opens once all in it but the tables
is closed in its turn.
"""

import grp
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from recsys.config.job import MLFLOW_ARTIFACTS, MLFLOW_DATABASE, Config
from recsys.errors import ConfigError
from recsys.storage import Place
from recsys.workspace import layout
from recsys.workspace.run import TABLES

_WRITTEN_BY = {
    "run": (MLFLOW_ARTIFACTS,),
    "check": (layout.CHECKED_INPUTS,),
    "evaluation": (MLFLOW_ARTIFACTS, layout.EVALUATIONS, layout.EVALUATION_CACHE),
}


class Access:
    """Does nothing at a URI, where the store has its own permissions."""

    def __init__(self, config: Config) -> None:
        self._config, self._share = config, config.share

    @contextmanager
    def guarding(self, activity: str) -> Iterator[None]:
        """Close what is there, and what the activity will write to. Its lock must be held."""
        config, written = self._config, _WRITTEN_BY.get(activity, ())
        self.make_folder(layout.log_folder(config))
        for name in written:
            self.make_folder(config.workspace / name)
        if MLFLOW_ARTIFACTS in written and config.tracks_in_workspace:
            self.make_file(config.workspace / MLFLOW_DATABASE)
        self._close_all(activity)
        try:
            yield
        finally:
            self._close_all(activity)

    def make_folder(self, folder: Place) -> None:
        if isinstance(folder, Path):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            self._close(folder)

    def make_file(self, file: Place) -> None:
        """An empty one, unless it is there. Whatever fills it keeps its mode."""
        if isinstance(file, Path) and not file.exists():
            file.touch(0o600)
            self._close(file)

    def open_tables(self, run: Place) -> None:
        """To whoever may enter the folder of runs."""
        if isinstance(run, Path):
            with _unless_gone_or_anothers():
                for part in run.iterdir():
                    if part.name != TABLES:
                        self._close_tree(part)
                run.chmod(stat.S_IMODE(run.parent.stat().st_mode))

    def _close_all(self, activity: str) -> None:
        config, folder = self._config, self._config.workspace
        for log in layout.log_folder(config).glob("spark-*.log"):
            self._close(log)
        if not isinstance(folder, Path):
            return
        names = [name for name in layout.PRIVATE_FOLDERS if name != layout.LOGS]
        names.append(layout.list_log_folder(folder).name)
        if config.tracks_in_workspace:
            names.append(MLFLOW_DATABASE)
        if os.path.lexists(folder / layout.FRAMES / "interactions"):
            names.append(layout.FRAMES)
        for name in names:
            self._close_tree((folder / name).resolve())
        if activity == "run":
            for run in layout.run_folders(folder):
                self.open_tables(run)

    def _close_tree(self, top: Path) -> None:
        self._close(top)
        if not top.is_symlink():
            for folder, folders, files in os.walk(top):
                for name in folders + files:
                    self._close(Path(folder, name))

    def _close(self, path: Path) -> None:
        """A change that is not needed is not made, since it would count as a changed input."""
        group = self._group
        with _unless_gone_or_anothers():
            found = path.lstat()
            if stat.S_ISLNK(found.st_mode):
                return
            mode = found.st_mode & stat.S_IRWXU
            if self._share and group is not None:
                mode |= mode >> 3 & (0o070 if self._share.write else 0o050)
                mode |= stat.S_ISGID if stat.S_ISDIR(found.st_mode) else 0
                if found.st_gid != group:
                    os.chown(path, -1, group)
            if stat.S_IMODE(found.st_mode) != mode:
                path.chmod(mode)

    @cached_property
    def _group(self) -> int | None:
        if not self._share:
            return None
        name = self._share.group
        try:
            group = name if isinstance(name, int) else grp.getgrnam(name).gr_gid
        except KeyError:
            raise ConfigError(f"share.group: this machine has no group '{name}'.") from None
        if os.geteuid() and group not in (os.getegid(), *os.getgroups()):
            raise ConfigError(f"share.group: this account is not in the group '{name}'.")
        return group


def _unless_gone_or_anothers() -> suppress:
    """An executor's files are its own, and lie behind a closed folder of ours."""
    return suppress(FileNotFoundError, NotADirectoryError, PermissionError)
