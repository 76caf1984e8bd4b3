"""What is asked of a policy: an objective to optimise, and limits to keep.

Both measure the total of a *signal*: the reward, whose low tail is bad, or a cost, whose high tail is.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from tailwise.errors import TailwiseError
from tailwise.risk.measures import Chance, Measure
from tailwise.risk.parsing import parse_measure
from tailwise.risk.spectra import CVaR, Mean, Worst

REWARD = "reward"
MAX_LIMITS = 32


@dataclass(frozen=True, init=False)
class Objective:
    """A `measure` of the total reward, or of the cost that `minimise` names. Values are in the signal's own sign."""

    measure: Measure
    signal: str

    def __init__(self, measure: Measure | str = "mean", minimise: str | None = None) -> None:
        self.__dict__.update(measure=parse_measure(measure), signal=minimise or REWARD)

    @property
    def sign(self) -> int:
        """1 for the reward and −1 for a cost: the signal times this is a gain."""
        return 1 if self.signal == REWARD else -1

    @property
    def direction(self) -> int:
        """1 if a greater value is better, and −1 if a smaller one is: for any cost, and for any chance."""
        return -1 if isinstance(self.measure, Chance) else self.sign

    @property
    def tau(self) -> float | None:
        """The share of worst totals that count, if the measure is a CVaR or the mean."""
        return self.measure.tau if isinstance(self.measure, CVaR) else 1.0 if self.measure == Mean() else None

    def value(self, totals: ArrayLike, weights: ArrayLike | None = None) -> float:
        """The measure of samples of the total, or of a weighted distribution."""
        return (self.measure.lower_risk if self.sign > 0 else self.measure.upper_risk)(totals, weights)

    @property
    def words(self) -> str:
        """The measure as tables and plots name it."""
        if isinstance(self.measure, Chance):
            return f"chance {'below' if self.sign > 0 else 'above'} {self.measure.threshold:.10g}"
        return self.measure.words

    def __str__(self) -> str:
        return f"{self.words} of {self.signal}"


def as_objectives(
    tau: float | Iterable[float] | None,
    objective: Measure | str | Iterable[Measure | str] | None,
    minimise: str | None = None,
) -> list[Objective]:
    """An objective for each share `tau` of worst totals, and then one for each measure."""
    measures = [*map(Worst, _listed(tau)), *_listed(objective)]
    if not measures:
        raise TailwiseError("Give at least one tau, or an objective such as worst:5%.")
    return [Objective(measure, minimise) for measure in measures]


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


@dataclass(frozen=True, init=False)
class Limit:
    """The `measure` of the total of `signal` must be no worse than `bound`.

    That is at most `bound` for a cost or a chance, and at least `bound` for the signal "reward". In deep training,
    `rate` also limits the mean cost per step.
    """

    signal: str
    measure: Measure
    bound: float
    rate: float | None

    def __init__(self, signal: str, measure: Measure | str, bound: float, rate: float | None = None) -> None:
        measure, bound = parse_measure(measure), _finite(bound, f"The bound on {signal}")
        if isinstance(measure, Chance) and not 0 <= bound <= 1:
            raise TailwiseError(f"The bound on {measure} of {signal} is a probability, from 0 to 1, not {bound:g}.")
        rate = None if rate is None else _finite(rate, f"The rate of {signal}")
        self.__dict__.update(signal=signal, measure=measure, bound=bound, rate=rate)

    @property
    def objective(self) -> Objective:
        """The quantity that is limited."""
        return Objective(self.measure, self.signal)

    def kept_by(self, value: float) -> bool:
        return self.objective.direction * (value - self.bound) >= 0

    def __str__(self) -> str:
        return f"{self.measure} of {self.signal} {'>=' if self.objective.direction > 0 else '<='} {self.bound:.10g}"


LimitLike = Limit | tuple[str, Measure | str, float]


def as_limits(given: LimitLike | Iterable[LimitLike], *, least: int = 1) -> tuple[Limit, ...]:
    """One limit or several, each a `Limit` or a (signal, measure, bound) triple, which may have a rate added."""
    items: list[Any] = [given] if isinstance(given, Limit) else list(given)
    if items and isinstance(items[0], str):
        items = [items]
    if not least <= len(items) <= MAX_LIMITS:
        raise TailwiseError(f"Give from {least} to {MAX_LIMITS} limits, not {len(items)}.")
    if not all(isinstance(item, Limit) or (isinstance(item, Sequence) and len(item) in (3, 4)) for item in items):
        raise TailwiseError('Write each limit as (column, measure, bound), such as ("cost", "cvar:0.75", 3).')
    return tuple(item if isinstance(item, Limit) else Limit(*item) for item in items)


def _finite(given: Any, what: str) -> float:
    try:
        number = float(given)
    except (TypeError, ValueError):
        number = math.nan
    if not abs(number) <= 1e100:
        raise TailwiseError(f"{what} must be a finite number, not {given!r}.")
    return number
