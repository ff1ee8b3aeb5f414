"""Move the pointer: publish, promote and roll back."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

from recsys.config.job import Config
from recsys.errors import BusyError, CrossloopError, InputError, RefusedError
from recsys.publish.barred import barred_by_now, listed_again
from recsys.publish.followers import Followers
from recsys.publish.gate import Verdict, broken_output, goes_back, judge, stale_inputs
from recsys.publish.list_log import ListLog
from recsys.publish.registry import Registered, register, write_report
from recsys.workspace.folder import Pointer, Workspace
from recsys.workspace.run import OUTPUTS, Run


class Outcome(StrEnum):
    PUBLISHED = "Published."
    UNCHANGED = "It is live, and nothing has changed since it was published."
    SHADOW = "Not published, as asked. `recsys promote` publishes it."
    BACKFILL = "Not published: the live run has a later date or time."
    HELD = "Not published: a rollback holds the workspace until `recsys promote`."
    ROLLED_BACK = "Not published: it was rolled back, and nothing has changed since."
    PARTIAL = "The stage is done."


@dataclass(frozen=True)
class Result:
    """`warnings` are about the lists that are live afterwards, whichever run they are from."""

    run: Run
    outcome: Outcome
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Judged(Verdict):
    judged_against: str | None


@dataclass(frozen=True)
class Checked(Judged, Registered):
    """The fields of the run's record that the last stage gives."""


