"""Empirical-Bayes estimates of transition probabilities, for pairs with little data.

A planner on raw frequencies seeks out the actions whose mishaps happen not to have been seen. Two things that hold
in most problems, and that the data can confirm or refute, correct much of that: outcomes seen after one action in a
state may follow its other actions too, and the same few probabilities recur across the problem.

So every outcome seen from a state is a candidate for each action tried there, and all candidates' probabilities are
taken as draws from one prior, fitted by maximum likelihood. The prior is a mixture of Beta distributions and of
"impossible", so it can learn that actions share nothing or that moves are certain, and enough data always outweigh it.
"""

import numpy as np
from scipy.special import betaln, expit

from tailwise.arrays import Floats, Ints, group_offsets, group_starts, offsets_of, owners, spans
from tailwise.tabular.dataset import tally

# Pairs with more visits keep their frequencies.
MAX_VISITS = 10_000
# A prior fitted to fewer pairs than this would only echo their noise.
_LEAST_PAIRS = 30
# A state shares its outcomes among its actions unless that multiplies their number by more than this.
_MOST_GROWTH = 8
_FITTING_STEPS = 200

_MEANS = np.concatenate((expit(np.linspace(-7, 7, 43)), expit(np.linspace(-6, 6, 9))))
_STRENGTHS = np.repeat([300.0, 8.0], [43, 9])


def candidate_outcomes(keys: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """A dataset's rows, with a count of 0 for each outcome that followed only other actions in the same state."""
    pair_firsts = group_starts(*keys[:, :3].T)
    pairs, scarce = keys[pair_firsts, :3], np.add.reduceat(counts, pair_firsts) <= MAX_VISITS
    shared = tally(keys[:, [0, 1, 3, 4]], counts)[0]
    shared_offsets, pair_offsets, own_offsets = (group_offsets(*rows[:, :2].T) for rows in (shared, pairs, keys))
    sharing = np.diff(shared_offsets) * np.diff(pair_offsets) <= _MOST_GROWTH * np.diff(own_offsets)
    state = owners(pair_offsets)
    lengths = np.diff(shared_offsets)[state] * (sharing[state] & scarce)
    offered = np.column_stack((pairs[owners(offsets_of(lengths))], shared[spans(shared_offsets[state], lengths), 2:]))
    return tally(np.vstack((keys, offered)), np.append(counts, np.zeros(len(offered), np.int64)))


def smoothed_probabilities(pair_offsets: Ints, counts: Ints) -> Floats:
    """The posterior mean probability of each candidate outcome, scaled to sum to 1 in each pair."""
    pair = owners(pair_offsets)
    visits = np.add.reduceat(counts, pair_offsets[:-1])
    estimate = counts / visits[pair]
    if (visits <= MAX_VISITS).sum() < _LEAST_PAIRS:
        return estimate
    scarce = visits[pair] <= MAX_VISITS
    codes, case, repeats = np.unique(
        visits[pair[scarce]] * (MAX_VISITS + 1) + counts[scarce], return_inverse=True, return_counts=True
    )
    trials, hits = (column[:, None] for column in np.divmod(codes, MAX_VISITS + 1))
    a, b = _MEANS * _STRENGTHS, (1 - _MEANS) * _STRENGTHS
    log_likelihood = np.hstack(
        (
            betaln(a + hits, b + trials - hits) - betaln(a, b),
            np.where(hits == 0, 0, -np.inf),
            np.where(hits == trials, 0, -np.inf),
        )
    )
    likelihood = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True))
    means = np.hstack(((a + hits) / (a + b + trials), np.zeros_like(hits), np.ones_like(hits)))

    prior = np.full(likelihood.shape[1], 1 / likelihood.shape[1])
    for _ in range(_FITTING_STEPS):
        prior *= np.einsum("ij,i->j", likelihood, repeats / np.einsum("ij,j->i", likelihood, prior)) / repeats.sum()
    posterior = np.einsum("ij,ij,j->i", likelihood, means, prior) / np.einsum("ij,j->i", likelihood, prior)
    # An outcome never seen and hardly expected is left out, which keeps certain moves certain.
    posterior[(hits[:, 0] == 0) & (posterior * trials[:, 0] < 0.01)] = 0
    estimate[scarce] = posterior[case]
    return np.asarray(estimate / np.add.reduceat(estimate, pair_offsets[:-1])[pair])
