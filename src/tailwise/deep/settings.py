"""A learner's settings, and the two presets. This module does not import torch."""

import ast
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, ValidationError, model_validator

from tailwise.deep.task import Task
from tailwise.errors import TailwiseError

Count = Annotated[int, Field(ge=1, le=10**7)]
Size = Annotated[int, Field(ge=1, le=4096)]
Share = Annotated[float, Field(ge=0, le=1)]
Aim = Annotated[float, Field(gt=0, le=1)]


class Settings(BaseModel):
    """Everything but the task and the seed that decides what a run learns."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    method: Literal["srcpo"] = "srcpo"
    steps: int = Field(1_000_000, ge=1, le=10**11, description="environment steps, rounded up to whole updates")
    environments: Size = Field(16, description="environments stepped together")
    segment: Count = Field(256, description="decisions in each environment per update")
    repeat: Size = Field(1, description="steps for which the policy holds each action")
    device: str = Field("cpu", description="torch device")
    threads: Size = Field(1, description="torch threads; the weights depend on their number")

    width: Size = Field(64, description="units in each of the policy's two hidden layers")
    sensors: tuple[NonNegativeInt, ...] | None = Field(None, description="observation channels read; null for all")
    action_scale: tuple[Aim, ...] | None = Field(None, description="share of each action's range that is used")
    augmented: bool = Field(True, description="whether the networks see the cost so far and the discount")
    noise: tuple[PositiveFloat, PositiveFloat] | None = Field(
        (0.5, 0.15), description="standard deviation before the tanh, at the start and the end; null to learn it"
    )

    critic_width: Size = Field(64, description="units in each of a critic's two hidden layers")
    ensemble: Size = Field(1, description="critics per reward or cost")
    atoms: Size = Field(16, description="quantiles per critic")
    trace: Share = Field(0.97, description="λ of the critics' targets")
    critic_steps: Count = Field(32, description="Adam steps per update")
    minibatch: Count = Field(512, description="samples per Adam step")
    critic_rate: PositiveFloat = Field(1e-3, description="Adam's learning rate")

    gradient: Literal["score", "critic"] = Field(
        "score", description="policy gradient from advantages of fresh steps, or through action critics with replay"
    )
    advantage_trace: Share = Field(0.95, description="λ of the advantages, for the score gradient")
    replay: Count = Field(100, description="past updates whose steps are kept, for the critic gradient")
    replayed: Count = Field(10, description="how many of those each update uses, the newest included")

    radius: tuple[PositiveFloat, PositiveFloat] = Field(
        (0.02, 0.005), description="mean KL divergence of a policy step, at the start and the end"
    )
    damping: PositiveFloat = Field(0.01, description="added to the KL Hessian's diagonal")
    solver_steps: Size = Field(10, description="conjugate-gradient steps")
    fisher_samples: Count = Field(1024, description="states on which the KL Hessian is measured")
    recovery_band: float = Field(
        0.5, ge=0, description="excess over an aim, as a share of it, at which reward is dropped altogether"
    )
    risk_aim: Aim = Field(0.8, description="share of each risk limit that training aims at")
    rate_aim: Aim = Field(0.8, description="share of each cost-rate limit that training aims at")
    leniency: float = Field(1.0, ge=1, description="multiple of the aims at the start, down to 1 by half way")
    smoothing: float = Field(0.6, ge=0, lt=1, description="weight of the past in the estimates of the constraints")

    levels: int = Field(5, ge=1, le=100, description="steps in a spectrum's discretisation")
    beta_spread: PositiveFloat = Field(0.05, description="standard deviation of the sampler of β")
    beta_rate: PositiveFloat = Field(0.02, description="learning rate of the sampler's mean")

    validations: Size = Field(8, description="validations, spread over the second half of the run")
    validation_episodes: int = Field(200, ge=2, le=10**6, description="episodes in each")

    @model_validator(mode="after")
    def _reads_something(self) -> Self:
        if self.sensors == ():
            raise ValueError("sensors must name at least one channel")
        return self

    @property
    def batch(self) -> int:
        return self.environments * self.segment * self.repeat

    @property
    def updates(self) -> int:
        return -(-self.steps // self.batch)


# The sizes and rates of Kim et al. (2024).
PAPER: Mapping[str, Any] = {
    "steps": 5_000_000,
    "environments": 5,
    "segment": 200,
    "width": 512,
    "augmented": False,
    "noise": None,
    "critic_width": 512,
    "ensemble": 2,
    "atoms": 25,
    "critic_steps": 40,
    "minibatch": 10_000,
    "critic_rate": 3e-4,
    "gradient": "critic",
    "radius": (0.001, 0.001),
    "fisher_samples": 10_000,
    "recovery_band": 0.0,
    "smoothing": 0.95,
    "beta_rate": 3e-4,
}


def _parsed(value: Any) -> Any:
    """Text as typed on a command line or in YAML, such as 3e6, 0.5,0.1 or null."""
    if not isinstance(value, str):
        return value
    try:
        return None if value.lower() in ("null", "none") else ast.literal_eval(value)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value


def settings_for(task: Task, preset: str = "default", /, **changes: Any) -> Settings:
    """A preset, "default" (as tuned for `task`) or "paper", with `changes`."""
    presets = {"default": task.tuning, "paper": {**PAPER, **task.published}}
    if preset not in presets:
        raise TailwiseError(f"There is no preset {preset!r}. Choose from: {', '.join(presets)}.")
    if unknown := sorted(changes.keys() - Settings.model_fields.keys()):
        raise TailwiseError(f"There is no setting {unknown[0]!r}. Choose from: {', '.join(Settings.model_fields)}.")
    try:
        settings = Settings(**{**presets[preset], **{name: _parsed(value) for name, value in changes.items()}})
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".lstrip(": ") for fault in error.errors())
        raise TailwiseError(f"Bad setting. {'; '.join(faults)}.") from error
    if max(settings.sensors or (0,)) >= task.observation_size:
        raise TailwiseError(f"sensors must be channels from 0 to {task.observation_size - 1}.")
    if task.episode_length % settings.repeat:
        raise TailwiseError(f"repeat must divide the episode's length, {task.episode_length}.")
    if settings.action_scale is not None and len(settings.action_scale) != task.action_size:
        raise TailwiseError(f"action_scale needs {task.action_size} values, one for each action.")
    return settings


def scheduled(ends: tuple[float, float], progress: float) -> float:
    """The value a share `progress` of the way from the first to the second, on a logarithmic scale."""
    return float(ends[0] * (ends[1] / ends[0]) ** progress)
