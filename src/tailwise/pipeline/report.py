"""The front page of `snakemake --report`: every table and figure under results/ and figures/, by paper.

It shows the published files and computes nothing, so it also holds studies that were run elsewhere.
"""

import base64
import csv
import mimetypes
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from pydantic import Field

from tailwise.pipeline import store
from tailwise.pipeline.jobs import Study
from tailwise.pipeline.params import read_params, validate
from tailwise.pipeline.publish import KINDS, Publication
from tailwise.pipeline.section import Section

CAPTIONS = Path("workflow/report")
PAPERS = {
    "reward-free": "Risk-Sensitive Reward-Free Reinforcement Learning with CVaR (Ni, Liu and Lai, ICML 2024)",
    "srcpo": "Spectral-Risk Safe Reinforcement Learning with Convergence Guarantees (Kim et al., NeurIPS 2024)",
    None: "Your own problems",
}
# The other formats in which what is shown can be downloaded.
_FORMATS = {".png": (".pdf", ".csv"), ".gif": (), ".md": (".csv", ".tex"), ".csv": (".csv",)}


class Captions(Section):
    """`workflow/report/STUDY.yaml`. The keys of `captions` are patterns for paths, and the page follows their order."""

    paper: Literal["reward-free", "srcpo"] | None = None
    title: str | None = None
    captions: dict[str, str | None] = Field({})

    def find(self, name: Path) -> tuple[int, str | None]:
        """The place and text of the first pattern that fits `name`, with its suffix or without."""
        for place, (pattern, text) in enumerate(self.captions.items()):
            if any(fnmatchcase(form.as_posix(), pattern) for form in (name, name.with_suffix(""))):
                return place, text
        return len(self.captions), None


@dataclass(frozen=True)
class Item:
    """A figure or a table."""

    path: Path
    name: Path
    caption: str | None
    downloads: list[Path]


@dataclass(frozen=True)
class Chapter:
    """A study's part of the page."""

    name: str
    title: str
    items: list[Item]
    warning: str


def write_page(root: Path, studies: Sequence[Study]) -> Path:
    """Write the reports under `root` as one piece of HTML that needs no other file, and say where it is."""
    declared = {study.name: study for study in studies}
    found = {folder.name for kind in KINDS for folder in (root / kind).glob("*") if folder.is_dir()}
    parts: dict[str, list[Chapter]] = {title: [] for title in PAPERS.values()}
    for name in [*declared, *sorted(found - declared.keys())]:
        captions, study = read_captions(name), declared.get(name)
        items = items_of(root, name, captions)
        if items or (study and study.default and study.jobs):
            warning = Publication(study, root).warning() if items and study else ""
            parts[PAPERS[captions.paper]].append(Chapter(name, captions.title or name, items, warning))
    pages = Environment(loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined)
    pages.filters |= {"embedded": _embedded, "from_markdown": _from_markdown, "rows": _rows}
    page = pages.get_template("report.html.jinja").render(parts={title: part for title, part in parts.items() if part})
    store.write_bytes(path := store.STATE / "page.html", page.encode())
    return path


def read_captions(study: str) -> Captions:
    path = CAPTIONS / f"{study}.yaml"
    captions: Captions = validate(study, read_params(path) if path.exists() else {}, Captions, str(path))
    return captions


def items_of(root: Path, study: str, captions: Captions) -> list[Item]:
    """Each PNG, GIF and Markdown table, and each other CSV file that is captioned under its full name."""
    folders = [root / kind / study for kind in KINDS]
    files = {path.relative_to(folder): path for folder in folders for path in store.files_under(folder)}

    def shown() -> Iterator[Item]:
        for name, path in files.items():
            # A broad pattern for figures must not bring in every file of records.
            caption = captions.captions.get(name.as_posix()) if name.suffix == ".csv" else captions.find(name)[1]
            if name.suffix in _FORMATS and (caption or name.suffix != ".csv"):
                others = [other for suffix in _FORMATS[name.suffix] if (other := files.get(name.with_suffix(suffix)))]
                # A table brings its own caption, and leaves the listed one to a figure of its name.
                yield Item(path, name, None if name.suffix == ".md" else caption, others)

    return sorted(shown(), key=lambda item: (captions.find(item.name)[0], item.name))


def _embedded(path: Path) -> str:
    kind = mimetypes.guess_type(path)[0] or "text/plain"
    return f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"


def _from_markdown(path: Path) -> str:
    """Only paragraphs and tables: markup in a user's name stays text."""
    return str(MarkdownIt("zero").enable(["table", "escape"]).render(path.read_text("utf-8")))


def _rows(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))
