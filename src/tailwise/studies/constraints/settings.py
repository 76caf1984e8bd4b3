"""The section `constraints` of `params.yaml`. docs/constraints.md describes each key."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tailwise.pipeline.section import (
    Count,
    Discount,
    Horizon,
    Limits,
    Listed,
    MeasureText,
    Named,
    Positive,
    Section,
    SpectrumText,
    Sweep,
    fold,
)
from tailwise.risk.discretisation import MAX_STEPS
from tailwise.studies.problems.sources import Problem, Start
from tailwise.studies.source import Spec, Surroundings


class Spectra(Section):
    names: Listed[SpectrumText]
    levels: Annotated[Count, Field(le=MAX_STEPS)] = 5


class Frontier(Section):
    spectra: Listed[MeasureText]
    bounds: Sweep[float]


class Solving(Section):
    horizon: Horizon
    limits: Limits
    discount: Discount = 1.0
    effort: Positive = 1.0


class Constrained(Surroundings, Solving):
    problem: Spec
    start: Start | None = None
    method: Annotated[Literal["lp", "srcpo"], BeforeValidator(fold)] = "lp"
    convergence: bool = False
    frontier: Frontier | None = None

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        self.arguments()
        return self

    def arguments(self) -> dict[str, Section]:
        """What every job on this problem is given."""
        problem = Problem(spec=self.problem, start=self.start, **self.pick(Surroundings))
        return {"problem": problem, "options": Solving(**self.pick(Solving))}


class Routes(Section):
    limits: Limits
    size: Annotated[Count, Field(ge=11)] = 21
    horizon: Horizon = 30


class Constraints(Section):
    spectra: Spectra | None = None
    problems: Named[Constrained | None] = Field(default_factory=dict)
    routes: Routes | None = None
