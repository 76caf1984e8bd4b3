"""When no policy is found: the least risk that can be reached."""

import math
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from tailwise.errors import TailwiseError
from tailwise.risk import Limit
from tailwise.tabular.constrained.attempt import EXACT_TOLERANCE, LOOSE_TOLERANCE, Attempt, Candidate, Settings
from tailwise.tabular.constrained.problem import ConstrainedProblem


@dataclass(frozen=True)
class LeastRisk:
    """Among the policies that keep `given`, one has `risk` under `limit`, and none has less than `floor`."""

    limit: Limit
    risk: float
    floor: float
    given: tuple[Limit, ...] = ()

    def __str__(self) -> str:
        while_ = f" while keeping {' and '.join(map(str, self.given))}" if self.given else ""
        # Rounded outward, so that the figure works as a bound when it is typed back in.
        risk, floor = _digits(self.risk, ROUND_CEILING), _digits(self.floor, ROUND_FLOOR)
        proved = self.risk - self.floor <= 1e-7 * abs(self.risk)
        verb, doubt = ("can be", "") if proved else ("was", f" (no policy goes below {floor})")
        return (
            f"{self.limit.measure} of {self.limit.signal} is limited to {self.limit.bound:.10g}, and the least that "
            f"{verb} reached{while_} is {risk}{doubt}."
        )


class InfeasibleError(TailwiseError):
    """No policy was found within the limits. `least` has an entry for each limit that stands in the way."""

    def __init__(self, message: str, least: tuple[LeastRisk, ...] = ()) -> None:
        super().__init__(message)
        self.least = least


def safest(problem: ConstrainedProblem, settings: Settings) -> Candidate:
    """A policy within the limits, found by lowering their risks in turn; or else an `InfeasibleError`."""
    shared = replace(settings, effort=settings.effort / len(problem.limits))
    alone = [_least(replace(problem, limits=(limit,)), shared) for limit in problem.limits]
    found = alone[0][0]
    blocking = [least for _, least in alone if least.risk > least.limit.bound]
    for count in range(2, len(problem.limits) + 1):
        if not blocking:
            found, least = _least(replace(problem, limits=problem.limits[:count]), settings)
            blocking = [least] * (least.risk > least.limit.bound)
    if found is not None and found.feasible and not blocking:
        return replace(found, policy=replace(found.policy, limits=problem.limits))
    known = tuple(least for least in blocking if math.isfinite(least.risk))
    if any(least.floor > least.limit.bound for least in known):
        raise InfeasibleError(" ".join(["No policy keeps the limits.", *map(str, known)]), known)
    advice = "One may exist: more effort, or more cells, would tell."
    raise InfeasibleError(" ".join(["No policy was found that keeps the limits.", *map(str, known), advice]), known)


def _least(problem: ConstrainedProblem, settings: Settings) -> tuple[Candidate | None, LeastRisk]:
    """The least risk under the last limit, within the earlier ones."""
    *given, limit = problem.limits
    found, _ = Attempt(problem, settings).lowest(len(given), 0.05)
    floor = -math.inf
    if found is not None:
        # The memory of a cost reaches as far as its bound needs, so the search proper needs a bound that can be kept.
        reachable = Limit(limit.signal, limit.measure, max(found.evaluation.reports[-1].risk, limit.bound))
        loosened = replace(problem, limits=(*given, reachable))
        second, floor = Attempt(loosened, settings).lowest(len(given), 0.5)
        reached = min(each.evaluation.reports[-1].risk for each in (found, second) if each)
        if floor <= limit.bound < reached <= floor + 10 * LOOSE_TOLERANCE * abs(reached):
            # The bound lies within the search's tolerance of the least risk.
            second, floor = Attempt(loosened, replace(settings, tolerance=EXACT_TOLERANCE)).lowest(len(given), 0.5)
        if second is not None and second.evaluation.reports[-1].risk < found.evaluation.reports[-1].risk:
            reports = (*second.evaluation.reports[:-1], replace(second.evaluation.reports[-1], limit=limit))
            found = replace(second, evaluation=replace(second.evaluation, reports=reports))
    risk = math.inf if found is None else found.evaluation.reports[-1].risk
    return found, LeastRisk(limit, risk, min(max(floor, problem.ranges[-1].low), risk), tuple(given))


def _digits(number: float, rounding: str) -> str:
    # Twelve digits first, so that 2.0000000000000004 stays 2.
    return f"{float(Context(prec=7, rounding=rounding).create_decimal(f'{number:.12g}')):.7g}"
