"""Runs one job: `python -m tailwise.pipeline ORDER LOG`. ORDER is the file in which the Snakefile describes it."""

import atexit
import gc
import importlib
import json
import shutil
import sys
import time
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import validate_call

from tailwise.errors import TailwiseError
from tailwise.pipeline import store
from tailwise.pipeline.fingerprint import ABSENT
from tailwise.pipeline.guards import check_files, guard

_DEEP = ("torch", "pybullet", "pybullet_data")


def _is_sound(folder: Path) -> bool:
    try:
        store.check_whole(folder)
    except TailwiseError:
        return False
    return store.is_finished(folder)


def _finish(folder: Path, order: Mapping[str, Any]) -> str:
    """Compute the job unless it can be had without, and say what was done."""
    began = time.monotonic()
    folder.mkdir(parents=True, exist_ok=True)
    if taken_back := store.retired(folder).exists() and not any(folder.iterdir()):
        folder.rmdir()
        shutil.move(store.retired(folder), folder)
    # A job on a cluster can outlive its Snakemake, and finish while the next run's copy of it waits for the lock.
    if _is_sound(folder):
        (folder / store.RECORD).touch()
        return f"Took back {folder} from {store.RETIRED}" if taken_back else f"Found {folder} made by an earlier run"
    _compute(folder, order)
    return f"Made {folder} in {time.monotonic() - began:.1f} s"


def _compute(folder: Path, order: Mapping[str, Any]) -> None:
    call = order["call"]
    sys.path.append(str(Path.cwd()))
    guard(order)
    for earlier in call["inputs"]:
        store.check_whole(Path(earlier))
    check_files(order)
    if order["resumable"]:
        for leftover in (folder / store.RECORD, *folder.rglob(".*.partial")):
            leftover.unlink(missing_ok=True)
    else:
        shutil.rmtree(folder)
        folder.mkdir()
    module, _, name = call["function"].partition(":")
    validate_call(getattr(importlib.import_module(module), name))(folder, **call["arguments"])
    try:
        check_files(order)
    except TailwiseError:
        shutil.rmtree(folder)
        raise
    store.write_record(folder, call)


def main(order_file: str, log_file: str) -> int:
    """A user's error goes to the log alone: the Snakefile shows it last, where it is seen."""
    order, log = json.loads(Path(order_file).read_bytes()), Path(log_file)
    folder = Path(order["folder"])
    try:
        with store.locked(folder):
            done = _finish(folder, order)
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
        extra = " Install tailwise's extra `deep`, or run: pip install pybullet torch" if error.name in _DEEP else ""
        return f"This job needs {error.name}, which is not installed.{extra}"
    return str(error) or "Out of memory." if isinstance(error, TailwiseError | OSError | MemoryError) else None


if __name__ == "__main__":
    # Searching the libraries' objects for garbage would be a quarter of a small job.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    sys.exit(main(*sys.argv[1:]))
