"""One colour-blind-safe style, and one way of saving that always gives the same bytes."""

import functools
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from tailwise.errors import TailwiseError
from tailwise.storage import PathLike, atomic_path

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# The palette of Okabe and Ito. Lines differ in their markers too, for print in grey.
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"
GREY = "#555555"
COLOURS = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY)
MARKERS = ("o", "s", "^", "D", "v", "P")

_SETTINGS: dict[Any, Any] = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "figure.titlesize": 11,
    "figure.labelsize": 9,
    "font.size": 9,
    "grid.color": "#E6E6E6",
    "image.cmap": "cividis",
    "legend.frameon": False,
    "lines.markersize": 4,
    "savefig.dpi": 130,
    "svg.hashsalt": "tailwise",
}
_NO_DATES: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
_EXACT_COLOURS = 64  # of a palette's 256


def styled(draw: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run `draw` in tailwise's style, whatever the user's matplotlibrc says, and leave that as it was."""

    @functools.wraps(draw)
    def in_style(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with matplotlib.style.context(["default", _SETTINGS]):
            return draw(*arguments, **keywords)

    return in_style


def panels(
    rows: int = 1, columns: int = 1, *, size: tuple[float, float] = (5.6, 3.6), **shared: Any
) -> tuple[Figure, list[Axes]]:
    """A figure and its axes, row by row. `size` is one panel's, in inches; `shared` is as for `Figure.subplots`."""
    figure = Figure(figsize=(columns * size[0], rows * size[1]), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **shared).flat)


def series(position: int) -> dict[str, Any]:
    """The colour and marker of a line, as keywords of `Axes.plot`."""
    return {"color": COLOURS[position % len(COLOURS)], "marker": MARKERS[(position + position // 6) % len(MARKERS)]}


def as_text(name: str) -> str:
    """A user's name as a label: not read as mathematics, nor hidden from a legend by a leading underscore."""
    label = name.expandtabs(1).replace("$", r"\$")
    return f" {label}" if label.startswith("_") else label


def format_of(path: PathLike) -> str:
    """The format that a figure's file name asks for."""
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in _NO_DATES:
        raise TailwiseError(f"A figure's name must end in .png, .pdf or .svg; {path} does not.")
    return kind


@styled
def save(figure: Figure, path: PathLike, overwrite: bool = True) -> None:
    """Write a PNG, PDF or SVG file, atomically."""
    kind = format_of(path)
    drawn = io.BytesIO()
    figure.savefig(drawn, format=kind, metadata=_NO_DATES[kind])
    with atomic_path(path, overwrite=overwrite) as scratch:
        if kind == "png":
            # A palette makes the file a third of the size, and drops matplotlib's version from it.
            with Image.open(drawn) as image:
                _with_palette(image.convert("RGB")).save(scratch, "png", optimize=True)
        else:
            scratch.write_bytes(drawn.getvalue())


def _with_palette(image: Image.Image) -> Image.Image:
    """The commonest colours stay exact: the pale bands of two lines differ by less than a palette's usual error."""
    packed = np.asarray(image.convert("RGBX")).view("<u4")[..., 0]
    colours, counts = np.unique(packed, return_counts=True)
    exact = np.sort(colours[np.argsort(-counts, kind="stable")[:_EXACT_COLOURS]])
    place = np.searchsorted(exact[:-1], packed)
    rounded = image.quantize(256 - len(exact), Image.Quantize.MAXCOVERAGE)
    indices = np.where(exact[place] == packed, place, np.asarray(rounded) + len(exact))
    result = Image.fromarray(indices.astype(np.uint8))
    result.putpalette(exact.view(np.uint8).reshape(-1, 4)[:, :3].tobytes() + bytes(rounded.getpalette() or ()))
    return result


def save_both(figure: Figure, stem: Path) -> None:
    """Write `stem.png` and `stem.pdf`."""
    for suffix in (".png", ".pdf"):
        save(figure, stem.with_name(stem.name + suffix))
        figure.set_layout_engine("none")  # laying out is most of the cost of saving
