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
from tailwise.tabular.readers.files import check_size, read_columnar, read_csv
from tailwise.tabular.readers.headers import NAME_COLUMNS, column_name
from tailwise.tabular.readers.table import Column, Table
from tailwise.tabular.reading import listed, note, settings

if TYPE_CHECKING:
    from pandas import DataFrame

Source: TypeAlias = "PathLike | DataFrame | Mapping[str, Any]"

_NO_DATA = re.compile(r"[-:%$€£]*\Z|[(\[][^0-9]*[)\]]\Z|#\s*[^\W\d]|(notes?|sources?)\s*:", re.IGNORECASE)
TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


def read_table(source: Source) -> Table:
    """The rows under the header, without those that hold no data and the columns that the user ignores."""
    if not isinstance(source, str | os.PathLike):
        table = _from_frame(source, "The DataFrame")
    elif (columnar := read_columnar(Path(source))) is not None:
        table = _from_frame(columnar, os.fspath(source))
    else:
        table = read_csv(Path(source))
    skipped = _filler(table)
    if (data := np.flatnonzero(~skipped)).size:
        skipped[data[-1]] = _is_total(table, data[-1])
    if skipped.any() and (written := skipped & ~np.all([each.holds("") for each in table.columns], axis=0)).any():
        rows = listed(table.rows[written].tolist())
        note(f"{table.source}: rows skipped as notes, units, headers or totals: {rows}.")
    table = table.select(~skipped)
    used = settings().columns.setdefault(table.source, {})
    for place, column in enumerate(table.columns, 1):
        if not (column.is_empty or is_ignored(column.title)):
            used.setdefault(column.title or f"column {place}", False)
    return replace(table, columns=[column for column in table.columns if not is_ignored(column.title)])


def is_ignored(title: str) -> bool:
    """Whether the user said to pass over this column, in any letter case and spacing."""
    return folded(title) in map(folded, settings().ignore)


def _from_frame(given: Any, source: str) -> Table:
    import pandas as pd

    if isinstance(given, Mapping):  # an array may have several entries in each row
        given = {title: each.tolist() if getattr(each, "ndim", 1) > 1 else each for title, each in given.items()}
    try:
        frame: Any = given.to_pandas() if hasattr(given, "to_pandas") else pd.DataFrame(given)
    except (TypeError, ValueError) as error:
        raise TailwiseError(
            f"{source} must have columns of one length, with an entry for each row ({error}). For matrices of "
            "transitions and rewards, use from_mdptoolbox in Python."
        ) from error
    check_size(source, *frame.shape)
    present = {column_name(str(title)) for title in frame}
    levels = [title for title in frame.index.names if title is not None and column_name(str(title)) not in present]
    columns = []
    for title, values in (*frame.items(), *((title, frame.index.get_level_values(title)) for title in levels)):
        # Lists and arrays, as environments emit them, cannot be hashed.
        hashable = values.map(name_of, na_action="ignore") if values.dtype == object else values
        codes, found = hashable.factorize(use_na_sentinel=False)
        if found.dtype.kind == "f":
            cells = found.to_numpy(np.float64, na_value=np.nan)
        else:
            cells = ["" if missing else name_of(cell) for cell, missing in zip(found, found.isna(), strict=True)]
        columns.append(Column(str(title), cells, codes.astype(np.int64)))
    return Table(source, columns, frame.index.to_numpy(), np.full(len(frame), len(columns)))


def _filler(table: Table) -> Bools:
    """The rows that are empty, hold only dashes, units or a note, or repeat the header, as in joined files."""
    filler = np.ones(len(table), np.bool_)
    # Columns with few different cells come first, since they rule out nearly every row at once.
    for column in sorted(table.columns, key=lambda column: len(column.cells)):
        codes = column.codes[filler]
        idle = np.bincount(codes) > 0
        for cell in np.flatnonzero(idle).tolist():
            idle[cell] = (text := column.text(cell)) == column.title or bool(_NO_DATA.match(text))
        filler[filler.copy()] = idle[codes]
    return filler


def _is_total(table: Table, row: int) -> bool:
    """Whether the row is a spreadsheet's totals: it says so, and leaves a state or an action empty."""
    keys = [column.at(row) for column in table.columns if column_name(column.title) in NAME_COLUMNS]
    return bool(TOTAL.fullmatch(next(filter(None, (column.at(row) for column in table.columns)), ""))) and not all(keys)
