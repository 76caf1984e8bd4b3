"""Bounds on the true CVaR, from the planner's recursion under the worst and the best models that fit the data.

On the one event that every confidence set holds, the bounds hold for all rewards, policies and τ at once. An unseen
outcome or untried action is given the least, or the greatest, return that the reward's range allows, whether the
episode then ends or goes on.
"""

import math
from collections.abc import Sequence

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.checks import require_memory
from tailwise.compiled import Cores
from tailwise.progress import progress
from tailwise.tabular.certificates.confidence import confidence_balls
from tailwise.tabular.certificates.empirical import Evidence
from tailwise.tabular.certificates.kernels import greatest_means, robust_step
from tailwise.tabular.lattice import Frame, Lattice, finest_step
from tailwise.tabular.planning.backward import certificate_cost, certificate_load, check_work
from tailwise.tabular.policy import Policy
from tailwise.tabular.result import Plan

_WORST, _BEST = 1.0, -1.0
# The upper bound's lattice is coarsened until its `certificate_load` is at most the second of these; and, where that
# does no harm, the first.
_SMALL_LOAD, _LARGEST_UPPER_LOAD = 0.004, 0.5
_ADVICE = "Shorten the horizon, or plan on a coarser lattice with a larger eta."


class Certifier:
    """Certificates for plans made from one body of evidence."""

    def __init__(self, evidence: Evidence, delta: float, discount: float, per_start: bool) -> None:
        self._evidence, self._discount, self._per_start = evidence, discount, per_start
        data = evidence.data
        self._count, self._rewards = len(data.states), evidence.rewards.possible_values
        self._successor = np.where(data.keys[:, 4], self._count, data.keys[:, 3])
        self._pair_action = np.ascontiguousarray(evidence.tried[:, 2])
        self._work = np.diff(evidence.pair_offsets[evidence.state_offsets]).reshape(evidence.layers, -1) + 1.0
        self._outcomes = len(data.keys) / evidence.layers
        self._starts = np.flatnonzero(data.start)

        # δ is shared among the distributions: evenly if a simulator lists them, and otherwise by giving the j-th to
        # be discovered a share of 1/(j(j + 1)).
        rows = len(evidence.tried if data.offered is None else data.offered) // (
            evidence.layers if evidence.copied else 1
        )
        rows += data.known_start is None
        share = delta / (rows * (rows + 1) if data.offered is None else rows)
        self._balls = confidence_balls(evidence.pair_offsets, data.counts, share)
        self._start_ball = None
        if data.known_start is None:
            self._start_ball = confidence_balls(
                np.array([0, len(self._starts)]), data.start_counts[self._starts], share
            )

    def certify(self, plans: Sequence[Plan]) -> list[tuple[float, float]]:
        """For each plan: a lower bound on its policy's true CVaR, and an upper bound on the true optimum."""
        found = {plan.tau: self._mean_bounds(plan.policy) for plan in plans if plan.tau == 1}
        if tails := [plan for plan in plans if plan.tau < 1]:
            lower = [self._lower(plan) for plan in tails]
            for plan, low, high in zip(tails, lower, self._upper(tails, lower), strict=True):
                found[plan.tau] = low, high
        return [found[plan.tau] for plan in plans]

    def _frame(self, step: float) -> Frame:
        return Frame(Lattice(step, self._discount), self._rewards, self._evidence.horizon)

    def _mean_bounds(self, policy: Policy) -> tuple[float, float]:
        """At a budget above every return, the shortfall is that budget less the mean; any lattice is then cheap."""
        frame = self._frame(64 * finest_step(self._rewards, self._evidence.horizon))
        top = int(frame.top[0])
        ends = [
            top - self._over_starts(self._shortfalls(frame, top, top, chosen), np.array([top - unseen]), sign)[0]
            for chosen, unseen, sign in ((policy, frame.bottom[0], _WORST), (None, top, _BEST))
        ]
        return self._settle_lower(frame, ends[0]), self._settle_upper(frame, ends[1])

    def _lower(self, plan: Plan) -> float:
        """CVaR is at least c − shortfall(c)/τ for any c. The worst model's best c lies below the policy's budget."""
        policy, frame = plan.policy, self._frame(plan.policy.memory.lattice.step)
        bottom, budgets = int(frame.bottom[0]), policy.memory.budgets[self._starts]
        best = np.full(len(self._starts) if self._per_start else 1, -np.inf)
        widest = frame.windows(int(budgets.min()), int(budgets.max()))[1].max()
        offset, stride = 0, max(1, int(min(budgets.max() - bottom, widest)) // 64)
        while True:
            levels = np.clip(budgets - offset, bottom, frame.top[0])
            ends = int(levels.min()), int(levels.max())
            if offset and self._load(frame.windows(*ends)[1]) > 2:
                break
            shortfalls = self._shortfalls(frame, *ends, policy, offset)
            shortfall = shortfalls[np.arange(len(levels)), levels - levels.min()]
            if not self._per_start:
                levels = levels[:1]
                shortfall = self._over_starts(shortfall[:, None], levels - bottom, _WORST)
            # A budget clipped to the top no longer tells the policy's own; above the top, that makes no difference.
            value = levels - shortfall / plan.tau
            if not (value > best).any():
                break
            best, offset = np.maximum(best, value), max(2 * offset, stride)
        best = np.maximum(best, bottom)
        if self._per_start:
            best = -self._over_starts(-best[:, None], np.array([-bottom]), _WORST)
        return self._settle_lower(frame, best[0])

    def _upper(self, plans: Sequence[Plan], lower: Sequence[float]) -> list[float]:
        horizon, step = self._evidence.horizon, plans[0].policy.memory.lattice.step
        # Rounding up costs at most H steps, which need only be small beside the statistical error.
        harmless = min(plan.cvar - bound for plan, bound in zip(plans, lower, strict=True)) / (50 * horizon)
        while True:
            frame = self._frame(step)
            # The best budget is a quantile of the best policy's return, so it is no less than any CVaR.
            lowest = int(frame.bottom[0] if self._per_start else max(frame.bottom[0], math.floor(min(lower) / step)))
            lowest, top = min(lowest, int(frame.top[0])), int(frame.top[0])
            load = self._load(frame.windows(lowest, top)[1])
            if top - lowest <= 4 * horizon or load <= (_LARGEST_UPPER_LOAD if 2 * step > harmless else _SMALL_LOAD):
                break
            step *= 2
        budgets, shortfall = np.arange(lowest, top + 1), self._shortfalls(frame, lowest, top, None)
        if not self._per_start:
            shortfall = self._over_starts(shortfall, np.zeros(len(budgets)), _BEST)[None]
        bounds = []
        for plan in plans:
            best = (budgets - shortfall / plan.tau).max(axis=1)
            if self._per_start:
                best = -self._over_starts(-best[:, None], np.array([-top]), _BEST)
            bounds.append(self._settle_upper(frame, best[0]))
        return bounds

    def _load(self, width: Ints) -> float:
        return certificate_load(width, self._count, self._outcomes)

    def _shortfalls(self, frame: Frame, lowest: int, highest: int, policy: Policy | None, offset: int = 0) -> Floats:
        """(starts, first budgets): the greatest shortfall of `policy` holding `offset` more; or the least of any."""
        evidence, count = self._evidence, self._count
        first, width = frame.windows(lowest, highest)
        work, memory = certificate_cost(width, count, self._outcomes)
        job = f"Certifying {count:,} states over {evidence.horizon:,} steps with up to {width.max():,} budgets"
        require_memory(memory, job, _ADVICE)
        check_work(work, job, _ADVICE)
        least, greatest = evidence.reward_bracket
        units = frame.lattice.units_by_step(greatest if policy is None else least)
        sign, unseen_return = (_BEST, frame.top) if policy is None else (_WORST, frame.bottom)
        uncertain_pay = policy is not None and bool((least != greatest).any())
        later, chosen, states = np.zeros((count, 1)), np.zeros((0, 0), np.int8), np.arange(count)
        with Cores() as cores, progress("Certifying", evidence.horizon) as advance:
            for h in reversed(range(evidence.horizon)):
                layer = h if evidence.layers > 1 else 0
                if policy is not None:
                    budgets, widths = np.full(count, first[h] + offset), np.full(count, width[h])
                    chosen = policy.table.look_up(h, states, budgets, widths).reshape(count, -1)
                rows = evidence.state_offsets[layer * count :], evidence.has_untried[layer * count :], self._pair_action
                window = first[h], unseen_return[h], first[h + 1]
                now = np.empty((count, width[h]))
                outcomes = *self._balls, self._successor, units(h)
                cores.run(
                    robust_step, self._work[layer] * (4 * width[h]), sign, *rows, *outcomes, chosen, *window, later, now
                )
                # A greater reward than the least leaves a smaller budget, at which this policy could do worse.
                later = np.maximum.accumulate(now, axis=1, out=now) if uncertain_pay and h else now
                advance(1)
        return later[self._starts]

    def _over_starts(self, values: Floats, unseen: Floats | Ints, sign: float) -> Floats:
        """The greatest or least mean over starts of each column; `unseen` holds for a start not yet seen."""
        if self._start_ball is None:
            return np.asarray((self._evidence.data.start[self._starts, None] * values).sum(axis=0))
        _, centre, radius = self._start_ball
        size, signed = len(unseen), np.ascontiguousarray(sign * values)
        return sign * greatest_means(signed, size, centre, radius[0], sign * unseen.astype(float), np.empty((3, size)))

    def _settle_upper(self, frame: Frame, units: float) -> float:
        return float(units) * frame.lattice.step + frame.lattice.snapping_loss(self._rewards, self._evidence.horizon)

    def _settle_lower(self, frame: Frame, units: float) -> float:
        """Take off the most that rounding up can have added along a path of seen outcomes."""
        evidence, lattice = self._evidence, frame.lattice
        least, greatest = evidence.reward_bracket
        outcome_offsets = evidence.pair_offsets[evidence.state_offsets]
        added = np.zeros(self._count + 1)
        if any(lattice.excess(self._rewards, h).any() for h in range(evidence.horizon)):
            for h in reversed(range(evidence.horizon)):
                rows = outcome_offsets[h * self._count * (evidence.layers > 1) :][: self._count + 1]
                own = slice(rows[0], rows[-1])
                excess = np.where(least[own] == greatest[own], lattice.excess(least[own], h), lattice.step)
                totals, tried = excess + added[self._successor[own]], np.flatnonzero(np.diff(rows))
                added = np.zeros(self._count + 1)
                added[tried] = np.maximum(np.maximum.reduceat(totals, rows[tried] - rows[0]), 0)
        # Rounding the least reward down may have snapped it up.
        snapped = lattice.snapping_loss(-self._rewards[[0]], evidence.horizon)
        return max(float(units) * lattice.step - float(added.max()), float(frame.bottom[0]) * lattice.step) - snapped
