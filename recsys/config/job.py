"""The whole config of one recommender."""

import re
from collections.abc import Iterator
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from recsys.columns import ITEM_TOPICS, LISTS, POPULAR, RECOMMENDATIONS
from recsys.config.evaluation import Evaluation, Tuning
from recsys.config.inputs import Feedback, Input, InputsConfig
from recsys.config.lists import (
    MAX_LISTS,
    MAX_TOP_N,
    TOP_LEVEL,
    Holdout,
    Lists,
    NamedList,
    list_problems,
    rules_key,
)
from recsys.config.period import Period, PeriodText
from recsys.config.rules import Rotate, Rules
from recsys.config.section import PathOrUri, Section
from recsys.storage import Place, is_local, spark_url

NO_MODEL = "none"
UNRELATED = "unrelated"
"""In a validation's context: each value is checked, but not against the others."""
MLFLOW_DATABASE = "mlflow.db"
MLFLOW_ARTIFACTS = "mlflow-artifacts"


class Topics(Section):
    count: int = Field(64, ge=2, le=1024)
    sample: int = Field(100_000, ge=100, le=2_000_000)
    sweeps: int = Field(100, ge=1, le=10_000)
    vocabulary: int = Field(30_000, ge=10, le=500_000)


class Neighbourhoods(Section):
    keep: int | None = Field(None, ge=1, le=10_000)
    min_shared_users: int = Field(2, ge=1)


class ModelChoice(Section):
    """Without a `model`, the mapped columns decide."""

    model: str | None = None
    settings: dict[str, Any] = {}


class Training(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    validation: bool = True
    workers: int | None = Field(None, ge=1, le=1024)
    """Unset: the driver trains, unless the rows outgrow it."""


class Sink(Section):
    """A table that follows the live run: in the database at `url`, or else in Spark's catalog."""

    table: str = Field(pattern=r"^\w+(\.\w+){0,2}$")
    rows: Literal[
        "recommendations", "lists", "popular", "similar_items", "bought_together", "item_topics"
    ] = "recommendations"
    url: str | None = Field(None, min_length=1, repr=False)


def catalog_name(table: str) -> tuple[str, ...]:
    """(database, table), the same however a table in Spark's own catalog is spelt."""
    parts = table.lower().replace("`", "").removeprefix("spark_catalog.").split(".")
    return tuple(parts if len(parts) > 1 else ["default", *parts])


class Mlflow(Section):
    tracking_uri: str | None = None
    registry_uri: str | None = None
    """Unset: MLFLOW_REGISTRY_URI, or else where the runs are tracked, as "tracking" says."""
    experiment: str | None = Field(None, min_length=1, max_length=500)
    model: str | None = Field(None, pattern=r"^\w[\w.\- ]*$", max_length=256)


class Share(Section):
    """A group that may read the workspace's private files. Executors need `write` too."""

    group: str | int
    write: bool = False


def _as_spark_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, int | float) else value


def _off_is_none(value: Any) -> Any:
    """YAML reads a bare `off` as false."""
    return None if value is False or value == "off" else value


