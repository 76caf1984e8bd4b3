"""What exploration or a log yields: counts of transitions and, from a log, its episodes."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from tailwise.arrays import Bools, Floats, Ints, group_offsets, group_starts, spans
from tailwise.checks import MAX_HORIZON, check_horizon
from tailwise.errors import TailwiseError
from tailwise.storage import PathLike, read_archive, write_archive
from tailwise.tabular.dependence import Finding, compare_counts
from tailwise.tabular.episodes import Episodes
from tailwise.tabular.names import positions
from tailwise.tabular.overlap import Hashes, episode_marks, shared_episodes
from tailwise.tabular.sorting import distinct, row_order

Amounts = TypeVar("Amounts", Ints, Floats)

FORMAT_VERSION = 2
MAX_TRANSITIONS = 9 * 10**18  # counts are 64-bit integers
# Counts are taken to come from different problems when one problem would give them less often than this.
_COINCIDENCE = 1e-4
_DIFFERENT = "The data come from different problems, and cannot be added"
_LOG_ARRAYS = ("outcomes", "outcome", "lengths", "truncated", "rank")


def tally(keys: Ints, counts: Amounts) -> tuple[Ints, Amounts]:
    """Sort the rows of `keys`, adding up the counts of equal rows."""
    order = row_order(*keys.T)
    firsts = group_starts(*(column[order] for column in keys.T))
    return keys[order[firsts]], np.add.reduceat(counts[order], firsts) if len(firsts) else counts


def _not_among(names: Sequence[str], among: Sequence[str]) -> tuple[str, ...]:
    return tuple(names[at] for at in np.flatnonzero(positions(names, among) < 0).tolist())


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Transition counts. They are sufficient for planning, however much data they stand for.

    Attributes:
        keys: (n, 5) distinct sorted rows of layer, state, action, next state and terminal flag. The layer is the
            step from 0 if `per_step`, and otherwise 0.
        counts: (n,) how often each row was seen, at least once.
        start_counts: (S,) how many episodes began in each state.
        sources: a tag for each independent body of data, so that none is counted twice.
        known_start: the (S,) start distribution, where the simulator states it.
        offered: (m, 3) sorted rows of layer, state and action that the simulator offers. None for logs.
        marks: (logged episodes, 2) hashes by which logs that overlap are recognised. None without logs.
        log: the logged episodes themselves. None without logs, and in files of format 1.
        origin: the simulator's "table", as a `table_signature`, or its "environment", in words; where known.
        flaw: why no certificate can rest on these counts, if exploration found a reason.
    """

    states: tuple[str, ...]
    actions: tuple[str, ...]
    horizon: int
    per_step: bool
    keys: Ints
    counts: Ints
    start_counts: Ints
    sources: tuple[str, ...]
    known_start: Floats | None = None
    offered: Ints | None = None
    marks: Hashes | None = None
    log: Episodes | None = None
    origin: Mapping[str, Any] = field(default_factory=dict)
    flaw: str | None = None

    @classmethod
    def from_log(
        cls,
        states: Sequence[str],
        actions: Sequence[str],
        ids: Sequence[str],
        *,
        episode: Ints,
        state: Ints,
        action: Ints,
        next_state: Ints,
        terminal: Bools,
        truncated: Bools | None = None,
        paid: Mapping[str, Floats] | None = None,
        file_row: Ints | None = None,
        per_step: bool = False,
        horizon: int | None = None,
    ) -> "Dataset":
        """The dataset of a log whose rows are grouped by episode, each episode in order and whole from its start.

        Args:
            episode: each row's position in `ids`, as `state`, `action` and `next_state` are in their lists.
            paid: the log's own "reward", and its costs by name. NaN stands for a blank.
            file_row: where each row stood in the file, if not in this order.
            per_step: count each step apart, and leave out the steps past the horizon.
            horizon: the default is the length of the longest episode.
        """
        offsets = group_offsets(episode)
        lengths, firsts = np.diff(offsets), offsets[:-1]
        if horizon is None and lengths.max() > MAX_HORIZON:
            raise TailwiseError(f"The log has an episode of more than {MAX_HORIZON:,} steps; give a horizon.")
        horizon = int(lengths.max()) if horizon is None else horizon
        check_horizon(horizon)
        names = np.array(ids)[episode[firsts]]
        # Shorter ids come first, so that 9 is before 10, and "run9" before "run10".
        rank = np.argsort(np.lexsort((names, np.char.str_len(names))))
        # The order of a file whose episodes do not run forwards says nothing of time.
        place = np.arange(len(episode)) if file_row is None else file_row
        forwards = (np.diff(place) > 0)[np.diff(episode) == 0].all()
        order = np.argsort(place[firsts] if forwards else rank)
        rows = spans(firsts[order], lengths[order])
        outcomes, outcome = distinct(*(column.astype(np.int64) for column in (state, action, next_state, terminal)))
        cut_short = np.zeros(len(firsts), bool) if truncated is None else truncated[offsets[1:] - 1]
        signals = {name: np.asarray(values, float)[rows] for name, values in (paid or {}).items()}
        log = Episodes(outcomes, outcome[rows], lengths[order], cut_short[order], rank[order], signals)
        marks = episode_marks(log, names[order].tolist(), states, actions)
        # This does not depend on the file's format, its order of rows or its episode ids.
        tag = f"log {hashlib.sha256(np.sort(marks[:, 1]).tobytes()).hexdigest()[:16]}"
        keys, counts = log.counted(per_step, horizon)
        started = np.bincount(state[firsts], minlength=len(states))
        shape = tuple(states), tuple(actions), int(horizon), per_step
        return cls(*shape, keys, counts, started, (tag,), marks=marks, log=log)

    @property
    def transitions(self) -> int:
        return int(self.counts.sum())

    @property
    def episodes(self) -> int:
        return int(self.start_counts.sum())

    @property
    def start(self) -> Floats:
        """The start distribution: known, or else estimated."""
        return self.start_counts / max(self.episodes, 1) if self.known_start is None else self.known_start

    @property
    def is_logged(self) -> bool:
        """Whether `log` holds every episode that was counted."""
        return self.log is not None and len(self.log.lengths) == self.episodes

    def by_step(self) -> "Dataset":
        """Data that are wholly logged, counted again with each step apart."""
        assert self.log is not None
        keys, counts = self.log.counted(True, self.horizon)
        return replace(self, per_step=True, keys=keys, counts=counts)

    def renamed(self, states: tuple[str, ...], actions: tuple[str, ...]) -> "Dataset":
        """The same data, indexed by these lists, which must hold all of its names."""
        state, action = positions(self.states, states), positions(self.actions, actions)

        def reindex(rows: Ints) -> Ints:
            rows = rows.copy()
            rows[:, 1::2], rows[:, 2] = state[rows[:, 1::2]], action[rows[:, 2]]
            return rows

        start_counts, start = np.zeros(len(states), np.int64), np.zeros(len(states))
        start_counts[state], start[state] = self.start_counts, self.start
        keys, counts = tally(reindex(self.keys), self.counts)
        known_start = None if self.known_start is None else start
        offered = None if self.offered is None else np.unique(reindex(self.offered), axis=0)
        by_name: dict[str, Any] = {"start_counts": start_counts, "known_start": known_start, "offered": offered}
        if self.log is not None:
            by_name["log"] = self.log.with_outcomes(reindex(self.log.keys(per_step=False)[0])[:, 1:])
        return replace(self, states=states, actions=actions, keys=keys, counts=counts, **by_name)

    def __add__(self, other: "Dataset") -> "Dataset":
        """Both bodies of data, from the same problem, as one. States and actions are matched by name."""
        self._check_origin(other)
        if repeated := set(self.sources) & set(other.sources):
            raise TailwiseError(
                f"Both datasets hold the same data ({min(repeated)}); counting it twice would falsify certificates."
            )
        marks = [part.marks for part in (self, other) if part.marks is not None]
        if len(marks) == 2 and (shared := shared_episodes(*marks)):
            raise TailwiseError(
                f"The logs seem to share {shared:,} episode(s); counting those twice would falsify certificates. Add "
                "only the new episodes. If all are new, give them ids that the other log does not use."
            )
        if self.per_step != other.per_step:
            raise TailwiseError("One dataset counts per step and the other pools its steps, so they cannot be added.")
        if self.transitions + other.transitions > MAX_TRANSITIONS:
            raise TailwiseError(f"A dataset holds at most {MAX_TRANSITIONS:.0e} transitions.")
        for whole, part in ((self, other), (other, self)):
            stray = _not_among(part.states, whole.states) + _not_among(part.actions, whole.actions)
            if whole.offered is not None and stray:
                raise TailwiseError(f"{_DIFFERENT}: only one of them has {min(stray)!r}.")
        states = self.states + _not_among(other.states, self.states)
        actions = self.actions + _not_among(other.actions, self.actions)
        first, second = self.renamed(states, actions), other.renamed(states, actions)
        starts = [part.known_start for part in (first, second) if part.known_start is not None]
        if len(starts) == 2 and not np.allclose(starts[0], starts[1], rtol=1e-9, atol=0):
            raise TailwiseError("The datasets were explored from different starts, so they cannot be added.")
        if "table" not in self.origin.keys() & other.origin.keys():
            first._check_counts(second)
        keys, counts = tally(np.vstack((first.keys, second.keys)), np.concatenate((first.counts, second.counts)))
        offers = [part.offered for part in (first, second) if part.offered is not None]
        horizon = max(self.horizon, other.horizon)
        # Per-step offers cover their own horizon only, and say nothing of the steps after it.
        covered = offers and (not self.per_step or max(rows[-1, 0] for rows in offers) == horizon - 1)
        return Dataset(
            states=states,
            actions=actions,
            horizon=horizon,
            per_step=self.per_step,
            keys=keys,
            counts=counts,
            start_counts=first.start_counts + second.start_counts,
            sources=self.sources + other.sources,
            known_start=starts[0] if starts else None,
            offered=np.unique(np.vstack([*offers, keys[:, :3]]), axis=0) if covered else None,
            marks=np.vstack(marks) if marks else None,
            log=first.log + second.log if first.log and second.log else first.log or second.log,
            origin={**self.origin, **other.origin},
            flaw=self.flaw or other.flaw,
        )

    def _check_origin(self, other: "Dataset") -> None:
        for kind in self.origin.keys() & other.origin.keys():
            mine, theirs = self.origin[kind], other.origin[kind]
            if kind == "table" and not math.isclose(mine, theirs, rel_tol=0, abs_tol=1e-9):
                raise TailwiseError(f"{_DIFFERENT}: the tables that were explored have different dynamics.")
            if kind != "table" and mine != theirs:
                raise TailwiseError(f"{_DIFFERENT}: {mine} and {theirs}.")

    def _check_counts(self, other: "Dataset") -> None:
        """Refuse data, indexed alike, whose counts show other dynamics or other starts."""
        finding = compare_counts(self.keys, self.counts, other.keys, other.counts)
        # Where the dynamics change with the step, pooled counts differ whenever the policies do.
        if finding.evidence > 0 and self.is_logged and other.is_logged and not self.per_step:
            first, second = self.by_step(), other.by_step()
            finding = compare_counts(first.keys, first.counts, second.keys, second.counts)
        self.refuse_difference(finding)
        if self.known_start is None and other.known_start is None and not (self.is_logged and other.is_logged):
            keys = np.zeros((len(self.states), 5), np.int64)
            keys[:, 3] = np.arange(len(self.states))
            mine, theirs = ((keys[seen > 0], seen[seen > 0]) for seen in (self.start_counts, other.start_counts))
            if compare_counts(*mine, *theirs).evidence > -math.log(_COINCIDENCE):
                raise TailwiseError(f"{_DIFFERENT}: their episodes start in different states, or in different shares.")

    def refuse_difference(self, finding: Finding) -> None:
        """Raise an error if a comparison of these counts with others found more than chance explains."""
        if finding.evidence > -math.log(_COINCIDENCE):
            raise TailwiseError(
                f"{_DIFFERENT}: what follows action {self.actions[finding.action]!r} in state "
                f"{self.states[finding.state]!r} differs by far more than chance allows."
            )

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the dataset atomically, as an npz archive."""
        header = {name: getattr(self, name) for name in ("states", "actions", "horizon", "per_step", "sources")}
        present = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        header |= {"origin": dict(self.origin), "flaw": self.flaw}
        if self.log is not None:
            header["paid"] = list(self.log.paid)
            present |= {f"log_{name}": getattr(self.log, name) for name in _LOG_ARRAYS}
            present |= {f"log_paid_{at}": values for at, values in enumerate(self.log.paid.values())}
        write_archive(path, "dataset", FORMAT_VERSION, header, present, overwrite=overwrite)

    @classmethod
    def load(cls, path: PathLike) -> "Dataset":
        """Read a dataset that `save` wrote."""
        with read_archive(path, "dataset", FORMAT_VERSION) as (header, arrays):
            check_horizon(header["horizon"])
            fields: dict[str, Any] = {name: tuple(header[name]) for name in ("states", "actions", "sources")}
            # Format 1 kept neither the origin nor the episodes.
            if header["version"] > 1:
                fields |= {"origin": dict(header["origin"]), "flaw": header["flaw"]}
            if "paid" in header:
                paid = {name: arrays.pop(f"log_paid_{at}") for at, name in enumerate(header["paid"])}
                fields["log"] = Episodes(**{name: arrays.pop(f"log_{name}") for name in _LOG_ARRAYS}, paid=paid)
            fields.update(arrays)
            data = cls(horizon=header["horizon"], per_step=header["per_step"], **fields)
            ends = [data.horizon if data.per_step else 1, len(data.states), len(data.actions), len(data.states), 2]
            inside = all(
                rows.dtype == np.int64 and ((rows >= 0) & (rows < ends[: rows.shape[1]])).all()
                for rows in (data.keys, data.offered)
                if rows is not None
            )
            fitting = data.keys.shape == (len(data.counts), 5) and data.start.shape == (len(data.states),)
            marked = data.marks is None or (data.marks.dtype == np.uint64 and data.marks.shape[1:] == (2,))
            logged = data.log is None or data.log.is_consistent(len(data.states), len(data.actions))
            if not (inside and fitting and marked and logged and (data.counts > 0).all()):
                raise ValueError("its arrays do not agree")
            return data

    def __repr__(self) -> str:
        return f"Dataset({self.transitions:,} transitions in {self.episodes:,} episodes, {len(self.states)} states)"
