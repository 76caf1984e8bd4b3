"""Every measure, of a reward and of a cost, against all history-dependent policies."""

import math
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import oracles
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import random_model

import tailwise as tw
from tailwise.risk import Custom, Objective
from tailwise.tabular.final import with_final
from tailwise.tabular.planning import refinement
from tailwise.tabular.planning.problem import PlanningProblem
from tailwise.tabular.planning.solvers import solve

SEEDS = st.integers(0, 10**6)
# Those that one pass solves exactly on a lattice, and those that need a search.
DIRECT = ["mean", "worst:20%", "blend:0.6,0.7", "var:0.75", "var:0.4", "chance:1", "chance:-2.5", "entropic:0.7"]
SEARCHED = ["evar:0.7", "steps:0.4,1,2.5@0.5,0.8"]
CURVES = ["pow:0.6", "wang:1", Custom(lambda u: 3 * u * u)]
PRESS = Path(__file__).parents[2] / "examples" / "press.csv"


def score(objective, atoms):
    """The objective on a list of (probability, gain)."""
    chances, gains = np.array(atoms).T
    return objective.value(objective.sign * gains, chances)


def optimum(objective, model, horizon, discount=1.0, start=None):
    distinct = {tuple(sorted(each)) for each in oracles.all_distributions(model, horizon, discount, start)}
    return (max if objective.direction > 0 else min)(score(objective, each) for each in distinct)


def played(plan, gains):
    """The (probability, gain) of every path that the plan's agent takes."""
    policy, atoms = plan.policy, []

    def follow(history, state, chance, so_far):
        agent = policy.agent()
        for earlier, gain in history:
            agent.act(gains.states[earlier])
            agent.observe(plan.objective.sign * gain)
        for p, to, gain, end in oracles.choices(gains, len(history), state)[str(agent.act(gains.states[state]))]:
            total = so_far + policy.discount ** len(history) * gain
            if end or len(history) + 1 == policy.horizon:
                atoms.append((chance * p, total))
            else:
                follow([*history, (state, gain)], to, chance * p, total)

    for state in np.flatnonzero(gains.start):
        follow([], state, gains.start[state], 0.0)
    return atoms


def check_bracket(measure, gains, horizon, minimise=None, **options):
    """Plan, and check that value, the policy's own score, the optimum and bound come in that order."""
    model = replace(gains, reward=np.ones_like(gains.reward), costs={"cost": -gains.reward}) if minimise else gains
    plan = tw.plan(model, horizon, objective=measure, minimise=minimise, **options)
    objective, atoms = Objective(measure, minimise), played(plan, gains)
    best = optimum(objective, gains, horizon, options.get("discount", 1.0))
    assert plan.objective == objective
    assert plan.unfinished == pytest.approx(plan.evaluation.unfinished, abs=1e-12)
    assert (objective.direction * np.diff([plan.value, score(objective, atoms), best, plan.bound]) >= -1e-8).all()
    assert plan.mean == pytest.approx(objective.sign * oracles.mean(atoms), abs=1e-9)
    assert plan.evaluation.value(measure) == pytest.approx(score(objective, atoms), abs=1e-7)
    return plan, best


@pytest.mark.parametrize("measure", DIRECT)
@settings(max_examples=10)
@given(SEEDS, st.sampled_from(["whole", "thirds"]), st.sampled_from([None, "cost"]), st.sampled_from([1, 3]))
def test_plans_on_a_lattice_are_exact(measure, seed, rewards, minimise, layers):
    plan, _ = check_bracket(measure, random_model(seed, rewards=rewards, layers=layers), 3, minimise)
    assert plan.exact


@pytest.mark.parametrize("measure", DIRECT + SEARCHED)
@settings(max_examples=6)
@given(SEEDS, st.sampled_from(["whole", "real"]), st.sampled_from([None, "cost"]), st.sampled_from([1, 0.87654321]))
def test_every_bracket_is_narrow_from_a_random_start(measure, seed, rewards, minimise, discount):
    plan, best = check_bracket(measure, random_model(seed, rewards=rewards, starts=2), 2, minimise, discount=discount)
    assert abs(plan.bound - plan.value) <= 1e-3 * max(abs(best), 0 if "chance" in str(measure) else 4) + 1e-12


