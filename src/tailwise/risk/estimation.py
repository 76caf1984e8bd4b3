"""The risk of a cost known only through independent samples, with bounds that hold at every sample size.

Every bound here rests on Gaffke's (2005) bound on a mean. Its coverage is exact for costs with two values, where it is
Clopper and Pearson's, and no distribution is known on which it falls short (Learned-Miller and Thomas 2019).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tailwise.arrays import Floats
from tailwise.errors import TailwiseError
from tailwise.risk.distributions import worst_first
from tailwise.risk.measures import Chance, Entropic, Measure, VaR, complement
from tailwise.risk.parsing import parse_measure
from tailwise.risk.spectra import Mean, Spectrum

_RESAMPLES = 2000
_GROUPS = 500
_DRAWS = 2000  # of random weights, for a lower bound on a spectrum
_GRID = 512  # distinct values in a bound on a mean, beyond which samples are shared between their neighbours on a grid
_SPACING = 0.4  # of the trapezoid rule, in standard deviations
_RANK_GROWTH = 1.25  # between the order statistics that a band is fixed at


@dataclass(frozen=True)
class RiskEstimate:
    """The risk of the samples, and an interval for the risk of their source."""

    value: float
    low: float
    high: float


def estimate_upper_risk(
    costs: ArrayLike,
    spectrum: Measure | str,
    *,
    confidence: float = 0.95,
    support: tuple[float, float] | None = None,
) -> RiskEstimate:
    """The upper-tail risk of independent samples of a cost. The same samples always give the same interval.

    With `support`, the least and greatest possible cost, the interval holds at every sample size, for any measure.
    Without it the interval is a Bayesian bootstrap's: narrower, approximate, and blind to any cost worse than those
    seen.
    """
    if not 0 < confidence < 1:
        raise TailwiseError(f"The confidence must lie strictly between 0 and 1, not {confidence!r}.")
    measure, samples, miss = parse_measure(spectrum), worst_first(costs)[0], 1 - confidence
    value = measure.upper_risk(samples)
    if support is None:
        low, high = value + _bootstrap_shifts(samples, measure, miss / 2)
    elif not (-np.inf < support[0] <= samples[-1] and samples[0] <= support[1] < np.inf):
        raise TailwiseError(f"The support {support} must be finite and hold every sample.")
    elif measure == Mean() or not isinstance(measure, Spectrum):
        low = risk_at_least(samples, measure, support[0], miss / 2)
        high = risk_at_most(samples, measure, support[1], miss / 2)
    else:
        # With no earlier samples to choose β by, the least cost is the best β for a rare cost; the band serves others.
        low = risk_at_least(samples, measure, support[0], miss / 4)
        high = min(
            risk_at_most(samples, measure, support[1], miss / 2, earlier=[support[0]]),
            risk_at_most(samples, measure, support[1], miss / 4),
        )
    return RiskEstimate(value, min(float(low), value), max(float(high), value))


def mean_at_most(samples: ArrayLike, most: float, miss: float = 0.05, counts: ArrayLike | None = None) -> float:
    """A number that the mean of the source exceeds with probability at most `miss`, if no sample can exceed `most`.

    It is the 1 − `miss` quantile of the mean of the samples and `most`, under uniformly random weights. `counts` says
    how often each sample occurred. For a lower bound, negate the samples, the least possible value and the result.
    """
    from scipy.optimize import brentq

    values, mass = _checked(samples, most, miss, counts)
    if values[-1] == most:
        return float(most)
    least = values[-1]
    scaled, mass = _pooled((values - least) / (most - least), mass)
    scaled, mass = np.append(scaled, 1.0), np.append(mass, 1.0)

    def surplus(mean: float) -> float:
        return _log_chance_positive(scaled - mean, mass) - float(np.log(miss))

    # The bracket grows from the weighted mean in steps of about a standard error.
    low = high = float(np.average(scaled, weights=mass))
    stride = float(np.sqrt(mass @ (scaled - low) ** 2) / mass.sum())
    while surplus(low) < 0:
        low = max(low - stride, low / 2)
    while surplus(high := min(high + 2 * stride, (1 + high) / 2)) > 0:
        if high > 1 - 1e-12:
            return float(most)
        low, stride = high, 2 * stride
    return float(least + brentq(surplus, low, high, xtol=1e-7 * stride) * (most - least))


def risk_at_most(
    costs: ArrayLike, measure: Measure | str, most: float, miss: float = 0.05, earlier: ArrayLike | None = None
) -> float:
    """A number that the upper-tail risk exceeds with probability at most `miss`, if no cost can exceed `most`.

    `earlier` are costs like these but independent of them. They choose a spectrum's dual variable β, which makes the
    bound tighter; poor ones make it looser, and never wrong. For a reward, negate the samples and the result.
    """
    measure, samples = parse_measure(measure), _checked(costs, most, miss)[0]
    if isinstance(measure, Chance):
        beyond = measure.upper_risk(samples)
        return mean_at_most([0, 1], 1, miss, np.round(len(samples) * np.array([1 - beyond, beyond])))
    if measure == Mean():
        return mean_at_most(samples, most, miss)
    if isinstance(measure, VaR):
        return _order_statistic(samples, most, complement(measure.level), miss)
    if isinstance(measure, Entropic):
        mean = mean_at_most(np.exp(measure.theta * (samples - most)), 1, miss)
        return float(most + np.log(mean) / measure.theta)
    if earlier is None or not isinstance(measure, Spectrum):
        return measure.upper_risk(*_worst_in_band(samples, most, miss))
    return pooled_risk_at_most(samples[:, None], measure, most, miss, worst_first(earlier)[0])


def pooled_risk_at_most(groups: Floats, measure: Measure, most: float, miss: float, earlier: Floats) -> float:
    """`risk_at_most` for costs in independent rows, within which they may depend on each other."""
    if not isinstance(measure, Spectrum):
        return risk_at_most(groups[:, 0], measure, most, miss)
    unseen = min(0.5, -np.log(miss) / len(groups))
    duals = _tangent(measure, np.minimum(worst_first(earlier.ravel())[0], most), unseen, np.append(groups, most))
    means = np.minimum(duals[:-1].reshape(groups.shape).mean(axis=1), duals[-1])
    return min(float(most), mean_at_most(means, duals[-1], miss))


def risk_at_least(costs: ArrayLike, measure: Measure | str, least: float, miss: float = 0.05) -> float:
    """A number that the upper-tail risk is below with probability at most `miss`, if no cost can be below `least`."""
    measure, gains = parse_measure(measure), _checked(-worst_first(costs)[0], -least, miss)[0]
    if isinstance(measure, Chance):
        beyond = measure.upper_risk(-gains)
        return 0.0 - mean_at_most([0, -1], 0, miss, np.round(len(gains) * np.array([1 - beyond, beyond])))
    if measure == Mean():
        return 0.0 - mean_at_most(gains, -least, miss)
    if isinstance(measure, VaR):
        return 0.0 - _order_statistic(gains, -least, measure.level, miss)
    if isinstance(measure, Entropic):
        top, theta = -gains[-1], measure.theta
        mean = -mean_at_most(-np.exp(-theta * (gains + top)), -np.exp(theta * (least - top)), miss)
        return max(float(least), float(top + np.log(mean) / theta)) if mean > 0 else float(least)
    if isinstance(measure, Spectrum) and miss * _DRAWS >= 10:
        return _least_spectral_risk(-gains[::-1], measure, least, miss)
    atoms, weights = _worst_in_band(gains, -least, miss)
    return measure.upper_risk(0.0 - atoms, weights)


def _checked(samples: ArrayLike, most: float, miss: float, counts: ArrayLike | None = None) -> tuple[Floats, Floats]:
    values, mass = worst_first(samples, counts)
    if not 0 < miss < 1:
        raise TailwiseError(f"The chance of a miss must lie strictly between 0 and 1, not {miss!r}.")
    if not values[0] <= most < np.inf:
        raise TailwiseError("A bound needs a finite end of the possible values, with no sample beyond it.")
    return values, mass


def _pooled(values: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Few distinct values with the same sum, and no less spread, for values from 0 up."""
    distinct, places = np.unique(values, return_inverse=True)
    if len(distinct) <= _GRID:
        return distinct, np.bincount(places, counts).astype(float)
    upward, below = np.modf(values / distinct[-1] * _GRID)
    places = np.concatenate((below, below + 1)).astype(np.int64)
    shared = np.bincount(places, np.concatenate((1 - upward, upward)) * np.tile(counts, 2))[: _GRID + 1]
    return np.linspace(0, distinct[-1], _GRID + 1), shared.astype(float)


