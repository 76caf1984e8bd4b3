"""What a job's code consists of: the modules that it can import, and the libraries' versions.

Imports are read from the source, those inside functions too, so nothing heavy is loaded to find them. tailwise and
the user's own modules are followed and hashed without comments and docstrings; installed libraries count by version.
"""

import ast
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

import tailwise
from tailwise.pipeline import store

PACKAGE = "tailwise"
ABSENT = "absent"  # the version of a library that is not installed
# These draw progress bars, lock files and measure free memory; no result depends on their versions.
_NO_EFFECT = {"click", "filelock", "psutil", "tqdm"}
# Finding these by their import names would read the file list of every installed library.
_DISTRIBUTIONS = {"PIL": "pillow", "mpl_toolkits": "matplotlib", "pybullet_data": "pybullet"}
_ENTRY_POINT = re.compile(rf"({PACKAGE}(\.\w+)+)|[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")
_FILE_NAME = re.compile(r"/?[\w.][\w .-]{0,99}(/[\w .-]{1,99}){0,9}")
_VARIABLE = re.compile(r"[A-Za-z]\w+")
_INSTALLED = re.compile(rf"/(site|dist)-packages/|^{re.escape(str(Path(ast.__file__).parent))}/")


@dataclass
class Code:
    """The source file of each module, and the version of each library."""

    sources: dict[str, Path] = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)


class _Outline(NamedTuple):
    """A digest of all that runs in a source file, with the imports (as written) and the texts among it."""

    digest: str
    imports: list[str]
    texts: list[str]


class Survey:
    """The code and input files as one run finds them. Each is read once, however many jobs depend on it."""

    def __init__(self) -> None:
        self.digest = cache(content_digest)
        self.code_of = cache(self._code_of)
        self.named_in = cache(self._named_in)
        self.trial = cache(_trial)
        self._module = cache(_module)
        self._is_users = cache(_is_users)
        self._began = time.time()
        _find.cache_clear()

    def _named_in(self, *sources: Path) -> dict[str, str | None]:
        """The environment variables and files whose names stand in a user's modules, however they are read.

        A file that has changed since this run began is left out: a trial of the user's code has written it.
        """
        found: dict[str, str | None] = {}
        for source in filter(lambda path: path.suffix == ".py", sources):
            for text in _outline(source).texts:
                if _VARIABLE.fullmatch(text) and text in os.environ:
                    found[f"${text}"] = os.environ[text]
                places = (source.parent / text, Path(text)) if _FILE_NAME.fullmatch(text) else ()
                file = next((place for place in places if os.access(place, os.R_OK) and place.is_file()), None)
                if file and not self._began <= file.stat().st_mtime <= time.time():
                    found[text] = self.digest(file)
        return found

    def _code_of(self, *roots: str) -> Code:
        """Everything that importing and running the modules `roots` can reach."""
        pending = list(roots)
        followed = {PACKAGE, *(root.partition(".")[0] for root in pending)}
        code, seen = Code(), set()
        while pending:
            name = pending.pop()
            top = name.partition(".")[0]
            if name in seen or top in sys.stdlib_module_names or top in _NO_EFFECT:
                continue
            seen.add(name)
            if top != PACKAGE and not self._is_users(top):
                code.libraries[top] = library_version(top)
                if top not in followed:
                    continue
            source, reached = self._module(name)
            code.sources |= {name: source} if source else {}
            pending += reached
        return code


def content_digest(path: Path) -> str | None:
    """None for no file. Of Python source, a digest that comments, docstrings and layout do not change."""
    if not path.is_file():
        return None
    return _outline(path).digest if path.suffix == ".py" else store.file_digest(path)


def is_installed(path: str) -> bool:
    return bool(_INSTALLED.search(f"{path}/"))


def _trial(module: str, given: str) -> str:
    """What `module` prints of a user's code. That code runs in a process of its own, as it will in a job."""
    steady = os.environ | {"PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-P", "-m", module], input=given, env=steady, capture_output=True, text=True)
    return done.stdout.strip()  # empty after a crash, which the job then meets and reports


@cache
def library_version(top: str) -> str:
    """The version of the library imported as `top`, without a build label such as `+cpu`."""
    if _find(top) is None:
        return ABSENT
    try:
        versions = [importlib.metadata.version(_DISTRIBUTIONS.get(top, top))]
    except importlib.metadata.PackageNotFoundError:
        versions = [importlib.metadata.version(name) for name in _distributions().get(top, ())]
    return " ".join(sorted({version.partition("+")[0] for version in versions}))


@cache
def _distributions() -> dict[str, list[str]]:
    return dict(importlib.metadata.packages_distributions())


