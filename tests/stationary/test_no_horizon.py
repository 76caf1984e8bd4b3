"""Plans and evaluations with no horizon, against dense value iteration, long horizons, closed forms and rollouts."""

import math
from dataclasses import replace

import numpy as np
import pytest
from unending_oracles import achieved, best_gain, optimum, random_problem, table

from tailwise import Model, Policy, TailwiseError, evaluate, plan, rollouts
from tailwise.risk import Objective, parse_measure
from tailwise.tabular.readers.policies import read_policy
from tailwise.tabular.stationary.cuts import cut, mean_rule
from tailwise.tabular.stationary.problem import UnendingProblem
from tailwise.tabular.stationary.thresholds import Loss
from tailwise.tasks.problems import load_problem

INF = math.inf
THRESHOLDS = ["worst:20%", "blend:0.5,0.9", "var:0.83", "chance:-1"]


def route(wait=-1.0):
    return table(
        ("depot", "wait", "depot", 1, wait),
        ("depot", "highway", None, 0.9, -30),
        ("depot", "highway", None, 0.1, -90),
        ("depot", "backroad", None, 1, -55),
    )


def retries(chance=0.25, cost=1.0):
    return table(("s", "try", None, chance, -cost), ("s", "try", "s", 1 - chance, -cost))


def assert_brackets(found, truth, slack=1e-9, width=1.01e-3):
    low, high = sorted((found.value, found.bound))
    assert low - slack <= truth <= high + slack
    assert high - low <= width * max(abs(truth), 0.1)


@pytest.mark.parametrize("rewards", ["costs", "free", "mixed"])
@pytest.mark.parametrize("seed", [0, 1, 3, 7, 9, 37])
def test_until_the_end_agrees_with_value_iteration_on_every_budget(seed, rewards):
    model = random_problem(seed, rewards, starts=1 + seed % 2)
    if best_gain(model) > 1e-9:
        with pytest.raises(TailwiseError, match="gains on average"):
            plan(model, INF, 0.2)
        return
    for found in plan(model, INF, objective=THRESHOLDS):
        measure = found.objective.measure
        assert_brackets(found, optimum(model, measure), 1e-7)
        value, lost = achieved(found.policy, model, measure, 120, 1e-10)
        assert lost < 1e-5 and found.objective.direction * (value - found.value) > -1e-3


@pytest.mark.parametrize("seed", [1, 3, 7])
def test_the_grid_agrees_with_the_exact_sweep_on_costs_that_are_off_the_lattice(seed):
    model = random_problem(seed, "costs")
    nudged = replace(model, reward=model.reward + np.random.default_rng(0).uniform(0, 1e-7, len(model.reward)))
    objectives = ["worst:20%", "blend:0.5,0.9", "var:0.83", "chance:-1.5"]
    for exact, found in zip(*(plan(each, INF, objective=objectives) for each in (model, nudged)), strict=True):
        assert exact.exact
        assert_brackets(found, exact.value, 1e-4)


@pytest.mark.parametrize(
    ("seed", "rewards", "ends"), [(0, "real", 0), (1, "real", 0.2), (2, "mixed", 0), (3, "free", 0)]
)
def test_discounted_plans_agree_with_a_long_horizon_and_with_their_own_paths(seed, rewards, ends):
    model = random_problem(seed, rewards, ends=ends, starts=1 + seed % 2)
    objectives = ["worst:20%", "blend:0.5,0.9", "var:0.83", "chance:-1.1", "entropic:0.7", "evar:0.8", "mean"]
    long = plan(model, 14, objective=objectives, discount=0.3)
    for found, finite in zip(plan(model, INF, objective=objectives, discount=0.3), long, strict=True):
        direction = found.objective.direction
        assert found.policy.horizon is None
        assert direction * (found.bound - finite.value) > -1e-5 and direction * (finite.bound - found.value) > -1e-5
        assert abs(found.bound - found.value) < 3e-3 * max(abs(found.value), 1)
        value = achieved(found.policy, model, found.objective.measure, 11)[0]
        assert direction * (value - found.value) > -1e-3 and direction * (found.bound - value) > -1e-3
        assert found.mean == pytest.approx(achieved(found.policy, model, "mean", 10)[0], abs=0.01)


