"""The `feedback:` section: what events and ratings mean."""

from typing import Any

from pydantic import Field, NonNegativeFloat, field_validator

from recsys.config.section import Section


class Feedback(Section):
    """What the target domain's events mean. Without `predict` or `had`, every type counts."""

    weights: dict[str, NonNegativeFloat] = {}
    predict: list[str] | None = Field(None, min_length=1)
    had: list[str] | None = None
    min_rating: float | None = None
    scale: tuple[float, float] | None = None
    unrated: list[float] = []

    @property
    def event_types(self) -> set[str]:
        return {*self.weights, *(self.predict or []), *(self.had or [])}

    @field_validator("scale")
    @classmethod
    def _lowest_first(cls, scale: tuple[float, float] | None) -> tuple[float, float] | None:
        if scale and scale[0] >= scale[1]:
            raise ValueError("give the lowest rating and then the highest, as in [1, 5]")
        return scale

    @field_validator("unrated", mode="before")
    @classmethod
    def _one_or_several(cls, values: Any) -> Any:
        return [] if values is None else values if isinstance(values, list | tuple) else [values]
