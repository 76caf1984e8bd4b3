"""Tabular SRCPO (Kim et al. 2024): a softmax policy for each β of a grid, and a softmax sampler over that grid.

Inner problem. The natural gradient of a softmax table is the advantage, so a step adds a_t·(A_R − Σ λ_i·A_i) to the
logits, with a_t ∝ t^−0.6. The bounded multipliers are the least for which the sub-risks, linearised in the Fisher
metric, end just inside their limits. While a limit is far off they dwarf the reward's share, which leaves a
recovery step; a trust region bounds its length.

Outer problem. The sampler's natural gradient adds J_R − K·Σ (R_i^β − d_i)₊ to each β's logit, and a β that it has
given up is no longer trained. Where the grid cannot hold every β, or steps only approximate the spectrum, each β
later follows the quantiles of its own policy, which refines the steps until they touch the true spectrum.

Iterates hover about a binding limit, so the answer is the best one whose true risks keep the limits.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from tailwise.arrays import Floats
from tailwise.checks import require_memory
from tailwise.errors import TooLargeError
from tailwise.progress import progress
from tailwise.risk import discretise
from tailwise.tabular.constrained.augmented import CONSTANT, REWARD, Augmented, Axis

ITERATIONS = 300
MAX_WORK = 3e12
_LEVELS = 5  # of the step spectra that β is chosen for
_GRID, _GRID_WORK, _LEAST_GRID = 81, 1e8, 8  # the most values of β, fewer if a pass over them all takes more work
_THRESHOLDS = 12  # the totals tried for each threshold, where a β has several
_WARM_UP = 40  # iterations in which every β is trained
_REVIEWS = (0.05, 0.15, 0.35, 0.6, 0.8)  # as shares of the iterations
# In units where the reward's range and each limit are 1.
_FIRST_STEP, _STEP_DECAY = 200.0, 0.6  # a_t
_MAX_MULTIPLIER = 1e3
_PENALTY = 10.0  # K
_SAMPLER_STEP = 2e-3
_FIRST_RADIUS, _MAX_CHANGE = 4.0, 3.0  # the trust region: in the Fisher metric, and for any one logit
_MAX_MISS = 0.01  # of a linear prediction, as far as it counts toward the margin
_LEAST_CHANCE, _NEGLIGIBLE = 1e-15, 1e-9  # of an action: while training, and in the policy that is returned
_GIVEN_UP = 1e-5  # the sampler's chance below which a β is no longer trained


@dataclass(frozen=True, eq=False)
class History:
    """SRCPO's progress over T iterations, on a grid of B values of β.

    Attributes:
        betas: (B, thresholds) the grid, with the thresholds of all limits side by side.
        sampler: (T, B) the chance of each β.
        reward, risks: (T,) and (T, limits), averaged over the sampler.
        best: (T,) the reward of the best iterate so far that keeps the limits; −∞ before the first.
    """

    betas: Floats
    sampler: Floats
    reward: Floats
    risks: Floats
    best: Floats


@dataclass(eq=False)
class _Learner:
    """One β: its sub-risks as rows, its policy, and how far its last step missed the linear prediction."""

    rows: Floats
    policy: Floats
    predicted: Floats | None = None
    margin: Floats | float = 0.0


def srcpo(
    augmented: Augmented,
    bounds: Floats,
    iterations: int = ITERATIONS,
    review: Callable[[Floats], tuple[bool, Floats]] | None = None,
) -> tuple[Floats | None, History]:
    """The table of the best policy found within `bounds`, if any, and the history of the run.

    Where the graph's costs are rounded, `review` is shown the best policy a few times. It says whether that keeps
    the true limits, and gives the bounds on the graph to aim for from then on.
    """
    betas, rows, complete = _grid(augmented, bounds)
    passes = (len(bounds) + 6) * (2 * _WARM_UP * len(betas) + 2 * iterations)
    if passes * augmented.unrolled.work > MAX_WORK:
        raise TooLargeError("SRCPO would take more than about an hour on this problem. Use the method lp.")
    size = 8.0 * augmented.graph.table_starts[-1] * (len(betas) + 2 * len(bounds) + 5)
    require_memory(size, f"SRCPO's {len(betas)} policies", "Use the method lp.")
    stepper = _Stepper(augmented, bounds)
    uniform = augmented.normalised(augmented.new_table() + 1)
    learners = [_Learner(sub_risks, uniform.copy()) for sub_risks in rows]
    logits, scores, rewards = np.zeros((3, len(betas)))
    risks = np.zeros((len(betas), len(bounds)))
    best, best_reward, holder, records = None, -np.inf, 0, []
    active, confirmed = np.arange(len(betas)), -np.inf
    reviews = {round(share * iterations) for share in _REVIEWS}
    with progress("SRCPO", iterations, "iteration") as advance:
        for t in range(1, iterations + 1):
            for index in active:
                learner = learners[index]
                summary = stepper.summarise(learner.policy)
                rewards[index], risks[index] = summary[REWARD], augmented.risks(summary)
                if rewards[index] > best_reward and (risks[index] <= bounds + augmented.problem.slack).all():
                    best, best_reward, holder = learner.policy.copy(), rewards[index], int(index)
                if not complete and t > _WARM_UP // 2:
                    learner.rows = augmented.tangents(summary)
                violations = (learner.rows @ summary - bounds) / stepper.scales[1:]
                scores[index] = rewards[index] / stepper.scales[0] - _PENALTY * np.maximum(violations, 0).sum()
                stepper.step(learner, violations, t**-_STEP_DECAY)
            # Later scores say more about a β than those of its untrained policy, so the sampler's steps grow.
            logits += _SAMPLER_STEP * t**2 * scores
            chances = np.exp(logits - logits.max())
            chances /= chances.sum()
            if review is not None and t in reviews:
                kept, bounds = review(learners[int(np.argmax(logits))].policy.copy() if best is None else best)
                confirmed = max(confirmed, best_reward if kept else -np.inf)
                best, best_reward = None, -np.inf
                for learner in learners:
                    learner.predicted = None
            records.append((chances, chances @ rewards, chances @ risks, confirmed if review else best_reward))
            if t >= _WARM_UP:
                likeliest = np.argsort(-logits, kind="stable")[: max(3, len(betas) * _WARM_UP**2 // t**2)]
                active = np.union1d(likeliest[chances[likeliest] > _GIVEN_UP], [holder])
            advance(1)
    # A softmax never quite drops an action, which a limit with no room to spare requires.
    for index in active:
        policy = augmented.normalised(np.where(learners[index].policy > _NEGLIGIBLE, learners[index].policy, 0.0))
        summary = augmented.summarise(policy)
        if summary[REWARD] > best_reward and (augmented.risks(summary) <= bounds + augmented.problem.slack).all():
            best, best_reward = policy, summary[REWARD]
    return best, History(betas, *(np.array(column) for column in zip(*records, strict=True)))


class _Stepper:
    """Natural-gradient steps, with reward and sub-risks each measured on its own scale."""

    def __init__(self, augmented: Augmented, bounds: Floats) -> None:
        self._augmented, self._occupancy = augmented, augmented.new_table()
        self._identity = np.eye(len(bounds))
        self._advantages = np.empty((1 + len(bounds), len(self._occupancy)))
        span = sum(augmented.maximum(sign * augmented.reward_row) for sign in (1, -1))
        low, high = augmented.problem.extremes.T
        rooms = np.where(bounds > low, bounds - low, 1e-3 * (high - low))
        self.scales = np.array([scale if scale > 0 else 1.0 for scale in (span, *rooms)])

    def summarise(self, policy: Floats) -> Floats:
        self._occupancy[:] = 0.0
        return self._augmented.summarise(policy, self._occupancy)

    def step(self, learner: _Learner, violations: Floats, decay: float) -> None:
        """Improve the policy that was summarised last; `violations` are its scaled sub-risks less the limits."""
        augmented, advantages, size = self._augmented, self._advantages, _FIRST_STEP * decay
        augmented.advantages(augmented.reward_row / self.scales[0], learner.policy, advantages[0])
        for index in range(len(violations)):
            augmented.advantages(learner.rows[index] / self.scales[1 + index], learner.policy, advantages[1 + index])
        fisher = (advantages * self._occupancy) @ advantages.T
        if learner.predicted is not None:
            # Aim inside the limit by 1.5 times a moving average of how far the linear prediction was off.
            missed = np.minimum(np.abs(violations - learner.predicted), _MAX_MISS)
            learner.margin = 0.5 * learner.margin + 0.75 * missed
        excess = fisher[1:, 0] + (violations + learner.margin + 1e-9) / size
        ridge = 1e-9 * fisher[1:, 1:].trace() + 1e-30
        root = np.linalg.cholesky(fisher[1:, 1:] + ridge * self._identity)
        multipliers = nnls(root.T, np.linalg.solve(root, excess))[0]
        multipliers /= max(1.0, multipliers.max() / _MAX_MULTIPLIER)
        direction = size * np.concatenate(([1.0], -multipliers))
        direction /= max(1.0, math.sqrt(max(float(direction @ fisher @ direction), 0.0)) / (_FIRST_RADIUS * decay))
        learner.predicted = violations + fisher[1:] @ direction
        change = direction @ advantages
        learner.policy *= np.exp(change.clip(-_MAX_CHANGE, _MAX_CHANGE, out=change), out=change)
        np.maximum(learner.policy, _LEAST_CHANCE, out=learner.policy)
        augmented.normalised(learner.policy)


def _grid(augmented: Augmented, bounds: Floats) -> tuple[Floats, Floats, bool]:
    """The values of β, their sub-risks as (B, limits, summary) rows, and whether they are all that there are."""
    choices = [_candidates(axis, bound, augmented.size) for axis, bound in zip(augmented.axes, bounds, strict=True)]
    room = float(np.clip(_GRID_WORK / augmented.unrolled.work, _LEAST_GRID, _GRID))
    picked: list[list[int]] = [[] for _ in choices]
    for done, index in enumerate(sorted(range(len(choices)), key=lambda index: len(choices[index][0]))):
        available = len(choices[index][0])
        count = min(available, max(1, int(room ** (1 / (len(choices) - done)) + 1e-9)))
        picked[index] = np.unique(np.linspace(0, available - 1, count).round().astype(np.int64)).tolist()
        room /= count
    grid = [list(zip(choices, point, strict=True)) for point in itertools.product(*picked)]
    return (
        np.array([np.concatenate([betas[at] for (betas, _, _), at in point]) for point in grid]),
        np.array([[rows[at] for (_, rows, _), at in point] for point in grid]),
        all(whole and len(kept) == len(betas) for (betas, _, whole), kept in zip(choices, picked, strict=True)),
    )


def _candidates(axis: Axis, bound: float, size: int) -> tuple[Floats, Floats, bool]:
    """One limit's values of β among the totals that can occur, their rows, and whether none is left out."""
    steps, lowest = discretise(axis.spectrum, _LEVELS).steps, axis.values[0]
    count = len(steps.breaks)
    # A β is of no use if it breaks the bound even when the cost is always at its lowest.
    reach = (bound - lowest) / steps.tail_weight(1 - steps.breaks[-1]) if count else 0.0
    useful = axis.values[: max(1, np.searchsorted(axis.values - lowest, reach * (1 + 1e-9), side="right"))]
    tried = np.linspace(0, len(useful) - 1, _GRID if count <= 1 else _THRESHOLDS)
    values = np.unique(useful[tried.round().astype(np.int64)])
    betas = np.array(list(itertools.combinations_with_replacement(values, count)))
    least = steps.g(lowest, betas) + steps.offset(betas)
    keep = least <= max(bound + 1e-9 * abs(bound), least.min())
    rows = np.zeros((np.count_nonzero(keep), size))
    rows[:, CONSTANT], rows[:, axis.cells.stop] = least[keep], axis.excess_weight
    rows[:, axis.cells] = axis.widths * steps.slope(axis.values[:-1], betas[keep][:, None])
    return betas[keep], rows, steps == axis.spectrum and len(values) == len(useful)
