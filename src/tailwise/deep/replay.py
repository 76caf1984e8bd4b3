"""Past experience, for methods that learn off-policy."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tailwise.deep.rollout import Batch
from tailwise.deep.settings import Count, Settings
from tailwise.deep.states import State, part_of


class Memory(Protocol):
    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


class ReplaySettings(Settings):
    replay: Count = Field(100, description="past updates whose steps are kept")
    replayed: Count = Field(10, description="how many of those each update uses, the newest included")

    @property
    def footprint(self) -> tuple[int, int]:
        return self.decisions * self.replayed, self.decisions * self.replay


class Replay:
    """The latest batches, whole, so that their traces stay unbroken."""

    def __init__(self, settings: ReplaySettings) -> None:
        self._settings = settings
        self._batches: list[Batch] = []

    def mixed_with(self, fresh: Batch, random: np.random.Generator) -> Batch:
        """Keep the batch, and return it with some older ones."""
        self._batches = [*self._batches, fresh][-self._settings.replay :]
        older = random.permutation(len(self._batches) - 1)[: self._settings.replayed - 1]
        return Batch.join([fresh, *(self._batches[index] for index in older)])

    def state(self) -> State:
        return {
            f"{age}.{name}": values
            for age, batch in enumerate(self._batches)
            for name, values in batch._asdict().items()
        }

    def restore(self, state: State) -> None:
        self._batches = []
        while columns := part_of(state, str(len(self._batches))):
            since_format_1 = {"earned": np.zeros(len(columns["ages"])), "skipped": np.zeros_like(columns["signals"])}
            self._batches.append(Batch(**since_format_1 | columns))


class Transitions:
    """The latest decisions, one by one: `inputs`, `draws`, `signals`, `following` inputs, `final`, `skipped`."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._added = capacity, 0
        self._columns: State = {}

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def add(self, batch: Batch) -> None:
        columns = {name: getattr(batch, name) for name in ("inputs", "draws", "signals", "final", "skipped")}
        self._write(columns | {"following": batch.following(batch.inputs, batch.after_cuts)})

    def sample(self, count: int, random: np.random.Generator) -> State:
        rows = random.integers(len(self), size=count)
        return {name: values.take(rows, axis=0) for name, values in self._columns.items()}

    def state(self) -> State:
        return {name: values[: len(self)] for name, values in self._columns.items()} | {"added": np.array(self._added)}

    def restore(self, state: State) -> None:
        self._added = 0
        self._write({name: values for name, values in state.items() if name != "added"})
        self._added = int(state["added"])

    def _write(self, columns: dict[str, NDArray[Any]]) -> None:
        count = len(columns.get("inputs", ()))
        rows = (self._added + np.arange(count))[-self._capacity :] % self._capacity
        for name, values in columns.items():
            if name not in self._columns:
                self._columns[name] = np.zeros((self._capacity, *values.shape[1:]), values.dtype)
            self._columns[name][rows] = values[-self._capacity :]
        self._added += count
