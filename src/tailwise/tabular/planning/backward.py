"""Value iteration over (state, budget) on one lattice, for any loss ℓ of the budget left at the end.

With V_H(s, b) = ℓ(b), the least expected loss obeys V_h(s, b) = min_a Σ p · V_{h+1}(s′, b − r).

Most budgets need no work. Let the policy of greatest mean return between `least` and `greatest` from (h, s). At
b ≤ least it has no loss. At b ≥ greatest + reach its loss is linear in the return, and if ℓ is convex, Jensen's
inequality says that none can beat it; if ℓ rises to a constant, that holds above the greatest return of any policy.
So it is optimal, ties included, except in the window between the two; and of that, only the budgets that the start
can lead to matter.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.checks import require_memory
from tailwise.compiled import Cores
from tailwise.progress import progress
from tailwise.risk import Measure
from tailwise.tabular.lattice import Frame, Lattice
from tailwise.tabular.planning.backup import LANES, lay_out, loss_steps
from tailwise.tabular.planning.loss import Loss
from tailwise.tabular.planning.problem import PlanningProblem, certificate_load, check_work
from tailwise.tabular.planning.windows import best_case_steps, greedy_steps, rows_of, window_steps
from tailwise.tabular.policy import NO_ACTION, Actions, Budget, Policy, WindowTable, action_type

_FAR = 2**62
# In updates: what a byte of fresh memory costs, and what following a policy costs for each of its cells.
_BYTE_WORK, _FOLLOWING_WORK = 4, 60
_ADVICE = "Shorten the horizon, or allow a coarser answer with a larger tolerance or eta."


@dataclass(frozen=True)
class Greedy:
    """The policy of greatest mean, (H, S), and the `moments` of its return from each step on; see `greedy_steps`."""

    problem: PlanningProblem
    actions: Actions
    moments: Floats

    @property
    def mean(self) -> float:
        """The mean of the whole return."""
        return float(self.moments[0, 0, self.problem.starts] @ self.problem.start[1])

    def by_start(self) -> list[tuple[float, float]]:
        """The mean and standard deviation of the return, for each group of starts that is judged apart."""
        starts, chances = self.problem.start
        mean, variance = self.moments[::3, 0, starts]
        if self.problem.per_start or len(starts) == 1:
            return list(zip(mean.tolist(), np.sqrt(variance).tolist(), strict=True))
        whole = float(chances @ mean)
        return [(whole, math.sqrt(chances @ (variance + (mean - whole) ** 2)))]


def greedy_policy(
    problem: PlanningProblem, rewards_at: Callable[[int], Floats], actions: Actions | None = None
) -> Greedy:
    """Find the policy of greatest mean; or, given its `actions`, only what they return."""
    model, count = problem.model, len(problem.model.states)
    if actions is None:
        actions = np.full((problem.horizon, count), NO_ACTION, action_type(len(model.actions)))
    moments = np.zeros((4, problem.horizon + 1, count + 1))
    with progress("Planning the mean", problem.horizon) as advance:
        for first, end in reversed(problem.stages()):
            greedy_steps((first, end), rows_of(model), rewards_at(first), actions, moments)
            advance(end - first)
    return Greedy(problem, actions, moments)


def best_case(problem: PlanningProblem, rewards_at: Callable[[int], Floats]) -> Floats:
    """The greatest return that any policy can have by luck, from each step and state on: (H + 1, S + 1)."""
    model = problem.model
    best = np.zeros((problem.horizon + 1, len(model.states) + 1))
    for first, end in reversed(problem.stages()):
        best_case_steps((first, end), rows_of(model), rewards_at(first), best)
    return best


def without_windows(actions: Actions) -> WindowTable:
    """The table of a policy that acts on the step and state alone."""
    none = np.zeros(actions.shape, np.int64)
    return WindowTable(actions, none, none, np.zeros(0, actions.dtype))


class Rounded:
    """A problem with its rewards rounded up to a lattice. It holds what all passes on that lattice share."""

    def __init__(self, problem: PlanningProblem, lattice: Lattice) -> None:
        self.problem, self.lattice, self.exact = problem, lattice, lattice == problem.exact
        self._units = -1, np.empty(0)  # the step that was last asked for, and its rewards
        self.greedy = greedy_policy(problem, self.units_at)

    def units_at(self, h: int) -> Floats:
        if self._units[0] != (h := 0 if self.problem.discount == 1 else h):
            self._units = h, self.lattice.units(self.problem.model.reward, h).astype(float)
        return self._units[1]

    @cached_property
    def slack(self) -> float:
        """The most by which a true return can exceed its rounded one: a reward next to the lattice snaps to it."""
        return 0.0 if self.exact else self.lattice.snapping_loss(self.problem.rewards, self.problem.horizon)

    @cached_property
    def best_case(self) -> Floats:
        return best_case(self.problem, self.units_at)

    def extremes(self, loss: Loss) -> tuple[Floats, Floats]:
        """The `least` and `greatest` that the windows for this loss lie between, each (H + 1, S + 1)."""
        return self.greedy.moments[1], self.greedy.moments[2] if loss.slope else self.best_case

    def budget_range(self, loss: Loss, starts: Ints) -> tuple[float, float]:
        """The first budgets that the windows of `starts` lie between. None beyond them is best."""
        least, greatest = (end[0][starts].tolist() for end in self.extremes(loss))
        return min(least), max(greatest) + loss.reach

    def budgets_within(self, span: tuple[float, float], loss: Loss) -> tuple[int, int]:
        """The first budgets that cover a `span` of returns, within the `budget_range`."""
        bottom, top = self.budget_range(loss, self.problem.starts)
        low, high = (min(max(end / self.lattice.step, bottom), top) for end in span)
        return math.floor(low), math.ceil(high)

    def policy(self, measure: Measure, table: WindowTable, first_budgets: Ints | int) -> Policy:
        budgets = np.full(len(self.problem.model.states), first_budgets, np.int64)
        return self.problem.policy(measure, table, Budget(self.lattice, budgets))


class BackwardPass:
    """One pass, for the first budgets from `lowest` to `highest`.

    Making it only lays out the windows, so its `work`, `memory` and whole `cost` are known before it is run.
    """

    def __init__(self, rounded: Rounded, loss: Loss, lowest: int, highest: int) -> None:
        self.rounded, self.loss, self.lowest, self.highest = rounded, loss, lowest, highest
        problem = rounded.problem
        model, horizon, count = problem.model, problem.horizon, len(problem.model.states)
        self._windows = windows = np.empty((2, horizon + 1, count + 1), np.int64)
        if problem.estimated:
            # The true problem may lead anywhere, with any reward.
            firsts, widths = Frame(rounded.lattice, problem.rewards, horizon).windows(lowest, highest)
            windows[0], windows[1] = firsts[:, None], (firsts + widths - 1 + loss.reach)[:, None]
            self.certificate_load = certificate_load(widths, count, problem.outcomes)
            self.widest = int(widths.max())
        else:
            self.certificate_load, self.widest = 0.0, 0
            windows[0], windows[1] = _FAR, -_FAR
            windows[0, 0][problem.starts], windows[1, 0][problem.starts] = lowest, highest
        self._work = np.empty((horizon, count))
        least, greatest = rounded.extremes(loss)
        reach, follow = loss.reach, not problem.estimated
        for stage in problem.stages():
            units = rounded.units_at(stage[0])
            window_steps(stage, rows_of(model), units, least, greatest, reach, follow, windows, self._work)
        windows[0, horizon] = windows[0, :, count] = 0
        windows[1, horizon] = windows[1, :, count] = loss.reach

        cells, budgets = windows[1, :-1, :-1].sum(axis=1, dtype=float).tolist(), highest - lowest + 1
        self._cells = int(sum(cells))
        self.widest = max(self.widest, int(windows[1].max()), budgets)
        work = self._work.sum(axis=1).tolist()
        self.work, self._most_work = sum(work) + 20.0 * budgets, max(work)
        # In bytes: the policy, two steps' values (and off the exact lattice, its evaluation), and the starts' results.
        self.memory = float(
            self._cells * rounded.greedy.actions.itemsize
            + (32 if rounded.exact else 96) * (max(cells) + loss.reach)
            + budgets * (48 + 24 * problem.per_start * len(problem.starts))
        )
        # Where a state has few outcomes, filling the memory takes longer than the updates.
        self.cost = self.work + _BYTE_WORK * self.memory
        # Off an exact lattice, a plan's policy must also be followed forward under the true rewards.
        self.plan_cost = self.cost + (0 if rounded.exact else _FOLLOWING_WORK * self._cells)

    def run(self) -> WindowTable:
        rounded, problem, loss, windows = self.rounded, self.rounded.problem, self.loss, self._windows
        model, greedy = problem.model, rounded.greedy
        job = f"{problem.description} with up to {self.widest:,} budgets"
        require_memory(self.memory + 64.0 * LANES * len(model.states), job, _ADVICE)
        check_work(self.work, job, _ADVICE)
        offsets, values = lay_out(windows[1], loss)
        choices = np.empty(self._cells, greedy.actions.dtype)
        line = loss.slope, loss.intercept, loss.mean_weight
        tables = line, greedy.moments[0], windows, offsets, values, choices
        with Cores() as cores, progress("Planning", problem.horizon) as advance:
            for first, end in reversed(problem.stages(self._most_work)):
                cores.run(loss_steps, self._work[first], (first, end), rows_of(model), rounded.units_at(first), *tables)
                advance(end - first)
        places = ((state, offsets[1, 0, state], windows[1, 0, state]) for state in problem.starts.tolist())
        self._start_values = {state: values[0, :, at : at + width].copy() for state, at, width in places}
        first_budgets, widths = windows[0, :-1, :-1].copy(), windows[1, :-1, :-1].copy()
        return WindowTable(greedy.actions, first_budgets, widths, choices)

    def from_starts(self, states: Ints, weights: Floats, *, trim: bool = False) -> "FirstBudgets":
        """After `run`: what each first budget gives from this start. `trim` drops those beyond its windows."""
        best_mean, lowest, highest = self.rounded.greedy.moments[0, 0][states], self.lowest, self.highest
        least = self.rounded.greedy.moments[1, 0][states]
        if trim:
            ends = self.rounded.budget_range(self.loss, states)
            lowest, highest = (int(min(max(end, self.lowest), self.highest)) for end in ends)
        budgets = np.arange(lowest, highest + 1)
        loss, gain = np.zeros(len(budgets)), np.zeros(len(budgets))
        for at, (state, weight) in enumerate(zip(states.tolist(), weights.tolist(), strict=True)):
            mine = (self.loss.intercept + self.loss.slope * (budgets - best_mean[at])) * (budgets > least[at])
            first, width = self._windows[:, 0, state].tolist()
            low, high = max(first, lowest), min(first + width, highest + 1)
            if low < high:
                stored = self._start_values[state][:, low - first : high - first]
                mine[low - lowest : high - lowest] = stored[0]
                gain[low - lowest : high - lowest] += weight * stored[1]
            loss += weight * mine
        return FirstBudgets(budgets, loss, gain, float(weights @ best_mean))


@dataclass(frozen=True)
class FirstBudgets:
    """The outcome of a pass for each first budget, in the lattice's units."""

    budgets: Ints
    regret: Floats  # the least expected loss, plus the loss's `mean_weight` times the mean that is given up
    gain: Floats  # the mean of the policy that reaches it, less the greatest mean
    greatest_mean: float

    @property
    def means(self) -> Floats:
        return self.greatest_mean + self.gain