def test_a_discounted_uniform_total_has_its_closed_form():
    # Fair bits at a discount of a half add up to a total that is uniform on [0, 2].
    model = table(("s", "toss", "s", 0.5, 0), ("s", "toss", "s", 0.5, 1))
    truths = {"worst:10%": 0.1, "var:0.7": 0.6, "chance:0.5": 0.25, "entropic:1": -math.log((1 - math.exp(-2)) / 2)}
    evaluation = evaluate({"s": "toss"}, model, horizon=INF, discount=0.5)
    for objective, truth in truths.items():
        assert_brackets(plan(model, INF, objective=objective, discount=0.5), truth)
        low, high = evaluation.bounds(objective)
        assert low - 1e-9 <= truth <= high + 1e-9 and high - low < 1e-3 and evaluation.proved(objective)


def test_retries_have_their_closed_forms():
    model = retries()
    tries = np.arange(1, 400)
    chances = 0.25 * 0.75 ** (tries - 1)
    evaluation = evaluate({"s": "try"}, model, horizon=INF)
    for objective in ["worst:5%", "var:0.99", "chance:-7", "entropic:0.1", "evar:0.9", "pow:0.5", "mean"]:
        truth = Objective(objective).value(-tries, chances)
        assert_brackets(plan(model, INF, objective=objective, effort=0.01), truth, 1e-7)
        assert evaluation.value(objective) == pytest.approx(truth, rel=1e-6)
    with pytest.raises(TailwiseError, match="action 'try' in state 's' can pile up"):
        plan(model, INF, objective="entropic:0.5")


@pytest.mark.parametrize("wait", [-1, 0, -1e-6])
def test_waiting_never_passes_for_arriving(wait):
    cautious, bold = plan(route(wait), INF, [0.05, 0.5])
    assert_brackets(cautious, -55)
    assert_brackets(bold, -42)
    assert (cautious.policy.agent().act("depot"), bold.policy.agent().act("depot")) == ("backroad", "highway")


def test_a_spectrum_gains_nothing_by_waiting_for_the_cut():
    found = plan(route(0), INF, objective="pow:0.5", effort=0.01)
    assert_brackets(found, parse_measure("pow:0.5").lower_risk([-30, -90], [0.9, 0.1]), width=0.01)
    assert evaluate(found.policy, found.model).unfinished == 0


def test_a_policy_moves_through_a_free_loop_to_the_best_way_out():
    # The loop pays 2 and takes it back.
    loop = ("a", "go", "b", 1, 2), ("b", "go", "a", 1, -2)
    model = table(*loop, ("a", "safe", None, 1, -5), ("b", "bet", None, 0.5, 0), ("b", "bet", None, 0.5, -10))
    for tau, truth in ((0.1, -5), (0.9, 2 - 50 / 9), (1, -3)):
        found = plan(model, INF, tau)
        assert_brackets(found, truth)
        assert achieved(found.policy, model, found.objective.measure, 10) == pytest.approx((truth, 0))


def test_unmarked_goals_end_episodes_and_dead_ends_are_avoided():
    rows = [("s", "wait", "s", 1, 0), ("s", "jump", "goal", 0.99, -1), ("s", "jump", "pit", 0.01, -1)]
    rows += [("s", "walk", "goal", 1, -7), ("goal", "stay", "goal", 1, 0), ("pit", "stay", "pit", 1, -1)]
    found = plan(table(*rows), INF, 0.5)
    assert (found.value, found.exact, found.policy.agent().act("s")) == (-7, True, "walk")
    with pytest.raises(TailwiseError, match=r"no policy is sure to end.* action 'stay' in state 'pit'"):
        plan(table(*rows[:3], *rows[4:]), INF, 0.5)


