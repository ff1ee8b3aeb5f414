"""A model's vectors for items and for users, a block at a time."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from recsys import columns as c
from recsys.errors import ConfigError
from recsys.models.ranking.base import Embeddings, blocks_of
from recsys.serving.artifact import Artifact

ITEMS_AT_ONCE = 4096
VECTOR = pa.list_(pa.float32())


def embeddings(artifact: Artifact, table: str) -> pa.RecordBatchReader:
    """The rows of "item_embeddings" or "user_embeddings": the id and its `vector`.

    An id that the model cannot place has no row. A model without vectors raises at once.
    """
    space = artifact.list_maker and artifact.list_maker.ranker.embeddings
    if not space:
        raise ConfigError(
            f"The live model has no vectors, so no {table}. Set ranking.model to unified (with "
            "its `profiles`), listwise-mf, bpr-mf or pointwise-mf, and run again."
        )
    key, batches = (c.ITEM, _of_items) if table == c.ITEM_EMBEDDINGS else (c.USER, _of_users)
    schema = pa.schema({key: pa.string(), c.VECTOR: VECTOR})
    rows = (pa.record_batch(columns, schema) for columns in batches(artifact, space))
    return pa.RecordBatchReader.from_batches(schema, rows)


def _of_items(artifact: Artifact, space: Embeddings) -> Iterator[list[pa.Array]]:
    ids = artifact.index.items[c.ITEM]
    for items in blocks_of(len(ids), ITEMS_AT_ONCE):
        yield _placed(ids, items, space.embed_items(items))


def _of_users(artifact: Artifact, space: Embeddings) -> Iterator[list[pa.Array]]:
    index, maker = artifact.index, artifact.list_maker
    assert maker is not None
    for bucket in range(index.n_buckets):
        users = artifact.state.users(index.users_of_bucket(bucket))
        served = np.flatnonzero(~maker.falls_back(users))
        for rows in maker.blocks(len(served)):
            block = users.select(served[rows])
            yield _placed(index.users[c.USER], block.index, space.embed_users(block))


def _placed(ids: pa.ChunkedArray, numbers: np.ndarray, vectors: np.ndarray) -> list[pa.Array]:
    """The ids and the vectors, without those that are 0."""
    kept = vectors.any(axis=1)
    starts = np.arange(kept.sum() + 1, dtype=np.int32) * vectors.shape[1]
    cells = pa.ListArray.from_arrays(starts, vectors[kept].astype(np.float32).ravel())
    return [ids.take(numbers[kept]).combine_chunks(), cells]
