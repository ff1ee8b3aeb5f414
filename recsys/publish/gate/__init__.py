"""Is what a run is about to publish fit to replace what is live? See docs/gate.md.

days         each log's newest days, against its own past
sizes        how much each input holds, against the live run
continuity   whether ids and histories carry on from the live run
lists        the published tables, rules included, against the live ones and recent events
named_lists  each of them, against the live one of its name
validation   the models' lead over their baselines, against the live run's
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta

from recsys.config.period import day_number
from recsys.publish.gate import continuity, days, lists, named_lists, sizes, validation
from recsys.publish.gate.days import logs_of
from recsys.publish.tables import Outputs, is_whole
from recsys.workspace.run import INTERACTIONS, Record, Run


@dataclass(frozen=True)
class Verdict:
    """`silent` names the stale inputs that an earlier `promote` accepted."""

    refusals: list[str]
    warnings: list[str]
    silent: list[str]


def judge(run: Run, live: Run | None, before_live: Run | None = None) -> Verdict:
    """With nothing live to protect, only broken output is refused, and doubts are warnings."""
    record = run.record
    if broken := list(broken_output(record)):
        return Verdict(broken, [], [])
    stale = stale_inputs(record)
    warnings = list(named_lists.empty_lists(record))
    if live is None:
        return Verdict([], [*stale.values(), *_first_doubts(run), *warnings], [])
    silent = [name for name in stale if name in live.record.silent]
    tonight, theirs = Outputs(run), Outputs(live)
    doubts = list(_doubts(tonight, theirs, before_live))
    warnings += sizes.restocked(tonight, theirs) if is_whole(live) else ()
    # A live run that was promoted over doubts may be the odd one out.
    is_same_model = run.night_id == live.night_id
    was_promoted = live.record.refusals or (live.record.as_trained.refusals and not is_same_model)
    if doubts and was_promoted and before_live and not any(_doubts(tonight, Outputs(before_live))):
        doubts = []
    if is_same_model:
        return Verdict(_advising_once(doubts), warnings, live.record.silent)
    unsettled = [reason for name, reason in stale.items() if name not in silent]
    accepted = [f"{stale[name]} A promotion has accepted this." for name in silent]
    if not record.has_horizon_of(live.record):
        accepted += validation.trails_baseline(record)
    return Verdict(unsettled + _advising_once(doubts), accepted + warnings, silent)


def broken_output(run: Record) -> Iterator[str]:
    """What no `promote` can overrule."""
    if run.failure:
        yield run.failure
    if run.lists and run.lists.not_finite:
        yield f"{run.lists.not_finite:,} scores are not finite."
    if run.lists and run.lists.missing_users:
        hint = "" if run.lists.users else f" {sizes.CHECK_RULES}"
        yield f"{run.lists.missing_users:,} users have no list.{hint}"
    counts = {f"the list {name}": each.not_finite for name, each in run.named_lists.items()}
    for where, count in (counts | run.not_finite).items():
        if count:
            yield f"{count:,} scores of {where} are not finite."
    for name, each in run.named_lists.items():
        if each.missing_users:
            yield f"{each.missing_users:,} users lack the list {name}, which has items for them."


def stale_inputs(run: Record) -> dict[str, str]:
    return {name: reason for name, log in logs_of(run).items() if (reason := days.silence(log))}


def goes_back(run: Record, live: Record, before_live: Record | None, today: date) -> bool:
    """Whether the run's moment is earlier than the live run's, and hides events that it saw.

    A date that was mistyped must not block all others.
    """
    assert run.as_of and live.as_of
    if run.cutoff >= live.cutoff:
        return False
    log = logs_of(live)[INTERACTIONS]
    if not log.health.daily_rows:  # without times, only a second run can vouch for a date
        return bool(before_live and run.cutoff < before_live.cutoff)
    if log.newest_day is not None and day_number(run.as_of) > log.newest_day:
        return False
    # A default date is the next midnight, which must not block the rest of the day's runs.
    if not live.as_of_given and log.health.newest and run.cutoff > log.health.newest:
        return False
    is_late = live.as_of > today + timedelta(days=1) or days.silence(log) is not None
    if is_late or (live.refusals and not run.as_of_given):
        return before_live is not None and goes_back(run, before_live, None, today)
    return True


def _advising_once(doubts: list[str]) -> list[str]:
    """One bad rule trips several checks, which all end in the same advice."""
    advice = f" {sizes.CHECK_RULES}"
    return [
        doubt.removesuffix(advice) if any(advice in later for later in doubts[at + 1 :]) else doubt
        for at, doubt in enumerate(doubts)
    ]


def _first_doubts(run: Run) -> Iterator[str]:
    for name, log in logs_of(run.record).items():
        yield from days.unusual_days(log, None)
        if log.health.overlap == 0:
            fix = "Check its ids, or give a `user_map`."
            yield f"{name} shares no user with the interactions. {fix}"
    yield from lists.unfit_alone(Outputs(run))
    yield from validation.trails_baseline(run.record)


def _doubts(tonight: Outputs, theirs: Outputs, before_live: Run | None = None) -> Iterator[str]:
    """Causes come before their effects. Runs with one model differ in no event or validation."""
    run, live = tonight.run, theirs.run
    is_readable, is_new_model = is_whole(live), run.night_id != live.night_id
    if is_readable and is_new_model:
        yield from continuity.broken_ids(tonight, theirs)
    if is_new_model:
        yield from _changed_logs(run.record, live.record)
    yield from sizes.changed_inputs(run.record, live.record)
    common: list[str] = []
    if is_readable:
        common = [*sizes.changed_rules(tonight, theirs), *lists.unfit_to_replace(tonight, theirs)]
    # What is wrong with the default list is wrong with all, and is said once.
    yield from common or named_lists.unfit_to_replace(run.record, live.record)
    if is_new_model:
        references = [each.record for each in (live, before_live) if each]
        yield from validation.worse_than_before(run.record, references)


def _changed_logs(run: Record, live: Record) -> Iterator[str]:
    live_logs = logs_of(live)
    for name, log in logs_of(run).items():
        yield from days.unusual_days(log, live_logs.get(name))
        if name in live_logs:
            yield from days.lost_days(log, live_logs[name])
