"""Value iteration over (state, budget) on one lattice.

With V_H(s, b) = b₊, the least expected shortfall obeys V_h(s, b) = min_a Σ p · V_{h+1}(s′, b − r), and the best
CVaR at any τ is max_b { b − V_0(start, b)/τ }.

Most budgets need no work. Let the policy of greatest mean return between `least` and `greatest` from (h, s). At
b ≤ least it has no shortfall; at b ≥ greatest it has b − mean, which by Jensen's inequality none can beat. So it is
optimal, ties included, except in the window between the two; and of that, only the budgets that the
start can lead to matter.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tailwise.arrays import Bools, Floats, Ints
from tailwise.checks import check_discount, require_memory
from tailwise.compiled import THREAD_WORK, Cores
from tailwise.errors import TailwiseError, TooLargeError
from tailwise.progress import progress
from tailwise.risk import Objective, Worst
from tailwise.tabular.lattice import Frame, Lattice, finest_step
from tailwise.tabular.model import Model
from tailwise.tabular.planning.shortfall import LANES, lay_out, shortfall_steps
from tailwise.tabular.planning.windows import greedy_steps, window_steps
from tailwise.tabular.policy import NO_ACTION, Actions, Budget, Policy, WindowTable, action_type

# Updates of one (step, outcome, budget): about an hour on a laptop.
MAX_WORK = 2e13
_BYTES_PER_STEP_AND_STATE = 200
_FAR = 2**62
_ADVICE = "Shorten the horizon, or allow a coarser answer with a larger tolerance or eta."


@dataclass(frozen=True)
class Task:
    """What to plan for; the options are those of `plan`.

    An estimated model may pay more `rewards` than its own, and only its `observed` pairs tell of the true problem.
    """

    model: Model
    horizon: int
    rewards: Floats  # sorted
    observed: Bools | bool = True
    start_known: bool = True
    discount: float = 1.0
    per_start: bool = False
    eta: float | None = None
    tolerance: float = 1e-3

    def __post_init__(self) -> None:
        check_discount(self.discount)
        if not 0 < self.tolerance < 1:
            raise TailwiseError(f"The tolerance must be in (0, 1), not {self.tolerance!r}.")
        if self.eta is not None and not (finest := finest_step(self.rewards, self.horizon)) <= self.eta < np.inf:
            raise TailwiseError(
                f"eta must be a finite number from {finest:.1e} up for these rewards, not {self.eta!r}."
            )
        job = self.description
        size = _BYTES_PER_STEP_AND_STATE * (self.horizon + 1.0) * (len(self.model.states) + 1)
        require_memory(size, job, "Shorten the horizon.")
        check_work(self.horizon * len(self.model.reward) / self.model.layers * 10, job, "Shorten the horizon.")

    @property
    def description(self) -> str:
        return f"Planning {len(self.model.states):,} states over {self.horizon:,} steps"

    @property
    def estimated(self) -> bool:
        return self.observed is not True

    def discounted(self, h: int) -> Floats:
        return self.model.reward * self.discount**h

    def planned(self) -> tuple[Ints, Floats]:
        covered = (self.model.pair_keys[:, 0] < self.horizon) & self.observed
        return self.model.pair_keys[covered], self.model.reward_ranges[covered]

    def policy(self, table: WindowTable, lattice: Lattice, budgets: Ints, tau: float) -> Policy:
        return Policy(
            states=self.model.states,
            actions=self.model.actions,
            table=table,
            memory=Budget(lattice, budgets),
            horizon=self.horizon,
            discount=self.discount,
            objective=Objective(Worst(tau)),
            start=self.model.start,
            start_known=self.start_known,
            per_start=self.per_start,
            planned=self.planned,
        )


def check_work(work: float, job: str, advice: str) -> None:
    if work > MAX_WORK:
        raise TooLargeError(f"{job} needs about {work:.1e} updates, and the limit is {MAX_WORK:.0e}. {advice}")


def certificate_cost(widths: Ints, states: int, outcomes: float) -> tuple[float, float]:
    """The updates and bytes of one pass of a certificate, which covers all states over each step's budgets."""
    return float(widths.sum(dtype=float)) * (outcomes + states), 28.0 * states * float(widths.max())


