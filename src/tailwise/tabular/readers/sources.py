"""The one way from a CSV file or a DataFrame to a `Table`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from tailwise.arrays import Bools
from tailwise.errors import TailwiseError
from tailwise.storage import PathLike
from tailwise.tabular.names import name_of
from tailwise.tabular.readers.cells import PADDING
from tailwise.tabular.readers.files import check_size, read_csv
from tailwise.tabular.readers.headers import NAME_COLUMNS, column_name, is_amount
from tailwise.tabular.readers.table import Column, Table

if TYPE_CHECKING:
    from pandas import DataFrame

Source: TypeAlias = "PathLike | DataFrame"

_NO_DATA = re.compile(r"[-:%$€£]*|[(\[][^0-9]*[)\]]")
_NOTE = re.compile(r"#\s*[^\W\d]|(notes?|sources?)\s*:", re.IGNORECASE)
TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


def read_table(source: Source) -> Table:
    """The rows under the header, without those that hold no data."""
    table = read_csv(Path(source)) if isinstance(source, str | os.PathLike) else _from_frame(source)
    table = table.select(~_filler(table))
    return table.select(np.arange(len(table)) < len(table) - _ends_in_total(table))


def _from_frame(frame: "DataFrame") -> Table:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise TailwiseError(f"A table is the path of a CSV file or a pandas DataFrame, not a {type(frame).__name__}.")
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
