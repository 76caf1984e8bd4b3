"""Job folders on disk: `data/STUDY/RULE/NAME-KEY/`.

A job is finished once its record exists. The record is written last, and holds the call, a digest of each file that
the job made, and a digest of the record of each job that it read.
"""

import fcntl
import filecmp
import hashlib
import itertools
import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tailwise.errors import TailwiseError
from tailwise.storage import atomic_path

DATA = Path("data")
RETIRED = DATA / "retired"
STATE = Path(".snakemake/tailwise")
RECORD = "job.json"
KEY_LENGTH = 12


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)


def json_bytes(content: object) -> bytes:
    return json.dumps(content, indent=1).encode() + b"\n"


def files_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def write_record(folder: Path, call: Mapping[str, Any]) -> None:
    made = {path.relative_to(folder).as_posix(): file_digest(path) for path in files_under(folder)}
    write_bytes(folder / RECORD, json_bytes({"call": call, "made": made, "read": _digests(call["inputs"])}))


def read_record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / RECORD).read_bytes())
        return {"made": dict(record["made"]), "read": dict(record["read"])}
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise _damaged(folder, RECORD) from error


def is_finished(folder: Path) -> bool:
    """Whether the job has run on its inputs as they are now. A black box explored again may give other data."""
    if not (folder / RECORD).exists():
        return False
    read = read_record(folder)["read"]
    return bool(read == _digests(read))


def forget_if_incomplete(folder: Path) -> None:
    """Have a job run again if one of its files has been deleted."""
    if (folder / RECORD).exists() and not all((folder / name).exists() for name in read_record(folder)["made"]):
        (folder / RECORD).unlink()


def check_whole(folder: Path) -> None:
    """Refuse a finished job whose files have been truncated or edited."""
    for name, digest in read_record(folder)["made"].items():
        if not (folder / name).is_file() or file_digest(folder / name) != digest:
            raise _damaged(folder, name)


def retired(path: Path) -> Path:
    """Where a job or report that is no longer wanted is kept. Nothing is deleted: a job may have taken hours."""
    return RETIRED / (path.relative_to(DATA) if path.is_relative_to(DATA) else path)


def retire_job(folder: Path) -> None:
    """An attempt that did not finish never takes the place of one that did."""
    target = retired(folder)
    if target.exists() and not (folder / RECORD).exists() and ((target / RECORD).exists() or not files_under(folder)):
        shutil.rmtree(folder)
        return
    shutil.rmtree(target, ignore_errors=True)
    _move(folder, target)


def retire_file(path: Path) -> Path:
    """Move a file beside any other retired under its name, since it may be a user's own, and say where it went."""
    first = retired(path)
    places = itertools.chain([first], (first.with_stem(f"{first.stem}-{count}") for count in itertools.count(2)))
    target = next(place for place in places if not place.exists() or filecmp.cmp(path, place, shallow=False))
    _move(path, target)
    return target


def order_file(study: str, job: str) -> Path:
    """The file that describes a job to its process."""
    return STATE / "orders" / study / f"{job}.json"


def job_folders(study: str) -> list[Path]:
    """A study's jobs on disk, finished or not. A user's own `run-202401311200` only looks like one."""
    folders = [path for path in (DATA / study).glob("*/*-" + "[0-9a-f]" * KEY_LENGTH) if path.is_dir()]
    return [path for path in folders if (path / RECORD).exists() or order_file(study, path.name).exists()]


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold a job's or a study's folder. This lock dies with its process; Snakemake's outlives `kill -9`."""
    path = STATE / "locks" / "-".join(folder.relative_to(DATA).parts)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:  # NFS grants an exclusive lock only on a file that is open for writing
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise
        except OSError as error:
            raise TailwiseError(
                f"{path} cannot be locked ({error.strerror}). Keep the project on a file system that supports flock."
            ) from error
        yield


def _move(path: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(path, target)


def _digests(folders: Iterable[str]) -> dict[str, str | None]:
    records = {folder: Path(folder, RECORD) for folder in folders}
    return {folder: file_digest(record) if record.exists() else None for folder, record in records.items()}


def _damaged(folder: Path, name: str) -> TailwiseError:
    return TailwiseError(
        f"{folder / name} is truncated, or has changed since it was made. Delete it and run again to remake it."
    )
