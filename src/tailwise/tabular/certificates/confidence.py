"""Confidence sets for a distribution, from counts, that hold at every sample size at once.

Exploration decides from the data how often to sample each pair, so a set for a fixed sample size would not be valid.
Let outcome i have probability p_i and count x_i out of n. The likelihood under a Dirichlet(κp + α) mixture over K
outcomes, divided by that under p, is a supermartingale that starts at 1:

    log M_κ(p) = Σ_i Σ_{j < x_i} log(κ + (j + α)/p_i) − Σ_{j < n} log(κ + Kα + j)

So is the average M = Σ w_κ M_κ over a fixed list of κ, and by Ville's inequality it ever reaches 1/δ with probability
at most δ. Where the outcomes are not listed beforehand, α = 0. Then only those that were seen appear, and the number of
states, which a log does not reveal, does not matter. Each term is convex in log p_i, so the tangents at any q give

    log M_κ(p) ≥ log M_κ(q) + Σ_i z_κi log(q_i/p_i),        z_κi = Σ_{j < x_i} (j + α)/(κq_i + j + α).

By Jensen's inequality, log M ≥ Σ_κ a_κ log(w_κ M_κ / a_κ) for any shares a, even if they depend on the data. So with
z = Σ a_κ z_κ the truth lies in a Kullback–Leibler ball about z/Σz, which also limits the chance of unseen outcomes.

Every q gives a ball that holds on the same event. It is tightest near q, which by default is p̂ = x/n.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln, poch, softmax, xlog1py, xlogy

from tailwise.arrays import Floats, Ints, owners

# The best κ is near n/30, and the optimum is flat. Beyond n = 10¹² a ball is tiny with any of these.
CONCENTRATIONS = 8.0 ** np.arange(12) / 4
# The weights favour the sample sizes of logs, where bounds are widest.
WEIGHTS = (_WEIGHTS := np.append([0.1, 0.35], 0.6 ** np.arange(1, 11))) / _WEIGHTS.sum()


class Balls(NamedTuple):
    """For each row of outcomes, the distributions p with Σ centre · log(centre/p) ≤ radius, which may be ∞."""

    offsets: Ints
    centre: Floats
    radius: Floats


def pseudo_count(listed: Ints) -> Floats:
    """α for this many listed outcomes: less where there are many, most of which may never happen."""
    return np.asarray(np.minimum(0.25, 2 / np.maximum(listed, 1)) * (listed > 0))


def confidence_balls(
    offsets: Ints, counts: Ints, delta: Floats | float, listed: Ints | None = None, tilt: Floats | None = None
) -> Balls:
    """Balls for rows of positive counts. Each ever misses its true distribution with probability at most δ.

    `listed` gives each row's number of possible outcomes, if that was known before the data. `tilt` is log(q/p̂).
    """
    row, firsts = owners(offsets), offsets[:-1]
    totals = np.add.reduceat(counts, firsts).astype(float)
    listed = np.zeros(len(totals), np.int64) if listed is None else listed
    estimate, alpha = counts / totals[row], pseudo_count(listed)
    kappas = CONCENTRATIONS[: np.searchsorted(CONCENTRATIONS, totals.max()) or 1]
    slopes, heights = np.empty((len(kappas), len(counts))), np.empty((len(kappas), len(totals)))
    for at, kappa in enumerate(kappas):
        prior, added = kappa * estimate, alpha[row]
        at_tangent = prior if tilt is None else prior * np.exp(tilt)
        slope = counts - at_tangent * (digamma(at_tangent + added + counts) - digamma(at_tangent + added))
        slopes[at] = np.where(counts + added > 1, slope, 0.0)
        # Stirling's leading terms cancel exactly in log M_κ(p̂), so it stays accurate at any n.
        height = np.add.reduceat(_log_rise(prior, counts, added), firsts) - _log_rise(kappa, totals, alpha * listed)
        height += math.log(WEIGHTS[at]) - (np.diff(offsets) - 1) / 2 * np.log1p(totals / kappa)
        if tilt is not None:
            moved, unmoved = (gammaln(each + added + counts) - gammaln(each + added) for each in (at_tangent, prior))
            height += np.add.reduceat(moved - unmoved - (counts - slopes[at]) * tilt, firsts)
        # A κ above n adds next to nothing, and its slopes would lose digits.
        heights[at] = np.where((kappa <= totals) | (at == 0), height, -1e100)

    # The best shares are those that each κ has of M at the ball's edge.
    sizes, threshold = np.add.reduceat(slopes, firsts, axis=1), -np.log(delta)
    informative = sizes[0] > 0
    with np.errstate(divide="ignore"):
        edge = np.where(informative, ((threshold - heights) / sizes.clip(0)).min(axis=0), 0)
    shares = softmax(heights + sizes * edge, axis=0)
    size = np.where(informative, (shares * sizes).sum(axis=0), 1)
    centre = np.where(informative[row], (shares[:, row] * slopes).sum(axis=0) / size[row], estimate)
    moved = (centre - estimate) / estimate
    recentring = np.add.reduceat(estimate * (xlog1py(1 + moved, moved) - moved), firsts)
    radius = (threshold - (shares * heights - xlogy(shares, shares)).sum(axis=0)) / size + recentring.clip(0)
    return Balls(offsets, centre, np.where(informative, radius, np.inf))


def _log_rise(base: Floats | float, steps: Floats | Ints, shift: Floats) -> Floats:
    """log Γ(base + shift + steps) − log Γ(base + shift), without Stirling's leading terms at a shift of 0."""
    ends = np.asarray(base + steps), np.asarray(base)
    high, low = (_stirling_rest(end) + (np.log(poch(end, shift)) if shift.any() else 0) for end in ends)
    return np.asarray(high - low)


def _stirling_rest(x: Floats) -> Floats:
    """log Γ(x) − ((x − ½) log x − x + ½ log 2π)."""
    rest = gammaln(x) - ((x - 0.5) * np.log(x) - x + 0.5 * math.log(2 * math.pi))
    return np.where(x > 1e3, 1 / (12 * x), rest)
