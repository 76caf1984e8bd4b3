"""Confidence sets for a distribution, from counts, that hold at every sample size at once.

Exploration decides from the data how often to sample each pair, so a set for a fixed sample size would not be valid.
Let outcome i have probability p_i and count x_i out of n. The likelihood under a Dirichlet(κp) mixture, over that
under p, is a martingale that starts at 1:

    log M(p) = Σ_i Σ_{j < x_i} log(κ + j/p_i) − Σ_{j < n} log(κ + j)

By Ville's inequality it ever reaches 1/δ with probability at most δ. Only outcomes that were seen appear in it, so
the number of states, which a log does not reveal, does not matter. Each term is convex in log p_i, and the tangents
at p̂ = x/n give

    log M(p) ≥ log M(p̂) + Σ_i z_i log(p̂_i/p_i),        z_i = Σ_{j < x_i} j/(κp̂_i + j).

So the truth lies in a Kullback–Leibler ball about z/Σz, which also limits the probability of all unseen outcomes.
δ is shared among a fixed list of κ, and each distribution takes the one that gives it the smallest ball.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln

from tailwise.arrays import Floats, Ints, owners

# The best κ is near n/50, and the optimum is flat. Beyond n = 10¹² a ball is tiny with any of these.
CONCENTRATIONS = 16.0 ** np.arange(9)


class Balls(NamedTuple):
    """For each row of outcomes, the distributions p with Σ centre · log(centre/p) ≤ radius, which may be ∞."""

    offsets: Ints
    centre: Floats
    radius: Floats


def confidence_balls(offsets: Ints, counts: Ints, delta: float) -> Balls:
    """Balls for rows of positive counts. Each ever misses its true distribution with probability at most δ."""
    row, firsts = owners(offsets), offsets[:-1]
    totals = np.add.reduceat(counts, firsts).astype(float)
    estimate = counts / totals[row]
    centre, radius = estimate, np.full(len(totals), np.inf)
    for kappa in CONCENTRATIONS[totals.max() >= CONCENTRATIONS]:
        prior = kappa * estimate
        weights = np.where(counts > 1, counts - prior * (digamma(prior + counts) - digamma(prior)), 0.0)
        # Where κ is above n the ball is never the smallest, and the weights would lose digits.
        usable = (kappa <= totals) & ((total_weight := np.add.reduceat(weights, firsts)) > 0)
        total_weight = np.where(usable, total_weight, 1.0)
        middle = weights / total_weight[row]
        # Stirling's leading terms cancel exactly in log M(p̂), so it stays accurate at any n.
        at_estimate = np.add.reduceat(_stirling_rest(prior + counts) - _stirling_rest(prior), firsts)
        at_estimate += _stirling_rest(np.array([kappa])) - _stirling_rest(kappa + totals)
        at_estimate -= (np.diff(offsets) - 1) / 2 * np.log1p(totals / kappa)
        # χ² bounds the divergence of the centre from p̂.
        recentring = np.add.reduceat((middle - estimate) ** 2 / estimate, firsts)
        reach = (math.log(len(CONCENTRATIONS) / delta) - at_estimate) / total_weight + recentring
        better = usable & (reach < radius)
        centre, radius = np.where(better[row], middle, centre), np.where(better, reach, radius)
    return Balls(offsets, centre, radius)


def _stirling_rest(x: Floats) -> Floats:
    """log Γ(x) − ((x − ½) log x − x + ½ log 2π)."""
    rest = gammaln(x) - ((x - 0.5) * np.log(x) - x + 0.5 * math.log(2 * math.pi))
    return np.where(x > 1e3, 1 / (12 * x), rest)
