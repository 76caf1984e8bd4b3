"""The section `policies` of params.yaml. Rule files import this on every run, so it must not import torch."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from tailwise.pipeline.section import Section, Sweep, Whole
from tailwise.tasks.control import task_address


class Runs(Section):
    """Runs of one task that differ in their seeds. The learner checks `settings` before it trains."""

    seeds: Sweep[Whole] = Field([0])
    preset: Literal["default", "paper"] = "default"
    settings: dict[str, Any] = Field({})
    limits: dict[str, tuple[str, float]] = Field({})  # a spectrum and a bound, by cost
    episodes: Annotated[Whole, Field(ge=2)] | None = None
    evaluation_seed: Whole = 0


def _built_in(tasks: dict[str, Runs | None]) -> dict[str, Runs | None]:
    for name in tasks:
        task_address(name)
    return tasks


Policies = Annotated[dict[str, Runs | None], AfterValidator(_built_in)]
