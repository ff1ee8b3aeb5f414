"""Answer from a run's table of lists, where this release cannot restore the run's ranker."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from recsys import columns as c
from recsys.data.snapshot import STRANGER
from recsys.models.ranking.lists import ListMaker
from recsys.models.ranking.popularity import Fallback
from recsys.serving.artifact import has_retired_ranker, retired_ranker_error
from recsys.serving.fresh_activity import Request
from recsys.serving.named_list import ROW
from recsys.serving.recommender import Recommender
from recsys.storage import Place, parquet_dataset


def open_recommender(model: Place, mapped: bool = True) -> Recommender:
    """For a model folder of any format that this release reads."""
    return (StoredLists if has_retired_ranker(model) else Recommender)(model, mapped)


def lists_beside(model: Place) -> Place:
    """Where a run keeps its lists, and where a registered model that needs them has a copy."""
    return model.parent / "tables" / c.RECOMMENDATIONS


class StoredLists(Recommender):
    """Known users get the lists that the run stored, and strangers its popular fallback.

    Ratings are predicted as by any model.
    """

    def answer(self, requests: Sequence[Request], top_n: int | None = None) -> pa.Table:
        is_known = self.index.user_numbers([request.user for request in requests]) != STRANGER
        for request, known in zip(requests, is_known, strict=True):
            if request.posts or request.recent_items or (known and request.attributes):
                raise retired_ranker_error("use posts, recent items or a known user's attributes")
            if request.exclude or request.basket or request.items is not None:
                raise retired_ranker_error("exclude items, order them or complete a basket")
            self.named(request.list or c.RECOMMENDATIONS)
        strangers = np.flatnonzero(~is_known)
        popular = super().answer([requests[row] for row in strangers], top_n)
        popular = popular.set_column(0, ROW, pa.array(strangers[popular[ROW].to_numpy()]))
        if not is_known.any():
            return popular
        users = pa.array([request.user for request in requests], pa.string())
        asked = pa.table({ROW: np.flatnonzero(is_known), c.USER: users.filter(pa.array(is_known))})
        stored = self._stored(asked, self.artifact.top_n if top_n is None else top_n)
        shared = pa.schema([each for each in popular.schema if each.name in stored.column_names])
        parts = [popular, stored.select(shared.names).cast(shared)]
        both = pa.concat_tables(parts, promote_options="default")
        return both.sort_by([(ROW, "ascending"), (c.RANK, "ascending")])

    def _stored(self, asked: pa.Table, top_n: int) -> pa.Table:
        if top_n > self.artifact.top_n:
            raise retired_ranker_error(f"give a known user more than top_n={self.artifact.top_n}")
        folder = lists_beside(self.artifact.folder)
        if not folder.exists():
            raise retired_ranker_error(f"give a known user a list without {folder}")
        wanted = ds.field(c.USER).isin(pc.unique(asked[c.USER])) & (ds.field(c.RANK) <= top_n)
        rows = parquet_dataset(folder).to_table(filter=wanted)
        return asked.join(rows, c.USER, join_type="inner")

    @cached_property
    def _maker(self) -> ListMaker:
        ranker, scores = Fallback(), self.artifact.arrays("fallback")["scores"]
        ranker.load_state_dict({"counts": scores})
        return ListMaker(ranker, self.index.listable, scores)
