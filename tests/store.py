"""A generated shop with stock, prices and several lists, and one published night of it."""

from dataclasses import replace

import pandas as pd

from recsys.generator import generate
from recsys.pipeline.refresh import run_refresh
from tests.shop import HOSTILE, SCALE, Shop

ODD_ITEMS = {"i0": "007", "i1": '=a,"b"\\{}', "i2": "NULL", "i3": "用户"}
CONFIG = """
name: store
workspace: workspace
interval: 14d
timezone: Europe/Berlin
ranking: {model: timepop}
topics: {count: 4, sweeps: 5}
inputs:
  interactions:
    path: interactions.csv
    formulas: text
    columns: {user: user, item: item, time: time, basket: basket}
  items:
    path: items.csv
    formulas: text
    columns:
      item: item
      title: title
      text: title
      available_from: released
      available_until: until
      attributes: {category: category, price: price}
rules:
  deny: {path: deny.csv, columns: {item: item}}
lists:
  home: {repeats: allow, top_n: 6}
  again: {repeats: only, top_n: 4}
  aisles: {per: category, shelves: 2, top_n: 3}
"""


class Store(Shop):
    @classmethod
    def generate(cls, folder):
        generate(folder / "generated", replace(SCALE, posts=10, reordered=0.2, accompanied=0.5))
        events = pd.read_parquet(folder / "generated" / "interactions").replace({"item": ODD_ITEMS})
        items = pd.read_parquet(folder / "generated" / "items.parquet").replace({"item": ODD_ITEMS})
        items = items.assign(
            until=None, title=HOSTILE + items["title"], category="+" + items["category"]
        )
        frames = {"interactions": events, "items": items, "deny": items[["item"]][-12:]}
        sinks = "".join(
            f"  - {{table: {name}, rows: {name}, url: 'sqlite:///{folder}/store.db'}}\n"
            for name in ("lists", "popular", "bought_together")
        )
        return cls.write(folder, frames, f"{CONFIG}publish:\n{sinks}")

    @property
    def regular(self):
        return self.frames["interactions"]["user"].mode()[0]

    def save(self, name, rows):
        rows.to_csv(self.folder / f"{name}.csv", index=False)

    def refresh(self, *overrides, **options):
        return run_refresh(self.config(*overrides), **options)

    def restore(self):
        """The files as they were generated, and the night's lists live again."""
        for name, rows in self.frames.items():
            self.save(name, rows)
        self.refresh(as_of=self.live.record.as_trained.moment)
