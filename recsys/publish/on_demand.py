"""Tables that a run's model computes when they are asked for, so that they cost a night nothing."""

import pandas as pd
import pyarrow as pa

from recsys import columns as c
from recsys.data.index import ITEMS_FILE
from recsys.errors import InputError
from recsys.publish.tables import open_table
from recsys.serving.artifact import Artifact
from recsys.serving.audience import audience
from recsys.serving.embeddings import embeddings
from recsys.serving.recommender import Recommender
from recsys.storage import parquet_dataset
from recsys.workspace.run import Run


def read_rows(run: Run, table: str) -> pa.RecordBatchReader:
    """Any table of a run, whether it is stored or computed."""
    if table in (c.ITEM_EMBEDDINGS, c.USER_EMBEDDINGS):
        return _stamped(run, embeddings(Artifact(run.model), table))
    return open_table(run, table).scanner().to_reader()


def with_titles(run: Run, rows: pa.RecordBatchReader) -> pa.RecordBatchReader:
    """Titles for each column of items. They come last, so that all others keep their place."""
    named = {column: title for column, title in c.TITLES.items() if column in rows.schema.names}
    if not named:
        raise InputError("--titles: this table has no items.")
    items = parquet_dataset(run.model / ITEMS_FILE).to_table(columns=[c.ITEM, c.TITLE])
    ids, titles = pd.Index(items[c.ITEM].to_pandas()), items[c.TITLE].combine_chunks()
    schema = pa.schema([*rows.schema, *((title, titles.type) for title in named.values())])

    def titled(batch: pa.RecordBatch) -> pa.RecordBatch:
        places = (ids.get_indexer(batch[column].to_pandas()) for column in named)
        added = (titles.take(pa.array(each, mask=each < 0)) for each in places)
        return pa.record_batch([*batch.columns, *added], schema)

    return pa.RecordBatchReader.from_batches(schema, map(titled, rows))


def read_audience(
    run: Run, recommender: Recommender, item: str, top_n: int, name: str | None
) -> pa.RecordBatchReader:
    """As `audience`, from the `recommender` of that run."""
    return _stamped(run, audience(recommender, item, top_n, name).to_reader())


def _stamped(run: Run, rows: pa.RecordBatchReader) -> pa.RecordBatchReader:
    """With `run_id` and `as_of`, as the stored tables have them."""
    stamps = {c.RUN_ID: pa.scalar(run.id), c.AS_OF: pa.scalar(run.record.as_of)}
    schema = pa.schema([*rows.schema, *((name, each.type) for name, each in stamps.items())])

    def stamp(batch: pa.RecordBatch) -> pa.RecordBatch:
        added = (pa.repeat(each, len(batch)) for each in stamps.values())
        return pa.record_batch([*batch.columns, *added], schema)

    return pa.RecordBatchReader.from_batches(schema, map(stamp, rows))
