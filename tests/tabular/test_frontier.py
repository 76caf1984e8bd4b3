"""The frontier of mean against CVaR, beside a linear programme over all history-dependent policies; and its plots."""

from dataclasses import replace

import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import random_model
from scipy.optimize import linprog

import tailwise as tw
from tailwise.plots.returns import comparison, frontier_plot, return_distribution, trade_off
from tailwise.risk import Objective
from tailwise.tabular.planning import frontier


def best_mean(distributions, tau, cvar):
    """The greatest mean of any lottery over these policies whose CVaR is at least `cvar`."""
    means, best = np.array([oracles.mean(each) for each in distributions]), -np.inf
    for budget in {value for each in distributions for _, value in each}:
        scores = np.array([budget - sum(p * max(budget - x, 0) for p, x in each) / tau for each in distributions])
        if scores.max() >= cvar and means.max() > best:
            best = max(best, -linprog(-means, [-scores], [-cvar], [np.ones(len(means))], [1]).fun)
    return best


@settings(max_examples=16)
@given(st.integers(0, 10**6), st.sampled_from(["wide", "real"]), st.sampled_from([0.2, 0.5]), st.sampled_from([1, -1]))
def test_the_frontier_is_reached_and_not_beaten(seed, rewards, tau, sign):
    model = random_model(seed, actions=3, rewards=rewards, ends=0.05)
    distributions = oracles.all_distributions(model, 2)
    found = frontier(replace(model, costs={"cost": -model.reward}), 2, tau, minimise="cost" if sign < 0 else None)
    points = sign * np.array([(point.cvar, point.mean) for point in found.points])
    assert found.gap <= 1e-3
    assert (np.diff(points[:, 0]) < 0).all() and (np.diff(points[:, 1]) > 0).all()
    sizes = np.abs(points[[0, -1]]).max(axis=0)
    slack = 1.01 * found.gap * np.where(sizes > 0.01 * sizes.max(), sizes, sizes.max()) + 1e-6
    for each in distributions:
        assert (points + slack >= (oracles.cvar(each, tau), oracles.mean(each))).all(axis=1).any()
    for cvar, mean in points[[0, len(points) // 2]]:
        best = best_mean(distributions, tau, cvar - 1e-8)
        assert mean - 1e-6 <= best <= sign * found.mean_at(sign * cvar)[1] + 1e-4
        assert best_mean(distributions, tau, cvar + slack[0]) <= mean + slack[1]
    plan = found.plan(sign * cvar)
    assert plan.reports[0].kept and sign * plan.value <= best + 1e-6


def test_a_bet_that_no_blend_prefers_is_on_the_frontier():
    model = tw.Model.from_outcomes(0, [0, 1, 1, 1, 2, 2], 0, [1, 0.25, 0.25, 0.5, 0.25, 0.75], [4, 1, 6, 6, -24, 24])
    found = frontier(model, 1, 0.5)
    # (CVaR, mean) = (3.5, 4.75) lies below the line from (4, 4) to (0, 12), which no lottery reaches.
    assert found.mean_at(3.5) == pytest.approx((4.75, 4.75), abs=0.02)
    assert found.plan(3.5).policy.agent().act(0) == 1
    with pytest.raises(tw.TailwiseError, match="the best is 4"):
        found.mean_at(4.1)


def test_a_lottery_is_not_credited_with_the_average_of_two_cvars():
    model = tw.Model.from_outcomes(0, [0, 1, 1], 0, [1, 0.25, 0.75], [4, -10, 12])
    # The CVaRs are 4 and 1, the means 4 and 6.5. Taking the bet with the chance q has a CVaR of 4 − 7q up to q = 2/3.
    assert frontier(model, 1, 0.5).mean_at(2.5) == pytest.approx((4 + 2.5 * 1.5 / 7,) * 2, abs=0.01)


def test_with_no_horizon_the_gap_covers_what_lies_between_the_blends():
    # These rewards lie on no lattice, so the exact sweep does not serve.
    model = tw.Model.from_outcomes(0, [0, 1, 1], 0, [1, 0.25, 0.75], [-9, -20, -np.pi / 3], terminal=True)
    unending, true = frontier(model, np.inf, 0.5), frontier(model, 1, 0.5)
    assert [point.mean for point in unending.points] == pytest.approx([-9, -5 - np.pi / 4])
    assert unending.mean_at(-10)[0] <= true.mean_at(-10)[0] <= unending.mean_at(-10)[1]


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from([1, 0.5]), st.sampled_from([1, -1]))
def test_with_no_horizon_the_frontier_is_reached_and_not_beaten(seed, discount, sign):
    # Two layers of two states, each with three bets; so every episode ends after two steps.
    rng = np.random.default_rng(seed)
    state, action, branch = np.indices((4, 3, 2)).reshape(3, -1)
    chance, rewards = np.repeat(rng.uniform(0.05, 0.5, 12), 2), rng.integers(0, 8, 24) + action * (8 * branch - 5)
    model = tw.Model.from_outcomes(
        state, action, 2 + branch, np.abs(branch - chance), rewards, terminal=state > 1, start=[0.5, 0.5, 0, 0]
    )
    model, options = replace(model, costs={"cost": -model.reward}), {"discount": discount}
    options["minimise"] = "cost" if sign < 0 else None
    found, exact = (frontier(model, horizon, 0.3, **options) for horizon in (np.inf, 2))
    assert found.gap <= 1.2e-3
    for one, other in ((found, exact), (exact, found)):
        points, others = (sign * np.array([(each.cvar, each.mean) for each in it.points]) for it in (one, other))
        slack = 1.01 * one.gap * np.abs(points).max() + 1e-6
        assert (points + slack >= others[::50, None]).all(axis=2).any(axis=1).all()
    cvar = found.points[len(found.points) // 2].cvar
    plan = found.plan(cvar)
    assert plan.reports[0].kept and sign * plan.evaluation.cvar(0.3) >= sign * cvar - 1e-4
    assert -1e-6 <= sign * (plan.evaluation.mean - plan.value) <= 0.02


def test_until_the_end_lots_are_drawn_between_two_roads():
    van = tw.Model.from_outcomes(0, [0, 1, 1, 2], 0, [1, 0.9, 0.1, 1], [-1, -30, -90, -55], terminal=[0, 1, 1, 1])
    # Taking the highway with the chance q ≤ 1/2 has a CVaR of −55 − 70q and a mean of −55 + 19q.
    assert frontier(van, np.inf, 0.05).mean_at(-72.5) == pytest.approx((-50.25,) * 2, abs=0.02)


def test_the_frontier_of_rounded_rewards_reaches_the_plan():
    model = tw.Model.from_outcomes(0, [0, 1, 1], 0, [1, 0.25, 0.75], [np.e, -np.pi, 9 * np.sqrt(2)])
    plan, found = tw.plan(model, 3, 0.1), frontier(model, 3, 0.1)
    assert found.points[0].cvar >= plan.value and found.plan(plan.value).mean >= plan.mean - 1e-9


def test_a_rule_that_is_judged_per_start_is_not_drawn_beyond_the_frontier():
    model = tw.Model.from_outcomes([0, 1], 0, [0, 1], 1, [0, 10], start=[0.5, 0.5])
    apart = tw.plan(model, 1, 0.5, per_start=True).evaluation
    (panel,) = frontier_plot(frontier(model, 1, 0.5), {"rule": apart}).axes
    assert panel.lines[-1].get_xydata().tolist() == [[0, 5]]


@pytest.fixture(scope="module")
def repairs():
    return tw.Model.from_outcomes(0, [0, 0, 0, 1], 0, [0.6, 0.3, 0.1, 1], costs={"cost $1": [0, 1, 9, 2]})


@pytest.mark.parametrize("returns", [[0, 1, 3], [0, np.pi, 1e4], [-1e-9, 0, 1e9]])
def test_the_shaded_bars_hold_exactly_tau(returns):
    evaluation = tw.evaluate({0: 0}, tw.Model.from_outcomes(0, 0, 0, [0.1, 0.3, 0.6], returns), horizon=1)
    (panel,) = return_distribution({0.25: evaluation}).axes
    whole, tail = (sum(bar.get_height() for bar in bars) for bars in panel.containers)
    assert (whole, tail) == pytest.approx((1, 0.25))
    assert panel.lines[0].get_xdata()[0] == pytest.approx(0.4 * returns[0] + 0.6 * returns[1])


def test_a_very_rare_return_and_wide_bounds_do_not_stretch_the_axis():
    rare = tw.evaluate({0: 0}, tw.Model.from_outcomes(0, 0, 0, [1e-12, 0.5, 0.5], [-1e4, 0, 5]), horizon=1)
    (panel,) = return_distribution({0.5: rare}, certified={0.5: (-1e4, 5.0)}).axes
    assert -10 < panel.get_xlim()[0] < 0
    assert "-1e+04" in panel.get_xlabel()
    assert "true CVaR certified\nin [-10000, 5]" in [text.get_text() for text in panel.get_legend().get_texts()]


@pytest.mark.parametrize(("measure", "shaded"), [("worst:20%", [0, 0.1, 0.1]), ("chance:1", [0, 0, 0.1])])
def test_the_bad_tail_of_a_cost_is_on_the_right(repairs, measure, shaded):
    rules = {f"rule {action}": tw.evaluate({0: action}, repairs, horizon=1) for action in (0, 1)}
    risky, _ = comparison(Objective(measure, "cost $1"), rules).axes
    assert [bar.get_height() for bar in risky.containers[1]] == pytest.approx(shaded)
    assert risky.lines[-1].get_xdata()[0] == pytest.approx(1.2)


def test_a_rule_is_marked_beside_the_frontier(repairs):
    found = frontier(repairs, 1, 0.2, minimise="cost $1")
    (panel,) = frontier_plot(found, {"ours": tw.evaluate({0: 0}, repairs, horizon=1)}).axes
    assert panel.lines[0].get_xydata()[[0, -1]] == pytest.approx(np.array([[2, 2], [5, 1.2]]))
    assert panel.lines[1].get_xydata() == pytest.approx(np.array([[5, 1.2]]))


def test_the_trade_off_shows_the_frontier_and_certified_bounds(repairs):
    plans = [replace(plan, certified=(1, 3)) for plan in tw.plan(repairs, 1, [1, 0.2], minimise="cost $1")]
    by_tau, against = trade_off(plans).axes
    assert [each.tolist() for each in by_tau.collections[0].get_segments()] == [[[0.2, 1], [0.2, 3]], [[1, 1], [1, 3]]]
    marks, curve = against.lines
    assert marks.get_linestyle() == "None" and marks.get_xydata() == pytest.approx(curve.get_xydata()[[0, -1]])
