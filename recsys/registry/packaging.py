"""Wrap a model folder as an MLflow pyfunc model that carries its own code."""

from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, Array, ColSpec, DataType, ParamSchema, ParamSpec, Schema

import recsys
from recsys import columns as c
from recsys.registry import served
from recsys.serving.artifact import Artifact

SERVING_PACKAGES = [
    "fsspec",
    "mlflow",
    "numba",
    "numpy",
    "pandas",
    "pyarrow",
    "pydantic",
    "python-dateutil",
    "pyyaml",
    "regex",
    "safetensors",
    "scipy",
    "torch",
    "universal-pathlib",
]


def save_pyfunc(model: Path, destination: Path) -> None:
    artifact = Artifact(model)
    example = {c.USER: ["a new user"]}
    if not artifact.has("ranker"):
        example[c.ITEM] = [artifact.index.items[c.ITEM][0].as_py()]
    mlflow.pyfunc.save_model(
        str(destination),
        loader_module=served.__name__,
        data_path=str(model),
        code_paths=[str(Path(recsys.__file__).parent)],
        signature=_signature(artifact.top_n),
        input_example=pd.DataFrame(example),
        # A folder with no uv.lock, or MLflow would copy the current folder's project files.
        uv_project_path=model,
        # Without a local tag such as +cpu, which PyPI does not have.
        pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in SERVING_PACKAGES],
    )


def _signature(top_n: int) -> ModelSignature:
    text, texts, numbers = DataType.string, Array(DataType.string), Array(DataType.double)
    # MLflow would refuse numbers in an array of strings, or turn 42.0 and null into other ids.
    values = Array(AnyType())
    optional: dict[str, DataType | Array | AnyType] = {
        c.ITEM: text,
        c.TIME: AnyType(),
        "posts": values,
        "source": text,
        "recent_items": values,
        "attributes": values,
    }
    lists = {"items": texts, "scores": numbers, "reasons": texts, "predicted_ratings": numbers}
    user = ColSpec(text, c.USER)
    return ModelSignature(
        Schema([user, *(ColSpec(kind, name, required=False) for name, kind in optional.items())]),
        Schema([user, ColSpec(text, c.BASIS), *(ColSpec(k, name) for name, k in lists.items())]),
        ParamSchema([ParamSpec("top_n", DataType.long, top_n)]),
    )
