"""Every path, rule and test that docs/papers.md names exists."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ROWS = [
    [re.findall(r"`([^`]+)`", cell) for cell in line.split("|")[2:5]]
    for line in (ROOT / "docs/papers.md").read_text("utf-8").splitlines()
    if line.startswith("| ") and not line.startswith("| item")
]


def defined(pattern, files):
    return {(file.name, name) for file in files for name in re.findall(pattern, file.read_text("utf-8"), re.MULTILINE)}


def is_code(name):
    return (ROOT / "src/tailwise" / name).exists()


def is_rule(name):
    return name in {rule for _, rule in defined(r"^rule (\w+):", (ROOT / "workflow").rglob("*.smk"))}


def is_test(name):
    file, _, test = name.partition("::")
    return (file, test) in defined(r"^def (test_\w+)", (ROOT / "tests").rglob(file))


@pytest.mark.parametrize(("column", "exists"), list(enumerate([is_code, is_rule, is_test])))
def test_what_the_table_names_exists(column, exists):
    names = {name for row in ROWS for name in row[column]}
    assert len(names) > 10 and not [name for name in names if not exists(name)]
    assert not exists("test_spectra.py::nothing")
