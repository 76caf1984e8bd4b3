"""Entropic risk, and EVaR.

An exponential utility needs no budget, because what has been earned only scales it. So with any rewards and discount,

    V_h(s) = max_a −log Σ p · exp(−θ · (r + V_{h+1}(s′))) / θ

is exact, and its policy has no memory. EVaR is the best of these over θ, less a price (Hau, Petrik and Ghavamzadeh,
2023); `plan_evar` searches over θ with any solver of entropic risk.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tailwise.arrays import Floats
from tailwise.compiled import Cores, kernel
from tailwise.progress import progress
from tailwise.risk import Entropic, EVaR
from tailwise.tabular.planning.backward import without_windows
from tailwise.tabular.planning.problem import PlanningProblem
from tailwise.tabular.planning.refinement import gap_ratio
from tailwise.tabular.planning.windows import Rows, rows_of
from tailwise.tabular.policy import NO_ACTION, NO_MEMORY, Actions, action_type
from tailwise.tabular.result import Plan

# Values this close, relatively, differ by rounding alone and count as tied.
_TIE = 1e-13
# A sum of ready-made exponentials is worked out afresh if it underflows, or if its value is what is left of terms
# this many times as large.
_LEAST_SUM, _MOST_CANCELLED = 1e-280, 300
# Up to this many solves, even a value near zero is bracketed to a share of itself.
_FEW_SOLVES = 50


@kernel
def _entropic_step(
    first_state: int,
    end_state: int,
    rows: Rows,
    reward: Floats,
    weight: Floats,
    theta: float,
    shift: float,
    later: Floats,
    now: Floats,
    actions: Actions,
) -> None:
    """One step back. The rows of `later` and `now`, (S + 1, 3), hold the value, the mean, and a factor.

    An outcome's `weight` times its successor's factor is p · exp(−θ · (r + V − `shift`)), which saves an exponential
    for each outcome. Ties go to the greater mean.
    """
    state_offsets, pair_action, pair_offsets, successor, probability = rows
    for state in range(first_state, end_state):
        best, best_mean = -np.inf, -np.inf
        for pair in range(state_offsets[state], state_offsets[state + 1]):
            outcomes = range(np.uint64(pair_offsets[pair]), np.uint64(pair_offsets[pair + 1]))
            total = mean = 0.0
            for o in outcomes:
                target = np.uint64(successor[o])
                total += weight[o] * later[target, 2]
                mean += probability[o] * (reward[o] + later[target, 1])
            value = shift - math.log(total) / theta
            if not (total > _LEAST_SUM and abs(shift) + 1 / theta < _MOST_CANCELLED * (abs(value) + abs(mean))):
                least, total, below_one = np.inf, 0.0, 0.0
                for o in outcomes:
                    least = min(least, reward[o] + later[successor[o], 0])
                for o in outcomes:
                    exponent = -theta * (reward[o] + later[successor[o], 0] - least)
                    total += probability[o] * math.exp(exponent)
                    below_one += probability[o] * math.expm1(exponent)
                value = least - (math.log1p(below_one) if below_one > -0.5 else math.log(total)) / theta
            margin = _TIE * (abs(value) + abs(mean))
            if value - margin > best or (value + margin >= best and mean - margin > best_mean):
                best, best_mean, actions[state] = value, mean, pair_action[pair]
        now[state, 0], now[state, 1] = (best, best_mean) if best > -np.inf else (0.0, 0.0)


def plan_entropic(problem: PlanningProblem, theta: float) -> Plan:
    model, count = problem.model, len(problem.model.states)
    actions = np.full((problem.horizon, count), NO_ACTION, action_type(len(model.actions)))
    later, now = np.zeros((2, count + 1, 3))
    reward, weight = np.empty((2, len(model.reward)))
    with Cores() as cores, progress("Planning", problem.horizon) as advance, np.errstate(over="ignore"):
        for h in reversed(range(problem.horizon)):
            rows = model.offsets_at(h), *rows_of(model)[1:]
            if h == problem.horizon - 1 or problem.discount < 1 or model.layers > 1:
                ends = model.pair_offsets[rows[0]]
                own, work = slice(ends[0], ends[-1]), 10.0 * np.diff(ends)
                reward[own] = model.reward[own] * problem.discount**h
                least_reward = reward[own].min(initial=0)
                weight[own] = model.probability[own] * np.exp(theta * (least_reward - reward[own]))
            least = later[:, 0].min()
            later[:, 2] = np.exp(theta * (least - later[:, 0]))
            paid = reward, weight, theta, least + least_reward
            cores.run(_entropic_step, work, rows, *paid, later, now, actions[h])
            later, now = now, later
            advance(1)
    measure, chances = Entropic(theta), problem.start[1]
    values, means, _ = later[problem.starts].T
    value = chances @ values if problem.per_start else measure.lower_risk(values, chances)
    policy = problem.policy(measure, without_windows(actions), NO_MEMORY)
    return problem.plan(policy, value, value, chances @ means)


def plan_evar(
    entropic: Callable[[float], Plan], measure: EVaR, greatest_mean: float, scale: float, tolerance: float, solves: int
) -> Plan:
    """Maximise EVaR with at most about this many `solves` of `entropic`. `scale` is a rough size of the return's risk.

    With t = 1/θ and E(t) the best entropic risk, the optimum is the supremum of E(t) − price · t. E rises with t, up
    to the greatest mean; so between two values of t, nothing beats E at the greater less the price at the smaller.
    """
    price = -math.log1p(-measure.level)
    ceilings, scores = {math.inf: greatest_mean}, {}  # by t: no entropic risk is greater; what its plan is sure of
    best: Plan | None = None

    def score(t: float) -> float:
        nonlocal best
        plan = entropic(1 / t)
        ceilings[t], scores[t] = plan.bound, plan.value - price * t
        if best is None or scores[t] > best.value:
            best = replace(plan, value=scores[t])
        return scores[t]

    def weakest() -> tuple[float, float, float]:
        """The greatest bound on any interval of t, and that interval."""
        return max(
            (ceilings[high] - price * low, low, high) for low, high in itertools.pairwise([0, *sorted(ceilings)])
        )

    score(scale / math.sqrt(2 * price))  # the best t for a normal return
    assert best is not None
    while len(scores) < solves:
        bound, low, high = weakest()
        size, lenient = greatest_mean - best.value, len(scores) > _FEW_SOLVES
        if best.value > -math.inf and gap_ratio(best.value, bound, size, tolerance, lenient=lenient) <= 1:
            break
        if high - low <= 1e-12 * max(low, scale):
            break
        # Bisect log t; an interval that is open at one end is widened by a fixed factor.
        score(4 * low if high == math.inf else math.sqrt(low * high) or high / 8)

    # The bracket is proved. What is left is to find the top of the hill, for the sake of the value's last digits.
    tried = sorted(scores)
    at = tried.index(max(scores, key=scores.__getitem__))
    if at == 0:
        score(tried[0] * 1e-14)  # the supremum may be the worst case, which no finite θ reaches
    elif at < len(tried) - 1 and len(scores) < solves:
        (t0, t1, t2), (f0, f1, f2) = tried[at - 1 : at + 2], (scores[t] for t in tried[at - 1 : at + 2])
        left, right = (t1 - t0) * (f1 - f2), (t2 - t1) * (f1 - f0)
        if 0 < left + right < math.inf:
            score(t1 + ((t2 - t1) * right - (t1 - t0) * left) / (2 * (left + right)))
    bound = weakest()[0]
    return replace(best, bound=bound if bound - best.value > 1e-12 * scale else best.value)
