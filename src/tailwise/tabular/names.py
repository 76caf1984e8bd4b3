"""Names of states and actions.

They are text everywhere, so that a table's `3`, an environment's `3` and a policy file's `3` are one state.
"""

import difflib
import numbers
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tailwise.arrays import Ints

_INTEGERS = re.compile(r"(0|-?[1-9][0-9]*)(,(0|-?[1-9][0-9]*))*")
_PLAIN_TYPES = {int, str}
_SPACING = re.compile(r"(?<![0-9])[ _]|[ _](?![0-9])")  # but 1_12 is not 11_2
_CONSTRUCTOR = re.compile(r"\b(?:np\.\w+(?=\()|array(?=\()|tensor(?=\()|c(?=\()|np\.(?=True_|False_))|, *dtype=[\w.]+")
_ITEM = r"""[-+]?[0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?|True_?|False_?|'[^']*'|"[^"]*\""""
_SEQUENCE = re.compile(rf"[(\[\s]*+(?:{_ITEM})(?:[()\[\],\s]++(?:{_ITEM}))*+[)\],\s]*")
# What printing may put round a name: b'wreck', State.WRECK, **wreck**.
_WRAPPING = re.compile(r"""^(?:b(?=['"]))?(['"`]|\*\*)(.+)\1$|^[A-Z]\w+\.(?=[A-Z][A-Z_0-9]+$)""")
# What tells the members of a family apart: fault1 and fault2, zone_a and zone_b, bayA and bayB.
_LABEL = re.compile(r"-?[0-9]+|(?<![^\W\d_])[^\W\d_](?![^\W\d_])|(?<=[a-z])[A-Z]$")

# The next state of a logged step that ended its episode, where the log does not say which state that was.
END = "(end)"


def name_of(value: object) -> str:
    """The name of a state or action: 3 -> "3", (4, True) -> "4,1", and text as it is."""
    if isinstance(value, str):
        return value
    if type(value) is int:  # a black box comes here at every step, and the test for any integer is slow
        return str(value)
    if type(value) is tuple and set(map(type, value)) <= _PLAIN_TYPES:  # and a function may give a million of these
        return ",".join(map(str, value))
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


def plain_name(text: str) -> str:
    """A tuple, list or array as Python, NumPy or R prints it, by its name: "(4, True)" and "[4. 1.]" -> "4,1"."""
    if not (text.endswith((")", "]")) or ", " in text):
        return text
    bare = _CONSTRUCTOR.sub("", text)
    # The interval (0, 5] is no tuple, and nor is "12 (3)".
    if (bare[:1] + bare[-1:] not in ("()", "[]") and not set(bare).isdisjoint("()[]")) or not _SEQUENCE.fullmatch(bare):
        return text
    return ",".join(map(_plain_item, re.findall(_ITEM, bare)))


def _plain_item(item: str) -> str:
    if item[0] in "'\"":
        return item[1:-1]
    if item[0] in "TF":
        return name_of(item[0] == "T")
    return item if item.isdecimal() else name_of(float(item))


def positions(names: Iterable[str], among: Sequence[str]) -> Ints:
    """The first position of each name in `among`, or −1. A name that is not there may be another form of a tuple."""
    names = list(names)
    index = dict(zip(reversed(among), range(len(among) - 1, -1, -1), strict=True))
    found = np.array([index.get(name, -1) for name in names], np.int64)
    if (lost := np.flatnonzero(found < 0)).size:
        index = {plain_name(name): position for name, position in index.items()}
        found[lost] = [index.get(plain_name(names[each]), -1) for each in lost.tolist()]
    return found


def folded(name: str) -> str:
    """A name without the differences that people do not mean: letter case, spacing and a final full stop."""
    return _SPACING.sub("", unicodedata.normalize("NFKC", name).casefold().rstrip("."))


def cost_among(typed: str, costs: Collection[str]) -> str:
    """The cost that a user means: "Cost Damage" and "damage" are cost_damage, and "cost" is the only cost."""
    if typed in costs or typed == "reward":
        return typed
    found = [name for name in costs if folded(name) in (folded(typed), folded(f"cost{typed}"))]
    found = found or [name for name in costs if folded(typed) == "cost"]
    return found[0] if len(found) == 1 else typed


def near_misses(names: Iterable[str], among: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each of `names` that looks like a typo for one of `among`, with that one.

    A typo is another letter case or spacing, another way to write a number, or one letter added, lost, changed or
    moved.
    """
    suspects = {form: name for name in sorted(names, reverse=True) for form in _typo_forms(name)}
    for other in among if suspects else ():
        for name in dict.fromkeys(suspects[form] for form in _typo_forms(other) if form in suspects):
            if name != other:
                yield name, other


def _typo_forms(name: str) -> list[object]:
    """Forms of a name, one of which it shares with each of its near misses."""
    if name.isdecimal():
        return [name.lstrip("0") or "0"]
    plain = re.sub(r"[0-9]*\.[0-9]+", lambda number: f"{float(number[0]):.12g}", folded(_WRAPPING.sub(r"\2", name)))
    plain = re.sub(r"(?<![0-9.])0+(?=[0-9])", "", plain)
    if len(plain) < 3 or not re.search(r"[^\W\d]{3}", plain):
        return [plain]
    labels = " ".join(_LABEL.findall(name)).casefold()
    shorter = [plain[:cut] + plain[cut + 1 :] for cut in range(len(plain))] if 3 < len(plain) < 60 else []
    swapped = [tuple(sorted(plain))] if len(plain) == 3 else []
    return [plain, *swapped, *((form, labels) for form in (plain, *shorter))]


def suggest(name: str, among: Sequence[str]) -> str:
    """A sentence that offers the nearest names, or else the first few."""
    close = [other for other in among[:10_000] if folded(other) == folded(name)]
    if close := close or difflib.get_close_matches(name, among[:10_000], n=3):
        return f"Did you mean {' or '.join(map(repr, close))}?"
    return f"Known names: {', '.join(map(repr, among[:6]))}{', …' if len(among) > 6 else '.'}"
