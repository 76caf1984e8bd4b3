"""Spectral risk: R(X) = ∫₀¹ F⁻¹(u) σ(u) du, for an increasing density σ ≥ 0 that integrates to 1.

The risk of a distribution needs only the *tail weight* h(p) = ∫ σ over [1 − p, 1]: an atom counts by the growth of
h across it. That is exact, also for an atom that straddles a break of σ.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from tailwise.arrays import Floats
from tailwise.checks import check_tau
from tailwise.errors import TailwiseError
from tailwise.risk.distributions import as_numbers, lower_cvar, running_share, worst_first
from tailwise.risk.measures import Measure, check_level, complement, number_text

MAX_WANG_LEVEL = 5.0
_INTEGRAL_TOLERANCE = 1e-6
_CELL_ERROR = 1e-8
_MAX_CELLS = 1_000_000
_MOST_LEVELS_SHOWN = 16


class Spectrum(Measure):
    """How much each quantile of a cost counts."""

    @abstractmethod
    def density(self, u: ArrayLike) -> Floats:
        """σ(u), for u in [0, 1]."""

    @abstractmethod
    def crossing(self, level: ArrayLike) -> Floats:
        """The least u at which σ reaches `level`, or 1 if it never does."""

    @abstractmethod
    def tail_weight(self, mass: ArrayLike) -> Floats:
        """The weight of the worst `mass` of the outcomes: concave, from 0 at 0 to 1 at 1."""

    @abstractmethod
    def head_weight(self, mass: ArrayLike) -> Floats:
        """The weight of the best `mass`: 1 − tail_weight(1 − mass), without losing a tiny mass beside 1."""

    def upper_risk(self, costs: ArrayLike, weights: ArrayLike | None = None) -> float:
        atoms, mass = worst_first(costs, weights)
        # Weights are added up from both ends to the middle, so that 1e-20 at either end is not lost beside 1.
        from_best = self.head_weight(running_share(mass[::-1])[:-1])
        from_best = np.append(0.0, from_best[from_best < 0.5])
        from_worst = np.append(0.0, self.tail_weight(running_share(mass)[: -len(from_best)]))
        middle = 1 - from_worst[-1] - from_best[-1]
        return float(np.sum(atoms * np.concatenate((np.diff(from_worst), [middle], np.diff(from_best)[::-1]))))


class Steps(Spectrum):
    """A step spectrum: `levels` η_1 < … < η_M, which change at `breaks` α_1 < … < α_{M−1}.

    Its dual variable is a vector β of M − 1 thresholds. With Δ_i = η_{i+1} − η_i (`jumps`),

        g_β(x) = η_1·x + Σ Δ_i·(x − β_i)₊        R^β(X) = E g_β(X) + Σ Δ_i·(1 − α_i)·β_i

    and the risk is the least R^β. Equal neighbouring levels are merged.
    """

    def __init__(self, levels: ArrayLike, breaks: ArrayLike = ()) -> None:
        heights, cuts = np.array(levels, np.float64, ndmin=1), np.array(breaks, np.float64, ndmin=1)
        if heights.ndim != 1 or cuts.shape != (len(heights) - 1,):
            raise TailwiseError("A step spectrum needs one break fewer than it has levels.")
        edges = np.concatenate(([0.0], cuts, [1.0]))
        widths, changes = edges[1:] - edges[:-1], heights[1:] - heights[:-1]
        if not (widths > 0).all():
            raise TailwiseError("The breaks of a step spectrum must increase, and lie strictly between 0 and 1.")
        if not (np.isfinite(heights).all() and heights[0] >= 0 and (changes >= 0).all()):
            raise TailwiseError("The levels of a step spectrum must be finite, at least 0, and never decrease.")
        total = float((heights * widths).sum())
        if abs(total - 1) > _INTEGRAL_TOLERANCE:
            raise TailwiseError(f"A spectrum must integrate to 1, and this one integrates to {total:.7g}.")
        rises = changes > 0
        # Levels that are right but for rounding stay as they were typed.
        self.levels: Floats = heights[np.concatenate(([True], rises))] / (total if abs(total - 1) > 1e-14 else 1.0)
        self.breaks: Floats = cuts[rises]
        self.jumps: Floats = self.levels[1:] - self.levels[:-1]

    @cached_property
    def _tail_weights(self) -> tuple[Floats, Floats]:
        tails = np.concatenate(([0.0], 1 - self.breaks[::-1], [1.0]))
        weights = np.append(0.0, np.cumsum(self.levels[::-1] * np.diff(tails)))
        return tails, weights / weights[-1]

    @property
    def spec(self) -> str:
        if not self.breaks.size:
            return "mean"
        return f"steps:{','.join(map(number_text, self.levels))}@{','.join(map(number_text, self.breaks))}"

    def density(self, u: ArrayLike) -> Floats:
        return np.asarray(self.levels[np.searchsorted(self.breaks, np.asarray(u), side="right")])

    def crossing(self, level: ArrayLike) -> Floats:
        return np.asarray(np.concatenate(([0.0], self.breaks, [1.0]))[np.searchsorted(self.levels, np.asarray(level))])

    def tail_weight(self, mass: ArrayLike) -> Floats:
        return np.asarray(np.interp(np.asarray(mass, np.float64), *self._tail_weights))

    def head_weight(self, mass: ArrayLike) -> Floats:
        edges = np.concatenate(([0.0], self.breaks, [1.0]))
        weights = np.append(0.0, np.cumsum(self.levels * np.diff(edges)))
        return np.asarray(np.interp(np.asarray(mass, np.float64), edges, weights))

    def g(self, costs: ArrayLike, beta: ArrayLike) -> Floats:
        """g_β of each cost. `beta` is (M − 1,), or (…, M − 1) with leading axes that broadcast against `costs`."""
        excess = np.maximum(np.asarray(costs)[..., None] - self._checked(beta), 0.0)
        return np.asarray(self.levels[0] * np.asarray(costs) + np.sum(excess * self.jumps, axis=-1))

    def slope(self, costs: ArrayLike, beta: ArrayLike) -> Floats:
        """The derivative of g_β from the right, so that a cost which sits on β is charged for growing."""
        reached = np.asarray(costs)[..., None] >= self._checked(beta)
        return np.asarray(self.levels[0] + np.sum(reached * self.jumps, axis=-1))

    def offset(self, beta: ArrayLike) -> Floats:
        """R^β − E g_β: (…, M − 1) -> (…)."""
        return np.asarray(np.sum(self._checked(beta) * self.jumps * (1 - self.breaks), axis=-1))

    def upper_sub_risk(self, costs: ArrayLike, beta: ArrayLike, weights: ArrayLike | None = None) -> float:
        """R^β of a distribution: never below its risk, and equal to it at `best_beta`."""
        atoms, mass = worst_first(costs, weights)
        return float(np.average(self.g(atoms, beta), weights=mass) + self.offset(beta))

    def best_beta(self, costs: ArrayLike, weights: ArrayLike | None = None) -> Floats:
        """The β of least sub-risk: the quantiles of the cost at the breaks."""
        atoms, mass = worst_first(costs, weights)
        return atoms[np.searchsorted(running_share(mass)[:-1], 1 - self.breaks, side="right")]

    def _checked(self, beta: ArrayLike) -> Floats:
        thresholds = np.array(beta, np.float64, ndmin=1)
        if thresholds.shape[-1] != len(self.breaks):
            raise TailwiseError(f"β needs {len(self.breaks)} values, one for each break, not {thresholds.shape[-1]}.")
        return thresholds

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Steps) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> bytes:
        return self.levels.tobytes() + self.breaks.tobytes()

    def __str__(self) -> str:
        # A user's own spectrum comes back from a file as thousands of steps.
        return self.spec if len(self.levels) <= _MOST_LEVELS_SHOWN else f"{len(self.levels)} steps"

    def __repr__(self) -> str:
        return f"<spectrum {self}>"


class Mean(Steps):
    """Every quantile counts alike."""

    def __init__(self) -> None:
        super().__init__([1.0])


class CVaR(Steps):
    """The mean of the worst share `tau` = 1 − `level` of the outcomes."""

    def __init__(self, level: float) -> None:
        check_level("cvar", level)
        self.level, self.tau = level, complement(level)
        super().__init__(*(([0.0, 1 / (1 - level)], [level]) if level > 0 else ([1.0], [])))

    @property
    def spec(self) -> str:
        return f"cvar:{number_text(self.level)}"

    @property
    def words(self) -> str:
        return "mean" if self.tau == 1 else f"worst {100 * self.tau:.10g}%"

    def lower_risk(self, returns: ArrayLike, weights: ArrayLike | None = None) -> float:
        return lower_cvar(returns, self.tau, weights)


class Worst(CVaR):
    """CVaR, given by the share `tau` of outcomes that count. That may be too small to show in 1 − `tau`."""

    def __init__(self, tau: float) -> None:
        super().__init__(min(complement(check_tau(tau)), 1 - 2**-53))
        self.tau = float(tau)

    @property
    def spec(self) -> str:
        return f"worst:{(100 * Decimal(number_text(self.tau))).normalize():f}%"

    def upper_risk(self, costs: ArrayLike, weights: ArrayLike | None = None) -> float:
        return 0.0 - self.lower_risk(-as_numbers(costs), weights)


class Blend(Steps):
    """(1 − `weight`) · mean + `weight` · CVaR at `level`."""

    def __init__(self, weight: float, level: float) -> None:
        if not 0 <= weight <= 1:
            raise TailwiseError(f"The weight of blend, its first number, must be from 0 to 1, not {weight!r}.")
        check_level("blend", level)
        self.weight, self.level = weight, level
        super().__init__(*(([1 - weight, 1 - weight + weight / (1 - level)], [level]) if level > 0 else ([1.0], [])))

    @property
    def spec(self) -> str:
        return f"blend:{number_text(self.weight)},{number_text(self.level)}"


class Custom(Steps):
    """A user's own σ: a function on (0, 1) that increases, is never negative, and integrates to 1.

    It is held as thousands of steps, halved wherever σ still varies, so jumps and an integrable pole at 1 are fine.
    """

    def __init__(self, density: Callable[[float], float], name: str = "custom") -> None:
        self.name = name
        sigma = np.vectorize(density, otypes=[np.float64])
        # The ends are approached but never evaluated.
        edges = np.concatenate(([1e-15], np.arange(1, 256) / 256, [1 - 1e-15]))
        values = sigma(edges)
        while True:
            rises, widths = np.diff(values), np.diff(edges)
            if not (np.isfinite(values).all() and values[0] >= 0 and (rises >= -1e-12 * values[1:]).all()):
                raise TailwiseError("A spectrum must be finite inside (0, 1), at least 0, and never decrease.")
            coarse = np.flatnonzero((rises * widths > _CELL_ERROR) & (widths > 1e-14))
            if not coarse.size or len(edges) > _MAX_CELLS:
                break
            middles = edges[coarse] + widths[coarse] / 2
            edges, values = np.insert(edges, coarse + 1, middles), np.insert(values, coarse + 1, sigma(middles))
        simpson = (values[:-1] + 4 * sigma(edges[:-1] + widths / 2) + values[1:]) / 6
        super().__init__(np.maximum.accumulate(simpson), edges[1:-1])

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Pow(Spectrum):
    """σ(u) = u^(α/(1−α)) / (1 − α) at `level` α: the mean of the worst of 1/(1 − α) independent draws."""

    level: float

    def __post_init__(self) -> None:
        check_level("pow", self.level)

    @property
    def spec(self) -> str:
        return f"pow:{number_text(self.level)}"

    def density(self, u: ArrayLike) -> Floats:
        return np.asarray(np.power(u, self.level / (1 - self.level)) / (1 - self.level))

    def crossing(self, level: ArrayLike) -> Floats:
        if self.level == 0:
            return Mean().crossing(level)
        return np.asarray(np.clip(np.multiply(level, 1 - self.level), 0, 1) ** ((1 - self.level) / self.level))

    def tail_weight(self, mass: ArrayLike) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(-np.expm1(np.log1p(-np.clip(mass, 0, 1)) / (1 - self.level)))

    def head_weight(self, mass: ArrayLike) -> Floats:
        return np.asarray(np.clip(mass, 0, 1) ** (1 / (1 - self.level)))


@dataclass(frozen=True)
class Wang(Spectrum):
    """σ(u) = φ(Φ⁻¹(u) − α) / φ(Φ⁻¹(u)) at `level` α: for a normal cost, the mean plus α standard deviations."""

    level: float

    def __post_init__(self) -> None:
        if not 0 <= self.level <= MAX_WANG_LEVEL:
            raise TailwiseError(f"The level of wang must be from 0 to {MAX_WANG_LEVEL:g}, not {self.level!r}.")

    @property
    def spec(self) -> str:
        return f"wang:{number_text(self.level)}"

    def density(self, u: ArrayLike) -> Floats:
        from scipy.special import ndtri

        if self.level == 0:
            return Mean().density(u)
        return np.asarray(np.exp(self.level * (ndtri(u) - self.level / 2)))

    def crossing(self, level: ArrayLike) -> Floats:
        from scipy.special import ndtr

        if self.level == 0:
            return Mean().crossing(level)
        with np.errstate(divide="ignore"):
            return np.asarray(ndtr(np.log(np.maximum(level, 0.0)) / self.level + self.level / 2))

    def tail_weight(self, mass: ArrayLike) -> Floats:
        from scipy.special import ndtr, ndtri

        return np.asarray(ndtr(ndtri(np.clip(mass, 0, 1)) + self.level))

    def head_weight(self, mass: ArrayLike) -> Floats:
        from scipy.special import ndtr, ndtri

        return np.asarray(ndtr(ndtri(np.clip(mass, 0, 1)) - self.level))
