"""Named columns, read as names, flags or numbers, with errors that say where."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from tailwise.arrays import Bools, Floats, Ints
from tailwise.checks import MAX_HORIZON
from tailwise.errors import TailwiseError
from tailwise.tabular.names import folded, name_of
from tailwise.tabular.readers.cells import PADDING, NumberStyle, is_true, parse_flag, parse_name
from tailwise.tabular.readers.headers import column_name, count_known, find_column, is_clock, is_cost, lookalike
from tailwise.tabular.reading import settings

Value = TypeVar("Value")

BLANKS = ("", "NA", "N/A", "#N/A", "NaN", "nan", "None", "null", "NULL")
_LETTER = re.compile(r"[^\W\d_]")
_NUMBER = re.compile(r"\s*[-−$€£]*[0-9.]+\s*")
_TWO_HALVES = re.compile(r"[-+−$€£(]*[0-9]+,[0-9]+(\.[0-9]+)?[)%€]?")
_THOUSANDS = re.compile(r"[-+−$€£(]*[1-9][0-9]{0,2},[0-9]{3}(\.[0-9]+)?\)?")


@dataclass(frozen=True)
class Column:
    """A column's cells, and which of them each row holds. Rows share equal cells, which are then parsed once.

    The cells are in the order in which they first appear.
    """

    cells: list[str] | Floats  # floats where a DataFrame or Arrow has numbers
    codes: Ints

    def text(self, cell: int) -> str:
        value = self.cells[cell]
        return value if isinstance(value, str) else "" if np.isnan(value) else name_of(value)

    @cached_property
    def texts(self) -> list[str]:
        return self.cells if isinstance(self.cells, list) else list(map(self.text, range(len(self.cells))))

    @cached_property
    def is_empty(self) -> bool:
        return not any(self.text(cell).strip(PADDING) for cell in range(len(self.cells)))

    @cached_property
    def whole_numbers(self) -> Ints | None:
        """Each row's number, or −1 for a blank, if the column holds nothing but whole numbers from 0 up."""
        names = []
        for cell in range(len(self.cells)):
            names.append(parse_name(self.text(cell)) or "-1")
            if not ((names[-1].isdecimal() and len(names[-1]) < 19) or names[-1] == "-1"):
                return None
        return np.array(list(map(int, names)), np.int64)[self.codes]

    def holds(self, *texts: str) -> Bools:
        """Which rows hold one of `texts`, padding aside."""
        return np.array([text.strip(PADDING) in texts for text in self.texts], np.bool_)[self.codes]

    def select(self, rows: Bools | Ints) -> "Column":
        codes = self.codes[rows]
        first = np.full(len(self.cells), len(codes))
        np.minimum.at(first, codes, np.arange(len(codes)))
        kept = codes[first[codes] == np.arange(len(codes))]
        first[kept] = np.arange(len(kept))
        cells = [self.cells[code] for code in kept.tolist()] if isinstance(self.cells, list) else self.cells[kept]
        return Column(cells, first[codes])


