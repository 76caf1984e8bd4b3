"""A measure turns the distribution of a total into one number. Here are those that are not spectra."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from decimal import Decimal
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from tailwise.arrays import Floats
from tailwise.errors import TailwiseError
from tailwise.risk.distributions import as_numbers, running_share, worst_first

# Sums of rewards and of probabilities are off by up to this share, which must not move a total across a threshold.
SUM_NOISE = 1e-11


class Measure(ABC):
    """A number made from the distribution of a total. `parse_measure(measure.spec)` gives the same numbers."""

    # Whether spreading a cost out, at the same mean, never lowers the risk. Bounds are tighter where it does not.
    convex: ClassVar[bool] = True

    @property
    @abstractmethod
    def spec(self) -> str:
        """The measure as the command line takes it."""

    @property
    def words(self) -> str:
        """The measure as tables and plots name it."""
        return str(self)

    @abstractmethod
    def upper_risk(self, costs: ArrayLike, weights: ArrayLike | None = None) -> float:
        """The measure of samples, or of a weighted distribution, where high values are bad."""

    def lower_risk(self, returns: ArrayLike, weights: ArrayLike | None = None) -> float:
        """The same where low values are bad."""
        return 0.0 - self.upper_risk(-as_numbers(returns), weights)

    def __str__(self) -> str:
        return self.spec


@dataclass(frozen=True)
class VaR(Measure):
    """The value at risk: for a cost, the least x with P(total > x) ≤ 1 − `level`."""

    level: float
    convex: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not 0 < self.level < 1:
            raise TailwiseError(f"The level of var must be in (0, 1), as in var:0.95, not {self.level}.")

    @property
    def spec(self) -> str:
        return f"var:{number_text(self.level)}"

    def upper_risk(self, costs: ArrayLike, weights: ArrayLike | None = None) -> float:
        atoms, mass = worst_first(costs, weights)
        allowed = complement(self.level) * (1 + SUM_NOISE)
        return float(atoms[np.searchsorted(running_share(mass)[:-1], allowed, side="right")])


@dataclass(frozen=True)
class Chance(Measure):
    """The chance that the total is strictly worse than `threshold`. Less is better, for a reward too."""

    threshold: float
    convex: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not math.isfinite(self.threshold):
            raise TailwiseError(f"The threshold of chance must be a finite number, not {self.threshold}.")

    @property
    def spec(self) -> str:
        return f"chance:{number_text(self.threshold)}"

    def upper_risk(self, costs: ArrayLike, weights: ArrayLike | None = None) -> float:
        atoms, mass = worst_first(costs, weights)
        # At a threshold of 0, the noise comes from terms of the usual size that cancel.
        size = abs(self.threshold) or min(1.0, float(np.abs(atoms).max())) / 100
        return float(mass[atoms > self.threshold + SUM_NOISE * size].sum() / mass.sum())

    def lower_risk(self, returns: ArrayLike, weights: ArrayLike | None = None) -> float:
        return Chance(-self.threshold).upper_risk(-as_numbers(returns), weights)


@dataclass(frozen=True)
class Entropic(Measure):
    """The certainty equivalent of an exponential utility: for a cost, log E exp(θ·total) / θ."""

    theta: float

    def __post_init__(self) -> None:
        if not 0 < self.theta < math.inf:
            raise TailwiseError(f"The risk aversion of entropic must be a positive number, not {self.theta}.")

    @property
    def spec(self) -> str:
        return f"entropic:{number_text(self.theta)}"

    def upper_risk(self, costs: ArrayLike, weights: ArrayLike | None = None) -> float:
        atoms, mass = worst_first(costs, weights)
        return float(atoms[0]) + _log_mean_exp(self.theta * (atoms - atoms[0]), mass / mass.sum()) / self.theta


@dataclass(frozen=True)
class EVaR(Measure):
    """The entropic value at risk: for a cost, the infimum over θ > 0 of entropic:θ − log(1 − `level`) / θ."""

    level: float

    def __post_init__(self) -> None:
        check_level("evar", self.level)

    @property
    def spec(self) -> str:
        return f"evar:{number_text(self.level)}"

    def upper_risk(self, costs: ArrayLike, weights: ArrayLike | None = None) -> float:
        from scipy.optimize import minimize_scalar

        atoms, mass = worst_first(costs, weights)
        mass, spread, radius = mass / mass.sum(), float(atoms[0] - atoms[-1]), -math.log1p(-self.level)
        if not (spread and radius):
            return float(atoms @ mass)
        gaps = (atoms - atoms[0]) / spread

        def excess(log_theta: float) -> float:
            theta = math.exp(log_theta)
            return (_log_mean_exp(theta * gaps, mass) + radius) / theta

        # It is convex in 1/θ, so it has one minimum; as θ grows it tends to 0, which is the worst case.
        best = minimize_scalar(excess, bounds=(math.log(radius), 60), method="bounded", options={"xatol": 1e-9})
        return float(atoms[0]) + spread * min(float(best.fun), 0.0)


def _log_mean_exp(exponents: Floats, chances: Floats) -> float:
    """log E exp(x) for x ≤ 0, without losing a mean that is close to 1."""
    below_one = float(chances @ np.expm1(exponents))
    return math.log1p(below_one) if below_one > -0.5 else math.log(float(chances @ np.exp(exponents)))


def check_level(kind: str, level: float) -> None:
    if not 0 <= level < 1:
        raise TailwiseError(
            f"The level of {kind} must be at least 0 (the mean) and below 1 (the worst case), not {level!r}. "
            "For the mean of the worst 5%, write worst:5% or cvar:0.95."
        )


def complement(share: float) -> float:
    """1 − `share` in decimals, so that 0.95 gives 0.05 and not 0.050000000000000044."""
    return float(1 - Decimal(number_text(share)))


def number_text(number: float) -> str:
    return repr(float(number)).removesuffix(".0")