def test_staying_for_nothing_is_quitting_where_no_end_is_marked():
    rows = [(n, "bet", n + step, chance, step) for n in (1, 2) for step, chance in ((1, 0.3), (-1, 0.7))]
    model = table(*rows, *((n, "quit", n, 1, 0) for n in range(4)))
    assert plan(model, INF, 1).value == 0


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([("s", "farm", "s", 1, 1)], "action 'farm' in state 's' is part of a loop that gains"),
        ([("s", "go", "t", 1, 3), ("t", "back", "s", 1, -2)], "action 'go' in state 's' is part of a loop that gains"),
        ([("s", "go", "t", 1, 0), ("t", "stay", "t", 1, 1)], "action 'stay' in state 't' is part of a loop that gains"),
        ([("s", "bet", "s", 0.5, 1), ("s", "bet", "s", 0.5, -1)], "action 'bet' in state 's' is part of a fair bet"),
    ],
)
def test_a_problem_with_no_finite_answer_is_refused_by_name(rows, cause):
    model = table(("s", "stop", None, 1, 0), *rows)
    with pytest.raises(TailwiseError, match=cause):
        plan(model, INF, 0.5)
    assert plan(model, INF, 0.5, discount=0.5).value >= 0
    # A loop that the start cannot lead to does no harm.
    assert plan(table(("u", "stop", None, 1, 4), ("s", "stop", None, 1, 0), *rows), INF, 0.5).value == 4


def test_a_problem_that_changes_with_the_step_needs_a_horizon():
    with pytest.raises(TailwiseError, match="needs a horizon"):
        plan(route().by_step(3), INF, 0.5)


def test_a_slow_random_walk_is_solved_by_its_equations():
    inner = np.repeat(np.arange(1, 400), 2)
    after = inner + np.tile([-1, 1], 399)
    model = Model.from_outcomes(inner, 0, after, 0.5, after == 400, terminal=after % 400 == 0, start=100)
    assert plan(model, INF, 1).value == pytest.approx(0.25, rel=1e-9)
    assert plan(model, INF, 0.9).value == pytest.approx(0.15 / 0.9, rel=1e-9)


def test_gymnasium_tables():
    cliff = plan(load_problem("gym:CliffWalkingSlippery-v1"), INF, 0.05)
    assert cliff.exact and cliff.value == pytest.approx(-129.980617)
    lake = plan(load_problem("gym:FrozenLake-v1"), INF, objective="chance:1")
    assert (lake.value, lake.mean) == pytest.approx((3 / 17, 14 / 17))
    taxi = load_problem("gym:Taxi-v4", env_args={"is_rainy": True})
    for per_start in (False, True):
        endless, long = (plan(taxi, horizon, 0.05, per_start=per_start) for horizon in (INF, 100))
        assert (endless.value, endless.mean) == pytest.approx((long.value, long.mean))


@pytest.mark.parametrize("discount", [1, 0.6])
def test_a_cost_is_minimised_and_its_policy_survives_both_kinds_of_file(tmp_path, discount):
    gains = random_problem(7, "costs")
    model = replace(gains, reward=0 * gains.reward, costs={"cost": -gains.reward})
    found, mirrored = (
        plan(model, INF, 0.2, minimise="cost", discount=discount),
        plan(gains, INF, 0.2, discount=discount),
    )
    assert (found.value, found.bound, found.mean) == (-mirrored.value, -mirrored.bound, -mirrored.mean)
    found.save(tmp_path / "policy.npz")
    found.save(tmp_path / "policy.csv")
    totals = rollouts(found.policy, model, 20_000)
    assert found.objective.value(totals) == pytest.approx(found.value, abs=0.15)
    for policy in (Policy.load(tmp_path / "policy.npz"), read_policy(tmp_path / "policy.csv")):
        again = rollouts(policy, model, 20_000, horizon=INF, discount=discount, minimise="cost")
        assert np.mean(np.isclose(again, totals)) > 0.99


def test_a_run_that_has_used_its_effort_gives_its_bracket_so_far():
    model = random_problem(0, "real", states=30, ends=0)
    rough, fine = (plan(model, INF, 0.05, discount=0.9, effort=effort) for effort in (1e-6, 1))
    assert -INF < rough.value < fine.value <= fine.bound < rough.bound < INF


def test_one_huge_rare_loss_does_not_blur_the_rest():
    usual = [("s", "run", "s", 0.5 - 5e-10, paid) for paid in (0, 1)]
    found = plan(table(*usual, ("s", "run", None, 1e-9, -1e7)), INF, 0.1, discount=0.5)
    assert_brackets(found, 0.1 - 2 * 1e-9 * 1e7 / 0.1, 1e-5)


