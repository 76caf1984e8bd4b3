"""The sections `reward_free` and `problems` of `params.yaml`. docs/pipeline.md describes each key."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator

from tailwise.pipeline.reward_free.options import Delta, Discount, Exploring, Horizon, Planning
from tailwise.pipeline.reward_free.problem import Problem, Reward, Start
from tailwise.pipeline.section import Count, EnvArgs, File, Named, Positive, Section, Several, Sweep, Tau, Whole, fold
from tailwise.tasks import GYM_PREFIX
from tailwise.tasks.problems import BUILT_INS

MAX_SEEDS = 10_000
Word = Annotated[str, BeforeValidator(lambda word: str(word).strip().casefold())]
Seeds = Annotated[Count, Field(le=MAX_SEEDS)]


def _spelt(spec: Any) -> Any:
    """`Gym:Taxi-v4` and `Grid:1`, in the case that the library knows."""
    if not isinstance(spec, str):
        return spec
    if spec.casefold().startswith(GYM_PREFIX):
        return GYM_PREFIX + spec[len(GYM_PREFIX) :].strip()
    return spec.casefold() if spec.casefold() in BUILT_INS else spec


Spec = Annotated[str, BeforeValidator(_spelt)]


class Exploration(Section):
    stop: Annotated[Literal["budget", "certified", "pac"], BeforeValidator(fold)] = "budget"
    transitions: Sweep[Count] | None = None
    epsilon: Positive | None = None
    tau: Tau | None = None
    max_transitions: Count | None = None
    explorer: Word | None = None
    seed: Whole = 0
    seeds: Seeds = 1

    @model_validator(mode="after")
    def _check_stop(self) -> Self:
        needed = {"budget": {"transitions"}, "certified": {"epsilon"}, "pac": {"epsilon", "tau"}}[self.stop]
        allowed = needed | ({"max_transitions"} if self.stop == "certified" else set())
        given = self.model_fields_set & {"transitions", "epsilon", "tau", "max_transitions"}
        if needed - given:
            raise ValueError(f"`stop: {self.stop}` needs the key {min(needed - given)}.")
        if given - allowed:
            raise ValueError(f"the key {min(given - allowed)} has no use with `stop: {self.stop}`.")
        return self


class RewardTable(Section):
    table: Spec
    column: str = "reward"


class Experiment(Section):
    """One problem, how its data are got, and what is planned on them."""

    problem: Spec | None = None
    env_args: EnvArgs = Field(default_factory=dict)
    depends_on: Several[File] = Field(default_factory=list)
    black_box: bool = False
    start: Start | None = None
    horizon: Horizon
    explore: Exploration | None = None
    logs: Several[File] = Field(default_factory=list)
    per_step: bool = False
    rewards: Named[RewardTable] = Field(default_factory=dict)
    taus: Sweep[Tau]
    discount: Discount = 1.0
    per_start: bool = False
    eta: Positive | None = None
    delta: Delta = 0.05
    smooth: Sweep[bool] = Field(default_factory=lambda: [True])

    @field_validator("rewards", mode="before")
    @classmethod
    def _expand_rewards(cls, given: Any) -> Any:
        """A reward may be given as its table alone, and a single one needs no name."""
        single = isinstance(given, str) or (isinstance(given, dict) and set(map(fold, given)) == {"table", "column"})
        named = {"reward": given} if single else given
        if not isinstance(named, dict):
            return named
        return {name: {"table": t} if isinstance(t, str) else t for name, t in named.items() if t is not None}

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        if self.problem is None and (self.explore or not self.logs):
            raise ValueError("give a `problem`, or `logs` without `explore`.")
        if self.problem is None and not self.rewards:
            raise ValueError("logs hold no rewards, so give `rewards`.")
        if self.black_box and not (self.explore or self.logs):
            raise ValueError("a black box has no table to plan on, so give `explore` or `logs`.")
        try:
            self.source(), self.reward_sources()
        except ValidationError as error:
            raise ValueError(error.errors()[0]["ctx"]["error"]) from error
        return self

    def source(self) -> Problem | None:
        if self.problem is None:
            return None
        return Problem(spec=self.problem, start=self.start, black_box=self.black_box, **self._environment())

    def reward_sources(self) -> dict[str, Reward]:
        """The rewards by name; by default, the problem's own."""
        sources = {}
        for name, given in (self.rewards or {"reward": RewardTable(table=str(self.problem))}).items():
            is_table = Reward(spec=given.table).is_file
            sources[name] = Reward(spec=given.table, column=given.column, **({} if is_table else self._environment()))
        return sources

    def exploring(self, explore: Exploration) -> Exploring:
        seeds = list(range(explore.seed, explore.seed + explore.seeds))
        return Exploring(
            horizon=self.horizon, seeds=seeds, explorer=explore.explorer, per_step=self.per_step, delta=self.delta
        )

    def planning(self) -> Planning:
        return Planning(horizon=self.horizon, discount=self.discount, per_start=self.per_start, eta=self.eta)

    def _environment(self) -> dict[str, Any]:
        return {"env_args": self.env_args, "depends_on": self.depends_on}


Problems = Named[Experiment | None]


class Explorers(Section):
    names: Sweep[Word]
    transitions: Sweep[Count]
    seeds: Seeds


class Certificates(Section):
    transitions: Sweep[Count]
    taus: Sweep[Tau]


class Stopping(Section):
    epsilons: Sweep[Positive]
    taus: Sweep[Tau]


class Discretisation(Section):
    etas: Sweep[Positive]


class RewardFree(Section):
    """The paper's experiment, and our studies on its problem. Each study may be left out."""

    experiment: Experiment
    tau: Tau
    epsilon: Positive
    explorers: Explorers | None = None
    certificates: Certificates | None = None
    stopping: Stopping | None = None
    discretisation: Discretisation | None = None

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        experiment = self.experiment
        if experiment.problem not in ("grid:1", "grid:2") or experiment.black_box or not experiment.explore:
            raise ValueError("the experiment needs `problem: grid:1` and `explore`. Put others under `problems`.")
        return self

    def setups(self) -> dict[str, int]:
        """The paper's number for each reward that is one of its two setups."""
        names = {reward.spec: name for name, reward in reversed(self.experiment.reward_sources().items())}
        return {names[f"grid:{setup}"]: setup for setup in (1, 2) if f"grid:{setup}" in names}
