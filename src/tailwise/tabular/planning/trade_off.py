"""The frontier of the mean against CVaR: how much of one must be given up for the other."""

import math
from dataclasses import dataclass, field, replace

from tailwise.errors import TailwiseError
from tailwise.risk import Limit, Mean, Objective, Worst
from tailwise.tabular.evaluation import LimitReport
from tailwise.tabular.evaluation.binding import as_gains
from tailwise.tabular.final import Final, with_final
from tailwise.tabular.model import Model
from tailwise.tabular.options import TOLERANCE
from tailwise.tabular.planning.envelope import Envelope
from tailwise.tabular.planning.planner import in_own_sign
from tailwise.tabular.planning.problem import PlanningProblem
from tailwise.tabular.planning.weighted_sums import ByBackwardPass, WeightedSums
from tailwise.tabular.result import Plan


@dataclass(frozen=True)
class FrontierPoint:
    """A CVaR and a mean that one policy is sure to reach. A `randomised` one draws lots between two at the start."""

    cvar: float
    mean: float
    randomised: bool


@dataclass(frozen=True, repr=False)
class Frontier:
    """The best mean for each CVaR, over all policies, in the signal's own sign.

    Attributes:
        objective: the CVaR, and the signal that it is of.
        points: from the best CVaR to the best mean.
        gap: for any policy, some point is as good in both figures to within this share of their greatest sizes.
    """

    objective: Objective
    points: tuple[FrontierPoint, ...]
    gap: float
    _envelope: Envelope = field(compare=False)
    _solver: WeightedSums = field(compare=False)
    _model: Model = field(compare=False)

    def mean_at(self, cvar: float) -> tuple[float, float]:
        """For a CVaR at least this good: a mean that some policy reaches, and one that no policy beats."""
        sign, found = self.objective.sign, self._envelope
        floor = sign * cvar - 1e-11 * abs(cvar)
        if not floor <= found.cvar[0]:
            raise TailwiseError(
                f"No policy was found whose {self.objective} is as good as {cvar:g}: the best is "
                f"{self.points[0].cvar:.10g}."
            )
        reached = found.mean[found.cvar >= floor][-1]
        return sign * float(reached), sign * float(found.corner_mean[found.corner_cvar >= floor].max(initial=reached))

    def plan(self, cvar: float) -> Plan:
        """The deterministic policy of best mean that a short search finds, among those with a CVaR this good.

        `value` is its mean, and `bound` the best that any policy with such a CVaR has, a randomised one included.
        """
        bound, signal = self.mean_at(cvar)[1], self.objective.signal
        found = self._solver.plan(self.objective.sign * cvar - 1e-11 * abs(cvar))
        limits = (Limit(signal, self.objective.measure, cvar),)
        found = in_own_sign(found, self.objective, self._model)
        found = found.with_policy(objective=Objective(Mean(), signal), limits=limits)
        # A solver that reports has proved the limit, and the policy then needs no evaluation.
        proved = tuple(LimitReport(limits[0], cvar, self.objective.sign * each.least, ()) for each in found.reports)
        return replace(found, value=found.mean, bound=bound, reports=proved or found.evaluation.reports)

    def __repr__(self) -> str:
        safest, boldest = self.points[0], self.points[-1]
        ends = f"from ({safest.cvar:.7g}, {safest.mean:.7g}) to ({boldest.cvar:.7g}, {boldest.mean:.7g})"
        return f"Frontier({self.objective} against the mean: {len(self.points)} points {ends}, gap {self.gap:.2g})"


def frontier(
    model: Model,
    horizon: float,
    tau: float,
    *,
    minimise: str | None = None,
    final: "Final | None" = None,
    discount: float = 1.0,
    tolerance: float = TOLERANCE,
    effort: float = 1.0,
) -> Frontier:
    """The best mean total for each mean of the worst share `tau` of totals. The options are those of `plan`."""
    objective = Objective(Worst(tau), minimise)
    if tau == 1:
        raise TailwiseError("At tau = 1 the CVaR is the mean, so there is nothing to trade. Give a smaller tau.")
    if final is not None:
        model = with_final(model, horizon, final, discount=discount, signal=objective.signal)
    gains = as_gains(model, objective.signal)
    if horizon == math.inf:
        from tailwise.tabular.planning.unending_frontier import trace_unending

        solver, found = trace_unending(gains, tau, discount, tolerance, effort)
    else:
        problem = PlanningProblem.of(gains, horizon, discount=discount, tolerance=tolerance, effort=effort)
        solver = ByBackwardPass(problem, tau)
        found = solver.envelope()
    sign = objective.sign
    columns = (sign * found.cvar + 0.0).tolist(), (sign * found.mean + 0.0).tolist(), found.randomised.tolist()
    return Frontier(objective, tuple(map(FrontierPoint, *columns)), found.gap, found, solver, model)
