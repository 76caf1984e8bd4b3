"""The distribution of a total, known exactly or through distributions that bracket it.

Where an episode has too many possible totals, close ones are merged. Putting a group at its mean can only lower a
convex risk, and splitting it between its two ends, at the same mean, can only raise it (Jensen's inequality): a bracket
of second order in the groups' width. A quantile or a chance needs the wider one, of all at one end or all at the other.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.risk import Measure, Objective
from tailwise.tabular.lattice import float_noise
from tailwise.tabular.model import Model

# A total, being a sum, holds this many times the float noise of one reward.
SUMMED_NOISE = 16

Distribution = tuple[Floats, Floats]  # values and their probabilities


class Merge(IntEnum):
    """Where a group of close totals is put."""

    MEAN = 0
    ENDS = 1
    LOW = 2
    HIGH = 3


def merges_for(convex: bool) -> tuple[Merge, Merge]:
    """The two ways of merging that bracket a measure."""
    return (Merge.MEAN, Merge.ENDS) if convex else (Merge.LOW, Merge.HIGH)


@dataclass(frozen=True, eq=False)
class Totals:
    """For each group of starts, its share and its distribution under some ways of merging, `Merge.MEAN` among them."""

    groups: Sequence[tuple[float, Mapping[Merge, Distribution]]]
    exact: bool
    noise: float = 0.0  # the floating-point error left where terms of both signs cancel

    @cached_property
    def distribution(self) -> Distribution:
        """The possible totals, ascending; unless `exact`, the means of narrow groups of them."""
        parts = [(share, *merged[Merge.MEAN]) for share, merged in self.groups]
        return tidied(
            np.concatenate([values for _, values, _ in parts]),
            np.concatenate([share * weights for share, _, weights in parts]),
        )

    @property
    def mean(self) -> float:
        return float(np.dot(*self.distribution))

    @property
    def spread(self) -> float:
        """The distance from the least possible total to the greatest."""
        return float(np.ptp(np.concatenate([part[0] for _, merged in self.groups for part in merged.values()])))

    def proves(self, measure: Measure) -> bool:
        """Whether `bounds` are certain."""
        return True

    def bounds(self, objective: Objective) -> tuple[float, float]:
        """The least and the greatest value that the objective may have, averaged over the groups."""
        ends = [
            sum(share * objective.value(*merged[merge]) for share, merged in self.groups)
            for merge in ([Merge.MEAN] if self.exact else merges_for(objective.measure.convex))
        ]
        return min(ends), max(ends)


@dataclass(frozen=True, eq=False)
class Propagation:
    """What one pass forward finds. `unfinished` is the chance that the episode has not ended at the horizon."""

    totals: Mapping[str, Totals]
    visits: Floats
    unfinished: float
    refinable: bool = False  # whether more effort would merge less


def start_groups(model: Model, per_start: bool) -> list[tuple[float, Ints, Floats]]:
    """The starts whose values are averaged, each as (share, states, probabilities)."""
    states = np.flatnonzero(model.start)
    if per_start:
        return [(float(model.start[state]), np.array([state]), np.ones(1)) for state in states]
    return [(1.0, states, model.start[states])]


def tidied(values: Floats, weights: Floats) -> Distribution:
    """Sorted values, with those that differ by rounding alone made one."""
    order = np.argsort(values, kind="stable")
    firsts = np.flatnonzero(np.diff(values[order], prepend=-np.inf) > SUMMED_NOISE * float_noise(values[order]))
    return values[order[firsts]], np.add.reduceat(weights[order], firsts)
