"""Limits with no horizon, against the linear programme over stationary occupancies and against long horizons."""

import math

import numpy as np
import pytest
from history_tree import tiny_model
from scipy.optimize import linprog

from tailwise.arrays import owners
from tailwise.errors import TailwiseError
from tailwise.tabular.constrained import InfeasibleError, constrain
from tailwise.tabular.evaluation import evaluate
from tailwise.tabular.model import Model


def stationary_optimum(model, discount, column, bound):
    pair, pairs = owners(model.pair_offsets), len(model.pair_action)
    flow = np.zeros((len(model.states), pairs))
    flow[model.pair_keys[:, 1], np.arange(pairs)] = 1
    np.subtract.at(flow, (model.next_state, pair), discount * model.probability * ~model.terminal)
    reward, cost = (np.bincount(pair, model.probability * paid) for paid in (model.reward, model.costs[column]))
    result = linprog(-reward, [cost], [bound], flow, model.start)
    return -result.fun if result.success else None


def crossing():
    """Wait for free, wade (cheap, but a tenth of tries cost 5 and a third must be repeated), or pay for the ferry."""
    return Model.from_outcomes(
        0, [0, 1, 1, 1, 2], 0, [1, 0.6, 0.1, 0.3, 1], [0, -1, -1, -1, -4],
        terminal=[0, 1, 0, 0, 1], costs={"cost": [0, 0, 5, 0, 0]}, actions=["wait", "wade", "ferry"],
    )  # fmt: skip


@pytest.mark.parametrize("seed", range(6))
def test_a_discounted_mean_against_the_stationary_programme(seed):
    model = tiny_model(seed, ("whole", "negative")[seed % 2])
    optimum = stationary_optimum(model, 0.8, "cost_a", 4)
    if optimum is None:
        with pytest.raises(InfeasibleError, match="No policy keeps"):
            constrain(model, math.inf, ("cost_a", "mean", 4), discount=0.8)
        return
    plan = constrain(model, math.inf, ("cost_a", "mean", 4), discount=0.8)
    truth = evaluate(plan.policy, model, horizon=200)
    assert plan.policy.horizon is None and truth.risks["cost_a"] <= 4 + 1e-9
    assert truth.reward == pytest.approx(plan.value) == pytest.approx(optimum, abs=1e-4)
    assert optimum - 1e-9 <= plan.bound <= optimum + 1e-4


def test_a_discounted_tail(press):
    limit = ("cost_damage", "cvar:0.75", 1)
    plan, long = (constrain(press, horizon, limit, discount=0.7, cells=200, effort=0.05) for horizon in (math.inf, 40))
    truth = evaluate(plan.policy, press, horizon=80)
    assert truth.risks["cost_damage"] <= 1 and plan.value - 1e-9 <= truth.reward <= plan.bound
    assert long.value <= plan.bound and plan.value == pytest.approx(long.value, rel=0.01)


@pytest.mark.parametrize(
    "limit, optimum",
    [
        # Each try saves 4·0.6 − 1 = 1.4 on average, and costs 0.5.
        (("cost", "mean", 0.25), -4 + 0.7),
        (("cost", "chance:0", 0.05), -4 + 0.5 * 1.4 + 0.05 * (4 - 1 / 0.6)),
        (("cost", "cvar:0.9", 0), -4),
        (("cost", "cvar:0.5", 0.5), -4 + 0.7),
    ],
)
def test_waiting_for_the_cut_is_no_way_out(limit, optimum):
    plan = constrain(crossing(), math.inf, limit)
    truth = evaluate(plan.policy, crossing(), horizon=2000)
    assert truth.unfinished < 1e-9 and truth.risks["cost"] <= limit[2] + 1e-12
    assert (
        truth.reward == pytest.approx(plan.value) == pytest.approx(optimum, abs=1e-5) and plan.bound >= optimum - 1e-9
    )


def test_a_tail_objective_until_the_end():
    plan = constrain(crossing(), math.inf, ("cost", "mean", 0.6), objective="worst:50%")
    assert evaluate(plan.policy, crossing(), horizon=2000).cvar(0.5) == pytest.approx(plan.value)
    assert -4 < plan.value <= plan.bound


def test_an_action_that_may_trap_the_episode_is_never_taken():
    model = Model.from_outcomes(
        [0, 0, 0, 0, 1], [0, 0, 1, 1, 0], [0, 1, 0, 0, 1], [0.999, 0.001, 0.5, 0.5, 1], [9, 0, 0, 0, -1e-6],
        terminal=[1, 0, 1, 0, 0], costs={"cost": [0, 0, 1, 0, 0]},
    )  # fmt: skip
    assert constrain(model, math.inf, ("cost", "cvar:0.9", 1)).value == 0


def test_episodes_that_cannot_loop_are_solved_exactly():
    model = Model.from_outcomes(
        [0, 0, 1, 1], [0, 1, 0, 1], 1, 1.0, [0, 1, 0, 2], terminal=[0, 0, 1, 1], costs={"cost": [0, 1, 0, 1]}
    )
    plan = constrain(model, math.inf, ("cost", "entropic:1", 1))
    assert plan.exact and plan.value == pytest.approx(2)


def test_what_has_no_finite_answer_is_refused(press):
    with pytest.raises(TailwiseError, match="no policy is sure to end"):
        constrain(press, math.inf, ("cost_damage", "mean", 1))
    with pytest.raises(TailwiseError, match="wang:1 needs a horizon or a discount"):
        constrain(crossing(), math.inf, ("cost", "wang:1", 1))


def test_a_rare_catastrophe_after_the_cut_does_not_use_up_the_limit():
    """Either action risks a disaster that adds 0.002 to the mean total. The first also costs 1, and pays 1."""
    cost, chance = [1, 1e6, 0, 1e6], [1 - 1e-9, 1e-9] * 2
    model = Model.from_outcomes(0, [0, 0, 1, 1], 0, chance, [1, 1, 0, 0], costs={"cost": cost})
    plan = constrain(model, math.inf, ("cost", "cvar:0.5", 1), discount=0.5, effort=0.02)
    assert plan.reports[0].kept and 0.98 < plan.value <= 0.998 and plan.bound >= 0.996
