"""Sorting and matching rows of small whole numbers."""

import math

import numpy as np

from tailwise.arrays import Bools, Ints, group_offsets, owners


def row_order(*columns: Ints) -> Ints:
    """The stable order of rows by the first column, then the second, and so on. No entry may be negative.

    Where a row and its position fit in one integer, sorting those is ten times as fast as `np.lexsort`.
    """
    count = len(columns[0])
    sizes, shift = [int(column.max(initial=0)) + 1 for column in columns], count.bit_length()
    if math.prod(sizes) << shift >= 2**63:
        return np.lexsort(columns[::-1])
    packed = np.zeros(count, np.int64)
    for column, size in zip(columns, sizes, strict=True):
        packed *= size
        packed += column
    packed <<= shift
    packed += np.arange(count)
    packed.sort()
    return packed & ((1 << shift) - 1)


def distinct(*columns: Ints) -> tuple[Ints, Ints]:
    """The distinct rows of these columns, sorted, and the position of each row among them."""
    order = row_order(*columns)
    offsets = group_offsets(*(column[order] for column in columns))
    position = np.empty(len(order), np.int64)
    position[order] = owners(offsets)
    return np.column_stack([column[order[offsets[:-1]]] for column in columns]), position


def row_positions(rows: Ints, listed: Ints) -> Ints:
    """The position of each of `rows` in `listed`, or −1."""
    merged, position = distinct(*np.vstack((rows, listed)).T)
    found = np.full(len(merged), -1)
    found[position[len(rows) :]] = np.arange(len(listed))
    return found[position[: len(rows)]]


def among(rows: Ints, listed: Ints) -> Bools:
    """Whether each of `rows` is a row of `listed`."""
    return row_positions(rows, listed) >= 0
