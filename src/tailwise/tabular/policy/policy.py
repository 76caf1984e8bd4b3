"""A policy, and the agent that runs it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tailwise.arrays import Floats, Ints
from tailwise.errors import TailwiseError
from tailwise.risk import Limit, Measure, Objective, as_objectives
from tailwise.storage import PathLike
from tailwise.tabular.names import name_of, positions, suggest, values_of
from tailwise.tabular.policy.files import read_policies, write_policies
from tailwise.tabular.policy.memory import NO_MEMORY, Budget, Memory
from tailwise.tabular.policy.tables import Table


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Policy:
    """The chance of each action, for each step, state and memory. Run it with `agent()`.

    A planner also records what the policy is for. A user's rule has none of that.

    Attributes:
        horizon: the steps that it covers, or None if it needs no clock.
        start: (S,) the start that it was planned for. Unless `start_known`, that was estimated from data.
        per_start: whether the objective is averaged over the starts, and not that of the whole total.
        planned: gives pairs as (layer, state, action) rows, and the range of the gains planned for in each, (n, 2),
            by which the problem is recognised. It is a function so that small plans need not pay for it.
    """

    states: tuple[str, ...]
    actions: tuple[str, ...]
    table: Table
    memory: Memory = NO_MEMORY
    horizon: int | None = None
    discount: float = 1.0
    objective: Objective | None = None
    limits: tuple[Limit, ...] = ()
    start: Floats | None = None
    start_known: bool = True
    per_start: bool = False
    planned: Callable[[], tuple[Ints, Floats]] | None = None

    @property
    def tau(self) -> float | None:
        """The share of worst totals that it was planned for, if its objective is a CVaR or the mean."""
        return self.objective.tau if self.objective else None

    def agent(self, seed: int | None = None, *, fallback: Any = None) -> "Agent":
        """An object to step through episodes. `fallback` is its action in states that the policy does not know."""
        return Agent(self, seed, fallback)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the policy atomically, as an npz archive."""
        save_policies([self], path, overwrite=overwrite)

    @staticmethod
    def load(path: PathLike, tau: float | None = None, *, objective: Measure | str | None = None) -> "Policy":
        """Read a policy that `save` wrote. `tau` or `objective` picks one from a file that holds several."""
        policies = load_policies(path)
        if tau is None and objective is None:
            return policies[0] if len(policies) == 1 else select_policy(policies, None, path)
        return select_policy(policies, as_objectives(tau, objective)[0].measure, path)

    def __repr__(self) -> str:
        purpose = "; ".join(map(str, filter(None, (self.objective, *self.limits)))) or "a rule"
        return f"Policy({purpose}; horizon {self.horizon or 'inf'}, {len(self.states)} states)"


