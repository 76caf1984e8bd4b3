"""How jobs are told a problem, its tables, and how to read and explore it."""

import re
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from tailwise.pipeline.section import Horizon, Section, Several, existing_file
from tailwise.studies.source import Source
from tailwise.tabular.model import Model
from tailwise.tabular.names import name_of
from tailwise.tabular.reading import reading
from tailwise.tasks import GYM_PREFIX
from tailwise.tasks.problems import BUILT_INS, load_problem

_EXPORTED = re.compile(r"(?i)\.(lab|sta|[st]?rew|chlab)(\.gz)?$")


def _state(value: Any) -> Any:
    """`[3, 4]` is the state "3,4"."""
    return name_of(value) if isinstance(value, list) else value


Start = Annotated[dict[str, float] | str, BeforeValidator(_state)]
Delta = Annotated[float, Field(gt=0, lt=1)]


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
        if not self.is_file:
            return super().files()
        # PRISM and Storm export one model as several files, whose names begin alike.
        file = Path(self.spec)
        stem = re.sub(r"(?i)\.tra(\.gz)?$", "", file.name)
        beside = sorted(file.parent.iterdir()) if stem != file.name else []
        return [file, *(part for part in beside if part.name.startswith(stem) and _EXPORTED.search(part.name))]

    def modules(self) -> list[str]:
        return [f"tailwise.tasks.{BUILT_INS[self.spec][0]}"] if self.spec in BUILT_INS else super().modules()


class Problem(Table):
    start: Start | None = None
    black_box: bool = False

    def has_table(self) -> bool:
        """Whether the true dynamics are known, and not only to be sampled."""
        if self.black_box or not self.spec.startswith(GYM_PREFIX):
            return not self.black_box
        from tailwise.tasks.gym_tables import has_table, make_env

        with closing(make_env(self.spec.removeprefix(GYM_PREFIX), self.env_args)) as env:
            return has_table(env)

    def dynamics(self) -> Model:
        return load_problem(self.spec, start=self.start, env_args=self.env_args, need_reward=False)


class Reading(Section):
    """What settles a doubt about a table."""

    ignore: Several[str] = Field([])
    exact_names: bool = False

    def reading(self) -> AbstractContextManager[object]:
        return reading(self.ignore, self.exact_names)


class Exploring(Reading):
    horizon: Horizon
    seeds: list[int]
    explorer: str | None = None
    per_step: bool
    delta: Delta

    def keywords(self) -> dict[str, Any]:
        """As the library's ways to explore take them."""
        return self.model_dump(include={"explorer", "per_step", "delta"}, exclude_none=True)
