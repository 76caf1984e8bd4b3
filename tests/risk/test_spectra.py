import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

from tailwise.errors import TailwiseError
from tailwise.risk import Custom, CVaR, Mean, Pow, Steps, Wang, discretise, estimate_upper_risk, lower_cvar
from tailwise.risk import parse_spectrum as parse

MIDPOINTS = (np.arange(400_000) + 0.5) / 400_000
STEPS = Steps([0.4, 1, 2.5], [0.5, 0.8])
NAMES = ["mean", "cvar:0.3", "cvar:0.95", "pow:0.5", "pow:0.9", "wang:0.5", "wang:2", STEPS.spec]
FITS = {(name, levels): discretise(name, levels) for name in NAMES[2:] for levels in (2, 5)}

numbers = st.floats(-100, 100)
# Two costs on one probability space, and its weights.
tables = st.lists(st.tuples(numbers, numbers, st.floats(0.001, 1)), min_size=1, max_size=12).map(np.transpose)
spectra = st.sampled_from(NAMES).map(parse)


@pytest.mark.parametrize(
    ("spectrum", "chance", "weight"),
    [
        ("mean", 1e-20, 1e-20),
        (STEPS.spec, 1e-20, 4e-21),
        ("pow:0.5", 1e-10, 1e-20),
        ("pow:0.9", 0.01, 1e-20),
        ("wang:1", stats.norm.cdf(-8), stats.norm.cdf(-9)),
    ],
)
def test_a_tiny_weight_on_the_best_outcome_is_not_lost(spectrum, chance, weight):
    assert parse(spectrum).upper_risk([3, -1 / weight], [1 - chance, chance]) == pytest.approx(2, rel=1e-9)


def test_a_huge_best_outcome_counts_exactly_as_much_as_it_should():
    assert lower_cvar([3, 1e20], 1, [1, 1e-20]) == pytest.approx(4)
    assert Mean().upper_sub_risk([3, -1e20], [], [1, 1e-20]) == pytest.approx(2)
    costs = np.append(np.linspace(0, 1, 199), -1e20)
    for support in (None, (-1e20, 1)):
        estimate = estimate_upper_risk(costs, "cvar:0.5", support=support)
        assert 0.6 < estimate.low < estimate.value - 0.01 < estimate.high - 0.02 < 0.9


def test_closed_forms():
    normal = stats.norm.ppf(MIDPOINTS)
    assert CVaR(0.75).upper_risk(normal) == pytest.approx(1.271106, abs=1e-5)
    for level in (0, 0.25, 0.5, 0.9):
        assert Pow(level).upper_risk(MIDPOINTS) == pytest.approx(1 / (2 - level), abs=1e-9)
    for level in (0, 0.5, 1.0, 1.5):
        assert Wang(level).upper_risk(3 + 2 * normal) == pytest.approx(3 + 2 * level, abs=2e-3)


def test_an_atom_on_the_boundary_counts_in_part():
    assert lower_cvar([4, 1, 3, 2], 0.3) == pytest.approx((0.25 * 1 + 0.05 * 2) / 0.3)
    assert CVaR(0.75).upper_risk([0, 10], [0.9, 0.1]) == pytest.approx(4)
    assert STEPS.upper_risk([0, 1], [7, 3]) == pytest.approx(0.2 * 2.5 + 0.1 * 1)


def test_a_tiny_tail_is_not_lost():
    assert Mean().upper_risk([0, 1e20], [1, 1e-20]) == pytest.approx(1)
    assert Pow(0.5).upper_risk([0, 1e20], [1, 1e-20]) == pytest.approx(2)
    assert lower_cvar([0, -5, -9], 1e-20, [1, 1e-20, 0]) == -5


@pytest.mark.parametrize("name", NAMES)
def test_density_tail_weight_and_crossing_agree(name):
    spectrum = parse(name)
    for low, high in ((0, 0.2), (0.1, 0.7), (0.6, 0.999)):
        area = integrate.quad(spectrum.density, low, high, points=[0.3, 0.5, 0.8, 0.95])[0]
        assert spectrum.tail_weight(1 - low) - spectrum.tail_weight(1 - high) == pytest.approx(area, abs=1e-7)
    for level in (0.1, 0.9, 1.7, 30):
        assert spectrum.crossing(level) == pytest.approx(np.mean(spectrum.density(MIDPOINTS) < level), abs=1e-5)
    assert parse(spectrum.spec) == spectrum


@given(spectra, tables, st.floats(0, 10), numbers)
def test_coherence(spectrum, table, scale, shift):
    x, y, weights = table

    def risk(costs):
        return spectrum.upper_risk(costs, weights)

    assert risk(scale * x + shift) == pytest.approx(scale * risk(x) + shift, abs=1e-9)
    assert risk(x + y) <= risk(x) + risk(y) + 1e-9
    assert risk(x) <= risk(np.maximum(x, y)) + 1e-9
    assert np.average(x, weights=weights) - 1e-9 <= risk(x) <= x.max() + 1e-9


@given(tables, st.floats(0.01, 1))
def test_lower_cvar_is_the_best_budget_and_mirrors_the_upper_tail(table, tau):
    x, _, weights = table
    best = max(b - np.average(np.maximum(b - x, 0), weights=weights) / tau for b in x)
    assert lower_cvar(x, tau, weights) == pytest.approx(best, abs=1e-9)
    assert CVaR(1 - tau).lower_risk(x, weights) == pytest.approx(best, abs=1e-9)


