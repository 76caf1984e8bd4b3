"""The parameters that jobs of one kind share."""

from typing import Annotated, Any

from pydantic import Field

from tailwise.checks import MAX_HORIZON
from tailwise.pipeline.section import Count, Positive, Section

Horizon = Annotated[Count, Field(le=MAX_HORIZON)]
Delta = Annotated[float, Field(gt=0, lt=1)]
Discount = Annotated[float, Field(gt=0, le=1)]


class Exploring(Section):
    horizon: Horizon
    seeds: list[int]
    explorer: str | None = None
    per_step: bool
    delta: Delta

    def keywords(self) -> dict[str, Any]:
        """As the library's ways to explore take them."""
        return self.model_dump(exclude={"horizon", "seeds"}, exclude_none=True)


class Planning(Section):
    horizon: Horizon
    discount: Discount = 1.0
    per_start: bool = False
    eta: Positive | None = None
