"""All that speaks for an item, as known at one cut-off. It is stored as factors, never as pairs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup
from recsys.data.snapshot import TARGET, Counts, Events, Snapshot, Timeline, Users
from recsys.models.ranking.popularity import after_launch_day
from recsys.models.ranking.unified import sparse_rows
from recsys.models.ranking.unified.audiences import Audiences
from recsys.models.ranking.unified.profiles import (
    Projection,
    cross_bridges,
    fit_bridges,
    fold_of,
    unit,
)
from recsys.models.ranking.unified.readings import (
    LATELY_INTERVALS,
    Reader,
    Readings,
    joined_sources,
)
from recsys.models.ranking.unified.trends import TRENDS, ages, decay, item_trends

USUAL_WORDS_USERS = 5000
NO_FOLD = -1
Channels = dict[str, np.ndarray]
Layout = dict[str, slice]


@dataclass(frozen=True)
class Evidence:
    """What one snapshot says about its items, and how to read a user against it.

    taste           the projection of target histories
    trends          (items, TRENDS)
    audiences       one per network
    bridges         from source profiles to tastes
    usual_match     (networks, items), how well the mean user's words match each item's text
    """

    cutoffs: np.ndarray
    reader: Reader
    taste: Projection
    trends: np.ndarray
    audiences: tuple[Audiences, ...]
    bridges: np.ndarray
    usual_match: np.ndarray

    @classmethod
    def gather(
        cls,
        data: Snapshot,
        reader: Reader,
        size: int,
        random: np.random.Generator,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> "Evidence":
        """Every user gives their profiles; only a sample's words are read."""
        users, events = data.users, data.users.events
        own, interest = reader.history(users), reader.interest(users)
        taste = Projection.fit(own, np.ones(data.n_items, np.float32), size, random, group)
        rows, posted = taste.rows(own), list(reader.source_words(users))
        profiles = [taste.profiles(rows), *map(Projection.profiles, reader.sources, posted)]
        sample = random.permutation(len(users))[: group.share_of(USUAL_WORDS_USERS)]
        words = [sparse_rows.unit_rows(rows[sample] @ reader.item_words), *posted]

        lately = after_launch_day(data) * decay(ages(data.timeline, events.time), LATELY_INTERVALS)
        adoptions = [reader.history(users, lately).T, own.T]
        has_history, sources = sparse_rows.filled_rows(own), joined_sources(profiles)
        fold = np.where(has_history, fold_of(users), NO_FOLD)
        return cls(
            data.timeline.cutoffs,
            reader,
            taste,
            item_trends(data, interest, group),
            tuple(
                Audiences.fit(unit(each[:, :size]), adoptions, has_history, group)
                for each in profiles
            ),
            fit_bridges(sources, profiles[TARGET], fold, group),
            np.array([reader.item_words @ sparse_rows.mean_row(each, group) for each in words]),
        )

    @cached_property
    def layout(self) -> Layout:
        """Where each channel lies when they are set side by side."""
        none = np.zeros(0, np.int32)
        events = Events(none, none, none, none.astype(np.float32), none > 0, none > 0)
        nobody = self.read(Users(none, events, Counts.empty(), Counts.empty()))
        layout, start = {}, 0
        for name, channel in self.channels(nobody, none[:, None]).items():
            layout[name] = slice(start, start + channel.shape[2])
            start += channel.shape[2]
        return layout

    @cached_property
    def by_popularity(self) -> np.ndarray:
        return np.argsort(-self.trends[:, TRENDS.index("count_long")], kind="stable")

    def read(self, users: Users) -> Readings:
        return self.reader.read(users, Timeline(self.cutoffs), self.taste)

    def channels(self, readings: Readings, items: np.ndarray) -> Channels:
        """Columns (users, n, width) for `items` (users, n), named `side.kind`.

        The sides history and latest need the user's target events. The others do not.
        """
        found = {
            "item.trends": self.trends.take(items, axis=0),
            "item.profiles": self.audiences[TARGET].focus.take(items, axis=0),
        }
        for side, tastes in self._tastes(readings).items():
            found[f"{side}.profiles"] = self.audiences[TARGET].matches(tastes, items)
        for network, audiences in enumerate(self.audiences):
            words, side = readings.words[network], _side_of(network)
            usual = self.usual_match[network][items] * sparse_rows.filled_rows(words)[:, None]
            match = sparse_rows.products(words, self.reader.item_words, items)
            found[f"{side}.text"] = (match - usual)[:, :, None]
            if network != TARGET:
                profiles = unit(readings.profiles[network][:, : len(audiences.inverse)])
                found[f"{side}.profiles"] = audiences.matches(profiles, items)
        own = [sparse_rows.cells(rows, items) for rows in (readings.own, readings.own_lately)]
        found["history.repeats"] = np.stack(own, axis=2)
        return found

    def quick_scores(self, readings: Readings, weights: Channels) -> np.ndarray:
        """(users, items): Σ weight × column over the columns that are linear in the user.

        Those are the trends, text and repeats, and the first four of each taste's profile columns.
        """
        audiences = self.audiences[TARGET]
        query = np.zeros((len(readings.fold), *audiences.means.shape[1:]), np.float32)
        for side, tastes in self._tastes(readings).items():
            query += weights[f"{side}.profiles"][:4].reshape(2, 2).T @ audiences.directions(tastes)
        means = audiences.means.reshape(len(self.trends), -1)
        scores = query.reshape(len(query), means.shape[1]) @ means.T
        scores += self.trends @ weights["item.trends"]
        if self.reader.item_words.nnz:
            mix = np.concatenate(
                [weights[f"{_side_of(n)}.text"] for n in range(len(readings.words))]
            )
            scores += self.reader.all_text_matches(readings.words, mix)
            scores -= (
                mix * np.column_stack(list(map(sparse_rows.filled_rows, readings.words)))
            ) @ self.usual_match
        for weight, own in zip(
            weights["history.repeats"], (readings.own, readings.own_lately), strict=True
        ):
            scores[sparse_rows.row_numbers(own), own.indices] += weight * own.data
        return scores

    def _tastes(self, readings: Readings) -> dict[str, np.ndarray]:
        tastes = {"history": readings.profiles[TARGET], "latest": readings.latest}
        if self.reader.sources:
            tastes["bridge"] = cross_bridges(
                self.bridges, joined_sources(readings.profiles), readings.fold
            )
        return tastes


def side_by_side(channels: Channels) -> np.ndarray:
    return np.concatenate(list(channels.values()), axis=2, dtype=np.float32)


def _side_of(network: int) -> str:
    return "history" if network == TARGET else f"source{network}"
