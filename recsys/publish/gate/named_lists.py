"""Is each named list as fit as the live one of that name, allowing for what it is meant to be?"""

from collections.abc import Iterator
from typing import Any

from recsys import columns as c
from recsys.config.job import Config
from recsys.config.lists import TOP_LEVEL
from recsys.config.rules import Boost, Rules
from recsys.config.section import Section, digest
from recsys.publish.gate.lists import (
    MIN_CHOICES,
    MIN_USERS,
    SERVED_BELOW,
    TABLE_SHRUNK_BELOW,
    is_same_ranking,
    less_varied,
)
from recsys.workspace.run import ListDesign, Record

FEW_ITEMS = 10
# The other top-level rules are judged by their effect, even on the night that they change.
_MERCHANDISING = {"only", "boost", "pin", "diversity", "rotate"}


def list_designs(config: Config) -> dict[str, ListDesign]:
    """For the default list, and each named one."""
    common, designs = config.rules, {}
    undated = {
        f"{TOP_LEVEL}.only.{name}": digest(_stated(each))
        for name, each in common.only.items()
        if not each.within
    }
    for name, own in config.all_lists.items():
        shared = [_stated(common, _MERCHANDISING), _stated(config.holdout)]
        is_named = name != c.RECOMMENDATIONS
        designs[name] = ListDesign(
            settings=_digest(*shared, is_named and (_stated(own), own.top_n or config.top_n)),
            only=_digest(_stated(common, {"only"}), _stated(own.rules, {"only"})),
            is_selection=bool(own.rules.only),
            follows_calendar=_has_within(common, own.rules),
            boosts_by_calendar=_has_within(*common.boost, *own.rules.boost),
            conditions=undated,
        )
    return designs


def empty_lists(run: Record) -> Iterator[str]:
    """Warnings. A list that is new, or a selection of a few items, may well have none today."""
    for name, health in run.named_lists.items():
        if not health.users:
            yield f"The list {name} is empty. {_advice(name)}"


def unfit_to_replace(run: Record, live: Record) -> Iterator[str]:
    for name in sorted(run.named_lists.keys() & live.named_lists.keys()):
        for doubt in list(_doubts(name, run, live))[:1]:
            yield f"{doubt} {_advice(name)}"


def _doubts(name: str, run: Record, live: Record) -> Iterator[str]:
    now, then, design = run.named_lists[name], live.named_lists[name], run.design_of(name)
    is_same = design == live.design_of(name)
    may_run_out = is_same and (design.follows_calendar or then.items < FEW_ITEMS)
    if then.users and not now.users and not may_run_out:
        yield f"The list {name} is empty, where {then.users:,} users have the live one."
    if not is_same or design.is_selection or design.follows_calendar:
        return
    # Newcomers raise no count, since a list of repeats has nothing for them.
    fewer = min(run.sizes["users"] / live.sizes["users"], 1)
    if now.users < SERVED_BELOW * fewer * then.users and then.users - now.users >= MIN_USERS:
        yield f"Only {now.users:,} users have the list {name}, down from {then.users:,}."
    if now.rows < TABLE_SHRUNK_BELOW * fewer * then.rows and then.rows - now.rows >= MIN_CHOICES:
        yield f"The list {name} shrank sharply, from {then.rows:,} rows to {now.rows:,}."
    if is_same_ranking(run, live) and not design.boosts_by_calendar:
        yield from (f"{name}: {doubt}" for doubt in less_varied(now, then, now.items, then.items))


def _has_within(*rules: Rules | Boost) -> bool:
    return any(condition.within for each in rules for condition in each.only.values())


def _advice(name: str) -> str:
    return f"Check `lists.{name}`, its rules' files, and the items' attributes."


def _stated(section: Section, keys: set[str] | None = None) -> dict[str, Any]:
    return section.model_dump(mode="json", include=keys, exclude_defaults=True)


def _digest(*parts: Any) -> str:
    """Empty if nothing is stated, as in a record that is older than these settings."""
    return digest(*parts) if any(parts) else ""
