"""A randomised policy that acts on the state and on its costs so far."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tailwise.arrays import Floats, Ints, offsets_of
from tailwise.errors import TailwiseError
from tailwise.storage import PathLike, read_archive, write_archive
from tailwise.tabular.constrained.ledger import Account, Ledger, slots
from tailwise.tabular.constrained.limit import Limit
from tailwise.tabular.lattice import Lattice
from tailwise.tabular.names import name_of, suggest, values_of

KIND = "constrained policy"
FORMAT_VERSION = 1
_ACCOUNT_NUMBERS = [field.name for field in fields(Account) if field.name not in ("lattice", "ceilings")]
_ARRAYS = ("state_offsets", "pair_action", "widths", "memories", "chances", "start")


@dataclass(frozen=True, eq=False, repr=False)
class ConstrainedPolicy:
    """The chance of each action, for each step, state and memory of costs. Run it with `agent()`.

    Attributes:
        start: (S,) the start that it was planned for.
        state_offsets, pair_action: the actions on offer, as in `Model`.
        widths: (H,) how many memories each step has.
        memories: those of each step, sorted, one step after another.
        chances: a (pairs, memories) block for each step, one after another.
    """

    states: tuple[str, ...]
    actions: tuple[str, ...]
    limits: tuple[Limit, ...]
    discount: float
    ledger: Ledger
    start: Floats
    state_offsets: Ints
    pair_action: Ints
    widths: Ints
    memories: Ints
    chances: Floats

    @property
    def horizon(self) -> int:
        return len(self.widths)

    @cached_property
    def _starts(self) -> tuple[Ints, Ints, Ints]:
        """For each step, where it begins in `state_offsets`, in `memories` and in `chances`."""
        count = len(self.states)
        rows = np.arange(self.horizon) * count * (len(self.state_offsets) > count + 1)
        pairs = self.state_offsets[rows + count] - self.state_offsets[rows]
        return rows, offsets_of(self.widths), offsets_of(pairs * self.widths)

    def at(self, h: int) -> tuple[Ints, Ints, Ints, Floats]:
        """Step `h`: the (S + 1,) offsets of each state's rows, each row's action, the memories, and the chances."""
        rows, memory_starts, chance_starts = self._starts
        offsets = self.state_offsets[rows[h] : rows[h] + len(self.states) + 1]
        return (
            offsets - offsets[0] if offsets[0] else offsets,
            self.pair_action[offsets[0] : offsets[-1]],
            self.memories[memory_starts[h] : memory_starts[h + 1]],
            self.chances[chance_starts[h] : chance_starts[h + 1]].reshape(-1, self.widths[h]),
        )

    def agent(self, seed: int | None = None, *, fallback: Any = None) -> "ConstrainedAgent":
        """An object to step through episodes. `fallback` is its action in states that the plan does not know."""
        return ConstrainedAgent(self, seed, fallback)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the policy atomically, as an npz archive."""
        accounts = self.ledger.accounts
        header = {
            "states": self.states,
            "actions": self.actions,
            "discount": self.discount,
            "limits": [[limit.column, limit.spectrum.spec, limit.bound] for limit in self.limits],
            "accounts": [{name: getattr(account, name) for name in _ACCOUNT_NUMBERS} for account in accounts],
            "steps": [account.lattice.step for account in accounts],
        }
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        arrays["ceilings"] = np.array([account.ceilings for account in accounts], np.int64)
        write_archive(path, KIND, FORMAT_VERSION, header, arrays, overwrite=overwrite)

    @classmethod
    def load(cls, path: PathLike) -> "ConstrainedPolicy":
        """Read a policy that `save` wrote."""
        with read_archive(path, KIND, FORMAT_VERSION) as (header, arrays):
            accounts = tuple(
                Account(lattice=Lattice(step, header["discount"]), ceilings=ceilings, **numbers)
                for numbers, step, ceilings in zip(header["accounts"], header["steps"], arrays["ceilings"], strict=True)
            )
            policy = cls(
                tuple(header["states"]),
                tuple(header["actions"]),
                tuple(Limit(*limit) for limit in header["limits"]),
                header["discount"],
                Ledger(accounts),
                **{name: arrays[name] for name in _ARRAYS},
            )
            if not policy._is_whole():
                raise ValueError("its arrays do not agree")
            return policy

    def _is_whole(self) -> bool:
        return bool(
            all(getattr(self, name).dtype == np.int64 for name in _ARRAYS[:-2])
            and self.start.shape == (len(self.states),)
            and self.widths.min() > 0
            and (np.diff(self.state_offsets, prepend=0) >= 0).all()
            and self.pair_action.shape == (self.state_offsets[-1],)
            and 0 <= self.pair_action.min() <= self.pair_action.max() < len(self.actions)
            and self.memories.shape == (self._starts[1][-1],)
            and self.chances.shape == (self._starts[2][-1],)
            and 0 <= self.chances.min() <= self.chances.max() <= 1
            and all(
                len(account.ceilings) == self.horizon + 1 and account.limit < len(self.limits) and account.lattice.step
                for account in self.ledger.accounts
            )
        )

    def __repr__(self) -> str:
        return f"ConstrainedPolicy({'; '.join(map(str, self.limits))}; horizon {self.horizon})"