class Agent:
    """Runs a policy: `reset()` before each episode, then `act(state)` and `observe(…)` in turn."""

    def __init__(self, policy: Policy, seed: int | None = None, fallback: Any = None) -> None:
        self._policy, self._fallback = policy, fallback
        self._random = np.random.default_rng(seed)
        self._index = {name: position for position, name in enumerate(policy.states)}
        self._actions = values_of(policy.actions)
        self._signals = list(dict.fromkeys(policy.memory.signals))
        self._signal_of = [self._signals.index(signal) for signal in policy.memory.signals]
        self.reset()

    def reset(self) -> None:
        """Begin a new episode."""
        self.step = 0
        self._memory = self._policy.memory.first(np.array([-1]))
        self._awaiting = False

    @property
    def budget(self) -> float | None:
        """The discounted return still needed to stay out of the tail, or the cost that may still be spent."""
        memory = self._policy.memory
        return memory.amount(int(self._memory[0])) if isinstance(memory, Budget) else None

    def chances(self, state: object) -> dict[Any, float]:
        """The chance of each action that `act` may take now."""
        if self._awaiting:
            if self._signals:
                raise TailwiseError(
                    f"Call observe({', '.join(self._signals)}) after each action: the policy acts on the total."
                )
            self.observe()
        policy, name = self._policy, name_of(state)
        if policy.horizon is not None and self.step >= policy.horizon:
            raise TailwiseError(f"The policy covers {policy.horizon} steps. Call reset() for a new episode.")
        position = np.array([self._index[name]]) if name in self._index else positions([name], policy.states)
        if self.step == 0:
            self._memory = policy.memory.first(position)
        _, actions, chances = policy.table.choose(self.step, position, self._memory)
        if not len(actions) and self._fallback is None:
            hint = "" if name in self._index else f" {suggest(name, policy.states)}"
            raise TailwiseError(f"The policy has no action for state {name!r}; agent(fallback=…) can give one.{hint}")
        found = {self._actions[action]: chance for action, chance in zip(actions, chances.tolist(), strict=True)}
        return found or {self._fallback: 1.0}

    def act(self, state: object) -> Any:
        """The action to take: an integer where the actions are numbered, and otherwise a name."""
        chances, left = self.chances(state), self._random.random()
        self._awaiting = True
        *others, last = chances
        for action in others:
            if (left := left - chances[action]) < 0:
                return action
        return last

    def observe(self, reward: Mapping[str, float] | ArrayLike = ()) -> None:
        """Record what the last action paid, undiscounted. A policy with no memory does not need this.

        Give the reward, or the costs if the policy was planned for them: a number, {column: cost}, or numbers in the
        order of the limits.
        """
        if not self._awaiting:
            raise TailwiseError("Call act(state) before observe(…).")
        if self._signals:
            try:
                given = [reward[signal] for signal in self._signals] if isinstance(reward, Mapping) else reward
                paid = np.array(given, np.float64, ndmin=1)
            except (KeyError, TypeError, ValueError):
                paid = np.empty(0)
            if paid.shape != (len(self._signals),) or not np.isfinite(paid).all():
                raise TailwiseError(f"observe needs a finite number for each of {self._signals}, not {reward!r}.")
            self._memory = self._policy.memory.advance(self._memory, paid[self._signal_of], self.step)
        self.step += 1
        self._awaiting = False


def select_policy(policies: Sequence[Policy], measure: Measure | None, path: PathLike) -> Policy:
    """The policy planned for `measure`, among those of the file at `path`."""
    for policy in policies:
        if policy.objective and policy.objective.measure == measure:
            return policy
    if all(policy.tau for policy in policies):
        held = "tau = " + ", ".join(f"{policy.tau:g}" for policy in policies)
    else:
        held = ", ".join(str(policy.objective and policy.objective.measure) for policy in policies)
    raise TailwiseError(f"{path} holds policies for {held}. Choose one of those.")


def save_policies(policies: Sequence[Policy], path: PathLike, *, overwrite: bool = False) -> None:
    """Write several policies to one archive, storing what they share once."""
    if Path(path).suffix.lower() == ".csv":
        raise TailwiseError(
            f"{path} would be an archive under a table's name. For a table that people can read, use plan.save(path)."
        )
    write_policies([vars(policy) for policy in policies], path, overwrite)


def load_policies(path: PathLike) -> list[Policy]:
    """Read every policy in an archive."""
    return read_policies(path, _checked)


def _checked(fields: dict[str, Any]) -> Policy:
    policy = Policy(**fields)
    steps, states, actions = policy.horizon or np.inf, len(policy.states), len(policy.actions)
    pairs, gains = policy.planned() if policy.planned else (np.zeros((0, 3), np.int64), np.zeros((0, 2)))
    if not (
        policy.table.is_whole(states, actions)
        and policy.memory.is_whole(states)
        and (policy.start is None or policy.start.shape == (states,))
        and gains.shape == (len(pairs), 2)
        and ((pairs >= 0) & (pairs < [steps, states, actions])).all()
    ):
        raise ValueError("its arrays do not agree")
    return policy
