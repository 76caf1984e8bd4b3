"""The section `problems` of `params.yaml`, and the parts of it that jobs are given. docs/pipeline.md has each key."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator

from tailwise.pipeline.section import (
    Count,
    Discount,
    File,
    Horizon,
    Named,
    Positive,
    Section,
    Several,
    Sweep,
    Tau,
    Whole,
    Word,
    fold,
)
from tailwise.studies.problems.sources import Problem, Reward, Start
from tailwise.studies.source import Spec, Surroundings
from tailwise.tabular.model import Model

MAX_SEEDS = 10_000
Seeds = Annotated[Count, Field(le=MAX_SEEDS)]
Delta = Annotated[float, Field(gt=0, lt=1)]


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


class Case(Section):
    """A problem under one reward."""

    problem: Problem | None
    reward: Reward
    options: Planning

    def truth(self) -> Model | None:
        return self.reward.true_model(self.problem, self.options.horizon)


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


class Experiment(Surroundings, Planning):
    """One problem, how its data are got, and what is planned on them."""

    problem: Spec | None = None
    black_box: bool = False
    start: Start | None = None
    explore: Exploration | None = None
    logs: Several[File] = Field(default_factory=list)
    per_step: bool = False
    rewards: Named[RewardTable] = Field(default_factory=dict)
    taus: Sweep[Tau]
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
            self.cases()
        except ValidationError as error:
            raise ValueError(error.errors()[0]["ctx"]["error"]) from error
        return self

    def source(self) -> Problem | None:
        if self.problem is None:
            return None
        return Problem(spec=self.problem, start=self.start, black_box=self.black_box, **self.pick(Surroundings))

    def cases(self) -> dict[str, Case]:
        """By the name of the reward; by default, there is only the problem's own."""
        cases, options = {}, Planning(**self.pick(Planning))
        for name, given in (self.rewards or {"reward": RewardTable(table=str(self.problem))}).items():
            around = {} if Reward(spec=given.table).is_file else self.pick(Surroundings)
            reward = Reward(spec=given.table, column=given.column, **around)
            cases[name] = Case(problem=self.source(), reward=reward, options=options)
        return cases

    def exploring(self, explore: Exploration) -> Exploring:
        seeds = list(range(explore.seed, explore.seed + explore.seeds))
        return Exploring(
            horizon=self.horizon, seeds=seeds, explorer=explore.explorer, per_step=self.per_step, delta=self.delta
        )


Problems = Named[Experiment | None]
