"""Wrap a model folder as an MLflow pyfunc model that carries its own code."""

import tempfile
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, Array, ColSpec, DataType, ParamSchema, ParamSpec, Schema

import recsys
from recsys import columns as c
from recsys.registry.served import copy_package, private_name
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
    # Without a local tag such as +cpu, which PyPI does not have.
    requirements = [f"{name}=={version(name).split('+')[0]}" for name in SERVING_PACKAGES]
    with tempfile.TemporaryDirectory() as scratch:
        code = _copy_code(model, Path(scratch))
        mlflow.pyfunc.save_model(
            str(destination),
            loader_module=f"{code.name}.serving.pyfunc",
            data_path=str(model),
            code_paths=[str(code)],
            signature=_signature(artifact.top_n),
            input_example=pd.DataFrame(example),
            # A folder with no uv.lock, or MLflow would copy the current folder's project files.
            uv_project_path=model,
            pip_requirements=requirements,
        )


def _copy_code(model: Path, folder: Path) -> Path:
    """Nights with the same code and settings share a name, so a server compiles for them once.

    Other settings may import other modules, after the first night's copy has been pruned.
    """
    package = Path(recsys.__file__).parent
    settings = [model / f"{role}.json" for role in ("ranker", "rater")]
    name = private_name(package, *(file.read_bytes() for file in settings if file.exists()))
    copy_package(package, folder / name)
    return folder / name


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
