import pickle
from dataclasses import replace
from unittest import mock

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import random_model

import tailwise as tw
from tailwise.compiled import THREAD_WORK
from tailwise.tabular.lattice import Lattice, exact_lattice
from tailwise.tabular.planning import refinement

SEEDS = st.integers(0, 10**6)
TAUS = st.sampled_from([0.01, 0.1, 0.25, 1 / 3, 0.5, 0.9, 1.0])


@pytest.mark.parametrize(
    ("absorbing", "pay_on_arrival", "optima"),
    [
        (True, True, [4.226335, 8.057416, 11.503248, 13.517851]),
        (True, False, [3.235662, 7.057907, 11.008354, 13.018120]),
        (False, True, [2.384346, 4.336303, 10.662928, 11.658198]),
        (False, False, [1.523002, 3.391318, 10.259225, 11.186922]),
    ],
)
def test_the_sixteen_grid_optima(absorbing, pay_on_arrival, optima):
    models = [tw.grid(setup, absorbing=absorbing, pay_on_arrival=pay_on_arrival) for setup in (1, 2)]
    found = [(model, plan) for model in models for plan in tw.plan(model, 20, [0.05, 0.95])]
    assert [plan.cvar for _, plan in found] == pytest.approx(optima, abs=1e-6)
    for model, plan in found:
        result = tw.evaluate(plan.policy, model)
        assert plan.exact and result.exact
        assert (result.cvar(plan.tau), result.mean) == pytest.approx((plan.cvar, plan.mean), abs=1e-9)


def test_ties_go_to_the_greater_mean():
    plan = tw.plan(tw.grid(1, absorbing=False, pay_on_arrival=False), 20, 0.05)
    assert plan.mean == pytest.approx(3.422, abs=1e-3)


@given(SEEDS, TAUS, st.sampled_from(["whole", "cents", "thirds"]), st.sampled_from([1, 3]), st.sampled_from([1, 0.5]))
def test_exact_plans_match_every_history_dependent_policy(seed, tau, rewards, layers, discount):
    model = random_model(seed, rewards=rewards, layers=layers)
    scores = [(oracles.cvar(each, tau), oracles.mean(each)) for each in oracles.all_distributions(model, 3, discount)]
    best = max(score for score, _ in scores)
    plan = tw.plan(model, 3, tau, discount=discount)
    assert plan.exact
    assert plan.cvar == pytest.approx(best, abs=1e-9)
    assert plan.mean == pytest.approx(max(mean for score, mean in scores if score > best - 1e-9), abs=1e-9)
    atoms, _ = oracles.walk(plan.policy, model)
    assert (oracles.cvar(atoms, tau), oracles.mean(atoms)) == pytest.approx((plan.cvar, plan.mean), abs=1e-9)


@given(SEEDS, TAUS, st.sampled_from(["real", "positive", "whole"]), st.sampled_from([None, 0.7, 0.05]))
def test_real_rewards_are_bracketed(seed, tau, rewards, eta):
    model, discount = random_model(seed, rewards=rewards), 0.987654321
    best = max(oracles.cvar(each, tau) for each in oracles.all_distributions(model, 3, discount))
    plan = tw.plan(model, 3, tau, discount=discount, eta=eta)
    atoms, _ = oracles.walk(plan.policy, model)
    assert plan.cvar - 1e-9 <= oracles.cvar(atoms, tau) <= best + 1e-9 <= plan.upper + 2e-9
    assert plan.mean == pytest.approx(oracles.mean(atoms), abs=1e-9)
    spread = np.ptp([value for _, value in atoms])
    allowed = 3 * eta if eta else 1e-3 * (abs(best) if abs(best) > 0.02 * spread else 2 * spread)
    assert plan.upper - plan.cvar <= allowed + 1e-9


@given(SEEDS, TAUS, st.sampled_from(["whole", "real"]))
def test_both_objectives_for_random_starts(seed, tau, rewards):
    model = random_model(seed, rewards=rewards, starts=3)
    whole = max(oracles.cvar(each, tau) for each in oracles.all_distributions(model, 2))
    by_start = model.start @ [
        max(oracles.cvar(each, tau) for each in oracles.all_distributions(model, 2, start=start)) for start in range(3)
    ]
    for per_start, best in ((False, whole), (True, by_start)):
        plan = tw.plan(model, 2, tau, per_start=per_start)
        assert plan.cvar - 1e-9 <= tw.evaluate(plan.policy, model).cvar(tau) <= best + 1e-9 <= plan.upper + 2e-9
        assert plan.upper - plan.cvar <= (0 if rewards == "whole" else 0.02)


