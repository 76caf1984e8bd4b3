"""How finely, and how far, a policy under limits remembers each cost so far.

A mean needs no memory. A step spectrum needs it only up to a *cap*, the greatest quantile that a policy within the
limit can have at the last break: past it, risk is linear in the cost. A chance needs it up to its threshold. Criteria
on the same signal share one counter, which reaches as far as any of them needs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.risk import Chance, Steps
from tailwise.tabular.constrained.problem import ConstrainedProblem, CostRange
from tailwise.tabular.lattice import MAX_UNITS, Lattice, finest_step, strict_lattice
from tailwise.tabular.policy import CostCounter, CostsSoFar

# With rounded costs, even cells reach at most this many times as far as the limit. Beyond that they would be wasted,
# so cells widen from a knee at twice the limit.
_FAR_CAP, _KNEE = 4.0, 2.0
# A memory that a table can show is chosen if it is at most this many times as large as the smallest.
_READABLE_SIZE = 2.0


def slots(known: Ints, memories: Ints) -> Ints:
    """Positions in a step's sorted `known` memories. One that the plan never meets acts as the next one up."""
    return np.searchsorted(known[:-1], memories)


def tracked(problem: ConstrainedProblem) -> dict[str, list[int]]:
    """By signal, the criteria that need a counter: not a mean, nor steps whose bound admits only the least total."""
    found: dict[str, list[int]] = {}
    for index, (criterion, span) in enumerate(zip(problem.criteria, problem.ranges, strict=True)):
        curved = criterion.spectrum.tail_weight(0.5) > 0.5
        pinned = isinstance(criterion.spectrum, Steps) and criterion.level <= span.low
        if not criterion.is_spectral or (curved and not pinned):
            found.setdefault(criterion.limit.signal, []).append(index)
    return found


def counters_of(problem: ConstrainedProblem) -> dict[int, int]:
    """For each criterion that has a counter, that counter's position in the memory."""
    return {index: at for at, indices in enumerate(tracked(problem).values()) for index in indices}


def memory_for(problem: ConstrainedProblem, cells: int | None, rounding: int = 1) -> CostsSoFar | None:
    """Counters of about `cells` cells each. Costs with a lattice that fits stay exact; the others are rounded.

    With no `cells`, every cost stays exact, and there is no memory if one of them has no lattice.
    """
    counters = []
    for indices in tracked(problem).values():
        sizing = _Sizing(problem, indices, problem.costs[indices[0]], problem.ranges[indices[0]])
        counter = sizing.exact_counter()
        if cells is not None and (counter is None or counter.size > 2 * cells):
            counter = sizing.rounded_counter(cells, rounding)
        if counter is None:
            return None
        counters.append(counter)
    return CostsSoFar(tuple(criterion.limit.signal for criterion in problem.criteria), tuple(counters))


@dataclass(frozen=True, eq=False)
class _Sizing:
    """What the criteria at `indices` need to know of their one cost."""

    problem: ConstrainedProblem
    indices: Sequence[int]
    costs: Floats
    span: CostRange

    def cap(self, low: float) -> float:
        """If more than the last step's mass lay above this, a risk would pass its bound, for totals from `low` up."""
        caps = []
        for criterion in (self.problem.criteria[index] for index in self.indices):
            if isinstance(measure := criterion.limit.measure, Steps):
                caps.append(low + (criterion.level - low) / float(measure.tail_weight(1 - measure.breaks[-1])))
            else:
                caps.append(max(criterion.level, self.span.low) if isinstance(measure, Chance) else math.inf)
        return max(caps)

    def exact_counter(self) -> CostCounter | None:
        lattice = strict_lattice(np.unique(self.costs), self.problem.horizon, self.problem.discount)
        return self._counter(lattice, 0, self.cap(self.span.low)) if lattice else None

    def rounded_counter(self, cells: int, rounding: int) -> CostCounter:
        span, horizon = self.span, self.problem.horizon
        level = max(self.problem.criteria[index].level for index in self.indices)
        # A limit at the least total has no room, so a thousandth of the range stands in.
        room = max(level - span.low, 0.0) or 1e-3 * (span.high - span.low)
        cap = self.cap(span.low)
        even = self.problem.readable or min(cap, span.high) <= span.low + _FAR_CAP * room
        reach = min(cap if even else span.low + _KNEE * room, span.high)
        step = (max(reach, 0.0) - float(span.refunds.min())) / cells
        # Without a cap, even the greatest total must stay a whole number of units.
        step = max(step, 1e-200 if even and step > 0 and cap < math.inf else finest_step(self.costs, horizon))
        lattice = Lattice(step, self.problem.discount)
        if not even:
            octave = 1 << int(cells // 4).bit_length()
            return replace(self._counter(lattice, rounding, math.inf), knee=int(reach / step), octave=octave)
        if rounding > 0:
            return self._counter(lattice, rounding, cap + min(horizon, cells) * step)  # room to give back the bias
        lowest = span.low - horizon * step
        return self._counter(lattice, rounding, self.cap(lowest if self.costs.min() < 0 else max(0.0, lowest)))

    def _counter(self, lattice: Lattice, rounding: int, cap: float) -> CostCounter:
        problem, steps = self.problem, np.arange(self.problem.horizon)
        rises, falls = (
            lattice.units(np.array(max(extreme, 0.0)), steps).astype(np.float64)
            for extreme in (self.costs.max(), -self.costs.min())
        )
        most, most_back = min(rises.sum(), MAX_UNITS), min(falls.sum(), MAX_UNITS)
        # Under a chance, the last cell stands for all totals past the threshold, even once snapping is allowed for.
        past = any(isinstance(problem.criteria[index].limit.measure, Chance) for index in self.indices)
        last = min(np.floor(cap / lattice.step + 1e-6) + past * (1 + problem.horizon * (rounding < 0)), most)
        # A total that is cut to its ceiling must end at the cap, whatever negative costs may follow.
        refunds = np.ceil(-self.span.refunds / lattice.step)
        if rounding < 0 and most_back:
            refunds += np.arange(problem.horizon, -1, -1)
        # With room for the least cost at every step, it also stays at its ceiling, so a table can show it. One unit
        # above the most keeps a ceiling that no total reaches.
        tight, ample = (
            np.minimum(last + room, most + (room > 0)) for room in (refunds, np.cumsum(np.append(0, falls[::-1]))[::-1])
        )
        small = ample.max() + refunds.max() <= _READABLE_SIZE * (tight.max() + refunds.max())
        ceilings = (ample if small or problem.readable else tight).astype(np.int64)
        return CostCounter(
            self.indices[0], lattice, rounding, int(min(-most_back, ceilings.min())), ceilings, bool(last < most)
        )