@pytest.mark.parametrize("discount", [1, 0.9])
def test_a_penalty_that_forbids_an_action_changes_nothing(discount):
    rows = [("s", "try", "s", 0.5, -1.37), ("s", "try", None, 0.5, -math.pi), ("s", "pay", None, 1, -7.1)]
    models = table(*rows), table(*rows, ("s", "forbidden", None, 1, -1e12))
    plain, penalised = (plan(model, INF, objective=["worst:30%", "var:0.8"], discount=discount) for model in models)
    for found, expected in zip(penalised, plain, strict=True):
        assert_brackets(found, expected.value, 1e-4)


def test_a_rule_that_never_ends_is_refused_or_reported():
    with pytest.raises(TailwiseError, match=r"not finite.*action 'wait' in state 'depot'"):
        evaluate({"depot": "wait"}, route(), horizon=INF)
    assert evaluate({"depot": "wait"}, route(0), horizon=INF).unfinished == 1
    mixed = evaluate({"depot": {"wait": 0.5, "backroad": 0.5}}, route(), horizon=INF)
    assert (mixed.mean, mixed.value("chance:-57"), mixed.unfinished) == pytest.approx((-56, 0.125, 0))


def test_a_policy_with_too_many_memories_is_simulated(monkeypatch):
    monkeypatch.setattr("tailwise.tabular.evaluation.unending._SAMPLING_WORK", 3e6)
    monkeypatch.setattr("tailwise.tabular.evaluation.unending._WALK_WORK", 1e5)
    found = plan(
        table(("s", "safe", "s", 1, 0.3), ("s", "bet", "s", 0.6, 1.3), ("s", "bet", "s", 0.4, -0.2)),
        INF,
        0.2,
        discount=0.8,
    )
    evaluation = evaluate(found.policy, found.model)
    low, high = evaluation.cvar_bounds(0.2)
    assert not evaluation.proved("worst:20%")
    assert low < found.value < high < low + 0.1
    assert evaluation.mean == pytest.approx(found.mean, abs=0.03)


@pytest.mark.parametrize("horizon", [20, 40])
def test_long_discounted_horizons_agree_with_the_lattice_planner(monkeypatch, horizon):
    model = random_problem(1, "real", ends=0.05, starts=2)
    rounded = plan(model, horizon, 0.1, discount=0.75, tolerance=2e-3)
    monkeypatch.setattr("tailwise.tabular.planning.long_horizons._LEAST_OUTCOMES", 0)
    found = plan(model, horizon, 0.1, discount=0.75)
    assert (found.policy.horizon, found.policy.table.steps) == (horizon, 20 if horizon == 20 else 1)
    assert max(found.value, rounded.value) <= min(found.bound, rounded.bound) < found.value + 1e-3 * abs(found.value)
    assert found.objective.value(rollouts(found.policy, model, 20_000)) == pytest.approx(found.value, abs=0.1)


def test_equal_measures_keep_their_own_names_at_a_long_horizon(monkeypatch):
    monkeypatch.setattr("tailwise.tabular.planning.long_horizons._LEAST_OUTCOMES", 0)
    plans = plan(random_problem(1, "real", ends=0.05), 40, 0.1, objective="cvar:0.9", discount=0.75)
    assert [each.record()["objective"] for each in plans] == ["worst:10%", "cvar:0.9"]


def test_one_sweep_gives_the_optimum_for_every_budget():
    measure = parse_measure("worst:50%")
    found = UnendingProblem(route()).by_budget(measure, Loss.of(measure), -60)
    budgets = np.arange(-30, -61, -5)
    shortfalls = np.minimum(0.1 * (budgets + 90), np.maximum(budgets + 55, 0))
    assert found.budget == pytest.approx(budgets) and found.value == pytest.approx(budgets - 2 * shortfalls)


def test_cuts():
    model = retries(cost=2.0)
    steps, ranges = cut(model, 0.9, 0.01, {"reward": model.reward})
    assert 0.9**steps <= 0.01 < 0.9 ** (steps - 1)
    assert ranges["reward"] == pytest.approx((-20 * 0.9**steps, 0))
    rule = mean_rule(model, unfinished=1e-6)
    assert 0.75**rule.steps <= 1e-6 < 0.75 ** (rule.steps - 1)
    assert (rule.values[0], rule.deviations[0]) == pytest.approx((-8, 2 * math.sqrt(0.75) / 0.25))
    assert not UnendingProblem(model, 0.9).covers(parse_measure("pow:0.5"))
