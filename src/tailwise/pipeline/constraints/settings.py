"""The section `constraints` of `params.yaml`. docs/constraints.md describes each key."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tailwise.pipeline.reward_free.options import Discount, Horizon
from tailwise.pipeline.reward_free.problem import Problem, Start
from tailwise.pipeline.reward_free.settings import Spec
from tailwise.pipeline.section import Count, EnvArgs, File, Named, Positive, Section, Several, Sweep, fold
from tailwise.risk import parse_spectrum
from tailwise.risk.discretisation import MAX_STEPS

SpectrumText = Annotated[str, AfterValidator(lambda text: parse_spectrum(text).spec)]


class Bound(Section):
    """A limit. It may be written on one line, as on the command line: `cost_damage cvar:0.75 3`."""

    cost: str
    spectrum: SpectrumText
    bound: float

    @model_validator(mode="before")
    @classmethod
    def _split(cls, given: Any) -> Any:
        parts = given.rsplit(maxsplit=2) if isinstance(given, str) else given
        if not isinstance(parts, list):
            return parts
        if len(parts) != 3:
            raise ValueError("write a limit as COLUMN SPECTRUM BOUND, such as `cost cvar:0.75 3`.")
        return dict(zip(cls.model_fields, parts, strict=True))


Bounds = Annotated[Several[Bound], Field(min_length=1)]


class Spectra(Section):
    names: Annotated[Several[SpectrumText], Field(min_length=1)]
    levels: Annotated[Count, Field(le=MAX_STEPS)] = 5


class Frontier(Section):
    spectra: Annotated[Several[SpectrumText], Field(min_length=1)]
    bounds: Sweep[float]


class Solving(Section):
    """What every job on one problem needs."""

    problem: Problem
    horizon: Horizon
    limits: Bounds
    discount: Discount
    effort: Positive


class Constrained(Section):
    problem: Spec
    env_args: EnvArgs = Field(default_factory=dict)
    depends_on: Several[File] = Field(default_factory=list)
    start: Start | None = None
    horizon: Horizon
    limits: Bounds
    discount: Discount = 1.0
    effort: Positive = 1.0
    method: Annotated[Literal["lp", "srcpo"], BeforeValidator(fold)] = "lp"
    convergence: bool = False
    frontier: Frontier | None = None

    @model_validator(mode="after")
    def _check_source(self) -> "Constrained":
        self.solving()
        return self

    def solving(self) -> Solving:
        problem = Problem(spec=self.problem, start=self.start, env_args=self.env_args, depends_on=self.depends_on)
        return Solving(
            problem=problem, horizon=self.horizon, limits=self.limits, discount=self.discount, effort=self.effort
        )


class Routes(Section):
    limits: Bounds
    size: Annotated[Count, Field(ge=11)] = 21
    horizon: Horizon = 30


class Constraints(Section):
    spectra: Spectra | None = None
    problems: Named[Constrained | None] = Field(default_factory=dict)
    routes: Routes | None = None
