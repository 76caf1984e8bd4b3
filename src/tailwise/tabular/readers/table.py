"""Named columns, read as names, flags or numbers, with errors that say where."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tailwise.arrays import Bools, Floats, Ints
from tailwise.checks import MAX_HORIZON
from tailwise.errors import TailwiseError
from tailwise.tabular.names import folded, name_of
from tailwise.tabular.readers.cells import PADDING, NumberStyle, is_true, parse_flag, parse_name
from tailwise.tabular.readers.headers import column_name, count_known, is_clock, is_cost, lookalike, meaning
from tailwise.tabular.reading import settings, to_ignore

ANY = "*"
BLANKS = ("", "NA", "N/A", "#N/A", "NaN", "nan", "None", "null", "NULL")
ONE_SPELLING = "Use one spelling, or pass --exact-names (exact_names=True) if they differ on purpose"
_NUMBER = re.compile(r"[-−$€£]*[0-9.]+[)%€]*")
_TWO_HALVES = re.compile(r"[-+−$€£(]*[0-9]+,[0-9]+(\.[0-9]+)?[)%€]?")
_THOUSANDS = re.compile(r"[-+−$€£(]*[1-9][0-9]{0,2},[0-9]{3}(\.[0-9]+)?\)?")


@dataclass(frozen=True, eq=False)
class Column:
    """A column's cells, in the order in which they first appear, and which of them each row holds."""

    title: str
    cells: list[str] | Floats  # floats where a DataFrame or Arrow has numbers
    codes: Ints

    def text(self, cell: int) -> str:
        value = self.cells[cell]
        return value.strip(PADDING) if isinstance(value, str) else "" if np.isnan(value) else name_of(value)

    def at(self, row: int) -> str:
        return self.text(self.codes[row])

    @cached_property
    def texts(self) -> list[str]:
        return list(map(self.text, range(len(self.cells))))

    @cached_property
    def is_empty(self) -> bool:
        return not any(map(self.text, range(len(self.cells))))

    @cached_property
    def whole_numbers(self) -> Ints | None:
        """Each row's number, or −1 for a blank, if the column holds nothing but whole numbers from 0 up."""
        if not all(re.fullmatch(r"[0-9]{0,18}", parse_name(self.text(cell))) for cell in range(len(self.cells))):
            return None
        return self.each(lambda text: int(parse_name(text) or -1))

    @cached_property
    def is_flag(self) -> bool:
        """Whether the column has few values, and true among them."""
        return len(self.cells) < 6 and any(map(is_true, self.texts))

    def each(self, parse: Callable[[str], Any]) -> NDArray[Any]:
        """What `parse` makes of each row. It sees equal cells once."""
        return np.array(list(map(parse, self.texts)))[self.codes]

    def holds(self, *words: str) -> Bools:
        if isinstance(self.cells, list):
            return np.array([text in words for text in self.texts], np.bool_)[self.codes]
        odd = np.flatnonzero(~np.isfinite(self.cells)).tolist()
        return np.isin(self.codes, [cell for cell in odd if self.text(cell) in words])

    def select(self, rows: Bools | Ints) -> "Column":
        codes = self.codes[rows]
        first = np.full(len(self.cells), len(codes))
        np.minimum.at(first, codes, np.arange(len(codes)))
        kept = codes[first[codes] == np.arange(len(codes))]
        first[kept] = np.arange(len(kept))
        cells = [self.cells[code] for code in kept.tolist()] if isinstance(self.cells, list) else self.cells[kept]
        return Column(self.title, cells, first[codes])


