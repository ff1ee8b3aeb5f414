"""Would a run take the lists back in time? A date that was mistyped must not block all others."""

from datetime import date, timedelta

from recsys.config.period import day_number
from recsys.publish.gate.days import logs_of, silence
from recsys.workspace.record import INTERACTIONS, Record


def goes_back(run: Record, live: Record, before_live: Record | None, today: date) -> bool:
    """Whether the run's date is earlier than the live run's, and hides events that it saw."""
    assert run.as_of and live.as_of
    if run.as_of >= live.as_of:
        return False
    log = logs_of(live)[INTERACTIONS]
    if not log.health.daily_rows:  # without times, only a second run can vouch for a date
        return bool(before_live and before_live.as_of and run.as_of < before_live.as_of)
    if log.newest_day is not None and day_number(run.as_of) > log.newest_day:
        return False
    is_late = live.as_of > today + timedelta(days=1) or silence(log) is not None
    if is_late or (live.refusals and not run.as_of_given):
        return before_live is not None and goes_back(run, before_live, None, today)
    return True
