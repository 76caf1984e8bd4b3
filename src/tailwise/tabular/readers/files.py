"""Files of tables. Arrow parses them all; for CSV, this module finds the header and the separator to tell it."""

import csv
import importlib
import io
import itertools
import os
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tailwise.checks import require_memory
from tailwise.errors import TailwiseError, TooLargeError
from tailwise.storage import PathLike, archive_kind, is_archive
from tailwise.tabular.readers.cells import PADDING
from tailwise.tabular.readers.headers import count_known, is_amount
from tailwise.tabular.readers.table import Column, Table
from tailwise.tabular.reading import note

MAX_FILE_BYTES = 10**9
MAX_COLUMNS = 1_000
HEADER_ROWS = 100
_HEADER_BYTES = 100_000
_BLOCK_BYTES = 2**20
_SMALLER = "Use a smaller table; a log can be split by episode, and the parts added."
MODEL_SUFFIXES = (".tra", ".drn")
_OTHER_FORMATS = {
    ".json": "JSON. Save it as JSON Lines (.jsonl) or CSV, with a row for each outcome or step",
    ".tra .drn": "a model of PRISM or Storm, which is a problem and not a table. Use load_problem",
    ".lab .sta .srew .trew": "a part of PRISM's export. Name the .tra file beside it",
    ".prism .pm .nm .jani .pexp .umb": "a PRISM or Storm model in another form. Export it as .tra or .drn",
    ".mdp .pomdp": "in Cassandra's format. Write a table with a row for each outcome",
    ".npy .mat .h5 .hdf5 .pkl .rds": "a file of arrays. Load them in Python, for from_mdptoolbox or read_log",
    ".xz .7z .zip": "compressed in a way that is not read. Unpack it, or use gzip",
    ".xls": "a workbook. Save a sheet as 'CSV UTF-8'",
}
_TEXT = pa.dictionary(pa.int32(), pa.string())


class Header(NamedTuple):
    titles: list[str]
    separator: str
    line: int  # its last line, from 1


def suffix_of(path: PathLike) -> str:
    """The suffix that tells a file's format, before any .gz."""
    return Path(os.fspath(path).lower().removesuffix(".gz")).suffix


def check_size(source: object, rows: int, width: int, size: int = 0) -> None:
    """Refuse a table past the limits. The memory is for cells that are all different, and what is built from them."""
    if width > MAX_COLUMNS:
        raise TooLargeError(f"{source} has {width:,} columns; the limit is {MAX_COLUMNS:,}. Remove the unused ones.")
    require_memory(8 * size + 100 * rows * (max(width, 5) + 1), f"Reading {rows:,} rows of {source}", _SMALLER)


