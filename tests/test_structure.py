"""Rules of the source tree that no single module can enforce."""

import ast
from pathlib import Path

import pytest

import tailwise

ROOT = Path(tailwise.__file__).parent
SOURCES = {path.relative_to(ROOT).as_posix(): ast.parse(path.read_text("utf-8")) for path in sorted(ROOT.rglob("*.py"))}
RANKS = {"risk": 1, "tabular": 2, "deep": 2, "tasks": 3, "plots": 4, "pipeline": 5, "cli": 6}


def own_imports(tree):
    return [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("tailwise.")
    ]


def test_folders_import_only_from_those_before_them():
    wrong = []
    for name, tree in SOURCES.items():
        folder = name.partition("/")[0]
        for node in own_imports(tree):
            target = node.module.split(".")[1]
            if target != folder and target in RANKS and RANKS[target] >= RANKS.get(folder, 0):
                wrong.append(f"{name} imports {node.module}")
    assert not wrong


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


@pytest.mark.parametrize("name", tailwise.__all__)
def test_public_names_exist_and_are_documented(name):
    assert getattr(tailwise, name) is not None
    assert f"`{name}" in (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
