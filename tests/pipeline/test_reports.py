"""Tables, file names and figures."""

import csv

import matplotlib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.colors import to_rgb
from PIL import Image

import tailwise as tw
from tailwise.errors import TailwiseError
from tailwise.pipeline.store import slug
from tailwise.pipeline.tables import write_tables
from tailwise.plots.returns import return_distribution
from tailwise.plots.style import COLOURS, panels, save


def evaluation():
    return tw.evaluate({0: 0}, tw.Model.from_outcomes(0, 0, 0, 1, 2), horizon=1)


def test_names_stay_text_in_tables(tmp_path):
    names = ["=1+1", "-1,2", r"\input{x} 5% & $a_b$", "a|b <i>*c*</i>"]
    write_tables(tmp_path / "t", [{"name": name, "value": -2.5, "tiny": 1e-8} for name in names], "50% of _all_")
    with (tmp_path / "t.csv").open() as file:
        assert list(csv.reader(file))[1:] == [[name, "-2.5", "1e-08"] for name in ["'=1+1", *names[1:]]]
    assert r"| a\|b \<i\>\*c\*\</i\> | -2.500 | 1e-08 |" in (tmp_path / "t.md").read_text()
    latex = (tmp_path / "t.tex").read_text()
    assert r"\textbackslash{}input\{x\} 5\% \& \$a\_b\$ & -2.500" in latex
    assert r"\caption{50\% of \_all\_}" in latex


@settings(derandomize=True, max_examples=100)
@given(st.text(), st.text())
def test_any_name_makes_one_safe_file_name_of_its_own(first, second):
    assert slug(first).replace("-", "_").replace("_", "a").isalnum()
    assert not slug(first).startswith("-") and len(slug(first)) < 50
    assert (slug(first) == slug(second)) == (first == second)


@pytest.mark.parametrize("kind", ["png", "pdf", "svg"])
def test_figures_repeat_whatever_the_date_and_the_users_style(tmp_path, monkeypatch, kind):
    paths = [tmp_path / f"{name}.{kind}" for name in "ab"]
    for path, width in zip(paths, (1, 9), strict=True):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", str(width * 10**8))
        with matplotlib.rc_context({"lines.linewidth": width}):
            save(return_distribution({1.0: evaluation()}, r"$\unknown{$ costs"), path)
    assert paths[0].read_bytes() == paths[1].read_bytes()


def test_a_png_keeps_the_colour_of_each_pale_band(tmp_path):
    figure, (lines, bands) = panels(2)
    for colour, walk in zip(COLOURS, np.random.default_rng(0).normal(size=(6, 300)), strict=True):
        lines.plot(walk, color=colour)  # their smoothed edges use thousands of colours
        bands.axvspan(COLOURS.index(colour), COLOURS.index(colour) + 1, color=colour, alpha=0.15)
    save(figure, tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as image:
        assert image.mode == "P"
        for place, colour in enumerate(COLOURS):
            x, y = figure.transFigure.inverted().transform(bands.transData.transform((place + 0.5, 0.5)))
            drawn = image.convert("RGB").getpixel((int(x * image.width), int((1 - y) * image.height)))
            assert drawn == pytest.approx(255 * (0.85 + 0.15 * np.array(to_rgb(colour))), abs=1.5)


def test_saving_refuses_an_unknown_format_and_keeps_an_existing_file(tmp_path):
    figure, kept = return_distribution({1.0: evaluation()}), tmp_path / "a.png"
    kept.write_text("mine")
    with pytest.raises(TailwiseError, match="already exists"):
        save(figure, kept, overwrite=False)
    with pytest.raises(TailwiseError, match=r"\.png, \.pdf or \.svg"):
        save(figure, tmp_path / "a.doc")
    assert kept.read_text() == "mine"
