"""The base of every part of a config file."""

import hashlib
import json
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from recsys.storage import STORES, Place, remote_place, uri_of


def unknown_name(kind: str, name: object, known: list[str]) -> str:
    nearest = get_close_matches(str(name), known, n=1)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"choose from: {', '.join(known)}"
    return f"unknown {kind} '{name}'; {hint}" if known else f"unknown {kind} '{name}'; it has none"


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, arbitrary_types_allowed=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, value: Any) -> Any:
        if isinstance(value, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in value:
                if key not in known:
                    raise ValueError(unknown_name("key", key, known))
        return value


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
