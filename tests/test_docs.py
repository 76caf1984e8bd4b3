"""The tutorial runs as written, and the docs link only to what exists."""

import re
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from tailwise.cli import tailwise

ROOT = Path(__file__).parents[1]


def tutorial_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text("utf-8"), re.DOTALL)


@pytest.fixture
def in_a_checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def test_the_tutorials_python_runs(in_a_checkout, capsys):
    exec("\n".join(tutorial_blocks("python")), {})
    assert "careful: tail 17.30" in capsys.readouterr().out


def test_the_tutorials_commands_run(in_a_checkout):
    (block,) = tutorial_blocks("sh")
    for line in block.splitlines():
        result = CliRunner().invoke(tailwise, line.removeprefix("tailwise "))
        assert result.exit_code == 0, result.output
    assert "CVaR" in result.stdout and Path("trade-off.png").exists()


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
