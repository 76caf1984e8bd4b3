"""Pessimism, as in offline RL: the estimates from a log are shifted against the actions that it seldom tried.

Smoothing makes a rare action look much like its state's usual one, so noise decides between them. But people and
tuned controllers avoid actions for a reason, and a plan should leave their choice only on evidence. So each rare
pair's mean is moved down by a share of its standard error. Explored data need none of this, since an explorer's
visits say nothing of an action's value.
"""

from dataclasses import replace

import numpy as np

from tailwise.arrays import Floats, owners
from tailwise.tabular.certificates.evidence import Evidence
from tailwise.tabular.certificates.smoothing import LEAST_PAIRS
from tailwise.tabular.model import Model
from tailwise.tabular.sorting import row_positions

# The share of a standard error. It halves by this many visits, so that the estimate of a well-tried plan stays fair.
_SHARE, _FADING_VISITS = 0.7, 10
# Rough values are enough to tell a pair's good outcomes from its bad ones.
_MOST_SWEEPS = 20


def pessimistic(model: Model, evidence: Evidence, gains: Floats, discount: float) -> Model:
    """`model`, with the chances of seldom-tried pairs tilted towards the outcomes that lead to less of `gains`."""
    if evidence.data.offered is not None or np.count_nonzero(evidence.visits) < LEAST_PAIRS:
        return model
    pair, returns = owners(model.pair_offsets), _outcome_values(model, gains, evidence.horizon, discount)
    returns -= np.bincount(pair, model.probability * returns)[pair]
    spread = np.sqrt(np.bincount(pair, model.probability * returns**2))
    visits = np.append(np.maximum(evidence.visits, 1), 1)[row_positions(model.pair_keys, evidence.pairs)]
    share = _SHARE * _FADING_VISITS / (_FADING_VISITS + visits) / np.sqrt(visits)
    # To first order, an exponential tilt by t/σ lowers the mean by tσ. The clip keeps a rare catastrophe rare.
    tilt = -returns * np.where(spread > 1e-9 * np.abs(gains).max(), share / np.maximum(spread, 1e-300), 0)[pair]
    chances = model.probability * np.exp(tilt.clip(-3, 3))
    return replace(model, probability=chances / np.bincount(pair, chances)[pair])


def _outcome_values(model: Model, gains: Floats, horizon: int, discount: float) -> Floats:
    """Each outcome's gain, plus the best mean of what follows it."""
    returns, values = gains.copy(), np.zeros(len(model.states) + 1)
    for step in reversed(range(horizon if model.layers > 1 else min(horizon, _MOST_SWEEPS))):
        states = model.offsets_at(step)
        pairs = model.pair_offsets[states[0] : states[-1] + 1]
        own = slice(pairs[0], pairs[-1])
        returns[own] = gains[own] + discount * values[model.successor[own]]
        means = np.add.reduceat(model.probability[own] * returns[own], pairs[:-1] - pairs[0])
        values[:-1] = np.maximum.reduceat(means, states[:-1] - states[0])
    return returns
