"""The risk of a cost known only through independent samples, with a confidence interval."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tailwise.arrays import Floats
from tailwise.errors import TailwiseError
from tailwise.risk.distributions import running_share, worst_first
from tailwise.risk.parsing import parse_spectrum
from tailwise.risk.spectra import Spectrum

_RESAMPLES = 2000
_GROUPS = 500


@dataclass(frozen=True)
class RiskEstimate:
    """The risk of the samples, and an interval for the risk of their source."""

    value: float
    low: float
    high: float


def estimate_upper_risk(
    costs: ArrayLike,
    spectrum: Spectrum | str,
    *,
    confidence: float = 0.95,
    support: tuple[float, float] | None = None,
) -> RiskEstimate:
    """The upper-tail risk of independent samples of a cost. The same samples always give the same interval.

    With `support`, the least and greatest possible cost, the interval is guaranteed at every sample size, by the
    Dvoretzky–Kiefer–Wolfowitz band. Without it the interval is a Bayesian bootstrap's: narrower, approximate, and
    blind to any cost worse than those seen.
    """
    if not 0 < confidence < 1:
        raise TailwiseError(f"The confidence must lie strictly between 0 and 1, not {confidence!r}.")
    spectrum = parse_spectrum(spectrum)
    samples, mass = worst_first(costs)
    value = spectrum.upper_risk(samples)
    if support is None:
        low, high = value + _bootstrap_shifts(samples, spectrum, (1 - confidence) / 2)
    elif -np.inf < support[0] <= samples[-1] and samples[0] <= support[1] < np.inf:
        band = np.sqrt(np.log(2 / (1 - confidence)) / (2 * len(samples)))
        atoms = np.concatenate(([support[1]], samples, [support[0]]))
        low, high = (_risks(atoms, np.append(0.0, running_share(mass)) + shift, spectrum) for shift in (-band, band))
    else:
        raise TailwiseError(f"The support {support} must be finite and hold every sample.")
    return RiskEstimate(value, min(float(low), value), max(float(high), value))


def _risks(atoms: Floats, tails: Floats, spectrum: Spectrum) -> Floats:
    """The risks of n descending atoms, under rows of the n − 1 tail masses between them."""
    weights = np.diff(spectrum.tail_weight(np.clip(tails, 0, 1)), prepend=0.0, append=1.0)
    return np.asarray(np.sum(atoms * weights, axis=-1))


def _bootstrap_shifts(samples: Floats, spectrum: Spectrum, miss: float) -> Floats:
    """How far the interval's ends lie from the risk of these descending samples."""
    count = len(samples)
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
    low = np.quantile(_risks(means, tails, spectrum), miss)
    high = np.quantile(_risks(means, tails + gaps[:, -1:], spectrum), 1 - miss)
    return np.array([low, high]) - spectrum.upper_risk(means, sizes)
