"""The one way from a CSV file or a DataFrame to a `Table`.

Files go through the standard library's parser: it knows the line of each row, and it spares every command the
import of pandas, which takes longer than reading a typical table. A file as programs write it, with one full row to
a line and plain numbers, takes NumPy's quicker parser instead.
"""

import csv
import io
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from tailwise.arrays import Bools, Ints
from tailwise.checks import require_memory
from tailwise.errors import TailwiseError, TooLargeError
from tailwise.storage import PathLike, archive_kind, is_archive
from tailwise.tabular.names import name_of
from tailwise.tabular.readers.cells import PADDING
from tailwise.tabular.readers.headers import NAME_COLUMNS, column_name, count_known, is_cost
from tailwise.tabular.readers.table import Column, Table

if TYPE_CHECKING:
    from pandas import DataFrame

Source: TypeAlias = "PathLike | DataFrame"

MAX_FILE_BYTES = 10**9
MAX_COLUMNS = 1_000
HEADER_ROWS = 100
_ENCODING = "utf-8-sig"
_HEADER_CHARACTERS = 100_000
_BATCH_CELLS = 20_000
_MOSTLY_DISTINCT = 30_000
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_NO_DATA = re.compile(r"[-:%$€£]*|[(\[][^0-9]*[)\]]")
_NOTE = re.compile(r"#\s*[^\W\d]|(notes?|sources?)\s*:", re.IGNORECASE)
_WHOLE_CELL = re.compile(r'"[^"]*"|[^"]*')
TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_SMALLER = "Use a smaller table; a log can be split by episode, and the parts added."


@dataclass(frozen=True)
class Header:
    titles: list[str]
    separator: str
    line: int  # its last line, from 1


def read_table(source: Source) -> Table:
    """The rows under the header, without those that hold no data."""
    table = _from_file(Path(source)) if isinstance(source, str | os.PathLike) else _from_frame(source)
    table = table.select(~_filler(table))
    return table.select(np.arange(len(table)) < len(table) - _ends_in_total(table))


def is_workbook(path: PathLike) -> bool:
    return Path(path).suffix.lower() in _WORKBOOKS


def read_header(path: Path) -> Header:
    """The row near the top that names the most columns, and the separator with which it does."""
    head = _read_text(path, _HEADER_CHARACTERS)
    if not head.strip(PADDING):
        raise TailwiseError(f"{path} is empty.")
    declared = re.match(r'"?sep=([^"\n])', head, re.IGNORECASE)
    # Spaces come last, because they also separate the words of a title such as "Reward by state and action".
    for separators in (",;\t|" + (declared[1] if declared else ""), " "):
        headers = [header for mark in separators if mark in head for header in _first_rows(head, mark)]
        best = max(headers, key=lambda header: count_known(header.titles[:MAX_COLUMNS]), default=None)
        if best and count_known(best.titles) >= (2 if separators == " " else 1):
            return best
    raise TailwiseError(
        f"{path} has no header in its first {HEADER_ROWS} rows. One row must name the columns, as in "
        f"state,action,next_state,probability,reward; the file begins {head.strip()[:60]!r}."
    )


def _first_rows(head: str, separator: str) -> Iterator[Header]:
    reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
    for row in itertools.islice(reader, HEADER_ROWS):
        if len(row) > 1:
            yield Header([cell.strip(PADDING) for cell in row], separator, reader.line_num)


def _read_text(path: Path, characters: int = -1) -> str:
    if not path.is_file():
        raise TailwiseError(f"{path} is a folder; name a file." if path.is_dir() else f"There is no file at {path}.")
    try:
        if is_archive(path):
            what = f"a tailwise {kind}" if (kind := archive_kind(path)) else "a workbook or another zip archive"
            raise TailwiseError(f"{path} is {what}, where a CSV table is needed. Save a sheet as 'CSV UTF-8'.")
        with path.open(encoding=_ENCODING) as file:
            text = file.read(characters)
    except UnicodeDecodeError as error:
        raise TailwiseError(
            f"{path} is not UTF-8 text (it has the byte {error.object[error.start]:#x}). Save it as 'CSV UTF-8'."
        ) from error
    except OSError as error:
        raise TailwiseError(f"{path} cannot be read: {error.strerror}.") from error
    # Padding after the last row is harmless. Elsewhere, zero bytes are the other halves of UTF-16's letters.
    if "\0" in text and "\0" in text.strip(PADDING):
        raise TailwiseError(f"{path} is not UTF-8 text (it has zero bytes, as UTF-16 does). Save it as 'CSV UTF-8'.")
    return text


