"""Empirical-Bayes estimates of transition probabilities, for pairs with little data.

A planner on raw frequencies seeks out the actions whose mishaps happen not to have been seen. Two patterns correct
much of that, and each is used only as far as the data themselves show it:

1. *The actions of a state are alike*, as treatments are. A pair's distribution is then a Dirichlet draw around the
   frequencies of its state's other actions.
2. *The same few probabilities recur*, as on a slippery grid. Each outcome's probability is then a draw from a prior
   shared by all outcomes, which may also say "impossible" or "certain".

Each pair is weighed between the two by its own counts. The priors are mixtures, fitted by maximum likelihood.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import betaln, expit, gammaln

from tailwise.arrays import Bools, Floats, Ints, group_offsets, group_starts, offsets_of, owners, spans
from tailwise.tabular.sorting import distinct

# Pairs with more visits keep their frequencies.
MAX_VISITS = 10_000
# A prior fitted to fewer pairs than this would only echo their noise.
LEAST_PAIRS = 30
# States share their outcomes among their actions until there are this many times as many, or this many in all.
_MOST_GROWTH, _FEW_OUTCOMES = 8, 1_000_000
_FITTING_STEPS = 200

# The Dirichlet concentrations around the other actions' frequencies, and around even chances.
_ALIKE, _UNLIKE = 4.0 ** np.arange(1, 7), np.array([0.1, 0.5, 2.5, 12.5])
# The Beta distributions that recurring probabilities are drawn from.
_MEANS = np.concatenate((expit(np.linspace(-7, 7, 43)), expit(np.linspace(-6, 6, 9))))
_STRENGTHS = np.repeat([300.0, 8.0], [43, 9])


def smoothed_outcomes(keys: Ints, counts: Ints, allowed: Callable[[Ints], Bools]) -> tuple[Ints, Floats]:
    """The keys and probabilities of the outcomes of each pair that was tried.

    Args:
        keys: the outcomes seen, as in `Dataset`, and `counts` how often.
        allowed: which of some other keys can happen.
    """
    keys, counts, others = _candidates(keys, counts, allowed)
    pair = owners(group_offsets(*keys[:, :3].T))
    visits = np.bincount(pair, counts)
    scarce = visits[pair] <= MAX_VISITS
    estimate = counts / visits[pair]
    if np.count_nonzero(visits <= MAX_VISITS) >= LEAST_PAIRS:
        seen, owner = counts[scarce].astype(float), owners(group_offsets(pair[scarce]))
        shrunk, unlike = _towards_other_actions(seen, others[scarce], owner)
        estimate[scarce] = shrunk + unlike * _towards_recurring(keys[scarce], seen, owner, unlike)
    # An outcome never seen and hardly expected is left out, which keeps certain moves certain.
    kept = (counts > 0) | (estimate * visits[pair] * np.bincount(pair)[pair] >= 0.04)
    keys, pair, estimate = keys[kept], pair[kept], estimate[kept]
    return keys, estimate / np.bincount(pair, estimate)[pair]


def _candidates(keys: Ints, counts: Ints, allowed: Callable[[Ints], Bools]) -> tuple[Ints, Ints, Floats]:
    """Each pair's outcomes and those of its state's other actions: their keys, counts, and counts under the others."""
    offsets = group_offsets(*keys[:, :3].T)
    pairs, scarce = keys[offsets[:-1], :3], np.add.reduceat(counts, offsets[:-1]) <= MAX_VISITS
    shared, own = distinct(*keys[:, [0, 1, 3, 4]].T)
    shared_offsets, pair_offsets, own_offsets = (group_offsets(*rows[:, :2].T) for rows in (shared, pairs, keys))
    sizes = np.diff(shared_offsets) * np.diff(pair_offsets)
    sharing = (sizes <= _MOST_GROWTH * np.diff(own_offsets)) | (sizes.sum() <= _FEW_OUTCOMES)
    state = owners(pair_offsets)
    lengths = np.diff(shared_offsets)[state] * (sharing[state] & scarce)
    pair, outcome = owners(offsets_of(lengths)), spans(shared_offsets[state], lengths)
    possible = allowed(np.column_stack((pairs[pair], shared[outcome, 2:])))
    rows, row = distinct(np.append(owners(offsets), pair[possible]), np.append(own, outcome[possible]))
    seen = np.zeros(len(rows), np.int64)
    seen[row[: len(keys)]] = counts
    others = (np.bincount(own, counts)[rows[:, 1]] - seen) * sharing[state[rows[:, 0]]]
    return np.column_stack((pairs[rows[:, 0]], shared[rows[:, 1], 2:])), seen, others


def _towards_other_actions(counts: Floats, others: Floats, pair: Ints) -> tuple[Floats, Floats]:
    """For each outcome, its posterior mean times the chance that its pair is like the others; and the rest of 1."""
    visits, borrowed, known = (np.bincount(pair, values) for values in (counts, others, others > 0))
    # The others' frequencies are uncertain too, which lowers the concentration.
    strength = _ALIKE * borrowed[:, None] / (_ALIKE + borrowed[:, None]) + 1e-9
    # Whatever the others have not seen counts as one outcome. As in Good–Turing, its chance comes from their rarest.
    discount = np.where(others > 0, 0.7 / np.maximum(others, 1) ** 2, 0)
    seen = (counts > 0) & (others > 0)
    owner = np.append(pair[seen], np.arange(len(visits)))
    hits = np.append(counts[seen], np.bincount(pair, counts * (others == 0)))[:, None]
    base = np.append((others - discount)[seen], np.bincount(pair, discount) + 1e-9) / np.maximum(borrowed, 1)[owner]
    prior = np.hstack((strength[owner] * base[:, None], _UNLIKE / (known[owner, None] + 1)))
    total = np.hstack((strength, np.tile(_UNLIKE, (len(visits), 1))))
    log_likelihood = gammaln(total) - gammaln(total + visits[:, None])
    np.add.at(log_likelihood, owner, gammaln(prior + hits) - gammaln(prior))
    # Where the others nearly always do one thing, an action that has never matched them borrows nothing.
    apart = (np.bincount(pair, seen) == 0) & (np.bincount(pair, 2 * others > borrowed[pair]) > 0)
    log_likelihood[apart, : len(_ALIKE)] = -np.inf
    alike = np.zeros_like(strength)
    if (fitted := borrowed > 0).any():
        alike[fitted] = _posterior(log_likelihood[fitted], np.ones(fitted.sum()))[:, : len(_ALIKE)]
    own, lent = ((alike * part / (visits[:, None] + strength)).sum(axis=1) for part in (1, strength))
    shrunk = own[pair] * counts + (lent / np.maximum(borrowed, 1))[pair] * others
    return shrunk, np.maximum(1 - alike.sum(axis=1), 0)[pair]


def _towards_recurring(keys: Ints, counts: Floats, pair: Ints, weight: Floats) -> Floats:
    """The posterior mean of each outcome's probability, under one prior that is fitted with these weights."""
    visits = np.bincount(pair, counts)[pair]
    if weight[group_starts(pair)].sum() < LEAST_PAIRS:
        return counts / visits
    cases, case = distinct(visits.astype(np.int64), counts.astype(np.int64))
    trials, hits = cases[:, :1], cases[:, 1:]
    a, b = _MEANS * _STRENGTHS, (1 - _MEANS) * _STRENGTHS
    never, always = np.where(hits == 0, 0, -np.inf), np.where(hits == trials, 0, -np.inf)
    log_likelihood = np.hstack((betaln(a + hits, b + trials - hits) - betaln(a, b), never, always))
    means = np.hstack(((a + hits) / (a + b + trials), np.zeros_like(hits), np.ones_like(hits)))
    estimate = (_posterior(log_likelihood, np.bincount(case, weight).astype(float)) * means).sum(axis=1)[case]
    # A mishap that only one pair has ever led to, and not as a rule, follows no pattern, and is lent to no other.
    arrival = 2 * keys[:, 3] + keys[:, 4]
    lone = (np.bincount(arrival, counts > 0) == 1) & (np.bincount(arrival, 2 * counts > visits + 2) == 0)
    estimate[lone[arrival] & (counts == 0)] = 0
    return np.asarray(estimate / np.bincount(pair, estimate)[pair])


def _posterior(log_likelihood: Floats, weights: Floats) -> Floats:
    """Each row's posterior over the columns, under the prior that fits all rows best, which EM finds."""
    likelihood = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True))
    prior = np.full(likelihood.shape[1], 1 / likelihood.shape[1])
    for _ in range(_FITTING_STEPS):
        # einsum, unlike BLAS, gives the same bytes with any number of threads.
        shares = weights / np.einsum("ij,j->i", likelihood, prior)
        prior = np.maximum(prior * np.einsum("ij,i->j", likelihood, shares) / weights.sum(), 1e-12)
    joint = likelihood * prior
    return np.asarray(joint / joint.sum(axis=1, keepdims=True))
