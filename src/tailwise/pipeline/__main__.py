"""Runs one job: `python -m tailwise.pipeline MODULE:FUNCTION ORDER LOG`. ORDER is the file that describes the job."""

import atexit
import gc
import json
import pkgutil
import shutil
import sys
import time
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import validate_call

from tailwise.errors import TailwiseError
from tailwise.pipeline import opened, store
from tailwise.pipeline.fingerprint import ABSENT, library_version

_EXTRAS = {"torch": "deep", "pybullet": "legged", "pybullet_data": "legged"}


def _finish(function: str, folder: Path, order: Mapping[str, Any]) -> str:
    """Compute the job unless it can be had without, and say what was done."""
    began, call = time.monotonic(), order["call"]
    if opened.changed(opened.read(folder)):
        store.retire_job(folder)  # so that no checkpoint of the old files is resumed
    # A job on a cluster can outlive its Snakemake, and finish while the next run's copy of it waits for the lock.
    if store.is_finished(folder) and not store.damaged(folder):
        return f"Found {folder} made by an earlier run"
    for earlier in call["inputs"]:
        store.check_whole(Path(earlier))
    sys.path.append(str(Path.cwd()))
    _refuse(f"The version of {name}" for name, then in call["libraries"].items() if library_version(name) != then)
    _refuse(opened.changed(order["keyed"]))

    if not order["resumable"]:
        shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    for leftover in (folder / store.RECORD, *folder.rglob(".*.partial")):
        leftover.unlink(missing_ok=True)
    observer = opened.Observer(folder, order["keyed"], call)
    validate_call(pkgutil.resolve_name(function))(folder, **call["arguments"])
    observer.close()
    # Compiled code may have read an input file unobserved.
    if edited := observer.edited + opened.changed(call["files"]):
        shutil.rmtree(folder)
        _refuse(edited)
    store.write_record(folder, call, loaded=sorted({*call["modules"], *call["libraries"]} & sys.modules.keys()))
    return f"Made {folder} in {time.monotonic() - began:.1f} s"


def _refuse(changed: Iterable[str]) -> None:
    for what in changed:
        raise TailwiseError(f"{what} changed while the pipeline was running. Run it again.")


def main(function: str, order_file: str, log_file: str) -> int:
    """A user's error goes to the log alone: the Snakefile shows it last, where it is seen."""
    order, log = json.loads(Path(order_file).read_bytes()), Path(log_file)
    folder = Path(order["folder"])
    try:
        with store.locked(folder):
            done = _finish(function, folder, order)
    except Exception as error:
        if (message := _users_fault(error, order)) is None:
            store.write_bytes(log, traceback.format_exc().encode())
            raise
        store.write_bytes(log, f"Error: {message}\n".encode())
        return 1
    store.write_bytes(log, f"{done}.\n".encode())
    return 0


def _users_fault(error: Exception, order: Mapping[str, Any]) -> str | None:
    if isinstance(error, ModuleNotFoundError) and order["call"]["libraries"].get(error.name) == ABSENT:
        extra = f" Install tailwise's extra `{_EXTRAS[error.name]}`." if error.name in _EXTRAS else ""
        return f"This job needs {error.name}, which is not installed.{extra}"
    return str(error) or "Out of memory." if isinstance(error, TailwiseError | OSError | MemoryError) else None


if __name__ == "__main__":
    # Searching the libraries' objects for garbage would be a quarter of a small job.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    sys.exit(main(*sys.argv[1:]))
