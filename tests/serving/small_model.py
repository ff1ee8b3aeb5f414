"""A saved model from a config's rules and a few rows, without Spark. Item n is the n-th best."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from recsys.config.loading import make_config
from recsys.config.period import day_number
from recsys.data.index import Index, attribute_column
from recsys.data.manifest import save_manifest
from recsys.data.neighbours import Neighbours
from recsys.data.policy import Repeats
from recsys.data.snapshot import Timeline
from recsys.data.state import COLUMN_TYPES, EVENTS, RESTED, bucket_folder
from recsys.etl.listing import with_rules
from recsys.models.ranking.lists import ListMaker
from recsys.serving import artifact
from recsys.serving.baskets import BASKETS_FILE
from recsys.serving.recommender import Recommender
from recsys.storage import write_arrays, write_table
from tests.models.ranking.fixed import with_scores

AS_OF = date(2025, 3, 1)
TODAY = day_number(AS_OF)


def name_of(item):
    return f"i{item:03}"


def config_for(folder, items=(), users=(), item_input=None, **settings):
    """`items` and `users` name the attributes."""

    def given(name, key, attributes):
        return {"path": name, "columns": {key: key, "attributes": {a: a for a in attributes}}}

    columns = {name: name for name in ("user", "item", "time", "event")}
    inputs = {
        "interactions": {"path": "events", "columns": columns},
        "items": given("items", "item", items) | (item_input or {}),
        "users": given("users", "user", users),
    }
    return make_config(
        {"name": "small", "workspace": "w", "inputs": inputs, **settings}, folder, ""
    )


def index_for(config, n_items, items, n_users=1, users=None, strict=False, **columns):
    """`items` and `users` have each attribute's cells: None, a value, or a list of values."""

    def attributes(cells):
        return {
            attribute_column(name): pa.array(
                [[cell] if isinstance(cell, str) else cell for cell in own], pa.list_(pa.string())
            )
            for name, own in (cells or {}).items()
        }

    catalogue = {
        "item": [name_of(item) for item in range(n_items)],
        "title": [f"Title {item}" for item in range(n_items)],
        "launch": np.zeros(n_items),
        "last_active": np.full(n_items, TODAY - 1.0),
        "listable": np.ones(n_items, bool),
    }
    index = Index(
        AS_OF,
        Timeline(np.array([TODAY, TODAY - 7.0])),
        "UTC",
        [],
        pa.table({"user": [f"u{user:03}" for user in range(n_users)], **attributes(users)}),
        pa.table(catalogue | columns | attributes(items)),
        learned_repeats=list(map(Repeats, config.learned_repeats)),
        unliked_are_repeats=config.feedback.had == [],
    )
    return with_rules(index, None, config, AS_OF, strict)


def recommender_for(folder, index, events=(), rested=(), together=None):
    """`events` are (user, item, weight, goal, had), and `rested` are (user, list, item).

    `together` has the scores of pairs of items.
    """
    scores = -np.arange(len(index.items), dtype=np.float32)
    index.save(folder)
    artifact.save_ranker(folder, "pop", ListMaker(with_scores(*scores), index.listable, scores))
    for table, rows in {EVENTS: events, RESTED: rested}.items():
        names = [name for name in COLUMN_TYPES[table] if name != "time"]
        rows = pd.DataFrame(sorted(rows), columns=names).assign(time=TODAY - 1)
        rows = rows[list(COLUMN_TYPES[table])].astype(COLUMN_TYPES[table])
        for bucket, own in rows.groupby(rows["user"] % index.n_buckets):
            (part := folder / bucket_folder(table, bucket)).mkdir(parents=True)
            write_table(pa.Table.from_pandas(own, preserve_index=False), part / "0.parquet")
    if together:
        cells = (list(together.values()), tuple(zip(*together, strict=True)))
        table = sparse.csr_array(cells, (len(scores), len(scores)), np.float32)
        partners = Neighbours(table.indptr, table.indices.astype(np.int32), table.data)
        write_arrays(vars(partners), folder / BASKETS_FILE)
    save_manifest(folder, top_n=10)
    return Recommender(folder, mapped=False)
