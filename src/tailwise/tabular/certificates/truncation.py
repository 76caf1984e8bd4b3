"""The truncation error: what an undiscounted episode can lose after it is cut, where the outcomes are declared.

Let T be a function of the state with T ≥ 1 + E T(next state), for every distribution in the confidence sets. Then an
episode lasts at most T more steps on average, and loses at most T times the worst loss of one step. A spectral measure
moves by at most its greatest weight times the mean of such a loss.
"""

from dataclasses import replace

import numpy as np

from tailwise.arrays import Floats
from tailwise.errors import TooLargeError
from tailwise.risk import Measure, Spectrum
from tailwise.tabular.certificates.bounds import Certifier
from tailwise.tabular.certificates.graph import has_memory, pair_finder
from tailwise.tabular.certificates.recursion import WORST, Recursion
from tailwise.tabular.names import positions
from tailwise.tabular.policy import Policy, WindowTable

# Stands for a loss without limit, so that the arithmetic stays finite.
_UNLIMITED = 1e150


def truncation_error(certifier: Certifier, policy: Policy, measure: Measure) -> float:
    """The most that the steps after the cut take from the policy's score; ∞ if the data cannot limit that."""
    sets, gains = certifier.sets, certifier.gains
    if not sets.evidence.declared:
        return np.inf
    try:
        graph = certifier.graph(policy)
    except TooLargeError:
        return np.inf
    floor = np.full_like(gains.floor, -_UNLIMITED)
    floor[-1, :-1] = np.maximum(min(gains.least.min(), -1e-300) * _steps_to_end(certifier, policy), -_UNLIMITED)
    floor[:, -1] = 0
    after_cut = replace(gains, least=np.zeros_like(gains.least), floor=floor)
    *_, (values, _) = Recursion(sets, after_cut, graph, False).certainty_equivalents(WORST, 0.0)
    if not (loss := -sets.over_starts(WORST, 0.0, values[graph.roots], -_UNLIMITED)):
        return 0.0
    unlimited = any(layer.unknown_chance[:-1].any() for layer in graph.layers[:-1])
    if unlimited or floor[-1, graph.layers[-1].state].min() == -_UNLIMITED or not isinstance(measure, Spectrum):
        return np.inf
    return loss * float(measure.density(1.0))


def _steps_to_end(certifier: Certifier, policy: Policy) -> Floats:
    """(S,): T for the actions that the policy takes after the cut, or ∞ where none is found."""
    sets, evidence, table = certifier.sets, certifier.sets.evidence, policy.table
    count, cut = len(evidence.data.states), evidence.horizon
    settles = not has_memory(policy) or (isinstance(table, WindowTable) and not table.width[-1].any())
    if not (settles and table.steps <= cut + 1):
        return np.full(count, np.inf)
    state, action, chance = table.choose(cut, positions(evidence.data.states, policy.states), np.zeros(count, np.int64))
    pair = pair_finder(evidence, policy)(cut, state, action, np.zeros(len(state), np.bool_))
    state, pair, chance = state[pair >= 0], pair[pair >= 0], chance[pair >= 0]
    rows, lengths = evidence.outcomes_of(pair)
    source, target = np.repeat(state, lengths), evidence.successor[rows]

    steps = earlier = np.zeros(count + 1)
    for _ in range(cut):
        following = sets.greatest_means(pair, steps[target, None], 0.0)[:, 0]
        earlier, steps = steps, np.bincount(state, chance * (1 + following), count + 1).astype(float)
    # Where one more step adds at most ½, twice the earlier values serve as T, unless some other state can be reached.
    ends = np.append((steps - earlier <= 0.5)[:-1] & (np.bincount(state, chance, count) > 1 - 1e-9), True)
    while (leaving := ends[source] & ~ends[target]).any():
        ends[source[leaving]] = False
    return np.where(ends, 2 * earlier, np.inf)[:-1]
