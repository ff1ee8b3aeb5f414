"""What a merchandiser asks of a run: what is listed, what changed, and what the rules did."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from recsys import columns as c
from recsys.config.lists import TOP_LEVEL
from recsys.data.index import ITEMS_FILE
from recsys.data.policy import ListPolicy
from recsys.publish.report.listed import Listed, Turnover, read_listed, table_of, with_shelves
from recsys.publish.report.rule_effects import rule_effects
from recsys.serving.artifact import Artifact
from recsys.storage import parquet_dataset
from recsys.workspace.run import Run

COMPARED_USERS, FEWEST_USERS, COMPARED_PLACES = 500, 40, 50_000
TOP_ITEMS, EXAMPLES = 10, 5
SHOWN_RANKS, SHOWN_SHELVES = 12, 6
USERS_WITH_HISTORY = 2


@dataclass(frozen=True)
class Item:
    """`share` is of the list's users, and so was `before` in the earlier run."""

    id: str
    title: str
    share: float = 0
    before: float | None = None
    reason: str = ""


@dataclass(frozen=True)
class Items:
    """The first few of `count`."""

    count: int
    first: list[Item]


@dataclass(frozen=True)
class Change:
    """Of a list since the earlier run. Items `came` or `went` if only one run has them in it."""

    turnover: Turnover
    rose: Items
    fell: Items
    came: Items
    went: Items


@dataclass(frozen=True)
class ListSummary:
    """allowed   how many items pass its rules
    removed   by the key of each of its own rules on items
    effects   of each rule that depends on the user, against the lists without it
    """

    name: str
    policy: ListPolicy
    users: int
    listed: Items
    allowed: int
    change: Change | None
    removed: dict[str, Items]
    effects: dict[str, Turnover]


@dataclass(frozen=True)
class SampleUser:
    """`lists` has each list's shelves in order. A list without shelves has one, called None."""

    id: str
    basis: str
    is_held_out: bool
    history: Items
    lists: dict[str, dict[str | None, Items]]


@dataclass(frozen=True)
class ProductPage:
    item: Item
    tables: dict[str, Items]