def _working_memory(rows: int, width: int) -> int:
    """Bytes for the cells, if all are different, and for what is built from them."""
    return 100 * rows * (max(width, 5) + 1)


def _check_size(path: Path, width: int) -> None:
    size = path.stat().st_size
    if size > MAX_FILE_BYTES:
        raise TooLargeError(f"{path} has {size / 1e9:,.2f} GB; the limit is {MAX_FILE_BYTES / 1e9:g} GB. {_SMALLER}")
    if width > MAX_COLUMNS:
        raise TooLargeError(f"{path} has {width:,} columns; the limit is {MAX_COLUMNS:,}. Remove the unused ones.")
    with path.open("rb") as file:
        lines = sum(max(block.count(b"\n"), block.count(b"\r")) for block in iter(lambda: file.read(2**20), b""))
    require_memory(8 * size + _working_memory(lines, width), f"Reading {lines:,} rows of {path}", _SMALLER)


class _ColumnBuilder:
    def __init__(self, title: str) -> None:
        self._holds_names = column_name(title) in NAME_COLUMNS
        self._shared: dict[str, int] = defaultdict(itertools.count().__next__)
        self._unshared: list[str] = []
        self._codes: list[Ints] = []

    def extend(self, cells: list[str]) -> None:
        # Looking for repeats among a million different numbers would take longer than parsing them all.
        if self._holds_names or len(self._shared) < _MOSTLY_DISTINCT:
            self._codes.append(np.fromiter(map(self._shared.__getitem__, cells), np.int64, len(cells)))
        else:
            self._codes.append(len(self._shared) + len(self._unshared) + np.arange(len(cells)))
            self._unshared += cells

    def finish(self) -> Column:
        return Column([*self._shared, *self._unshared], np.concatenate(self._codes))


def _from_file(path: Path) -> Table:
    header = read_header(path)
    _check_size(path, len(header.titles))
    text = _read_text(path)
    if (columns := _plain_columns(path, text, header)) is not None:
        rows = header.line + 1 + np.arange(len(columns[0].codes))
        return Table(str(path), header.titles, columns, rows, header.separator, np.full(len(rows), len(columns)))
    builders = [_ColumnBuilder(title) for title in header.titles]
    places = []
    for cells, lines, lengths in _batches(path, text, header):
        places.append(np.array((lines, lengths), np.int64))
        for position, builder in enumerate(builders):
            builder.extend(cells[position :: len(builders)])
    columns = [builder.finish() for builder in builders]
    rows, row_lengths = np.hstack(places)
    return Table(str(path), header.titles, columns, rows, header.separator, row_lengths)


def _plain_columns(path: Path, text: str, header: Header) -> list[Column] | None:
    """The columns, if every line is a full row, every amount a plain number, and no quote hides a separator."""
    count = text.rstrip("\n").count("\n") + 1 - header.line
    if count < 1 or header.separator == " ":
        return None
    # Between semicolons, 1.234 may be a thousand.
    amounts = [header.separator != ";" and _is_amount(column_name(title)) for title in header.titles]
    shared: dict[int, dict[str, int]] = {
        position: defaultdict(itertools.count().__next__) for position, amount in enumerate(amounts) if not amount
    }
    try:
        with path.open(encoding=_ENCODING) as file:
            rows = np.loadtxt(
                file,
                np.dtype([("", np.float64 if amount else np.int64) for amount in amounts]),
                comments=None,
                delimiter=header.separator,
                converters={position: cells.__getitem__ for position, cells in shared.items()},
                skiprows=header.line,
                ndmin=1,
            )
    except ValueError:
        return None
    if len(rows) != count:
        return None
    columns = []
    for position in range(len(amounts)):
        values = rows[f"f{position}"].copy()
        if position not in shared:
            if not np.isfinite(values).all():
                return None
            columns.append(Column(values, np.arange(len(values))))
            continue
        cells = list(shared[position])
        if '"' in "".join(cells):
            if not all(map(_WHOLE_CELL.fullmatch, cells)):
                return None
            cells = [cell.strip('"') for cell in cells]
        columns.append(Column(cells, values))
    return columns


def _is_amount(name: str) -> bool:
    return name in ("probability", "reward") or is_cost(name)


