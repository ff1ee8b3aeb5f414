"""A trained model on disk: JSON, safetensors and Parquet, with nothing pickled."""

import json
from dataclasses import asdict
from functools import cached_property
from typing import Any

from recsys.errors import require_format
from recsys.models.base import Arrays, Model, Runtime
from recsys.models.neighbours import Neighbours
from recsys.models.ranking import ranker_type
from recsys.models.ranking.lists import ListMaker
from recsys.models.rating import rater_type
from recsys.models.rating.base import Rater
from recsys.recommender.choice import ModelT, make_model
from recsys.recommender.index import Index
from recsys.recommender.state import UserState
from recsys.recommender.text_model import TextModel
from recsys.storage import Place, read_arrays, write_arrays

FORMAT = 1
MANIFEST = "model.json"
STATE = "state"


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
    (folder / MANIFEST).write_text(json.dumps({"format": FORMAT, "top_n": top_n}))


class Artifact:
    """Each part is read when it is first needed."""

    def __init__(self, folder: Place) -> None:
        self.folder = folder
        manifest = json.loads((folder / MANIFEST).read_text())
        require_format(manifest["format"], FORMAT, f"The model in {folder}")
        self.top_n: int = manifest["top_n"]
        self._roles = {file.stem for file in folder.glob("*.json")}
        self.index = Index.load(folder)
        self.state = UserState(folder / STATE, self.index.n_buckets)

    @cached_property
    def text_model(self) -> TextModel:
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
        return read_arrays(self.folder / f"{name}.safetensors")

    def has(self, role: str) -> bool:
        """Whether there is a "ranker", or a "rater", without loading it."""
        return role in self._roles

    def _saved(self, role: str) -> dict[str, Any] | None:
        return json.loads((self.folder / f"{role}.json").read_text()) if self.has(role) else None

    def _restore(self, role: str, kind: type[ModelT], saved: dict[str, Any]) -> ModelT:
        model = make_model(kind, saved["settings"], Runtime())
        model.restore(self.arrays(role))
        return model


def _save_model(folder: Place, role: str, name: str, model: Model) -> None:
    description = {"name": name, "settings": asdict(model.settings)}
    (folder / f"{role}.json").write_text(json.dumps(description))
    _save_arrays(folder, role, model.arrays())


def _save_arrays(folder: Place, name: str, arrays: Arrays) -> None:
    write_arrays(arrays, folder / f"{name}.safetensors")
