"""What the text of one cell means: a name, a flag or a number.

The parsers raise `ValueError` with the end of a sentence, which the table completes with the row and the cell.
"""

import re
import unicodedata
from contextlib import suppress
from decimal import Decimal

import numpy as np

from tailwise.arrays import Floats
from tailwise.tabular.names import plain_name

PADDING = " \t\r\n\0\u00a0\u2007\u2009\u200b\u202f\u3000\ufeff"

_FLOAT_ID = re.compile(r"-?(?:(?:0|[1-9][0-9]{0,14})\.0+|[0-9]\.[0-9]+[eE]\+[01][0-9])")
_TRUE = re.compile(r"1([.,]0+(e\+0+)?)?|true|t|yes|y|x", re.IGNORECASE)
_FALSE = re.compile(r"|0([.,]0+(e\+0+)?)?|false|f|no|n", re.IGNORECASE)

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_PLAIN = _FULL_WIDTH | str.maketrans("−–‐‑\u00a0\u2009\u202f’⁄", "----   '/") | dict.fromkeys(map(ord, "$€£¥₹"))
_NUMBER = re.compile(r"([-+]?) *([0-9.,][0-9.,' ]*?)([eE][-+]?[0-9]{1,4})? *(%?)")
_EITHER_WAY = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")
_DIGITS = {
    mark: re.compile(rf"([0-9]*|[1-9][0-9]{{0,2}}(?:[{other}' ][0-9]{{3}})+)(?:[{mark}]([0-9]*))?")
    for mark, other in (".,", ",.")
}
# Each pattern starts at the mark, which makes the search of a long column fast.
_SURELY_DECIMAL = {
    mark: re.compile(
        rf"[{mark}](?:(?:[0-9]{{1,2}}|[0-9]{{4,}})(?![0-9.,])|[0-9]+[eE]|(?<![0-9]{{2}}.)(?<![1-9].)[0-9]"
        rf"|(?<=[0-9]{{4}}.)|(?<=[{other}' ][0-9]{{3}}.))"
    )
    for mark, other in (".,", ",.")
}
_SURELY_GROUPING = {mark: re.compile(rf"[{mark}][0-9]{{3}}[.,][0-9]") for mark in ".,"}


def parse_name(text: str, exact: bool = False) -> str:
    """A state, action or episode: 3.0 loses its point and, unless `exact`, a tuple or an array its brackets."""
    if text.isdecimal():
        return text
    name = unicodedata.normalize("NFC", text.strip(PADDING))
    if _FLOAT_ID.fullmatch(name) and (number := Decimal(name)) == int(number):
        return str(int(number))
    return name if exact else plain_name(name)


def is_true(text: str) -> bool:
    return bool(_TRUE.fullmatch(plain_name(text).translate(_FULL_WIDTH)))


def parse_flag(text: str) -> bool:
    """True or false; an empty cell is false."""
    if not (is_true(text) or _FALSE.fullmatch(plain_name(text).translate(_FULL_WIDTH))):
        raise ValueError("is neither true nor false. Write 1 or 0, true or false, or yes or no")
    return is_true(text)


class NumberStyle:
    """Which mark a table's `numbers` show to be decimal, and which to group thousands; "" where that is not clear."""

    def __init__(self, numbers: str, separator: str) -> None:
        decimal = "".join(mark for mark in ".," if _SURELY_DECIMAL[mark].search(numbers))
        grouping = "".join(mark for mark in ".," if mark not in decimal and _SURELY_GROUPING[mark].search(numbers))
        if separator == "," and decimal == ".":
            grouping = ","
        # Semicolons are the separator of the countries that write a thousand as 1.000.
        if not decimal and (grouping or separator != ";"):
            decimal = "," if grouping == "." else "."
        self.decimal, self.grouping = (marks if len(marks) == 1 else "" for marks in (decimal, grouping))

    def parse_plain(self, texts: list[str]) -> Floats | None:
        """A whole column at once, if it holds nothing but digits and the decimal mark."""
        if self.decimal and not "".join(texts).encode().translate(None, f"0123456789eE+- {self.decimal}".encode()):
            with suppress(ValueError):
                return np.array([text.replace(",", ".") for text in texts], np.float64)
        return None

    def parse(self, text: str) -> float:
        """A decimal, a percentage, a fraction, or an amount of money, which may be negative as (5) or 5-."""
        plain = text.translate(_PLAIN).strip(PADDING)
        if not plain:
            raise ValueError("is missing. Write a number in every row, also where it is 0")
        if plain[0] == "(" and plain[-1] == ")":
            plain = f"-{plain[1:-1]}"
        elif plain[-1] in ")]":  # [0.5], or tensor(0.5)
            plain = "" if "," in plain_name(plain) else plain_name(plain)
        elif plain[-1] == "-":
            plain = f"-{plain[:-1]}"
        top, slash, bottom = plain.partition("/")
        if not slash:
            return self._parse_decimal(plain)
        # "1 100/200" is not 1100/200.
        if " " in top.strip() or not (divisor := self._parse_decimal(bottom)):
            raise ValueError("is not a number")
        return self._parse_decimal(top) / divisor

    def _parse_decimal(self, text: str) -> float:
        if not (number := _NUMBER.fullmatch(text.strip())):
            raise ValueError("is not a number")
        sign, digits, exponent, percent = number.groups("")
        marks = ".,"
        if not exponent and (unclear := _EITHER_WAY.fullmatch(digits)):
            mark = unclear[1]
            if mark not in (self.decimal, self.grouping):
                raise ValueError(
                    f"is ambiguous. Write {digits.replace(mark, '')} if the {mark!r} groups thousands, or {digits}0 "
                    "if it is the decimal mark"
                )
            marks = mark if mark == self.decimal else marks.replace(mark, "")
        for mark in marks:
            if (parts := _DIGITS[mark].fullmatch(digits)) and any(parts.groups()):
                whole = re.sub("[^0-9]", "", parts[1])
                return float(f"{sign}{whole}.{parts[2] or 0}e{int(exponent[1:] or 0) - 2 * bool(percent)}")
        raise ValueError("is not a number")
