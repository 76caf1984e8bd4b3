"""A limit on the risk of one cost, and the problem that several of them make."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from tailwise.arrays import Floats
from tailwise.checks import check_discount
from tailwise.errors import TailwiseError, TooLargeError
from tailwise.risk import Custom, Spectrum, Steps, parse_spectrum
from tailwise.tabular.model import MAX_MAGNITUDE, Model
from tailwise.tabular.names import suggest

MAX_STEPS = 20_000
MAX_LIMITS = 32
_FEW_LEVELS = 16
# A risk may pass its bound by this share of the costs' size, which is what floating-point sums leave.
ROUNDING = 1e-12
# Such error is forgiven up to this share of the bound.
_FORGIVEN = 1e-10


@dataclass(frozen=True, init=False)
class Limit:
    """The upper-tail risk of the total of the cost `column` must be at most `bound`."""

    column: str
    spectrum: Spectrum
    bound: float

    def __init__(self, column: str, spectrum: Spectrum | str, bound: float) -> None:
        try:
            number = float(bound)
        except (TypeError, ValueError):
            number = math.nan
        if not abs(number) <= MAX_MAGNITUDE:
            raise TailwiseError(f"The bound on {column} must be a finite number, not {bound!r}.")
        self.__dict__.update(column=column, spectrum=parse_spectrum(spectrum), bound=number)

    @property
    def steps(self) -> Steps | None:
        """The spectrum, if it has so few steps that the search can place each β exactly."""
        few = isinstance(self.spectrum, Steps) and len(self.spectrum.levels) <= _FEW_LEVELS
        return cast(Steps, self.spectrum) if few else None

    @property
    def label(self) -> str:
        """The spectrum in a few characters. A user's own comes back from a file as thousands of steps."""
        if isinstance(self.spectrum, Steps) and not (self.steps or isinstance(self.spectrum, Custom)):
            return f"{len(self.spectrum.levels)} steps"
        return str(self.spectrum)

    def __str__(self) -> str:
        return f"{self.label} of {self.column} <= {self.bound:.10g}"


LimitLike = Limit | tuple[str, Spectrum | str, float]


def as_limits(given: LimitLike | Iterable[LimitLike]) -> tuple[Limit, ...]:
    """One limit or several, each a `Limit` or a (column, spectrum, bound) triple."""
    items: list[Any] = [given] if isinstance(given, Limit) else list(given)
    if items and isinstance(items[0], str):
        items = [items]
    if not 1 <= len(items) <= MAX_LIMITS:
        raise TailwiseError(f"Give from 1 to {MAX_LIMITS} limits, not {len(items)}.")
    if not all(isinstance(item, Limit) or (isinstance(item, Sequence) and len(item) == 3) for item in items):
        raise TailwiseError('Write each limit as (column, spectrum, bound), such as ("cost", "cvar:0.75", 3).')
    return tuple(item if isinstance(item, Limit) else Limit(*item) for item in items)


def cost_of(model: Model, column: str) -> Floats:
    """The cost `column` of each outcome."""
    if column not in model.costs:
        hint = suggest(column, list(model.costs)) if model.costs else 'It has none; their titles begin with "cost".'
        raise TailwiseError(f"The problem has no cost column {column!r}. {hint}")
    return model.costs[column]


@dataclass(frozen=True)
class CostRange:
    """What a cost can add up to, under any policy and any luck.

    Attributes:
        refunds: (H + 1,) at most 0: no state's discounted cost from each step on is below this.
    """

    low: float
    high: float
    refunds: Floats


@dataclass(frozen=True, eq=False)
class Problem:
    """The greatest mean reward within `limits`. Step h, from 0, counts discount^h times, for reward and costs."""

    model: Model
    horizon: int
    limits: tuple[Limit, ...]
    discount: float = 1.0

    def __post_init__(self) -> None:
        self.model.check_horizon(self.horizon)
        check_discount(self.discount)
        if self.horizon > MAX_STEPS:
            raise TooLargeError(f"Limits on risk cover at most {MAX_STEPS:,} steps. Shorten the horizon.")
        for limit in self.limits:
            cost_of(self.model, limit.column)

    @cached_property
    def bounds(self) -> Floats:
        return np.array([limit.bound for limit in self.limits])

    @cached_property
    def ranges(self) -> tuple[CostRange, ...]:
        by_column = {}
        for column in {limit.column for limit in self.limits}:
            low, refunds = self._least_total(self.model.costs[column])
            by_column[column] = CostRange(low, -self._least_total(-self.model.costs[column])[0], refunds)
        return tuple(by_column[limit.column] for limit in self.limits)

    @cached_property
    def slack(self) -> Floats:
        """How far each computed risk may lie above its bound through floating-point error alone."""
        sizes = np.abs(self.bounds) + [abs(span.low) - span.refunds.min() for span in self.ranges]
        # A high top level magnifies the error of the mean excess, which is a difference of two sums.
        tops = [limit.spectrum.levels[-1] if isinstance(limit.spectrum, Steps) else 1.0 for limit in self.limits]
        return np.asarray(ROUNDING * sizes * np.clip(np.array(tops) / 100, 1, 1e4))

    @cached_property
    def doubts(self) -> Floats:
        """The slack where it is too wide to forgive, as beside a large negative cost; elsewhere 0."""
        return np.where(self.slack > _FORGIVEN * np.abs(self.bounds), self.slack, 0.0)

    def _least_total(self, costs: Floats) -> tuple[float, Floats]:
        model = self.model
        least, refunds = np.zeros(len(model.states) + 1), np.zeros(self.horizon + 1)
        for h in reversed(range(self.horizon)):
            firsts = model.pair_offsets[model.offsets_at(h)]
            outcomes, acting = slice(firsts[0], firsts[-1]), np.flatnonzero(np.diff(firsts))
            totals = costs[outcomes] * self.discount**h + least[model.successor[outcomes]]
            least[acting] = np.minimum.reduceat(totals, firsts[acting] - firsts[0])
            refunds[h] = min(0.0, least[acting].min(initial=0))
        return float(least[:-1][model.start > 0].min()), refunds
