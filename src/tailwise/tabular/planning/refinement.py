"""The choice of lattice: exact where that is practical, and otherwise ever finer until the bracket is narrow."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from tailwise.errors import TailwiseError
from tailwise.tabular.lattice import Lattice, finest_step
from tailwise.tabular.planning.backward import BackwardPass, Greedy, Rounded, greedy_policy
from tailwise.tabular.planning.problem import EFFORT_MEMORY, EFFORT_WORK, PlanningProblem
from tailwise.tabular.result import Plan

Span = tuple[float, float]

# A pass within these sizes takes no time worth saving.
_INSTANT_WORK, _INSTANT_MEMORY = 3e8, 5e7
# The first lattice gives a window about this many budgets, times the root of the horizon.
_FIRST_BUDGETS = 256
# Each lattice is at most this many times as fine as the last, and is worth a pass if at least the second.
_MOST_REFINEMENT, _LEAST_REFINEMENT = 16, 1.5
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
    def span(self, problem: PlanningProblem, greedy: Greedy, step: float) -> Span:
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


def refine(problem: PlanningProblem, search: Search) -> tuple[list[Plan], Rounded]:
    """The plans of `search`, and the lattice that they were made on.

    Each pass narrows the first budgets that the next, finer one must consider.
    """

    def lay_out(lattice: Lattice, span: Span | None = None) -> BackwardPass:
        rounded = Rounded(problem, lattice)
        return search.lay_out(rounded, span or search.span(problem, rounded.greedy, lattice.step))

    def finish(backward: BackwardPass) -> tuple[list[Plan], Rounded]:
        return [each.plan for each in search.run(backward)], backward.rounded

    def load(backward: BackwardPass, work: float) -> float:
        """How many times too large a pass is. A plan from data is only as fine as can be certified."""
        memory = EFFORT_MEMORY * max(problem.effort, 1)
        return max(backward.cost / work, backward.memory / memory, backward.certificate_load)

    if problem.eta is not None:
        return finish(lay_out(Lattice(problem.eta, problem.discount)))
    exact, finest, left = problem.exact, finest_step(problem.rewards, problem.horizon), EFFORT_WORK * problem.effort
    backward = lay_out(exact or Lattice(max(float(np.abs(problem.rewards).max()) / 2**30, finest), problem.discount))
    coarser = max(1, backward.widest / _FIRST_BUDGETS / math.sqrt(problem.horizon), load(backward, left))
    quick = backward.work <= _INSTANT_WORK and backward.memory <= _INSTANT_MEMORY
    if exact and load(backward, left) <= 1 and (quick or coarser < _MOST_REFINEMENT):
        return finish(backward)

    step = backward.rounded.lattice.step * coarser
    span = search.span(problem, greedy_policy(problem, problem.discounted), 1.0)
    backward = lay_out(Lattice(step, problem.discount), span)
    while True:
        found, work, cost = search.run(backward), backward.work, backward.cost
        so_far = [each.plan for each in found], backward.rounded
        span = max(span[0], min(each.span[0] for each in found)), min(span[1], max(each.span[1] for each in found))
        left = max(left - cost - 10 * problem.sweep_work, 1.0)
        if exact and load(backward := lay_out(exact, span), left) <= 1:
            return finish(backward)
        lenient = step <= finest or work > _INSTANT_WORK / _MOST_REFINEMENT
        excess = max(
            gap_ratio(each.plan.value, each.plan.bound, each.scale, problem.tolerance, lenient=lenient)
            for each in found
        )
        if excess <= 1:
            return so_far
        if step <= finest:
            raise TailwiseError(
                f"Rewards as large as {np.abs(problem.rewards).max():.3g} leave too few digits to plan the others "
                "within the tolerance. If a penalty only forbids an action, leave that action out; or make it smaller."
            )
        # The gap is about proportional to the step.
        wanted = 1.4 * min(excess, 1e12)
        finer = wanted ** (1 / math.ceil(math.log(wanted, _MOST_REFINEMENT)))
        earlier, step = step, max(step / finer, finest, exact.step if exact else 0)
        backward = lay_out(Lattice(step, problem.discount), span)
        if (over := load(backward, left)) > 1:
            step *= over
            if step > earlier / _LEAST_REFINEMENT:
                return so_far
            backward = lay_out(Lattice(step, problem.discount), span)
