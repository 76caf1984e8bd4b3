"""How finely, and how far, a policy under limits remembers each cost so far.

A mean needs no memory. A step spectrum needs it only up to a *cap*, the greatest quantile that a policy within the
limit can have at the last break: past it, risk is linear in the cost.
"""

import math

import numpy as np

from tailwise.arrays import Ints
from tailwise.risk import Steps
from tailwise.tabular.constrained.problem import ConstrainedProblem
from tailwise.tabular.lattice import MAX_UNITS, Lattice, exact_lattice, finest_step
from tailwise.tabular.policy import Account, Ledger

# With rounded costs, a cap further out than this many times the limit would waste the cells; a knee is used instead.
_FAR_CAP = 4.0


def slots(known: Ints, memories: Ints) -> Ints:
    """Positions in a step's sorted `known` memories. One that the plan never meets acts as the next one up."""
    return np.searchsorted(known[:-1], memories)


def tracked(problem: ConstrainedProblem) -> list[int]:
    """The limits that need an account: not a mean, nor steps whose bound admits only the least possible total."""
    return [
        index
        for index, (limit, span) in enumerate(zip(problem.limits, problem.ranges, strict=True))
        if limit.measure.tail_weight(0.5) > 0.5 and (limit.bound > span.low or not isinstance(limit.measure, Steps))
    ]


def open_ledger(problem: ConstrainedProblem, cells: int | None, rounding: int = 1) -> Ledger | None:
    """Accounts of about `cells` cells each. Costs with a lattice that fits stay exact; the others are rounded.

    With no `cells`, every cost stays exact, and there is no ledger if one of them has no lattice.
    """
    accounts = []
    for index in tracked(problem):
        account = _exact_account(problem, index)
        if cells is not None and (account is None or account.size > 2 * cells):
            account = _rounded_account(problem, index, cells, rounding)
        if account is None:
            return None
        accounts.append(account)
    return Ledger(tuple(limit.signal for limit in problem.limits), tuple(accounts))


def _cap(problem: ConstrainedProblem, index: int, low: float) -> float:
    """If more than the last step's mass lay above this, the risk would pass the bound, for totals from `low` up."""
    limit = problem.limits[index]
    if not isinstance(limit.measure, Steps):
        return math.inf
    return low + (limit.bound - low) / float(limit.measure.tail_weight(1 - limit.measure.breaks[-1]))


def _exact_account(problem: ConstrainedProblem, index: int) -> Account | None:
    costs = np.unique(problem.model.costs[problem.limits[index].signal])
    lattice = exact_lattice(costs, problem.horizon, problem.discount)
    # Each cost must fit to its own size: beside a huge penalty, an ordinary cost would pass for noise.
    if lattice is None or not np.allclose(lattice.units(costs, 0) * lattice.step, costs, rtol=1e-12, atol=0):
        return None
    return _account(problem, index, lattice, 0, _cap(problem, index, problem.ranges[index].low))


def _rounded_account(problem: ConstrainedProblem, index: int, cells: int, rounding: int) -> Account:
    limit, span = problem.limits[index], problem.ranges[index]
    costs = problem.model.costs[limit.signal]
    room = max(limit.bound - span.low, 0.0) or 1e-3 * (span.high - span.low)
    cap, refund = _cap(problem, index, span.low), float(span.refunds.min())
    near = cap <= span.low + _FAR_CAP * room
    reach = min(cap if near else span.low + 2 * room, span.high)
    step = (max(reach, 0.0) - refund) / cells
    # Without a cap, even the greatest total must stay a whole number of units.
    step = max(step, 1e-200 if near and step > 0 else finest_step(costs, problem.horizon))
    lattice, drift = Lattice(step, problem.discount), min(problem.horizon, cells) * step
    if near and rounding > 0:
        return _account(problem, index, lattice, rounding, cap + drift)  # room to give back what rounding added
    if near:
        lowest = span.low - problem.horizon * step if costs.min() < 0 else max(0.0, span.low - problem.horizon * step)
        return _account(problem, index, lattice, rounding, _cap(problem, index, lowest))
    return _account(problem, index, lattice, rounding, math.inf, int(reach / step), 1 << int(cells // 4).bit_length())


def _account(
    problem: ConstrainedProblem, index: int, lattice: Lattice, rounding: int, cap: float, knee: int = 0, octave: int = 0
) -> Account:
    costs = problem.model.costs[problem.limits[index].signal]
    steps = np.arange(problem.horizon)
    most, most_back = (
        int(min(lattice.units(np.array(max(extreme, 0.0)), steps).sum(dtype=np.float64), MAX_UNITS))
        for extreme in (costs.max(), -costs.min())
    )
    # A total that is cut to its ceiling must end at the cap, whatever negative costs may follow.
    refunds = np.ceil(-problem.ranges[index].refunds / lattice.step)
    if rounding < 0 and most_back:
        refunds += np.arange(problem.horizon, -1, -1)
    ceilings = np.minimum(np.floor(cap / lattice.step + 1e-6) + refunds, most).astype(np.int64)
    floor = min(-most_back, int(ceilings.min()))
    capped = bool(ceilings[-1] < most)
    return Account(index, lattice, rounding, floor, ceilings, capped, knee, octave)