def _log_chance_positive(factors: Floats, counts: Floats) -> float:
    """log P(Σ factor·Gamma(count) > 0), where the greatest factor is positive.

    The moment-generating function M is inverted along the path of steepest descent from the saddle point of
    φ(z) = log(M(z)/z), on which φ(z(u)) = φ(saddle) − u²/2. Nothing cancels there, so tiny chances are accurate too.
    """
    from scipy.optimize import brentq
    from scipy.special import log1p

    rates = factors / factors.max()
    saddle = brentq(lambda z: z * (counts @ (rates / (1 - z * rates))) - 1, 0, 1 - 1e-15, xtol=1e-300)
    # From here on, z is measured from the saddle point, which is a pole of its own with the rate −1/saddle.
    peak = -counts @ np.log1p(-saddle * rates) - np.log(saddle)
    rates, counts = np.append(rates / (1 - saddle * rates), -1 / saddle), np.append(counts, 1.0)
    point, heading, total = 0j, 1j / np.sqrt(counts @ rates**2), 0.0
    for depth in _SPACING * np.arange(1, 7 / _SPACING):
        point += _SPACING * heading
        for _ in range(3):
            slope = counts @ (rates / (1 - point * rates))
            point -= (depth**2 / 2 - counts @ log1p(-point * rates)) / slope
        heading = -depth / slope
        total += depth * np.exp(-(depth**2) / 2) * point.imag
    return float(peak + np.log(total * _SPACING / np.pi))