@pytest.mark.parametrize("narrowing", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_wide_windows_match_the_textbook_recursion(seed, narrowing, monkeypatch):
    if narrowing:
        monkeypatch.setattr(refinement, "_INSTANT_WORK", 0)
        monkeypatch.setattr(refinement, "_FIRST_BUDGETS", 2)
    model = random_model(seed, states=7, actions=3, outcomes=3, rewards="wide", ends=0.03, starts=2)
    taus = [0.02, 0.3, 0.97]
    expected = [oracles.best_cvar_by_recursion(model, 12, tau) for tau in taus]
    assert [plan.cvar for plan in tw.plan(model, 12, taus)] == pytest.approx(expected, abs=1e-8)
    assert [tw.plan(model, 12, tau).cvar for tau in taus] == pytest.approx(expected, abs=1e-8)


def test_threads_do_not_change_the_plan(monkeypatch):
    model = random_model(1, states=300, actions=4, outcomes=4, rewards="wide", ends=0)
    plans = []
    for threads in (1, 3):
        monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", threads)
        plans.append(tw.plan(model, 20, 0.1))
    assert plans[0].policy.table.width.sum(axis=1).max() * 12 > THREAD_WORK
    assert plans[0].cvar == plans[1].cvar
    assert np.array_equal(plans[0].policy.table.choices, plans[1].policy.table.choices)


def test_many_actions():
    count = 300
    action = np.repeat(np.arange(count), 2)
    reward = np.where(np.arange(2 * count) % 2, 3 * action, -np.abs(action - 200))
    plan = tw.plan(tw.Model.from_outcomes(0, action, 0, 0.5, reward), 1, 0.5)
    assert (plan.cvar, plan.policy.agent().act(0)) == (0, 200)


def test_a_huge_rare_loss_beside_cents_stays_exact():
    model = tw.Model.from_outcomes(0, [0, 0, 1, 1], 0, [0.5, 0.5, 1 - 1e-9, 1e-9], [0.01, 0.02, 1.37, -1e7])
    plan = tw.plan(model, 10, 0.05)
    assert plan.exact
    assert plan.cvar == pytest.approx(13.7 - 10 * 1e-9 * (1e7 + 1.37) / 0.05, abs=1e-6)


@pytest.mark.parametrize(
    ("rewards", "step"),
    [
        ([0, 0.5, 1], 0.5),
        ([4.509999999999997, -3.03, 2.01], 0.01),
        ([1 / 3, 1 / 7, 2], 1 / 21),
        ([np.pi, -3 * np.pi], np.pi),
        ([-1e6, 4.51], 0.01),
        ([2000, 3000], 1000),
        ([1, np.sqrt(2), np.e], None),
    ],
)
def test_lattices_are_found(rewards, step):
    found = exact_lattice(np.array(rewards, float), 10, 1.0)
    assert (found and found.step) == pytest.approx(step)


def test_single_precision_rewards_move_the_budget_as_doubles_do():
    assert Lattice(0.1).units(np.array([0.1, 0.7, -0.3], np.float32).astype(float), 0).tolist() == [1, 7, -3]


def test_all_rewards_zero():
    assert tw.plan(replace(random_model(0), reward=0 * random_model(0).reward), 5, 0.3).cvar == 0


def test_a_plan_can_be_sent_to_another_process():
    plan = tw.plan(tw.grid(), 20, 0.05)
    assert tw.evaluate(pickle.loads(pickle.dumps(plan)).policy, tw.grid()).cvar(0.05) == pytest.approx(plan.cvar)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *[({"tau": tau}, "tau") for tau in (0, -0.1, 1.5, float("nan"), "0.1", [])],
        *[({"horizon": horizon}, "horizon") for horizon in (0, 2.5, 10**9)],
        ({"discount": 0}, "discount"),
        ({"discount": 1.1}, "discount"),
        ({"eta": 0}, "eta"),
        ({"tolerance": 0}, "tolerance"),
        ({"effort": 0}, "effort"),
        ({"minimise": "cost"}, "no cost column"),
    ],
)
def test_arguments_out_of_range(arguments, cause):
    with pytest.raises(tw.TailwiseError, match=cause):
        tw.plan(random_model(0), **{"horizon": 3, "tau": 0.5, **arguments})


