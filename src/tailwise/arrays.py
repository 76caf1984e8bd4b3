"""Array type names, and the index arithmetic of sparse rows."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


def offsets_of(lengths: Ints) -> Ints:
    """Where each row starts in a flat array, with the total at the end: (n,) -> (n + 1,)."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def owners(offsets: Ints) -> Ints:
    """The row of each flat entry: the inverse of `offsets_of`."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def spans(starts: Ints, lengths: Ints) -> Ints:
    """The ranges [start, start + length), one after another."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def group_starts(*sorted_columns: NDArray[np.generic]) -> Ints:
    """The positions at which a run of equal rows begins."""
    changed = np.zeros(len(sorted_columns[0]), np.bool_)
    changed[:1] = True
    for column in sorted_columns:
        changed[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(changed)


def group_offsets(*sorted_columns: NDArray[np.generic]) -> Ints:
    """`group_starts`, with the number of rows at the end."""
    return np.append(group_starts(*sorted_columns), len(sorted_columns[0]))
