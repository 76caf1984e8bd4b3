"""What a learner needs to know of a task. This module does not import torch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tailwise.arrays import Bools, Floats, Ints
from tailwise.checks import check_discount, check_horizon
from tailwise.errors import TailwiseError
from tailwise.risk import Limit, Measure, as_limits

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


def paper_limit(name: str, rate: float) -> Limit:
    """The form in Kim et al. (2024): a rate d, and d/(1 − γ) on the worst quarter of discounted costs at γ = 0.99."""
    return Limit(name, "cvar:0.75", 100 * rate, rate)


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
    limits: tuple[Limit, ...]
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
        object.__setattr__(self, "limits", as_limits(self.limits))
        for limit in self.limits:
            _check_limit(limit)
        if len({limit.signal for limit in self.limits}) < len(self.limits):
            raise TailwiseError("Each cost of a task has one limit, and a name of its own.")

    @property
    def discounts(self) -> list[float]:
        """For each *signal*: the reward, then the costs."""
        reward = self.discount if self.reward_discount is None else self.reward_discount
        return [reward, *[self.discount] * len(self.limits)]

    def with_limits(self, changes: Iterable[tuple[str, Measure | str, float]]) -> "Task":
        """The task with another measure and bound for each named cost. The limits on rates stay."""
        limits = {limit.signal: limit for limit in self.limits}
        for name, measure, bound in changes:
            if name not in limits:
                raise TailwiseError(f"{self.name} has no cost {name!r}. Choose from: {', '.join(limits)}.")
            limits[name] = Limit(name, measure, bound, limits[name].rate)
        return replace(self, limits=tuple(limits.values()))


def _check_limit(limit: Limit) -> None:
    if not (isinstance(name := limit.signal, str) and name[:1].isalpha() and name.isprintable()):
        raise TailwiseError(f"A cost's name heads table columns: use plain text and begin with a letter, not {name!r}.")
    if not all(value > 0 for value in (limit.bound, limit.rate) if value is not None):
        raise TailwiseError(f"The limits on {name} must be above 0, to leave room for learning.")


def checked_step(simulator: Simulator, actions: Floats) -> Step:
    """Step, and refuse numbers that would spoil everything computed from them."""
    step = simulator.step(actions)
    for kind, values in zip(("an observation", "a reward", "a cost"), step[:3], strict=True):
        if not np.isfinite(values).all():
            raise TailwiseError(f"The environment returned {kind} that is NaN or infinite.")
    return step
