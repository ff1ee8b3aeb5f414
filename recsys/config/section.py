"""The base of every part of a config file."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, model_validator


def unknown_name(kind: str, name: object, known: list[str]) -> str:
    nearest = get_close_matches(str(name), known, n=1)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"choose from: {', '.join(known)}"
    return f"unknown {kind} '{name}'; {hint}" if known else f"unknown {kind} '{name}'; it has none"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, value: Any) -> Any:
        if isinstance(value, dict):
            for key in value:
                if key not in cls.model_fields:
                    raise ValueError(unknown_name("key", key, list(cls.model_fields)))
        return value


def _from_config_folder(path: Path, info: ValidationInfo) -> Path:
    if ":/" in str(path):
        raise ValueError("must be a path that the driver and executors share, not a URI")
    folder = (info.context or {}).get("folder", Path.cwd())
    return (folder / path.expanduser()).resolve()


LocalPath = Annotated[Path, AfterValidator(_from_config_folder)]
"""A path, made absolute; a relative one starts at the config file's folder."""