@cache
def _find(name: str) -> ModuleSpec | None:
    """Where a module is, without importing its parents. The project's folder is searched last, as in a job."""
    parent, _, last = name.rpartition(".")
    if not parent:
        return importlib.util.find_spec(name) or PathFinder.find_spec(name, [str(Path.cwd())])
    package = _find(parent)
    folders = package and package.submodule_search_locations
    spec = PathFinder.find_spec(last, list(folders)) if folders else None
    if spec is not None:
        spec.name = name
    return spec


def _is_users(top: str) -> bool:
    spec = None if top in sys.stdlib_module_names else _find(top)
    places = [] if spec is None else [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())
    return any(not is_installed(place) for place in places)


def _module(name: str) -> tuple[Path | None, list[str]]:
    """A module's source, and the modules that it imports or names as entry points."""
    # The top package only lists the public names. Counting it would tie every job to all of their modules.
    parent, _, last = name.rpartition(".")
    if parent == PACKAGE and (last in tailwise.HOMES or last == "*"):
        return None, [tailwise.HOMES[used].partition(":")[0] for used in (tailwise.__all__ if last == "*" else [last])]
    if name == PACKAGE or (spec := _find(name)) is None:
        return None, []
    source, reached = Path(spec.origin) if spec.origin else None, [parent] if parent else []
    if source and source.suffix == ".py":
        _, imports, texts = _outline(source)
        reached += [importlib.util.resolve_name(each, spec.parent) for each in imports if spec.parent or each[0] != "."]
        for module in (text.partition(":")[0] for text in texts if _ENTRY_POINT.fullmatch(text)):
            top = module.partition(".")[0]
            if top in (PACKAGE, name.partition(".")[0]) or _is_users(top):
                reached.append(module)
    return source, reached


def _outline(path: Path) -> _Outline:
    return _outline_of(path.read_bytes(), path)


@cache
def _outline_of(source: bytes, path: Path) -> _Outline:
    """Parsing is most of the cost of a run with nothing to do, so outlines are kept, by the bytes of the source."""
    kept = store.STATE / "outlines" / hashlib.sha256(_parser() + source).hexdigest()
    try:
        return _Outline(*json.loads(kept.read_bytes()))
    except (FileNotFoundError, ValueError):
        outline = _parse(source, path)
    # One who reads this half written parses the source again.
    kept.parent.mkdir(parents=True, exist_ok=True)
    kept.write_text(json.dumps(outline))
    return outline


@cache
def _parser() -> bytes:
    """What an outline depends on besides its source."""
    return f"{sys.version} {store.file_digest(Path(__file__))}".encode()


def _parse(source: bytes, path: Path) -> _Outline:
    try:
        tree = ast.parse(source, path)
    except SyntaxError:  # reported by the job that imports the file
        return _Outline(hashlib.sha256(source).hexdigest(), [], [])
    imports: list[str] = []
    texts: list[str] = []
    aliases = {PACKAGE}
    attributes: list[tuple[str, str]] = []

    def essence(node: object) -> object:
        if isinstance(node, list):
            return [essence(item) for item in node if not _is_inert(item)]
        if not isinstance(node, ast.AST):
            return node
        if isinstance(node, ast.Import):
            imports.extend(alias.name for alias in node.names)
            aliases.update(alias.asname for alias in node.names if alias.name == PACKAGE and alias.asname)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            attributes.append((node.value.id, node.attr))
        elif isinstance(node, ast.ImportFrom):
            base, dot = "." * node.level + (node.module or ""), "." if node.module else ""
            imports.extend([base, *(base + dot + alias.name for alias in node.names)])
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            texts.append(node.value)
        elif isinstance(node, ast.JoinedStr):  # some Pythons put empty texts between an f-string's fields
            node.values = [part for part in node.values if getattr(part, "value", None) != ""]
        # Newer Pythons add fields, which are empty for code that older ones accept.
        parts = [(name, essence(value)) for name, value in ast.iter_fields(node)]
        return type(node).__name__, [(name, part) for name, part in parts if part not in (None, [])]

    digest = hashlib.sha256(ascii(essence(tree)).encode()).hexdigest()
    imports += [f"{PACKAGE}.{name}" for owner, name in attributes if owner in aliases]
    return _Outline(digest, imports, sorted(set(texts)))


def _is_inert(node: object) -> bool:
    """A docstring, or a block that only a type checker reads."""
    if isinstance(node, ast.If):
        return not node.orelse and ast.unparse(node.test) in ("TYPE_CHECKING", "typing.TYPE_CHECKING")
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
