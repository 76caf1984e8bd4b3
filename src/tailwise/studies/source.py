"""How parameters name a problem or a task, and what of it goes into a job's key."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from tailwise.pipeline.section import EnvArgs, File, Section, Several

_PREFIX = re.compile(r"^(gym|py):\s*", re.IGNORECASE)
Spec = Annotated[str, BeforeValidator(lambda spec: _PREFIX.sub(lambda found: f"{found[1].lower()}:", str(spec)))]


class Surroundings(Section):
    """The keys that go with a user's environment or function, wherever one is named."""

    env_args: EnvArgs = Field({})
    depends_on: Several[File] = Field([])


class Source(Surroundings):
    """`gym:ID`, `gym:MODULE:ID` or `py:MODULE:NAME`; or a name that a subclass gives a meaning."""

    AS_TABLE: ClassVar[bool] = True  # whether jobs read its table, where it has one

    spec: str
    env_args: dict[str, Any] = Field({})  # they have their types by now

    @model_validator(mode="after")
    def _check_module(self) -> Self:
        for module in self.modules():
            if module.endswith(".py") or not re.fullmatch(r"\w[\w-]*(\.\w[\w-]*)*", module):
                raise ValueError(f"{module!r} is not a module's name. For the file envs/my.py, write envs.my.")
        return self

    @property
    def is_code(self) -> bool:
        return bool(_PREFIX.match(self.spec))

    def files(self) -> list[Path]:
        """Any of the arguments that is the name of a file."""
        return [Path(name) for name in _texts(self.env_args) if os.path.isfile(name)]  # noqa: PTH113 (any text)

    def modules(self) -> list[str]:
        return self.spec.split(":")[1:-1] if self.is_code else []

    def trial(self) -> tuple[str, str] | None:
        if not (self.is_code and self.modules()):
            return None
        # The name is computed, or every job would be keyed on all that the trial imports.
        return f"{__package__}.trial", json.dumps([self.spec, self.env_args, self.AS_TABLE])


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
