"""A trained model on disk: JSON, safetensors and Parquet, with nothing pickled."""

import json
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from math import comb
from typing import Any

import numpy as np

from recsys.data.index import Index
from recsys.data.manifest import MANIFEST, Manifest, incomplete, reading
from recsys.data.neighbours import Neighbours
from recsys.data.state import (
    EVENTS,
    RATINGS,
    TERM_COUNTS,
    TOPIC_COUNTS,
    UserState,
    bucket_folder,
)
from recsys.errors import InputError
from recsys.models.base import Arrays, Model, Runtime
from recsys.models.ranking import ranker_type
from recsys.models.ranking.lists import ListMaker
from recsys.models.rating import rater_type
from recsys.models.rating.base import Rater
from recsys.serving.baskets import BASKETS, BASKETS_FILE, Baskets
from recsys.serving.choice import ModelT, make_model
from recsys.serving.text_model import TextModel
from recsys.storage import Place, is_local, read_arrays, write_arrays

_RANKER_FACTS = (MANIFEST, "ranker.json")
_ODDS_AGAINST_CHANCE = 10**6


def save_ranker(folder: Place, name: str, maker: ListMaker) -> None:
    _save_model(folder, "ranker", name, maker.ranker)
    _save_arrays(folder, "fallback", {"scores": maker.fallback})


def save_rater(
    folder: Place, name: str, rater: Rater, neighbours: Neighbours, rated: Arrays
) -> None:
    _save_model(folder, "rater", name, rater)
    _save_arrays(folder, "neighbours", vars(neighbours))
    _save_arrays(folder, "rated", rated)


def has_retired_ranker(folder: Place) -> bool:
    """Whether its ranker is the `unified` of format 1, which only that release can restore."""
    with suppress(FileNotFoundError, json.JSONDecodeError):  # opening the model names the damage
        manifest, ranker = (json.loads((folder / name).read_text()) for name in _RANKER_FACTS)
        return manifest["format"] == 1 and ranker["name"] == "unified"
    return False


def retired_ranker_error(wish: str) -> InputError:
    return InputError(
        f"This model's ranker was trained by Crossloop 0.1.0, so this release cannot {wish}. "
        "The next `recsys run` mends that."
    )


class Artifact:
    """Each part is read when it is first needed. Raises InputError if one is missing.

    `mapped` shares local arrays between processes. Nothing may then write over the files.
    """

    def __init__(self, folder: Place, mapped: bool = True) -> None:
        self._mapped = mapped
        self.folder = folder = folder.resolve() if is_local(folder) else folder
        manifest = Manifest.check(folder)
        self.top_n, self._files = manifest.top_n, manifest.files
        with reading(folder, "the index of users and items"):
            self.index = Index.load(folder)
        self.state = UserState(folder, self.index.n_buckets, self._files, self.index.segments)
        if not manifest.is_listed:
            self._require_state()

    @cached_property
    def text_model(self) -> TextModel:
        with reading(self.folder, "the text model"):
            return TextModel.load(self.folder)

    @cached_property
    def list_maker(self) -> ListMaker | None:
        if not (saved := self._saved("ranker")):
            return None
        if has_retired_ranker(self.folder):
            raise retired_ranker_error("look inside it")
        ranker = self._restore("ranker", ranker_type(saved["name"]), saved)
        fallback = self.arrays("fallback")["scores"]
        return ListMaker(ranker, self.index.listable, fallback)

    @cached_property
    def rater(self) -> Rater | None:
        saved = self._saved("rater")
        return self._restore("rater", rater_type(saved["name"]), saved) if saved else None

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours(**self.arrays("neighbours"))

    @cached_property
    def baskets(self) -> Baskets | None:
        """None for a model of 0.1.0."""
        return Baskets(Neighbours(**self.arrays(BASKETS))) if BASKETS_FILE in self._files else None

    @cached_property
    def rated(self) -> Arrays:
        """For "users" and "items": which of them have a rating."""
        return self.arrays("rated")

    def arrays(self, name: str) -> Arrays:
        with reading(self.folder, f"{name}.safetensors"):
            return read_arrays(self.folder / f"{name}.safetensors", self._mapped)

    def has(self, role: str) -> bool:
        """Whether there is a "ranker", or a "rater", without loading it."""
        return f"{role}.json" in self._files

    def _saved(self, role: str) -> dict[str, Any] | None:
        return self._json(f"{role}.json") if self.has(role) else None

    def _json(self, name: str) -> dict[str, Any]:
        with reading(self.folder, name):
            return json.loads((self.folder / name).read_text())

    def _require_state(self) -> None:
        """0.1.0 did not list a model's files, so its state's tables must vouch for each other."""
        state, text = self.state, self.text_model
        rated = np.flatnonzero(self.rated["users"]) if self.has("rater") else np.arange(0)
        needed = {RATINGS: set(np.unique(rated % state.n_buckets).tolist())}
        if self.has("ranker"):
            needed[EVENTS] = needed[RATINGS] or self._buckets_due_events()
            needed[TERM_COUNTS] = set(state.buckets(TOPIC_COUNTS))
            if text.n_topics and not text.catalogue_domains:
                needed[TOPIC_COUNTS] = set(state.buckets(TERM_COUNTS))
        for table, buckets in needed.items():
            for bucket in sorted(buckets - set(state.buckets(table))):
                problem = f"{bucket_folder(table, bucket)} is missing"
                raise incomplete(self.folder, problem)

    def _buckets_due_events(self) -> set[int]:
        """Those without events, where chance does not explain it."""
        present, every = self.state.buckets(EVENTS), set(range(self.index.n_buckets))
        if len(present) in (0, len(every)):
            return every
        active = np.zeros(len(self.index.users), bool)
        for bucket in present:
            active[self.state.users_with_rows(EVENTS, bucket)] = True
        sizes = {each: len(self.index.users_of_bucket(each)) for each in every - set(present)}
        return {each for each, size in sizes.items() if not _could_be_idle(size, active)}

    def _restore(self, role: str, kind: type[ModelT], saved: dict[str, Any]) -> ModelT:
        model = make_model(kind, saved["settings"], Runtime())
        model.load_state_dict(self.arrays(role))
        return model


def _could_be_idle(bucket_size: int, active: np.ndarray) -> bool:
    """Whether all users of a bucket might by chance be among those who are not `active`."""
    idle = int((~active).sum())
    return comb(idle, bucket_size) * _ODDS_AGAINST_CHANCE > comb(len(active), bucket_size)


def _save_model(folder: Place, role: str, name: str, model: Model) -> None:
    description = {"name": name, "settings": asdict(model.settings)}
    (folder / f"{role}.json").write_text(json.dumps(description))
    _save_arrays(folder, role, model.state_dict())


def _save_arrays(folder: Place, name: str, arrays: Arrays) -> None:
    write_arrays(arrays, folder / f"{name}.safetensors")
