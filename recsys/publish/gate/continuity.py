"""Do ids mean tonight what they meant in the live run?"""

from collections.abc import Iterator
from datetime import timedelta
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pyarrow.dataset as ds

from recsys import columns as c
from recsys.etl.spelling import Ids, absent, case_matters, respelt
from recsys.publish.gate.days import OVERLAP_DAYS, logs_of
from recsys.publish.tables import Outputs
from recsys.workspace.run import INTERACTIONS

KEPT_IDS_BELOW = 0.5
ODD_SHARE = 0.25
MIN_IDS = 5
KEPT_PAIRS_BELOW = 0.7
KEPT_RECENT_PAIRS_BELOW = 0.5
MIN_PAIRS = 20
BUCKETS_OF_PAIRS = 4


def broken_ids(tonight: Outputs, live: Outputs) -> Iterator[str]:
    now, then = (
        {c.USER: each.index.users[c.USER], c.ITEM: each.index.items[c.ITEM]}
        for each in (tonight, live)
    )
    new = {side: absent(now[side], then[side]) for side in now}
    found = list(_swapped(new, then))
    if not found:
        for side in now:
            respellings = list(_respelt(side, new[side], then[side]))
            lasting = _lasting(side, len(then[side]), tonight, live)
            found += respellings or _replaced(side, now[side], new[side], then[side], lasting)
    yield from found or _rewritten_histories(tonight, live)


def _swapped(new: dict[str, Ids], then: dict[str, Ids]) -> Iterator[str]:
    """Where users and items are numbered alike, only the histories can tell."""
    if len(absent(then[c.USER], then[c.ITEM])) < len(then[c.USER]):
        return
    items, users = (
        new[side].filter(pc.is_in(new[side], value_set=then[other]))
        for side, other in [(c.ITEM, c.USER), (c.USER, c.ITEM)]
    )
    if len(users) and len(items) >= max(MIN_IDS, ODD_SHARE * len(new[c.ITEM])):
        yield (
            f"{len(items):,} new item ids are users of the live run, such as '{pc.min(items)}', "
            f"and {len(users):,} new user ids are items. Look for swapped columns."
        )


def _respelt(side: str, new: Ids, then: Ids) -> Iterator[str]:
    twins = respelt(new, then)
    if len(twins) >= MIN_IDS and case_matters(then):
        twins = [(ours, theirs) for ours, theirs in twins if ours.lower() != theirs.lower()]
    if len(twins) >= max(MIN_IDS, ODD_SHARE * len(new)):
        yield (
            f"{len(twins):,} {side} ids of the live run now come in another spelling, such as "
            f"'{twins[0][0]}' for '{twins[0][1]}'. Export the ids as before."
        )


def _lasting(side: str, count: int, tonight: Outputs, live: Outputs) -> float:
    """How many of the live run's ids should still be there.

    Its newcomers may have been fake, and a rolling export has dropped some of its days.
    """
    logs, since = logs_of(live.run.record), live.index.as_of - timedelta(days=OVERLAP_DAYS)
    newcomers = (log.since(since, side) for log in logs.values() if side in log.health.ids)
    rows, days = (
        logs[INTERACTIONS].table["rows"],
        logs_of(tonight.run.record)[INTERACTIONS].real_days,
    )
    covered = rows.loc[days[0] :].sum() / rows.sum() if len(days) and len(rows) else 1
    return covered * (count - max(newcomers, default=0))


def _replaced(side: str, now: Ids, new: Ids, then: Ids, lasting: float) -> Iterator[str]:
    kept = len(now) - len(new)
    if kept < KEPT_IDS_BELOW * lasting and min(lasting - kept, len(new)) >= MIN_IDS:
        yield (
            f"The {side} ids do not carry on: only {kept:,} of the live run's {len(then):,} are "
            f"left. Those were like '{pc.min(absent(then, now))}', and the new ones are like "
            f"'{pc.min(new)}'. Check `columns.{side}`, and the export."
        )


def _rewritten_histories(tonight: Outputs, live: Outputs) -> Iterator[str]:
    """The same ids may have been dealt out anew, as by a table whose keys were rebuilt."""
    then = pd.concat(islice(live.sampled_events(), BUCKETS_OF_PAIRS))
    then = then.assign(
        user=tonight.index.user_numbers(live.index.users[c.USER])[then[c.USER]],
        item=tonight.index.item_numbers(live.index.items[c.ITEM])[then[c.ITEM]],
    ).query("user >= 0")
    wanted = ds.field(c.USER).isin(then[c.USER].unique())
    now = tonight.events.to_table([c.USER, c.ITEM, c.TIME], filter=wanted).to_pandas()
    then = then[then[c.USER].isin(now[c.USER])]
    if tonight.index.timeline.timed and live.index.timeline.timed:
        # A rolling export has dropped its oldest days.
        covered = (now[c.TIME].min(), tonight.run.record.cutoff)
        then = then[then[c.TIME].between(*covered, inclusive="left")]
    is_kept = _pairs(then).isin(_pairs(now))
    is_recent = (then[c.TIME] >= np.floor(then[c.TIME].max()) + 1 - OVERLAP_DAYS).to_numpy()
    for kept, limit, which in [
        (is_kept, KEPT_PAIRS_BELOW, "events"),
        (is_kept[is_recent], KEPT_RECENT_PAIRS_BELOW, "newest events"),
    ]:
        if len(kept) >= MIN_PAIRS and kept.mean() < limit:
            yield (
                f"Users' histories do not carry on: they keep only {kept.mean():.0%} of the "
                f"{which} that they had in the live run. Look for ids that were dealt out anew, "
                "or a join that went wrong."
            )
            return


def _pairs(events: pd.DataFrame) -> pd.Index:
    return pd.Index((events[c.USER].to_numpy(np.int64) << 32) + events[c.ITEM].to_numpy())