def certificate_load(widths: Ints, states: int, outcomes: float) -> float:
    """`certificate_cost` as a share of what is practical: some seconds, and half a gigabyte."""
    work, memory = certificate_cost(widths, states, outcomes)
    return max(work / 2e10, memory / 5e8)


@dataclass(frozen=True)
class Greedy:
    """The policy of greatest mean, (H, S), and the `moments` of its return from each step on; see `greedy_steps`."""

    actions: Actions
    moments: Floats

    def budget_span(self, task: Task, taus: Sequence[float]) -> tuple[float, float]:
        """A range that holds every optimal first budget.

        This policy's CVaR is at least mean − σ√((1 − τ)/τ), which an optimal budget must reach; and by Jensen's
        inequality, none above mean + σ√(τ/(1 − τ)) can.
        """
        start = task.model.start
        starts = np.flatnonzero(start)
        mean, variance = self.moments[0, 0, starts], self.moments[3, 0, starts]
        if not task.per_start:
            whole = start[starts] @ mean
            mean, variance = whole, start[starts] @ (variance + (mean - whole) ** 2)
        low, high = min(taus), max(taus)
        margin = 1e-9 * abs(mean)
        below, above = (1.001 * np.sqrt(variance * odds) + margin for odds in ((1 - low) / low, high / (1 - high)))
        return float((mean - below).min()), float((mean + above).max())


