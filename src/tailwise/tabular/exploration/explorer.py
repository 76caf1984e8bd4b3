"""What exploring a table and exploring a black box share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.checks import check_horizon
from tailwise.errors import TailwiseError
from tailwise.tabular.dataset import Dataset, tally
from tailwise.tabular.exploration.kernels import (
    FOCUS_BONUS,
    INVERSE_BONUS,
    NO_BONUS,
    PAPER_BONUS,
    Bound,
    Counts,
    refresh,
)

# Each explorer's bonus, and whether it acts on E clipped at H.
_RULES = {
    "ucrl": (PAPER_BONUS, False),
    "ucrl-clipped": (PAPER_BONUS, True),
    "express": (INVERSE_BONUS, False),
    "uniform": (NO_BONUS, False),
}
EXPLORERS = tuple(_RULES)
DEFAULT_EXPLORER = "ucrl"
DEFAULT_DELTA = 0.05
_LEAST_WEIGHT = 1e-4


def check_delta(delta: float) -> None:
    if not 0 < delta < 1:
        raise TailwiseError(f"delta is the chance that a guarantee fails, and must be in (0, 1), not {delta!r}.")


@dataclass(frozen=True)
class Settings:
    """The options of `explore`."""

    horizon: int
    explorer: str = DEFAULT_EXPLORER
    per_step: bool = False
    seed: int = 0
    delta: float = DEFAULT_DELTA
    growth: float | None = None
    resume: Dataset | None = None

    def __post_init__(self) -> None:
        check_horizon(self.horizon)
        check_delta(self.delta)
        if self.explorer not in _RULES:
            raise TailwiseError(f"The explorers are {', '.join(EXPLORERS)}; not {self.explorer!r}.")
        if self.seed < 0:
            raise TailwiseError(f"The seed must be at least 0, not {self.seed}.")
        if self.growth is not None and not 0 <= self.growth <= 1:
            raise TailwiseError(f"The growth of batches must be in [0, 1], not {self.growth!r}.")


class Explorer(ABC):
    """An exploration in progress."""

    counts: Counts

    def __init__(
        self,
        settings: Settings,
        states: tuple[str, ...],
        actions: tuple[str, ...],
        offered: Ints,
        start: Floats | None,
        origin: Mapping[str, Any],
    ) -> None:
        self.settings, self.states, self.actions, self.offered = settings, states, actions, offered
        earlier = settings.resume
        already = 0 if earlier is None else earlier.transitions
        # The same seed must not repeat the same draws when it adds to its own data.
        self.random = np.random.default_rng([settings.seed, already])
        nothing = np.zeros((0, 5), np.int64), np.zeros(0, np.int64), np.zeros(len(states), np.int64)
        shape = states, actions, settings.horizon, settings.per_step
        source = f"seed {settings.seed} from transition {already}"
        self.initial = Dataset(*shape, *nothing, (source,), start, offered, origin=origin)
        if earlier is not None:
            if earlier.per_step and earlier.horizon != settings.horizon:
                raise TailwiseError(f"The data to resume from count per step over a horizon of {earlier.horizon}.")
            if settings.per_step and not earlier.per_step and earlier.is_logged:
                earlier = replace(earlier, horizon=settings.horizon).by_step()
            self.initial = replace(self.initial + earlier, horizon=settings.horizon, known_start=start, offered=offered)

    def prepare(self, can_end: bool) -> None:
        """Set up the bounds, once `counts` holds the initial data."""
        settings, pairs = self.settings, len(self.offered)
        confidence = math.log(2 * len(self.states) * len(self.actions) * settings.horizon / settings.delta)

        def bound(kind: int, clipped: bool) -> Bound:
            cap = float(settings.horizon) if clipped else math.inf
            values = np.zeros((settings.horizon + 1, len(self.states) + 1))
            return Bound(
                kind, cap, confidence, float(len(self.states) + can_end), np.ones(pairs), np.zeros(pairs), values
            )

        self.guide, self.error = bound(*_RULES[settings.explorer]), bound(PAPER_BONUS, True)
        refresh(self.counts, self.guide, np.arange(pairs))

    def focus(self, weights: Floats) -> None:
        """From now on, explore so as to make Σ weight/√visits small, over the pairs in `offered`."""
        # No pair is given up for good, since the weights are only estimates.
        weight = weights + _LEAST_WEIGHT * (weights.mean() or 1.0)
        self.guide = self.guide._replace(kind=FOCUS_BONUS, cap=math.inf, weight=weight)
        refresh(self.counts, self.guide, np.arange(len(weight)))

    @property
    def transitions(self) -> int:
        return int(self.counts.seen.sum())

    @property
    def visits(self) -> Ints:
        """How often each pair in `offered` was tried."""
        return np.diff(np.append(0, np.cumsum(self.counts.seen))[self.counts.pair_offsets])

    @property
    def episodes(self) -> int:
        return int(self.counts.started.sum())

    def growth(self, replan_work: float) -> float:
        """A batch's size as a share of the episodes so far.

        A batch should add to the pairs on its path only a small part of what an average pair has, but replanning
        must not cost much more than a second for each doubling of the data.
        """
        if self.settings.growth is not None:
            return float(self.settings.growth)
        scarce = self.transitions <= 1000 * len(self.offered)
        wanted = min(0.1 * self.settings.horizon / len(self.offered), 0.01) if scarce else 0.01
        return max(wanted, min(replan_work / 1e9, 0.1))

    def run(self, total: int, threshold: float, advance: Callable[[float], object]) -> bool:
        """Explore until there are `total` transitions, or until the error bound reaches a positive `threshold`."""
        if threshold > 0:
            refresh(self.counts, self.error, np.arange(len(self.offered)))
        while (before := self.transitions) < total:
            stopped = self._continue(total - before, threshold)
            advance(self.transitions - before)
            if stopped:
                return True
        return False

    @abstractmethod
    def _continue(self, transitions: int, threshold: float) -> bool:
        """Explore for a short while, adding at most `transitions`. True if the bound has reached `threshold`."""

    @abstractmethod
    def _outcome_keys(self) -> Ints:
        """The dataset key of each entry of `counts.seen`."""

    def dataset(self) -> Dataset:
        seen = self.counts.seen > 0
        keys, counts = tally(self._outcome_keys()[seen], self.counts.seen[seen])
        return replace(self.initial, keys=keys, counts=counts, start_counts=self.counts.started.copy())