class ConstrainedAgent:
    """Runs a policy: `reset()` before each episode, then `act(state)` and `observe(costs)` in turn."""

    def __init__(self, policy: ConstrainedPolicy, seed: int | None = None, fallback: Any = None) -> None:
        self._policy, self._fallback = policy, fallback
        self._random = np.random.default_rng(seed)
        self._index = {name: position for position, name in enumerate(policy.states)}
        self._actions = values_of(policy.actions)
        self._columns = list(dict.fromkeys(limit.column for limit in policy.limits))
        self._column_of = [self._columns.index(limit.column) for limit in policy.limits]
        self.reset()

    def reset(self) -> None:
        """Begin a new episode."""
        self.step = 0
        self._memory = self._policy.ledger.empty
        self._awaiting_costs = False

    def chances(self, state: object) -> dict[Any, float]:
        """The actions that `act` may take now, each with its probability."""
        if self._awaiting_costs:
            raise TailwiseError("Call observe(costs) after each action: the policy depends on the costs so far.")
        if self.step >= self._policy.horizon:
            raise TailwiseError(f"The policy covers {self._policy.horizon} steps. Call reset() for a new episode.")
        offsets, actions, memories, chances = self._policy.at(self.step)
        position = self._index.get(name := name_of(state), -1)
        rows = slice(*offsets[position : position + 2]) if position >= 0 else slice(0, 0)
        column = chances[rows, slots(memories, self._memory)[0]].tolist()
        found = {self._actions[action]: chance for action, chance in zip(actions[rows], column, strict=True) if chance}
        if not found and self._fallback is None:
            hint = "" if position >= 0 else f" {suggest(name, self._policy.states)}"
            raise TailwiseError(f"The policy has no action for state {name!r}; agent(fallback=…) can give one.{hint}")
        return found or {self._fallback: 1.0}

    def act(self, state: object) -> Any:
        """A random draw of the action to take: an integer where the actions are numbered, and otherwise a name."""
        chances, left = self.chances(state), self._random.random()
        self._awaiting_costs = True
        *others, last = chances
        for action in others:
            if (left := left - chances[action]) < 0:
                return action
        return last

    def observe(self, costs: Mapping[str, float] | ArrayLike) -> None:
        """Record the last action's costs, undiscounted: {column: cost}, or numbers in the order of the limits."""
        if not self._awaiting_costs:
            raise TailwiseError("Call act(state) before observe(costs).")
        try:
            given = [costs[column] for column in self._columns] if isinstance(costs, Mapping) else costs
            paid = np.array(given, np.float64, ndmin=1)
        except (KeyError, TypeError, ValueError):
            paid = np.empty(0)
        if paid.shape != (len(self._columns),) or not np.isfinite(paid).all():
            raise TailwiseError(f"observe needs a finite number for each of {self._columns}, not {costs!r}.")
        self._memory = self._policy.ledger.advance(self._memory, paid[self._column_of], self.step)
        self.step += 1
        self._awaiting_costs = False
