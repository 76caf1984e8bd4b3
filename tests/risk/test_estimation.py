"""Bounds from samples, against closed forms, simulation, and how often they miss."""

import numpy as np
import pytest
from scipy import stats

from tailwise.errors import TailwiseError
from tailwise.risk import estimate_upper_risk, parse_measure
from tailwise.risk.estimation import _tangent, mean_at_most, risk_at_least, risk_at_most


@pytest.mark.parametrize("miss", [0.5, 0.05, 1e-9])
@pytest.mark.parametrize(("hits", "count"), [(0, 1), (0, 200), (1, 2), (3, 100), (99, 100), (5000, 10**7), (0, 10**9)])
def test_on_two_values_the_bound_on_a_mean_is_clopper_and_pearsons(hits, count, miss):
    exact = stats.beta.isf(miss, hits + 1, count - hits)
    assert mean_at_most([0, 1], 1, miss, [count - hits, hits]) == pytest.approx(exact, rel=1e-5)
    assert mean_at_most([-3, 7], 7, miss, [count - hits, hits]) == pytest.approx(10 * exact - 3, rel=1e-5)


@pytest.mark.parametrize("count", [5, 800])
def test_it_is_a_quantile_of_the_mean_under_random_weights(count):
    random = np.random.default_rng(0)
    samples = random.beta(0.5, 3, count)
    means = random.dirichlet(np.ones(count + 1), 8000) @ np.append(samples, 2)
    assert np.mean(means > mean_at_most(samples, 2, 0.1)) == pytest.approx(0.1, abs=0.012)


def test_samples_that_are_all_zero():
    assert estimate_upper_risk(np.zeros(200), "cvar:0.75", support=(0, 100)).high == pytest.approx(7.31, abs=0.01)
    assert risk_at_most(np.zeros(59), "chance:0", 1e9) == pytest.approx(1 - 0.05 ** (1 / 59))
    assert risk_at_least(np.zeros(59), "chance:0", 0) == 0
    assert mean_at_most([4, 4], 4) == 4
    with pytest.raises(TailwiseError, match="no sample beyond"):
        mean_at_most([5], 4)


@pytest.mark.parametrize("name", ["cvar:0.75", "blend:0.5,0.9", "pow:0.5", "wang:1"])
def test_the_dual_is_never_below_the_risk_and_tight_for_the_earlier_costs(name):
    spectrum, random = parse_measure(name), np.random.default_rng(0)
    earlier = np.sort(random.random(40))[::-1]
    for costs in (random.random(50), 3 * random.random(50) - 1, np.full(50, 0.3)):
        assert _tangent(spectrum, earlier, 0.01, np.append(costs, 2))[:-1].mean() >= spectrum.upper_risk(costs) - 1e-12
    atoms, weights = np.append(earlier, 2), np.append(np.full(40, 0.99 / 40), 0.01)
    assert _tangent(spectrum, earlier, 0.01, atoms) @ weights == pytest.approx(spectrum.upper_risk(atoms, weights))


@pytest.mark.parametrize("name", ["mean", "cvar:0.75", "wang:1", "var:0.9", "chance:2", "entropic:0.1"])
@pytest.mark.parametrize("chances", [(0.995, 0, 0, 0.005), (0.5, 0.25, 0.23, 0.02)])
def test_bounds_seldom_miss(name, chances):
    random, atoms = np.random.default_rng(1), [0, 1, 3, 100]
    truth, misses = parse_measure(name).upper_risk(atoms, chances), np.zeros(2)
    for costs, earlier in random.choice(atoms, (50, 2, 200), p=chances):
        misses += risk_at_most(costs, name, 100, 0.1, earlier) < truth, risk_at_least(costs, name, 0, 0.1) > truth
    assert (misses <= stats.binom.isf(0.01, 50, 0.1)).all()


def test_earlier_costs_make_a_bound_tighter():
    costs, earlier = np.random.default_rng(2).normal(10, 1, (2, 2000))
    assert 11.27 < risk_at_most(costs, "cvar:0.75", 20, earlier=earlier) < 11.42 < risk_at_most(costs, "cvar:0.75", 20)


@pytest.mark.parametrize("measure", ["var:0.8", "entropic:0.5", "entropic:400", "cvar:0.8", "wang:0.7"])
@pytest.mark.parametrize("atoms", [[0, 10], np.linspace(0, 10, 30)], ids=["two", "many"])
def test_each_side_misses_seldom_and_is_near(measure, atoms):
    random, chances = np.random.default_rng(0), np.geomspace(4, 1, len(atoms))
    chances /= chances.sum()
    truth = parse_measure(measure).upper_risk(atoms, chances)
    samples = random.choice(atoms, (60, 40), p=chances)
    assert sum(risk_at_least(costs, measure, 0, 0.1) > truth + 1e-9 for costs in samples) <= 10
    assert sum(risk_at_most(costs, measure, 10, 0.1) < truth - 1e-9 for costs in samples) <= 10
    if len(atoms) > 2:
        assert truth - 0.35 < risk_at_least(random.choice(atoms, 3000, p=chances), measure, 0) <= truth + 1e-9