class Config(Section):
    name: str
    workspace: PathOrUri
    timezone: str = "UTC"
    interval: PeriodText | None = None
    """Unset: it is derived from the log, except for the papers' models."""
    history: PeriodText | None = None
    top_n: int = Field(10, ge=1, le=MAX_TOP_N)
    seed: int = Field(0, ge=0, lt=2**31)
    keep_runs: int = Field(7, ge=2)
    keep_lists: Annotated[PeriodText | None, BeforeValidator(_off_is_none)] = Period(35, "d")
    """How long published lists are logged."""
    share: Share | None = None
    refit_every: PeriodText = Period(7, "d")
    inputs: InputsConfig
    feedback: Feedback = Feedback()
    topics: Topics = Topics()
    neighbourhoods: Neighbourhoods = Neighbourhoods()
    ranking: ModelChoice = ModelChoice()
    rating: ModelChoice = ModelChoice()
    rules: Rules = Rules()
    lists: Lists = Field({}, max_length=MAX_LISTS)
    holdout: Holdout = Holdout()
    training: Training = Training()
    publish: list[Sink] = Field(default_factory=list)
    mlflow: Mlflow = Mlflow()
    spark: dict[str, Annotated[str, BeforeValidator(_as_spark_text)]] = {}
    evaluation: Evaluation = Evaluation()
    tuning: Tuning = Tuning()
    _file: Path | None = PrivateAttr(None)

    def model_post_init(self, context: Any) -> None:
        self._file = (context or {}).get("file")

    @property
    def file(self) -> Path | None:
        """The file that it was read from, if any."""
        return self._file

    @property
    def now(self) -> datetime:
        """On the local clock, without a zone."""
        return datetime.now(ZoneInfo(self.timezone)).replace(tzinfo=None)

    @property
    def today(self) -> date:
        return self.now.date()

    @property
    def timed(self) -> bool:
        return self.inputs.interactions.columns.time is not None

    @property
    def derives_interval(self) -> bool:
        return self.timed and self.interval is None

    def with_interval(self, interval: Period | None) -> Self:
        """As if that interval were stated, unless one is."""
        return self.model_copy(update={"interval": self.interval or interval})

    @property
    def rated(self) -> bool:
        return self.inputs.interactions.columns.rating is not None

    @property
    def has_text(self) -> bool:
        with_text = [self.inputs.items, *self.inputs.sources.values()]
        return any(given and given.columns.text is not None for given in with_text)

    @property
    def all_inputs(self) -> list[Input]:
        inputs, sources = self.inputs, self.inputs.sources.values()
        maps = [source.user_map for source in sources]
        given = [
            inputs.interactions,
            inputs.items,
            inputs.users,
            *sources,
            *maps,
            *(file for rules in self.all_rules.values() for file in rules.files),
        ]
        return [each for each in given if each]

    @property
    def all_lists(self) -> dict[str, NamedList]:
        """The default list, which every run makes, and then the named ones."""
        return {RECOMMENDATIONS: NamedList(), **self.lists}

    @property
    def all_rules(self) -> dict[str, Rules]:
        """By where they stand in the config."""
        own = {rules_key(name): each.rules for name, each in self.lists.items()}
        return {TOP_LEVEL: self.rules, **own}

    @property
    def rotations(self) -> dict[str, Rotate]:
        """For the lists that rotate. A list's own rule replaces the top-level one."""
        found = {n: each.rules.rotate or self.rules.rotate for n, each in self.all_lists.items()}
        return {name: rule for name, rule in found.items() if rule}

    @property
    def ruled_item_attributes(self) -> list[str]:
        """Those that rules and shelves read."""
        names = {each.per for each in self.lists.values() if each.per is not None}
        return sorted(
            names.union(*(r.item_attributes(self.inputs) for r in self.all_rules.values()))
        )

    @property
    def ruled_user_attributes(self) -> list[str]:
        return sorted({name for each in self.all_rules.values() for name in each.user_attributes})

    @property
    def learned_repeats(self) -> list[str]:
        """The kinds of list to train for. First that of `feedback.had`: allow, never or had."""
        had, predict = self.feedback.had, self.feedback.predict
        covers = had is None or (predict is not None and set(predict) <= set(had))
        default = "never" if covers else "had" if had else "allow"
        stated = {each.repeats for each in self.lists.values()}
        wanted = {"allow": stated & {"allow", "only"}, "never": "never" in stated}
        return [default, *(kind for kind in wanted if wanted[kind] and kind != default)]

    @property
    def tracks_in_workspace(self) -> bool:
        return self.mlflow.tracking_uri in (None, "", self.default_tracking_uri)

    @property
    def default_tracking_uri(self) -> str:
        return f"sqlite:///{self.workspace / MLFLOW_DATABASE}"

    @property
    def spark_settings(self) -> dict[str, str]:
        """Spark's default catalog ends with the process, so tables need the metastore."""
        reads = any(given.table for given in self.all_inputs)
        writes = any(sink.url is None for sink in self.publish)
        needed = {"spark.sql.catalogImplementation": "hive"} if reads or writes else {}
        if self.share and self.share.write:
            needed["spark.hadoop.fs.permissions.umask-mode"] = "002"
        if not is_local(self.workspace):
            needed["spark.crossloop.workspace.scheme"] = spark_url(self.workspace).partition(":")[0]
        return needed | self.spark

    @property
    def ranker(self) -> str | None:
        name = self.ranking.model or ("unified" if self.timed else "listwise-mf")
        return None if name == NO_MODEL else name

    @property
    def rater(self) -> str | None:
        name = self.rating.model or ("rlt" if self.rated else NO_MODEL)
        return None if name == NO_MODEL else name

    @field_validator("name")
    @classmethod
    def _plain_name(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w.\- ]{0,99}", name):
            raise ValueError("use up to 100 letters, digits, spaces, dots, hyphens and underscores")
        return name

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        if zone.upper() == "UTC":
            return "UTC"
        known = {name.lower(): name for name in available_timezones()}
        if zone.lower() not in known:
            raise ValueError(f"unknown time zone '{zone}'; write it like Europe/Berlin")
        return known[zone.lower()]

    @field_validator("workspace")
    @classmethod
    def _safe_for_spark(cls, workspace: Place) -> Place:
        # Spark reads these as a pattern, and Petastorm as parts of a URL.
        if odd := re.search(r"[#?*;:%\\\[\]{}]", re.sub(r"^\w+://[^/]*", "", str(workspace))):
            raise ValueError(f"Spark cannot work in {workspace}, which contains '{odd[0]}'")
        return workspace

    @model_validator(mode="after")
    def _parts_agree(self, info: ValidationInfo) -> Self:
        if not (info.context or {}).get(UNRELATED) and (conflicts := self.conflicts()):
            raise ValueError("\n".join(conflicts))
        return self

    def conflicts(self, with_inputs: bool = True) -> list[str]:
        """What is wrong between values that are each valid, a line for each."""
        found = [*self._misplaced_outputs(), *self._rotations_past_the_log()]
        return [*self._beyond_the_inputs(), *found] if with_inputs else found

    def _beyond_the_inputs(self) -> Iterator[str]:
        event_mapped = self.inputs.interactions.columns.event is not None
        for key, is_set, column, mapped in [
            ("history", self.history is not None, "time", self.timed),
            ("rating.model", self.rater is not None, "rating", self.rated),
            ("feedback.min_rating", self.feedback.min_rating is not None, "rating", self.rated),
            ("feedback.scale", self.feedback.scale is not None, "rating", self.rated),
            ("feedback.unrated", bool(self.feedback.unrated), "rating", self.rated),
            ("feedback", bool(self.feedback.event_types), "event", event_mapped),
        ]:
            if is_set and not mapped:
                yield f"{key} needs inputs.interactions.columns.{column}"
        yield from list_problems(self.lists, self.rules, self.top_n, self.inputs)
        if self.ranker is None and (self.lists or self.holdout.share):
            yield "lists and holdout need a ranker, but ranking.model is none"
        if self.evaluation.new_items and not self.inputs.items:
            yield "evaluation.new_items needs inputs.items"
        if self.ranker is None and self.rater is None:
            yield "ranking.model is none and there is no rater, so nothing would run"
        made: dict[str, object] = dict.fromkeys([RECOMMENDATIONS, LISTS, POPULAR], self.ranker)
        made[ITEM_TOPICS] = self.has_text
        for sink in self.publish:
            if not made.get(sink.rows, True):
                yield f"publish: this config makes no {sink.rows} for {sink.table}"

    def _rotations_past_the_log(self) -> Iterator[str]:
        # Months differ in length, and the verdict must not depend on today's date.
        days = [date(2001, month, 1) for month in range(1, 13)]
        for key, rules in self.all_rules.items():
            within, kept = rules.rotate and rules.rotate.within, self.keep_lists
            if within and (not kept or any(within.before(day) < kept.before(day) for day in days)):
                yield (
                    f"{key}.rotate looks back {within}, but keep_lists is {kept or 'off'}; "
                    f"set keep_lists to {within} or more"
                )

    def _misplaced_outputs(self) -> Iterator[str]:
        if not (is_local(self.workspace) or self.mlflow.tracking_uri):
            yield "a workspace at a URI cannot hold SQLite: set mlflow.tracking_uri"
        if self.share and not is_local(self.workspace):
            yield "share: at a URI, the store's own permissions say who has access"
        if len({(each.url, each.table.lower()) for each in self.publish}) < len(self.publish):
            yield "publish: a table is named twice"
        read = {catalog_name(given.table) for given in self.all_inputs if given.table}
        for sink in self.publish:
            if sink.url is None and catalog_name(sink.table) in read:
                yield f"publish: {sink.table} is also an input; choose another table"