@dataclass(frozen=True)
class Table:
    """The rows of a file or a DataFrame. `table[name]` is a column, which then counts as used."""

    source: str  # what messages call the table
    columns: list[Column]
    rows: NDArray[Any]  # the line of the file on which each row begins, or its label in the DataFrame
    lengths: Ints  # how many cells each row was written with
    separator: str = ""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Column:
        column = self.find(name)
        assert column, "`expect` or `has` comes first"
        settings().columns.setdefault(self.source, {})[column.title] = True
        return column

    @property
    def titles(self) -> list[str]:
        return [column.title for column in self.columns]

    @property
    def costs(self) -> list[str]:
        return [name for name in map(column_name, self.titles) if is_cost(name) and self.has(name)]

    def find(self, name: str) -> Column | None:
        found = sorted((rank, place) for place, (each, rank) in enumerate(map(meaning, self.titles)) if each == name)
        if len(found) > 1 and found[0][0] == found[1][0]:
            places = f"{found[0][1] + 1} and {found[1][1] + 1}"
            raise TailwiseError(f"{self.source}: columns {places} are both {name!r}. Remove or rename one.")
        return self.columns[found[0][1]] if found else None

    def has(self, name: str) -> bool:
        """Whether there is such a column, with anything in it."""
        return (column := self.find(name)) is not None and not column.is_empty

    def spare(self, *names: str) -> list[Column]:
        """The titled columns that hold something, but for the costs and those of these names."""
        taken = set(map(self.find, (*names, *self.costs)))
        return [column for column in self.columns if column.title and column not in taken and not column.is_empty]

    def select(self, rows: Bools) -> "Table":
        if rows.all():
            return self
        columns = [column.select(rows) for column in self.columns]
        return replace(self, columns=columns, rows=self.rows[rows], lengths=self.lengths[rows])

    def row_name(self, row: int) -> str:
        return f"row {self.rows[row]}"

    def locate(self, row: int) -> str:
        return f"{self.source}, {self.row_name(row)}"

    def refuse(self, row: int | Bools, cause: str) -> NoReturn:
        """Refuse a row, or the first of those that are marked."""
        row = int(row.argmax()) if isinstance(row, np.ndarray) else row
        raise TailwiseError(f"{self.locate(row)}: {cause}{'' if cause.endswith('?') else '.'}")

    def refuse_title(self, column: Column, name: str, why: str = "", *, optional: bool = True) -> NoReturn:
        """Refuse a column that may be meant as `name`. If that is `optional`, the user may answer that it is not."""
        otherwise = f" If not, {to_ignore(column.title)}." if optional else ""
        fix = "rename it, and let true mean the end" if name == "terminal" else "rename it"
        raise TailwiseError(
            f"{self.source}: is the column {column.title!r} meant as {name!r}?{why} If so, {fix}.{otherwise}"
        )

    def expect(self, kind: str, required: Sequence[str], optional: Sequence[str] = (), *, clocks: bool = True) -> None:
        """Refuse a table that lacks a required column or has no rows, or that seems to misspell an optional one.

        With `clocks`, a column such as `period` or `month` counts as a misspelling of an optional `step`.
        """
        spare = self.spare(*required, *optional)
        for name in (name for name in (*required, *optional) if not self.find(name)):
            parts = [each for each in self.titles if column_name(re.sub(r"[\W_]+\w{1,2}\W?$|\d+$", "", each)) == name]
            if name in required and len(parts) > 1:
                raise TailwiseError(
                    f"{self.source} has the {name} in several columns ({', '.join(parts[:6])}). Join them into one "
                    f"column {name!r}, with cells such as (4, 1)."
                )
            for column in spare:
                clock = clocks and name == "step" and is_clock(column.title) and len(set(column.texts)) > 1
                # Passing over a flag that is never set does no harm.
                flag = name in ("terminal", "truncated")
                if clock or (lookalike(column.title, name) and (not flag or column.is_flag)):
                    self.refuse_title(column, name, optional=name not in required)
            if name in required:
                raise TailwiseError(
                    f"{self.source} has no column {name!r}. {kind} needs {', '.join(required)}; "
                    f"the header has {', '.join(repr(title) for title in self.titles[:20] if title)}."
                )
        if not len(self):
            raise TailwiseError(f"{self.source} has a header but no rows.")

    def names(self, *columns: str, sort: bool = False, blank: bool = False) -> tuple[tuple[str, ...], list[Ints]]:
        """The names in these columns, and each column as positions among them.

        Whole numbers are put in order, and other names, unless `sort`, in the order in which they first appear.
        With `blank`, an empty cell is −1 and no error.
        """
        exact = settings().exact_names
        parsed = {column: [parse_name(text, exact) for text in self[column].texts] for column in columns}
        for column, cells in parsed.items():
            if not blank and "" in cells:
                self._refuse_cell(column, cells.index(""), "is missing")
        names = list(dict.fromkeys(name for cells in parsed.values() for name in cells if name))
        if sort:
            names.sort()
        if all(name.removeprefix("-").isdecimal() and len(name) < 20 for name in names):
            names.sort(key=int)
        index = {name: position for position, name in enumerate(names)} | {"": -1}
        codes = [np.array([index[name] for name in cells])[self[column].codes] for column, cells in parsed.items()]
        return tuple(names), codes

    def refuse_respelling(self, kind: str, names: Sequence[str], *columns: Ints) -> None:
        """Refuse "Left" beside "left" in the result of `names`, where no other check would give the slip away."""
        spellings: dict[str, int] = {}
        for code, name in enumerate(() if settings().exact_names else names):
            # Case is all that tells r from R, or Aa from AA.
            worded = any(map(str.isalpha, name)) and (len(plain := folded(name)) > 2 or len(set(plain)) > 1)
            if worded and (other := spellings.setdefault(plain, code)) != code:
                rows = {names[each]: (np.array(columns) == each).any(axis=0) for each in (code, other)}
                rare, usual = sorted(rows, key=lambda each: rows[each].sum())
                place = self.row_name(rows[usual].argmax())
                self.refuse(rows[rare], f"the {kind} {rare!r} is spelt {usual!r} in {place}. {ONE_SPELLING}")

    def flags(self, name: str) -> Bools:
        """A column of true and false; all false if it is absent."""
        return self._parse(name, parse_flag)[self[name].codes] if self.has(name) else np.zeros(len(self), np.bool_)

    def numbers(self, name: str) -> Floats:
        """A column of finite numbers."""
        values = self._finite_numbers(name)
        # A probability that was cut in two shows in the sum.
        if self.separator == "," and name != "probability":
            self._refuse_split_number(name)
        return values

    def numbers_or(self, name: str, blank: float) -> Floats:
        """A column of numbers that may be absent or have gaps, for which `blank` stands."""
        values = np.full(len(self), blank)
        if self.has(name) and (given := ~self[name].holds(*BLANKS, ANY, str(blank), str(blank).title())).any():
            values[given] = self.select(given)._finite_numbers(name)
        return values

    def steps(self, limit: int = MAX_HORIZON) -> Ints:
        """The column `step`, as it is written."""
        steps = self._finite_numbers("step")
        if (wrong := (steps < 0) | (steps > limit) | (steps != np.floor(steps))).any():
            self._refuse_cell("step", self["step"].codes[wrong][0], f"is not a whole number from 0 to {limit:,}")
        return steps.astype(np.int64)

    def steps_from_first(self, limit: int = MAX_HORIZON) -> Ints:
        """The steps, from 0, of a table that must cover the first step, and so shows whether it calls that 0 or 1."""
        steps = self.steps(limit)
        if (first := int(steps.min())) > 1:
            advice = f"Renumber them, or {to_ignore(self['step'].title)} if they count something else"
            self.refuse(steps == first, f"the earliest step is {first}, but steps count from 0 or from 1. {advice}")
        return steps - first

    def _finite_numbers(self, name: str) -> Floats:
        column = self[name]
        if isinstance(values := column.cells, list):
            # The other amounts are witnesses to the decimal mark. Names, such as the cell "3,4", are not.
            amounts = filter(None, map(self.find, {name, "probability", "reward", *self.costs}))
            written = "\n".join("\n".join(each.cells) for each in amounts if isinstance(each.cells, list))
            style = NumberStyle(written, self.separator)
            plain = style.parse_plain(values)
            values = self._parse(name, style.parse) if plain is None else plain
        if not (finite := np.isfinite(values)).all():
            self._refuse_cell(name, int(np.argmin(finite)), "is not a finite number")
        return values[column.codes]

    def _refuse_split_number(self, name: str) -> None:
        """Refuse an unquoted 1,200 that has pushed a number into an ignored column, where nothing else would see it.

        The sign is a row longer than others, or a column of notes whose only numbers follow such thousands.
        """
        column, *later = self.columns[self.columns.index(self[name]) :]
        if (spare := next((each for each in later if not count_known([each.title])), None)) is None:
            return
        numeric = spare.each(lambda text: bool(_NUMBER.fullmatch(text)))
        longer = numeric & (self.lengths > self.lengths.min())
        stray = np.flatnonzero(longer if numeric.all() else numeric).tolist()
        joined = {row: f"{column.at(row)},{later[0].at(row)}" for row in stray}
        split = [row for row in stray if longer[row] and _TWO_HALVES.fullmatch(joined[row])]
        if split or (stray and all(map(_THOUSANDS.fullmatch, joined.values()))):
            self.refuse(
                row := (split or stray)[0],
                f"is {joined[row]} one {name}, or two cells? If one, write it without the comma or in quotes. If two, "
                f"remove the unused columns after {column.title!r}, or pass each to --ignore",
            )

    def _parse(self, name: str, parse: Callable[[str], Any]) -> NDArray[Any]:
        values: list[Any] = []
        try:
            values.extend(map(parse, self[name].texts))
        except ValueError as error:
            self._refuse_cell(name, len(values), str(error))
        return np.array(values)

    def _refuse_cell(self, name: str, cell: int, cause: str) -> NoReturn:
        text, rows = self[name].text(cell), self[name].codes == cell
        if not (text or self.separator):
            cause += " (it is NaN or empty; pandas reads a name such as NA that way unless keep_default_na=False)"
        if rows[0] and is_cost(name):
            cause += f". If the column is not a cost, {to_ignore(self[name].title)}"
        if rows[0] and not any(map(str.isdigit, "".join(column.at(0) for column in self.columns))):
            cause += ". If this row holds units or notes, remove it"
        self.refuse(rows, f"the {name} {text[:60]!r} {cause}" if text else f"the {name} {cause}")
