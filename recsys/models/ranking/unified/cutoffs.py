"""Walk back through the log: at each cut-off, fit the signals and make the training lists."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice, zip_longest
from threading import Lock

import numpy as np

from recsys.memory import trim_heap
from recsys.models.ranking.unified.components import Context
from recsys.models.ranking.unified.examples import Cohort, cohorts_of
from recsys.models.ranking.unified.settings import FURTHER
from recsys.models.ranking.unified.signals import Signals
from recsys.models.ranking.unified.splits import Split, Window, windows
from recsys.models.threads import in_threads, torch_threads

MIN_EXAMPLES = 200
RANDOM_SPLITS, COLD_SPLITS = 4, 4
MAX_EVENTS_SIDE_BY_SIDE = 2_000_000
MAX_ITEMS_SIDE_BY_SIDE = 200_000
Cut = Callable[[np.random.Generator], Split]


def past_cohorts(
    signals: Signals, context: Context, progress: Callable[[int, int], None]
) -> list[Cohort]:
    """For each cohort, from the newest cut-offs back until there are enough."""
    return _cohorts(signals, context, _cuts(context), progress)


def cold_cohorts(signals: Signals, context: Context) -> list[Cohort] | None:
    """Lists that teach the order among items without events. None if there is no use for them."""
    data, group = context.data, context.group
    has_events = group.sum(np.bincount(data.users.events.item, minlength=data.n_items)) > 0
    is_cold = data.catalogue.available(data.timeline.as_of) & ~has_events
    if not (signals.uses_content and is_cold.any()):
        return None

    def cold(cut: Cut, random: np.random.Generator) -> Split:
        return cut(random).with_cold_items(random, group)

    return _cohorts(signals, context, [partial(cold, cut) for cut in _cuts(context)[:COLD_SPLITS]])


def _cuts(context: Context) -> list[Cut]:
    data, settings, group = context.data, context.settings, context.group
    chosen: list[Window] = []
    for window in islice(windows(data, group), settings.cutoffs):
        chosen.append(window)
        if sum(each.users for each in chosen) >= settings.examples:
            break
    cuts: list[Cut] = []
    for place, window in enumerate(chosen):
        further = tuple(each for each in data.further_repeats if place < FURTHER[each].cutoffs)
        cuts.append(partial(Split.at, replace(data, further_repeats=further), window, group=group))
    if sum(each.users for each in chosen) < MIN_EXAMPLES:
        cuts += [partial(Split.at_random, data, group=group)] * RANDOM_SPLITS
    return cuts


def _cohorts(
    signals: Signals,
    context: Context,
    cuts: list[Cut],
    progress: Callable[[int, int], None] | None = None,
) -> list[Cohort]:
    """Each cut has draws of its own, so that the order in which they finish changes nothing."""
    randoms, done, data = context.random.spawn(len(cuts)), [], context.data
    counting = Lock()
    # Workers must call on each other in one order, and each cut-off copies most of the data.
    is_small = len(data.users.events) <= MAX_EVENTS_SIDE_BY_SIDE
    is_small &= data.n_items <= MAX_ITEMS_SIDE_BY_SIDE and context.group.size == 1

    def work(place: int) -> list[Cohort]:
        if not is_small:
            trim_heap()
        split, random = cuts[place](randoms[place]), randoms[place]
        past = signals.refitted(context.at(split.choices.past, split.asked, random))
        found = cohorts_of(split, past, context.settings.candidates, random)
        with counting:
            done.append(place)
            if progress:
                progress(len(done), len(cuts))
        return found

    places = range(len(cuts))
    with torch_threads(1):
        parts = in_threads(work, places) if is_small else list(map(work, places))
    by_cohort = (list(filter(None, own)) for own in zip_longest(*parts))
    cohorts = [replace(Cohort.joined(own), splits=len(own)) for own in by_cohort]
    trim_heap()
    return cohorts
