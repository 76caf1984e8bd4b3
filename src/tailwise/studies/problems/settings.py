"""The section `problems` of `params.yaml`, and the keys that `constraints` shares. docs/pipeline.md has each key."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator

from tailwise.pipeline.section import (
    Count,
    File,
    Horizon,
    Listed,
    MeasureText,
    Named,
    Positive,
    Section,
    Several,
    Sweep,
    Tau,
    Whole,
    Word,
    existing_file,
    fold,
)
from tailwise.studies.problems.cases import Case, Goal, Options
from tailwise.studies.problems.sources import Exploring, Problem, Reading, Start, Table
from tailwise.studies.source import Spec, Surroundings

MAX_SEEDS = 10_000
Seeds = Annotated[Count, Field(le=MAX_SEEDS)]
Planner = Annotated[Literal["raw", "smoothed", "cautious"], BeforeValidator(fold)]


class Exploration(Section):
    stop: Annotated[Literal["budget", "certified", "pac"], BeforeValidator(fold)] = "budget"
    transitions: Sweep[Count] | None = None
    epsilon: Positive | None = None
    tau: Tau | None = None
    max_transitions: Count | None = None
    focus: bool = False
    horizon: Horizon | None = None  # of the explored episodes, where it is not the problem's
    explorer: Word | None = None
    seed: Whole = 0
    seeds: Seeds = 1

    @model_validator(mode="after")
    def _check_stop(self) -> Self:
        needed = {"budget": {"transitions"}, "certified": {"epsilon"}, "pac": {"epsilon", "tau"}}[self.stop]
        allowed = needed | ({"max_transitions", "focus"} if self.stop == "certified" else set())
        given = self.model_fields_set & {"transitions", "epsilon", "tau", "max_transitions", "focus"}
        if needed - given:
            raise ValueError(f"`stop: {self.stop}` needs the key {min(needed - given)}.")
        if given - allowed:
            raise ValueError(f"the key {min(given - allowed)} has no use with `stop: {self.stop}`.")
        return self


class RewardTable(Section):
    table: Spec
    column: str = "reward"

    @model_validator(mode="before")
    @classmethod
    def _table_alone(cls, given: Any) -> Any:
        return {"table": given} if isinstance(given, str) else given


class Entry(Surroundings, Options):
    """One problem, its tables, and how its data are got."""

    FOR_DATA: ClassVar[set[str]] = {"possible", "return_range", "other_rewards", "planners", "trust_estimates"}

    problem: Spec | None = None
    black_box: bool = False
    start: Start | None = None
    explore: Exploration | None = None
    logs: Several[File] = Field([])
    per_step: bool = False
    cost: Spec | None = None
    possible: Spec | None = None
    policy_table: bool = False

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        if "horizon" not in self.model_fields_set:
            raise ValueError("the key horizon is needed: the steps in an episode, or inf.")
        if self.problem is None and (self.explore or not self.logs):
            raise ValueError("give a `problem`, or `logs` without `explore`.")
        if self.explore and not (self.horizon or self.explore.horizon):
            raise ValueError("with `horizon: inf`, `explore` needs a `horizon` of its own, at which it cuts episodes.")
        if not (self.explore or self.logs):
            if self.black_box:
                raise ValueError("a black box has no table to plan on, so give `explore` or `logs`.")
            if unused := self.FOR_DATA & self.model_fields_set:
                raise ValueError(f"the key {min(unused)} is for data, so give `explore` or `logs`.")
        try:
            cases = self.cases()
        except ValidationError as error:
            raise ValueError(error.errors()[0]["ctx"]["error"]) from error
        if not all(case.problem or case.reward or (case.cost and self.minimise) for case in cases.values()):
            raise ValueError("only the transitions of logs are used, so give a table of `rewards`.")
        return self

    def cases(self) -> dict[str, Case]:
        """By the name of the reward."""
        raise NotImplementedError

    def source(self) -> Problem | None:
        if self.problem is None:
            return None
        return Problem(spec=self.problem, start=self.start, black_box=self.black_box, **self.pick(Surroundings))

    def exploring(self, explore: Exploration) -> Exploring:
        seeds, horizon = list(range(explore.seed, explore.seed + explore.seeds)), explore.horizon or self.horizon
        shared: dict[str, Any] = self.pick(Reading) | {
            "horizon": horizon,
            "per_step": self.per_step,
            "delta": self.delta,
        }
        return Exploring(seeds=seeds, explorer=explore.explorer, **shared)

    def _case(self, reward: RewardTable | None, **more: Any) -> Case:
        is_own = reward is None or (reward.table, reward.column) == (self.problem, "reward")
        specs = {
            "reward": reward.table if reward and not is_own else None,
            "cost": self.cost,
            "possible": self.possible,
        }
        tables: dict[str, Any] = {
            key: Table(spec=spec, **self.pick(Surroundings)) for key, spec in specs.items() if spec
        }
        column = reward.column if reward else "reward"
        return Case(problem=self.source(), column=column, more=more, **tables, **self.pick(Options))


def _rule(given: Any) -> Any:
    return "logged" if fold(given) == "logged" else existing_file(Path(given))


class Experiment(Entry):
    """An entry of `problems`."""

    rewards: Named[RewardTable] = Field({})
    taus: Sweep[Tau] = Field([])
    objectives: Listed[MeasureText] = Field([])
    per_start: bool = False
    eta: Positive | None = None
    smooth: Sweep[bool] = Field([])
    planners: Listed[Planner] = Field([])
    against: Annotated[Literal["logged"] | Path, BeforeValidator(_rule)] | None = None
    frontier: bool = False

    @field_validator("rewards", mode="before")
    @classmethod
    def _expand_rewards(cls, given: Any) -> Any:
        """A single reward needs no name."""
        single = isinstance(given, str) or (isinstance(given, dict) and set(map(fold, given)) == {"table", "column"})
        named = {"reward": given} if single else given
        return {name: table for name, table in named.items() if table is not None} if isinstance(named, dict) else named

    @model_validator(mode="after")
    def _check_goals(self) -> Self:
        if not self.goals:
            raise ValueError("say what to optimise, with `taus` or `objectives`.")
        if self.smooth and self.planners:
            raise ValueError("give `planners` or `smooth`, not both.")
        if self.against == "logged" and not self.logs:
            raise ValueError("`against: logged` needs `logs`.")
        if self.frontier and (min(self.taus, default=1) == 1 or self.per_start or self.eta):
            raise ValueError("the `frontier` needs one of `taus` to be below 1, and takes no `per_start` or `eta`.")
        return self

    @property
    def goals(self) -> list[Goal]:
        return [*self.taus, *self.objectives]

    @property
    def chosen_planners(self) -> list[str]:
        """No name at all stands for the library's default."""
        return [*self.planners, *("smoothed" if smooth else "raw" for smooth in self.smooth)]

    def cases(self) -> dict[str, Case]:
        more = self.model_dump(include={"per_start", "eta"}, exclude_defaults=True)
        named = {name: self._case(reward, **more) for name, reward in self.rewards.items()}
        return named or {"reward": self._case(None, **more)}


Problems = Named[Experiment | None]
