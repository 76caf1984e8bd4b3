"""What stops a job from depending on anything that its hash does not cover."""

import os
import re
import sys
import time
import traceback
from collections.abc import Iterable, Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from tailwise.errors import TailwiseError
from tailwise.pipeline import store
from tailwise.pipeline.fingerprint import PACKAGE, is_installed, library_version, source_digest

# Modules, which have a guard of their own, caches, hidden folders such as .venv, and the records of installed packages.
_PYTHONS_OWN = re.compile(r"\.(py|pyc|so|nbi|nbc)$|(^|/)(\.[^/]*|__pycache__|[^/]*\.(egg|dist)-info)/")
# Devices, time zones, fonts and the like.
_SYSTEMS_OWN = {
    "/dev",
    "/etc",
    "/proc",
    "/sys",
    "/usr",
    "/var/cache",
    "/Library",
    "/System",
    sys.prefix,
    sys.base_prefix,
}


def guard(order: Mapping[str, Any]) -> None:
    """Watch what this process imports from now on and, if it runs a user's code, what it reads."""
    call = order["call"]
    for name, version in call["libraries"].items():
        if library_version(name) != version:
            raise _changed(f"The version of {name}")
    users = {name for name in call["modules"] if name.partition(".")[0] != PACKAGE}
    sys.meta_path.insert(0, _ImportGuard(call["modules"], call["files"], everywhere=bool(users)))
    if users:
        sys.addaudithook(_FileGuard([*order["watched"], *call["inputs"], order["folder"]], users))


class _ImportGuard:
    """Stops a job from loading code other than that in its hash, such as a file edited since the run began."""

    def __init__(self, modules: Mapping[str, str], files: Iterable[str], *, everywhere: bool) -> None:
        self._modules, self._files = modules, {Path(file).absolute() for file in files}
        self._everywhere = everywhere
        for name in modules.keys() & sys.modules.keys():
            self._check(name, sys.modules[name].__file__)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        spec = PathFinder.find_spec(name, path)
        self._check(name, spec.origin if spec else None)

    def _check(self, name: str, origin: str | None) -> None:
        if origin is None:
            return
        file = Path(origin)
        is_users = (self._everywhere or file.is_relative_to(Path.cwd())) and not is_installed(file)
        if name in self._modules:
            if source_digest(file) != self._modules[name]:
                raise _changed(origin)
        elif file not in self._files and (name.partition(".")[0] == PACKAGE or is_users):
            raise TailwiseError(
                f"{origin} is loaded under a computed name, so an edit to it would leave stale results. Import it "
                "with an import statement, or list it under `depends_on` in params.yaml or `imports` in a rule file."
            )


class _FileGuard:
    """Stops a user's code from reading a file that is not in the job's hash."""

    def __init__(self, known: Iterable[str], users_modules: set[str]) -> None:
        self._users_modules = users_modules
        self._project, self._known = Path.cwd(), {_absolute(path) for path in known}
        self._began = time.time() - 0.02  # files are dated by a coarser clock

    def __call__(self, event: str, details: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(details[0], int):
            return
        file, flags = _absolute(details[0]), details[2]
        if flags & (os.O_WRONLY | os.O_CREAT):  # what the job writes, it may read
            self._known.add(file)
        elif self._known.isdisjoint((file, *file.parents)) and file.is_file() and (name := self._as_input(file)):
            raise TailwiseError(
                f"{name} is read, but not named in the code or the parameters, so an edit to it would leave "
                "stale results. List it under `depends_on` in params.yaml."
            )

    def _as_input(self, file: Path) -> Path | None:
        """The name by which to list a file; None if it is Python's, the system's, or made by a program of the job's."""
        if file.is_relative_to(self._project):
            name = file.relative_to(self._project)
        elif any(map(file.is_relative_to, _SYSTEMS_OWN)) or self._began <= file.stat().st_mtime <= time.time():
            return None
        elif self._user_is_reading():
            name = file
        else:
            return None
        return None if is_installed(file) or _PYTHONS_OWN.search(name.as_posix()) else name

    def _user_is_reading(self) -> bool:
        """Whether a user's module asked for the file, rather than tailwise or a library that is being imported."""
        for frame, _ in traceback.walk_stack(sys._getframe()):
            name = frame.f_globals.get("__name__", "")
            if name != __name__ and (name in self._users_modules or name.partition(".")[0] in (PACKAGE, "importlib")):
                return name in self._users_modules
        return False


def _absolute(path: str | bytes) -> Path:
    return Path(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100 (links are not followed)


def _changed(what: str) -> TailwiseError:
    return TailwiseError(f"{what} changed while the pipeline was running. Run it again.")


def check_files(order: Mapping[str, Any]) -> None:
    for name, digest in order["watched"].items():
        if not Path(name).is_file() or store.file_digest(Path(name)) != digest:
            raise _changed(name)
