"""When no policy is found: the least risk that can be reached."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from tailwise.errors import TailwiseError
from tailwise.risk import Limit
from tailwise.tabular.constrained.graph_solver import EXACT_TOLERANCE, LOOSE_TOLERANCE, Candidate, GraphSolver, Settings
from tailwise.tabular.constrained.problem import ConstrainedProblem

MakeSolver = Callable[[ConstrainedProblem, Settings], GraphSolver]
# The shares of the effort for a first look at the least risk, and for the search proper.
_FIRST_LOOK, _SEARCH = 0.05, 0.5
_DIGITS = 7


@dataclass(frozen=True)
class LeastRisk:
    """Among the policies that keep `given`, one has `risk` under `limit`, and none does better than `floor`."""

    limit: Limit
    risk: float
    floor: float
    given: tuple[Limit, ...] = ()

    def __str__(self) -> str:
        limit, rising = self.limit, self.limit.objective.direction > 0
        while_ = f" while keeping {' and '.join(map(str, self.given))}" if self.given else ""
        proved = abs(self.risk - self.floor) <= 10.0**-_DIGITS * abs(self.risk)
        beyond = f" (no policy goes {'above' if rising else 'below'} {rounded(self.floor, rising):.7g})"
        return (
            f"{limit.measure} of {limit.signal} is limited to {limit.bound:.10g}, and the "
            f"{'most' if rising else 'least'} that {'can be' if proved else 'was'} reached{while_} is "
            # Rounded outward, so that the figure works as a bound when it is typed back in.
            f"{rounded(self.risk, not rising):.7g}{'' if proved else beyond}."
        )


class InfeasibleError(TailwiseError):
    """No policy was found within the limits. `least` has an entry for each limit that stands in the way."""

    def __init__(self, message: str, least: tuple[LeastRisk, ...] = ()) -> None:
        super().__init__(message)
        self.least = least

    @classmethod
    def of(cls, least: tuple[LeastRisk, ...]) -> "InfeasibleError":
        if cls("", least).proved:
            return cls(" ".join(["No policy keeps the limits.", *map(str, least)]), least)
        advice = "One may exist: more effort, or more cells, would tell."
        return cls(" ".join(["No policy was found that keeps the limits.", *map(str, least), advice]), least)

    @property
    def proved(self) -> bool:
        """Whether no policy at all keeps the limits."""
        return any(not least.limit.kept_by(least.floor) for least in self.least)


def safest(problem: ConstrainedProblem, settings: Settings, make_solver: MakeSolver) -> Candidate:
    """A policy within the limits, found by lowering their risks in turn; or else an `InfeasibleError`."""
    shared = replace(settings, effort=settings.effort / len(problem.limits))
    alone = [_least(replace(problem, limits=(limit,)), shared, make_solver) for limit in problem.limits]
    found = alone[0][0]
    blocking = [least for _, least in alone if not least.limit.kept_by(least.risk)]
    for count in range(2, len(problem.limits) + 1):
        if not blocking:
            found, least = _least(replace(problem, limits=problem.limits[:count]), settings, make_solver)
            blocking = [] if least.limit.kept_by(least.risk) else [least]
    if found is not None and found.feasible and not blocking:
        return replace(found, policy=replace(found.policy, limits=problem.limits))
    raise InfeasibleError.of(tuple(least for least in blocking if math.isfinite(least.risk)))


def _least(
    problem: ConstrainedProblem, settings: Settings, make_solver: MakeSolver
) -> tuple[Candidate | None, LeastRisk]:
    """The least risk under the last limit, within the earlier ones."""
    *given, limit = problem.limits
    sign = -limit.objective.direction  # a value times this is a risk, of which less is better
    found, _ = make_solver(problem, settings).lowest(len(given), _FIRST_LOOK)
    if found is None:
        return None, LeastRisk(limit, sign * math.inf, -sign * math.inf, tuple(given))
    # The memory of a cost reaches as far as its bound needs, so the search proper needs a bound that can be kept.
    reachable = Limit(limit.signal, limit.measure, sign * max(sign * found.reports[-1].risk, sign * limit.bound))
    loosened = replace(problem, limits=(*given, reachable))
    for tolerance in (settings.tolerance, EXACT_TOLERANCE):
        second, lower = make_solver(loosened, replace(settings, tolerance=tolerance)).lowest(len(given), _SEARCH)
        if second is not None and sign * second.reports[-1].risk < sign * found.reports[-1].risk:
            found = replace(second, reports=(*second.reports[:-1], replace(second.reports[-1], limit=limit)))
        risk = sign * found.reports[-1].risk
        floor = min(sign * loosened.criteria[-1].value(max(lower, loosened.relaxation.extremes[-1, 0])), risk)
        # The search is repeated, more finely, only if the bound lies within its tolerance of the least risk.
        if not floor <= sign * limit.bound < risk <= floor + 10 * LOOSE_TOLERANCE * abs(risk):
            break
    return found, LeastRisk(limit, sign * risk, sign * floor, tuple(given))


def rounded(number: float, up: bool, digits: int = _DIGITS) -> float:
    """`number` to this many significant digits."""
    # Twelve digits first, so that 2.0000000000000004 stays 2.
    return float(Context(prec=digits, rounding=ROUND_CEILING if up else ROUND_FLOOR).create_decimal(f"{number:.12g}"))
