"""Rules of the source tree that no single module can enforce."""

import ast
import graphlib
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tailwise

ROOT = Path(tailwise.__file__).parent
SOURCES = {path.relative_to(ROOT).as_posix(): ast.parse(path.read_text("utf-8")) for path in sorted(ROOT.rglob("*.py"))}
RANKS = {"risk": 1, "tabular": 2, "deep": 2, "tasks": 3, "plots": 4, "pipeline": 5, "studies": 6, "cli": 7}


def own_imports(tree):
    return [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("tailwise.")
    ]


def imported(name):
    """The full name of everything that a file imports, in any form and at any depth."""
    package = ".".join(("tailwise", *Path(name).parent.parts))
    for node in ast.walk(SOURCES[name]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def rank(part):
    return 0 if (ROOT / f"{part}.py").exists() else RANKS[part]


def test_folders_import_only_from_those_before_them():
    wrong = []
    for name in SOURCES:
        folder = name.partition("/")[0].removesuffix(".py")
        for module in imported(name):
            if module.startswith("tailwise."):
                target = tailwise.HOMES.get(module.split(".")[1], module).partition(":")[0].split(".")[1]
                if target != folder and rank(target) >= max(rank(folder), 1):
                    wrong.append(f"{name} imports {module}")
    assert not wrong


def test_no_files_import_each_other_in_a_circle():
    def file_of(module):
        parts = module.split(".")[1:]
        paths = ("/".join(parts[:end]) + tail for end in range(len(parts), 0, -1) for tail in (".py", "/__init__.py"))
        return next((path for path in paths if path in SOURCES), None)

    graph = {name: {file_of(each) for each in imported(name) if each.startswith("tailwise.")} for name in SOURCES}
    graphlib.TopologicalSorter({name: needs - {name} for name, needs in graph.items()}).prepare()


@pytest.mark.parametrize(("library", "home"), [("torch", "deep/"), ("pybullet", "tasks/legged/")])
def test_the_deep_extra_stays_in_its_folders(library, home):
    users = {name for name in SOURCES if any(module.startswith(library) for module in imported(name))}
    assert users and not [name for name in users if not name.startswith(home)]


def test_the_package_and_its_help_load_nothing_heavy():
    code = "import sys; from tailwise.cli import tailwise; tailwise(['-h'], standalone_mode=False); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1].split())
    assert "tailwise.cli.train" in loaded
    assert not loaded & {"gymnasium", "matplotlib", "numba", "pandas", "pybullet", "scipy", "torch"}


def test_cached_kernels_use_nothing_from_other_files():
    """numba would keep running the old version after an edit to the other file."""
    kernels, wrong = 0, []
    for name, tree in SOURCES.items():
        foreign = {alias.asname or alias.name for node in own_imports(tree) for alias in node.names}
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef) and "kernel" in map(ast.unparse, node.decorator_list):
                kernels += 1
                used = {each.id for line in node.body for each in ast.walk(line) if isinstance(each, ast.Name)}
                wrong += [f"{name}: {node.name} uses {each}" for each in used & foreign]
    assert kernels > 10 and not wrong


@pytest.mark.parametrize("name", tailwise.HOMES)
def test_public_names_exist_and_are_documented(name):
    assert re.search(rf"`{name}\b", (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8"))
    if name not in tailwise.__all__:
        pytest.importorskip("torch")
    assert getattr(tailwise, name) is not None
