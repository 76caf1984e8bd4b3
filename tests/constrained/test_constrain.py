from dataclasses import replace

import numpy as np
import pytest
from history_tree import COST_KINDS, Tree, run_every_way, tiny_model
from hypothesis import given, settings
from hypothesis import strategies as st

from tailwise.errors import TailwiseError, TooLargeError
from tailwise.risk import Custom, Objective, discretise
from tailwise.tabular.constrained import InfeasibleError, constrain, evaluate_limits
from tailwise.tabular.evaluation.chain import walk
from tailwise.tabular.model import Model
from tailwise.tasks.hazard_grid import HORIZON, TERRAINS, hazard_grid, layout

STEPS = "steps:0.4,1,2.5@0.5,0.8"
# From an independent linear programme: spectrum, limit, best reward and best β on the press over 12 steps.
PRESS = [
    ("mean", 100, 27.287097, ()),
    ("mean", 0.5, 18.657616, ()),
    ("cvar:0.75", 0, 11.328199, (0,)),
    ("cvar:0.75", 1, 15.177743, (0,)),
    ("cvar:0.75", 3, 25.834282, (2,)),
    ("cvar:0.9", 3, 23.707093, (2,)),
    (STEPS, 2, 25.590150, (0, 2)),
]


def binding(tree, column, spectrum, share):
    """A limit that lies `share` of the way from the least risk to that of the richest policy."""
    policies = tree.deterministic()
    risks = tree.risks(column, spectrum, policies)
    room = np.clip(risks[np.argmax(policies @ tree.rewards)] - risks.min(), 0.1, 5)
    return column, spectrum, risks.min() + share * room


def assert_honest(plan, model, optimum):
    """What the plan says of its policy is true, and the optimum lies between its reward and its bound."""
    reward, risks = run_every_way(plan.policy, model)
    assert reward == pytest.approx(plan.reward, abs=1e-9)
    for risk, entry in zip(risks, plan.reports, strict=True):
        noise = 1e-10 * (1 + abs(risk))
        assert entry.least - noise <= risk <= entry.risk + noise
        assert entry.risk <= entry.limit.bound
    assert plan.reward - 1e-7 <= optimum <= plan.upper + 1e-7


@pytest.mark.parametrize("spectrum, bound, reward, beta", PRESS)
def test_the_press(press, spectrum, bound, reward, beta):
    exact = constrain(press, 12, ("cost_damage", spectrum, bound))
    assert exact.reward == pytest.approx(reward, abs=1e-6)
    assert exact.exact and exact.reports[0].beta == beta
    learnt = constrain(press, 12, ("cost_damage", spectrum, bound), method="srcpo")
    assert 0.995 * reward <= learnt.reward <= reward + 1e-6 <= learnt.upper + 2e-6
    for plan in (exact, learnt):
        check = evaluate_limits(plan.policy, press)
        assert check.reward == pytest.approx(plan.reward) and check.risks == pytest.approx(plan.risks)
        assert check.risks["cost_damage"] <= bound


def test_the_sampler_settles_on_the_best_beta(press):
    history = constrain(press, 12, ("cost_damage", "cvar:0.75", 3), method="srcpo").history
    assert history.sampler[0].max() < 0.3 and history.sampler[-1].max() > 0.99
    assert history.betas[np.argmax(history.sampler[-1])] == [2]
    assert history.reward[-1] == pytest.approx(25.834282, rel=1e-3)


@pytest.mark.parametrize("method", ["lp", "srcpo"])
def test_the_true_spectrum_holds_where_its_steps_would_not(press, method):
    by_steps = constrain(press, 12, ("cost_damage", discretise("wang:1", 5).steps, 1))
    assert evaluate_limits(by_steps.policy, press, ("cost_damage", "wang:1", 1)).risks["cost_damage"] > 1.1
    plan = constrain(press, 12, ("cost_damage", "wang:1", 1), method=method)
    assert 0.99 < evaluate_limits(plan.policy, press).risks["cost_damage"] <= 1


def test_a_users_spectrum(press):
    own, known = (constrain(press, 12, ("cost_damage", s, 1.5)) for s in (Custom(lambda u: 2 * u), "pow:0.5"))
    assert own.reward == pytest.approx(known.reward, rel=1e-4)