def _tangent(spectrum: Spectrum, earlier: Floats, unseen: float, costs: Floats) -> Floats:
    """g_β(costs) plus the offset, so that its mean is never below the risk, and equals it for the `earlier` costs.

    The risk is ∫ h(P(X > x)) dx with h concave, and this puts tangents to h in its place. A mass `unseen` is taken to
    lie above all earlier costs, so that the slope there is finite.
    """
    knots = earlier[::-1]
    beyond = np.append(1.0, unseen + (1 - unseen) * np.arange(len(knots))[::-1] / len(knots))
    slopes = spectrum.density(1 - beyond)
    # Between knots the tangent is h(p) + slope·(P(X > x) − p): a constant, and a term that integrates to g_β.
    edges = np.append(knots, costs.max())
    constant = np.diff(edges) @ (spectrum.tail_weight(beyond) - slopes * beyond)[1:]
    rises = np.append(0.0, np.cumsum(np.diff(edges) * slopes[1:]))
    return np.asarray(
        knots[0] + constant + np.interp(costs, edges, rises) + slopes[0] * np.minimum(costs - knots[0], 0)
    )


def _order_statistic(samples: Floats, most: float, tail: float, miss: float) -> float:
    """The least of these descending samples, or else `most`, that has no more than `tail` of the source above it.

    Where it has more, fewer samples fell in the top `tail` than its rank, and their number is binomial.
    """
    from scipy.special import bdtr

    rank = int(np.searchsorted(bdtr(np.arange(len(samples)), len(samples), tail), miss, "right"))
    return float(samples[rank - 1] if rank else most)