def _batches(path: Path, text: str, header: Header) -> Iterator[tuple[list[str], list[int], list[int]]]:
    """The cells under the header, row after row, with the line on which each row begins, and its own length."""
    if '" ' in text and header.separator != " ":
        text = re.sub(rf'" +(?={re.escape(header.separator)}|\n|\Z)', '"', text)
    body = itertools.islice(io.StringIO(text), header.line, None)
    # Without `strict`, a stray quote would swallow the rows after it.
    reader = csv.reader(body, delimiter=header.separator, skipinitialspace=True, strict=True)
    width, first = len(header.titles), header.line + 1
    cells: list[str] = []
    lines: list[int] = []
    lengths: list[int] = []
    line = first
    try:
        for row in reader:
            cells += row if len(row) == width else _fit(row, header, f"{path}, row {line}")
            lines.append(line)
            lengths.append(len(row))
            line = first + reader.line_num
            if len(cells) >= _BATCH_CELLS:
                yield cells, lines, lengths
                cells, lines, lengths = [], [], []
    except csv.Error as error:
        raise TailwiseError(
            f"{path}, row {line}: a quote is not closed at the end of its cell, or the cell is too long ({error})."
        ) from error
    yield cells, lines, lengths


def _fit(row: list[str], header: Header, place: str) -> list[str]:
    """A row of another length than the header, at the header's length."""
    width = len(header.titles)
    # A state may be called "# 1", and its row may lack only optional cells.
    if row and row[0].startswith(("# ", "```")) and not min(4, count_known(header.titles)) <= len(row) < width:
        return [""] * width
    if len(row) > width:
        titled = max(position for position, title in enumerate(header.titles) if title) + 1
        if "".join(row[titled:]).strip(PADDING):
            raise TailwiseError(
                f"{place}: there are {len(row)} cells under a header of {width}. Put quotes around any name or "
                f"number that holds a {header.separator!r}, and give every column a title."
            )
    return row[:width] + [""] * (width - len(row))


def _from_frame(frame: "DataFrame") -> Table:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise TailwiseError(f"A table is the path of a CSV file or a pandas DataFrame, not a {type(frame).__name__}.")
    require_memory(_working_memory(*frame.shape), f"Reading {len(frame):,} rows", _SMALLER)
    series = [(str(title), values) for title, values in frame.items()]
    present = {column_name(title) for title, _ in series}
    for level, title in enumerate(frame.index.names):
        if title is not None and column_name(str(title)) not in present:
            series.append((str(title), pd.Series(frame.index.get_level_values(level))))
    columns = []
    for title, values in series:
        if values.dtype.kind == "f":
            codes, numbers = np.arange(len(values)), values.to_numpy(np.float64, na_value=np.nan)
            if not _is_amount(column_name(title)):
                codes, numbers = pd.factorize(numbers, use_na_sentinel=False)
            columns.append(Column(np.asarray(numbers), codes.astype(np.int64)))
            continue
        if values.dtype == object:  # lists and arrays, as environments emit them, cannot be hashed
            values = values.map(name_of, na_action="ignore")
        codes, cells = values.factorize(use_na_sentinel=False)
        texts = ["" if missing else name_of(cell) for cell, missing in zip(cells, pd.Index(cells).isna(), strict=True)]
        columns.append(Column(texts, codes.astype(np.int64)))
    titles = [title for title, _ in series]
    return Table("The DataFrame", titles, columns, frame.index.to_numpy(), "", np.full(len(frame), len(titles)))


def _filler(table: Table) -> Bools:
    """The rows that are empty, hold only dashes, units or a note, or repeat the header, as in joined files."""
    rows = np.arange(len(table))
    # Numbers and short lists of names come first, since they rule out nearly every row at once.
    titled = zip(table.titles, table.columns, strict=True)
    for title, column in sorted(titled, key=lambda each: isinstance(each[1].cells, list) * len(each[1].cells)):
        if isinstance(column.cells, np.ndarray):
            rows = rows[np.isnan(column.cells[column.codes[rows]])]
            continue
        cells = np.flatnonzero(np.bincount(column.codes[rows]))
        texts = (column.text(cell).strip(PADDING) for cell in cells.tolist())
        idle = np.array(
            [text == title or bool(_NO_DATA.fullmatch(text) or _NOTE.match(text)) for text in texts], np.bool_
        )
        rows = rows[np.isin(column.codes[rows], cells[idle])]
    filler = np.zeros(len(table), np.bool_)
    filler[rows] = True
    return filler


def _ends_in_total(table: Table) -> bool:
    """Whether the last row is a spreadsheet's totals: it says so, and leaves a state or an action empty."""
    if not len(table):
        return False
    cells = [column.text(column.codes[-1]).strip(PADDING) for column in table.columns]
    names = [column_name(title) for title in table.titles]
    keys = [cell for name, cell in zip(names, cells, strict=True) if name in NAME_COLUMNS]
    return bool(TOTAL.fullmatch(next(filter(None, cells), ""))) and not all(keys)
