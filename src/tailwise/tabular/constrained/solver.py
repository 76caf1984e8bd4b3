"""The greatest mean reward within limits on the spectral risks of costs."""

import math
from collections.abc import Iterable
from dataclasses import replace

from tailwise.errors import TailwiseError
from tailwise.risk import LimitLike, as_limits
from tailwise.tabular.constrained.attempt import EXACT_TOLERANCE, Attempt, Candidate, Settings, better
from tailwise.tabular.constrained.graph import TooManyTotalsError, check_size
from tailwise.tabular.constrained.infeasible import safest
from tailwise.tabular.constrained.ledger import tracked
from tailwise.tabular.constrained.problem import ConstrainedProblem
from tailwise.tabular.constrained.srcpo import ITERATIONS, History
from tailwise.tabular.model import Model
from tailwise.tabular.result import Plan

METHODS = ("lp", "srcpo")
_COARSE = 0.005
# SRCPO makes many more passes than the exact solver, so it remembers rounded costs less finely.
_SRCPO_SHARE = 0.05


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
) -> Plan:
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
    problem = ConstrainedProblem(model, horizon, as_limits(limits), float(discount))
    check_size(problem)
    settings = Settings(tolerance, effort, cells, iterations)
    try:
        attempt = Attempt(problem, settings, share=_SRCPO_SHARE if method == "srcpo" else 1.0)
    except TooManyTotalsError:
        if method == "lp" and cells is None:
            found, upper = Attempt(problem, settings, tracked(problem)).by_search()
            if found is not None:
                return _plan(model, found, upper, method, rounded=True)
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
    return _plan(model, found, upper, method, bool(attempt.rounded), history)


def _plan(
    model: Model, found: Candidate, upper: float, method: str, rounded: bool, history: History | None = None
) -> Plan:
    reward, reports = found.evaluation.reward, found.evaluation.reports
    return Plan(
        policy=found.policy,
        model=model,
        value=reward,
        bound=max(upper, reward),
        mean=reward,
        reports=reports,
        precision=10 * EXACT_TOLERANCE,
        method=method,
        rounded=rounded,
        history=history,
    )
