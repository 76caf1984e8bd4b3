"""A problem from a function that lists a state's outcomes. Only the states that can be reached are visited."""

import gc
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import numpy as np

from tailwise.arrays import Floats
from tailwise.errors import TailwiseError, TooLargeError
from tailwise.progress import progress
from tailwise.tabular.model import Model, check_outcomes
from tailwise.tabular.names import name_of

MAX_STATES = 2_000_000
MAX_OUTCOMES_OF_A_STATE = 1_000_000
# Outcomes become arrays in batches this large, since as tuples they take several times the memory.
_BATCH = 20_000
_FORM = "(action, probability, next_state, reward), perhaps followed by terminal and a dict of costs"

Row = Sequence[Any]


def from_function(
    outcomes: Callable[..., Any],
    start: Any,
    *,
    actions: Iterable[Any] | Callable[[Any], Iterable[Any]] | None = None,
    max_states: int = MAX_STATES,
) -> Model:
    """The problem that a function describes, over the states that can be reached from `start`.

    Args:
        outcomes: `outcomes(state)` yields `(action, probability, next_state, reward)` for each outcome, perhaps
            followed by `terminal` and a dict of costs. An episode also ends on reaching a state with no outcomes.
            Given `actions`, it is `outcomes(state, action)`, and the tuples leave out the action, as Gymnasium's do.
        start: a state, or {state: probability}. A state is a number, a text or a tuple of those.
        actions: the actions of every state, or a function that gives those of one.
        max_states: a problem that reaches more is refused, since it may have no end.
    """
    if not isinstance(start, Mapping | Hashable):
        raise TailwiseError(f"The start is a state or a dict of probabilities. Write {start!r} as a tuple.")
    chances = dict(start) if isinstance(start, Mapping) else {start: 1.0}
    listing = outcomes if actions is None else _by_action(outcomes, actions)
    queue = [state for state, chance in chances.items() if chance != 0]
    position = {state: place for place, state in enumerate(queue)}
    table = _Outcomes()
    rows: list[Row] = []
    targets: list[int] = []
    counts: list[int] = []
    with progress("Listing states", None, "state") as advance, _rare_collections():
        for state in queue:
            if (listed := listing(state)) is None or type(listed) is dict:
                raise TailwiseError(
                    f"For the state {state!r}, the function gives {listed!r:.60}. It must yield {_FORM}."
                )
            listed = list(itertools.islice(listed, MAX_OUTCOMES_OF_A_STATE))
            try:
                for row in listed:
                    if (target := position.get(row[2])) is None:
                        if row[1] > 0 and not (len(row) > 4 and row[4]):
                            target = position[row[2]] = len(queue)
                            queue.append(row[2])
                        else:  # it is not visited, unless another outcome leads on to it
                            target = ~table.unvisited[row[2]]
                    targets.append(target)
            except (TypeError, LookupError, ValueError) as error:
                raise TailwiseError(
                    f"The state {state!r} has the outcome {row!r:.200}. An outcome is {_FORM}, and a state is a "
                    f"number, a text or a tuple ({error})."
                ) from error
            rows += listed
            counts.append(len(listed))
            if len(rows) >= _BATCH or len(counts) == len(queue):
                _check_size(queue, max_states, state, counts[-1])
                advance(len(counts) - table.visited)
                table.add(rows, targets, counts[table.visited :])
                rows, targets = [], []
    return table.model(position, chances)


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Searching a million states for garbage again and again would be a third of the work."""
    thresholds = gc.get_threshold()
    gc.set_threshold(max(thresholds[0], 10 * _BATCH))
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _by_action(outcomes: Callable[..., Any], actions: Any) -> Callable[[Any], Iterator[Row]]:
    fixed = () if callable(actions) else tuple(actions)

    def listing(state: Any) -> Iterator[Row]:
        for action in actions(state) if callable(actions) else fixed:
            if (listed := outcomes(state, action)) is None:
                raise TailwiseError(f"The function gives None for action {action!r} in state {state!r}; give a list.")
            for outcome in listed:
                yield action, *outcome

    return listing


def _check_size(queue: list[Any], max_states: int, state: Any, outcomes: int) -> None:
    if outcomes >= MAX_OUTCOMES_OF_A_STATE:
        raise TooLargeError(f"The state {state!r} has {outcomes:,} outcomes or more. Cut off its distribution's tail.")
    if len(queue) > max_states:
        raise TooLargeError(
            f"More than {max_states:,} states can be reached, such as {queue[-2]!r} and {queue[-1]!r}. If a part of "
            "the state grows without bound, cap it, and if it is a float, round it. Otherwise raise max_states."
        )


class _Outcomes:
    """The outcomes so far, as columns. A next state is its place in the queue, or ~its place in `unvisited`."""

    def __init__(self) -> None:
        self.visited = 0
        self._count = 0
        self.unvisited: dict[Any, int] = defaultdict(itertools.count().__next__)
        self._actions: dict[Any, int] = defaultdict(itertools.count().__next__)
        self._batches: list[dict[str, Any]] = []
        self._costs: list[dict[str, Floats]] = []

    def add(self, rows: list[Row], targets: list[int], counts: list[int]) -> None:
        """Append the outcomes of the next states in the queue, each of which has its count of them."""
        source = np.repeat(self.visited + np.arange(len(counts)), counts)
        self.visited += len(counts)
        self._count += len(rows)
        check_outcomes(self._count)
        widths = set(map(len, rows))
        try:
            if not widths <= {4, 5, 6}:
                raise ValueError(f"one has {(widths - {4, 5, 6}).pop()} parts")
            width = max(widths, default=4)
            if len(widths) > 1:
                rows = [(*row, *(False, {})[len(row) - 4 :]) for row in rows]
            batch = {
                "state": source,
                "action": np.fromiter(map(self._actions.__getitem__, map(itemgetter(0), rows)), np.int64, len(rows)),
                "probability": np.fromiter(map(itemgetter(1), rows), np.float64, len(rows)),
                "next_state": np.array(targets, np.int64),
                "reward": np.fromiter(map(itemgetter(3), rows), np.float64, len(rows)),
                "terminal": np.array(list(map(itemgetter(4), rows)) if width > 4 else np.zeros(len(rows)), np.float64),
            }
            if not np.isin(batch["terminal"], (0, 1)).all():
                raise ValueError("terminal must be true or false")
            costs = list(map(itemgetter(5), rows)) if width > 5 else []
            names = dict.fromkeys(itertools.chain.from_iterable(costs))
            self._costs.append({name: np.array([each.get(name, 0) for each in costs], np.float64) for name in names})
        except (TypeError, ValueError, AttributeError) as error:
            raise TailwiseError(f"An outcome is {_FORM}; {error}. The outcomes include {rows[0]!r:.200}.") from error
        self._batches.append(batch)

    def model(self, position: dict[Any, int], start: Mapping[Any, float]) -> Model:
        if not self._count:
            raise TailwiseError("The function lists no outcomes for the start.")
        sizes = [len(batch["state"]) for batch in self._batches]
        columns = {
            name: np.concatenate([batch.pop(name) for batch in self._batches]) for name in list(self._batches[0])
        }
        costs = {
            name: np.concatenate(
                [part.get(name, np.zeros(size)) for part, size in zip(self._costs, sizes, strict=True)]
            )
            for name in dict.fromkeys(itertools.chain.from_iterable(self._costs))
        }
        places = np.array([position.setdefault(state, len(position)) for state in self.unvisited], np.int64)
        later = columns["next_state"] < 0
        columns["next_state"][later] = places[~columns["next_state"][later]]
        has_actions = np.bincount(columns["state"], minlength=len(position)) > 0
        columns["terminal"] = (columns["terminal"] > 0) | ~has_actions[columns["next_state"]]
        states, actions = list(position), list(self._actions)
        chances = [chance for chance in start.values() if chance != 0]
        return Model.from_outcomes(
            **columns,
            costs={name_of(name): values for name, values in costs.items()},
            states=states,
            actions=actions,
            start=np.pad(np.array(chances, np.float64), (0, len(states) - len(chances))),
            locate=lambda row: f"State {states[columns['state'][row]]!r}, action {actions[columns['action'][row]]!r}",
        )
