"""Measures that are not spectra, and objectives and limits, against their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailwise.errors import TailwiseError
from tailwise.risk import CVaR, Limit, Objective, Worst, as_objectives, parse_measure, parse_spectrum
from tailwise.risk.parsing import MEASURES

distributions = st.lists(st.tuples(st.integers(-9, 9), st.integers(1, 5)), min_size=1, max_size=6).map(
    lambda rows: np.array(rows, float).T
)


@given(distributions, st.sampled_from([0.5, 0.75, 0.8, 0.95]))
def test_var_and_chance_follow_their_definitions(distribution, level):
    totals, counts = distribution
    below = {x: counts[totals < x].sum() for x in totals}
    greatest = max(x for x in totals if 100 * below[x] <= round(100 * (1 - level)) * counts.sum())
    assert Objective(f"var:{level}").value(totals, counts) == greatest
    assert Objective(f"var:{level}", "cost").value(-totals, counts) == -greatest
    for x in totals:
        assert Objective(f"chance:{x}").value(totals, counts) == pytest.approx(below[x] / counts.sum())
        assert Objective(f"chance:{-x}", "cost").value(-totals, counts) == pytest.approx(below[x] / counts.sum())


@given(distributions, st.sampled_from([0.1, 0.5, 0.95]))
def test_entropic_evar_and_blend_follow_their_definitions(distribution, level):
    totals, counts = distribution
    chances, least, thetas = counts / counts.sum(), totals.min(), np.geomspace(1e-3, 1e7, 20_001)
    entropic = least - np.log(np.exp(-np.outer(thetas, totals - least)) @ chances) / thetas
    assert Objective(f"entropic:{thetas[5000]}").value(totals, counts) == pytest.approx(entropic[5000])
    evar = Objective(f"evar:{level}").value(totals, counts)
    assert evar == pytest.approx((entropic + np.log(1 - level) / thetas).max(), abs=1e-5)
    cvar = CVaR(level).lower_risk(totals, counts)
    assert least - 1e-12 <= evar <= cvar + 1e-9
    assert Objective(f"blend:0.25,{level}").value(totals, counts) == pytest.approx(0.75 * totals @ chances + cvar / 4)


def test_float_noise_does_not_cross_a_threshold():
    assert Objective("chance:0.3", "cost").value([0.1 + 0.2, 1]) == 0.5
    assert Objective("chance:0", "cost").value([0.1 + 0.2 - 0.3, 1]) == 0.5


def test_entropic_risk_survives_extreme_aversion():
    assert Objective("entropic:1e-14").value([0, 2]) == pytest.approx(1)
    assert Objective("entropic:1e6").value([0, 2000]) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("kind", MEASURES)
def test_each_measure_reads_back_its_own_text(kind):
    measure = parse_measure(f"{kind}:{MEASURES[kind][1]}".rstrip(":").upper())
    assert measure.spec.startswith(kind) and parse_measure(measure.spec) == measure


def test_worst_is_cvar_in_other_words():
    assert parse_spectrum("worst: 5%") == CVaR(0.95) and Objective("cvar:0.95").tau == 0.05
    assert CVaR(0.95).words == "worst 5%" and Worst(0.07).spec == "worst:7%"
    assert parse_measure(Worst(1e-20).spec).upper_risk([1, 0], [1e-21, 1]) == pytest.approx(0.1)
    assert [each.tau for each in as_objectives([0.1, 1], ["mean", "var:0.5"])] == [0.1, 1, 1, None]


@pytest.mark.parametrize(
    "text",
    ["worst:5", "worst:0%", "worst:x%", "cvar:5%", "var:1", "blend:0.5", "blend:2,0.5", "entropic:0", "chance:nan"],
)
def test_doubtful_measures_are_refused(text):
    with pytest.raises(TailwiseError):
        parse_measure(text)


def test_a_limit_knows_which_side_is_bad():
    assert Limit("cost", "mean", 1).kept_by(0.5) and not Limit("reward", "mean", 1).kept_by(0.5)
    assert Limit("reward", "chance:3", 0.1).kept_by(0.05)
    with pytest.raises(TailwiseError, match="probability"):
        Limit("cost", "chance:3", 5)
