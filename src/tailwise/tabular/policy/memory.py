"""What a policy remembers of an episode so far. A memory is always one integer, so that tables can look it up."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.risk import REWARD
from tailwise.tabular.lattice import MAX_UNITS, Lattice


class Memory(ABC):
    """How the memory begins, and how it follows from what each step pays."""

    signals: tuple[str, ...]  # the reward or costs that it must be told

    @abstractmethod
    def first(self, states: Ints) -> Ints:
        """The memory at the start of an episode, in each of the policy's `states`; −1 is one that it lacks."""

    @abstractmethod
    def advance(self, memories: Ints, paid: Floats, h: int) -> Ints:
        """The memories after step `h`. `paid` is (…, signals), undiscounted, and broadcasts against `memories`."""

    @abstractmethod
    def is_whole(self, states: int) -> bool:
        """Whether what was read from a file makes sense for this many states."""


@dataclass(frozen=True, eq=False)
class Budget(Memory):
    """The discounted gain still needed to stay out of the tail, in lattice units. A cost is a negative gain.

    Attributes:
        budgets: (S,) the first budget in each start state.
    """

    lattice: Lattice
    budgets: Ints
    signals: tuple[str, ...] = (REWARD,)

    @property
    def sign(self) -> int:
        return 1 if self.signals[0] == REWARD else -1

    def first(self, states: Ints) -> Ints:
        return np.append(self.budgets, self.budgets.max())[states]

    def advance(self, memories: Ints, paid: Floats, h: int) -> Ints:
        return memories - self.lattice.units(self.sign * paid[..., 0], h)

    def amount(self, memory: float) -> float:
        """A memory in the signal's own units and sign."""
        return self.sign * float(memory) * self.lattice.step + 0.0

    def is_whole(self, states: int) -> bool:
        fitting = self.budgets.shape == (states,) and self.budgets.dtype == np.int64
        return fitting and len(self.signals) == 1 and self.lattice.step > 0


@dataclass(frozen=True, eq=False)
class RescaledBudget(Budget):
    """A budget in the money of the current step, b ← (b − gain) / discount, so that the policy needs no clock."""

    def advance(self, memories: Ints, paid: Floats, h: int) -> Ints:
        left = (memories - self.sign * paid[..., 0] / self.lattice.step) / self.lattice.discount
        return np.clip(np.rint(left), -(2.0**52), 2.0**52).astype(np.int64)


@dataclass(frozen=True, eq=False)
class CostCounter:
    """The running total of one cost, in whole units. The reward counts as a negative cost.

    Attributes:
        limit: the position of its signal in `CostsSoFar.signals`, which under limits is that of its limit.
        rounding: 0 if every cost lies on the lattice, 1 if costs are rounded up, and −1 if down.
        floor, ceilings: the total stays within these; `ceilings` goes by step, and its last entry holds from then on.
        capped: whether a total can really pass its ceiling.
        knee, octave: cells double in width at `octave` units past `knee`, and again at twice that, and so on.
    """

    limit: int
    lattice: Lattice
    rounding: int
    floor: int
    ceilings: Ints
    capped: bool
    knee: int = 0
    octave: int = 0

    @cached_property
    def size(self) -> int:
        return int(self.ceilings.max(initial=0)) - self.floor + 1

    def units(self, costs: Floats, h: int) -> Ints:
        sign = self.rounding or 1
        return sign * self.lattice.units(sign * costs, h)

    def charge(self, costs: Floats, h: int) -> Floats:
        """The discounted costs as they are planned for."""
        true = costs * self.lattice.discount**h
        if not self.rounding:
            return true
        outward = np.maximum if self.rounding > 0 else np.minimum
        units = self.units(costs, h)
        # A huge penalty overflows the units, but it lies beyond the cap, where any amount can be charged.
        return np.where(np.abs(units) < MAX_UNITS, outward(true, units * self.lattice.step), true)

    def advance(self, totals: Ints, costs: Floats, h: int) -> Ints:
        """The totals after paying `costs` at step `h`."""
        totals = totals + self.units(costs, h)
        if self.octave:
            past = np.maximum(totals - self.knee, 0)
            width = np.left_shift(1, np.frexp(past // self.octave)[1].astype(np.int64))
            totals = totals + self.rounding * (-self.rounding * past % width)
        ceiling = self.ceilings[min(h + 1, len(self.ceilings) - 1)]
        return np.asarray(np.maximum(np.minimum(totals, ceiling), self.floor))


@dataclass(frozen=True, eq=False)
class CostsSoFar(Memory):
    """The totals so far of those `signals` that have a counter, packed into one integer in mixed radix."""

    signals: tuple[str, ...]
    counters: tuple[CostCounter, ...]

    @property
    def fits(self) -> bool:
        return math.prod(counter.size for counter in self.counters) < 2**62

    @property
    def empty(self) -> Ints:
        """The memory at the start of an episode: (1,)."""
        memory = np.zeros(1, np.int64)
        for counter in self.counters:
            memory = memory * counter.size - counter.floor
        return memory

    def totals(self, memories: Ints) -> list[Ints]:
        """Each counter's total in its own units."""
        totals = []
        for counter in reversed(self.counters):
            memories, digit = np.divmod(memories, counter.size)
            totals.append(digit + counter.floor)
        return totals[::-1]

    def first(self, states: Ints) -> Ints:
        return np.repeat(self.empty, len(states))

    def advance(self, memories: Ints, paid: Floats, h: int) -> Ints:
        after = np.zeros(np.broadcast_shapes(memories.shape, paid.shape[:-1]), np.int64)
        for counter, totals in zip(self.counters, self.totals(memories), strict=True):
            costs = -paid[..., counter.limit] if self.signals[counter.limit] == REWARD else paid[..., counter.limit]
            after = after * counter.size + (counter.advance(totals, costs, h) - counter.floor)
        return after

    def is_whole(self, states: int) -> bool:
        return self.fits and all(
            0 <= counter.limit < len(self.signals) and counter.lattice.step > 0 and counter.ceilings.size
            for counter in self.counters
        )


NO_MEMORY = CostsSoFar((), ())