@given(st.sampled_from(list(FITS)), tables, st.lists(numbers, min_size=4, max_size=4))
def test_sub_risk_is_never_below_the_risk_and_meets_it_at_the_quantiles(key, table, beta):
    steps, (x, _, weights) = FITS[key].steps, table
    risk = steps.upper_risk(x, weights)
    assert steps.upper_sub_risk(x, beta[: len(steps.breaks)], weights) >= risk - 1e-9
    assert steps.upper_sub_risk(x, steps.best_beta(x, weights), weights) == pytest.approx(risk, abs=1e-9)


def test_g_and_its_slope_by_hand_with_a_beta_for_each_row():
    costs, betas = np.array([[0.0, 1, 3], [0, 1, 3]]), np.array([[[1, 2]], [[0, 5]]])
    assert STEPS.g(costs, betas) == pytest.approx(np.array([[0, 0.4, 1.2 + 1.2 + 1.5], [0, 1, 3]]))
    assert STEPS.slope(costs, betas) == pytest.approx(np.array([[0.4, 1, 2.5], [1, 1, 1]]))
    assert STEPS.offset([1, 2]) == pytest.approx(0.6 * 0.5 + 1.5 * 0.2 * 2)


@given(st.sampled_from(list(FITS)), tables)
def test_discretisation_moves_the_risk_by_no_more_than_its_bound(key, table):
    x, _, weights = table
    error = FITS[key].steps.upper_risk(x, weights) - parse(key[0]).upper_risk(x, weights)
    assert abs(error) <= FITS[key].error_bound(np.ptp(x)) + 1e-9


def test_a_straight_spectrum_gets_even_steps():
    fit = discretise(Pow(0.5), 5)
    assert fit.steps.levels == pytest.approx([0.2, 0.6, 1, 1.4, 1.8], abs=1e-4)
    assert fit.steps.breaks == pytest.approx([0.2, 0.4, 0.6, 0.8], abs=1e-4)
    assert fit.distance == pytest.approx(0.1)
    assert discretise("cvar:0.75", 2).distance == 0


@pytest.mark.parametrize("name", ["wang:1", "pow:0.75", STEPS.spec])
def test_no_other_two_steps_are_nearer(name):
    u = MIDPOINTS[20::40]
    density, fit = parse(name).density(u), discretise(name, 2)

    def distance(point):
        level, cut = point
        return np.mean(np.abs(density - np.where(u < cut, level, (1 - level * cut) / (1 - cut))))

    assert fit.distance == pytest.approx(distance([fit.steps.levels[0], fit.steps.breaks[0]]), abs=2e-3)
    searched = optimize.brute(distance, [(0, 1), (0.02, 0.98)], Ns=25, full_output=True)[1]
    assert distance([fit.steps.levels[0], fit.steps.breaks[0]]) <= searched + 1e-3


def test_a_users_function_gives_the_risks_of_the_spectrum_it_spells():
    costs = np.random.default_rng(0).exponential(size=37)
    for density, known in ((lambda u: 2 * u, Pow(0.5)), (lambda u: 1 / 0.3 if u >= 0.7 else 0, CVaR(0.7))):
        assert Custom(density).upper_risk(costs) == pytest.approx(known.upper_risk(costs), abs=1e-7)
    for wrong, cause in ((lambda u: 2 - 2 * u, "never decrease"), (lambda u: u, "integrates to 0.5")):
        with pytest.raises(TailwiseError, match=cause):
            Custom(wrong)


def test_intervals_cover_the_true_risk():
    random, truth = np.random.default_rng(1), 0.875
    samples = [random.random(100) for _ in range(100)]
    rough = [estimate_upper_risk(sample, "cvar:0.75", confidence=0.9) for sample in samples]
    sure = [estimate_upper_risk(sample, "cvar:0.75", confidence=0.9, support=(0, 1)) for sample in samples]
    assert 84 <= sum(each.low <= truth <= each.high for each in rough) <= 99
    assert sum(each.low <= truth <= each.high for each in sure) >= 90
    surer = [estimate_upper_risk(sample, "cvar:0.75", confidence=0.999, support=(0, 1)) for sample in samples]
    assert all(each.low <= truth <= each.high for each in surer)


def test_the_interval_of_a_large_sample_has_the_textbook_width():
    estimate = estimate_upper_risk(np.random.default_rng(2).normal(size=40_000), "mean")
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 / 200, rel=0.08)


def test_a_support_allows_for_costs_never_seen():
    assert estimate_upper_risk(np.zeros(50), "mean", support=(0, 1)).high == pytest.approx(1 - 0.025 ** (1 / 50))
    with pytest.raises(TailwiseError, match="hold every sample"):
        estimate_upper_risk([2], "mean", support=(0, 1))


def test_spelling_is_forgiven():
    assert parse(" CVaR: 0.75 ") == CVaR(0.75)
    assert parse("Steps:0.4, 1, 2.5 @ 0.5, 0.8") == STEPS


@pytest.mark.parametrize(
    "text", ["", "cvar", "cvar:1", "cvar:75", "cvar:0,75", "cvar:nan", "var:0.5", "wang:-1", "mean:1", "steps:2,0@0.5"]
)
def test_bad_spectra_are_refused(text):
    with pytest.raises(TailwiseError):
        parse(text)


@pytest.mark.parametrize("values, weights", [([], None), ([np.nan], None), ([1, 2], [1]), ([1], [-1]), (["a"], None)])
def test_bad_distributions_are_refused(values, weights):
    for risk in (Mean().upper_risk, Mean().lower_risk, lambda x, w: lower_cvar(x, 0.5, w)):
        with pytest.raises(TailwiseError):
            risk(values, weights)


def test_importing_risk_is_light():
    code = "import sys, tailwise.risk; sys.exit(any(name in sys.modules for name in ('scipy', 'pandas', 'numba')))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
