"""A trained model on disk: JSON, safetensors and Parquet, with nothing pickled."""

import json
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from recsys.data import completeness
from recsys.data.completeness import reading
from recsys.data.index import Index
from recsys.data.neighbours import Neighbours
from recsys.data.state import (
    EVENTS,
    RATINGS,
    TERM_COUNTS,
    TOPIC_COUNTS,
    UserState,
    bucket_folder,
)
from recsys.errors import require_format
from recsys.models.base import Arrays, Model, Runtime
from recsys.models.ranking import ranker_type
from recsys.models.ranking.lists import ListMaker
from recsys.models.rating import rater_type
from recsys.models.rating.base import Rater
from recsys.serving.choice import ModelT, make_model
from recsys.serving.text_model import TextModel
from recsys.storage import Place, file_sizes, is_local, read_arrays, write_arrays

FORMAT = 1
MANIFEST = "model.json"


def save_ranker(folder: Place, name: str, maker: ListMaker) -> None:
    _save_model(folder, "ranker", name, maker.ranker)
    _save_arrays(folder, "fallback", {"scores": maker.fallback})


def save_rater(
    folder: Place, name: str, rater: Rater, neighbours: Neighbours, rated: Arrays
) -> None:
    _save_model(folder, "rater", name, rater)
    _save_arrays(folder, "neighbours", vars(neighbours))
    _save_arrays(folder, "rated", rated)


def save_manifest(folder: Place, top_n: int) -> None:
    """Call it last: it lists the other files."""
    files = {name: size for name, size in file_sizes(folder).items() if name != MANIFEST}
    (folder / MANIFEST).write_text(json.dumps({"format": FORMAT, "top_n": top_n, "files": files}))


class Artifact:
    """Each part is read when it is first needed. Raises InputError if one is missing."""

    def __init__(self, folder: Place) -> None:
        self.folder = folder = folder.resolve() if is_local(folder) else folder
        manifest = self._json(MANIFEST)
        require_format(manifest["format"], FORMAT, f"The model in {folder}")
        self.top_n: int = manifest["top_n"]
        found = file_sizes(folder)
        if "files" in manifest:
            completeness.require_listed(folder, manifest["files"], found)
        else:
            completeness.require_usual(folder, found)
        self._files = manifest.get("files", found)
        with reading(folder, "the index of users and items"):
            self.index = Index.load(folder)
        self.state = UserState(folder, self.index.n_buckets, self._files)
        if "files" not in manifest:
            self._require_state()

    @cached_property
    def text_model(self) -> TextModel:
        with reading(self.folder, "the text model"):
            return TextModel.load(self.folder)

    @cached_property
    def list_maker(self) -> ListMaker | None:
        if not (saved := self._saved("ranker")):
            return None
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
    def rated(self) -> Arrays:
        """For "users" and "items": which of them have a rating."""
        return self.arrays("rated")

    def arrays(self, name: str) -> Arrays:
        with reading(self.folder, f"{name}.safetensors"):
            return read_arrays(self.folder / f"{name}.safetensors")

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
                raise completeness.incomplete(self.folder, problem)

    def _buckets_due_events(self) -> set[int]:
        """Those without events, where chance does not explain it."""
        present, every = self.state.buckets(EVENTS), set(range(self.index.n_buckets))
        if len(present) in (0, len(every)):
            return every
        active = np.zeros(len(self.index.users), bool)
        for bucket in present:
            active[self.state.users_with_rows(EVENTS, bucket)] = True
        sizes = {each: len(self.index.users_of_bucket(each)) for each in every - set(present)}
        return {
            each for each, size in sizes.items() if not completeness.could_be_idle(size, active)
        }

    def _restore(self, role: str, kind: type[ModelT], saved: dict[str, Any]) -> ModelT:
        model = make_model(kind, saved["settings"], Runtime())
        model.load_state_dict(self.arrays(role))
        return model


def _save_model(folder: Place, role: str, name: str, model: Model) -> None:
    description = {"name": name, "settings": asdict(model.settings)}
    (folder / f"{role}.json").write_text(json.dumps(description))
    _save_arrays(folder, role, model.state_dict())


def _save_arrays(folder: Place, name: str, arrays: Arrays) -> None:
    write_arrays(arrays, folder / f"{name}.safetensors")
