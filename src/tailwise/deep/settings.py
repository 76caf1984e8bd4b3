"""The settings that all methods share, and the two presets. Each method has a subclass with its own."""

import ast
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, ValidationError, model_validator

from tailwise.deep.methods import load_method, method_name
from tailwise.deep.task import Task
from tailwise.errors import TailwiseError
from tailwise.risk import Objective

Count = Annotated[int, Field(ge=1, le=10**7)]
Size = Annotated[int, Field(ge=1, le=4096)]
Share = Annotated[float, Field(ge=0, le=1)]
Aim = Annotated[float, Field(gt=0, le=1)]
Schedule = tuple[PositiveFloat, PositiveFloat]  # at the start of a run and at its end
_OVERRULED = {"repeat": "repeats", "steps": "patience"}
_FACTOR = re.compile(r"[xX×]\s*(\d*\.?\d+)")


class Settings(BaseModel):
    """Everything but the task and the seed that decides what a run learns."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    # The sizes and rates of Kim et al. (2024), for the settings that a method has.
    PAPER: ClassVar[Mapping[str, Any]] = {
        "steps": 5_000_000,
        "environments": 5,
        "width": 512,
        "augmented": False,
        "noise": None,
        "critic_width": 512,
        "ensemble": 2,
        "atoms": 25,
        "critic_steps": 40,
        "critic_rate": 3e-4,
    }

    method: str = Field("srcpo", description="the learner")
    steps: int = Field(1_000_000, ge=1, le=10**11, description="environment steps, rounded up to whole updates")
    environments: Size = Field(16, description="environments stepped together")
    segment: Count = Field(256, description="decisions in each environment per update")
    repeat: Size = Field(1, description="steps for which the policy holds each action")
    repeats: tuple[Size, ...] | None = Field(
        None, description="values of repeat to race, shortest first; null for none"
    )
    race_updates: Count = Field(60, description="updates that each of those gets before the best carries on")
    decision_discount: Aim | None = Field(None, description="γ of the reward for each decision; null for the task's")
    patience: Count | None = Field(None, description="updates for each action after which a run may end early, or null")
    device: str = Field("cpu", description="torch device")
    threads: Size = Field(1, description="torch threads; the weights depend on their number")

    width: Size = Field(64, description="units in each of the policy's two hidden layers")
    sensors: tuple[NonNegativeInt, ...] | None = Field(None, description="observation channels read; null for all")
    sensor_powers: tuple[Size, ...] | None = Field(
        None, description="a power to which each channel read is raised; high ones single out near objects in a lidar"
    )
    least_deviation: float = Field(1e-3, ge=1e-15, description="a sensor that varies less than this is not amplified")
    action_scale: tuple[Aim, ...] | None = Field(None, description="share of each action's range that is used")
    augmented: bool = Field(True, description="whether the networks see the cost so far and the time")
    noise: Schedule | None = Field(
        (0.5, 0.15), description="standard deviation before the tanh, at the start and the end; null to learn it"
    )
    averaging: float = Field(0.0, ge=0, lt=1, description="weight of the past in the weights of a saved policy")

    critic_width: Size = Field(64, description="units in each of a critic's two hidden layers")
    ensemble: Size = Field(1, description="critics per reward or cost")
    atoms: Size = Field(16, description="quantiles per critic")
    minibatch: Count = Field(512, description="samples per Adam step of the critics")
    critic_rate: PositiveFloat = Field(1e-3, description="the critics' learning rate")

    risk_aim: Aim = Field(0.8, description="share of each risk limit that training aims at")
    leniency: float = Field(1.0, ge=1, description="multiple of the aims at the start")
    lenient_until: Aim = Field(0.5, description="share of the run in which that multiple falls to 1")
    start_clear: bool = Field(False, description="raise that multiple until the untrained policy is within the aims")
    loosening: float = Field(1.0, ge=1, description="the most that one validation with room to spare multiplies an aim")
    validations: Size = Field(8, description="validations, spread over the rest of the run")
    validating_from: float = Field(0.5, ge=0, lt=1, description="share of the run that passes before them")
    validation_episodes: int = Field(200, ge=2, le=10**6, description="episodes in each")
    confirmation: Size = Field(1, description="how many times as many episodes confirm the best validation")
    verdict_share: float = Field(
        0.3, gt=0, le=1000, description="the most steps of the final sample, as a share of steps"
    )

    @model_validator(mode="after")
    def _reads_something(self) -> Self:
        if self.sensors == ():
            raise ValueError("sensors must name at least one channel")
        if self.repeats == ():
            raise ValueError("repeats must be null, or hold at least one value")
        return self

    @property
    def decisions(self) -> int:
        return self.environments * self.segment

    @property
    def batch(self) -> int:
        return self.decisions * self.repeat

    @property
    def updates(self) -> int:
        return -(-self.steps // self.batch)

    @property
    def footprint(self) -> tuple[int, int]:
        """The decisions that an update learns from at once, and those that are kept between updates."""
        return self.decisions, 0

    def discounts(self, task: Task) -> list[float]:
        """For each step, of the reward and then of each cost. Only the mean of the reward can be discounted."""
        own = task.discounts[0] if self.decision_discount is None else self.decision_discount ** (1 / self.repeat)
        return [own if task.objective == Objective() else 1.0, *task.discounts[1:]]

    def holding(self, repeat: int) -> Self:
        """These settings with each action held for `repeat` steps, and about as many steps in an update."""
        return self.model_copy(update={"repeat": repeat, "segment": -(-self.segment * self.repeat // repeat)})

    def cautious(self) -> Self:
        """These settings with little leniency, and so little noise that it seldom breaks a limit by itself."""
        noise = self.noise and (self.noise[0] / 5, min(self.noise) / 5)
        return self.model_copy(update={"noise": noise, "leniency": min(self.leniency, 2), "start_clear": False})

    def miniature(self) -> Self:
        """The same rates on sizes so small that a whole run, with every phase, takes seconds."""
        sizes = {"environments": min(self.environments, 2), "segment": min(self.segment, 32), "race_updates": 1}
        small = self.model_copy(update=sizes | {"validations": 1, "validation_episodes": 2, "confirmation": 1})
        return small.model_copy(update={"steps": small.batch * max(4, 3 * len(self.repeats or ()))})


def _parsed(name: str, value: Any, preset: Any) -> Any:
    """Text as typed on a command line or in YAML, such as 3e6, 0.5,0.1, null, or x2 for twice the `preset` value."""
    if not isinstance(value, str):
        return value
    if factor := _FACTOR.fullmatch(value):
        return _scaled(name, preset, float(factor[1]))
    try:
        return None if value.lower() in ("null", "none") else ast.literal_eval(value)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value


def _scaled(name: str, value: Any, factor: float) -> Any:
    if isinstance(value, tuple):
        return tuple(_scaled(name, each, factor) for each in value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TailwiseError(f"{name} is {value} in this preset, which cannot be multiplied. Give its value instead.")
    return float(f"{value * factor:.12g}")  # or 0.8 × 1.25 might come to more than 1


def settings_for(task: Task, preset: str = "default", /, method: str = "srcpo", **changes: Any) -> Settings:
    """A method's preset, "default" (as tuned for `task`) or "paper", with `changes`.

    Its `model_fields_set` names the changes.
    """
    method = method_name(method)
    kind: type[Settings] = load_method(method).settings_type
    presets = {"default": ({}, task.tuning), "paper": (kind.PAPER, task.published)}
    if preset not in presets:
        raise TailwiseError(f"There is no preset {preset!r}. Choose from: {', '.join(presets)}.")
    if unknown := sorted(changes.keys() - kind.model_fields.keys()):
        raise TailwiseError(f"{method} has no setting {unknown[0]!r}. Choose from: {', '.join(kind.model_fields)}.")
    general, amended = presets[preset]
    chosen = {name: value for name, value in {**general, **amended}.items() if name in kind.model_fields}
    chosen |= amended.get(method, {})
    for name, value in changes.items():
        chosen[name] = _parsed(name, value, chosen.get(name, kind.model_fields[name].default))
    # What is asked for outright is not second-guessed by a race, or by an early end.
    chosen |= {rule: None for given, rule in _OVERRULED.items() if given in changes and rule not in changes}
    try:
        settings = kind.model_validate(chosen | {"method": method})
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".lstrip(": ") for fault in error.errors())
        raise TailwiseError(f"Bad setting. {'; '.join(faults)}.") from error
    check_settings(settings, task)
    return kind.model_construct(set(changes), **dict(settings))


def check_settings(settings: Settings, task: Task) -> None:
    channels = task.observation_size - task.action_size * task.masked
    if max(settings.sensors or (0,)) >= channels:
        raise TailwiseError(f"sensors must be channels from 0 to {channels - 1}.")
    if settings.sensor_powers and len(settings.sensor_powers) != len(settings.sensors or range(channels)):
        raise TailwiseError("sensor_powers needs a value for each of sensors. Set it to null for none.")
    if task.masked and max((settings.repeat, *(settings.repeats or ()))) > 1:
        raise TailwiseError("With an action mask, repeat must be 1: an action that is held may become forbidden.")
    if settings.action_scale is not None and len(settings.action_scale) != task.action_size:
        raise TailwiseError(f"action_scale needs {task.action_size} values, one for each action.")


def scheduled(ends: tuple[float, float], progress: float) -> float:
    """The value a share `progress` of the way from the first to the second, on a logarithmic scale."""
    return float(ends[0] * (ends[1] / ends[0]) ** progress)
