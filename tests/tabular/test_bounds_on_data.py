"""Bounds from data for any policy and measure, with declared outcomes and ranges."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import random_model
from scipy import optimize, special

import tailwise as tw
from tailwise.risk import parse_measure
from tailwise.tabular.certificates import compare_on_data, evaluate_on_data
from tailwise.tabular.certificates.problem import DataProblem
from tailwise.tabular.final import with_final

MEASURES = ["mean", "worst:20%", "blend:0.5,0.8", "var:0.7", "chance:0.7", "entropic:0.8", "evar:0.7", "wang:1"]
HORIZON = 4


def distinct_model(seed, rewards="whole", layers=1):
    """A random problem with a cost, in which no transition has two rewards."""
    model = random_model(seed, states=4, outcomes=3, rewards=rewards, layers=layers, starts=2)
    _, first, same = np.unique(model.outcome_keys, axis=0, return_index=True, return_inverse=True)
    cost = np.random.default_rng(seed).integers(0, 4, len(same)).astype(float)
    return replace(model, reward=model.reward[first][same], costs={"cost": cost[first][same]})


def random_rule(model, seed):
    def rule(state, step):
        offsets = model.offsets_at(step)
        actions = model.pair_action[offsets[state] : offsets[state + 1]]
        chances = np.random.default_rng([seed, state, step]).dirichlet(np.ones(len(actions)))
        return dict(zip(actions.tolist(), chances, strict=True))

    return rule


def models_at_the_edge(model, problem, seed, count=3):
    """Problems whose every distribution is as far from the estimate, in some direction, as its ball allows."""
    evidence, (offsets, centre, radius) = problem.evidence, problem.certifier.sets.balls
    random, keys = np.random.default_rng(seed), evidence.keys
    for _ in range(count):
        chances = []
        for first, end, reach in zip(offsets, offsets[1:], radius, strict=False):
            middle, far = centre[first:end], random.dirichlet(np.full(end - first, 0.3)).clip(1e-12)

            def beyond(t, middle=middle, far=far, reach=reach):
                return special.rel_entr(middle, (1 - t) * middle + t * far).sum() - reach

            t = 1 if reach in (0, np.inf) or beyond(1) <= 0 else optimize.brentq(beyond, 0, 1)
            chances.append((1 - t) * middle + t * far)
        reward, cost = (evidence.bracket(tw.Rewards.from_model(model, name))[0] for name in (None, "cost"))
        names = {"states": model.states, "actions": model.actions, "start": model.start}
        yield tw.Model.from_outcomes(
            *keys[:, 1:4].T, np.concatenate(chances), reward, terminal=keys[:, 4], step=keys[:, 0], costs={"cost": cost}, **names
        )


@settings(max_examples=80)
@given(
    st.integers(0, 10**6),
    st.sampled_from(MEASURES),
    st.sampled_from(["rule", "plan", "other plan", "constrained"]),
    st.sampled_from(["whole", "real"]),
    st.sampled_from([30, 3000, 10**13]),
    st.sampled_from([None, "cost"]),
    st.sampled_from([(1, 1.0), (HORIZON, 1.0), (1, 0.9)]),
    st.booleans(),
)
def test_bounds_hold_for_every_problem_that_the_sets_allow(seed, measure, kind, rewards, size, cost, shape, declared):
    layers, discount = shape
    model = distinct_model(seed, rewards, layers)
    data = tw.explore(model, HORIZON, size, seed=seed, growth=0.3)
    options = {"horizon": HORIZON, "discount": discount, "minimise": cost}
    if kind == "rule":
        policy = random_rule(model, seed)
    elif kind == "constrained":
        least = tw.plan(model, HORIZON, 0.5, minimise="cost", discount=discount).value
        policy = tw.constrain(model, HORIZON, ("cost", "cvar:0.5", least + 0.5), discount=discount).policy
    else:
        aim = {"objective": "worst:30%"} if kind == "other plan" else {"objective": measure, "minimise": cost}
        policy = tw.plan(model, HORIZON, discount=discount, tolerance=0.02, **aim).policy
    known = options | {"possible": model if declared else None, "minimise": cost or "reward"}
    low, high = (found := evaluate_on_data(policy, data, model, objective=measure, **known)).certified
    allowed = models_at_the_edge(model, DataProblem.of(data, model, known | {"possible": model}), seed)
    for problem in (model, *(allowed if declared else ())):
        least, greatest = tw.evaluate(policy, problem, other_rewards=True, **options).bounds(measure, cost or "reward")
        assert low - 1e-7 <= greatest and least <= high + 1e-7
    if size == 10**13 and parse_measure(measure).convex:
        assert high - low <= 0.04 * np.ptp(model.costs[cost] if cost else model.reward) * HORIZON
        assert low - 0.05 <= found.value <= high + 0.05


@settings(max_examples=50)
@given(
    st.integers(0, 10**6),
    st.sampled_from(MEASURES),
    st.sampled_from(["raw", "cautious"]),
    st.sampled_from(["whole", "real"]),
    st.sampled_from([10, 1000, 10**13]),
    st.sampled_from([None, "cost"]),
    st.sampled_from([None, {0: 2.5, 1: -3}]),
    st.booleans(),
)
def test_a_plan_for_any_objective_is_certified_in_its_own_sign(seed, measure, planner, rewards, size, cost, final, declared):
    model = distinct_model(seed, rewards)
    data = tw.explore(model, HORIZON, size, seed=seed, growth=0.3)
    question = {"objective": measure, "minimise": cost, "final": final, "tolerance": 0.01}
    plan = tw.plan_from_data(data, model, planner=planner, possible=model if declared else None, **question)
    best, (low, high) = tw.plan(model, HORIZON, **question), plan.certified
    reached = tw.evaluate(plan.policy, best.model, other_rewards=True).bounds(measure)
    for ends in (reached, sorted((best.value, best.bound))):
        assert low - 1e-7 <= ends[1] and ends[0] <= high + 1e-7
    assert np.isfinite([plan.mean, plan.unfinished]).all()
    if size == 10**13 and parse_measure(measure).convex and measure != "wang:1":
        assert high - low <= 0.02 * (np.ptp(model.costs[cost] if cost else model.reward) + 5) * HORIZON
