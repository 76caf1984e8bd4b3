"""Atomic writes, and the versioned npz archives that hold datasets and policies."""

import json
import os
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.checks import require_memory
from tailwise.errors import TailwiseError

PathLike = str | os.PathLike[str]
_HEADER = "header"
# What zipfile, numpy's header parser and json raise at bytes that were cut off or changed.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    SyntaxError,
    EOFError,
    OSError,
    LookupError,
    TypeError,
    ValueError,
    RuntimeError,
)


def check_writable(path: PathLike, overwrite: bool) -> None:
    """Refuse a path that cannot be written, or would replace earlier work. Call it before long work too."""
    target = Path(path)
    if target.is_dir():
        raise TailwiseError(f"{path} is a folder; name a file.")
    if target.exists() and not target.is_file():
        raise TailwiseError(f"{path} is a device or a pipe; name a file.")
    if target.exists() and not overwrite:
        raise TailwiseError(f"{path} already exists. Choose another name, or pass --force (overwrite=True in Python).")
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise TailwiseError(f"{path} cannot be written, since {folder} is not a folder that you may write to.")


@contextmanager
def atomic_path(path: PathLike, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has finished."""
    check_writable(path, overwrite)
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        check_writable(path, overwrite)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def as_cell(text: str) -> str:
    """Text for a CSV file, marked with ' if a spreadsheet would run it as a formula. Names like -1,2 are harmless."""
    formula = re.match(r"\s*[-+=@]|[\t\r]", text) and not re.fullmatch(r"[-+]?[\d.]+(,-?\d+)*", text)
    return f"'{text}" if formula else text


def from_cell(cell: str) -> str:
    """The inverse of `as_cell`."""
    return cell[1:] if cell[:1] == "'" and as_cell(cell[1:]) == cell else cell


def write_archive(
    path: PathLike,
    kind: str,
    version: int,
    header: Mapping[str, Any],
    arrays: Mapping[str, NDArray[Any]],
    *,
    overwrite: bool,
) -> None:
    """Store `arrays` with a JSON `header`. The same content always gives the same bytes."""
    text = json.dumps({"kind": kind, "version": version, **header}, sort_keys=True)
    members: dict[str, Any] = {_HEADER: np.frombuffer(text.encode(), np.uint8), **arrays}
    # `np.savez_compressed` has no choice of level, and at its own, saving a policy takes longer than planning it.
    with (
        atomic_path(path, overwrite=overwrite) as scratch,
        zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def is_archive(path: PathLike) -> bool:
    """Whether the file begins as an archive does, even a truncated one."""
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


@contextmanager
def read_archive(path: PathLike, kind: str, version: int) -> Iterator[tuple[dict[str, Any], dict[str, NDArray[Any]]]]:
    """Yield the header and arrays. Anything missing or malformed, in the block too, is reported as damage."""
    if not Path(path).is_file():
        raise TailwiseError(f"There is no {kind} file at {path}.")
    if not is_archive(path):
        raise TailwiseError(f"{path} is not a tailwise {kind}, or it is empty or damaged.")
    try:
        with Path(path).open("rb") as file, np.load(file, allow_pickle=False) as archive:
            size = sum(member.file_size for member in archive.zip.infolist())
            require_memory(size, f"Reading {path}", "Free some memory, or use a larger machine.")
            if _HEADER not in archive:
                raise TailwiseError(f"{path} is not a tailwise {kind}.")
            header = json.loads(archive[_HEADER].tobytes())
            if header["kind"] != kind:
                raise TailwiseError(f"{path} holds a {header['kind']}, where a {kind} is needed.")
            if header["version"] > version:
                raise TailwiseError(
                    f"{path} has format {header['version']}, from a newer tailwise; upgrade to read it."
                )
            arrays = {name: archive[name] for name in archive.files if name != _HEADER}
        yield header, arrays
    except TailwiseError:
        raise
    except _DAMAGE as error:
        raise TailwiseError(f"The {kind} {path} is truncated or damaged ({error}). Make it again.") from error


def archive_kind(path: PathLike) -> str | None:
    """What a whole archive says that it holds; None for any other file."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{_HEADER}.npy") as member:
            return str(json.loads(np.lib.format.read_array(member).tobytes())["kind"])
    except _DAMAGE:
        return None
