"""Hashes that tell whether two tables are one problem, and whether two logs share episodes.

Each episode leaves two *marks*: a hash of its id and a hash of its transitions. Equal transitions alone prove nothing,
since short episodes recur by chance, and nor do equal ids, since many logs count from 1. So the test is whether
episodes with the same label agree more often than chance allows. The label is the id or, in case the episodes were
renumbered, the episodes that came just before.
"""

import hashlib
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tailwise.arrays import Floats, Ints
from tailwise.tabular.episodes import Episodes
from tailwise.tabular.model import Model

Hashes = NDArray[np.uint64]

_PREDECESSORS = 8
_BEYOND_CHANCE = math.log(1e9)


def episode_marks(log: Episodes, ids: Sequence[str], states: Sequence[str], actions: Sequence[str]) -> Hashes:
    """The (episodes, 2) marks of a log."""
    rows = _of_outcomes(log.step, log.outcomes[log.outcome], states, actions)
    return np.column_stack((_of_names(ids), np.add.reduceat(rows, log.offsets[:-1])))


def table_signature(model: Model) -> float:
    """A random projection of a table's probabilities. It ignores rewards, the start, and the order of rows."""
    keys = model.outcome_keys
    hashes = _of_outcomes(2 * keys[:, 0] + keys[:, 4], keys[:, 1:], model.states, model.actions)
    return float(np.sum(model.probability * (hashes / 2.0**64 - 0.5)))


def _of_outcomes(first: Ints, outcomes: Ints, states: Sequence[str], actions: Sequence[str]) -> Hashes:
    """A hash of each number in `first` with the names of its state, action and next state."""
    of_state, hashes = _of_names(states), first.astype(np.uint64)
    for names, column in zip((of_state, _of_names(actions), of_state), outcomes.T[:3], strict=True):
        hashes = _mixed(hashes, names[column])
    return hashes


def shared_episodes(first: Hashes, second: Hashes) -> int:
    """About how many episodes two sets of marks have in common; 0 if chance explains their likeness."""
    (ids, paths), (other_ids, other_paths) = first.T, second.T
    frequency = _occurrences(other_paths, paths) / len(paths)
    same_id = _occurrences(other_ids, ids)
    same = int(np.isin(_mixed(other_ids, other_paths), _mixed(ids, paths)).sum())
    # Where every shared id agrees, even episodes that are all alike may be the same ones.
    if same == same_id.sum() > 0 or _beyond_chance(same, (same_id * frequency)[same_id > 0]):
        return same
    before, other_before = _predecessors(paths), _predecessors(other_paths)
    # A run of episodes that recurs within one log identifies no place in it.
    labelled = (_occurrences(other_before, before) == 1) & (_occurrences(other_before, other_before) == 1)
    pairs = _mixed(other_before, other_paths[_PREDECESSORS:])[labelled]
    same = int(np.isin(pairs, _mixed(before, paths[_PREDECESSORS:])).sum())
    return same + _PREDECESSORS if _beyond_chance(same, frequency[_PREDECESSORS:][labelled]) else 0


def _beyond_chance(hits: int, chances: Floats) -> bool:
    """Whether independent trials with these chances hardly ever have so many hits, by Chernoff's bound."""
    expected, trials = float(np.minimum(chances, 1).sum()), len(chances)
    if hits <= expected:
        return False
    misses = trials - hits
    log_ratio = hits * math.log(hits / expected) + (misses and misses * math.log(misses / (trials - expected)))
    return log_ratio > _BEYOND_CHANCE


def _occurrences(wanted: Hashes, among: Hashes) -> Ints:
    among = np.sort(among)
    return np.searchsorted(among, wanted, "right") - np.searchsorted(among, wanted)


def _predecessors(paths: Hashes) -> Hashes:
    """For each episode that has enough before it, a hash of those."""
    runs = np.zeros(max(0, len(paths) - _PREDECESSORS), np.uint64)
    for offset in range(_PREDECESSORS):
        runs = _mixed(runs, paths[offset : offset + len(runs)])
    return runs


def _of_names(names: Sequence[str]) -> Hashes:
    digests = (hashlib.blake2b(name.encode(errors="replace"), digest_size=8).digest() for name in names)
    return np.frombuffer(b"".join(digests), "<u8")


def _mixed(first: Hashes, second: Hashes) -> Hashes:
    mixed = (first * np.uint64(0x9E3779B97F4A7C15) ^ second) * np.uint64(0xBF58476D1CE4E5B9)
    return mixed ^ (mixed >> np.uint64(29))
