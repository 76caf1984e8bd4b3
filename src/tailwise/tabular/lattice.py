"""Budgets and rewards as whole multiples of one step."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from tailwise.arrays import Floats, Ints, offsets_of
from tailwise.compiled import kernel

# Budgets stay whole numbers in float64 arithmetic up to here.
MAX_UNITS = 2.0**50
# What arithmetic leaves in a value such as 4.509999999999997, relative to the numbers that it came from.
_NOISE = 2e-14
# Those may have been as large as the largest reward; but a huge penalty must not turn ordinary rewards into noise.
_MOST_BORROWED_NOISE = 1e-11
# Relative to each reward: an environment that pays 0.1 in float32 must move the budget as 0.1 does.
_SNAP = 1.2e-7
_MAX_DIVISIONS = 10**9


@kernel
def _round_up(scaled: Floats) -> Ints:
    units = np.empty(len(scaled), np.int64)
    for at in range(len(scaled)):
        nearest = np.rint(scaled[at])
        rounded = nearest if abs(scaled[at] - nearest) <= _SNAP * abs(scaled[at]) + 1e-9 else np.ceil(scaled[at])
        units[at] = min(max(rounded, -MAX_UNITS), MAX_UNITS)
    return units


@dataclass(frozen=True)
class Lattice:
    """The multiples of `step`. A reward r at step h (from 0) counts as discount^h · r, rounded up to one of them."""

    step: float
    discount: float = 1.0

    def units(self, rewards: Floats, h: int | Ints) -> Ints:
        """Rewards at step `h` in whole steps, rounded up."""
        scaled = rewards * (self.discount**h / self.step)
        return _round_up(np.ravel(scaled)).reshape(np.shape(scaled))

    def units_by_step(self, rewards: Floats) -> Callable[[int], Ints]:
        """`units` as a function of the step, computed once where there is no discount."""
        first = self.units(rewards, 0)
        return lambda h: first if self.discount == 1 else self.units(rewards, h)

    def excess(self, rewards: Floats, h: int) -> Floats:
        """How much rounding adds to each reward: slightly negative where it snaps down, and 0 for float noise."""
        added = self.units(rewards, h) * self.step - rewards * self.discount**h
        return np.where(np.abs(added) <= 2 * float_noise(rewards), 0.0, added)

    def snapping_loss(self, rewards: Floats, horizon: int) -> float:
        """The most that snapping down can take from a return; an upper bound must add it back."""
        steps, repeats = (1, horizon) if self.discount == 1 else (horizon, 1)
        return repeats * sum(-float(self.excess(rewards, h).min(initial=0)) for h in range(steps))


class Frame:
    """The least and greatest return from each step on, in a lattice's units, where any reward may come at any step."""

    def __init__(self, lattice: Lattice, rewards: Floats, horizon: int) -> None:
        self.lattice, steps = lattice, np.arange(horizon)
        self._least_paid, self._most_paid = -lattice.units(-rewards[[0]], steps), lattice.units(rewards[[-1]], steps)
        # The episode may end after any step.
        self.bottom, self.top = np.append(self._least_paid, 0), np.append(self._most_paid, 0)
        self.bottom[:-1] += np.cumsum(np.minimum(self.bottom[:0:-1], 0))[::-1]
        self.top[:-1] += np.cumsum(np.maximum(self.top[:0:-1], 0))[::-1]

    def windows(self, lowest: int, highest: int) -> tuple[Ints, Ints]:
        """The first budget that matters at each step and how many do, for first budgets in [lowest, highest]."""
        first = np.clip(lowest - offsets_of(self._most_paid), self.bottom, self.top)
        last = np.clip(highest - offsets_of(self._least_paid), first, self.top)
        return first, last - first + 1


def float_noise(values: Floats) -> Floats:
    """How far each value may be from the one that was meant."""
    sizes = np.abs(values)
    return _NOISE * sizes + min(_NOISE * float(sizes.max(initial=0)), _MOST_BORROWED_NOISE)


def finest_step(rewards: Floats, horizon: int) -> float:
    """The smallest step at which every return still fits in whole units."""
    return (float(np.abs(rewards).max()) or 1.0) * horizon * 4 / MAX_UNITS


def exact_lattice(rewards: Floats, horizon: int, discount: float) -> Lattice | None:
    """The coarsest lattice that holds every discounted reward up to float noise, if there is one."""
    values = np.sort(np.abs(rewards))
    if values[-1] == 0:
        return Lattice(1.0, discount)
    noise = float_noise(values)
    step = _decimal_step(values, noise) or _fractional_step(values, noise)
    if step is None:
        return None
    if discount != 1:
        ratio = Fraction(discount).limit_denominator(1000)
        if float(ratio) != discount or (horizon - 1) * math.log(ratio.denominator) > 20:
            return None
        step /= ratio.denominator ** (horizon - 1)
    return Lattice(step, discount) if step >= finest_step(values, horizon) else None


def strict_lattice(values: Floats, horizon: int, discount: float) -> Lattice | None:
    """`exact_lattice`, if each value fits to its own size: beside a huge penalty, an ordinary one passes for noise."""
    lattice = exact_lattice(values, horizon, discount)
    fits = lattice and np.allclose(lattice.units(values, 0) * lattice.step, values, rtol=1e-12, atol=0)
    return lattice if fits else None


def _fits(values: Floats, step: float, noise: Floats) -> bool:
    return bool((np.abs(values - np.rint(values / step) * step) <= noise).all())


def _decimal_step(values: Floats, noise: Floats) -> float | None:
    # Any numbers fit a step that is close to their noise.
    least_power = math.floor(math.log10(max(1e3 * noise[0], 1e-15 * values[-1], 1e-300)))
    for power in range(math.floor(math.log10(values[-1])), least_power, -1):
        if _fits(values, 10.0**power, noise):
            return float(f"{np.gcd.reduce(np.rint(values / 10.0**power).astype(np.int64))}e{power}")
    return None


def _fractional_step(values: Floats, noise: Floats) -> float | None:
    """Thirds, or multiples of π: divide the largest value until every other one fits."""
    divisions = 1
    while not _fits(values, step := float(values[-1]) / divisions, noise):
        scaled = values / step
        worst = Fraction(scaled[np.argmax(np.abs(scaled - np.rint(scaled)))])
        fraction = worst.limit_denominator(100_000)
        divisions *= fraction.denominator
        if fraction.denominator == 1 or divisions > _MAX_DIVISIONS:
            return None
    return step
