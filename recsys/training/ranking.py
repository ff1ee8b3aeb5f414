"""Train a ranker, and measure it against popularity on data that it has not yet seen."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from recsys.data.holdout import Holdout, hold_out, with_new_users
from recsys.data.snapshot import Snapshot
from recsys.errors import InputError
from recsys.memory import release_own_memory
from recsys.metrics.statistics import Comparison, compare
from recsys.models.base import Start
from recsys.models.ranking.base import Ranker
from recsys.models.ranking.lists import ListMaker
from recsys.models.ranking.popularity import TOP
from recsys.models.ranking.validation import lists_ndcg

EVENTS_WORTH_READING_TWICE = 3_000_000


class Rereadable:
    """A snapshot that need not stay in memory while a copy of its past is trained on."""

    def __init__(self, read: Callable[[], Snapshot]) -> None:
        self._read = read

    @cached_property
    def data(self) -> Snapshot:
        return self._read()

    def set_aside(self) -> None:
        """Its past shares the counts, so where those are most of it there is little to free."""
        users = self.data.users
        if len(users.events) > max(EVENTS_WORTH_READING_TWICE, len(users.terms)):
            del self.data


def train_ranker(
    ranker: Ranker, given: Snapshot | Rereadable, validate: bool, start: Start | None = None
) -> dict[str, Comparison]:
    """Leaves the ranker fitted on all the data. Returns NDCG@10 per cohort, if it validated."""
    source = given if isinstance(given, Rereadable) else Rereadable(lambda: given)
    data = source.data
    if not ranker.runtime.group.count(data.users.events.goal.sum()):
        raise InputError("No interaction is liked and of a type to predict; check `feedback`.")
    if "topics" in ranker.needs and not data.n_topics:
        raise InputError(
            "This ranker needs topics, but no word is in two item texts or five users' posts."
        )
    holdout = None
    if validate or ranker.stops_by_validation:
        holdout = hold_out(data, ranker.runtime.seed, ranker.runtime.group)
    if holdout is None:
        ranker.fit(data, start=start)
        return {}
    del data
    source.set_aside()
    release_own_memory()
    checkpoint = ranker.fit(holdout.past, holdout, start)
    validation = _validate(ranker, holdout) if validate else {}
    del holdout  # its past is a copy of nearly all the data
    release_own_memory()
    ranker.refit(source.data, checkpoint, start)
    return validation


def _validate(ranker: Ranker, holdout: Holdout) -> dict[str, Comparison]:
    """New users are scored by a second fit that never saw them, which spares the first the loss."""
    results = {}
    if existing := _against_popularity(ranker, holdout, as_new=False):
        results["ndcg_existing"] = existing
    if holdout.past.n_sources or holdout.past.n_segments:
        hiding = with_new_users(holdout, ranker.runtime.seed, ranker.runtime.group)
        blind = ranker.fitted_copy(hiding.past) if ranker.serves_new_users else ranker
        if new := _against_popularity(blind, hiding, as_new=True):
            results["ndcg_new"] = new
    return results


def _against_popularity(ranker: Ranker, holdout: Holdout, as_new: bool) -> Comparison | None:
    """For the users with a history, or else for those with side information alone."""
    users, group = holdout.past.users, ranker.runtime.group
    members = users.has_side_information & ~users.has_history if as_new else users.has_history
    kept = np.flatnonzero(members[holdout.rows])
    if not group.count(len(kept)):
        return None
    cohort = replace(holdout, rows=holdout.rows[kept], truth=holdout.truth[kept])
    maker = ListMaker.at(holdout.past, ranker)
    popularity = ListMaker(maker.popular, maker.available, maker.fallback)
    ours, theirs = (lists_ndcg(each, cohort, TOP, as_new) for each in (maker, popularity))
    return compare(group.gather(ours), group.gather(theirs), group.gather(users.index[cohort.rows]))
