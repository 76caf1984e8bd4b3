"""Job folders on disk: `data/STUDY/RULE/NAME-KEY/`.

A job is finished once its record exists. The record is written last, and holds the call, a digest of each file that
the job made, and a digest of the record of each job that it read.
"""

import contextlib
import fcntl
import filecmp
import hashlib
import itertools
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tailwise.errors import TailwiseError
from tailwise.storage import atomic_path

DATA = Path("data")
RETIRED = DATA / "retired"
# DVC checks its outputs out by force, and deletes whatever it has not recorded. So it gets hard links, not the jobs.
FOR_DVC = DATA / ".dvc-outputs"
STATE = Path(".snakemake/tailwise")
RECORD = "job.json"
KEY_LENGTH = 12


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def key_of(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:KEY_LENGTH]


def slug(name: str) -> str:
    """A user's name as a short file name of letters, digits, - and _. Different names get different ones."""
    safe = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:40]
    return name if name and safe == name else f"{safe or 'x'}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)


def json_bytes(content: object) -> bytes:
    return json.dumps(content, indent=1).encode() + b"\n"


def write_json(path: Path, content: object) -> None:
    write_bytes(path, json_bytes(content))


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def files_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def write_record(folder: Path, call: Mapping[str, Any], loaded: Iterable[str]) -> None:
    """`loaded` names those of the call's modules and libraries that the job did load."""
    made = {path.relative_to(folder).as_posix(): file_digest(path) for path in files_under(folder)}
    write_json(folder / RECORD, {"call": call, "made": made, "read": _digests(call["inputs"]), "loaded": list(loaded)})


def read_record(folder: Path) -> dict[str, Any]:
    try:
        record = read_json(folder / RECORD)
        return {"made": dict(record["made"]), "read": dict(record["read"]), "loaded": list(record["loaded"])}
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise _damage(folder / RECORD) from error


def job_files(folder: Path) -> list[Path]:
    return [folder / name for name in (*read_record(folder)["made"], RECORD)]


def is_finished(folder: Path) -> bool:
    """Whether the job has run on its inputs as they are now. A black box explored again may give other data."""
    if not (folder / RECORD).exists():
        return False
    record = read_record(folder)
    return record["read"] == _digests(record["read"]) and all((folder / name).exists() for name in record["made"])


def damaged(folder: Path) -> list[Path]:
    """The files of a finished job that have been deleted, truncated or edited."""
    made = {folder / name: digest for name, digest in read_record(folder)["made"].items()}
    return [path for path, digest in made.items() if not path.is_file() or file_digest(path) != digest]


def check_whole(folder: Path) -> None:
    for path in damaged(folder):
        raise _damage(path)


def for_dvc(path: Path) -> Path:
    return FOR_DVC / path.relative_to(DATA)


def link(source: Path | str, target: Path | str) -> None:
    """Make `target` a hard link to `source`, or a copy where the file system has no links."""
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    Path(target).unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def recover(folder: Path) -> None:
    """Take back a job that has no folder, from those that were retired or that DVC has checked out."""
    if not folder.exists() and _retired(folder).exists():
        _move(_retired(folder), folder)
    if not folder.exists() and (for_dvc(folder) / RECORD).exists() and not damaged(for_dvc(folder)):
        shutil.copytree(for_dvc(folder), folder, copy_function=link)


def retire_job(folder: Path) -> None:
    """Nothing is deleted, since a job may have taken hours; but an attempt never replaces a job that finished."""
    if not files_under(folder) or ((_retired(folder) / RECORD).exists() and not (folder / RECORD).exists()):
        shutil.rmtree(folder)
    else:
        shutil.rmtree(_retired(folder), ignore_errors=True)
        _move(folder, _retired(folder))


def retire_file(path: Path, project: Path = Path()) -> Path:
    """Move a file beside any other retired under its name, since it may be a user's own, and say where it went."""
    first = project / _retired(path)
    places = itertools.chain([first], (first.with_stem(f"{first.stem}-{count}") for count in itertools.count(2)))
    target = next(place for place in places if not place.exists() or filecmp.cmp(project / path, place, shallow=False))
    _move(project / path, target)
    return target


def order_file(study: str, job: str) -> Path:
    """The file that describes a job to its process."""
    return STATE / "orders" / study / f"{job}.json"


def job_folders(study: str) -> list[Path]:
    """A study's jobs on disk, finished or not. A user's own `run-202401311200` only looks like one."""
    folders = [path for path in (DATA / study).glob("*/*-" + "[0-9a-f]" * KEY_LENGTH) if path.is_dir()]
    return [path for path in folders if (path / RECORD).exists() or order_file(study, path.name).exists()]


@contextlib.contextmanager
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


def _retired(path: Path) -> Path:
    return RETIRED / (path.relative_to(DATA) if path.is_relative_to(DATA) else path)


def _move(path: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(path, target)


def _digests(folders: Iterable[str]) -> dict[str, str | None]:
    records = {folder: Path(folder, RECORD) for folder in folders}
    return {folder: file_digest(record) if record.exists() else None for folder, record in records.items()}


def _damage(path: Path) -> TailwiseError:
    return TailwiseError(f"{path} is truncated, or has changed since it was made. Delete it, and run again.")
