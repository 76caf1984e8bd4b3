"""The one way from a file, a DataFrame or a dict of columns to a `Table`."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tailwise.arrays import Bools
from tailwise.errors import TailwiseError
from tailwise.storage import PathLike
from tailwise.tabular.names import folded, name_of
from tailwise.tabular.readers.cells import PADDING
from tailwise.tabular.readers.files import check_size, holds_arrays, read_arrays, read_columnar, read_csv
from tailwise.tabular.readers.headers import NAME_COLUMNS, column_name, is_amount
from tailwise.tabular.readers.table import Column, Table
from tailwise.tabular.reading import listed, note, settings

if TYPE_CHECKING:
    from pandas import DataFrame

Source: TypeAlias = "PathLike | DataFrame | Mapping[str, Any]"

_NO_DATA = re.compile(r"[-:%$€£]*|[(\[][^0-9]*[)\]]")
_NOTE = re.compile(r"#\s*[^\W\d]|(notes?|sources?)\s*:", re.IGNORECASE)
TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


def read_table(source: Source) -> Table:
    """The rows under the header, without those that hold no data and the columns that the user ignores."""
    if not isinstance(source, str | os.PathLike):
        table = _from_frame(source)
    elif holds_arrays(Path(source)):
        table = replace(_from_frame(read_arrays(Path(source))), source=os.fspath(source))
    elif (columnar := read_columnar(Path(source))) is not None:
        table = replace(_from_frame(columnar.to_pandas()), source=os.fspath(source))
    else:
        table = read_csv(Path(source))
    skipped = _filler(table)
    if (data := np.flatnonzero(~skipped)).size:
        skipped[data[-1]] = _is_total(table, data[-1])
    if skipped.any():
        rest = table.select(skipped)
        written = np.any([~column.holds("") for column in rest.columns], axis=0)
        if written.any():
            rows = listed(rest.rows[written].tolist())
            note(f"{table.source}: rows skipped as notes, units, headers or totals: {rows}.")
    table = table.select(~skipped)
    kept = [position for position, title in enumerate(table.titles) if not is_ignored(title)]
    titles, columns = [table.titles[each] for each in kept], [table.columns[each] for each in kept]
    used = settings().columns.setdefault(table.source, {})
    for position, title, column in zip(kept, titles, columns, strict=True):
        if not column.is_empty:
            used.setdefault(title or f"column {position + 1}", False)
    return replace(table, titles=titles, columns=columns, used=used)


def is_ignored(title: str) -> bool:
    """Whether the user said to pass over this column, in any letter case and spacing."""
    return folded(title) in map(folded, settings().ignore)


def _from_frame(frame: Any) -> Table:
    import pandas as pd

    if isinstance(frame, list | np.ndarray):  # of records
        frame = pd.DataFrame(frame)
    elif isinstance(frame, Mapping):
        try:
            frame = pd.DataFrame({title: _flat(values) for title, values in frame.items()})
        except ValueError as error:
            raise TailwiseError(f"The columns must be of one length, with an entry for each row ({error}).") from error
    elif hasattr(frame, "to_pandas"):
        frame = frame.to_pandas()
    if not isinstance(frame, pd.DataFrame):
        raise TailwiseError(f"A table is a path, a DataFrame or a dict of columns, not a {type(frame).__name__}.")
    check_size("the DataFrame", *frame.shape)
    series = [(str(title), values) for title, values in frame.items()]
    present = {column_name(title) for title, _ in series}
    for level, title in enumerate(frame.index.names):
        if title is not None and column_name(str(title)) not in present:
            series.append((str(title), pd.Series(frame.index.get_level_values(level))))
    columns = []
    for title, values in series:
        if values.dtype.kind == "f":
            codes, numbers = np.arange(len(values)), values.to_numpy(np.float64, na_value=np.nan)
            if not is_amount(title):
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


def _flat(values: Any) -> Any:
    """A column with one entry for each row, from an array that may have several."""
    if getattr(values, "ndim", 1) < 2:
        return values
    rows = np.asarray(values).reshape(len(values), -1)
    return rows[:, 0] if rows.shape[1] == 1 else list(map(name_of, rows.tolist()))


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


def _is_total(table: Table, row: int) -> bool:
    """Whether the row is a spreadsheet's totals: it says so, and leaves a state or an action empty."""
    cells = [column.text(column.codes[row]).strip(PADDING) for column in table.columns]
    names = [column_name(title) for title in table.titles]
    keys = [cell for name, cell in zip(names, cells, strict=True) if name in NAME_COLUMNS]
    return bool(TOTAL.fullmatch(next(filter(None, cells), ""))) and not all(keys)
