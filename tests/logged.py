"""Runs written by hand, without Spark, for tests of the log of lists and what reads it."""

import os
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys.config.period import day_number, split_moment
from recsys.data.index import Index
from recsys.data.policy import HoldoutShare, ListPolicy
from recsys.data.snapshot import Timeline
from recsys.data.state import COLUMN_TYPES, EVENTS, UserState, bucket_folder
from recsys.publish.list_log import SCHEMA, ListLog
from recsys.publish.rotation import write_rested
from recsys.storage import file_sizes, make_folder, write_table
from recsys.workspace.folder import Pointer, Workspace
from recsys.workspace.layout import establish_identity
from recsys.workspace.run import ListHealth, Night, Record, Run

ITEMS = list("abcdefgh")


def jan(day, hour=None):
    """2025-01-06 is a Monday."""
    first = date(2025, 1, 1) if hour is None else datetime(2025, 1, 1, hour)
    return first + timedelta(days=day - 1)


def write(rows, file):
    make_folder(file.parent)
    write_table(pa.Table.from_pandas(rows, preserve_index=False), file)


class Site:
    def __init__(self, config):
        self.config, self.workspace, self.made = config, Workspace(config), 0
        establish_identity(config, with_id=True)

    @property
    def log(self):
        return ListLog(self.config)

    def run(self, as_of, lists, begun=None, later_users=(), events=(), refreshes=None, **facts):
        """`lists` has each user's items as a string, for the default list or else by list."""
        self.made += 1
        run_id = f"{begun or datetime(2026, 1, 1):%Y%m%d-%H%M%S}-{self.made:05}"
        day, time_of_day = split_moment(as_of)
        health = ListHealth(users=1, missing_users=0, not_finite=0, sameness=0, by_basis={})
        facts = {"as_of_given": True, "seconds": {"score": 1}, "lists": health} | facts
        if refreshes:
            facts["night"] = Night(**refreshes.record.model_dump(include=set(Night.model_fields)))
        record = Record(run_id=run_id, key="", as_of=day, time_of_day=time_of_day, **facts)
        run = Run(self.workspace.folder / "runs" / run_id, record)
        lists = lists if "recommendations" in lists else {"recommendations": lists}
        users, holdout = sorted(lists["recommendations"]), self.config.holdout
        index = Index(
            day,
            Timeline(np.array([day_number(as_of) - 1, day_number(as_of)], float), True),
            "UTC",
            [],
            pa.table({"user": users}),
            pa.table({"item": ITEMS}),
            dict.fromkeys(self.config.all_lists, ListPolicy()),
            holdout=HoldoutShare(holdout.share, holdout.salt),
        )
        index.save(run.model)
        group = pd.Series(np.where(index.holdout.holds(users), "holdout", "model"), users)
        cells = [
            (name, "", user, item, str(group[user]), rank)
            for name, of_users in lists.items()
            for user, items in of_users.items()
            for rank, item in enumerate(items, 1)
        ]
        rows = pd.DataFrame(cells, columns=SCHEMA.names).astype({"rank": "int32"})
        write(rows[rows["list"].isin(index.published)], run.table("lists") / "part.parquet")
        default = rows[rows["list"] == "recommendations"][["user", "item", "rank"]]
        write(default, run.table("recommendations") / "part.parquet")
        if not refreshes:
            everyone = pd.DataFrame({"user": [*users, *later_users]})
            write(everyone, run.inputs / "interactions" / "part.parquet")
        done = [(users.index(u), ITEMS.index(i), day_number(t), 1, 0, 0) for u, i, t in events]
        done = pd.DataFrame(done, columns=list(COLUMN_TYPES[EVENTS])).astype(COLUMN_TYPES[EVENTS])
        for bucket, own in done.sort_values("user").groupby(done["user"] % index.n_buckets):
            write(own, run.model / bucket_folder(EVENTS, bucket) / "part.parquet")
        run.save()
        run.take_inventory()
        return run

    def point(self, run, at=None):
        with self.workspace.locked():
            self.workspace.point(Pointer(run=run.id))
        if at:
            os.utime(self.workspace.folder / "live.json", (at.replace(tzinfo=UTC).timestamp(),) * 2)

    def go_live(self, run, at=None):
        self.point(run, at)
        with self.workspace.locked():
            self.log.follow(self.workspace)
        return run

    def publish(self, as_of, lists, at=None, **facts):
        """With `at`, a run that was made and published at that time of the clock."""
        return self.go_live(self.run(as_of, lists, begun=at, **facts), at)

    def logged(self, entry):
        parts = [self.log.rows(entry, n, entry.parts, SCHEMA.names) for n in range(entry.parts)]
        return pa.concat_tables(part.cast(SCHEMA) for part in parts).to_pandas()

    def rested(self, as_of, users, events=()):
        """The (list, user, item) that a run for that date would put last."""
        model = self.run(as_of, dict.fromkeys(users, "a"), events=events).model
        write_rested(self.config, model)
        index, names = Index.load(model), list(self.config.all_lists)
        state, ids = UserState(model, index.n_buckets, file_sizes(model)), sorted(users)
        found = state.rested(np.arange(len(users), dtype=np.int32))
        rows = zip(found.list, found.user, found.item, strict=True)
        return {(names[place], ids[user], ITEMS[item]) for place, user, item in rows}