def _least_spectral_risk(samples: Floats, spectrum: Spectrum, least: float, miss: float) -> float:
    """The `miss` quantile of the risk under Gaffke's random weights, of these descending samples and `least`.

    The risk is the least over β of a mean, so under any weights it is at most that mean at the source's own β. This
    quantile is therefore at most Gaffke's bound on one fixed mean, which is the true risk.
    """
    knots = np.unique(samples)
    if len(knots) > _GRID:  # rounding the samples down to fewer values keeps the bound valid
        ranks = np.geomspace(1, len(samples), _GRID).astype(np.int64) - 1
        knots = np.union1d(np.linspace(samples[-1], samples[0], _GRID), samples[ranks])
    counts = np.bincount(np.searchsorted(knots, samples, "right") - 1, minlength=len(knots))
    atoms, counts = np.append(knots[counts > 0][::-1], least), np.append(counts[counts > 0][::-1], 1)
    sums = np.cumsum(np.random.default_rng(0).standard_gamma(counts, (_DRAWS, len(counts))), axis=1)
    risks = (np.diff(spectrum.tail_weight(sums / sums[:, -1:]), prepend=0.0) * atoms).sum(axis=1)
    # The rank is two standard errors short, for the error of the draws themselves.
    return float(np.sort(risks)[int(miss * _DRAWS - 2 * np.sqrt(miss * _DRAWS))])


def _worst_in_band(samples: Floats, most: float, miss: float) -> tuple[Floats, Floats]:
    """The atoms and weights of a distribution that is worse than the source of these descending samples.

    The mass above the k-th greatest sample is at most a Beta(k, n + 1 − k) variable. Half of `miss` is shared among
    ranks near the ends, and the other half goes to the Dvoretzky–Kiefer–Wolfowitz band, which is better in between.
    """
    from scipy.special import betainccinv

    count = len(samples)
    near = np.unique(np.ceil(_RANK_GROWTH ** np.arange(np.log(count) / np.log(_RANK_GROWTH) + 1e-9))).clip(max=count)
    ranks = np.unique(np.concatenate((near, count + 1 - near))).astype(np.int64)
    above = np.minimum(np.arange(count) / count + np.sqrt(np.log(2 / min(miss, 0.5)) / (2 * count)), 1.0)
    exact = betainccinv(ranks, count + 1 - ranks, miss / 2 / len(ranks))
    above[ranks - 1] = np.minimum(above[ranks - 1], exact)
    above = np.minimum.accumulate(above[::-1])[::-1]
    return np.append(most, samples), np.diff(above, prepend=0.0, append=1.0)


def _bootstrap_shifts(samples: Floats, measure: Measure, miss: float) -> Floats:
    """How far the interval's ends lie from the risk of these descending samples."""
    count = len(samples)
    if not isinstance(measure, Spectrum):
        both = risk_at_least(samples, measure, samples[-1], miss), risk_at_most(samples, measure, samples[0], miss)
        return np.subtract(both, measure.upper_risk(samples))

    def risks(tails: Floats) -> Floats:
        weights = np.diff(measure.tail_weight(np.clip(tails, 0, 1)), prepend=0.0, append=1.0)
        return np.asarray(np.sum(means * weights, axis=-1))

    # Neighbouring samples are pooled, except near the ends, so that the work does not grow with their number.
    ends = np.geomspace(1, count, _GROUPS // 4).astype(np.int64)
    spread = np.linspace(0, count, _GROUPS // 2).astype(np.int64)
    edges = np.unique(np.concatenate((ends, count - ends, spread)))
    sizes = np.diff(edges)
    means = np.add.reduceat(samples, edges[:-1]) / sizes
    # n samples leave n + 1 gaps of mass. The spare one goes to the worst sample for the upper end, else the best.
    gaps = np.random.default_rng(0).standard_gamma(np.append(sizes, 1), (_RESAMPLES, len(sizes) + 1))
    gaps /= gaps.sum(axis=1, keepdims=True)
    tails = np.cumsum(gaps[:, :-2], axis=1)
    low = np.quantile(risks(tails), miss)
    high = np.quantile(risks(tails + gaps[:, -1:]), 1 - miss)
    return np.array([low, high]) - measure.upper_risk(means, sizes)
