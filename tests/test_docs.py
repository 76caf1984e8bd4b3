"""The first pages run as written, and the docs link only to what exists."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tailwise.cli import tailwise

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def in_a_checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("page", "printed"), [("docs/tutorial.md", "worst tenth -122, mean -79"), ("docs/rules.md", "-92.257")]
)
def test_the_python_runs(page, printed, in_a_checkout, capsys):
    exec("\n".join(blocks(page, "python")), {})
    assert printed in capsys.readouterr().out


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/rules.md"])
def test_the_commands_print_what_is_shown(page, in_a_checkout):
    output, lines = "", "".join(blocks(page, "console")).splitlines()
    for line in lines:
        if line.startswith("$ python"):
            subprocess.run([sys.executable, *line.split()[2:]], check=True)
        elif line.startswith("$ tailwise"):
            result = CliRunner().invoke(tailwise, line.removeprefix("$ tailwise "))
            assert result.exit_code == 0, result.output
            output = " ".join(result.stdout.split())
        else:
            assert " ".join(line.split()) in output
    assert output


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert not broken


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
