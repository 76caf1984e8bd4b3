"""What a learner needs to know of a task. This module does not import torch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tailwise.arrays import Bools, Floats, Ints
from tailwise.checks import check_discount, check_horizon
from tailwise.errors import TailwiseError
from tailwise.risk import Spectrum, parse_spectrum

Image = NDArray[np.uint8]


class Step(NamedTuple):
    observations: Floats  # (n, observation size); an episode's last one if it has ended
    rewards: Floats  # (n,)
    costs: Floats  # (n, limits)
    terminated: Bools  # (n,); the time limit is the caller's business
    frozen: Bools | None = None  # (n,); this step's reward and costs will repeat to the end, whatever the actions
    truncated: Bools | None = None  # (n,); the episode is cut short, though it could have gone on

    @property
    def ended(self) -> Bools:
        return self.terminated if self.truncated is None else self.terminated | self.truncated


class Simulator(Protocol):
    """A batch of environments. An episode must depend on its seed and its actions alone: that is how runs resume."""

    def reset(self, rows: Ints, seeds: Ints) -> Floats:
        """Begin an episode in each of `rows`, and return their first observations."""

    def step(self, actions: Floats) -> Step:
        """Advance every row, with actions within the task's bounds. The arrays returned are the caller's to keep.

        A row whose episode has ended may be stepped again before its reset; any finite answer will do for it.
        """

    def render(self, row: int) -> Image:
        """An RGB picture."""


@dataclass(frozen=True)
class CostLimit:
    """Keep the upper-tail risk of an episode's discounted cost within `bound`, and its cost per step within `rate`."""

    name: str
    spectrum: Spectrum | str
    bound: float
    rate: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "spectrum", parse_spectrum(self.spectrum).spec)
        if not (isinstance(self.name, str) and self.name[:1].isalpha() and self.name.isprintable()):
            raise TailwiseError(
                f"A cost's name heads table columns: use plain text and begin with a letter, not {self.name!r}."
            )
        if not all(0 < value < np.inf for value in (self.bound, self.rate) if value is not None):
            raise TailwiseError(f"The limits on {self.name} must be finite and above 0, to leave room for learning.")
        object.__setattr__(self, "bound", float(self.bound))
        object.__setattr__(self, "rate", None if self.rate is None else float(self.rate))


def paper_limit(name: str, rate: float) -> CostLimit:
    """The form in Kim et al. (2024): a rate d, and d/(1 − γ) on the worst quarter of discounted costs at γ = 0.99."""
    return CostLimit(name, "cvar:0.75", 100 * rate, rate)


class Shot(NamedTuple):
    """How an episode is filmed: up to `frames` pictures, one in `every` steps, each shown for `milliseconds`."""

    frames: int = 250
    every: int = 4
    milliseconds: int = 80


@dataclass(frozen=True)
class Task:
    """`simulator(n)` makes n environments.

    `tuning` and `published` amend the default and the paper preset. A value there serves every method that has that
    setting, and a method's name may hold further amendments for it alone.
    """

    name: str
    simulator: Callable[[int], Simulator]
    observation_size: int
    action_size: int
    episode_length: int
    limits: tuple[CostLimit, ...]
    discount: float = 0.99  # of the costs, in the limits
    reward_discount: float | None = None  # for learning only; None for the same
    tuning: Mapping[str, Any] = field(default_factory=dict)
    published: Mapping[str, Any] = field(default_factory=dict)
    evaluation_episodes: int = 500
    evaluation_batch: int = 250  # environments stepped together in an evaluation
    shot: Shot = field(default_factory=Shot)
    action_bounds: tuple[Sequence[float], Sequence[float]] | None = None  # lowest and highest; None for −1 and 1
    arguments: Mapping[str, Any] = field(default_factory=dict)  # JSON that sets this task apart from its namesakes

    def __post_init__(self) -> None:
        check_horizon(self.episode_length)
        for discount in self.discounts:
            check_discount(discount)
        if not self.limits or len({limit.name for limit in self.limits}) < len(self.limits):
            raise TailwiseError("A task needs at least one cost limit, each with a name of its own.")

    @property
    def discounts(self) -> list[float]:
        """For each *signal*: the reward, then the costs."""
        reward = self.discount if self.reward_discount is None else self.reward_discount
        return [reward, *[self.discount] * len(self.limits)]

    def with_limits(self, changes: Iterable[tuple[str, Spectrum | str, float]]) -> "Task":
        """The task with another spectrum and bound for each named cost. The limits on rates stay."""
        limits = {limit.name: limit for limit in self.limits}
        for name, spectrum, bound in changes:
            if name not in limits:
                raise TailwiseError(f"{self.name} has no cost {name!r}. Choose from: {', '.join(limits)}.")
            limits[name] = replace(limits[name], spectrum=spectrum, bound=bound)
        return replace(self, limits=tuple(limits.values()))


def checked_step(simulator: Simulator, actions: Floats) -> Step:
    """Step, and refuse numbers that would spoil everything computed from them."""
    step = simulator.step(actions)
    for kind, values in zip(("an observation", "a reward", "a cost"), step[:3], strict=True):
        if not np.isfinite(values).all():
            raise TailwiseError(f"The environment returned {kind} that is NaN or infinite.")
    return step
