"""Writing a table as CSV, Markdown and LaTeX. Text stays text in each."""

import csv
import io
import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tailwise.pipeline.store import write_bytes
from tailwise.storage import as_cell

Row = Mapping[str, Any]

# Enough to compare runs, and few enough that the last bits, which differ between processors, seldom show.
DECIMALS = 6
_LATEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "P̂": r"$\hat{P}$",
    "τ": r"$\tau$",
    "ε": r"$\varepsilon$",
    "δ": r"$\delta$",
    "η": r"$\eta$",
    "α": r"$\alpha$",
    "β": r"$\beta$",
    "±": r"$\pm$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
}


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    """Write a column for each key of any row. None, or a key left out, is an empty cell."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([map(_csv_cell, line) for line in _grid(rows)])
    _write(path, text.getvalue())


def write_tables(stem: Path, rows: Sequence[Row], caption: str, headings: Mapping[str, str] | None = None) -> None:
    """Write `stem.csv`, `stem.md` and `stem.tex`. `headings` are what readers see in place of the rows' keys."""
    write_csv(stem.with_name(f"{stem.name}.csv"), rows)
    keys, *cells = _grid(rows)
    titles = [(headings or {}).get(key, key.replace("_", " ")) for key in keys]
    lines = [titles, *(list(map(_shown, line)) for line in cells)]

    header, *body = (f"| {' | '.join(map(_markdown, line))} |" for line in lines)
    markdown = [_markdown(caption), "", header, "|" + " ---: |" * len(titles), *body, ""]
    _write(stem.with_name(f"{stem.name}.md"), "\n".join(markdown))

    # Long headings wrap, so that a wide table fits the page.
    stacked = [rf"\shortstack[r]{{{_latex(title, wrap=True)}}}" for title in titles]
    header, *body = (" & ".join(cells) + r" \\" for cells in [stacked, *(map(_latex, line) for line in lines[1:])])
    latex = [
        r"% Needs \usepackage{graphicx}.",
        r"\begin{table}",
        r"\centering\small\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{_latex(caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'r' * len(titles)}}}",
        *(r"\hline", header, r"\hline", *body, r"\hline"),
        r"\end{tabular}}",
        r"\end{table}",
        "",
    ]
    _write(stem.with_name(f"{stem.name}.tex"), "\n".join(latex))


def write_metrics(path: Path, metrics: Mapping[str, object]) -> None:
    """Write nested numbers as JSON, for `dvc metrics show`."""
    _write(path, json.dumps(_rounded(metrics), indent=1, allow_nan=False) + "\n")


def _grid(rows: Sequence[Row]) -> list[list[Any]]:
    keys = list(dict.fromkeys(key for row in rows for key in row))
    return [keys, *([row.get(key) for key in keys] for row in rows)]


def _write(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def _rounded(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _rounded(item) for key, item in value.items()}
    if not isinstance(value, float):
        return value
    # A small number keeps its leading digits: a probability of 1e-8 is not 0.
    return round(float(value), DECIMALS) + 0.0 if abs(value) >= 0.1 else float(f"{value:.{DECIMALS}g}") + 0.0


def _csv_cell(cell: object) -> object:
    return as_cell(cell) if isinstance(cell, str) else _rounded(cell)


def _shown(cell: object) -> str:
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, int):
        return f"{cell:,}"
    if isinstance(cell, float):
        return f"{cell + 0.0:.3f}" if cell == 0 or 0.001 <= abs(cell) < 1e9 else f"{cell:.2g}"
    return "" if cell is None else " ".join(str(cell).split())


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|#$&~]", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str, *, wrap: bool = False) -> str:
    lines = textwrap.wrap(text, 9, break_long_words=False) if wrap else [" ".join(text.split())]
    return r"\\".join(re.sub("P̂|.", lambda found: _LATEX.get(found[0], found[0]), line) for line in lines)
