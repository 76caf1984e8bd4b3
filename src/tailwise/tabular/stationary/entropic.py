"""Entropic risk until the end: V(s) = max_a −log Σ p · exp(−θ · (r + V(s′))) / θ, whose policy needs no memory.

The mean is never below the entropic risk, so iterating from it gives a bound that falls. If losses can pile up faster
than long episodes grow rare, it falls for ever.
"""

import math

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.compiled import kernel
from tailwise.errors import TailwiseError
from tailwise.risk import Entropic
from tailwise.tabular.stationary import graphs
from tailwise.tabular.stationary.process import Rows
from tailwise.tabular.stationary.reduction import Reduction

_SETTLED = 1e-13
# An exponential takes as long as this many plain updates.
_EXPONENTIAL = 4
# Close to the θ at which the risk becomes infinite, settling takes longer than this many episodes' worth of sweeps.
_PATIENCE = 500


@kernel
def _sweep(rows: Rows, theta: float, greedy: Ints, sweeps: int, values: Floats, chosen: Ints) -> Floats:
    """Gauss–Seidel sweeps in place. Gives how far each value fell in the last one. Ties go to the `greedy` pair."""
    state_offsets, pair_offsets, successor, probability, reward = rows
    fall = np.zeros(len(greedy))
    for _ in range(sweeps):
        for state in range(len(greedy)):
            best = -np.inf
            for turn in range(state_offsets[state], state_offsets[state + 1]):
                pair = greedy[state] if turn == state_offsets[state] else turn - (turn <= greedy[state])
                least, mean, below_one, total = np.inf, 0.0, 0.0, 0.0
                for o in range(pair_offsets[pair], pair_offsets[pair + 1]):
                    least = min(least, reward[o] + values[successor[o]])
                    mean += probability[o] * (reward[o] + values[successor[o]])
                if mean <= best:
                    continue
                for o in range(pair_offsets[pair], pair_offsets[pair + 1]):
                    exponent = theta * (least - reward[o] - values[successor[o]])
                    term = math.expm1(exponent) if exponent > -1 else math.exp(exponent)
                    below_one += probability[o] * (term - (exponent <= -1))
                    total += probability[o] * (term + (exponent > -1))
                value = least - (math.log1p(below_one) if below_one > -0.5 else math.log(total)) / theta
                if value - _SETTLED * abs(value) > best:
                    best, chosen[state] = value, pair
            fall[state], values[state] = values[state] - best, best
    return fall


def best_entropic(reduction: Reduction, roots: Ints, theta: float, work: float) -> tuple[Floats, Ints, bool, float]:
    """A bound from each state, a pair for each, whether they attain it from `roots`, and the work done."""
    process, values, chosen = reduction.process, np.append(reduction.mean, 0.0), reduction.greedy.copy()
    per_sweep = _EXPONENTIAL * len(process.reward) + 30
    most = min(work / per_sweep, _PATIENCE * (reduction.steps[roots].max() + 10))
    made, settled = 0, False
    while not settled and (not made or made < most):
        # Whether it has settled is checked ever less often, since that takes two searches of the graph.
        sweeps = 8 + made // 3
        fall, made = _sweep(process.rows, theta, reduction.greedy, sweeps, values, chosen), made + sweeps
        # States that the policy avoids may fall for ever, and do no harm.
        taken = process.marked(chosen)
        reached = process.reached(roots, taken)
        settled = bool((fall <= _SETTLED * (np.abs(values[:-1]) + reduction.spread))[reached].all())
        settled = settled and bool((process.leading_to(np.array([process.count]), taken)[1][:-1][reached] >= 0).all())
    return values[:-1], chosen, settled, made * per_sweep


def discounted_chain_risk(reduction: Reduction, theta: float) -> Floats:
    """The entropic risk of a Markov chain from each state. The discount wears θ down until the mean will do."""
    chain, values = reduction.process, reduction.mean
    firsts, noticed = chain.pair_offsets[:-1], theta * float(reduction.spread.max())
    for step in reversed(range(math.ceil(math.log(min(1e-6 / (noticed + 1e-300), 0.5), chain.discount)))):
        aversion = theta * chain.discount**step
        totals = chain.reward + chain.discount * np.append(values, 0)[chain.successor]
        least = np.minimum.reduceat(totals, firsts)
        weights = chain.probability * np.exp(aversion * (least[chain.outcome_pair] - totals))
        values = least - np.log(np.add.reduceat(weights, firsts)) / aversion
    return values


def no_finite_risk(reduction: Reduction, theta: float) -> TailwiseError:
    """The refusal for a θ at which no policy settled. It names the costliest pair that can be repeated."""
    process = reduction.process
    taken = process.marked(reduction.greedy)[process.outcome_pair]
    label = graphs.strong_components(process.leaving, process.successor, taken)
    repeats = taken & (label[process.successor] == label[process.outcome_state])
    where = process.name(process.outcome_pair[np.argmin(np.where(repeats, process.reward, np.inf))])
    return TailwiseError(
        f"With no horizon, no policy was found whose {Entropic(theta)} is finite: "
        f"losses such as those of {where} can pile up faster than long episodes grow rare. Use a smaller θ, "
        "a discount or a horizon."
    )
