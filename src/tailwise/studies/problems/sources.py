"""How jobs load a problem and a reward."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, field_validator, model_validator

from tailwise.pipeline.section import existing_file
from tailwise.studies.source import Source
from tailwise.tabular.model import Model
from tailwise.tabular.names import name_of
from tailwise.tabular.rewards import Rewards
from tailwise.tasks import GYM_PREFIX
from tailwise.tasks.problems import BUILT_INS, load_problem, load_rewards


def _state(value: Any) -> Any:
    """`[3, 4]` is the state "3,4"."""
    return name_of(value) if isinstance(value, list) else value


Start = Annotated[dict[str, float] | str, BeforeValidator(_state)]


class Table(Source):
    """A file, a user's code or a built-in problem."""

    @field_validator("spec")
    @classmethod
    def _spell(cls, spec: str) -> str:
        return spec.casefold() if spec.casefold() in BUILT_INS else spec

    @model_validator(mode="after")
    def _check_file(self) -> Self:
        if self.is_file:
            existing_file(Path(self.spec))
        return self

    @property
    def is_file(self) -> bool:
        return not self.is_code and self.spec not in BUILT_INS

    def files(self) -> list[Path]:
        return [Path(self.spec)] if self.is_file else super().files()

    def modules(self) -> list[str]:
        return [f"tailwise.tasks.{BUILT_INS[self.spec][0]}"] if self.spec in BUILT_INS else super().modules()


class Problem(Table):
    start: Start | None = None
    black_box: bool = False

    def load(self, need_reward: bool = True) -> Model:
        return load_problem(self.spec, start=self.start, env_args=self.env_args, need_reward=need_reward)

    def table(self) -> Model | None:
        """The true dynamics, unless they can only be sampled."""
        if self.black_box:
            return None
        if self.spec.startswith(GYM_PREFIX):
            from tailwise.tasks.gym_tables import has_table, make_env

            with make_env(self.spec.removeprefix(GYM_PREFIX), self.env_args) as env:
                if not has_table(env):
                    return None
        return self.load(need_reward=False)


class Reward(Table):
    column: str = "reward"

    def load(self) -> Rewards:
        return load_rewards(self.spec, column=self.column, env_args=self.env_args)

    def true_model(self, problem: Problem | None, horizon: int) -> Model | None:
        """`problem` under this reward, where its table is known."""
        if problem is None or (model := problem.table()) is None:
            return None
        # The problem's own columns may pay one transition in several ways, which a reward table cannot say.
        if (self.spec, self.env_args) == (problem.spec, problem.env_args):
            if self.column == "reward":
                return problem.load()
            if self.column in model.costs:
                return replace(model, reward=model.costs[self.column])
        return self.load().applied_to(model, horizon)
