"""Every kind of limit in one form: a spectral risk, of a rising function of a total cost, within a bound.

The reward counts as a negative cost. With u the *disutility* of a total z,

    a spectrum       is its own risk of u(z) = z;
    chance:X         is the mean of u(z) = [z > X], and a limit on VaR is one on such a chance;
    entropic:θ ≤ d   holds just if the mean of u(z) = exp(θ(z − d)) is at most 1.
"""

import math
from dataclasses import dataclass

import numpy as np

from tailwise.arrays import Floats
from tailwise.errors import TailwiseError
from tailwise.risk import Chance, Entropic, EVaR, Limit, Mean, Objective, Spectrum, VaR
from tailwise.risk.measures import SUM_NOISE, complement

# Exponents are cut off here, which leaves a double room for the multipliers.
_MAX_EXPONENT = 300.0


@dataclass(frozen=True)
class Criterion:
    """A limit on a spectral risk. Subclasses are the other kinds."""

    limit: Limit

    @staticmethod
    def of(limit: Limit) -> "Criterion":
        if limit.rate is not None:
            raise TailwiseError(f"A rate is for deep training. Limit the mean total of {limit.signal} instead.")
        if isinstance(limit.measure, Spectrum):
            return Criterion(limit)
        if isinstance(limit.measure, Chance):
            return ChanceCriterion(limit)
        if isinstance(limit.measure, Entropic):
            return EntropicCriterion(limit, limit.measure.theta)
        raise TailwiseError(f"{limit.measure} cannot be used under limits.")

    @property
    def sign(self) -> int:
        """The signal times this is the cost."""
        return -self.limit.objective.sign

    @property
    def spectrum(self) -> Spectrum:
        return self.limit.measure if isinstance(self.limit.measure, Spectrum) else Mean()

    @property
    def is_spectral(self) -> bool:
        return isinstance(self.limit.measure, Spectrum)

    @property
    def level(self) -> float:
        """The total cost around which the limit is decided."""
        return self.sign * self.limit.bound

    @property
    def bound(self) -> float:
        return self.risk(self.limit.bound)

    def disutility(self, totals: Floats) -> Floats:
        return totals

    def saturates(self, total: float) -> bool:
        """Whether `disutility` understates this total."""
        return False

    def risk(self, value: float) -> float:
        """A value of the limit's own measure, in the units of the disutility."""
        return self.sign * value

    def value(self, risk: float) -> float:
        """The inverse of `risk`."""
        return self.sign * risk + 0.0


@dataclass(frozen=True)
class ChanceCriterion(Criterion):
    @property
    def level(self) -> float:
        assert isinstance(self.limit.measure, Chance)
        # A total that passes the threshold only through floating-point error is not worse than it.
        return self.sign * self.limit.measure.threshold + SUM_NOISE * abs(self.limit.measure.threshold)

    def disutility(self, totals: Floats) -> Floats:
        return (totals > self.level).astype(np.float64)

    def risk(self, value: float) -> float:
        return value

    def value(self, risk: float) -> float:
        return min(max(risk, 0.0), 1.0)


@dataclass(frozen=True)
class EntropicCriterion(Criterion):
    theta: float

    def disutility(self, totals: Floats) -> Floats:
        return np.exp(np.minimum(self.theta * (totals - self.level), _MAX_EXPONENT))

    def saturates(self, total: float) -> bool:
        return self.theta * (total - self.level) > _MAX_EXPONENT

    def risk(self, value: float) -> float:
        return float(self.disutility(np.array(self.sign * value)))

    def value(self, risk: float) -> float:
        return self.sign * (self.level + (math.log(risk) / self.theta if risk > 0 else -math.inf))


def without_var(limit: Limit) -> Limit:
    """The same limit, with a VaR put as a chance."""
    if isinstance(limit.measure, VaR):
        return Limit(limit.signal, Chance(limit.bound), complement(limit.measure.level), limit.rate)
    return limit


def refuse_unsolved(objective: Objective, limits: tuple[Limit, ...]) -> None:
    """Refuse the measures that have no such form, and say what comes nearest."""
    if isinstance(objective.measure, VaR | EVaR):
        nearest = "chance:X" if isinstance(objective.measure, VaR) else "entropic:θ"
        raise TailwiseError(
            f"Under limits, the objective cannot be {objective.measure}. Use {nearest} or "
            f"cvar:{objective.measure.level:g}; `plan` takes it where there are no limits."
        )
    for limit in limits:
        if isinstance(limit.measure, EVaR):
            radius, toward = -math.log1p(-limit.measure.level), "+" if limit.objective.sign > 0 else "-"
            raise TailwiseError(
                f"A limit cannot be on {limit.measure}. For any θ, a limit on entropic:θ with the bound "
                f"{limit.bound:g} {toward} {radius:.4g}/θ makes sure of it."
            )
