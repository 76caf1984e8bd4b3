"""Tables, file names and figures."""

import csv
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailwise.errors import TailwiseError
from tailwise.pipeline.store import slug
from tailwise.pipeline.tables import write_tables
from tailwise.plots.returns import return_distribution, trade_off
from tailwise.plots.style import save
from tailwise.risk import lower_cvar


def evaluation(returns, probabilities):
    returns, probabilities = np.array(returns, float), np.array(probabilities)
    return SimpleNamespace(
        returns=returns,
        probabilities=probabilities,
        mean=returns @ probabilities,
        cvar=lambda tau: lower_cvar(returns, tau, probabilities),
    )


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


@pytest.mark.parametrize("returns", [[0, 1, 3], [0, np.pi, 1e4], [-1e-9, 0, 1e9]])
def test_the_shaded_bars_hold_exactly_tau(returns):
    (panel,) = return_distribution({0.25: evaluation(returns, [0.1, 0.3, 0.6])}).axes
    whole, tail = (sum(bar.get_height() for bar in bars) for bars in panel.containers)
    assert (whole, tail) == pytest.approx((1, 0.25))
    assert panel.lines[0].get_xdata()[0] == pytest.approx(0.4 * returns[0] + 0.6 * returns[1])


def test_a_very_rare_return_and_wide_bounds_do_not_stretch_the_axis():
    rare = evaluation([-1e4, 0, 5], [1e-12, 0.5, 0.5])
    (panel,) = return_distribution({0.5: rare}, certified={0.5: (-1e4, 5.0)}).axes
    assert -10 < panel.get_xlim()[0] < 0
    assert "-1e+04" in panel.get_xlabel()
    assert "true CVaR certified\nin [-10000, 5]" in [text.get_text() for text in panel.get_legend().get_texts()]


def test_the_trade_off_shows_certified_bounds():
    plans = [SimpleNamespace(tau=tau, cvar=tau, mean=2.0, certified=(tau - 1, 3.0)) for tau in (1.0, 0.5)]
    by_tau, frontier = trade_off(plans).axes
    assert [segment.tolist() for segment in by_tau.collections[0].get_segments()] == [
        [[0.5, -0.5], [0.5, 3]],
        [[1, 0], [1, 3]],
    ]
    assert frontier.lines[0].get_xydata().tolist() == [[0.5, 2], [1, 2]]
    judged = {0.5: evaluation([1], [1.0]), 1.0: evaluation([0, 4], [0.5, 0.5])}
    assert trade_off(plans, evaluations=judged).axes[1].lines[0].get_xydata().tolist() == [[1, 1], [0, 2]]


@pytest.mark.parametrize("kind", ["png", "pdf", "svg"])
def test_figures_repeat_whatever_the_date_and_the_users_style(tmp_path, monkeypatch, kind):
    paths = [tmp_path / f"{name}.{kind}" for name in "ab"]
    for path, width in zip(paths, (1, 9), strict=True):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", str(width * 10**8))
        with matplotlib.rc_context({"lines.linewidth": width}):
            save(return_distribution({1.0: evaluation([2], [1.0])}, r"$\unknown{$ costs"), path)
    assert paths[0].read_bytes() == paths[1].read_bytes()


def test_saving_refuses_an_unknown_format_and_keeps_an_existing_file(tmp_path):
    figure, kept = return_distribution({1.0: evaluation([2], [1.0])}), tmp_path / "a.png"
    kept.write_text("mine")
    with pytest.raises(TailwiseError, match="already exists"):
        save(figure, kept, overwrite=False)
    with pytest.raises(TailwiseError, match=r"\.png, \.pdf or \.svg"):
        save(figure, tmp_path / "a.doc")
    assert kept.read_text() == "mine"
