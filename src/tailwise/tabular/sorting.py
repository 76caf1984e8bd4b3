"""Sorting rows of small whole numbers."""

import math

import numpy as np

from tailwise.arrays import Ints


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