def _stages(task: Task, work_per_step: float) -> list[tuple[int, int]]:
    """The steps, in ranges that are each one call of a kernel: long ones where steps are cheap and pay alike.

    A step that is worth sharing among threads is a range of its own, so they meet after it.
    """
    length = max(1, int(THREAD_WORK // (work_per_step + 1))) if task.discount == 1 else 1
    return [(first, min(first + length, task.horizon)) for first in range(0, task.horizon, length)]


def greedy_policy(task: Task, rewards_at: Callable[[int], Floats], actions: Actions | None = None) -> Greedy:
    """Find the policy of greatest mean; or, given its `actions`, only what they return."""
    model, count = task.model, len(task.model.states)
    if actions is None:
        actions = np.full((task.horizon, count), NO_ACTION, action_type(len(model.actions)))
    moments = np.zeros((4, task.horizon + 1, count + 1))
    rows = model.state_offsets, model.pair_action, model.pair_offsets, model.successor, model.probability
    with progress("Planning the mean", task.horizon) as advance:
        for first, end in reversed(_stages(task, len(model.reward) / model.layers)):
            greedy_steps(first, end, *rows, rewards_at(first), actions, moments)
            advance(end - first)
    return Greedy(actions, moments)


class BackwardPass:
    """One pass, for the first budgets in `span`; by default, all that can be optimal on this lattice for `taus`.

    Making it only lays out the windows, so its cost is known beforehand.
    """

    def __init__(
        self, task: Task, lattice: Lattice, taus: Sequence[float], span: tuple[float, float] | None = None
    ) -> None:
        self.task, self.lattice, self.taus = task, lattice, taus
        model, horizon, count = task.model, task.horizon, len(task.model.states)
        self._units = lru_cache(1)(lambda h: lattice.units(model.reward, h).astype(float))
        self._greedy = greedy = greedy_policy(task, self._units_at)
        starts = np.flatnonzero(model.start)
        low, high = greedy.budget_span(task, taus) if span is None else (end / lattice.step for end in span)
        # Below the least return the objective rises, and above the greatest it falls.
        least, greatest = greedy.moments[1, 0, starts].min(), greedy.moments[2, 0, starts].max()
        self.lowest = math.floor(min(max(low, least), greatest))
        self.highest = math.ceil(min(max(high, least), greatest))

        self._windows = windows = np.empty((2, horizon + 1, count + 1), np.int64)
        if task.estimated:
            # The true problem may lead anywhere, with any reward.
            firsts, widths = Frame(lattice, task.rewards, horizon).windows(self.lowest, self.highest)
            windows[0], windows[1] = firsts[:, None], (firsts + widths - 1)[:, None]
            self.certificate_load = certificate_load(widths, count, len(model.reward) / model.layers)
            self.widest = int(widths.max())
        else:
            self.certificate_load, self.widest = 0.0, 0
            windows[0], windows[1] = _FAR, -_FAR
            windows[0, 0, starts], windows[1, 0, starts] = self.lowest, self.highest
        self._work = np.empty((horizon, count))
        rows = model.state_offsets, model.pair_offsets, model.successor
        for first, end in _stages(task, len(model.reward) / model.layers):
            window_steps(
                first, end, *rows, self._units_at(first), greedy.moments, not task.estimated, windows, self._work
            )
        windows[:, horizon] = windows[:, :, count] = 0

        cells, budgets = windows[1].sum(axis=1, dtype=float), self.highest - self.lowest + 1
        self.widest = max(self.widest, int(windows[1].max()), budgets)
        self.work = float(self._work.sum()) + 20.0 * budgets
        self.memory = float(
            cells.sum() * greedy.actions.itemsize
            + 32 * (cells.max() + 2 * LANES * count)
            + budgets * (48 + 24 * task.per_start * len(starts))
        )

    def _units_at(self, h: int) -> Floats:
        return self._units(0 if self.task.discount == 1 else h)

    def check(self, scale: float = 1.0) -> None:
        """Refuse this pass, or one `scale` times as fine, if it is too large."""
        job = f"{self.task.description} with up to {scale * self.widest:,.0f} budgets"
        require_memory(self.memory * scale, job, _ADVICE)
        check_work(self.work * scale, job, _ADVICE)

    def run(self) -> WindowTable:
        self.check()
        task, model, greedy, windows = self.task, self.task.model, self._greedy, self._windows
        offsets, values = lay_out(windows[1])
        choices = np.empty(windows[1].sum(), greedy.actions.dtype)
        rows = model.state_offsets, model.pair_action, model.pair_offsets, model.successor, model.probability
        tables = greedy.moments[0], windows, offsets, values, choices
        with Cores() as cores, progress("Planning", task.horizon) as advance:
            for first, end in reversed(_stages(task, self._work.sum(axis=1).max())):
                cores.run(shortfall_steps, self._work[first], first, end, *rows, self._units_at(first), *tables)
                advance(end - first)
        self._start_values, self._starts_at = values[0], offsets[1, 0]
        return WindowTable(greedy.actions, windows[0, :-1, :-1].copy(), windows[1, :-1, :-1].copy(), choices)

    def from_starts(self, states: Ints, weights: Floats) -> tuple[Ints, Floats, Floats]:
        """After `run`: the first budgets worth trying from this start, and the shortfall and mean of each, in units."""
        best_mean, least, greatest, _ = self._greedy.moments[:, 0, states]
        lowest, highest = (int(min(max(end, self.lowest), self.highest)) for end in (least.min(), greatest.max()))
        budgets = np.arange(lowest, highest + 1)
        shortfall, mean = np.zeros(len(budgets)), np.full(len(budgets), weights @ best_mean)
        for state, weight, own_mean in zip(states, weights, best_mean, strict=True):
            mine, (first, width) = np.maximum(budgets - own_mean, 0), self._windows[:, 0, state]
            if width:
                stored, window = (
                    self._start_values[:, self._starts_at[state] :],
                    slice(first - lowest, first - lowest + width),
                )
                mine[window] = stored[0, :width]
                mean[window] += weight * stored[1, :width]
            shortfall += weight * mine
        return budgets, shortfall, mean
