"""Testing episodes for what a certificate assumes: that the next state depends on the state and action alone."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.tabular.dependence import Finding, Outcomes
from tailwise.tabular.episodes import Episodes
from tailwise.tabular.sorting import distinct

# Each of the three kinds of test fires on sound data with at most about this chance. Their tail bounds are loose,
# so the measured rate is far lower.
_LEVEL = 0.004
# Steps, and places in the log, are merged into at most this many ranges.
_FINEST = 96


class Diagnosis(NamedTuple):
    """What the tests found, each as a sentence or None. Counting by step mends the first, and nothing the second."""

    step_dependence: str | None
    flaw: str | None


def diagnose(
    log: Episodes,
    states: Sequence[str],
    actions: Sequence[str],
    *,
    per_step: bool,
    rewards: Floats | None = None,
    known_start: bool = False,
) -> Diagnosis:
    """Test for dependence on the step; then, step by step if need be, on the past and on the place in the log.

    Args:
        per_step: the steps are counted apart already.
        rewards: the reward of each of `log.outcomes`. Changes that move it are found sooner.
    """

    def subject(findings: Sequence[Finding]) -> str | None:
        best = max(findings)
        if best.evidence <= math.log(len(findings) / _LEVEL):
            return None
        return f"What follows action {actions[best.action]!r} in state {states[best.state]!r}"

    rows, step_dependence = _Transitions(log, per_step, rewards), None
    if not per_step and (pair := subject([rows.test(_ranges(log.step), ordered=True)])):
        rows, step_dependence = _Transitions(log, True, rewards), f"{pair} changes with the step."

    # Parallel episodes are often written as they finish, short ones first. Their ids then give the true order.
    # Both orders are tested if they differ by over a fifth of the log on average.
    position = np.arange(len(log.rank))
    in_step = np.abs(log.rank - position).mean() <= len(position) / 5
    places = [_ranges(log.rank)] if in_step else [_ranges(log.rank), _ranges(position)]
    drift = [rows.test(np.repeat(place, log.lengths), ordered=True, learning=True) for place in places]
    memory = [rows.test(level, ordered=False) for level in rows.pasts()]
    # A drift makes neighbouring steps look alike too, while memory never looks like a drift.
    if pair := subject(drift):
        flaw = (
            f"{pair} differs between earlier and later episodes, so they do not come from one problem. Keep only "
            "the episodes that reflect the problem as it is now. If the log was sorted by how episodes turned out, "
            "number them in the order in which they began."
        )
    elif pair := subject(memory):
        flaw = (
            f"{pair} depends on what came before it in the episode, so the state is not the whole state. Add what "
            "is missing, such as the last action or the last state, to the state."
        )
    elif not known_start and (start := _start_drift(log, places)) is not None:
        flaw = (
            f"The share of episodes that start in {states[start]!r} differs between earlier and later episodes. Keep "
            "only the episodes that start as they do now. If the log was sorted by start, restore its order."
        )
    else:
        flaw = None
    return Diagnosis(step_dependence, flaw)


class _Transitions:
    """A log's transitions, grouped by state and action, and by step if `per_step`."""

    def __init__(self, log: Episodes, per_step: bool, rewards: Floats | None) -> None:
        self._log = log
        keys, self._outcome = log.keys(per_step)
        scores = []
        if rewards is not None:
            scores.append(np.zeros(len(keys)))
            scores[0][self._outcome] = rewards[log.outcome]
        self._outcomes = Outcomes(keys, np.bincount(self._outcome).astype(float), *scores)
        self._residuals = [self._outcomes.centred(score) for score in (self._outcomes.rarity, *scores)]
        # Within an episode a pair's outcomes decide its later visits, which skews a pair that few episodes reach.
        episodes = len(log.lengths)
        visited = _cells(self._outcomes.pair[self._outcome], np.repeat(np.arange(episodes), log.lengths))[0]
        self._bias = 1 / np.sqrt(np.bincount(visited))

    def test(self, level: Ints, *, ordered: bool, learning: bool = False) -> Finding:
        cells = _cells(self._outcome, level)
        return self._outcomes.test(*cells, ordered=ordered, bias=self._bias, learning=learning)

    def pasts(self) -> Iterator[Ints]:
        """Summaries of what came before each transition in its episode."""
        log = self._log
        action = log.outcomes[log.outcome, 1]
        pair = distinct(*log.outcomes[:, :2].T)[1][log.outcome]

        def before(values: Ints, lag: int) -> Ints:
            return np.where(log.step >= lag, np.roll(values, lag) + 1, 0)

        yield (last_action := before(action, 1))
        yield (last_pair := before(pair, 1))
        yield (earlier_action := before(action, 2))
        yield _joined(last_action, earlier_action, before(action, 3))
        yield _joined(last_pair, before(pair, 2))
        # A hidden condition shows as runs of unusual outcomes, or as whole episodes that go better than others.
        unusual = (self._residuals[0] > 0)[self._outcome].astype(np.int64)
        yield 2 * before(unusual, 1) + (last_action == action + 1)
        residual = self._residuals[-1][self._outcome]
        so_far = np.cumsum(residual) - residual
        so_far -= np.repeat(so_far[log.offsets[:-1]], log.lengths)
        yield (so_far > 0.25).astype(np.int64) + (so_far > -0.25)


def _start_drift(log: Episodes, places: Sequence[Ints]) -> int | None:
    """A state whose share of the starts changes along the log, if there is one."""
    starts, start = np.unique(log.outcomes[log.outcome[log.offsets[:-1]], 0], return_inverse=True)
    keys = np.zeros((len(starts), 5), np.int64)
    keys[:, 3] = starts
    outcomes = Outcomes(keys, np.bincount(start).astype(float))
    for place in places:
        # Starts that carry on from the episode before are not independent, and so get a stricter test.
        if outcomes.test(*_cells(start, place), ordered=True, bias=0.0).evidence > -2.5 * math.log(_LEVEL):
            shift = np.bincount(start, place - place.mean())
            return int(starts[np.argmax(np.abs(shift))])
    return None


def _ranges(values: Ints) -> Ints:
    """Whole numbers from 0, merged into at most `_FINEST` equal ranges."""
    return values * _FINEST // max(int(values.max()) + 1, _FINEST)


def _joined(*columns: Ints) -> Ints:
    """One level for each distinct row."""
    sizes = [int(column.max()) + 1 for column in columns]
    if math.prod(sizes) <= len(columns[0]):
        return np.asarray(np.ravel_multi_index(columns, sizes))
    return distinct(*columns)[1]


def _cells(outcome: Ints, level: Ints) -> tuple[Ints, Ints, Floats]:
    """The distinct rows of outcome and level, sorted, and how often each occurs."""
    width = int(level.max()) + 1
    codes = outcome * width + level
    if codes.max() < len(codes):
        counts = np.bincount(codes)
        codes, counts = np.flatnonzero(counts), counts[counts > 0]
    else:
        codes, counts = np.unique(codes, return_counts=True)
    return *np.divmod(codes, width), counts.astype(float)
