"""Tables that a run's model computes when they are asked for, so that they cost a night nothing."""

import pyarrow as pa

from recsys import columns as c
from recsys.publish.tables import open_table
from recsys.serving.artifact import Artifact
from recsys.serving.audience import audience
from recsys.serving.embeddings import embeddings
from recsys.serving.recommender import Recommender
from recsys.workspace.run import Run


def read_rows(run: Run, table: str) -> pa.RecordBatchReader:
    """Any table of a run, whether it is stored or computed."""
    if table in (c.ITEM_EMBEDDINGS, c.USER_EMBEDDINGS):
        return _stamped(run, embeddings(Artifact(run.model), table))
    return open_table(run, table).scanner().to_reader()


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