def read_text(path: Path, size: int | None = None) -> bytes:
    """The file, or its first `size` bytes, as checked UTF-8 with one plain line end after each line."""
    if not path.is_file():
        raise TailwiseError(f"{path} is a folder; name a file." if path.is_dir() else f"There is no file at {path}.")
    try:
        if is_archive(path):
            what = f"a tailwise {kind}" if (kind := archive_kind(path)) else "a workbook or another zip archive"
            raise TailwiseError(f"{path} is {what}, where a table is needed. Save a sheet as 'CSV UTF-8'.")
        with pa.input_stream(str(path)) as stream:
            blocks = iter(lambda: stream.read(size or _BLOCK_BYTES), b"")
            data = b"".join(itertools.islice(blocks, 1 if size else MAX_FILE_BYTES // _BLOCK_BYTES + 1))
    except OSError as error:
        raise TailwiseError(f"{path} cannot be read: {error.strerror or error}.") from error
    if max(len(data), path.stat().st_size) > MAX_FILE_BYTES:
        raise TooLargeError(f"{path} is too large; the limit is {MAX_FILE_BYTES / 1e9:g} GB of text. {_SMALLER}")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if size and len(data) > size // 2:
        data = data.rpartition(b"\n")[0] or data  # the cut may fall inside a letter
    data = data.removeprefix("\ufeff".encode()).rstrip(b"\0\x1a\n") + b"\n"
    try:
        # Zero bytes are valid UTF-8, but they are the other halves of UTF-16's letters.
        if b"\0" in data or not data.isascii():
            data.replace(b"\0", b"\xff").decode()
    except UnicodeDecodeError as error:
        raise TailwiseError(f"{path} is not UTF-8 (byte {data[error.start]:#x}). Save it as 'CSV UTF-8'.") from error
    return data


def holds_arrays(path: PathLike) -> bool:
    """Whether the file is what `numpy.savez` makes, and not one of ours."""
    return suffix_of(path) == ".npz" and zipfile.is_zipfile(path) and not archive_kind(path)


def read_columnar(path: Path) -> Any:
    """The Arrow table in a Parquet, Arrow or JSON Lines file, or NumPy's arrays; None for any other file."""
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            magic = file.read(6)
        if magic.startswith(b"PAR1"):
            parquet = importlib.import_module("pyarrow.parquet").ParquetFile(path)
            check_size(path, parquet.metadata.num_rows, parquet.metadata.num_columns)
            return parquet.read(use_threads=False)
        if magic.startswith((b"ARROW1", b"\xff" * 4)):
            return (pa.ipc.open_file if magic == b"ARROW1" else pa.ipc.open_stream)(str(path)).read_all()
        if suffix_of(path) in (".jsonl", ".ndjson"):
            return importlib.import_module("pyarrow.json").read_json(pa.BufferReader(read_text(path)))
        if holds_arrays(path):
            with np.load(path, allow_pickle=False) as arrays:
                require_memory(30 * sum(each.file_size for each in arrays.zip.infolist()), f"Reading {path}", _SMALLER)
                return dict(arrays)
    except TailwiseError:
        raise
    except (pa.ArrowException, OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise TailwiseError(f"{path} cannot be read: {error}") from error
    return None


def read_titles(path: Path) -> list[str]:
    columnar = read_columnar(path)
    return _find_header(path).titles if columnar is None else list(columnar.column_names)


def _find_header(path: Path) -> Header:
    """The row near the top that names the most columns, and the separator with which it does."""
    for suffixes, what in _OTHER_FORMATS.items():
        if suffix_of(path) in suffixes.split():
            raise TailwiseError(f"{path} is {what}.")
    head = read_text(path, _HEADER_BYTES).decode()
    if not head.strip(PADDING):
        raise TailwiseError(f"{path} is empty.")
    declared = re.match(r'"?sep=([!#-~])', head, re.IGNORECASE)
    # Spaces come last, because they also separate the words of a title such as "Reward by state and action".
    for separators in (",;\t|" + (declared[1] if declared else ""), " "):
        headers = []
        for mark in filter(head.__contains__, separators):
            reader = csv.reader(io.StringIO(head), delimiter=mark, skipinitialspace=True)
            for row in itertools.islice(reader, HEADER_ROWS):
                if len(row) > 1:
                    headers.append(Header([cell.strip(PADDING) for cell in row], mark, reader.line_num))
        best = max(headers, key=lambda header: count_known(header.titles[:MAX_COLUMNS]), default=None)
        if best and count_known(best.titles) >= (2 if separators == " " else 1):
            return _aligned(best, head)
    raise TailwiseError(
        f"{path} has no header in its first {HEADER_ROWS} rows. One row must name the columns, as in "
        f"state,action,next_state,probability,reward; the file begins {head.strip()[:60]!r}."
    )


def _aligned(header: Header, head: str) -> Header:
    """The header, in line with the cells under it. NumPy puts a # before it, and R leaves row names untitled."""
    (titles, mark, line), below = header, head.split("\n", header.line + 1)[header.line]
    cells = next(csv.reader([below.strip()], delimiter=mark, skipinitialspace=True), [])
    if mark == " ":
        titles = list(filter(None, titles[titles[0] == "#" and len(cells) < len(titles) :]))
    row_names = len(cells) == len(titles) + 1 and below.startswith(f'"1"{mark}') and cells[-1]
    return Header(["", *titles] if row_names else titles, mark, line)


def read_csv(path: Path) -> Table:
    """The rows under the file's header."""
    header = _find_header(path)
    titles, mark = header.titles, header.separator.encode()
    *above, body = read_text(path).split(b"\n", header.line)
    if re.search(rb"(?m)^(?!sep=).*\w", b"\n".join(above[: -1 - "".join(titles).count("\n")])):
        note(f"{path}: the header is in row {header.line}, and the rows above it are not used.")
    body = body or b"\n"
    lines = body.count(b"\n")
    check_size(path, lines, len(titles), len(body))
    # Arrow would keep padding round a quoted cell, and take each of several spaces for a separator.
    if mark == b" ":
        body = re.sub(rb'(?m)("[^"\n]*")|^ +| +$|( ) +', rb"\1\2", body)
    elif b'"' in body and (b'" ' in body or b' "' in body):
        body = re.sub(rb'(?<![^%b\n]) *("(?:[^"]|"")*+") *(?=[%b\n])' % ((re.escape(mark),) * 2), rb"\1", body)

    columns, ragged = _parse(body, header)
    order = np.arange(len(columns[0].codes) + len(ragged))
    lengths = np.full(len(order), len(titles))
    if ragged:
        # Arrow sets aside rows of another length than the header. They are fitted, and parsed with the rest again.
        places = [row.number - 1 for row in ragged]
        fitted = "".join(_fitted_to_header(row, header, path) + "\n" for row in ragged)
        columns = _parse(fitted.encode() + body, header)[0]
        order = np.argsort(np.append(places, np.delete(order, places)))
        lengths[places] = [row.actual_columns for row in ragged]
        columns = [column.select(order) for column in columns]
    table = Table(str(path), columns, header.line + 1 + np.arange(len(order)), lengths, header.separator)
    if len(table) < lines:
        _count_wrapped_cells(table)
    return table


def _parse(body: bytes, header: Header, amounts: bool = True) -> tuple[list[Column], list[Any]]:
    """The columns, and the rows of another length. Amounts come as numbers if all of them are written plainly."""
    # Between semicolons, 1.234 may be a thousand.
    amounts &= header.separator != ";"
    types = {str(i): pa.float64() if amounts and is_amount(title) else _TEXT for i, title in enumerate(header.titles)}
    ragged: list[Any] = []

    def set_aside(row: Any) -> str:
        ragged.append(row)
        return "skip"

    options = (
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(body) + 1, column_names=list(types)),
        pyarrow.csv.ParseOptions(delimiter=header.separator, ignore_empty_lines=False, invalid_row_handler=set_aside),
        pyarrow.csv.ConvertOptions(column_types=types, null_values=[]),
    )
    try:
        parsed = pyarrow.csv.read_csv(pa.BufferReader(body), *options)
        return list(map(_column, header.titles, parsed.columns)), ragged
    except ValueError:
        if not amounts:
            raise
        return _parse(body, header, amounts=False)


def _column(title: str, chunks: Any) -> Column:
    if not len(chunks):
        return Column(title, [], np.zeros(0, np.int64))
    # `to_numpy` would import pandas, which takes longer than reading a typical table.
    if (array := chunks.chunk(0)).type == _TEXT:
        return Column(title, array.dictionary.to_pylist(), np.from_dlpack(array.indices).astype(np.int64))
    return Column(title, np.asarray_chkfinite(np.from_dlpack(array), np.float64), np.arange(len(array)))


def _fitted_to_header(row: Any, header: Header, path: Path) -> str:
    """The text of a row of another length than the header, at the header's length."""
    mark, width, place = header.separator, len(header.titles), f"{path}, row {header.line + row.number}"
    text, length = str(row.text), int(row.actual_columns)
    if text.count('"') % 2 and f'{mark}"' in mark + text:
        raise TailwiseError(f"{place}: a quote is not closed.")
    # A state may be called "# 1", and its row may lack only optional cells.
    if text.startswith(("# ", "```")) and not min(4, count_known(header.titles)) <= length < width:
        return "#note" + mark * (width - 1)
    if length < width:
        return text + mark * (width - length)
    titled = max(position for position, title in enumerate(header.titles) if title) + 1
    kept, *surplus = text.rsplit(mark, length - titled)
    if "".join(surplus).strip(PADDING + '"'):
        raise TailwiseError(
            f"{place}: there are {length} cells under a header of {width}. Put quotes around any name or "
            f"number that holds a {mark!r}, and give every column a title."
        )
    return kept + mark * (width - titled)


def _count_wrapped_cells(table: Table) -> None:
    """Correct the line numbers after cells of several lines, and refuse one that has swallowed whole rows."""
    row_of_cells = max(count_known(table.titles) - 1, 1)
    for column in table.columns:
        breaks = np.array([str(cell).count("\n") for cell in column.cells])[column.codes]
        table.rows[1:] += np.cumsum(breaks)[:-1]
        for row in np.flatnonzero(breaks).tolist():
            lines = str(column.cells[column.codes[row]]).split("\n")[1:]
            to_the_end = row == len(table) - 1 and not lines[-1]
            if to_the_end or any(line.count(table.separator) >= row_of_cells for line in lines):
                table.refuse(row, "a quote is not closed")
