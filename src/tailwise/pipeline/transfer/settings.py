"""The section `transfer` of params.yaml. Rule files import this on every run, so it must stay light."""

from typing import Annotated, Literal

from pydantic import Field

from tailwise.pipeline.section import Section, Sweep, Whole


class Transfer(Section):
    tasks: Sweep[Literal["point-goal", "car-goal", "point-button", "car-button"]]
    policies: Sweep[Literal["scripted", "trained"]] = Field(["scripted", "trained"])
    episodes: Annotated[Whole, Field(ge=2)] = 100
    seed: Whole = 0