@dataclass(frozen=True)
class Table:
    """The rows of a file or a DataFrame.

    Attributes:
        source: what messages call the table.
        rows: the line of the file on which each row begins, or its label in the DataFrame.
        separator: the file's separator; "" for a DataFrame.
        lengths: how many cells each row was written with.
        used: whether each title's column has been read.
    """

    source: str
    titles: list[str]
    columns: list[Column]
    rows: NDArray[Any]
    separator: str
    lengths: Ints
    used: dict[str, bool] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def row_name(self, row: int) -> str:
        return f"row {self.rows[row]}"

    def locate(self, row: int) -> str:
        return f"{self.source}, {self.row_name(row)}"

    def refuse(self, row: int, cause: str) -> NoReturn:
        raise TailwiseError(f"{self.locate(row)}: {cause}{'' if cause.endswith('?') else '.'}")

    def select(self, rows: Bools) -> "Table":
        if rows.all():
            return self
        columns = [column.select(rows) for column in self.columns]
        return replace(self, columns=columns, rows=self.rows[rows], lengths=self.lengths[rows])

    def has(self, name: str) -> bool:
        """Whether there is such a column, with anything in it."""
        position = find_column(self.source, self.titles, name)
        return position is not None and not self.columns[position].is_empty

    def expect(self, kind: str, required: Sequence[str], optional: Sequence[str] = (), *, clocks: bool = True) -> None:
        """Refuse a table that lacks a required column or has no rows, or that seems to misspell an optional one.

        With `clocks`, a column such as `period` or `month` counts as a misspelling of an optional `step`.
        """
        spare = self.spare(*required, *optional)
        for name in (*required, *optional):
            if find_column(self.source, self.titles, name) is not None:
                continue
            parts = [title for title, _ in spare if column_name(re.sub(r"[\W_]+\w{1,2}\W?$|\d+$", "", title)) == name]
            if name in required and len(parts) > 1:
                raise TailwiseError(
                    f"{self.source} has the {name} in several columns ({', '.join(parts[:6])}). Join them into one "
                    f"column {name!r}, with cells such as (4, 1)."
                )
            for title, column in spare:
                clock = clocks and name == "step" and is_clock(title) and len(set(column.texts)) > 1
                # Passing over a flag that is never set does no harm.
                flag = name in ("terminal", "truncated")
                if clock or (lookalike([title], name) and (not flag or any(map(is_true, column.texts)))):
                    self.doubt(title, name, settled=name not in required)
            if name in required:
                raise TailwiseError(
                    f"{self.source} has no column {name!r}. {kind} needs {', '.join(required)}; "
                    f"the header has {', '.join(repr(title) for title in self.titles[:20] if title)}."
                )
        if not len(self):
            raise TailwiseError(f"{self.source} has a header but no rows.")

    def spare(self, *names: str) -> list[tuple[str, Column]]:
        """The titled columns that hold something, but for the costs and those of these names."""
        taken = {find_column(self.source, self.titles, name) for name in names}
        return [
            (title, column)
            for position, (title, column) in enumerate(zip(self.titles, self.columns, strict=True))
            if position not in taken and title and not (column.is_empty or is_cost(column_name(title)))
        ]

    def doubt(self, title: str, name: str, why: str = "", *, settled: bool = True) -> NoReturn:
        """Refuse a column that may be meant as `name`. If `settled`, the user may answer that it is not."""
        otherwise = f" If not, pass --ignore {shlex.quote(title)} (ignore= in Python)." if settled else ""
        raise TailwiseError(
            f"{self.source}: is the column {title!r} meant as {name!r}?{why} If so, rename it.{otherwise}"
        )

    @property
    def costs(self) -> list[str]:
        return [name for name in map(column_name, self.titles) if is_cost(name) and self.has(name)]

    def title(self, name: str) -> str:
        return self.titles[self._position(name)]

    def column(self, name: str) -> Column:
        self.used[self.title(name)] = True
        return self.columns[self._position(name)]

    def names(self, *columns: str, sort: bool = False, blank: bool = False) -> tuple[tuple[str, ...], list[Ints]]:
        """The names in these columns, and each column as positions among them.

        Whole numbers are put in order, and other names, unless `sort`, in the order in which they first appear.
        With `blank`, an empty cell is −1 and no error.
        """
        exact = settings().exact_names
        parsed = [[parse_name(text, exact) for text in self.column(column).texts] for column in columns]
        for column, cells in zip(columns, parsed, strict=True):
            if not blank and "" in cells:
                self._refuse_cell(column, cells.index(""), "is missing")
        names = list(dict.fromkeys(name for column in parsed for name in column if name))
        if sort:
            names.sort()
        if all(name.removeprefix("-").isdecimal() and len(name) < 20 for name in names):
            names.sort(key=int)
        index = {name: position for position, name in enumerate(names)} | {"": -1}
        return tuple(names), [
            np.array([index[name] for name in cells], np.int64)[self.column(column).codes]
            for column, cells in zip(columns, parsed, strict=True)
        ]

    def refuse_respelling(self, kind: str, names: Sequence[str], *columns: Ints) -> None:
        """Refuse "Left" beside "left" in the result of `names`, where no other check would give the slip away."""
        spellings: dict[str, int] = {}
        for code, name in enumerate(() if settings().exact_names else names):
            if (
                _LETTER.search(name)
                and len(plain := folded(name)) > 2
                and (other := spellings.setdefault(plain, code)) != code
            ):
                rows = {each: np.flatnonzero((np.array(columns) == each).any(axis=0)) for each in (code, other)}
                rare, usual = sorted(rows, key=lambda each: len(rows[each]))
                self.refuse(
                    rows[rare][0],
                    f"the {kind} {names[rare]!r} is spelt {names[usual]!r} in {self.row_name(rows[usual][0])}. "
                    "Use one spelling, or pass --exact-names (exact_names=True) if they differ on purpose",
                )

    def flags(self, name: str) -> Bools:
        """A column of true and false; all false if it is absent."""
        if not self.has(name):
            return np.zeros(len(self), np.bool_)
        return np.array(self._parse(name, parse_flag), np.bool_)[self.column(name).codes]

    def numbers(self, name: str, blank: float | None = None) -> Floats:
        """A column of finite numbers. Given `blank`, that is the value of empty cells, and infinity is allowed."""
        if blank is not None:
            values = np.full(len(self), blank)
            if not self.has(name):
                return values
            column, given = self.column(name), np.ones(len(self), np.bool_)
            if isinstance(column.cells, np.ndarray):
                return np.where(np.isnan(column.cells), blank, column.cells)[column.codes]
            for value, texts in ((blank, BLANKS), (np.inf, ("inf", "Inf")), (-np.inf, ("-inf", "-Inf"))):
                rows = column.holds(*texts)
                values[rows], given[rows] = value, False
            if given.any():
                values[given] = self.select(given).numbers(name)
            return values
        column = self.column(name)
        values = column.cells if isinstance(column.cells, np.ndarray) else self._parse_numbers(name)
        if not (finite := np.isfinite(values)).all():
            self._refuse_cell(name, int(np.argmin(finite)), "is not a finite number")
        # A probability that was cut in two shows in the sum.
        if self.separator == "," and name not in ("probability", "step"):
            self._refuse_split_number(name)
        return values[column.codes]

    def steps(self, limit: int = MAX_HORIZON) -> Ints:
        """The column `step`, as it is written."""
        steps = self.numbers("step")
        if (wrong := (steps < 0) | (steps > limit) | (steps != np.floor(steps))).any():
            cell = self.column("step").codes[np.argmax(wrong)]
            self._refuse_cell("step", cell, f"is not a whole number from 0 to {limit:,}")
        return steps.astype(np.int64)

    def _refuse_split_number(self, name: str) -> None:
        """Refuse an unquoted 1,200 that has pushed a number into an ignored column, where nothing else would see it.

        The sign is a row longer than others, or a column of notes whose only numbers follow such thousands.
        """
        position = self._position(name)
        later = zip(self.titles[position + 1 :], self.columns[position + 1 :], strict=True)
        if (spare := next((column for title, column in later if not count_known([title])), None)) is None:
            return

        def joined(row: int) -> str:
            pair = self.columns[position : position + 2]
            return ",".join(column.text(column.codes[row]).strip(PADDING) for column in pair)

        numeric = np.array([bool(_NUMBER.fullmatch(text.rstrip(")%€"))) for text in spare.texts])[spare.codes]
        longer = np.flatnonzero(numeric & (self.lengths > self.lengths.min())).tolist()
        row = next((row for row in longer if _TWO_HALVES.fullmatch(joined(row))), None)
        if row is None and numeric.any() and not numeric.all():
            stray = np.flatnonzero(numeric).tolist()
            row = stray[0] if all(_THOUSANDS.fullmatch(joined(row)) for row in stray) else None
        if row is not None:
            self.refuse(
                row,
                f"is {joined(row)} one {name}, or two cells? If one, write it without the comma or in quotes. If two, "
                f"remove the unused columns after {self.titles[position]!r}, or pass each to --ignore",
            )

    def _position(self, name: str) -> int:
        position = find_column(self.source, self.titles, name)
        assert position is not None, "`expect` or `has` comes first"
        return position

    def _parse_numbers(self, name: str) -> Floats:
        # The other numeric columns are witnesses to the decimal mark. Names, such as the cell "3,4", are not.
        witnesses = [
            self.columns[self._position(other)]
            for other in {name, "probability", "reward", *self.costs}
            if self.has(other)
        ]
        written = "\n".join("\n".join(column.cells) for column in witnesses if isinstance(column.cells, list))
        style = NumberStyle.of(written, self.separator)
        texts = self.column(name).texts
        joined = "\n".join(texts)
        if style.decimal and not joined.encode().translate(None, f"0123456789eE+- \n{style.decimal}".encode()):
            try:
                return np.array([text.replace(",", ".") for text in texts] if "," in joined else texts, np.float64)
            except ValueError:
                pass  # the slower parser below names the cell
        return np.array(self._parse(name, style.parse), np.float64)

    def _parse(self, name: str, parse: Callable[[str], Value]) -> list[Value]:
        values: list[Value] = []
        try:
            for text in self.column(name).texts:
                values.append(parse(text))
        except ValueError as error:
            self._refuse_cell(name, len(values), str(error))
        return values

    def _refuse_cell(self, name: str, cell: int, cause: str) -> NoReturn:
        column = self.column(name)
        text = column.text(cell).strip(PADDING)
        shown = f"{text[:60]!r} " if text else ""
        if not (text or self.separator):
            cause += " (it is NaN or empty; pandas reads a name such as NA that way unless keep_default_na=False)"
        row = int(np.argmax(column.codes == cell))
        if is_cost(name) and row == 0:
            cause += f". If the column is not a cost, pass --ignore {shlex.quote(self.title(name))}"
        if row == 0 and not any(map(str.isdigit, "".join(each.text(each.codes[0]) for each in self.columns))):
            cause += ". If this row holds units or notes, remove it"
        self.refuse(row, f"the {name} {shown}{cause}")
