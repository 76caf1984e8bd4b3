"""What a learner needs to know of a task. This module does not import torch."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tailwise.arrays import Bools, Floats, Ints
from tailwise.checks import check_discount, check_horizon
from tailwise.errors import TailwiseError
from tailwise.risk import REWARD, Chance, Entropic, EVaR, Limit, Measure, Objective, VaR, as_limits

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

        A discrete action is its number, in one column.

        A row whose episode has ended may be stepped again before its reset; any finite answer will do for it.
        """

    def render(self, row: int) -> Image:
        """An RGB picture."""


class Translator(Protocol):
    """Between flat arrays and an environment's own spaces."""

    def native_observation(self, flat: Floats) -> Any: ...

    def flat_action(self, action: Any) -> Floats: ...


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

    A `discrete` task has `action_size` actions to choose from. If it is `masked`, each observation ends with that many
    numbers: 1 for an action that is allowed, and 0 for one that is not.

    With `all_states`, each limit also binds the discounted cost still to come from a random step of an episode.
    That needs `most_step_cost`, and episodes that all last `episode_length` steps.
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
    objective: Objective = field(default_factory=Objective)  # of an episode's plain sum of rewards
    discrete: bool = False
    masked: bool = False
    most_costs: Mapping[str, float] = field(default_factory=dict)  # the most that an episode can total, as limited
    most_step_cost: float | None = None  # the most that any cost can be in one step
    all_states: bool = False
    translator: Translator | None = None  # for policies from elsewhere; None if they take and give flat arrays

    def __post_init__(self) -> None:
        check_horizon(self.episode_length)
        for discount in self.discounts:
            check_discount(discount)
        object.__setattr__(self, "limits", as_limits(self.limits, least=0))
        for limit in self.limits:
            _check_limit(limit)
        if len({limit.signal for limit in self.limits}) < len(self.limits):
            raise TailwiseError("Each cost of a task has one limit, and a name of its own.")
        if not isinstance(self.objective, Objective):
            object.__setattr__(self, "objective", Objective(self.objective))
        if self.objective.signal != REWARD:
            raise TailwiseError("A deep objective measures the reward. To minimise a cost, give minus that as reward.")
        if self.all_states and self.most_step_cost is None:
            raise TailwiseError("To limit the risk from all states, give most_step_cost.")
        if self.masked and not self.discrete:
            raise TailwiseError("Only discrete actions can be masked.")
        for name, most in self.most_costs.items():
            if self._limit_on(name) and not np.isfinite(most):
                raise TailwiseError(f"The most that {name} can cost must be a finite number, not {most}.")

    @property
    def action_width(self) -> int:
        """The numbers that make one action."""
        return 1 if self.discrete else self.action_size

    @property
    def training_limits(self) -> tuple[Limit, ...]:
        """The limits as methods see them. One that is no spectrum becomes a limit on a mean; see `utility.py`."""

        def as_mean(limit: Limit) -> Limit:
            if isinstance(limit.measure, VaR):
                return Limit(limit.signal, "mean", 1 - limit.measure.level)
            if isinstance(limit.measure, Chance | Entropic):
                return Limit(limit.signal, "mean", limit.bound if isinstance(limit.measure, Chance) else 1.0)
            return limit

        return tuple(map(as_mean, self.limits))

    def check_trainable(self) -> None:
        if any(isinstance(each, EVaR) for each in (self.objective.measure, *(limit.measure for limit in self.limits))):
            raise TailwiseError("Deep methods do not train for evar. Use entropic, or a spectrum such as worst:5%.")
        for limit, trained in zip(self.limits, self.training_limits, strict=True):
            if limit != trained and (limit.rate or self.all_states):
                where = "on its rate" if limit.rate else "from all states"
                raise TailwiseError(f"{limit.signal} has a limit {where}, so its measure must be a spectrum.")

    @property
    def discounts(self) -> list[float]:
        """For each *signal*: the reward, then the costs."""
        reward = self.discount if self.reward_discount is None else self.reward_discount
        return [reward, *[self.discount] * len(self.limits)]

    def with_limits(self, changes: Iterable[tuple[str, Measure | str, float]]) -> "Task":
        """The task with another measure and bound for each named cost. The limits on rates stay."""
        limits = {limit.signal: limit for limit in self.limits}
        for name, measure, bound in changes:
            limits[name] = Limit(name, measure, bound, self._limit_on(name).rate)
        return replace(self, limits=tuple(limits.values()))

    def with_rates(self, rates: Mapping[str, float]) -> "Task":
        """The task with another limit on the mean cost per step, for each named cost."""
        old = map(self._limit_on, rates)
        changed = {each.signal: Limit(each.signal, each.measure, each.bound, rates[each.signal]) for each in old}
        return replace(self, limits=tuple(changed.get(limit.signal, limit) for limit in self.limits))

    def _limit_on(self, name: str) -> Limit:
        if name not in (limits := {limit.signal: limit for limit in self.limits}):
            raise TailwiseError(
                f"{self.name} has no cost {name!r}. The limited costs are: {', '.join(limits) or 'none'}."
            )
        return limits[name]


def describe(task: Task) -> dict[str, Any]:
    """What a run depends on of its task, as JSON. What format 1 did not have is left out where it is the default."""
    names = ("name", "observation_size", "action_size", "episode_length", "discount", "reward_discount")
    described = {name: getattr(task, name) for name in (*names, "action_bounds")} | {"arguments": dict(task.arguments)}
    described["limits"] = [
        {"name": limit.signal, "spectrum": limit.measure.spec, "bound": limit.bound, "rate": limit.rate}
        for limit in task.limits
    ]
    described |= {name: True for name in ("discrete", "masked", "all_states") if getattr(task, name)}
    described |= {} if task.objective == Objective() else {"objective": task.objective.measure.spec}
    # Through text and back, so that it equals what a file returns.
    return dict(json.loads(json.dumps(described, default=lambda numbers: numbers.tolist())))


def described_task(described: Mapping[str, Any]) -> Task:
    """The inverse of `describe`, but for the simulator and the most that a step can cost."""

    def no_simulator(count: int) -> Simulator:
        raise TailwiseError("A policy file describes its task, but cannot run it.")

    limits = [Limit(each["name"], each["spectrum"], each["bound"], each["rate"]) for each in described["limits"]]
    return Task(simulator=no_simulator, most_step_cost=np.inf, **{**described, "limits": limits})


def _check_limit(limit: Limit) -> None:
    if not (isinstance(name := limit.signal, str) and name[:1].isalpha() and name.isprintable()):
        raise TailwiseError(f"A cost's name heads table columns: use plain text and begin with a letter, not {name!r}.")
    if name == REWARD:
        raise TailwiseError("Deep methods limit costs only. For a tail of the reward, give an objective.")
    if not all(value > 0 for value in (limit.bound, limit.rate) if value is not None):
        raise TailwiseError(f"The limits on {name} must be above 0, to leave room for learning.")


def checked_step(simulator: Simulator, actions: Floats) -> Step:
    """Step, and refuse numbers that would spoil everything computed from them."""
    step = simulator.step(actions)
    for kind, values in zip(("an observation", "a reward", "a cost"), step[:3], strict=True):
        if not np.isfinite(values).all():
            raise TailwiseError(f"The environment returned {kind} that is NaN or infinite.")
    return step
