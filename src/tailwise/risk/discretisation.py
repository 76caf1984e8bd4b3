"""The step spectrum with M levels that is nearest to σ in L¹ and still integrates to 1.

With a multiplier on the integral, L¹ becomes the pinball loss at some fraction q. Each level is then σ at the
fraction q of its cell, and at each break σ = q·η_i + (1 − q)·η_{i+1}. A dynamic programme over a grid finds the
right basin for the breaks, and alternating those two conditions polishes them.
"""

from dataclasses import dataclass

import numpy as np

from tailwise.arrays import Floats
from tailwise.errors import TailwiseError
from tailwise.risk.parsing import parse_spectrum
from tailwise.risk.spectra import Spectrum, Steps

MAX_STEPS = 100
_GRID = 256
_POLISHES = 300
_LAST = 1 - 1e-15  # σ may be infinite at 1


@dataclass(frozen=True)
class Discretisation:
    """`steps`, and their L¹ `distance` from the spectrum that they stand for."""

    steps: Steps
    distance: float

    def error_bound(self, cost_range: float) -> float:
        """The most that the two risks can differ, in either direction, for costs in an interval of this length.

        Both spectra integrate to 1, so costs may be measured from the middle of the interval: hence the half.
        """
        return cost_range * self.distance / 2


def discretise(spectrum: Spectrum | str, levels: int = 5) -> Discretisation:
    """The best spectrum of at most `levels` steps. Its risk may lie below the true one."""
    if not hasattr(levels, "__index__") or not 1 <= levels <= MAX_STEPS:
        raise TailwiseError(f"A discretisation has from 1 to {MAX_STEPS} levels, not {levels!r}.")
    spectrum = parse_spectrum(spectrum)
    if isinstance(spectrum, Steps) and len(spectrum.levels) <= levels:
        return Discretisation(spectrum, 0.0)
    grid = _grid(spectrum)
    starts = [_best_edges(spectrum, grid, levels, fraction) for fraction in np.linspace(0.1, 0.9, 9)]
    edges = min(starts, key=lambda start: _fit(spectrum, start)[0].distance)
    best, fraction = _fit(spectrum, edges)
    for _ in range(_POLISHES):
        heights = best.steps.levels
        breaks = spectrum.crossing(fraction * heights[:-1] + (1 - fraction) * heights[1:])
        polished, fraction = _fit(spectrum, np.unique(np.concatenate(([0.0], breaks, [1.0]))))
        if polished.distance > best.distance - 1e-14:
            break
        best = polished
    return best


def _integral(spectrum: Spectrum, left: Floats, right: Floats) -> Floats:
    return spectrum.tail_weight(1 - left) - spectrum.tail_weight(1 - right)


def _misfit(spectrum: Spectrum, left: Floats, right: Floats, level: Floats) -> tuple[Floats, Floats]:
    """The areas by which `level` lies above σ, and below it, over each cell."""
    cross = np.clip(spectrum.crossing(level), left, right)
    above = level * (cross - left) - _integral(spectrum, left, cross)
    return above, _integral(spectrum, cross, right) - level * (right - cross)


def _density_at(spectrum: Spectrum, left: Floats, right: Floats, fraction: Floats | float) -> Floats:
    return spectrum.density(np.minimum(left + fraction * (right - left), _LAST))


def _grid(spectrum: Spectrum) -> Floats:
    """Candidate breaks, as dense as √σ′, which is how the best ones are spread."""
    if isinstance(spectrum, Steps) and len(spectrum.breaks) <= _GRID:
        return np.concatenate(([0.0], spectrum.breaks, [1.0]))
    fine = 1 / (1 + np.exp(-np.linspace(-20, 30, 8192)))
    rises = np.maximum(np.diff(spectrum.density(fine)), 0.0)
    spread = np.cumsum(np.sqrt(rises * np.diff(fine)))
    picked = fine[1:][np.searchsorted(spread, np.linspace(0, spread[-1], _GRID))]
    return np.unique(np.concatenate(([0.0], picked, [1.0])))


def _best_edges(spectrum: Spectrum, grid: Floats, cells: int, fraction: float) -> Floats:
    """The cells with edges on `grid` whose pinball loss at `fraction` is least."""
    first, last = np.triu_indices(len(grid))
    left, right = grid[first], grid[last]
    above, below = _misfit(spectrum, left, right, _density_at(spectrum, left, right, fraction))
    loss = np.full((len(grid), len(grid)), np.inf)
    loss[first, last] = (1 - fraction) * above + fraction * below
    total, origins = loss[0], []
    for _ in range(cells - 1):
        extended = total[:, None] + loss
        origins.append(extended.argmin(axis=0))
        total = extended.min(axis=0)
    path = [len(grid) - 1]
    for origin in reversed(origins):
        path.append(origin[path[-1]])
    return np.unique(grid[[0, *path]])


def _fit(spectrum: Spectrum, edges: Floats) -> tuple[Discretisation, float]:
    """The best levels for these cells, and the fraction q at which they integrate to 1."""
    left, right = edges[:-1], edges[1:]
    low, high = 0.0, 1.0
    for _ in range(6):
        fractions = np.linspace(low, high, 33)
        heights = _density_at(spectrum, left, right, fractions[:, None])
        totals = np.sum(heights * (right - left), axis=1)
        past = int(np.clip(np.searchsorted(totals, 1.0), 1, len(totals) - 1))
        low, high = fractions[past - 1], fractions[past]
    # Where σ jumps, the integral jumps over 1, and every blend of the two sides has the same loss.
    blend = np.interp(1.0, totals[past - 1 : past + 1], [0.0, 1.0])
    levels = np.maximum.accumulate((1 - blend) * heights[past - 1] + blend * heights[past])
    levels /= np.sum(levels * (right - left))
    distance = max(0.0, float(np.sum(_misfit(spectrum, left, right, levels))))
    return Discretisation(Steps(levels, edges[1:-1]), distance), low
