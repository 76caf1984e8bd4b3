"""The choice of lattice: exact where that is practical, and otherwise ever finer until the bracket is narrow."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from tailwise.errors import TailwiseError
from tailwise.tabular.lattice import Lattice, finest_step
from tailwise.tabular.planning.backward import BackwardPass, Greedy, Rounded, greedy_policy
from tailwise.tabular.planning.problem import PlanningProblem
from tailwise.tabular.result import Plan, best_of

Span = tuple[float, float]

# A pass within these sizes takes no time worth saving.
_INSTANT_WORK, _INSTANT_MEMORY = 3e8, 5e7
# The first lattice gives a window about this many budgets, times the root of the horizon.
_FIRST_BUDGETS = 256
# Each lattice is at most this many times as fine as the last, and is worth a pass if at least the second.
_MOST_REFINEMENT, _LEAST_REFINEMENT = 16, 1.5
# Besides its budgets, a pass off the exact lattice costs about this many plans for the mean.
_SWEEPS_PER_PASS = 12
# A value within this share of the returns' scale counts as near zero.
_NEAR_ZERO = 0.01


@dataclass(frozen=True)
class Candidate:
    """A plan on one lattice, with what a finer pass needs to know."""

    plan: Plan
    span: Span = (-math.inf, math.inf)  # holds every optimal first budget
    scale: float = 0.0  # of the returns, where the value is near zero


class Search(ABC):
    """How some measures are read off one backward pass. `refine` chooses the lattices."""

    @abstractmethod
    def span(self, greedy: Greedy, step: float) -> Span:
        """A range that holds every optimal first budget, given the policy of greatest mean in units of `step`."""

    @abstractmethod
    def lay_out(self, rounded: Rounded, span: Span) -> BackwardPass:
        """The pass for the first budgets in `span`."""

    @abstractmethod
    def run(self, backward: BackwardPass) -> list[Candidate]:
        """Run the pass, and choose the first budget for each measure."""


def gap_ratio(value: float, bound: float, scale: float, tolerance: float, *, lenient: bool = True) -> float:
    """A bracket's width as a multiple of the width allowed. Leniently, a value near zero is judged by `scale`."""
    gap, size = abs(bound - value), min(abs(value), abs(bound))
    if size < _NEAR_ZERO * scale:
        size = scale if lenient else max(size, 1e-4 * scale)
    return gap and (gap / (tolerance * size) if size else math.inf)


def refine(problem: PlanningProblem, search: Search) -> list[Plan]:
    """The plans of `search`. Each pass narrows the first budgets that the next, finer one must consider."""
    if problem.eta is not None:
        return _plans(search.run(lay_out(problem, search, problem.eta)))
    exact, left = problem.exact, problem.allowed_work
    step = problem.finest_lattice.step
    backward = lay_out(problem, search, step)
    # The first rough pass may take a third of the work.
    coarser = max(1, backward.widest / _FIRST_BUDGETS / math.sqrt(problem.horizon), _load(backward, left / 3))
    quick = backward.work <= _INSTANT_WORK and backward.memory <= _INSTANT_MEMORY
    if exact and _load(backward, left) <= 1 and (quick or coarser < _MOST_REFINEMENT):
        return _plans(search.run(backward))

    # On a large problem a layout is itself large, so each is dropped before the next is made.
    del backward
    (span, greatest_mean), finest = _first_span(problem, search), finest_step(problem.rewards, problem.horizon)
    step *= coarser
    backward = lay_out(problem, search, step, span)
    history = []
    while True:
        found, work = search.run(backward), backward.work
        history.append(_plans(found))
        left = max(left - backward.plan_cost - _SWEEPS_PER_PASS * problem.sweep_work, 1.0)
        del backward
        span = max(span[0], min(each.span[0] for each in found)), min(span[1], max(each.span[1] for each in found))
        if exact:
            if _load(backward := lay_out(problem, search, exact.step, span), left) <= 1:
                return _plans(search.run(backward))
            del backward
        lenient = step <= finest or work > _INSTANT_WORK / _MOST_REFINEMENT
        excess = max(
            gap_ratio(each.plan.value, each.plan.bound, each.scale, problem.tolerance, lenient=lenient)
            for each in found
        )
        if excess <= 1:
            return _plans(found)
        if step <= finest:
            raise TailwiseError(
                f"Rewards as large as {problem.largest_reward:.3g} leave too few digits to plan the others "
                "within the tolerance. If a penalty only forbids an action, leave that action out; or make it smaller."
            )
        # The gap is about proportional to the step; 40% more saves a last pass that only just misses.
        wanted = 1.4 * min(excess, 1e12)
        finer = wanted ** (1 / math.ceil(math.log(wanted, _MOST_REFINEMENT)))
        earlier, step = step, max(step / finer, finest, exact.step if exact else 0)
        backward = lay_out(problem, search, step, span)
        if (over := _load(backward, left)) > 1:
            del backward
            step *= over
            if step > earlier / _LEAST_REFINEMENT:
                return [  # no convex measure exceeds the mean
                    best_of(*plans, ceiling=greatest_mean if plans[0].objective.measure.convex else math.inf)
                    for plans in zip(*history, strict=True)
                ]
            backward = lay_out(problem, search, step, span)


def lay_out(problem: PlanningProblem, search: Search, step: float, span: Span | None = None) -> BackwardPass:
    """The pass of `search` on the multiples of `step`; by default, for all first budgets that may be best there."""
    rounded = Rounded(problem, Lattice(step, problem.discount))
    return search.lay_out(rounded, span or search.span(rounded.greedy, step))


def _first_span(problem: PlanningProblem, search: Search) -> tuple[Span, float]:
    """The span for the true rewards, and their greatest mean."""
    greedy = greedy_policy(problem, problem.discounted)
    return search.span(greedy, 1.0), greedy.mean


def _load(backward: BackwardPass, work: float) -> float:
    """How many times too large a pass is. A plan from data is only as fine as can be certified."""
    memory = backward.rounded.problem.allowed_memory
    return max(backward.plan_cost / work, backward.memory / memory, backward.certificate_load)


def _plans(found: list[Candidate]) -> list[Plan]:
    return [each.plan for each in found]
