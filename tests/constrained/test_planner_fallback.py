"""Where the memory of a cost is too coarse, the planner supplies a policy, or proves that there is none."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from history_tree import Tree, distributions, tiny_model

from tailwise.cli.limits import print_limits
from tailwise.risk import Limit, Objective, estimate_upper_risk
from tailwise.tabular.constrained import InfeasibleError, constrain
from tailwise.tabular.evaluation import LimitReport, rollouts
from tailwise.tabular.model import Model
from tailwise.tabular.planning import plan
from tailwise.tabular.policy import Policy

COARSE = {"discount": 0.9, "cells": 8, "effort": 0.02}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("minimise", [None, "cost_a"])
def test_a_limit_near_the_least_risk_is_kept_and_one_below_it_is_refuted(seed, minimise, tmp_path):
    model = tiny_model(seed, ("real", "negative")[seed % 2])
    tree, tail = Tree(model, 3, 0.9), Objective("cvar:0.7", "cost_a")
    least = tree.best(tail, ("cost_a", "mean", 100))
    limit = Limit("cost_a", tail.measure, least + 0.01)
    found = constrain(model, 3, limit, minimise=minimise, **COARSE)
    found.save(tmp_path / "policy.npz")
    totals, chances = distributions(Policy.load(tmp_path / "policy.npz"), model)
    assert tail.value(totals["cost_a"], chances) - 1e-9 <= found.risks["cost_a"] <= limit.bound
    true, optimum = chances @ totals[found.objective.signal], tree.best(found.objective, limit)
    ordered = found.objective.sign * np.array([found.value, true, optimum, found.bound])
    assert (np.diff(ordered) >= -1e-7).all()
    with pytest.raises(InfeasibleError, match="No policy keeps the limits") as caught:
        constrain(model, 3, ("cost_a", tail.measure, least - 0.01), minimise=minimise, **COARSE)
    assert caught.value.least[0].floor - 1e-9 <= least <= caught.value.least[0].risk + 1e-9


def test_blends_beat_the_safest_policy_with_no_horizon():
    """Each step offers a sure cost, and gambles that cost less on average. The reward is the cost's negative."""
    cost = np.array([1.0, 0.55, 1.23, 0.0, 3.1])
    model = Model.from_outcomes(0, [0, 1, 1, 2, 2], 0, [1, 0.5, 0.5, 0.8, 0.2], -cost, costs={"cost": cost})
    safest = plan(model, math.inf, objective="cvar:0.8", minimise="cost", discount=0.8)
    bound = 1.03 * safest.value
    found = constrain(model, math.inf, ("cost", "cvar:0.8", bound), discount=0.8, cells=8, effort=0.1)
    assert found.reports[0].kept and -0.98 * safest.mean < found.value <= found.bound < 0.97 * found.value
    simulated = estimate_upper_risk(-rollouts(found.policy, model, 20_000), "cvar:0.8", confidence=0.99)
    assert simulated.low <= found.risks["cost"] <= min(bound, 1.01 * simulated.high)


def test_a_simulated_risk_is_shown_as_its_interval(capsys):
    report = LimitReport(Limit("cost", "cvar:0.9", 5), 5.25, 4.75, (), proved=False)
    print_limits(SimpleNamespace(reports=[report]))
    assert "4.75 5.25 at most 5 not proved" in " ".join(capsys.readouterr().out.split())
