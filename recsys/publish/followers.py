"""Keep the `champion` alias, the sinks and the log of lists in step with the pointer."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from recsys.config.job import Config, Sink
from recsys.errors import BusyError, ConfigError, CrossloopError, Problems
from recsys.publish.list_log import ListLog
from recsys.publish.registry import register
from recsys.publish.sinks import open_sink
from recsys.publish.sinks.base import Owner, Table
from recsys.storage import explaining_storage
from recsys.workspace.folder import Workspace
from recsys.workspace.layout import RUN_ID
from recsys.workspace.run import Run

if TYPE_CHECKING:
    from recsys.publish.registry.tracker import Tracker


class Followers:
    """The caller holds the workspace's lock."""

    def __init__(self, config: Config, workspace: Workspace) -> None:
        self.config, self.workspace = config, workspace
        self.warnings: dict[str, str] = {}
        """For each sink that was last filled without some rows."""
        self._is_checked = False

    @cached_property
    def tracker(self) -> "Tracker":
        # Slow, so a run imports it while Spark starts.
        from recsys.publish.registry.tracker import Tracker

        workspace = self.workspace
        return Tracker(
            self.config, workspace.id, workspace.confirm, lambda run: bool(workspace.find(run))
        )

    def prepare(self) -> None:
        """Stop before a night's work for a dead server, or a model or table that is out of reach.

        Also mend what a killed run left undone. If that fails, tonight's run may yet cure it.
        """
        self._check()
        with suppress(CrossloopError):
            self.follow_pointer()
        self.workspace.confirm()

    def refuse_bad_config(self) -> None:
        """Before a run goes live that the alias or a sink could never follow. An outage may end."""
        try:
            if not self._is_checked:
                self._check()
        except (ConfigError, BusyError):
            raise
        except CrossloopError:
            return

    def before_move(self) -> None:
        """A run that a kill kept out of the log can be added only while it is still live."""
        with suppress(CrossloopError), explaining_storage():
            ListLog(self.config).follow(self.workspace)

    def follow_pointer(self) -> list[str]:
        """Put the log, the alias and each sink on the live run, and name those that were behind.

        One that fails does not hold up the others.
        """
        if not (live := self.workspace.live()):
            return []
        if not live.record.published:
            live = self.workspace.update(live, published=True)
        followers: dict[str, Callable[[], bool]] = {
            "The log of published lists": partial(ListLog(self.config).follow, self.workspace),
            "The champion alias": partial(self._move_alias, live),
        }
        for sink in self.config.publish:
            table = self._open(sink)
            followers[table.title] = partial(table.follow, live.id, live.table(sink.rows))
        moved, failures = [], []
        for title, follow in followers.items():
            try:
                with explaining_storage():
                    moved += [title] if follow() else []
            except BusyError:
                raise
            except CrossloopError as error:
                failures.append(f"{title} is not on it. {error}")
        if failures:
            advice = "`recsys status` tries again."
            raise CrossloopError(" ".join([f"Run {live.id} is live.", *failures, advice]))
        return moved

    def left_behind(self) -> list[str]:
        """Warnings of the sinks that the live run has no rows for. A site still reads them."""
        live = self.workspace.require_live()
        return [
            f"Run {live.id} has no {sink.rows}, so the table {sink.table} stays as it was until "
            "the next run."
            for sink in self.config.publish
            if not live.table(sink.rows).exists()
        ]

    def _check(self) -> None:
        problems = Problems()
        with problems.noted():
            self.tracker.check()
        for sink in self.config.publish:
            with problems.noted():
                self._open(sink).rehearse()
        problems.refuse()
        self._is_checked = True

    def _open(self, sink: Sink) -> Table:
        owner = Owner(
            self.workspace.id,
            self._made,
            self._left_unmarked,
            self._note_unmarked,
            self.workspace.confirm,
            self.warnings.__setitem__,
        )
        return open_sink(sink, self.config, self.workspace.spark_log, owner)

    def _made(self, run_id: str) -> bool:
        """MLflow is asked last, so that a rollback works while it is down."""
        return bool(RUN_ID.fullmatch(run_id)) and (
            bool(self.workspace.find(run_id)) or self.tracker.remembers(run_id, self.workspace.id)
        )

    def _left_unmarked(self, run_id: str, title: str) -> bool:
        """0.1.0 marked no table. A later run in an unmarked one was copied there, unless noted."""
        if run := self.workspace.find(run_id):
            return run.record.is_from_first_release or title in run.record.unmarked_tables
        if not RUN_ID.fullmatch(run_id):
            return False
        return self.tracker.remembers(run_id, self.workspace.id, untagged=True)

    def _note_unmarked(self, title: str) -> None:
        live = self.workspace.require_live()
        self.workspace.update(live, unmarked_tables=sorted({*live.record.unmarked_tables, title}))

    def _move_alias(self, live: Run) -> bool:
        """Also mends a registry that is new or was emptied."""
        if live.record.model_version not in self.tracker.versions_of(str(live.record.mlflow_run)):
            self.workspace.confirm()
            self.workspace.access.make_file(live.report)
            live = self.workspace.update(live, **vars(register(self.config, live, self.tracker)))
        if self.tracker.champion() == live.record.model_version:
            return False
        self.tracker.set_champion(str(live.record.model_version))
        return True
