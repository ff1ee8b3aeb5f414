"""The base of every part of a config file."""

import hashlib
import json
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    ModelWrapValidatorHandler,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

from recsys.storage import STORES, Place, remote_place, uri_of

UNKNOWN_KEY = "unknown_key"


def unknown_name(kind: str, name: object, known: list[str]) -> str:
    nearest = get_close_matches(str(name), known, n=1)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"choose from: {', '.join(known)}"
    return f"unknown {kind} '{name}'; {hint}" if known else f"unknown {kind} '{name}'; it has none"


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, arbitrary_types_allowed=True
    )

    @model_validator(mode="wrap")
    @classmethod
    def _refuse_unknown_keys(cls, value: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """The known keys are validated all the same, so that their problems are named too."""
        known = [field.alias or name for name, field in cls.model_fields.items()]
        unknown = [key for key in value if key not in known] if isinstance(value, dict) else []
        if not unknown:
            return validate(value)
        found: list[Any] = [
            (UNKNOWN_KEY, (key if type(key) is int else str(key),), unknown_name("key", key, known))
            for key in unknown
        ]
        try:
            validate({key: each for key, each in value.items() if key in known})
        except ValidationError as error:
            found += [(each["type"], each["loc"], each["msg"]) for each in error.errors()]
        details = [
            InitErrorDetails(
                type=PydanticCustomError(kind, "{text}", {"text": text}), loc=place, input=value
            )
            for kind, place, text in found
        ]
        raise ValidationError.from_exception_data(cls.__name__, details)


def digest(*parts: Any) -> str:
    """A short hash of sections and plain values. Records keep it, so its recipe must stay."""
    texts = (
        part.model_dump_json() if isinstance(part, Section) else json.dumps(part, default=str)
        for part in parts
    )
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]


def _place(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, str | Place):
        raise ValueError("must be a path")
    text = (value if isinstance(value, str) else uri_of(value)).removeprefix("file://")
    if "://" not in text:
        folder = (info.context or {}).get("folder", Path.cwd())
        return (folder / Path(text).expanduser()).resolve()
    scheme, _, rest = text.partition("://")
    if scheme not in STORES:
        raise ValueError(unknown_name("file system", scheme, list(STORES)))
    if re.match(r"[^/]*:.*@", rest):
        raise ValueError("leave credentials out of the URI, and give them in the environment")
    return remote_place(text)


PathOrUri = Annotated[Place, PlainValidator(_place), PlainSerializer(uri_of, when_used="json")]
"""A URI, or a path made absolute; a relative one starts at the config file's folder."""