@settings(max_examples=80)
@given(
    seed=st.integers(0, 10**6),
    kind=st.sampled_from(COST_KINDS),
    spectrum=st.sampled_from(["mean", "cvar:0.3", "cvar:0.8", STEPS, "pow:0.5", "wang:1"]),
    share=st.sampled_from([0.1, 0.4, 0.8]),
    discount=st.sampled_from([1, 0.9]),
    per_step=st.booleans(),
)
def test_one_limit_against_every_pair_of_policies(seed, kind, spectrum, share, discount, per_step):
    model = tiny_model(seed, kind, per_step=per_step)
    tree = Tree(model, 3 - seed % 2, discount)
    limit = binding(tree, "cost_a", spectrum, share)
    if limit[2] > 1e6:  # no policy escapes the penalty, and a limit must be wider than its rounding
        limit = (*limit[:2], 1.01 * limit[2])
    plan, optimum = constrain(model, 3 - seed % 2, limit, discount=discount, effort=0.1), tree.best_by_pairs(*limit)
    assert_honest(plan, model, optimum)
    assert plan.reward >= optimum - (0.05 if kind == "penalty" else 1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_two_limits_against_a_sweep_over_histories(seed):
    model, horizon = tiny_model(seed, COST_KINDS[seed % 3]), 3 - seed % 2
    tree = Tree(model, horizon)
    second = ("cost_a" if seed % 4 == 0 else "cost_b", "mean" if seed % 3 else "cvar:0.8")
    limits = [binding(tree, "cost_a", "cvar:0.5", 0.7), binding(tree, *second, 0.7)]
    optimum = tree.best(Objective(), limits)
    for method, loss in (("lp", 1e-3), ("srcpo", 0.02)):
        if optimum == -np.inf:
            with pytest.raises(InfeasibleError, match="while keeping"):
                constrain(model, horizon, limits, method=method)
        else:
            plan = constrain(model, horizon, limits, method=method, iterations=150)
            assert_honest(plan, model, optimum)
            assert plan.reward >= optimum - loss and len(plan.risks) == 2


@pytest.mark.parametrize("spectrum", ["cvar:0.5", "wang:1"])
@pytest.mark.parametrize("seed", range(0, 16, 2))
def test_coarse_rounding_stays_honest(seed, spectrum):
    model = tiny_model(seed, COST_KINDS[1 + seed // 2 % 2])
    tree = Tree(model, 3, 0.9)
    limit = binding(tree, "cost_a", spectrum, 0.8)
    plan = constrain(model, 3, limit, discount=0.9, cells=12, effort=0.02)
    assert plan.rounded
    assert_honest(plan, model, tree.best_by_pairs(*limit))


@pytest.mark.parametrize("seed", [0, 2, 4, 6])
def test_srcpo_takes_back_the_room_that_rounding_took(seed):
    model = tiny_model(seed, "real")
    tree = Tree(model, 3, 0.9)
    limit = binding(tree, "cost_a", "cvar:0.5", 0.8)
    plan = constrain(model, 3, limit, discount=0.9, cells=12, method="srcpo", iterations=120)
    optimum = tree.best_by_pairs(*limit)
    assert_honest(plan, model, optimum)
    assert plan.rounded and plan.reward >= optimum - 0.01 * abs(optimum)
    assert plan.history.best.tolist() == sorted(plan.history.best) and plan.history.best[-1] <= plan.reward


def test_a_huge_penalty_does_not_hide_the_ordinary_costs():
    costs = {"cost": [0.37, 1.0, 1e15]}
    model = Model.from_outcomes(0, [0, 1, 2], 0, 1.0, [1, 2, 3], costs=costs)
    assert constrain(model, 1, ("cost", "mean", 0.685)).reward == pytest.approx(1.5)
    assert constrain(model, 1, ("cost", "cvar:0.5", 0.685)).reward == pytest.approx(1.25, abs=1e-3)


@pytest.mark.parametrize("spectrum, bound", [("mean", 0.5), ("cvar:0.75", 3), ("wang:1", 1)])
def test_an_action_with_a_huge_negative_reward_changes_nothing(press, spectrum, bound):
    state, action, after = np.vstack((press.outcome_keys[:, 1:4], [0, len(press.actions), 0])).T
    costs = {"cost_damage": np.append(press.costs["cost_damage"], 0)}
    trap = Model.from_outcomes(
        state, action, after, np.append(press.probability, 1), np.append(press.reward, -1e12), costs=costs
    )
    plain, plan = (constrain(model, 12, ("cost_damage", spectrum, bound)) for model in (press, trap))
    assert (plan.reward, plan.upper) == pytest.approx((plain.reward, plain.upper), rel=1e-4)


def test_a_limit_of_zero_admits_no_cost_however_unlikely():
    model = Model.from_outcomes(0, [0, 1, 1], 0, [1, 1 - 1e-13, 1e-13], [1, 2, 2], costs={"cost": [0, 0, 1]})
    for spectrum in ("mean", "cvar:0.9", "wang:1"):
        plan = constrain(model, 3, ("cost", spectrum, 0))
        assert (plan.reward, plan.risks) == (3, {"cost": 0})


def test_the_units_do_not_matter(press):
    scaled = replace(press, reward=press.reward * 1e-7, costs={"cost": press.costs["cost_damage"] * 1e8 - 1e8})
    assert constrain(scaled, 12, ("cost", "cvar:0.75", 3e8 - 12e8)).reward == pytest.approx(25.834282e-7, rel=1e-7)


@pytest.mark.parametrize("spectrum", ["mean", "cvar:0.8", STEPS, "wang:1"])
@pytest.mark.parametrize("seed, kind", [(2, "whole"), (4, "real"), (6, "negative")])
def test_infeasible_limits_name_the_least_risk_and_that_figure_works(seed, kind, spectrum):
    model = tiny_model(seed, kind)
    least = binding(Tree(model, 3), "cost_a", spectrum, 0)[2]
    with pytest.raises(InfeasibleError, match="No policy keeps the limits") as caught:
        constrain(model, 3, ("cost_a", spectrum, least - 0.3))
    assert caught.value.least[0].floor - 1e-9 <= least == pytest.approx(caught.value.least[0].risk, abs=1e-4)
    printed = float(str(caught.value).split("reached is ")[1].split()[0].rstrip("."))
    assert constrain(model, 3, ("cost_a", spectrum, printed), effort=0.02).risks["cost_a"] <= printed


def test_limits_that_clash_name_the_least_risk_within_the_others():
    model = Model.from_outcomes(0, [0, 1], 0, 1.0, costs={"cost_a": [1, 0], "cost_b": [0, 1]})
    with pytest.raises(InfeasibleError, match=r"while keeping mean of cost_a <= 1 is 3\.$"):
        constrain(model, 4, [("cost_a", "mean", 1), ("cost_b", "cvar:0.5", 2)])


def test_a_mean_and_a_cvar_choose_different_routes():
    model, terrain = hazard_grid(), layout()[0].ravel()
    for spectrum, bound, route, other in (("mean", 1.4, "ice", "mud"), ("cvar:0.9", 6, "mud", "ice")):
        plan = constrain(model, HORIZON, ("cost", spectrum, bound))
        moves = walk(plan.policy, model, plan.policy.horizon)
        steps = sum(np.bincount(terrain[model.next_state[move.outcome]], move.flow, 4) for move in moves)
        assert plan.exact and steps[TERRAINS.index(route)] > 2.4 and steps[TERRAINS.index(other)] < 0.6


@pytest.mark.parametrize(
    "limits, options, cause",
    [
        ([], {}, "from 1 to"),
        (("cost_damag", "mean", 1), {}, "Did you mean 'cost_damage'"),
        (("cost_damage", "mean"), {}, "column, measure, bound"),
        (("cost_damage", "mean", np.nan), {}, "finite number"),
        (("cost_damage", "mean", 1), {"method": "simplex"}, "lp or srcpo"),
        (("cost_damage", "mean", 1), {"discount": 0}, "discount"),
        (("cost_damage", "mean", 1), {"effort": 0}, "effort"),
        (("cost_damage", "mean", 1), {"cells": 1}, "cells"),
    ],
)
def test_bad_arguments(press, limits, options, cause):
    with pytest.raises(TailwiseError, match=cause):
        constrain(press, 12, limits, **options)


def test_large_jobs_are_refused(press):
    with pytest.raises(TooLargeError, match="at most 20,000 steps"):
        constrain(press, 100_000, ("cost_damage", "mean", 1))
    with pytest.raises(TooLargeError, match="Steps times outcomes"):
        constrain(hazard_grid(51), 20_000, ("cost", "mean", 1))
    with pytest.raises(TooLargeError, match="fewer cells"):
        constrain(hazard_grid(), 300, ("cost", "wang:1", 3), discount=0.99, cells=10**7)


@pytest.mark.parametrize("method, refund, loss", [("lp", 1e12, 0.5), ("lp", 1e8, 0.01), ("srcpo", 1e8, 0.01)])
@pytest.mark.parametrize("spectrum, optimum", [("mean", 1.5), ("cvar:0.5", 1.25), ("pow:0.5", 2 - 0.5**0.5)])
def test_a_huge_refund_that_is_never_met_does_not_loosen_a_limit(spectrum, optimum, method, refund, loss):
    """One step pays 1 at a cost of 0, or 2 at a cost of 1. Nothing leads to the state with the refund."""
    model = Model.from_outcomes([0, 0, 1], [0, 1, 0], 0, 1.0, [1, 2, 0], costs={"cost": [0, 1, -refund]})
    plan = constrain(model, 1, ("cost", spectrum, 0.5), method=method)
    assert_honest(plan, model, optimum)
    assert plan.reward >= optimum - loss
    richest = constrain(model, 1, ("cost", "mean", 100)).policy
    assert evaluate_limits(richest, model, ("cost", spectrum, 0.5)).risks == {"cost": 1}


def test_a_limit_just_under_the_least_risk_is_proved_infeasible():
    model = tiny_model(4, "real")
    least = binding(Tree(model, 3), "cost_a", "wang:1", 0)[2]
    with pytest.raises(InfeasibleError, match="No policy keeps the limits"):
        constrain(model, 3, ("cost_a", "wang:1", least * (1 - 1e-6)), effort=0.05)


def test_too_many_costs_to_remember_get_a_policy_with_no_memory():
    random, action = np.random.default_rng(0), np.repeat([0, 1], 8)
    costs = {f"cost_{k}": (action + 0.1) * random.random(16) for k in range(8)}
    model = Model.from_outcomes(0, action, 0, 1 / 8, action, costs=costs)
    limits = [(column, "cvar:0.9", 6) for column in costs]
    plan = constrain(model, 20, limits, effort=0.05)
    assert all(entry.kept for entry in evaluate_limits(plan.policy, model).reports)
    assert 0 < plan.reward < plan.upper < 20
    with pytest.raises(TooLargeError, match="horizon, or make some limits means"):
        constrain(model, 20, limits, method="srcpo")
