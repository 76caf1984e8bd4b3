"""Limits and objectives other than the mean reward within spectral limits on costs."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from history_tree import Tree, distributions, tiny_model
from hypothesis import given, settings
from hypothesis import strategies as st

from tailwise.cli import tailwise
from tailwise.errors import TailwiseError
from tailwise.risk import Limit, Objective
from tailwise.tabular.constrained import InfeasibleError, constrain
from tailwise.tabular.evaluation import evaluate
from tailwise.tabular.model import Model
from tailwise.tabular.readers.policies import read_policy

SIGNALS = ["reward", "cost_a", "cost_b"]
KINDS = ["mean", "cvar:0.7", "blend:0.5,0.8", "chance", "var:0.8", "entropic:0.7"]


def measure_of(kind, tree, signal):
    """A chance gets a threshold among the totals. If they are whole it is one of them, where strictness matters."""
    totals = np.unique(tree.totals(signal))
    return f"chance:{totals[len(totals) // 2]:.3f}" if kind == "chance" else kind


def attainable(tree, signal, kind, masses):
    objective = Objective(measure_of(kind, tree, signal), signal)
    return Limit(signal, objective.measure, objective.value(tree.totals(signal), masses) - 1e-5 * objective.direction)


@settings(max_examples=50)
@given(
    seed=st.integers(0, 10**6),
    costs=st.sampled_from(["whole", "real", "negative"]),
    limited=st.tuples(st.sampled_from(SIGNALS), st.sampled_from(KINDS)),
    goal=st.tuples(st.sampled_from(SIGNALS), st.sampled_from(["mean", "cvar:0.6", "chance", "entropic:1.5"])),
    discount=st.sampled_from([1, 0.9]),
)
def test_against_linear_programmes_over_histories(seed, costs, limited, goal, discount):
    model = tiny_model(seed, costs, horizon=2, per_step=seed % 3 == 0)
    tree = Tree(model, 2, discount)
    policies = tree.deterministic()
    masses = np.random.default_rng(seed).dirichlet(np.full(len(policies), 0.3)) @ policies
    try:
        limit = attainable(tree, *limited, masses)
    except TailwiseError:  # a chance of 1
        return
    objective = Objective(measure_of(goal[1], tree, goal[0]), goal[0])
    plan = constrain(model, 2, limit, objective=objective.measure, minimise=goal[0], discount=discount, effort=0.1)
    totals, chances = distributions(plan.policy, model)
    true, optimum = objective.value(totals[goal[0]], chances), tree.best(objective, [limit])
    risk = limit.objective.value(totals[limit.signal], chances)
    assert limit.objective.direction * (risk - limit.bound) >= -1e-9 and plan.reports[0].kept
    assert plan.reports[0].risk == pytest.approx(risk, abs=1e-8)
    assert (plan.value, plan.mean) == pytest.approx((true, totals[goal[0]] @ chances), abs=1e-8)
    assert objective.direction * (plan.bound - optimum) >= -1e-6
    assert true == pytest.approx(optimum, abs=2e-3)


@pytest.mark.parametrize("kind", ["cvar:0.7", "chance", "var:0.8", "entropic:0.7"])
@pytest.mark.parametrize("seed, signal", [(2, "reward"), (4, "cost_a"), (8, "reward")])
def test_coarse_rounding_stays_honest(seed, signal, kind):
    model = tiny_model(seed, "real")
    tree = Tree(model, 3, 0.9)
    limit = attainable(tree, signal, kind, tree.deterministic().mean(axis=0))
    plan = constrain(model, 3, limit, minimise="cost_b", discount=0.9, cells=30, effort=0.02)
    totals, chances = distributions(plan.policy, model)
    assert plan.rounded and limit.kept_by(
        limit.objective.value(totals[signal], chances) + 1e-9 * limit.objective.direction
    )
    assert plan.bound - 1e-7 <= tree.best(Objective("mean", "cost_b"), [limit]) <= plan.value + 1e-7


@pytest.mark.parametrize(
    "objective, value",
    [("worst:5%", 17.303685), ("blend:0.5,0.95", 22.103033), ("chance:20", 0.036900), ("entropic:0.5", 20.585391)],
)
def test_a_limit_that_does_not_bind_leaves_the_known_optimum(press, objective, value):
    plan = constrain(press, 12, ("cost_damage", "mean", 100), objective=objective)
    assert plan.exact and plan.value == pytest.approx(value, abs=1e-6)


def test_the_mean_breaks_ties_of_a_tail_objective():
    """Half of the episodes end at once with nothing, which fixes the tail. The others earn 1, 2 or, at a cost, 3."""
    model = Model.from_outcomes(
        [0, 0, 1, 1, 1], [0, 0, 0, 1, 2], 1, [0.5, 0.5, 1, 1, 1], [0, 0, 1, 2, 3],
        terminal=[1, 0, 1, 1, 1], costs={"cost": [0, 0, 0, 0, 1]},
    )  # fmt: skip
    plan = constrain(model, 2, ("cost", "mean", 0.25), objective="worst:10%")
    assert (plan.value, plan.mean) == pytest.approx((0, 1.25))


@pytest.mark.parametrize(
    "limit, words",
    [
        (("reward", "worst:5%", 18), r"the most that can be reached is 17\.30368\.$"),
        (("reward", "chance:20", 0.01), r"the least that can be reached is 0\.0368998"),
        (("reward", "entropic:0.5", 25), r"the most that can be reached is 20\.58539\.$"),
        (("reward", "var:0.95", 22), "chance:22 of reward is limited to 0.05"),
    ],
)
def test_what_cannot_be_kept_names_what_can(press, limit, words):
    with pytest.raises(InfeasibleError, match=words) as caught:
        constrain(press, 12, limit)
    (least,) = caught.value.least
    printed = float(str(caught.value).split("reached is ")[1].rstrip("."))
    assert constrain(press, 12, (least.limit.signal, least.limit.measure, printed)).reports[0].kept


def test_a_huge_risk_aversion_is_a_limit_on_the_worst_case(press):
    steep = constrain(press, 12, ("cost_damage", "entropic:200", 2.5))
    assert steep.reward == pytest.approx(constrain(press, 12, ("cost_damage", "chance:2", 0)).reward, abs=1e-6)


@pytest.mark.parametrize(
    "limit, options, cause",
    [
        (("cost_damage", "evar:0.9", 3), {}, r"entropic:θ with the bound 3 - 2\.303/θ"),
        (("cost_damage", "mean", 3), {"objective": "var:0.9"}, "Use chance:X or cvar:0.9"),
        (("cost_damage", "mean", 3), {"objective": "cvar:0.9", "method": "srcpo"}, "SRCPO optimises the mean"),
        (("cost_damage", "mean", 3, 0.1), {}, "for deep training"),
        (("cost_damage", "mean", 3), {"minimise": "cost_damag"}, "Did you mean 'cost_damage'"),
    ],
)
def test_what_is_refused(press, limit, options, cause):
    with pytest.raises(TailwiseError, match=cause):
        constrain(press, 12, limit, **options)


@pytest.mark.parametrize(
    "arguments",
    [
        "--limit cost_damage chance:2 0.1",
        "--limit cost_damage cvar:0.75 3 --limit cost_damage var:0.95 3",
        "--limit reward worst:10% 19 --minimise cost_damage",
        "--limit cost_damage cvar:0.75 3 --objective worst:20%",
        "--limit cost_damage wang:1 1 --discount 0.9 --cells 60 --effort 0.01",
    ],
)
def test_the_command_writes_a_table_that_does_as_it_reports(press, press_csv, tmp_path, arguments):
    path = tmp_path / "policy.csv"
    command = ["constrain", str(press_csv), "--horizon", "12", "--out", str(path), "--json", *arguments.split()]
    result = CliRunner().invoke(tailwise, command)
    assert result.exit_code == 0, result.output
    answer = json.loads(result.stdout)
    limits = [(limit["column"], limit["spectrum"], limit["bound"]) for limit in answer["limits"]]
    again = evaluate(read_policy(path), press, limits, horizon=12)
    assert answer["kept"] and again.reward == pytest.approx(answer["reward"])
    assert again.risks == pytest.approx(answer["risks"], abs=1e-4)
