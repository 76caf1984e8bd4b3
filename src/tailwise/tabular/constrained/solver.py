"""The best policy that keeps limits on risk."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, TypedDict, Unpack

from tailwise.checks import check_discount
from tailwise.errors import TailwiseError, TooLargeError
from tailwise.risk import LimitLike, Measure, Objective, VaR, as_limits
from tailwise.tabular.constrained.counters import counters_of
from tailwise.tabular.constrained.criterion import refuse_unsolved, without_var
from tailwise.tabular.constrained.graph import TooManyTotalsError, check_size
from tailwise.tabular.constrained.graph_solver import EXACT_TOLERANCE, Candidate, GraphSolver, Settings, better
from tailwise.tabular.constrained.infeasible import InfeasibleError, MakeSolver, safest
from tailwise.tabular.constrained.planned import Planner
from tailwise.tabular.constrained.problem import ConstrainedProblem
from tailwise.tabular.constrained.srcpo import History
from tailwise.tabular.constrained.unending import solve_unending
from tailwise.tabular.evaluation import evaluate
from tailwise.tabular.evaluation.binding import signal_of
from tailwise.tabular.final import Final, with_final
from tailwise.tabular.model import Model
from tailwise.tabular.result import Plan, best_of

# Where rounding leaves a gap above this share, a policy with no memory is tried too.
_COARSE = 0.005
# Where rounding hides whether the limits can be kept, the graph may grow this many times.
_FINER_SHARE = 6.0
# The share of the effort, and the tolerance, of a search that only prepares another or backs it up.
_SIDE_EFFORT, _SIDE_TOLERANCE = 0.25, 1e-3


class SolverOptions(TypedDict, total=False):
    """The options of `constrain` that say how to solve, and which it describes."""

    method: str
    tolerance: float | None
    effort: float
    cells: int | None
    iterations: int
    readable: bool


class _TooCoarseError(Exception):
    """With `fail_fast`, a solver found no policy, with a memory that may be to blame."""


@dataclass(frozen=True)
class _Answer:
    """A policy, if one was found, and a score that no policy within the limits exceeds."""

    found: Candidate | None
    upper: float
    rounded: bool
    history: History | None = None


def constrain(
    model: Model,
    horizon: float,
    limits: LimitLike | Iterable[LimitLike],
    *,
    objective: Measure | str = "mean",
    minimise: str | None = None,
    final: "Final | None" = None,
    discount: float = 1.0,
    **options: Unpack[SolverOptions],
) -> Plan:
    """The best policy that keeps `limits`. Raises `InfeasibleError` if none is found.

    Args:
        horizon: the steps in an episode, or `math.inf`.
        limits: each a `Limit`, or a triple such as ("cost", "cvar:0.75", 3) or ("reward", "chance:20", 0.05).
        objective: a measure of the total reward, or of the cost that `minimise` names.
        final: a payoff on the state in which an episode ends, added to that reward or cost, as in `plan`.
        discount: step h, from 0, counts discount^h times, for the reward and for every cost.

    Options:
        method: "lp", the exact solver and the default, or "srcpo".
        tolerance: the search stops within this share of the optimum. By default 1e-9, or 1e-4 where a spectrum is
            smooth or costs are rounded.
        effort: the search also stops after this much work; 1 is about ten seconds. `bound` then shows the gap.
        cells: how finely a cost with no small lattice is remembered. By default, as finely as is quick.
        iterations: SRCPO's (300).
        readable: make sure that the policy can be saved as a table, even if its memory is then coarser or larger.
    """
    settings, checked, goal = Settings(**options), as_limits(limits), Objective(objective, minimise)
    if final is not None:
        model = with_final(model, horizon, final, discount=discount, signal=goal.signal)
    refuse_unsolved(goal, checked)
    check_discount(discount)
    steps: Any = horizon
    problem = ConstrainedProblem(model, steps, checked, float(discount), goal)
    return _on_graph(problem, settings) if settings.method == "srcpo" else _with_planner(problem, settings)


def _on_graph(problem: ConstrainedProblem, settings: Settings) -> Plan:
    if problem.horizon == math.inf:
        return solve_unending(problem, lambda cut: solve(cut, settings))
    return solve(problem, settings)


def _with_planner(problem: ConstrainedProblem, settings: Settings) -> Plan:
    """The plan `_on_graph`; and where that is too coarse or too large, the better of it and the planner's."""
    planner = Planner(problem, settings)
    try:
        first = _on_graph(problem, replace(settings, fail_fast=True))
    except TooLargeError:
        if settings.cells is not None or not planner.trades_off or (planned := planner.best()) is None:
            raise
        return planned
    except _TooCoarseError:
        planned = planner.best()
        if planned is not None and not _is_wide(planned):
            return planned
        try:
            finer = replace(settings, share=1.0 if settings.cells else _FINER_SHARE)
            return best_of(_on_graph(problem, finer), planned)
        except (InfeasibleError, TooLargeError) as error:
            if planned is not None:
                return planned
            if planner.least and not (isinstance(error, InfeasibleError) and error.proved):
                raise InfeasibleError.of(planner.least) from error
            raise
    return best_of(first, planner.best()) if first.rounded and _is_wide(first) and planner.trades_off else first