class Merchandising:
    """Of a run whose tables are whole. `earlier` is the run that was live, if it can be read."""

    def __init__(self, run: Run, earlier: Run | None) -> None:
        self.run, self.earlier = run, earlier
        self._artifact = Artifact(run.model)
        self._index = index = self._artifact.index
        self._names = list(dict.fromkeys([*index.published, c.RECOMMENDATIONS]))
        places = sum((p.top_n or self._artifact.top_n) * p.shelves for p in index.policies.values())
        count = np.clip(COMPARED_PLACES // places, FEWEST_USERS, COMPARED_USERS)
        spaced = np.unique(np.linspace(0, len(index.users) - 1, count).astype(np.int32))
        self._sampled = index.users[c.USER].take(spaced).combine_chunks()
        self._listed = read_listed(run, self._names, self._sampled)

    @property
    def n_items(self) -> int:
        return len(self._index.items)

    @property
    def holdout(self) -> float:
        return self._index.holdout.share

    @cached_property
    def removed(self) -> dict[str, Items]:
        """By the rules that hold for all lists."""
        return self._removed_by(f"{TOP_LEVEL}.")

    @cached_property
    def lists(self) -> list[ListSummary]:
        """The named lists, and then the default one. A run without a ranker has none."""
        if not self._artifact.has("ranker"):
            return []
        before = read_listed(self.earlier, self._names, self._sampled) if self.earlier else {}
        return [self._summary(name, before.get(name)) for name in self._names]

    @cached_property
    def users(self) -> list[SampleUser]:
        """Some of each basis, and one of the holdout: those with the fullest lists."""
        if all(each.sample.empty for each in self._listed.values()):
            return []
        rows = pd.concat(each.sample[[c.USER, c.BASIS]] for each in self._listed.values())
        sample = (
            rows.value_counts(sort=False).sort_values(ascending=False, kind="stable").reset_index()
        )
        held_out = self._index.holdout.holds(sample[c.USER].tolist())
        served = sample[~held_out].sort_values(c.BASIS, key=lambda b: b != "history", kind="stable")
        limit = np.where(served[c.BASIS] == "history", USERS_WITH_HISTORY, 1)
        shown = pd.concat(
            [served[served.groupby(c.BASIS).cumcount() < limit], sample[held_out][:1]]
        )
        is_shown = ds.field(c.USER).isin(shown[c.USER].tolist())
        tables = {
            table: with_shelves(self._rows(table, is_shown)).to_pandas()
            for table in set(map(table_of, self._listed))
        }
        return [
            self._user(*each, tables) for each in zip(shown[c.USER], shown[c.BASIS], strict=True)
        ]

    @cached_property
    def product_page(self) -> ProductPage | None:
        """Of the first list's most listed item, or else of any."""
        others = {
            name: key for name, key in c.PRODUCT_PAGE.items() if self.run.table(name).exists()
        }
        ids = [each.shares.index[0] for each in self._listed.values()]
        for table in others if not ids else ():
            ids += parquet_dataset(self.run.table(table)).head(1)[c.ITEM].to_pylist()
        if not (ids and others):
            return None
        tables = {}
        for table, key in others.items():
            rows = self._rows(table, ds.field(c.ITEM) == ids[0]).sort_by(c.RANK)
            tables[table] = Items(len(rows), self._items(rows[key].to_pylist()[:SHOWN_RANKS]))
        return ProductPage(self._items(ids[:1])[0], tables)

    def _summary(self, name: str, old: Listed | None) -> ListSummary:
        new = self._listed.get(name) or Listed.empty()
        return ListSummary(
            name,
            self._index.policies[name],
            new.users,
            self._with_shares(new.shares, TOP_ITEMS),
            int(self._index.listable_in(name).sum()),
            self._change(old, new) if old else None,
            self._removed_by(f"lists.{name}."),
            rule_effects(self._artifact, name, new),
        )

    def _change(self, old: Listed, new: Listed) -> Change:
        now, before = new.shares.align(old.shares, fill_value=0)
        gain = (now - before).sort_values(ascending=False, kind="stable")
        movers = (gain[gain > 0], gain[gain < 0][::-1], gain[before == 0], gain[now == 0][::-1])
        in_both = new.sample[new.sample[c.USER].isin(old.sample[c.USER])]
        return Change(
            Turnover.between(old.sample, in_both),
            *(self._with_shares(now[each.index], EXAMPLES, before) for each in movers),
        )

    def _user(self, user: str, basis: str, tables: dict[str, pd.DataFrame]) -> SampleUser:
        lists: dict[str, dict[str | None, Items]] = {name: {} for name in self._names}
        for name in self._listed:
            rows = tables[table_of(name)]
            rows = rows[(rows[c.USER] == user) & (rows[c.LIST] == name)].sort_values(c.RANK)
            for _, shelf in rows[rows[c.SHELF_RANK] <= SHOWN_SHELVES].groupby(c.SHELF_RANK):
                first, label = shelf[:SHOWN_RANKS], shelf.iloc[0].get(c.SHELF)
                items = self._items(first[c.ITEM].tolist(), reason=first[c.REASON].tolist())
                lists[name][label] = Items(len(shelf), items)
        events = self._artifact.state.users(self._index.user_numbers([user])).events
        latest = pd.unique(events.item[events.weight > 0][::-1])
        history = Items(len(latest), self._numbered(latest[:EXAMPLES]))
        return SampleUser(user, basis, bool(self._index.holdout.holds([user])[0]), history, lists)

    def _removed_by(self, prefix: str) -> dict[str, Items]:
        return {
            key: Items(gone.count, self._numbered(np.array(gone.items[:EXAMPLES], np.int32)))
            for key, gone in self._index.removed.items()
            if key.startswith(prefix)
        }

    def _with_shares(self, shares: pd.Series, n: int, before: pd.Series | None = None) -> Items:
        first = shares.iloc[:n]
        more = {} if before is None else {"before": before[first.index].tolist()}
        return Items(len(shares), self._items(first.index.tolist(), share=first.tolist(), **more))

    def _rows(self, table: str, wanted: ds.Expression) -> pa.Table:
        return parquet_dataset(self.run.table(table)).to_table(filter=wanted, fragment_readahead=1)

    def _numbered(self, numbers: np.ndarray) -> list[Item]:
        return self._items(self._index.items[c.ITEM].take(numbers).to_pylist())

    def _items(self, ids: list[str], **more: list) -> list[Item]:
        """An item that has left the inputs has its title from the earlier run."""
        numbers = self._index.item_numbers(ids)
        found = self._index.items[c.TITLE].take(pa.array(numbers, mask=numbers < 0))
        titles = dict(zip(ids, found.to_pylist(), strict=True))
        if self.earlier and (numbers < 0).any():
            items = parquet_dataset(self.earlier.model / ITEMS_FILE)
            old = items.to_table([c.ITEM, c.TITLE], ds.field(c.ITEM).isin(ids))
            titles = dict(zip(*old.to_pydict().values(), strict=True)) | {
                item: title for item, title in titles.items() if title
            }
        return [
            Item(item, titles.get(item) or "", **{key: each[place] for key, each in more.items()})
            for place, item in enumerate(ids)
        ]