@pytest.mark.parametrize("measure", SEARCHED[1:] + CURVES, ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_spectra_reach_the_optimum(measure, seed):
    model = random_model(seed, rewards="real" if seed == 3 else "whole", ends=0.05)
    plan, best = check_bracket(measure, model, 3, "cost" if seed % 2 else None, effort=0.03)
    assert plan.value == pytest.approx(best, rel=1e-3, abs=1e-9)
    assert plan.bound == pytest.approx(best, abs=0.1)


@pytest.mark.parametrize("measure", DIRECT[1:6] + SEARCHED + CURVES[:1])
@settings(max_examples=5)
@given(SEEDS, st.sampled_from([{"eta": 0.9, "effort": 0.01}, {"effort": 1e-9}]))
def test_brackets_hold_however_coarse(measure, seed, options):
    check_bracket(measure, random_model(seed, rewards="real"), 3, discount=0.9, **options)


@pytest.mark.parametrize("measure", ["blend:0.3,0.8", "var:0.6", "entropic:2"])
@settings(max_examples=8)
@given(SEEDS, st.sampled_from(["whole", "real"]))
def test_each_start_on_its_own(measure, seed, rewards):
    model = random_model(seed, rewards=rewards, starts=3)
    best = model.start @ [optimum(Objective(measure), model, 2, start=start) for start in range(3)]
    plan = tw.plan(model, 2, objective=measure, per_start=True)
    assert plan.value - 1e-9 <= plan.evaluation.value(measure) <= best + 1e-9 <= plan.bound + 2e-9 <= plan.value + 0.02


def test_measures_that_need_a_policy_for_each_start_are_refused():
    with pytest.raises(tw.TailwiseError, match="each start on its own"):
        tw.plan(random_model(0, starts=2), 2, objective="evar:0.9", per_start=True)


@settings(max_examples=15)
@given(SEEDS, st.sampled_from([["blend:0.4,0.9"], ["var:0.9", "var:0.3"], ["chance:40"]]), st.booleans())
def test_going_from_coarse_to_fine_loses_nothing(seed, measures, per_start):
    model = random_model(seed, states=4, actions=3, rewards="wide", ends=0.03, starts=2)
    direct = tw.plan(model, 6, objective=measures, per_start=per_start)
    with mock.patch.multiple(refinement, _INSTANT_WORK=-1, _FIRST_BUDGETS=0.5, _MOST_REFINEMENT=2):
        narrowed = tw.plan(model, 6, objective=measures, per_start=per_start)
    assert [plan.value for plan in narrowed] == pytest.approx([plan.value for plan in direct], abs=1e-8)


@pytest.mark.parametrize("measure", ["var:0.8", "chance:0", "chance:99", "steps:0.4,1,2.5@0.5,0.8", "wang:1"])
def test_windows_over_all_states_give_the_same_plan(measure):
    """A model estimated from data is planned wherever the true problem might lead."""
    model = random_model(0, states=4, outcomes=3, starts=2)
    known = PlanningProblem(model, 4, np.unique(model.reward), effort=0.01)
    estimated = replace(known, observed=np.ones(len(model.pair_action), bool))
    one, other = (solve(problem, [Objective(measure)])[0] for problem in (known, estimated))
    assert other.value == pytest.approx(one.value) == other.evaluation.value(measure)


def test_the_press_under_each_objective():
    answers = {"worst:5%": 17.303685, "blend:0.5,0.95": 22.103033, "var:0.95": 21, "chance:20": 0.0369}
    answers |= {"entropic:0.5": 20.585391, "evar:0.95": 14.70379}
    plans = tw.plan(tw.load_problem(str(PRESS)), 12, 1, objective=list(answers))
    assert [plan.value for plan in plans] == pytest.approx([27.287097, *answers.values()], abs=2e-6)


@pytest.mark.parametrize("theta", [1e-12, 1e-3, 50, 1e9])
def test_entropic_risk_at_any_aversion_and_beside_a_huge_penalty(theta):
    model = tw.Model.from_outcomes(0, [0, 0, 1], 0, [0.5, 0.5, 1], [1, 3, -1e12])
    one_step = 1 - math.log1p(math.expm1(-2 * theta) / 2) / theta
    assert tw.plan(model, 7, objective=f"entropic:{theta}").value == pytest.approx(7 * one_step, rel=1e-11)


def test_evar_is_the_worst_case_where_that_is_likely():
    plan = tw.plan(tw.Model.from_outcomes(0, [0, 0, 1], 0, [0.5, 0.5, 1], [0, 9, 1]), 2, objective="evar:0.95")
    assert (plan.value, plan.bound) == pytest.approx((2, 2), abs=2e-3) and plan.value == pytest.approx(2, abs=1e-10)


@pytest.mark.parametrize(("threshold", "chance"), [(1, 0), (1.000001, 0.5), (-1e50, 0), (1e50, 1)])
def test_a_chance_counts_only_what_is_strictly_worse(threshold, chance):
    plan = tw.plan(tw.Model.from_outcomes(0, 0, 0, [0.5, 0.5], [1, 2]), 1, objective=f"chance:{threshold}")
    assert (plan.value, plan.bound) == (chance, chance)


@pytest.mark.parametrize("measure", ["worst:10%", "var:0.9", "chance:60", "pow:0.5"])
def test_a_plan_comes_back_when_its_effort_is_used(measure):
    model = random_model(0, states=20, rewards="real", outcomes=4, ends=0)
    rough, finer = (tw.plan(model, 30, objective=measure, tolerance=1e-12, effort=effort) for effort in (3e-5, 1e-3))
    assert 0 < abs(finer.bound - finer.value) < abs(rough.bound - rough.value)
    assert min(rough.objective.direction * gap for gap in (rough.bound - finer.value, finer.bound - rough.value)) > 0


@settings(max_examples=15)
@given(SEEDS, st.sampled_from(["worst:30%", "entropic:1", "var:0.6"]), st.sampled_from([1, 0.5]))
def test_a_final_payoff_is_one_more_step(seed, measure, discount):
    """The oracle's problem goes to a copy of the final state, which pays and ends."""
    model, payoffs = random_model(seed, ends=0.3), [4, -3, 0]
    rows = [
        (step, state, int(action), to + 3 * (end or step == 1), p, reward, False)
        for step in range(2)
        for state in range(3)
        for action, outcomes in oracles.choices(model, step, state).items()
        for p, to, reward, end in outcomes
    ]
    rows += [(step, state + 3, 0, 0, 1, payoffs[state], True) for step in (1, 2) for state in range(3)]
    step, *columns, terminal = zip(*rows, strict=True)
    longer = tw.Model.from_outcomes(*columns, step=step, terminal=terminal, start=0)
    best = optimum(Objective(measure), longer, 3, discount)
    plan = tw.plan(model, 2, objective=measure, final={0: 4, "1": -3}, discount=discount)
    assert (plan.value, plan.bound, plan.evaluation.value(measure)) == pytest.approx((best,) * 3, abs=1e-9)


def test_final_payoffs_in_every_form(tmp_path):
    model = tw.Model.from_outcomes(0, 0, [0, 1], 0.5, 1, terminal=[0, 1], costs={"cost": 2}, states=["on", "off"])
    (tmp_path / "final.csv").write_text("State,Payoff\noff,8\n*,0\n")
    frame = pd.DataFrame({"state": ["off"], "cost": [8]})
    for final in ({"off": 8}, lambda state: 8 * (state == "off"), np.array([0, 8]), tmp_path / "final.csv", frame):
        assert tw.plan(model, 2, 1, minimise="cost", final=final).value == 3 + 0.75 * 8
    with pytest.raises(tw.TailwiseError, match="payoff and reward"):
        with_final(model, 2, frame)
    with pytest.raises(tw.TailwiseError, match="unknown state, 'of'"):
        with_final(model, 2, {"of": 1})
    with pytest.raises(tw.TailwiseError, match="'off' is not a finite number"):
        with_final(model, 2, {"off": math.nan})


@settings(max_examples=20)
@given(SEEDS, st.sampled_from(["worst:30%", "var:0.7", "chance:30"]), st.booleans(), st.sampled_from([1, 0.9]))
def test_the_quick_chance_of_being_cut_off_is_that_of_an_evaluation(seed, measure, per_start, discount):
    model = random_model(seed, states=5, actions=3, rewards="wide", starts=2)
    plan = tw.plan(model, 9, objective=measure, per_start=per_start, discount=discount, eta=1.5)
    assert plan.unfinished == pytest.approx(plan.evaluation.unfinished, abs=1e-12)


@pytest.mark.parametrize("final", [None, {1: 5}])
def test_the_chance_of_being_cut_off(final):
    model = tw.Model.from_outcomes([0, 0, 1], 0, [0, 1, 1], [0.5, 0.5, 1], [-1, -1, 0])
    for plan in tw.plan(model, 3, objective=["worst:50%", "entropic:1"], final=final):
        assert plan.unfinished == pytest.approx(1 / 8)
