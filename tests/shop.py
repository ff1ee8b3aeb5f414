"""A small generated data set as CSV files, with the awkward ids and text that real ones have."""

from dataclasses import dataclass
from datetime import date

import pandas as pd
import yaml

from recsys.cli import main
from recsys.config.loading import load_config
from recsys.generator import Scale, generate
from recsys.pipeline.nightly import run_nightly
from recsys.publish.registry.tracker import Tracker
from recsys.publish.tables import open_table
from recsys.workspace.folder import Workspace

AS_OF = date(2025, 4, 1)
SCALE = Scale(users=160, items=150, events=4500, posts=3000, days=100)
ODD_IDS = {"u0": "007", "u1": "7", "u2": "1205640308657491975", "u3": "用户", "u4": "NA"}
HOSTILE = "=1+1 <script>alert(1)</script> [/bold] $\\frac$ "
SILENT_USER = "never did anything"
WITHDRAWN = ["i0", "i1", "i2"]
CONFIG = """
name: shop
workspace: workspace
interval: 14d
inputs:
  interactions:
    path: interactions.csv
    columns: {user: user, item: item, time: time, rating: rating}
  items:
    path: items.csv
    columns:
      {item: item, title: title, text: title, available_from: released, available_until: until}
  users: {path: users.csv, columns: {user: user}}
  sources:
    forum: {path: posts.csv, columns: {user: user, time: time, text: text}}
topics: {count: 12, sweeps: 30}
"""


@dataclass
class Shop:
    folder: object
    frames: dict

    @classmethod
    def generate(cls, folder):
        generate(folder / "generated", SCALE)
        names = {"interactions": "interactions", "posts": "posts", "items": "items.parquet"}
        frames = {key: pd.read_parquet(folder / "generated" / name) for key, name in names.items()}
        for key in ("interactions", "posts"):
            frames[key]["user"] = frames[key]["user"].replace(ODD_IDS)
        items = frames["items"]
        items["title"] = HOSTILE + items["title"]
        items["until"] = items["item"].map(dict.fromkeys(WITHDRAWN, "2025-03-01"))
        frames["users"] = pd.DataFrame({"user": [SILENT_USER]})
        return cls.write(folder, frames)

    @classmethod
    def write(cls, folder, frames, config=CONFIG):
        folder.mkdir(parents=True, exist_ok=True)
        for name, rows in frames.items():
            rows.to_csv(folder / f"{name}.csv", index=False)
        text = config if isinstance(config, str) else yaml.safe_dump(config)
        (folder / "shop.yaml").write_text(text)
        return cls(folder, frames)

    @property
    def conf(self):
        return self.folder / "shop.yaml"

    def config(self, *overrides):
        return load_config(self.conf, overrides)

    def run(self, *overrides, as_of=AS_OF, **options):
        return run_nightly(self.config(*overrides), as_of, **options)

    @property
    def live(self):
        return Workspace(self.config()).live()

    def table(self, name="recommendations"):
        rows = open_table(self.live, name).to_table().to_pandas()
        return rows.sort_values(list(rows.columns[:2]), ignore_index=True)

    def before(self, name, day=AS_OF):
        rows = self.frames[name]
        return rows[rows["time"] < pd.Timestamp(day, tz="UTC")]


def exit_code(*arguments):
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code
    raise AssertionError("the command did not exit")


def quick_shop(folder, **settings):
    """The generated shop with both default models, at settings that train in a moment."""
    shop = Shop.generate(folder)
    small = {
        "ranking": {"settings": {"epochs": 2, "cutoffs": 3, "profile_size": 16, "source_size": 16}},
        "rating": {"settings": {"rank": 4, "burn_in": 8, "sweeps": 8}},
    }
    shop.conf.write_text(yaml.safe_dump(yaml.safe_load(CONFIG) | small | settings))
    return shop


def night(day):
    """As of that day of the tiny shop's month."""
    return {"as_of": date(2025, 1, day)}


def assert_live(shop, run):
    assert shop.live.id == run.id
    assert set(shop.table()["run_id"]) == {run.id}
    assert Tracker(shop.config()).champion() == run.record.model_version


def tiny_shop(folder, users=12, **settings):
    """Thirty days of events and nothing else, for tests that need many runs."""
    rows = [
        (f"u{user}", f"i{(user * 3 + day) % 50}", f"2025-01-{day:02}")
        for user in range(users)
        for day in range(1, 31)
    ]
    columns = {name: name for name in ("user", "item", "time")}
    config = {
        "name": "tiny",
        "workspace": "workspace",
        "inputs": {"interactions": {"path": "interactions.csv", "columns": columns}},
        "ranking": {"model": "timepop"},
        **settings,
    }
    return Shop.write(folder, {"interactions": pd.DataFrame(rows, columns=list(columns))}, config)
