"""Hand rows to pandas a few whole users at a time."""

from collections.abc import Callable, Iterable, Iterator

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from recsys.columns import USER


def map_users(
    rows: DataFrame, transform: Callable[[pd.DataFrame], pd.DataFrame], schema: StructType
) -> DataFrame:
    """`transform` gets all rows of some users. None of a user's `rows` may be in two partitions.

    Grouping by user and item hardly shrinks the rows, which makes Spark's own aggregates slow.
    """
    return rows.sortWithinPartitions(USER).mapInPandas(
        lambda batches: map(transform, whole_users(batches)), schema
    )


def whole_users(batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Holds back each batch's last user, who may go on in the next."""
    held: list[pd.DataFrame] = []
    for batch in batches:
        last = batch[USER].to_numpy() == batch[USER].iloc[-1]
        if not last.all() or (held and held[0][USER].iloc[0] != batch[USER].iloc[0]):
            yield pd.concat([*held, batch[~last]], ignore_index=True)
            held = []
        held.append(batch[last])
    if held:
        yield pd.concat(held, ignore_index=True)
