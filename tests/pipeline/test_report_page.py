"""The page of `snakemake --report`."""

import base64
import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tailwise.pipeline.report import PAPERS, items_of, read_captions
from tailwise.pipeline.tables import write_csv, write_tables

ROOT = Path(__file__).parents[2]
MARKUP = '</script><b onclick="x">{{ 7 * 7 }} *a* [b](c) `d`_ &amp; a|b \\'


class Page(HTMLParser):
    """What the report's front page shows."""

    def __init__(self, report):
        super().__init__()
        self.texts, self.tags, self.addresses = [], set(), []
        self.feed(json.loads(re.search(r"var workflow_desc = (.*);\n\s*</script>", report.read_text("utf-8"))[1]))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_page_holds_every_committed_report_offline_and_users_text_stays_text(new_project):
    project = new_project((ROOT / "params.yaml").read_text("utf-8"), "--papers")
    for kind in ("results", "figures"):
        shutil.copytree(ROOT / kind, project / kind)
    write_tables(project / "results/mine/table", [{"name": MARKUP}], MARKUP)
    write_csv(project / "results/mine/rows.csv", [{"name": MARKUP}])
    write_csv(project / "results/mine/records.csv", [{"name": MARKUP}])
    captions = {"title": MARKUP, "captions": {"rows.csv": MARKUP, "*": "A figure."}}
    (project / "workflow/report/mine.yaml").write_text(json.dumps(captions))
    project.edit("params.yaml", "horizon: 12", "horizon: 13")

    assert project.run("snakemake", "--report") == []
    assert "Missing metadata" not in project.output
    page = Page(project / "report.html")
    assert page.texts.count(MARKUP) == 6 and not page.tags & {"b", "script", "em"}
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    embedded = {base64.b64decode(address.partition(",")[2]) for address in page.addresses}
    wanted = [*(ROOT / "figures").rglob("*.*"), *(ROOT / "results").rglob("*.tex")]
    assert wanted and not [path for path in wanted if path.read_bytes() not in embedded]

    text = "\n".join(page.texts)
    first, second, own = (text.rindex(title) for title in PAPERS.values())
    assert first < text.index("reward_free/table1.md") < second < text.index("constraints/routes.png") < own
    assert "Out of date" in text[own:] and "snakemake problems" in text[own:]


@pytest.mark.parametrize("study", sorted(folder.name for folder in (ROOT / "figures").iterdir()))
def test_each_committed_figure_has_a_caption_and_a_pdf(study, monkeypatch):
    monkeypatch.chdir(ROOT)
    figures = [item for item in items_of(Path(), study, read_captions(study)) if item.path.is_relative_to("figures")]
    assert [item.path for item in figures if not item.caption] == [], f"Caption these in workflow/report/{study}.yaml"
    assert all(item.path.with_suffix(".pdf").exists() for item in figures if item.path.suffix == ".png")