def test_a_per_step_model_limits_the_horizon():
    with pytest.raises(tw.TailwiseError, match="dynamics for 3 steps"):
        tw.plan(random_model(0, layers=3), 4, 0.5)


def test_too_fine_a_lattice_is_refused_with_its_size():
    model = random_model(0, states=50, rewards="real", outcomes=4)
    with pytest.raises(tw.TooLargeError, match=r"budgets needs about .* larger tolerance or eta"):
        tw.plan(model, 30, 0.1, eta=1e-9)


@given(SEEDS, st.sampled_from([[0.02], [0.3], [0.97], [0.05, 0.6]]), st.booleans())
def test_narrowing_the_first_budget_never_loses_the_optimum(seed, taus, per_start):
    model = random_model(seed, states=4, actions=3, rewards="wide", ends=0.03, starts=2)
    direct = tw.plan(model, 6, taus, per_start=per_start)
    with mock.patch.multiple(refinement, _INSTANT_WORK=-1, _FIRST_BUDGETS=0.5, _MOST_REFINEMENT=2):
        narrowed = tw.plan(model, 6, taus, per_start=per_start)
    for one, other in zip(direct, narrowed, strict=True):
        assert (other.cvar, other.mean) == pytest.approx((one.cvar, one.mean), abs=1e-8)


@given(SEEDS, st.sampled_from([0.05, 0.2, 0.7]), st.sampled_from([0.3, 0.01]), st.sampled_from([1, 8]))
def test_the_gap_is_at_most_the_horizon_times_eta(seed, tau, eta, layers):
    model = random_model(seed, states=6, actions=3, outcomes=2, rewards="real", layers=layers, starts=3)
    plan = tw.plan(model, 8, tau, discount=0.95, eta=eta)
    assert plan.upper - plan.cvar <= 8 * eta
    assert plan.cvar - 1e-9 <= tw.evaluate(plan.policy, model).cvar_bounds(tau)[1] <= plan.upper + 8 * eta


def with_penalty(penalty):
    return tw.Model.from_outcomes(0, [0, 1, 1, 2], 0, [1, 0.5, 0.5, 1], [1, 0, 3, penalty])


@pytest.mark.parametrize("penalty", [-1e6, -1e9, -1e13])
def test_a_large_penalty_does_not_drown_other_rewards(penalty):
    model = with_penalty(penalty)
    plan = tw.plan(model, 10, 0.05)
    assert plan.exact and plan.cvar == pytest.approx(tw.plan(with_penalty(-9), 10, 0.05).cvar)
    assert tw.evaluate(plan.policy, model).cvar(0.05) == pytest.approx(plan.cvar)


@pytest.mark.parametrize("penalty", [-1e15, -1e20, -1e99])
def test_a_penalty_beyond_double_precision_is_refused(penalty):
    model = with_penalty(penalty)
    with pytest.raises(tw.TailwiseError, match="leave that action out"):
        tw.plan(model, 10, 0.05)
    with pytest.raises(tw.TailwiseError, match="leave that action out"):
        tw.plan_from_data(tw.explore(model, 10, 10**6), tw.Rewards.from_model(model), 0.05)
    assert tw.plan(model, 10, 1).cvar == 15


@pytest.mark.parametrize(("loss", "chance"), [(1e4, 1e-7), (1e9, 1e-12)])
def test_an_unlikely_catastrophe_does_not_excuse_a_wide_gap(loss, chance):
    random = np.random.default_rng(0)
    state, action, outcome = np.indices((30, 3, 4)).reshape(3, -1)
    fatal = outcome == 3
    columns = random.integers(30, size=len(state)), np.where(fatal, chance, (1 - chance) / 3)
    reward = np.where(fatal, -loss, random.uniform(0, 2, len(state)))
    plan = tw.plan(tw.Model.from_outcomes(state, action, *columns, reward, terminal=fatal), 20, 0.05)
    assert 0 < plan.upper - plan.cvar <= 1e-3 * plan.cvar
