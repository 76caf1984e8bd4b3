"""The choice of lattice and of first budget, which turns backward passes into plans."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypedDict, Unpack, overload

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.checks import check_tau
from tailwise.errors import TailwiseError
from tailwise.risk import REWARD
from tailwise.tabular.evaluation.flow import push_forward
from tailwise.tabular.evaluation.totals import start_groups
from tailwise.tabular.lattice import Lattice, exact_lattice, finest_step
from tailwise.tabular.model import Model
from tailwise.tabular.planning.backward import BackwardPass, Task, greedy_policy
from tailwise.tabular.policy import NO_ACTION, WindowTable
from tailwise.tabular.result import Plan

# Choices between methods rest on these fixed sizes and never on the machine, so that results repeat everywhere.
_INSTANT_WORK, _INSTANT_MEMORY = 3e8, 5e7
_EXACT_WORK, _EXACT_MEMORY = 5e10, 1e9
_FIRST_BUDGETS = 256
_MOST_REFINEMENT = 16
# A value within this share of the returns' scale counts as near zero.
_NEAR_ZERO = 0.01


class PlanOptions(TypedDict, total=False):
    """The options of `plan`, which describes them."""

    discount: float
    per_start: bool
    eta: float | None
    tolerance: float


@overload
def plan(model: Model, horizon: int, tau: float, **options: Unpack[PlanOptions]) -> Plan: ...
@overload
def plan(model: Model, horizon: int, tau: Sequence[float], **options: Unpack[PlanOptions]) -> list[Plan]: ...
def plan(model: Model, horizon: int, tau: float | Sequence[float], **options: Unpack[PlanOptions]) -> Plan | list[Plan]:
    """Maximise the mean of the worst `tau` share of returns. Ties go to the greater mean return.

    `tau` is in (0, 1]. A sequence gives a list of plans, from the same backward pass.

    Options:
        discount: step h, from 0, pays discount^h times its reward.
        per_start: maximise the mean of per-start CVaRs instead of the CVaR of the whole return.
        eta: round rewards up to multiples of this (CVaR-VI-DISC). By default the plan is exact (CVaR-VI) where
            the rewards share a lattice of practical size, and otherwise within `tolerance`.
        tolerance: the largest `upper − cvar`, as a share of the value; or near zero, of the returns' size (0.001).
    """
    model.check_horizon(horizon)
    plans = solve(Task(model, horizon, np.unique(model.reward), **options), tau_list(tau))
    return plans if np.ndim(tau) else plans[0]


def tau_list(tau: float | Sequence[float]) -> list[float]:
    """One τ or several, checked, as a list."""
    taus = [check_tau(level) for level in np.atleast_1d(tau).tolist()]
    if not taus:
        raise TailwiseError("Give at least one tau.")
    return taus


def solve(task: Task, taus: Sequence[float]) -> list[Plan]:
    """`plan`, for a prepared task."""
    exact = exact_lattice(task.rewards, task.horizon, task.discount)
    plans = {1.0: _plan_mean(task, exact)} if 1 in taus else {}
    if tails := sorted(set(taus) - {1}):
        if task.eta is None:
            found = _refine(task, exact, tails)
        else:
            found = _run(BackwardPass(task, Lattice(task.eta, task.discount), tails), exact)
        plans |= {each.plan.tau: each.plan for each in found}
    return [plans[tau] for tau in taus]


def _plan_mean(task: Task, exact: Lattice | None) -> Plan:
    """τ = 1 is the mean, which needs no budget and is exact for any rewards."""
    model = task.model
    greedy = greedy_policy(task, task.discounted)
    starts = np.flatnonzero(model.start)
    mean, least, greatest, _ = greedy.moments[:, 0, starts]
    value, top = float(model.start[starts] @ mean), float(greatest.max())
    # The lattice serves only to group returns when this policy is evaluated.
    step = max((top - least.min()) / 2**13, finest_step(task.rewards, task.horizon))
    lattice = exact if exact and exact.step > step / 2**4 else Lattice(float(step), task.discount)
    no_windows = np.zeros(greedy.actions.shape, np.int64)
    table = WindowTable(greedy.actions, no_windows, no_windows, np.zeros(0, greedy.actions.dtype))
    budgets = np.full(len(model.states), round(top / lattice.step))
    return Plan(policy=task.policy(table, lattice, budgets, 1.0), model=model, value=value, bound=value, mean=value)


@dataclass(frozen=True)
class _Candidate:
    """A plan on one lattice, with what a finer pass needs to know."""

    plan: Plan
    span: tuple[float, float] = (-math.inf, math.inf)  # holds every optimal first budget
    scale: float = 0.0  # of the returns, where the value is near zero

    def excess(self, tolerance: float, *, lenient: bool) -> float:
        """The gap as a multiple of the gap allowed. Leniently, a value near zero is judged by `scale`."""
        gap, size = self.plan.upper - self.plan.cvar, min(abs(self.plan.cvar), abs(self.plan.upper))
        if size < _NEAR_ZERO * self.scale:
            size = self.scale if lenient else max(size, 1e-4 * self.scale)
        return gap and gap / (tolerance * size)


def _refine(task: Task, exact: Lattice | None, taus: Sequence[float]) -> list[_Candidate]:
    """Go from coarse lattices to fine ones. Each pass narrows the first budgets that the next must consider."""
    finest = finest_step(task.rewards, task.horizon)
    probe = exact or Lattice(max(float(np.abs(task.rewards).max()) / 2**30, finest), task.discount)
    backward = BackwardPass(task, probe, taus)
    coarser = max(1, backward.widest / _FIRST_BUDGETS / math.sqrt(task.horizon), backward.certificate_load)
    quick = backward.work <= _INSTANT_WORK and backward.memory <= _INSTANT_MEMORY
    if exact and _is_practical(backward) and (quick or coarser < _MOST_REFINEMENT):
        return _run(backward, exact)

    step = probe.step * coarser
    span = greedy_policy(task, task.discounted).budget_span(task, taus)
    backward = BackwardPass(task, Lattice(step, task.discount), taus, span)
    while True:
        found = _run(backward, exact)
        span = max(span[0], min(each.span[0] for each in found)), min(span[1], max(each.span[1] for each in found))
        if exact and _is_practical(final := BackwardPass(task, exact, taus, span)):
            return _run(final, exact)
        lenient = step <= finest or backward.work > _INSTANT_WORK / _MOST_REFINEMENT
        excess = max(each.excess(task.tolerance, lenient=lenient) for each in found)
        if excess <= 1:
            return found
        if step <= finest:
            raise TailwiseError(
                f"Rewards as large as {np.abs(task.rewards).max():.3g} leave too few digits to plan the others within "
                "the tolerance. If a penalty only forbids an action, leave that action out; or make it smaller."
            )
        # The gap is about proportional to the step.
        wanted = 1.4 * excess
        finer = wanted ** (1 / math.ceil(math.log(wanted, _MOST_REFINEMENT)))
        earlier, step = step, max(step / finer, finest, exact.step if exact else 0)
        backward = BackwardPass(task, Lattice(step, task.discount), taus, span)
        if backward.certificate_load > 1:
            # A plan from data is only as fine as can be certified; its statistical error is then the larger by far.
            step *= backward.certificate_load
            if step > earlier / 1.5:
                return found
            backward = BackwardPass(task, Lattice(step, task.discount), taus, span)
        elif backward.work > 10 * _INSTANT_WORK and not task.estimated:
            backward.check(scale=min(wanted / finer, step / exact.step if exact else math.inf))
        if backward.lattice == exact:
            return _run(backward, exact)


def _is_practical(backward: BackwardPass) -> bool:
    return backward.work <= _EXACT_WORK and backward.memory <= _EXACT_MEMORY and backward.certificate_load <= 1


def _run(backward: BackwardPass, exact: Lattice | None) -> list[_Candidate]:
    """Run a pass, and pick the best first budget for each τ."""
    table, task, step = backward.run(), backward.task, backward.lattice.step
    model = task.model
    groups = [
        (share, states, *backward.from_starts(states, weights))
        for share, states, weights in start_groups(model, task.per_start)
    ]
    if backward.lattice != exact:
        # A path that leaves the windows follows the greedy policy and stays on one side of its budget, so the mean
        # and range of what it goes on to earn are all that matter.
        windows_only = replace(table, greedy=np.full_like(table.greedy, NO_ACTION))
        remaining = greedy_policy(task, task.discounted, table.greedy).moments[:3]
        turnover = (
            greedy_policy(task, lambda h: np.abs(task.discounted(h)), table.greedy).moments[0, 0, :-1] @ model.start
        )
        slack = backward.lattice.snapping_loss(task.rewards, task.horizon)
    found = []
    for tau in backward.taus:
        budgets = np.full(len(model.states), backward.highest)
        upper = mean = 0.0
        for share, states, tried, shortfall, means in groups:
            objective = tried - shortfall / tau
            best = int(np.argmax(objective))
            tied = objective >= objective[best] - 1e-11 * (abs(tried[best]) + shortfall[best] / tau)
            chosen = int(np.argmax(np.where(tied, means, -np.inf)))
            budgets[states if task.per_start else slice(None)] = tried[chosen]
            upper += share * float(objective[best]) * step
            mean += share * float(means[chosen]) * step
        policy = task.policy(table, backward.lattice, budgets, tau)
        rounded = Plan(policy=policy, model=model, value=upper, bound=upper, mean=mean)
        if backward.lattice == exact:
            found.append(_Candidate(rounded))
            continue

        real = push_forward(replace(policy, table=windows_only), model, task.horizon, 0, remaining).totals[REWARD]
        cvar = real.bounds(rounded.objective)[0]
        # The return's range alone would let one huge loss, however unlikely, excuse any gap.
        scale = min(real.spread or math.inf, max(float(turnover), real.mean - cvar)) or float(
            np.abs(task.rewards).max()
        )
        gap = max(upper + slack - cvar, 0.0)
        rounding = 1e-12 * (abs(upper) + float(turnover))
        ends = [
            _rivals(tried, tried - shortfall / tau, (gap + 100 * rounding) / share / step, tau)
            for share, _, tried, shortfall, _ in groups
        ]
        span = float(np.min(ends)) * step - slack, float(np.max(ends)) * step + slack
        bracketed = replace(rounded, value=cvar, bound=cvar + gap if gap > rounding else cvar, mean=real.mean)
        found.append(_Candidate(bracketed, span, scale))
    return found


def _rivals(budgets: Ints, objective: Floats, gap: float, tau: float) -> tuple[float, float]:
    """The range of first budgets that may be optimal for the true rewards, in units.

    Rounding up never lowers the objective, so such a budget scores within `gap` of the best here. Below the
    `budgets` tried the objective has slope 1, and above them 1 − 1/τ.
    """
    spare = objective - (objective.max() - gap)
    first, last = budgets[spare >= 0][[0, -1]]
    return first - 1 - max(spare[0], 0), last + 1 + max(spare[-1], 0) * tau / (1 - tau)
