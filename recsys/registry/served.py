"""Run a registered model on the copy of the code that it carries.

A process has one module of each name, so a copy called `recsys` and the installed package would
shadow each other. Each copy therefore gets a name of its own. A model of format 2 is given it when
it is packaged. One of format 1 names this module as its loader, and is given it here.
"""

import hashlib
import re
import sys
import tempfile
import threading
from functools import cache
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from mlflow.models import Model

_PACKAGE_NAME = re.compile(rb"(?:(?<=\bfrom )|(?<=\bimport ))recsys\b|\brecsys(?=\.\w)")
_IMPORTING = threading.Lock()


def private_name(package: Path, *also: bytes) -> str:
    """A module name that is the same exactly if the package's source is, and `also`."""
    digest = hashlib.sha256(b"".join(also))
    for file in sorted(package.rglob("*.py")):
        digest.update(file.relative_to(package).as_posix().encode() + file.read_bytes())
    return f"recsys_{digest.hexdigest()[:16]}"


def copy_package(package: Path, copy: Path) -> None:
    """The copy imports itself by the name of its folder."""
    for file in package.rglob("*"):
        if file.is_file() and "__pycache__" not in file.relative_to(package).parts:
            content, copied = file.read_bytes(), copy / file.relative_to(package)
            if file.suffix == ".py":
                content = _PACKAGE_NAME.sub(copy.name.encode(), content)
            copied.parent.mkdir(parents=True, exist_ok=True)
            copied.write_bytes(content)


def _load_pyfunc(data_path: str) -> Any:
    """MLflow calls this by name, once it has put the model's code first on `sys.path`."""
    root = Path(data_path).parents[1]
    code = Model.load(root).flavors["python_function"].get("code")
    if not code:
        return import_module("recsys.serving.pyfunc")._load_pyfunc(data_path)
    name = private_name(root / code / "recsys")
    with _IMPORTING:
        # A child process would inherit the entry, and take the old package for the installed one.
        sys.path[:] = [entry for entry in sys.path if Path(entry) != root / code]
        if name not in sys.modules:
            _import_copy(root / code / "recsys", name)
    return import_module(f"{name}.registry.served")._load_pyfunc(data_path)


def _import_copy(package: Path, name: str) -> None:
    """From a folder of its own, since Numba's cache beside a file holds the module's name."""
    copy = Path(_scratch().name) / name
    copy_package(package, copy)
    spec = spec_from_file_location(name, copy / "__init__.py")
    assert spec and spec.loader
    sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


@cache
def _scratch() -> tempfile.TemporaryDirectory:
    """Kept until the process ends, because a copy imports some of its modules late."""
    return tempfile.TemporaryDirectory(prefix="crossloop-")
