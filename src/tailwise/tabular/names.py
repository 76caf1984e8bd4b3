"""Names of states and actions.

They are text everywhere, so that a table's `3`, an environment's `3` and a policy file's `3` are one state.
"""

import difflib
import numbers
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tailwise.arrays import Ints

_INTEGERS = re.compile(r"(0|-?[1-9][0-9]*)(,(0|-?[1-9][0-9]*))*")


def name_of(value: object) -> str:
    """The name of a state or action: 3 -> "3", (4, True) -> "4,1", and text as it is."""
    if isinstance(value, str):
        return value
    if type(value) is int:  # a black box comes here at every step, and the test for any integer is slow
        return str(value)
    if isinstance(value, np.ndarray | np.generic):
        return name_of(value.tolist())
    if isinstance(value, tuple | list):
        return ",".join(map(name_of, value))
    if isinstance(value, numbers.Integral) or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    return str(value)


def values_of(names: Sequence[str]) -> list[Any]:
    """Names as an environment takes them: integers or tuples of integers if all are such, else the text."""
    if not all(_INTEGERS.fullmatch(name) for name in names):
        return list(names)
    return [tuple(map(int, name.split(","))) if "," in name else int(name) for name in names]


def positions(names: Iterable[str], among: Sequence[str]) -> Ints:
    """The position of each name in `among`, or −1."""
    index = {name: position for position, name in enumerate(among)}
    return np.array([index.get(name, -1) for name in names], np.int64)


def suggest(name: str, among: Sequence[str]) -> str:
    """A sentence that offers the nearest names, or else the first few."""
    if close := difflib.get_close_matches(name, among[:10_000], n=3):
        return f"Did you mean {' or '.join(map(repr, close))}?"
    return f"Known names: {', '.join(map(repr, among[:6]))}{', …' if len(among) > 6 else '.'}"
