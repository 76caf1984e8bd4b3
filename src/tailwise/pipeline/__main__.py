"""Runs one job: `python -m tailwise.pipeline ORDER LOG`. ORDER is the file in which the Snakefile describes it."""

import importlib
import json
import os
import re
import shutil
import sys
import time
import traceback
from collections.abc import Iterable, Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from pydantic import validate_call

from tailwise.errors import TailwiseError
from tailwise.pipeline import store
from tailwise.pipeline.fingerprint import PACKAGE, file_digest, is_installed, library_version, source_digest

# Modules, which have a guard of their own, caches, hidden folders such as .venv, and the records of installed packages.
_PYTHONS_OWN = re.compile(r"\.(py|so)$|(^|/)(\.[^/]*|__pycache__|[^/]*\.(egg|dist)-info)/")


class _ImportGuard:
    """Stops a job from loading code other than that in its hash, such as a file edited since the run began."""

    def __init__(self, modules: Mapping[str, str], files: Iterable[str]) -> None:
        self._modules, self._files = modules, {Path(file).absolute() for file in files}
        for name in modules.keys() & sys.modules.keys():
            self._check(name, sys.modules[name].__file__)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        spec = PathFinder.find_spec(name, path)
        self._check(name, spec.origin if spec else None)

    def _check(self, name: str, origin: str | None) -> None:
        if origin is None:
            return
        file = Path(origin)
        top = name.partition(".")[0]
        is_users = (top in self._modules or file.is_relative_to(Path.cwd())) and not is_installed(file)
        if name in self._modules:
            if source_digest(file) != self._modules[name]:
                raise _changed(origin)
        elif file not in self._files and (top == PACKAGE or is_users):
            raise TailwiseError(
                f"{origin} is loaded under a computed name, so an edit to it would leave stale results. Import it "
                "with an import statement, or list it under `depends_on` in params.yaml or `imports` in a rule file."
            )


class _FileGuard:
    """Stops a user's code from reading a file of the project that is not in the job's hash."""

    def __init__(self, known: Iterable[str]) -> None:
        self._project, self._known = Path.cwd(), {_absolute(path) for path in known}

    def __call__(self, event: str, details: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(details[0], int):
            return
        file, flags = _absolute(details[0]), details[2]
        if flags & (os.O_WRONLY | os.O_CREAT):  # what the job writes, it may read
            self._known.add(file)
        elif file.is_relative_to(self._project) and self._known.isdisjoint((file, *file.parents)):
            name = file.relative_to(self._project)
            if file.is_file() and not is_installed(file) and not _PYTHONS_OWN.search(name.as_posix()):
                raise TailwiseError(
                    f"{name} is read, but not named in the code or the parameters, so an edit to it would leave "
                    "stale results. List it under `depends_on` in params.yaml."
                )


def _absolute(path: str | bytes) -> Path:
    return Path(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100 (links are not followed)


def _changed(what: str) -> TailwiseError:
    return TailwiseError(f"{what} changed while the pipeline was running. Run it again.")


def _check_files(order: Mapping[str, Any]) -> None:
    for name, digest in order["watched"].items():
        if not Path(name).is_file() or file_digest(Path(name)) != digest:
            raise _changed(name)


def _bring_back(folder: Path) -> bool:
    """Take the job out of retirement, if it is there, and say whether it is finished."""
    if not store.retired(folder).exists() or any(folder.iterdir()):
        return False
    folder.rmdir()
    shutil.move(store.retired(folder), folder)
    try:
        store.check_whole(folder)
    except TailwiseError:
        return False
    return store.is_finished(folder)


def _compute(folder: Path, order: Mapping[str, Any]) -> None:
    call = order["call"]
    for name, version in call["libraries"].items():
        if library_version(name) != version:
            raise _changed(f"The version of {name}")
    for earlier in call["inputs"]:
        store.check_whole(Path(earlier))
    _check_files(order)
    if order["resumable"]:
        for leftover in (folder / store.RECORD, *folder.rglob(".*.partial")):
            leftover.unlink(missing_ok=True)
    else:
        shutil.rmtree(folder)
        folder.mkdir()
    sys.path.append(str(Path.cwd()))
    sys.meta_path.insert(0, _ImportGuard(call["modules"], call["files"]))
    if any(name.partition(".")[0] != PACKAGE for name in call["modules"]):
        sys.addaudithook(_FileGuard([*order["watched"], *call["inputs"], order["folder"]]))
    module, _, name = call["function"].partition(":")
    validate_call(getattr(importlib.import_module(module), name))(folder, **call["arguments"])
    try:
        _check_files(order)
    except TailwiseError:
        shutil.rmtree(folder)
        raise
    store.write_record(folder, call)


def main(order_file: str, log_file: str) -> int:
    """A user's error goes to the log alone: the Snakefile shows it last, where it is seen."""
    order, log = json.loads(Path(order_file).read_bytes()), Path(log_file)
    folder, began = Path(order["folder"]), time.monotonic()
    try:
        with store.locked(folder):
            folder.mkdir(parents=True, exist_ok=True)
            if kept := _bring_back(folder):
                (folder / store.RECORD).touch()
            else:
                _compute(folder, order)
    except (TailwiseError, OSError, MemoryError) as error:
        store.write_bytes(log, f"Error: {str(error) or 'Out of memory.'}\n".encode())
        return 1
    except Exception:
        store.write_bytes(log, traceback.format_exc().encode())
        raise
    done = f"Took back {folder} from {store.RETIRED}" if kept else f"Made {folder} in {time.monotonic() - began:.1f} s"
    store.write_bytes(log, f"{done}.\n".encode())
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