def _is_wide(plan: Plan) -> bool:
    return abs(plan.bound - plan.value) > _COARSE * abs(plan.bound)


def solve(problem: ConstrainedProblem, settings: Settings, make_solver: MakeSolver = GraphSolver) -> Plan:
    """`constrain`, where `make_solver` says how a policy is found and its risks are made sure of."""
    model, limits, objective = problem.model, problem.limits, problem.objective
    refuse_unsolved(objective, limits)
    problem = replace(problem, limits=tuple(map(without_var, limits)), readable=settings.readable)
    for signal in (objective.signal, *(criterion.limit.signal for criterion in problem.criteria)):
        signal_of(model, signal)  # refuses a column that the problem lacks
    check_size(problem)
    if objective.tau == 1:
        found, answer = _within_limits(problem, settings, make_solver)
        value, bound = objective.sign * found.gain, objective.sign * max(answer.upper, found.gain)
    else:
        found, answer, value, bound = _least_risk(problem, settings, make_solver)
    policy, reports = replace(found.policy, limits=limits), list(found.reports[: len(limits)])
    for index, limit in enumerate(limits):
        if isinstance(limit.measure, VaR):
            (report,) = evaluate(policy, model, limit).reports
            reports[index] = report if report.kept else replace(report, risk=limit.bound)  # as its chance has shown
    return Plan(
        policy=policy,
        model=model,
        value=value + 0.0,
        bound=bound + 0.0,
        mean=objective.sign * found.gain + 0.0,
        reports=tuple(reports),
        precision=10 * EXACT_TOLERANCE,
        method=settings.method,
        rounded=answer.rounded,
        history=answer.history,
    )


def _within_limits(
    problem: ConstrainedProblem, settings: Settings, make_solver: MakeSolver
) -> tuple[Candidate, _Answer]:
    """The policy of greatest mean gain."""
    answer = _search(problem, settings, make_solver)
    if answer.found is not None:
        return answer.found, answer
    found = safest(problem, replace(settings, method="lp", share=1.0), make_solver)
    if settings.method == "srcpo":
        raise TailwiseError(
            "The limits can be kept, but none of SRCPO's iterates kept them: it needs more iterations, or limits "
            "with room to spare. Use the method lp."
        )
    return found, answer


def _least_risk(
    problem: ConstrainedProblem, settings: Settings, make_solver: MakeSolver
) -> tuple[Candidate, _Answer, float, float]:
    """For an objective other than the mean: also its value and its bound."""
    objective = problem.objective
    if settings.method == "srcpo":
        raise TailwiseError(f"SRCPO optimises the mean, not {objective.measure}. Use the method lp.")
    # The policy with the best mean shows how far the objective's memory must reach.
    rough = replace(settings, tolerance=_SIDE_TOLERANCE, effort=_SIDE_EFFORT * settings.effort)
    first, _ = _within_limits(problem, rough, make_solver)
    reached = evaluate(first.policy, problem.model, ()).value(objective.measure)
    problem = replace(problem, reached=reached)
    criterion, answer = problem.criteria[-1], _search(problem, settings, make_solver)
    found, value = first, reached
    if answer.found is not None and answer.found.score >= -criterion.bound - problem.slack[-1]:
        found, value = answer.found, answer.found.reports[-1].risk
    bound = criterion.value(max(-answer.upper, problem.relaxation.extremes[-1, 0]))
    bound = max(bound, value) if objective.direction > 0 else min(bound, value)
    return found, answer, value, bound


def _search(problem: ConstrainedProblem, settings: Settings, make_solver: MakeSolver) -> _Answer:
    # A mean stands in only for a spectrum, and only where the policy can then be evaluated on the true costs.
    forgettable = [
        index for index in counters_of(problem) if problem.criteria[index].is_spectral and make_solver is GraphSolver
    ]
    try:
        first = make_solver(problem, settings)
    except TooManyTotalsError:
        if settings.method == "lp" and settings.cells is None and forgettable:
            answer = _Answer(*GraphSolver(problem, settings, forgettable).by_search(), rounded=True)
            if answer.found is not None or problem.reached is not None:
                return answer
        raise
    if settings.method == "srcpo":
        found, upper, history = first.by_srcpo()
        return _Answer(found, upper, bool(first.rounded), history)
    (found, upper), rounded, coarse = first.by_search(), first.rounded, first.coarse
    del first  # its graph may be large
    gap = math.inf if found is None else upper - found.score
    means = [index for index in rounded if index in forgettable]
    if means and -math.inf < upper and gap > _COARSE * abs(upper):
        # Many steps of small costs blur a coarse memory, and are also where a policy gains least by having one.
        plain, bound = GraphSolver(problem, replace(settings, effort=_SIDE_EFFORT * settings.effort), means).by_search()
        found, upper = better(found, plain), min(upper, bound)
    if found is None and coarse and settings.fail_fast and problem.reached is None:
        raise _TooCoarseError
    if found is None and rounded and upper > -math.inf and settings.cells is None and settings.share == 1:
        finer = _search(problem, replace(settings, share=_FINER_SHARE), make_solver)
        return replace(finer, upper=min(upper, finer.upper))
    return _Answer(found, upper, bool(rounded))
