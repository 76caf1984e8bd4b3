"""What a job's code consists of: the modules that it can import, their assets, and the libraries' versions.

Imports are read from the source, those inside functions too, so nothing heavy is loaded to find them. tailwise and
the user's own modules are followed and hashed without comments and docstrings; installed libraries count by version.
"""

import ast
import hashlib
import importlib.metadata
import importlib.util
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

PACKAGE = "tailwise"
# These draw progress bars and measure free memory; no result depends on their versions.
_NO_EFFECT = {"click", "psutil", "tqdm"}
_ENTRY_POINT = re.compile(rf"({PACKAGE}(\.\w+)+)|[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")
_FILE_NAME = re.compile(r"\w[\w .-]{0,99}(/[\w .-]{1,99}){0,9}")


@dataclass
class Code:
    """Digests by module name, versions by library name, and the other files that the modules name."""

    modules: dict[str, str] = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)
    assets: dict[str, Path] = field(default_factory=dict)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def source_digest(path: Path) -> str:
    """A digest that comments, docstrings, layout and the Python version do not change."""
    return _parse(path.read_bytes(), path)[1] if path.suffix == ".py" else file_digest(path)


def is_installed(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or path.is_relative_to(Path(ast.__file__).parent)


def code_of(roots: Iterable[str]) -> Code:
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
        if top != PACKAGE and not _is_users(top):
            code.libraries[top] = library_version(top)
            if top not in followed:
                continue
        if (spec := _find(name)) is None:
            continue
        # The top package only lists the public names. As a mere parent, it would tie every job to all the others.
        if (parent := name.rpartition(".")[0]) not in ("", PACKAGE):
            pending.append(parent)
        if spec.origin is not None:
            code.modules[name] = source_digest(Path(spec.origin))
            imports, assets = _references(spec)
            pending += imports
            code.assets |= assets
    return code


@cache
def library_version(top: str) -> str:
    """The version of the library imported as `top`, without a build label such as `+cpu`."""
    if _find(top) is None:
        return "absent"
    try:
        versions = [importlib.metadata.version(top)]
    except importlib.metadata.PackageNotFoundError:
        versions = [importlib.metadata.version(name) for name in _distributions().get(top, ())]
    return " ".join(sorted({version.partition("+")[0] for version in versions}))


@cache
def _distributions() -> dict[str, list[str]]:
    return dict(importlib.metadata.packages_distributions())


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
    return any(not is_installed(Path(place)) for place in places)


def _references(spec: ModuleSpec) -> tuple[list[str], dict[str, Path]]:
    """The modules that a module imports or names as entry points, and the files beside it that it names."""
    path = Path(str(spec.origin))
    if path.suffix != ".py":
        return [], {}
    imports: list[str] = []
    assets: dict[str, Path] = {}
    for node in _parse(path.read_bytes(), path)[0]:
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (spec.parent or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), spec.parent)
            imports += [base, *(f"{base}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Constant) and isinstance(text := node.value, str):
            if _ENTRY_POINT.fullmatch(text):
                module = text.partition(":")[0]
                top = module.partition(".")[0]
                if top in (PACKAGE, spec.name.partition(".")[0]) or _is_users(top):
                    imports.append(module)
            if spec.name == PACKAGE and re.fullmatch(r"\w+(\.\w+)*", text):  # its table of lazy imports
                imports.append(f"{PACKAGE}.{text}")
            if _FILE_NAME.fullmatch(text):
                assets |= {f"{spec.parent}/{name}": file for name, file in _assets(path.parent, text, spec.parent)}
    return imports, assets


def _assets(folder: Path, name: str, package: str | None) -> Iterator[tuple[str, Path]]:
    named = folder / name
    # Outside a package, a folder called "data" or "results" is the project's output, not the module's asset.
    whole_folder = package and named.is_dir() and not (named / "__init__.py").exists()
    for file in sorted(named.rglob("*")) if whole_folder else [named]:
        if file.is_file() and file.suffix not in (".py", ".pyc"):
            yield file.relative_to(folder).as_posix(), file


@cache
def _parse(source: bytes, path: Path) -> tuple[list[ast.AST], str]:
    """The imports and texts that run, and a digest of all that runs."""
    try:
        tree = ast.parse(source, path)
    except SyntaxError:  # reported by the job that imports the file
        return [], hashlib.sha256(source).hexdigest()
    found: list[ast.AST] = []

    def essence(node: object) -> object:
        if isinstance(node, list):
            return [essence(item) for item in node if not _is_inert(item)]
        if not isinstance(node, ast.AST):
            return node
        if isinstance(node, ast.Import | ast.ImportFrom | ast.Constant):
            found.append(node)
        # Newer Pythons add fields, which are empty for code that older ones accept.
        parts = [(name, essence(value)) for name, value in ast.iter_fields(node)]
        return type(node).__name__, [(name, part) for name, part in parts if part not in (None, [])]

    return found, hashlib.sha256(ascii(essence(tree)).encode()).hexdigest()


def _is_inert(node: object) -> bool:
    """A docstring, or a block that only a type checker reads."""
    if isinstance(node, ast.If):
        return not node.orelse and ast.unparse(node.test) in ("TYPE_CHECKING", "typing.TYPE_CHECKING")
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