class Publisher:
    """`promote`, `rollback` and `mend` take the workspace's lock; the rest expect it held."""

    def __init__(self, config: Config) -> None:
        self.config, self.workspace = config, Workspace(config)
        self.followers = Followers(config, self.workspace)

    def check_and_register(self, run: Run) -> Checked:
        """The last stage: the gate's verdict, and the MLflow run and model version that show it."""
        judged = vars(self._judge(run))
        self.workspace.confirm()
        registered = register(self.config, run.with_facts(**judged), self.followers.tracker)
        return Checked(**judged, **vars(registered))

    def publish(self, run: Run, shadow: bool) -> Result:
        """Raises RefusedError if the gate refuses."""
        pointer, live, record = self.workspace.pointer(), self.workspace.live(), run.record
        outcome, verdict = None, None
        is_same_model = live is not None and run.night_id == live.night_id
        if pointer and pointer.run == run.id:
            outcome = Outcome.UNCHANGED
        elif pointer and _is_rolled_back(run, pointer, is_same_model):
            outcome = Outcome.ROLLED_BACK
        elif is_same_model and record.published:
            # Its record keeps the verdict that it went live with, which later nights go by.
            verdict = self._judge(run)
        elif record.judged_against != (live and live.id):  # it was made while another was live
            run = run.with_facts(**vars(self._judge(run)))
            self.workspace.confirm()
            write_report(self.config, run)
        run = self.workspace.update(run, last_run_at=datetime.now(UTC))
        judged = run.with_facts(**vars(verdict)) if verdict else run
        if outcome is None and judged.record.refusals:
            raise RefusedError(self._refusal(judged, live))
        if outcome := outcome or self._reason_to_hold_back(run, shadow):
            self.followers.follow_pointer()
            is_live = outcome == Outcome.UNCHANGED
            barred = () if is_live else self._barred_in_live(run, live)
            return Result(run, outcome, (*barred, *self.followers.warnings.values()))
        self.followers.refuse_bad_config()
        self._point_at(run)
        self.followers.follow_pointer()
        new = tuple(each for each in judged.record.warnings if each not in run.record.warnings)
        new += tuple(self.followers.warnings.values())
        return Result(self.workspace.require_live(), Outcome.PUBLISHED, new)

    def promote(self, run_id: str | None = None) -> Result:
        """Publish a run whatever the gate doubted, by default the last, and lift any hold."""
        with self.workspace.locked():
            finished = [run for run in self.workspace.runs() if run.record.mlflow_run]
            if not (run_id or finished):
                raise InputError(f"{self.workspace.folder} has no finished run to promote.")
            run = self.workspace.run(run_id) if run_id else self._last_to_run(finished)
            if broken := " ".join(broken_output(run.record)):
                raise RefusedError(f"Run {run.id} cannot be promoted. {broken}")
            if not run.record.model_version:
                raise InputError(f"Run {run.id} did not finish, so it cannot be promoted.")
            _require_whole(run)
            self.followers.refuse_bad_config()
            replaced = self.workspace.live()
            self.followers.before_move()
            self._point_at(self.workspace.update(run, silent=list(stale_inputs(run.record))))
            return self._moved_by_hand(replaced)

    def rollback(self, hold: bool = False) -> Result:
        with self.workspace.locked():
            pointer, earlier = self.workspace.pointer(), self.workspace.earlier_runs()
            if not (pointer and earlier):
                raise InputError(f"{self.workspace.folder} has no earlier published run.")
            _require_whole(self.workspace.run(earlier[-1]))
            replaced = self.workspace.live()
            # The pointer moves first, so a rollback works while MLflow is down.
            back = Pointer(
                run=earlier[-1],
                earlier=earlier[:-1],
                hold=hold or pointer.hold,
                rolled_back=[*pointer.rolled_back, pointer.run],
            )
            self.followers.before_move()
            self.workspace.point(back)
            return self._moved_by_hand(replaced)

    def mend(self) -> list[str]:
        """As `follow_pointer`. A run at work is left to do that itself."""
        with suppress(BusyError), self.workspace.locked():
            return self.followers.follow_pointer()
        return []

    def _last_to_run(self, finished: list[Run]) -> Run:
        """A live run that ran last does not hide a later night that has never been live."""
        runs, live = sorted(finished, key=lambda run: run.record.recency), self.workspace.live()
        if live is None or runs[-1].id != live.id:
            return runs[-1]
        nights = [run for run in finished if not run.record.night and run.id > live.night_id]
        waiting = [run for run in nights if not (run.record.published or self._is_backfill(run))]
        return waiting[-1] if waiting else live

    def _is_backfill(self, run: Run) -> bool:
        return run.record.as_of_given and self._goes_back(run)

    def _judge(self, run: Run) -> Judged:
        """A backfill has less data and replaces nothing, so it is judged on its own."""
        record, (live, before) = run.record, self._references(run)
        is_back = self._goes_back(run)
        verdict = judge(run, None if is_back and record.as_of_given else live, before)
        refusals, warnings = list(verdict.refusals), list(verdict.warnings)
        if live and not (is_back or refusals):
            warnings += listed_again(run, live)
        if live and is_back and not record.as_of_given:
            refusals.append(
                f"The newest rows are gone: the interactions end before {record.as_of}, and the "
                f"live run is as of {live.record.as_trained.moment}. Check their export."
            )
        return Judged(refusals, warnings, verdict.silent, live.id if live else None)

    def _references(self, run: Run) -> tuple[Run | None, Run | None]:
        """The live run, and the one before it. A new model looks past refreshes that passed."""
        live, before = self.workspace.live(), self.workspace.earlier_runs()[-1:]
        is_doubted_refresh = live and live.record.night and live.record.refusals
        if live and run.night_id != live.night_id and not is_doubted_refresh:
            return live, self.workspace.previous_model()
        return live, self.workspace.run(before[0]) if before else None

    def _goes_back(self, run: Run) -> bool:
        """By the events that each has seen, whatever date a refresh was given."""
        live, before = self.workspace.live(), self.workspace.previous_model()
        earlier, today = before.record.as_trained if before else None, self.config.today
        return bool(
            live and goes_back(run.record.as_trained, live.record.as_trained, earlier, today)
        )

    def _reason_to_hold_back(self, run: Run, shadow: bool) -> Outcome | None:
        pointer = self.workspace.pointer()
        if shadow:
            return Outcome.SHADOW
        if self._goes_back(run):
            return Outcome.BACKFILL
        return Outcome.HELD if pointer and pointer.hold else None

    def _refusal(self, run: Run, live: Run | None) -> str:
        parts = ["Refused to publish.", *run.record.refusals]
        if live:
            parts += [f"Run {live.id} stays live.", *self._barred_in_live(run, live)]
        parts.append("Mend the cause and run again.")
        if not any(broken_output(run.record)):
            parts.append(f"If the change is real, `recsys promote CONF {run.id}` accepts it.")
        return " ".join([*parts, f"Report: {run.report}"])

    def _barred_in_live(self, run: Run, live: Run | None) -> tuple[str, ...]:
        later = max(run, live or run, key=lambda each: each.record.cutoff)
        return tuple(barred_by_now(self.config, later.record.moment))

    def _point_at(self, run: Run) -> None:
        pointer = self.workspace.pointer()
        before = [*self.workspace.earlier_runs(), pointer.run] if pointer else []
        earlier = [each for each in before if each != run.id]
        rolled_back = pointer.rolled_back if pointer and pointer.run == run.id else []
        self.workspace.point(Pointer(run=run.id, earlier=earlier, rolled_back=rolled_back))

    def _moved_by_hand(self, replaced: Run | None) -> Result:
        """The run was made earlier, under the rules and the stock of its day."""
        live = self.workspace.require_live()
        try:
            self.followers.follow_pointer()
        except CrossloopError as error:  # the pointer has moved all the same
            raise type(error)(" ".join([str(error), *self._barred(live, replaced)])) from None
        warnings = (*self._barred(live, replaced), *self.followers.left_behind())
        warnings += tuple(self.followers.warnings.values())
        return Result(self.workspace.require_live(), Outcome.PUBLISHED, warnings)

    def _barred(self, live: Run, replaced: Run | None) -> tuple[str, ...]:
        barred = barred_by_now(self.config)
        items = barred or (listed_again(live, replaced) if replaced else ())
        return (*items, *ListLog(self.config).users_back_in(live))


def _is_rolled_back(run: Run, pointer: Pointer, is_same_model: bool) -> bool:
    """Stock comes and goes, so tables of the live model are held back only until others go live."""
    if is_same_model:
        return run.id in pointer.rolled_back
    return run.record.published and run.id not in pointer.earlier


def _require_whole(run: Run) -> None:
    if damaged := run.damaged_file(OUTPUTS):
        raise RefusedError(f"Run {run.id} cannot go live: its file {damaged} is lost or cut short.")
