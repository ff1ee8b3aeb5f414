"""All the generators and feature groups, fitted at one cut-off."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np

from recsys.data.filters import ItemFilter, ItemOrder
from recsys.data.snapshot import Users
from recsys.errors import InputError
from recsys.models.base import Arrays
from recsys.models.ranking.unified import candidates, features
from recsys.models.ranking.unified.components import (
    CandidateGenerator,
    Component,
    Context,
    FeatureGroup,
    TrainedFeatureGroup,
)
from recsys.models.ranking.unified.group_columns import GroupColumns
from recsys.models.ranking.unified.pairs import PairValues
from recsys.models.ranking.unified.saving import flatten, unflatten
from recsys.models.ranking.unified.tables.text import ItemTopics
from recsys.models.ranking.unified.tables.trends import ItemTrends
from recsys.models.ranking.unified.users import UserEncoder, UserFeatures

RANK_OFFSET = 20
_TABLES = {candidates.__name__: candidates.GENERATORS, features.__name__: features.FEATURES}
_SAVED_AS = ("generators", "features")


@dataclass(frozen=True)
class Signals:
    """`by_demand` has every item, the likeliest first. It fills up the candidates."""

    encoder: UserEncoder
    trends: ItemTrends
    topics: ItemTopics
    by_demand: np.ndarray
    generators: dict[str, CandidateGenerator]
    features: dict[str, FeatureGroup]

    @classmethod
    def fit(cls, context: Context) -> Self:
        """Those that are switched on, and whose needs the data meets."""
        context = replace(context)  # its views of all users then go when the fit ends
        data, settings = context.data, context.settings
        attributes = data.catalogue.attributes
        given = {
            "time": data.timeline.timed,
            "text": data.catalogue.terms.nnz,
            "topics": data.n_topics,
            "attributes": len(attributes),
            "labels": len(attributes.labels),
            "content": attributes.labels or (data.catalogue.terms.nnz and settings.text),
            "sources": data.n_sources and settings.sources,
            "user_attributes": data.n_segments,
        }
        generators, groups = (
            {
                name: kind
                for name, kind in _members(package, table)
                if name not in settings.without
                and all(getattr(settings, each, True) for each in (name, *kind.switches))
                and all(given[need] for need in kind.needs)
            }
            for package, table in _TABLES.items()
        )
        return cls._of(context, generators, groups)

    def refitted(self, context: Context) -> Self:
        """The same members, so the same columns, whatever that cut-off lacks."""
        generators, groups = (
            {name: type(member) for name, member in members.items()}
            for members in (self.generators, self.features)
        )
        return self._of(context, generators, groups)

    @classmethod
    def _of(cls, context: Context, generators: dict, groups: dict) -> Self:
        """From the kinds of the members, by name."""
        context.fit_side_by_side([*generators.values(), *groups.values()])
        generators, groups = (
            {name: context.fitted(kind) for name, kind in kinds.items()}
            for kinds in (generators, groups)
        )
        trends = context.fitted(ItemTrends)
        by_demand = np.argsort(-trends.demand, kind="stable").astype(np.int32)
        return cls(
            context.encoder, trends, context.fitted(ItemTopics), by_demand, generators, groups
        )

    @cached_property
    def layout(self) -> dict[str, slice]:
        """Where each group's columns lie among all."""
        ends = np.cumsum([len(group.columns) for group in self.features.values()]).tolist()
        return dict(zip(self.features, map(slice, [0, *ends], ends), strict=False))

    @property
    def column_names(self) -> list[str]:
        return [f"{name}.{each}" for name, group in self.features.items() for each in group.columns]

    @property
    def signature(self) -> np.ndarray:
        """Equal for signals whose re-rankers are interchangeable."""
        names = [*self.features, *self.column_names, *self.ranking_names]
        return np.frombuffer(" ".join(names).encode(), np.uint8)

    @cached_property
    def ranking_names(self) -> dict[str, tuple[str, int]]:
        """For each of the generators' rankings, its generator and its place among that one's."""
        return {
            f"{name}.{each}".rstrip("."): (name, place)
            for name, generator in self.generators.items()
            for place, each in enumerate(generator.rankings)
        }

    @cached_property
    def prior(self) -> np.ndarray:
        """(columns,) weights."""
        groups = self.features.values()
        return np.array([g.prior.get(name, 0) for g in groups for name in g.columns], np.float32)

    @cached_property
    def trained(self) -> dict[str, TrainedFeatureGroup]:
        return {n: g for n, g in self.features.items() if isinstance(g, TrainedFeatureGroup)}

    @property
    def uses_sources(self) -> bool:
        return any("sources" in group.needs for group in self.features.values())

    @property
    def uses_content(self) -> bool:
        """Whether it can tell one item without events from another."""
        return any(group.needs & {"text", "attributes"} for group in self.features.values())

    def knows_segments(self, users: Users) -> np.ndarray:
        """(users,) bool: they have attributes, and a feature group reads those."""
        reads = any("user_attributes" in group.needs for group in self.features.values())
        return users.has_segments & reads

    def rankings(self, users: UserFeatures, allowed: ItemFilter, n: int) -> list[np.ndarray]:
        """As the generators give them, in the order of `ranking_names`."""
        return [each for g in self.generators.values() for each in g.generate(users, allowed, n)]

    def fused(self, proposed: list[np.ndarray], allowed: ItemFilter, n: int) -> np.ndarray:
        """(users, n) by reciprocal rank, best first. NO_ITEM only if no more are allowed."""
        weights = [self.generators[name].weight for name, _ in self.ranking_names.values()]
        rankings = [(allowed.first_allowed(self._by_demand, n), 1.0)]
        rankings += zip(proposed, weights, strict=True)
        items = np.hstack([ranking for ranking, _ in rankings])
        votes = np.concatenate(
            [weight / (RANK_OFFSET + np.arange(each.shape[1])) for each, weight in rankings],
            dtype=np.float32,
        )
        fused = PairValues.voted(items, votes)
        return fused.best(fused.values[:, 0], n, allowed)

    def columns(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        """(users, n, columns) float32 for `items` (users, n), without NO_ITEM."""
        return self.by_group(users, items).joined()

    def by_group(self, users: UserFeatures, items: np.ndarray) -> GroupColumns:
        """The same, not yet side by side."""
        parts = (group.compute(users, items) for group in self.features.values())
        return GroupColumns(parts, self.layout.values(), items.shape)

    def state_dict(self) -> Arrays:
        arrays = flatten(self.encoder, "encoder") | flatten(self.trends) | flatten(self.topics)
        tables: list[Mapping[str, Component]] = [self.generators, self.features]
        for table, members in zip(_SAVED_AS, tables, strict=True):
            for place, (name, member) in enumerate(members.items()):
                arrays |= flatten(member) | {f"{table}.{name}": np.array([place])}
        return arrays | {"by_demand": self.by_demand, "columns": self.signature}

    @classmethod
    def from_state_dict(cls, arrays: Arrays) -> Self:
        """With the members that it was saved with, in their order, whatever has been added."""
        loaded: dict[type, Component] = {}
        members = []
        for key, (package, table) in zip(_SAVED_AS, _TABLES.items(), strict=True):
            kinds = dict(_members(package, table))
            saved = {arrays[own][0]: own for own in arrays if own.startswith(f"{key}.")}
            names = [saved[place].removeprefix(f"{key}.") for place in sorted(saved)]
            if missing := set(names) - set(kinds):
                raise InputError(f"The model has {key} that this code lacks: {sorted(missing)}.")
            members.append({name: unflatten(kinds[name], "", arrays, loaded) for name in names})
        encoder = unflatten(UserEncoder, "encoder", arrays, loaded)
        trends, topics = (unflatten(kind, "", arrays, loaded) for kind in (ItemTrends, ItemTopics))
        return cls(encoder, trends, topics, arrays["by_demand"], *members)

    @cached_property
    def _by_demand(self) -> ItemOrder:
        return ItemOrder(self.by_demand)


def _members(package: str, table: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    return ((name, resolve_name(f"{package}.{path}")) for name, path in table.items())
