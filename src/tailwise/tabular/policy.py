"""A policy that acts on the state and on its remaining budget."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.arrays import Floats, Ints, offsets_of
from tailwise.compiled import kernel
from tailwise.errors import TailwiseError
from tailwise.storage import PathLike, read_archive, write_archive
from tailwise.tabular.lattice import Lattice
from tailwise.tabular.names import name_of, suggest, values_of

FORMAT_VERSION = 1
Actions = NDArray[np.signedinteger[Any]]
NO_ACTION = -1


def action_type(count: int) -> type[np.signedinteger[Any]]:
    """The narrow integer type of a table over `count` actions; the table is most of a plan's memory."""
    return np.int8 if count <= np.iinfo(np.int8).max else np.int32


@kernel
def _look_up(
    first: Ints,
    offsets: Ints,
    table: Actions,
    greedy: Actions,
    rows: Ints,
    budgets: Ints,
    lengths: Ints,
    found: Actions,
) -> None:
    # A kernel that calls NumPy's reductions imports scipy.linalg as it loads, so the caller sums `lengths`.
    at = 0
    for span in range(len(rows)):
        row, length = rows[span], lengths[span]
        found[at : at + length] = greedy[row] if row >= 0 else NO_ACTION
        if row >= 0:
            skipped = budgets[span] - first[row]
            for cell in range(max(0, -skipped), min(length, offsets[row + 1] - offsets[row] - skipped)):
                found[at + cell] = table[offsets[row] + skipped + cell]
        at += length


@dataclass(frozen=True, eq=False, repr=False)
class DecisionTable:
    """The action for each step, state and budget. One table serves every τ; only the first budget differs.

    Each (step, state) stores actions for a window of budgets. Outside it, the action of greatest mean is best.
    """

    states: tuple[str, ...]
    actions: tuple[str, ...]
    lattice: Lattice
    start_known: bool  # False if `start` was estimated from data
    start: Floats  # (S,)
    greedy: Actions  # (H, S)
    first: Ints  # (H, S): each window's first budget, in lattice units
    width: Ints  # (H, S)
    choices: Actions  # the windows, one after another
    # Gives pairs as (layer, state, action) rows, and the range of rewards planned for in each, (n, 2), by which the
    # problem is recognised. It is a function so that small plans need not pay for it.
    planned: Callable[[], tuple[Ints, Floats]]

    @cached_property
    def offsets(self) -> Ints:
        return offsets_of(self.width.ravel())

    def look_up(self, step: int, states: Ints, budgets: Ints, lengths: Ints) -> Actions:
        """Actions for `lengths` successive budgets from each (state, budget); `NO_ACTION` for a state of −1."""
        rows = np.where(states >= 0, step * len(self.states) + states, -1)
        found = np.empty(lengths.sum(), self.choices.dtype)
        _look_up(self.first.ravel(), self.offsets, self.choices, self.greedy.ravel(), rows, budgets, lengths, found)
        return found


_TABLE_ARRAYS = ("start", "greedy", "first", "width", "choices")


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """A deterministic policy for the lower-tail CVaR at `tau`. Run it with `agent()`.

    Attributes:
        budgets: (S,) the first budget in each start state, in lattice units. They differ only if `per_start`.
        per_start: whether the objective is the mean of per-start CVaRs, not the CVaR of the whole return.
    """

    table: DecisionTable
    tau: float
    budgets: Ints
    per_start: bool = False

    @property
    def horizon(self) -> int:
        return len(self.table.greedy)

    def agent(self, *, fallback: Any = None) -> "Agent":
        """An object to step through episodes. `fallback` is its action in states that the plan does not know."""
        return Agent(self, fallback)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the policy atomically, as an npz archive."""
        save_policies([self], path, overwrite=overwrite)

    @staticmethod
    def load(path: PathLike, tau: float | None = None) -> "Policy":
        """Read a policy. `tau` picks one from a file that holds several."""
        policies = load_policies(path)
        if tau is None and len(policies) == 1:
            return policies[0]
        return select_policy(policies, tau, path)

    def __repr__(self) -> str:
        return f"Policy(lower-tail CVaR at tau={self.tau:g}, horizon {self.horizon}, {len(self.table.states)} states)"


class Agent:
    """Runs a policy: `reset()` before each episode, then `act(state)` and `observe(reward)` in turn."""

    def __init__(self, policy: Policy, fallback: Any = None) -> None:
        self._policy = policy
        self._fallback = fallback
        self._index = {name: position for position, name in enumerate(policy.table.states)}
        self._actions = values_of(policy.table.actions)
        self.reset()

    def reset(self) -> None:
        """Begin a new episode."""
        self.step = 0
        self._units = int(self._policy.budgets.max())
        self._awaiting_reward = False

    @property
    def budget(self) -> float:
        """The discounted return still needed to stay out of the tail."""
        return self._units * self._policy.table.lattice.step

    def act(self, state: object) -> Any:
        """The action to take: an integer where the actions are numbered, and otherwise a name."""
        if self._awaiting_reward:
            raise TailwiseError("Call observe(reward) after each action: the policy depends on the rewards so far.")
        if self.step >= self._policy.horizon:
            raise TailwiseError(f"The policy covers {self._policy.horizon} steps. Call reset() for a new episode.")
        table, name = self._policy.table, name_of(state)
        position = self._index.get(name, -1)
        if self.step == 0 and position >= 0:
            self._units = int(self._policy.budgets[position])
        action = table.look_up(self.step, np.array([position]), np.array([self._units]), np.array([1]))[0]
        if action == NO_ACTION and self._fallback is None:
            hint = "" if position >= 0 else f" {suggest(name, table.states)}"
            raise TailwiseError(f"The policy has no action for state {name!r}; agent(fallback=…) can give one.{hint}")
        self._awaiting_reward = True
        return self._fallback if action == NO_ACTION else self._actions[action]

    def observe(self, reward: float) -> None:
        """Take the last action's reward, undiscounted, from the budget."""
        if not self._awaiting_reward:
            raise TailwiseError("Call act(state) before observe(reward).")
        if not math.isfinite(reward):
            raise TailwiseError(f"The reward must be a finite number, not {reward!r}.")
        self._units -= int(self._policy.table.lattice.units(np.array(float(reward)), self.step))
        self.step += 1
        self._awaiting_reward = False


