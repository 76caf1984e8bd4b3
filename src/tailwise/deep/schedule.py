"""How far a run has come. Noise, step sizes and aims follow its `progress`, which goes from 0 to 1."""

import math
from dataclasses import dataclass

import numpy as np

from tailwise.arrays import Floats

_SHORTEST_LAP = 10  # updates
_FLAT = 0.01  # of all that a run has gained


@dataclass
class Timetable:
    """Progress moves evenly, so as to reach 1 at update `last`. It stays at 0 while starts are raced."""

    last: int
    updates: int = 0
    progress: float = 0.0
    race_length: int = 0  # updates of each start
    race_end: int = 0
    critics_only: int = 0  # the first updates, in which the policy stays as it is
    winding_down: bool = False

    @property
    def racing(self) -> bool:
        return self.updates < self.race_end

    @property
    def finished(self) -> bool:
        return self.updates >= self.last

    @property
    def lap_updates(self) -> int:
        """The updates so far; in a race, only those of the start that made the last one."""
        return (self.updates - 1) % self.race_length + 1 if 0 < self.updates <= self.race_end else self.updates

    def plan_race(self, starts: int, usual: int, length: int) -> None:
        """The `usual` starts take at most a third of the run. A race that would be too short to tell is left out."""
        if starts > 1 and (affordable := min(length, self.last // max(3 * usual, 2 * starts))) >= min(
            length, _SHORTEST_LAP
        ):
            self.race_length, self.race_end = affordable, affordable * starts

    def tick(self) -> None:
        if not self.racing:
            self.progress += (1 - self.progress) / (self.last - self.updates)
        self.updates += 1

    def crossed(self, before: float, start: float, parts: int) -> bool:
        """Whether progress has completed one of the equal parts from `start` to 1, since it was at `before`."""
        then, now = (math.floor((each - start) / (1 - start) * parts + 1e-9) for each in (before, self.progress))
        return now > max(then, 0)

    def wind_down(self, more: int) -> None:
        """Go through the rest of the schedule in at most `more` updates."""
        self.last, self.winding_down = min(self.last, self.updates + more), True

    def begin_again(self, more: int) -> None:
        """Go through the whole schedule once more, in `more` updates."""
        self.last, self.progress, self.winding_down = self.updates + more, 0.0, False

    def extend(self, more: int) -> None:
        """End after `more` updates. A run past its middle goes back, as far as the middle, to learn at a good pace."""
        self.last, self.winding_down = max(self.updates + more, self.race_end + 1), False
        self.progress = min(self.progress, max(0.5, self.updates / self.last))


def clear_gain(history: Floats) -> float:
    """What a run has gained, or 0 if that could be chance.

    `history` has a row for each update: the objective's value as a gain, and the greatest share of a limit used.
    """
    if len(history) < 12:
        return 0.0
    latest = np.array_split(history[:, 0], 4)[-1]
    gained = float(np.median(latest) - history[: len(history) // 10 + 1, 0].mean())
    # The scatter is measured from one update to the next, so that a steady rise is not taken for it.
    return gained if gained > 3 * np.diff(latest).std() / math.sqrt(2) else 0.0


def has_settled(history: Floats) -> bool:
    """Whether a run has learned something, and its last quarter was like the one before and within the limits."""
    *_, before, latest = (np.median(quarter, axis=0) for quarter in np.array_split(history, 4))
    return bool(abs(latest[0] - before[0]) < _FLAT * clear_gain(history) and latest[1] <= 1)
