"""Noting the files that a job opens, as a compiler notes headers. The job is out of date once one of them changes.

A job's key is fixed before it runs, so it cannot cover a file or module whose name the job computes. Those are noted
in the job's folder as they are opened, so that the notes of an interrupted attempt survive beside its checkpoint.
So is the version of a compiled library, such as a simulator, that an environment loads without naming it.
"""

import contextlib
import importlib.util
import json
import os
import re
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tailwise
from tailwise.pipeline import store
from tailwise.pipeline.fingerprint import ABSENT, content_digest, is_installed, library_version

FILE = "opened.jsonl"
_OURS = f"{Path(tailwise.__file__).parent}/"
_OUR_PREFIX = "tailwise:"  # stands for that folder, which is elsewhere on another machine
_LIBRARY_PREFIX = "library:"
_WRITTEN = "written"
# Python's audit events, and which of an event's arguments is the file.
_EVENTS = {"open": 0, "os.remove": 0, "os.rename": 1}
_NO_INPUT = re.compile(r"^/(dev|proc|sys)/|\.nb[ic]$|/(\.snakemake|__pycache__|[^/]*\.(egg|dist)-info)/")

Notes = dict[str, str | None]  # the digest of each file; None for one that was looked for and is absent


def read(folder: Path) -> Notes:
    """What the job in `folder` has opened, without the files that it also wrote, such as its logs and caches."""
    lines = (folder / FILE).read_bytes().splitlines() if (folder / FILE).exists() else []
    noted = [json.loads(line) for line in lines]
    written = {name for name, digest in noted if digest == _WRITTEN}
    return {name: digest for name, digest in reversed(noted) if name not in written}


def changed(notes: Notes, digest_of: Callable[[Path], str | None] = content_digest) -> list[str]:
    """The noted files that are no longer as they were."""

    def is_same(name: str, noted: str | None) -> bool:
        if name.startswith(_LIBRARY_PREFIX):  # results can be read where it is not installed
            return library_version(name.removeprefix(_LIBRARY_PREFIX)) in (noted, ABSENT)
        return digest_of(Path(name.replace(_OUR_PREFIX, _OURS, 1))) == noted

    return [name for name, noted in notes.items() if not is_same(name, noted)]


class Observer:
    """An audit hook that notes what this process opens. It only looks: nothing is ever raised in the job's code.

    `keyed` holds the digests of the files in the job's key, and `edited` collects those that had another when they
    were opened. Without a user's code in the job's `call`, only modules and libraries are noted.
    """

    def __init__(self, folder: Path, keyed: Mapping[str, str], call: Mapping[str, Any]) -> None:
        self.edited: list[str] = []
        self._folder, self._users_code = folder, bool(call["own_code"])
        self._keyed = {_absolute(name): digest for name, digest in keyed.items()}
        self._jobs = tuple(f"{_absolute(name)}/" for name in (str(folder), *call["inputs"]))
        self._project, self._began = f"{Path.cwd()}/", time.time()
        self._seen: set[str] = set()
        self._libraries = {*call["libraries"], *sys.stdlib_module_names}
        self._rewrite()  # an earlier attempt's file may be a hard link, which must not be added to
        self._log: int | None = os.open(folder / FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        sys.addaudithook(self._hear)

    def close(self) -> None:
        self._log = None
        self._rewrite()

    def _rewrite(self) -> None:
        """Put the notes in an order that repeats."""
        if notes := read(self._folder):
            store.write_bytes(self._folder / FILE, b"".join(map(_line, sorted(notes.items()))))
        else:
            (self._folder / FILE).unlink(missing_ok=True)

    def _hear(self, event: str, details: tuple[Any, ...]) -> None:
        if (event in _EVENTS or event == "import") and self._log is not None:
            with contextlib.suppress(Exception):  # a descriptor in place of a name, or a file that we may not read
                if event in _EVENTS:
                    writing = event != "open" or bool(details[2] & (os.O_WRONLY | os.O_CREAT))
                    self._note(self._log, _absolute(details[_EVENTS[event]]), writing)
                elif details[1] and is_installed(details[1]):  # this event names a file only for compiled code
                    self._note_library(self._log, details[0].partition(".")[0])

    def _note_library(self, log: int, top: str) -> None:
        if top not in self._libraries and any(_is_users(name) or "/gymnasium/envs/" in name for name in _callers()):
            self._libraries.add(top)
            os.write(log, _line((_LIBRARY_PREFIX + top, library_version(top))))

    def _note(self, log: int, file: str, writing: bool) -> None:
        if file.endswith(".pyc") and not writing:  # an import looks for this first, and may never open the source
            file = importlib.util.source_from_cache(file)
        elif file.startswith(_OURS):
            return
        if file in self._seen and not writing:
            return
        self._seen.add(file)  # before the digest, which opens the file again
        if file in self._keyed:
            if not writing and content_digest(Path(file)) != self._keyed[file]:
                self.edited.append(file)
        elif self._matters(file) and not Path(file).is_dir():
            name = _OUR_PREFIX + file.removeprefix(_OURS) if file.startswith(_OURS) else file
            os.write(
                log, _line((name.removeprefix(self._project), _WRITTEN if writing else content_digest(Path(file))))
            )

    def _matters(self, file: str) -> bool:
        if file.endswith(".py"):
            return _is_users(file) or file.startswith(_OURS)
        if not self._users_code or file.startswith(self._jobs) or is_installed(file) or _NO_INPUT.search(file):
            return False
        if file.startswith(self._project):
            return True
        # Elsewhere, libraries read their own settings as they are imported, and programs leave temporary files.
        caller = next((name for name in _callers() if _is_users(name) or "importlib._bootstrap" in name), "")
        return _is_users(caller) and not (
            Path(file).exists() and self._began <= Path(file).stat().st_mtime <= time.time()
        )


def _callers() -> Iterator[str]:
    return (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))


def _is_users(source: str) -> bool:
    return source.endswith(".py") and not source.startswith(_OURS) and not is_installed(source)


def _absolute(path: str | bytes | Path) -> str:
    return os.path.abspath(os.fsdecode(path))  # noqa: PTH100 (links are not followed)


def _line(note: tuple[str, str | None]) -> bytes:
    return json.dumps(note).encode() + b"\n"
