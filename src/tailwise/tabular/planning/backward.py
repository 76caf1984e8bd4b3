"""Value iteration over (state, budget) on one lattice.

With V_H(s, b) = b₊, the least expected shortfall obeys V_h(s, b) = min_a Σ p · V_{h+1}(s′, b − r), and the best
CVaR at any τ is max_b { b − V_0(start, b)/τ }.

Most budgets need no work. Let the policy of greatest mean return between `least` and `greatest` from (h, s). At
b ≤ least it has no shortfall; at b ≥ greatest it has b − mean, which by Jensen's inequality none can beat. So it is
optimal, ties included, except in the window between the two; and of that, only budgets that can be left after h
rewards matter.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tailwise.arrays import Bools, Floats, Ints, offsets_of
from tailwise.compiled import Cores
from tailwise.errors import TailwiseError, TooLargeError
from tailwise.limits import require_memory
from tailwise.progress import progress
from tailwise.tabular.lattice import Lattice, finest_step
from tailwise.tabular.model import Model
from tailwise.tabular.planning.kernels import greedy_step, shortfall_step
from tailwise.tabular.policy import NO_ACTION, Actions, DecisionTable, action_type

# Updates of one (step, outcome, budget): about an hour on a laptop.
MAX_WORK = 2e13
_BYTES_PER_STEP_AND_STATE = 80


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
        if not 0 < self.discount <= 1:
            raise TailwiseError(f"The discount must be in (0, 1], not {self.discount!r}.")
        if not 0 < self.tolerance < 1:
            raise TailwiseError(f"The tolerance must be in (0, 1), not {self.tolerance!r}.")
        if self.eta is not None and not (finest := finest_step(self.rewards, self.horizon)) <= self.eta < np.inf:
            raise TailwiseError(
                f"eta must be a finite number from {finest:.1e} up for these rewards, not {self.eta!r}."
            )
        job = f"Planning {len(self.model.states):,} states over {self.horizon:,} steps"
        size = _BYTES_PER_STEP_AND_STATE * (self.horizon + 1.0) * (len(self.model.states) + 1)
        require_memory(size, job, "Shorten the horizon.")
        check_work(self.horizon * len(self.model.reward) / self.model.layers * 10, job, "Shorten the horizon.")

    def discounted(self, h: int) -> Floats:
        return self.model.reward * self.discount**h

    def table(self, lattice: Lattice, greedy: Actions, first: Ints, width: Ints, choices: Actions) -> DecisionTable:
        model, covered = self.model, (self.model.pair_keys[:, 0] < self.horizon) & self.observed
        planned = model.pair_keys[covered], model.reward_ranges[covered]
        about = model.states, model.actions, lattice, self.start_known, model.start
        return DecisionTable(*about, greedy, first, width, choices, *planned)


def check_work(work: float, job: str, advice: str) -> None:
    if work > MAX_WORK:
        raise TooLargeError(f"{job} needs about {work:.1e} updates, and the limit is {MAX_WORK:.0e}. {advice}")


@dataclass(frozen=True)
class Greedy:
    """The policy of greatest mean, (H, S), and the mean and range of its return from each step on, (H + 1, S + 1)."""

    actions: Actions
    mean: Floats
    least: Floats
    greatest: Floats


def greedy_policy(task: Task, rewards_at: Callable[[int], Floats | Ints], actions: Actions | None = None) -> Greedy:
    """Find the policy of greatest mean; or, given its `actions`, only what they return."""
    model, count = task.model, len(task.model.states)
    if actions is None:
        actions = np.full((task.horizon, count), NO_ACTION, action_type(len(model.actions)))
    mean, least, greatest = np.zeros((3, task.horizon + 1, count + 1))
    rows = model.pair_action, model.pair_offsets, model.successor, model.probability
    with progress("Planning the mean", task.horizon) as advance:
        for h in reversed(range(task.horizon)):
            greedy_step(h, model.offsets_at(h), *rows, np.asarray(rewards_at(h), float), actions, mean, least, greatest)
            advance(1)
    return Greedy(actions, mean, least, greatest)


class BackwardPass:
    """One pass for first budgets in `span`. Making it only lays out the windows, so its cost is known beforehand."""

    def __init__(self, task: Task, lattice: Lattice, span: tuple[float, float] = (-np.inf, np.inf)) -> None:
        self.task, self.lattice = task, lattice
        model, horizon = task.model, task.horizon
        self._units = lattice.units_by_step(model.reward)
        self.greedy = greedy = greedy_policy(task, self._units)
        starts = np.flatnonzero(model.start)
        # Below these first budgets the objective rises, and above them it falls.
        lowest, highest = greedy.least[0, starts].min(), greedy.greatest[0, starts].max()
        self.lowest = int(np.clip(np.floor(span[0] / lattice.step), lowest, highest))
        self.highest = int(np.clip(np.ceil(span[1] / lattice.step), lowest, highest))

        least_paid, most_paid = (offsets_of(lattice.units(task.rewards[[end]], np.arange(horizon))) for end in (0, -1))
        first = np.maximum(greedy.least + 1, (self.lowest - most_paid)[:, None])
        end = np.minimum(greedy.greatest, (self.highest + 1 - least_paid)[:, None])
        self.width = np.maximum(end - first, 0).astype(np.int64)
        self.first = np.where(self.width > 0, first, greedy.greatest).astype(np.int64)

        outcomes = np.diff(model.pair_offsets[model.state_offsets]).reshape(model.layers, -1)[:horizon]
        self._work = self.width[:-1, :-1] * outcomes.astype(float)
        cells = self.width.sum(axis=1, dtype=float)
        budgets = self.highest - self.lowest + 1
        self.work = float(self._work.sum()) + 20.0 * budgets
        self.memory = float(cells.sum() * greedy.actions.itemsize + 32 * cells.max() + 48 * budgets)

    def check(self, advice: str, scale: float = 1.0) -> None:
        """Refuse this pass, or one `scale` times as fine, if it is too large."""
        job = (
            f"Planning {len(self.task.model.states):,} states over {self.task.horizon:,} steps with up to "
            f"{scale * max(self.width.max(), self.highest - self.lowest):,.0f} budgets"
        )
        require_memory(self.memory * scale, job, advice)
        check_work(self.work * scale, job, advice)

    def run(self, advice: str) -> DecisionTable:
        self.check(advice)
        model, greedy = self.task.model, self.greedy
        offsets = offsets_of(self.width[:, :-1].ravel())
        self._starts_at = offsets[: len(model.states)]
        choices = np.zeros(offsets[-1], greedy.actions.dtype)
        later, now = np.zeros((2, 2, self.width.sum(axis=1).max()))
        rows = model.pair_action, model.pair_offsets, model.successor, model.probability
        windows = greedy.mean, self.first, self.width, offsets
        with Cores() as cores, progress("Planning", self.task.horizon) as advance:
            for h in reversed(range(self.task.horizon)):
                step = h, model.offsets_at(h), *rows, self._units(h)
                cores.run(shortfall_step, self._work[h], *step, *windows, later, now, choices)
                later, now = now, later
                advance(1)
        self._start_values = later
        first, width = (np.ascontiguousarray(array[:-1, :-1]) for array in (self.first, self.width))
        return self.task.table(self.lattice, greedy.actions, first, width, choices)

    def from_starts(self, states: Ints, weights: Floats) -> tuple[Ints, Floats, Floats]:
        """After `run`: the first budgets worth trying from this start, and the shortfall and mean of each, in units."""
        greedy = self.greedy
        ends = np.clip([greedy.least[0, states].min(), greedy.greatest[0, states].max()], self.lowest, self.highest)
        budgets = np.arange(int(ends[0]), int(ends[1]) + 1)
        shortfall, mean = np.zeros(len(budgets)), np.full(len(budgets), weights @ greedy.mean[0, states])
        for state, weight in zip(states, weights, strict=True):
            mine = np.maximum(budgets - greedy.mean[0, state], 0)
            window = slice(self.first[0, state] - budgets[0], self.first[0, state] - budgets[0] + self.width[0, state])
            if self.width[0, state]:
                stored = self._start_values[:, self._starts_at[state] :][:, : self.width[0, state]]
                mine[window] = stored[0]
                mean[window] += weight * stored[1]
            shortfall += weight * mine
        return budgets, shortfall, mean
