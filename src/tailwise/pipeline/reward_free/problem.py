"""How parameters name a problem and a reward, and how jobs load them."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from tailwise.pipeline.section import File, Section, Several, existing_file
from tailwise.tabular.model import Model
from tailwise.tabular.names import name_of
from tailwise.tabular.rewards import Rewards
from tailwise.tasks import GYM_PREFIX
from tailwise.tasks.problems import BUILT_INS, load_problem, load_rewards


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


def _state(value: Any) -> Any:
    """`[3, 4]` is the state "3,4"."""
    return name_of(value) if isinstance(value, list) else value


Start = Annotated[dict[str, float] | str, BeforeValidator(_state)]


class Source(Section):
    """A CSV file, `gym:ID`, `gym:module:ID` or a built-in problem."""

    spec: str
    env_args: dict[str, Any] = Field(default_factory=dict)
    depends_on: Several[File] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_spec(self) -> Self:
        if self.is_file:
            existing_file(Path(self.spec))
        for module in self.modules():
            if module.endswith(".py") or not re.fullmatch(r"\w[\w-]*(\.\w[\w-]*)*", module):
                raise ValueError(f"{module!r} is not a module's name. For the file envs/my.py, write gym:envs.my:ID.")
        return self

    @property
    def is_file(self) -> bool:
        return not self.spec.startswith(GYM_PREFIX) and self.spec not in BUILT_INS

    def files(self) -> list[Path]:
        """The table; or any of an environment's arguments that is the name of a file."""
        names = [self.spec] if self.is_file else _texts(self.env_args)
        return [Path(name) for name in names if os.path.isfile(name)]  # noqa: PTH113 (any text, however long)

    def modules(self) -> list[str]:
        if self.spec in BUILT_INS:
            return [f"tailwise.tasks.{BUILT_INS[self.spec][0]}"]
        return [] if self.is_file else self.spec.split(":")[1:-1]


class Problem(Source):
    start: Start | None = None
    black_box: bool = False

    def table(self) -> Model | None:
        """The true dynamics, unless they can only be sampled."""
        if self.black_box:
            return None
        if self.spec.startswith(GYM_PREFIX):
            from tailwise.tasks.gym_tables import has_table, make_env

            with make_env(self.spec.removeprefix(GYM_PREFIX), self.env_args) as env:
                if not has_table(env):
                    return None
        return load_problem(self.spec, start=self.start, env_args=self.env_args, need_reward=False)


class Reward(Source):
    column: str = "reward"

    def load(self) -> Rewards:
        return load_rewards(self.spec, column=self.column, env_args=self.env_args)

    def true_model(self, problem: Problem | None, horizon: int) -> Model | None:
        """`problem` under this reward, where its table is known."""
        if problem is None or (model := problem.table()) is None:
            return None
        if (self.spec, self.env_args) != (problem.spec, problem.env_args):
            return self.load().applied_to(model, horizon)
        # The problem's own columns may pay one transition in several ways, which a reward table cannot say.
        if self.column == "reward":
            return load_problem(self.spec, start=problem.start, env_args=self.env_args)
        if self.column in model.costs:
            return replace(model, reward=model.costs[self.column])
        return self.load().applied_to(model, horizon)
