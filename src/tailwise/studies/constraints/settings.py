"""The section `constraints` of `params.yaml`. docs/constraints.md describes each key."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tailwise.pipeline.section import (
    Count,
    Horizon,
    Limits,
    Listed,
    MeasureText,
    Named,
    Section,
    SpectrumText,
    Sweep,
    fold,
)
from tailwise.risk.discretisation import MAX_STEPS
from tailwise.studies.problems.cases import Case
from tailwise.studies.problems.settings import Entry, RewardTable


class Spectra(Section):
    names: Listed[SpectrumText]
    levels: Annotated[Count, Field(le=MAX_STEPS)] = 5


class Frontier(Section):
    spectra: Listed[MeasureText]
    bounds: Sweep[float]


class Constrained(Entry):
    limits: Limits
    reward: RewardTable | None = None
    objective: MeasureText = "mean"
    method: Annotated[Literal["lp", "srcpo"], BeforeValidator(fold)] = "lp"
    trust_estimates: bool = False
    convergence: bool = False
    frontier: Frontier | None = None

    @model_validator(mode="after")
    def _check_data(self) -> Self:
        if (explore := self.explore) and (
            explore.stop != "budget" or len(explore.transitions or ()) * explore.seeds > 1
        ):
            raise ValueError("under limits, `explore` takes one number of `transitions`, and one seed.")
        return self

    def cases(self) -> dict[str, Case]:
        more = {"objective": self.objective} | self.model_dump(include={"trust_estimates"}, exclude_defaults=True)
        return {"reward": self._case(self.reward, **more)}


class Routes(Section):
    limits: Limits
    size: Annotated[Count, Field(ge=11)] = 21
    horizon: Horizon = 30


class Constraints(Section):
    spectra: Spectra | None = None
    problems: Named[Constrained | None] = Field(default_factory=dict)
    routes: Routes | None = None
