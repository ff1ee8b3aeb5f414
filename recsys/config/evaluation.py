"""The `evaluation:` and `tuning:` sections."""

from datetime import date
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from recsys.config.period import PeriodText
from recsys.config.section import PathOrUri, Section


class Variant(Section):
    """A model with settings; the model defaults to the variant's own name."""

    model: str | None = None
    settings: dict[str, Any] = {}
    baseline: bool | None = None


class NewUsers(Section):
    """Whose target side a backtest hides. By default a random fifth, if there are sources."""

    share: float | None = Field(None, ge=0, lt=1)
    less_active_half: bool = False
    path: PathOrUri | None = None
    column: str = "user"
    where: str | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.share is not None) + self.less_active_half + (self.path is not None) > 1:
            raise ValueError("give only one of share, less_active_half and path")
        return self


class Evaluation(Section):
    split: Literal["backtest", "holdout", "kfold"] | None = None
    windows: int = Field(3, ge=1, le=100)
    dates: list[date] = []
    window: PeriodText | None = None
    min_users: int = Field(100, ge=1)
    test_share: float = Field(0.2, gt=0, lt=1)
    folds: int = Field(5, ge=2, le=20)
    new_users: NewUsers = NewUsers()
    new_items: float = Field(0, ge=0, lt=1)
    min_interactions: int = Field(0, ge=0)
    cohorts_at: date | None = None
    max_users: int = Field(20_000, ge=1)
    auc: bool = True
    seeds: int = Field(1, ge=1, le=20)
    models: list[str] = []
    variants: dict[str, Variant] = {}


class Tuning(Section):
    trials: int = Field(20, ge=1)
    windows: int = Field(2, ge=1, le=100)
