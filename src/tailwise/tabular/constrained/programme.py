"""The occupancy linear programme for fixed β, by Dantzig–Wolfe decomposition.

Its vertices are deterministic policies. HiGHS finds the best mixture over those met so far, and a backward pass at
HiGHS's multipliers either finds a better policy or proves that there is none. Each pass also bounds the programme
from above. Policies do not depend on β, so one pool of them serves every programme.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog

from tailwise.arrays import Floats, Ints
from tailwise.tabular.constrained.augmented import Augmented

_POOL = 1024  # policies kept
_SHORTLIST = 48  # of them, those that a programme starts from
_MAX_ROUNDS = 300
_CALL_WORK = 1.5e6  # of one call of HiGHS
# A programme that is sure to stay above the cutoff will be split, so this share of its lead is precise enough.
_ROUGH = 0.05
# HiGHS's method and the price of breaking a limit. Its dual simplex now and then gives up at a high price.
_TRIES = (("highs-ds", 1e6), ("highs-ipm", 1e6), ("highs-ds", 1e3))
# The greatest entry of a scaled programme, and the least that the most negative one of a row may be.
_LARGEST, _LEAST_ROOM = 1e7, 1e-3
_LARGEST_LOSS = 1e12  # in its objective; HiGHS takes 1e20 for infinite
# In a scaled programme: a weight that is noise, an entry that HiGHS still sees, and a violation that it may leave.
_WEIGHT_NOISE, _VISIBLE, _OVERLOOKED = 1e-14, 2e-9, 1e-6
_OPTIONS = {"presolve": False, "primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


@dataclass(frozen=True, eq=False)
class Mixture:
    """A random choice, with these `weights`, among the best policies for these `rows`."""

    rows: Floats
    weights: Floats
    summary: Floats


@dataclass(frozen=True, eq=False)
class Programme:
    """Maximise `objective` while each of `rows` is at most 0, or at most `slack` through floating-point error."""

    objective: Floats
    rows: Floats
    slack: Floats

    def lagrangian(self, multipliers: Floats) -> tuple[Floats, float]:
        """A row and a constant whose sum is, for every feasible policy, at least the objective."""
        return self.objective - multipliers @ self.rows, float(multipliers @ self.slack)


@dataclass(frozen=True, eq=False)
class Solution:
    """A `bound` on a programme, the `multipliers` that prove it, and the last mixture, if one was needed."""

    bound: float
    multipliers: Floats
    mixture: Mixture | None


class Pool:
    """The deterministic policies met so far, each as its summary and the row that it maximises."""

    def __init__(self, augmented: Augmented) -> None:
        self._augmented = augmented
        self._summaries, self._rows = np.empty((2, 64, augmented.size))
        self._positions: dict[bytes, int] = {}

    @property
    def summaries(self) -> Floats:
        return self._summaries[: len(self._positions)]

    def keep(self, row: Floats) -> int:
        """Add the policy that `Augmented.maximum(row)` has just found, and return its position."""
        summary = self._augmented.summarise()
        count = len(self._positions)
        position = self._positions.setdefault(summary.tobytes(), count)
        if position == len(self._summaries):
            self._summaries, self._rows = (np.vstack((kept, kept)) for kept in (self._summaries, self._rows))
        if position == count:
            self._summaries[position], self._rows[position] = summary, row
        return position

    def mixture(self, positions: Ints, weights: Floats) -> Mixture:
        return Mixture(self._rows[positions], weights, weights @ self._summaries[positions])

    def solve(
        self,
        programme: Programme,
        multipliers: Floats,
        precision: float,
        scale: Callable[[], float],
        cutoff: Callable[[], float],
        offer: Callable[[Mixture], None],
    ) -> Solution:
        """Work on a programme until its bound is at most `cutoff()`, or its value is known well enough.

        `precision` is a share of `scale()`, the objective's size. Each policy and mixture on the way goes to `offer`.
        """
        self._forget()
        best = Solution(np.inf, multipliers, None)
        shortlist, mixture, value = np.empty(0, np.int64), None, -np.inf

        def settled() -> bool:
            rough = _ROUGH * (value - cutoff()) if np.isfinite(cutoff()) else 0.0
            return best.bound <= cutoff() or best.bound - value <= max(precision * scale(), rough)

        for _ in range(_MAX_ROUNDS):
            row, allowance = programme.lagrangian(multipliers)
            if (bound := self._augmented.maximum(row) + allowance) < best.bound:
                best = Solution(bound, multipliers, None)
            if settled() or (position := self.keep(row)) in shortlist:
                break
            offer(self.mixture(np.array([position]), np.ones(1)))
            promising = np.argsort(self.summaries @ -row, kind="stable")[:_SHORTLIST]
            shortlist = np.union1d(shortlist if len(shortlist) else promising, [position])
            if (found := self._master(programme, shortlist, scale())) is None:
                break
            mixture, value, multipliers = found
            offer(mixture)
            if settled():
                break
        return Solution(best.bound, best.multipliers, mixture)

    def _master(
        self, programme: Programme, shortlist: Ints, scale: float, margin: float = 0.0
    ) -> tuple[Mixture, float, Floats] | None:
        """The best mixture over `shortlist`, its value and its multipliers. Limits may be broken, at a price."""
        summaries, count = self._summaries[shortlist], len(programme.rows)
        gains, entries = summaries @ programme.objective, programme.rows @ summaries.T
        entries[np.abs(entries) <= programme.slack[:, None]] = 0.0
        # HiGHS ignores entries below 1e-9, so rows are scaled until the slightest violation of a tight limit shows.
        slightest = np.where(entries > 0, entries, np.inf).min(axis=1)
        room = -entries.min(axis=1)
        sizes = np.where(room > 0, np.clip(slightest, room, room / _LEAST_ROOM), slightest)
        sizes[np.isinf(sizes)] = 1.0
        scaled = np.minimum(entries / sizes[:, None], _LARGEST)
        for method, price in _TRIES:
            self._augmented.spent += _CALL_WORK
            result = linprog(
                np.append(np.minimum((gains.max() - gains) / scale, _LARGEST_LOSS), np.full(count, price)),
                A_ub=np.hstack((scaled, -np.eye(count))),
                b_ub=np.full(count, -margin),
                A_eq=np.append(np.ones(len(shortlist)), np.zeros(count))[None],
                b_eq=[1.0],
                method=method,
                options=_OPTIONS,
            )
            if result.success:
                break
        else:
            return None
        weights = result.x[: len(shortlist)]
        # A policy with a clipped entry breaks a limit by more than HiGHS knew, so a small weight on it is dropped.
        used = (weights > _WEIGHT_NOISE) & ((scaled < _LARGEST).all(axis=0) | (weights > 0.5 / len(weights)))
        mixture = self.mixture(shortlist[used], weights[used] / weights[used].sum())
        violation = np.max((programme.rows @ mixture.summary - programme.slack) / sizes, initial=0)
        if 0 < violation < _OVERLOOKED and not margin:
            # That is within HiGHS's tolerance but not within ours, so aim a little inside.
            mixture = (self._master(programme, shortlist, scale, _VISIBLE + 4 * violation) or [mixture])[0]
        return mixture, gains.max() - scale * result.fun, np.maximum(-result.ineqlin.marginals, 0) * scale / sizes

    def _forget(self) -> None:
        """Drop the older half of a full pool. A pass finds again any policy that is missed."""
        if len(self._positions) > _POOL:
            newer = slice(len(self._positions) - _POOL // 2, len(self._positions))
            self._summaries, self._rows = self._summaries[newer].copy(), self._rows[newer].copy()
            self._positions = {summary.tobytes(): position for position, summary in enumerate(self._summaries)}
