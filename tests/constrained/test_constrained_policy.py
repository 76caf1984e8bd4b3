import json

import numpy as np
import pytest
from click.testing import CliRunner
from history_tree import outcomes, run_every_way, tiny_model

from tailwise.cli import tailwise
from tailwise.errors import TailwiseError
from tailwise.risk import Custom, estimate_upper_risk
from tailwise.tabular.constrained import (
    ConstrainedPolicy,
    constrain,
    evaluate_limits,
)
from tailwise.tabular.model import Model

LIMIT = ("cost_damage", "cvar:0.75", 3)
ARGUMENTS = ("--horizon", 12, "--limit", *LIMIT)


def run(*arguments):
    return CliRunner().invoke(tailwise, list(map(str, arguments)))


def answer(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_a_saved_policy_earns_its_figures_in_a_users_loop(press, tmp_path):
    plan = constrain(press, 8, ("cost_damage", "cvar:0.75", 1), discount=0.9, cells=200)
    plan.policy.save(tmp_path / "policy.npz")
    agent, random = ConstrainedPolicy.load(tmp_path / "policy.npz").agent(seed=1), np.random.default_rng(0)
    tables = [outcomes(press, 0, state) for state in range(len(press.states))]
    totals = np.zeros((2, 2500))
    for episode in range(totals.shape[1]):
        agent.reset()
        state = press.states.index("new")
        for h in range(8):
            results = tables[state][press.actions.index(agent.act(press.states[state]))]
            drawn = np.searchsorted(np.cumsum([result[0] for result in results[:-1]]), random.random())
            _, reward, costs, state = results[drawn]
            agent.observe(costs["cost_damage"])
            totals[:, episode] += 0.9**h * reward, 0.9**h * costs["cost_damage"]
    for samples, spectrum, value in zip(totals, ("mean", "cvar:0.75"), (plan.reward, 1), strict=True):
        estimate = estimate_upper_risk(samples, spectrum, confidence=0.99)
        assert estimate.low <= value <= estimate.high


@pytest.mark.parametrize("seed", range(4))
def test_evaluation_on_other_dynamics_and_costs(seed):
    planned = tiny_model(seed, "negative", per_step=True, horizon=4)
    policy = constrain(planned, 4, [("cost_a", "cvar:0.5", 4), ("cost_b", "pow:0.5", 4)], effort=0.01).policy
    random, (layer, state, action, after, _) = np.random.default_rng(seed), planned.outcome_keys.T
    costs = {column: random.normal(size=len(state)) for column in planned.costs}
    other = Model.from_outcomes(state, action, after[::-1], 0.5, planned.reward, step=layer, costs=costs, start=1)
    result, (reward, risks) = evaluate_limits(policy, other), run_every_way(policy, other)
    assert result.reward == pytest.approx(reward)
    for entry, risk in zip(result.reports, risks, strict=True):
        assert risk - 1e-5 <= entry.least <= risk + 1e-12 and risk - 1e-12 <= entry.risk <= risk + 1e-5


def test_merged_atoms_bracket_a_known_risk():
    """Sixty fair coins, where the k-th pays √k: far more totals than atoms, and very nearly normal."""
    steps = np.repeat(np.arange(60), 2)
    costs = np.sqrt(steps + 1) * np.tile([-1, 1], 60)
    model = Model.from_outcomes(0, 0, 0, 0.5, step=steps, costs={"cost": costs})
    policy = constrain(model, 60, ("cost", "mean", 1)).policy
    (entry,) = evaluate_limits(policy, model, ("cost", "cvar:0.75", 0)).reports
    assert entry.least < entry.risk < entry.least + 1e-3
    assert entry.risk == pytest.approx(1.271106 * np.sqrt(60 * 61 / 2), rel=3e-3)


def test_the_agent_refuses_misuse(press):
    agent = constrain(press, 1, LIMIT).policy.agent(0)
    with pytest.raises(TailwiseError, match="before observe"):
        agent.observe(0)
    with pytest.raises(TailwiseError, match="Did you mean 'new'"):
        agent.act("neww")
    assert agent.act("new") == "hard"
    with pytest.raises(TailwiseError, match="Call observe"):
        agent.act("new")
    for wrong in ({"cost": 1}, [1, 2], np.nan):
        with pytest.raises(TailwiseError, match="finite number for each"):
            agent.observe(wrong)
    agent.observe({"cost_damage": 0, "other": "ignored"})
    with pytest.raises(TailwiseError, match="covers 1 steps"):
        agent.act("new")
    assert constrain(press, 1, LIMIT).policy.agent(fallback="service").act("melted") == "service"


def test_numpy_scalars_and_a_rounded_memory_survive_saving(press, tmp_path):
    options = {"discount": np.float32(0.9), "cells": np.int64(40), "effort": 0.01}
    plan = constrain(press, np.int64(8), ("cost_damage", "wang:1", np.float32(1)), **options)
    plan.policy.save(tmp_path / "policy.npz")
    assert evaluate_limits(ConstrainedPolicy.load(tmp_path / "policy.npz"), press).risks == plan.risks


def test_the_command_plans_saves_and_evaluates_from_the_planned_start(press_csv, tmp_path):
    assert answer("constrain", press_csv, *ARGUMENTS)["reward"] == pytest.approx(25.834282, abs=1e-6)
    path = tmp_path / "policy.npz"
    planned = answer("constrain", press_csv, *ARGUMENTS, "--start", "worn", "--discount", 0.5, "--out", path)
    evaluated = answer("evaluate", path, press_csv)
    assert evaluated["reward"] == pytest.approx(planned["reward"])
    assert evaluated["risks"] == pytest.approx(planned["risks"], abs=1e-4)
    assert answer("evaluate", path, press_csv, "--start", "broken")["reward"] < planned["reward"]
    assert "already exists" in run("constrain", press_csv, *ARGUMENTS, "--out", path).stderr
    assert "no costs" in run("evaluate", path, "grid:1").stderr
    assert "another problem" in run("evaluate", path, "hazard-grid").stderr


def test_the_command_takes_costs_for_an_environment_from_a_table(tmp_path):
    table = tmp_path / "holes.csv"
    table.write_text("next_state,Cost Hole\n5,1\n7,1\n11,1\n12,1\n*,0\n")
    lake = ("constrain", "gym:FrozenLake-v1", "--horizon", 30, "--cost", table, "--limit", "Cost Hole")
    # The cost is 0 or 1, so its CVaR at 0.9 is ten times its mean.
    mean, cvar = answer(*lake, "mean", 0.05), answer(*lake, "cvar:0.9", 0.5)
    assert 0 < mean["reward"] == pytest.approx(cvar["reward"]) and cvar["risks"] == pytest.approx({"cost_hole": 0.5})


def test_the_command_names_the_least_risk(press_csv):
    result = run("constrain", press_csv, "--horizon", 12, "--start", "broken", "--limit", "cost_damage", "mean", -1)
    # Repairs fail with chance 0.2 at a cost of 1, and gentle use is then free.
    assert result.exit_code == 1 and "the least that can be reached is 0.25" in result.stderr


def test_a_rare_huge_penalty_does_not_blur_the_ordinary_totals():
    """The coins again, each with a chance of 1e-12 of 1e9 instead, which adds 60·1e-3 / 0.25 to the CVaR."""
    steps = np.repeat(np.arange(60), 3)
    costs = np.where(np.arange(180) % 3 == 2, 1e9, np.sqrt(steps + 1) * np.tile([-1, 1, 0], 60))
    model = Model.from_outcomes(0, 0, 0, np.tile([0.5, 0.5, 1e-12], 60), step=steps, costs={"cost": costs})
    policy = constrain(model, 60, ("cost", "mean", 1)).policy
    (entry,) = evaluate_limits(policy, model, ("cost", "cvar:0.75", 0)).reports
    assert (entry.least, entry.risk) == pytest.approx([1.271106 * np.sqrt(60 * 61 / 2) + 0.24] * 2, rel=5e-3)


def test_few_totals_are_evaluated_exactly_however_close():
    model = Model.from_outcomes(0, 0, 0, 0.25, costs={"cost": [0, 1e6, 1e6 + 0.001, 1e6 + 0.002]})
    policy = constrain(model, 1, ("cost", "mean", 1e7)).policy
    (entry,) = evaluate_limits(policy, model, ("cost", "cvar:0.5", 0)).reports
    assert entry.least == entry.risk == pytest.approx(1e6 + 0.0015, abs=1e-8)


def test_a_saved_spectrum_of_ones_own_is_printed_briefly(press, press_csv, tmp_path):
    constrain(press, 2, ("cost_damage", Custom(lambda u: 2 * u), 9)).policy.save(path := tmp_path / "policy.npz")
    output = run("evaluate", path, press_csv).stdout
    assert " steps  " in output and len(output) < 500


def test_a_fault_in_a_cost_table_names_that_table(press_csv, tmp_path):
    (table := tmp_path / "costs.csv").write_text("next_state,cost_damage\nbrokn,1\n*,0\n")
    assert "table for the cost 'cost_damage'" in run("constrain", press_csv, *ARGUMENTS, "--cost", table).stderr


def test_the_manuals_python_runs(press_csv, tmp_path, monkeypatch):
    page = (press_csv.parents[1] / "docs" / "constraints.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    exec(page.split("```python\n")[1].split("```")[0].replace("examples/press.csv", press_csv.as_posix()), found := {})
    assert found["action"] in ("gentle", "hard") and found["plan"].risks["cost_damage"] <= 2