def select_policy(policies: Sequence[Policy], tau: float | None, path: PathLike) -> Policy:
    """The policy planned for `tau`, among those of the file at `path`."""
    for policy in policies:
        if tau is not None and math.isclose(policy.tau, tau):
            return policy
    levels = ", ".join(f"{policy.tau:g}" for policy in policies)
    raise TailwiseError(f"{path} holds policies for tau = {levels}. Choose one of those.")


def save_policies(policies: Sequence[Policy], path: PathLike, *, overwrite: bool = False) -> None:
    """Write the policies for several τ to one file, storing a shared table once."""
    tables = list(dict.fromkeys(policy.table for policy in policies))
    header = {
        "tables": [
            {"states": t.states, "actions": t.actions, "lattice": vars(t.lattice), "start_known": t.start_known}
            for t in tables
        ],
        "policies": [{"table": tables.index(p.table), "tau": p.tau, "per_start": p.per_start} for p in policies],
    }
    arrays = {f"{name}_{n}": getattr(table, name) for n, table in enumerate(tables) for name in _TABLE_ARRAYS}
    for n, table in enumerate(tables):
        arrays[f"planned_pairs_{n}"], arrays[f"planned_rewards_{n}"] = table.planned()
    arrays |= {f"budgets_{n}": policy.budgets for n, policy in enumerate(policies)}
    write_archive(path, "policy", FORMAT_VERSION, header, arrays, overwrite=overwrite)


def load_policies(path: PathLike) -> list[Policy]:
    """Read every policy in a file."""
    with read_archive(path, "policy", FORMAT_VERSION) as (header, arrays):
        tables = [
            DecisionTable(
                tuple(entry["states"]),
                tuple(entry["actions"]),
                Lattice(**entry["lattice"]),
                entry["start_known"],
                **{name: arrays[f"{name}_{n}"] for name in _TABLE_ARRAYS},
                planned=partial(itemgetter(f"planned_pairs_{n}", f"planned_rewards_{n}"), arrays),
            )
            for n, entry in enumerate(header["tables"])
        ]
        policies = [
            Policy(tables[entry["table"]], entry["tau"], arrays[f"budgets_{n}"], entry["per_start"])
            for n, entry in enumerate(header["policies"])
        ]
        if not policies or not all(map(_is_whole, policies)):
            raise ValueError("its arrays do not agree")
        return policies


def _is_whole(policy: Policy) -> bool:
    """Kernels do not check their indices, so a loaded policy's are checked here."""
    table = policy.table
    pairs, rewards = table.planned()
    return bool(
        table.greedy.shape == table.first.shape == table.width.shape == (policy.horizon, len(table.states))
        and policy.budgets.shape == table.start.shape == (len(table.states),)
        and table.first.dtype == table.width.dtype == policy.budgets.dtype == np.int64
        and table.greedy.dtype == table.choices.dtype == action_type(len(table.actions))
        and table.width.min() >= 0
        and table.choices.shape == (table.offsets[-1],)
        and all(
            a.min(initial=0) >= NO_ACTION and a.max(initial=0) < len(table.actions)
            for a in (table.greedy, table.choices)
        )
        and rewards.shape == (len(pairs), 2)
        and ((pairs >= 0) & (pairs < [policy.horizon, len(table.states), len(table.actions)])).all()
        and table.lattice.step > 0
    )
