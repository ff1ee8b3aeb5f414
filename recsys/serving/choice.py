"""Make a model from its name and the settings that a config or a saved model gives."""

from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from recsys.config.section import unknown_name
from recsys.config.validation import problems_of
from recsys.errors import ConfigError
from recsys.models.base import Model, Runtime

ModelT = TypeVar("ModelT", bound=Model)


def check_name(name: str, known: Collection[str], key: str) -> None:
    if name not in known:
        raise ConfigError(f"{key}: {unknown_name('model', name, list(known))}")


def make_model(
    kind: type[ModelT], settings: Mapping[str, Any], runtime: Runtime, key: str = "settings"
) -> ModelT:
    """`key` says where the settings are in the config, for messages."""
    known = [field.name for field in fields(kind.settings_type)]
    problems = [f"{key}: {unknown_name('setting', n, known)}" for n in settings if n not in known]
    try:
        stated = {name: value for name, value in settings.items() if name in known}
        model = kind(TypeAdapter(kind.settings_type).validate_python(stated), runtime)
    except ValidationError as error:
        problems += problems_of(error, key)
    if problems:
        raise ConfigError("\n".join(problems))
    return model
