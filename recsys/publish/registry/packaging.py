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
from recsys.serving.artifact import Artifact, has_retired_ranker
from recsys.serving.stored_lists import lists_beside
from recsys.storage import Place, copy_tree

SERVING_PACKAGES = [
    "fsspec",
    "llvmlite",
    "mlflow",
    "numba",
    "numpy",
    "pandas",
    "pyarrow",
    "pydantic",
    "pydantic-core",
    "python-dateutil",
    "pyyaml",
    "regex",
    "scipy",
    "tenacity",
    "torch",
    "universal-pathlib",
]
# A page of links, not an index, which uv would prefer for every package that it has.
CPU_TORCH = "https://download.pytorch.org/whl/cpu/torch/"


def save_pyfunc(model: Place, destination: Path) -> None:
    """`destination` is a new folder. Scratch files go beside it."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=destination.parent) as scratch:
        local = model if isinstance(model, Path) else Path(scratch) / "model"
        if local is not model:
            copy_tree(model, local)
        _save(local, _copy_code(local, Path(scratch)), destination)
    if has_retired_ranker(model):
        copy_tree(lists_beside(model), lists_beside(destination / "data" / model.name))


def _save(model: Path, code: Path, destination: Path) -> None:
    artifact = Artifact(model)
    example = {c.USER: ["a new user"]}
    if not artifact.has("ranker"):
        example[c.ITEM] = [artifact.index.items[c.ITEM][0].as_py()]
    mlflow.pyfunc.save_model(
        str(destination),
        loader_module=f"{code.name}.serving.pyfunc",
        data_path=str(model),
        code_paths=[str(code)],
        signature=_signature(),
        input_example=pd.DataFrame(example),
        # A folder with no uv.lock, or MLflow would copy the current folder's project files.
        uv_project_path=model,
        pip_requirements=_requirements(),
    )


def _requirements() -> list[str]:
    """The model is served on the CPU, and on Linux PyPI's torch brings gigabytes of CUDA.

    A pin also matches that version's +cpu build, which pip prefers. Asking for it by name would
    fail wherever there is none, as behind a mirror of PyPI.
    """

    def pinned(name: str) -> str:
        return f"{name}=={version(name).partition('+')[0]}"  # PyPI has no tags such as +cu130

    return [*map(pinned, SERVING_PACKAGES), f"--find-links {CPU_TORCH}"]


def _copy_code(model: Path, folder: Path) -> Path:
    """Nights with the same code and settings share a name, so a server compiles for them once.

    Other settings may import other modules, after the first night's copy has been pruned.
    """
    package = Path(recsys.__file__).parent
    settings = [model / f"{role}.json" for role in ("ranker", "rater")]
    name = private_name(package, *(file.read_bytes() for file in settings if file.exists()))
    copy_package(package, folder / name)
    return folder / name


def _signature() -> ModelSignature:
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
        c.LIST: text,
        "exclude": values,
        "items": values,
        "basket": values,
    }
    answered: dict[str, DataType | Array] = {
        c.BASIS: text,
        "items": texts,
        "scores": numbers,
        "reasons": texts,
        "predicted_ratings": numbers,
        "reason_codes": texts,
        "reason_items": Array(texts),
        "is_repeat": Array(DataType.boolean),
        "shelves": texts,
        c.GROUP: text,
    }
    user = ColSpec(text, c.USER)
    return ModelSignature(
        Schema([user, *(ColSpec(kind, name, required=False) for name, kind in optional.items())]),
        Schema([user, *(ColSpec(kind, name) for name, kind in answered.items())]),
        ParamSchema([ParamSpec("top_n", DataType.long, None)]),
    )
