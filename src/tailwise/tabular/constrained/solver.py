"""The greatest mean reward within limits on the spectral risks of costs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from tailwise.errors import TailwiseError
from tailwise.tabular.constrained.attempt import EXACT_TOLERANCE, Attempt, Candidate, Settings, better
from tailwise.tabular.constrained.evaluation import ConstrainedEvaluation
from tailwise.tabular.constrained.graph import TooManyTotalsError, check_size
from tailwise.tabular.constrained.infeasible import safest
from tailwise.tabular.constrained.ledger import tracked
from tailwise.tabular.constrained.limit import LimitLike, Problem, as_limits
from tailwise.tabular.constrained.policy import ConstrainedPolicy
from tailwise.tabular.constrained.srcpo import ITERATIONS, History
from tailwise.tabular.model import Model

METHODS = ("lp", "srcpo")
_COARSE = 0.005
# SRCPO makes many more passes than the exact solver, so it remembers rounded costs less finely.
_SRCPO_SHARE = 0.05


@dataclass(frozen=True)
class ConstrainedPlan(ConstrainedEvaluation):
    """A policy within the limits, with its exact `reward` and its `risks` under the true spectra.

    Attributes:
        upper: no policy within the limits earns more.
        rounded: whether some cost had no small lattice, and was rounded for planning.
        estimated: whether the model came from data, so that every figure is an estimate.
        history: SRCPO's progress, if that was the method.
    """

    upper: float
    policy: ConstrainedPolicy
    method: str
    rounded: bool
    estimated: bool = False
    history: History | None = None

    @property
    def exact(self) -> bool:
        """Whether the policy is proved optimal, to about eight digits."""
        return self.upper - self.reward <= 10 * EXACT_TOLERANCE * abs(self.reward)

    def __repr__(self) -> str:
        return f"ConstrainedPlan(reward={self.reward:.7g}, upper={self.upper:.7g}, risks={self.risks})"


def constrain(
    model: Model,
    horizon: int,
    limits: LimitLike | Iterable[LimitLike],
    *,
    discount: float = 1.0,
    method: str = "lp",
    tolerance: float | None = None,
    effort: float = 1.0,
    cells: int | None = None,
    iterations: int = ITERATIONS,
) -> ConstrainedPlan:
    """The policy of greatest mean reward whose costs keep `limits`. Raises `InfeasibleError` if none is found.

    Args:
        limits: each a `Limit`, or a triple such as ("cost", "cvar:0.75", 3).
        discount: step h, from 0, counts discount^h times, for the reward and for every cost.
        method: "lp", the exact solver, or "srcpo".
        tolerance: the search stops within this share of the optimum. By default 1e-9 for step spectra on exact
            costs, and otherwise 1e-4.
        effort: the search also stops after this much work; 1 is about ten seconds. `upper` then shows the gap.
        cells: how finely a cost with no small lattice is remembered. By default, as finely as is quick.
        iterations: SRCPO's.
    """
    if method not in METHODS:
        raise TailwiseError(f"The method must be {' or '.join(METHODS)}, not {method!r}.")
    if tolerance is not None and not 0 < tolerance < 1:
        raise TailwiseError(f"The tolerance must be in (0, 1), not {tolerance!r}.")
    if not 0 < effort < math.inf:
        raise TailwiseError(f"The effort must be a positive number, not {effort!r}.")
    if not hasattr(iterations, "__index__") or iterations < 1:
        raise TailwiseError(f"The number of iterations must be a whole number from 1 up, not {iterations!r}.")
    problem = Problem(model, horizon, as_limits(limits), float(discount))
    check_size(problem)
    settings = Settings(tolerance, effort, cells, iterations)
    try:
        attempt = Attempt(problem, settings, share=_SRCPO_SHARE if method == "srcpo" else 1.0)
    except TooManyTotalsError:
        if method == "lp" and cells is None:
            found, upper = Attempt(problem, settings, tracked(problem)).by_search()
            if found is not None:
                return _plan(found, upper, method, rounded=True)
        raise
    found, upper, history = attempt.by_srcpo() if method == "srcpo" else (*attempt.by_search(), None)
    gap = math.inf if found is None else upper - found.evaluation.reward
    if method == "lp" and attempt.rounded and upper > -math.inf and gap > _COARSE * abs(upper):
        # Many steps of small costs blur a coarse memory, and are also where a policy gains least by having one.
        plain, bound = Attempt(problem, replace(settings, effort=effort / 4), attempt.rounded).by_search()
        found, upper = better(found, plain), min(upper, bound)
    if found is None:
        found = safest(problem, settings)
        if method == "srcpo":
            raise TailwiseError(
                "The limits can be kept, but none of SRCPO's iterates kept them: it needs more iterations, or limits "
                "with room to spare. Use the method lp."
            )
    return _plan(found, upper, method, bool(attempt.rounded), history)


def _plan(
    found: Candidate, upper: float, method: str, rounded: bool, history: History | None = None
) -> ConstrainedPlan:
    reward, reports = found.evaluation.reward, found.evaluation.reports
    return ConstrainedPlan(reward, reports, max(upper, reward), found.policy, method, rounded, history=history)
