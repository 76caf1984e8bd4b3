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
    evidence, random, keys = problem.evidence, np.random.default_rng(seed), problem.evidence.keys
    cases = list(problem.certifier.sets.cases(np.zeros(len(keys)), problem.certifier.parts))
    for _ in range(count):
        (offsets, centre, radius), chances = cases[random.integers(len(cases))].balls, []
        for first, end, reach in zip(offsets, offsets[1:], radius, strict=False):
            middle, far = centre[first:end], random.dirichlet(np.full(end - first, 0.3)).clip(1e-12)

            def beyond(t, middle=middle, far=far, reach=reach):
                return special.rel_entr(middle, (1 - t) * middle + t * far).sum() - reach

            t = 1 if reach in (0, np.inf) or beyond(1) <= 0 else optimize.brentq(beyond, 0, 1)
            chances.append((1 - t) * middle + t * far)
        reward, cost = (evidence.bracket(tw.Rewards.from_model(model, name))[0] for name in (None, "cost"))
        names = {"states": model.states, "actions": model.actions, "start": model.start}
        yield tw.Model.from_outcomes(
            *keys[:, 1:4].T,
            np.concatenate(chances),
            reward,
            terminal=keys[:, 4],
            step=keys[:, 0],
            costs={"cost": cost},
            **names,
        )


@settings(max_examples=32)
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
        policy = tw.plan(model, HORIZON, discount=discount, tolerance=0.02, effort=0.01, **aim).policy
    known = options | {"possible": model if declared else None, "minimise": cost or "reward", "tolerance": 0.01}
    low, high = (found := evaluate_on_data(policy, data, model, objective=measure, **known)).certified
    allowed = models_at_the_edge(model, DataProblem.of(data, model, known | {"possible": model}), seed)
    for problem in (model, *(allowed if declared else ())):
        least, greatest = tw.evaluate(policy, problem, other_rewards=True, **options).bounds(measure, cost or "reward")
        assert low - 1e-7 <= greatest and least <= high + 1e-7
    if size == 10**13 and parse_measure(measure).convex:
        assert high - low <= 0.04 * np.ptp(model.costs[cost] if cost else model.reward) * HORIZON
        assert low - 0.05 <= found.value <= high + 0.05


@settings(max_examples=24)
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
def test_a_plan_for_any_objective_is_certified_in_its_own_sign(
    seed, measure, planner, rewards, size, cost, final, declared
):
    model = distinct_model(seed, rewards)
    data = tw.explore(model, HORIZON, size, seed=seed, growth=0.3)
    question = {"objective": measure, "minimise": cost, "final": final, "tolerance": 0.01, "effort": 0.01}
    plan = tw.plan_from_data(data, model, planner=planner, possible=model if declared else None, **question)
    best, (low, high) = tw.plan(model, HORIZON, **question), plan.certified
    reached = tw.evaluate(plan.policy, best.model, other_rewards=True).bounds(measure)
    for ends in (reached, sorted((best.value, best.bound))):
        assert low - 1e-7 <= ends[1] and ends[0] <= high + 1e-7
    assert np.isfinite([plan.mean, plan.unfinished]).all()
    if size == 10**13 and parse_measure(measure).convex and measure != "wang:1":
        assert high - low <= 0.02 * (np.ptp(model.costs[cost] if cost else model.reward) + 5) * HORIZON


def log_of(*episodes, columns=("state", "action", "next_state")):
    rows = [(number, *step) for number, steps in enumerate(episodes) for step in steps]
    return tw.read_log(pd.DataFrame(rows, columns=["episode", *columns]))


def haste():
    """Haste pays more, but once in 500 steps loses 200. Care has a smaller risk of its own."""
    chances, rewards = [0.99, 0.01, 0.998, 0.002, 1], [1, -3, 1.25, -200, 0]
    return tw.Model.from_outcomes(
        [0, 0, 0, 0, 1], [0, 0, 1, 1, 0], [0, 1, 0, 1, 0], chances, rewards, actions=["care", "haste"]
    )


@pytest.mark.parametrize(("measure", "declared"), [("worst:5%", True), ("entropic:0.02", False)])
def test_a_rule_with_an_unseen_catastrophe_is_covered_in_200_runs(measure, declared):
    model, rule, covered, misled = haste(), {0: {"haste": 0.9, "care": 0.1}, 1: "care"}, 0, 0
    truth = tw.evaluate(rule, model, horizon=3).value(measure)
    for seed in range(200):
        data = tw.explore(model, 3, 400, seed=seed, growth=1)
        found = evaluate_on_data(rule, data, model, objective=measure, possible=model if declared else None)
        covered += found.certified[0] <= truth <= found.certified[1]
        misled += found.value > truth + 1
    assert covered >= 190 and misled >= 100


def test_declared_outcomes_narrow_the_bounds_and_make_certain_moves_known():
    model = tw.Model.from_outcomes([0, 0, 1, 2], [0, 1, 0, 0], [1, 2, 1, 2], 1, [1, 2, 1, -50])
    data = log_of(*[[(0, 0, 1), (1, 0, 1)]] * 20)
    data = replace(data, known_start=np.array([1.0, 0]))
    assert tw.plan_from_data(data, model, 0.5).certified[0] < -40
    assert tw.plan_from_data(data, model, 0.5, possible=model).certified == (2, 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"possible": tw.Model.from_outcomes([0, 1], 0, [0, 1], 1)}, "led from state '0' to '1' 20 time"),
        ({"possible": tw.Rewards.from_columns({"state": [0]}, [0])}, "state, action and next_state"),
        ({"return_range": (0, 1.5)}, "add up to a total of 2"),
        ({"return_range": (3, 9)}, "add up to a total of 2"),
        ({"return_range": (1, 0)}, "the least total and then the greatest"),
        ({"planner": "bold"}, "raw, smoothed, cautious"),
    ],
)
def test_what_the_data_contradict_is_refused(options, cause):
    data, rewards = log_of(*[[(0, 0, 1), (1, 0, 1)]] * 20), tw.Rewards.from_columns({"state": [1]}, [1], default=1)
    with pytest.raises(tw.TailwiseError, match=cause):
        tw.plan_from_data(data, rewards, 0.5, **options)


def ward_log(patients):
    """Each step, a patient leaves alive with chance 0.3 and dies with chance 0.1, so three in four survive."""
    random, episodes = np.random.default_rng(0), []
    for _ in range(patients):
        stay, end = [("ill", "wait", "ill", False)] * (random.geometric(0.4) - 1), random.random() < 0.75
        episodes.append([*stay, ("ill", "wait", "home" if end else "dead", True)])
    return log_of(*episodes, columns=("state", "action", "next_state", "terminal"))


@pytest.mark.parametrize(
    ("patients", "keys", "options", "within"),
    [
        (2000, {"next_state": ["home"]}, {}, True),
        (30, {"next_state": ["home"]}, {}, False),
        (30, {"next_state": ["home"], "terminal": [1]}, {}, True),
        (30, {"next_state": ["home"]}, {"return_range": (0, 1)}, True),
        (1000, {"next_state": ["home"], "terminal": [1]}, {"horizon": math.inf}, True),
    ],
)
def test_a_reward_paid_only_on_ending_is_paid_once(patients, keys, options, within):
    rewards = tw.Rewards.from_columns(keys, [1], default=0)
    low, high = tw.plan_from_data(ward_log(patients), rewards, 1, **{"horizon": 60} | options).certified
    assert 0 <= low <= 0.75 <= high and (high <= 1) == within


@pytest.mark.parametrize("paid", [-100, 100])
@pytest.mark.parametrize("declared", [False, True])
def test_an_ending_that_is_only_usual_is_not_taken_for_certain(paid, declared):
    """One arrival in 200 goes on, and is then paid at every step. The log shows none of those."""
    model = tw.Model.from_outcomes([0, 0, 1], 0, 1, [0.995, 0.005, 1], paid, terminal=[True, False, False])
    data = log_of(*[[(0, 0, 1, True)]] * 150, columns=("state", "action", "next_state", "terminal"))
    rewards = tw.Rewards.from_columns({"next_state": [1]}, [paid], default=0)
    possible = tw.Rewards.from_columns({"state": [0, 1], "action": [0, 0], "next_state": [1, 1]}, [0, 0])
    low, high = tw.plan_from_data(data, rewards, 1, horizon=200, possible=possible if declared else None).certified
    assert low <= tw.plan(model, 200, 1).value <= high


def test_a_bound_that_rests_on_the_endings_seen_says_so(caplog):
    tw.plan_from_data(ward_log(2000), tw.Rewards.from_columns({"next_state": ["home"]}, [1], default=0), 1, horizon=60)
    assert "arriving in 'home'. The bound of 1 takes it" in caplog.text


@pytest.mark.parametrize("sign", ["in the rewards", "elsewhere in the log", "in an unnamed state"])
def test_outcomes_declared_without_their_endings_may_end_if_anything_suggests_it(sign):
    """The step from b to b ends one episode in a hundred, but none of those logged."""
    moves, columns = {"state": ["a", "b"], "action": ["x", "x"], "next_state": ["a", "b"]}, ["state", "action"]
    rewards, episodes = tw.Rewards.from_columns({"action": ["x"]}, [1]), [[("b", "x", "b", False)] * 5] * 4
    if sign == "in the rewards":
        rewards = tw.Rewards.from_columns({"next_state": ["b"], "terminal": [1]}, [-9], default=1)
    else:
        episodes += [[("a", "x", "a", False), ("a", "x", "a" if "log" in sign else None, True)]]
    data = log_of(*episodes, columns=(*columns, "next_state", "terminal"))
    data = replace(data, known_start=np.array([name == "b" for name in data.states], float))
    truth = tw.Model.from_outcomes(0, 0, 0, [0.99, 0.01], [1, rewards.values[0]], terminal=[False, True])
    low, high = tw.plan_from_data(data, rewards, 1, possible=tw.Rewards.from_columns(moves, [0, 0])).certified
    assert low <= tw.plan(truth, 5, 1).value <= high


def test_the_possible_outcomes_give_a_log_its_unmarked_endings():
    model = tw.Model.from_outcomes(0, [0, 1], 0, 1, [1, 3], terminal=[False, True])
    data = log_of([(0, 0, 0)] * 4, [(0, 0, 0), (0, 1, 0)], *[[(0, 1, 0)]] * 2)
    rewards = tw.Rewards.from_columns({"action": [0, 1]}, [1, 3])
    assert tw.plan_from_data(data, rewards, 1, possible=model).certified == (6, 6)


def test_possible_outcomes_that_change_with_the_step_are_not_pooled():
    model = tw.Model.from_outcomes([0, 1] * 2, 0, [0, 1, 1, 1], 1, step=[0, 0, 1, 1])
    data, rewards = log_of(*[[(0, 0, 0), (0, 0, 1)]] * 2), tw.Rewards.from_columns({"next_state": [0, 1]}, [0, 1])
    plan = tw.plan_from_data(replace(data, known_start=np.array([1.0, 0])), rewards, 1, possible=model)
    assert plan.certified == (1, 1)
    with pytest.raises(tw.TailwiseError, match="change with the step"):
        tw.plan_from_data(replace(data, log=None), rewards, 1, possible=model)


def test_a_reward_for_an_ending_with_no_state_is_paid_once():
    data = log_of(*[[("a", "x", False), ("a", "x", True)]] * 3, columns=("state", "action", "terminal"))
    rewards = tw.Rewards.from_columns({"next_state": ["(end)"]}, [-1], default=0)
    assert tw.plan_from_data(data, rewards, 1, horizon=9).certified[0] == -1


def test_a_final_payoff_needs_the_states_in_which_episodes_ended():
    data = log_of(*[[("a", "x", False), ("a", "x", True)]] * 9, columns=("state", "action", "terminal"))
    with pytest.raises(tw.TailwiseError, match="does not say in which states"):
        tw.plan_from_data(data, tw.Rewards.from_columns({"state": ["a"]}, [1], default=0), 1, final={"a": 5})


def test_a_policy_on_a_very_fine_lattice_is_bounded_path_by_path():
    model = tw.Model.from_outcomes(0, [0, 0, 1, 1], 0, 0.5, [1, 2, -400, 900], terminal=[False, True] * 2)
    policy = tw.plan(model, 8, objective="chance:3", discount=0.9).policy
    policy = replace(policy, memory=replace(policy.memory, lattice=replace(policy.memory.lattice, step=1e-7)))
    low, high = evaluate_on_data(policy, tw.explore(model, 8, 10**12), model, 0.9).certified
    assert low <= tw.evaluate(policy, model).value("worst:90%") <= high < low + 3


def test_a_reward_paid_only_at_one_step_is_paid_once():
    data = log_of(*[[("a", "x", "a")] * 5] * 3)
    assert tw.plan_from_data(data, tw.Rewards.from_columns({"step": [4]}, [7], default=0), 0.5).certified[1] == 7


@pytest.mark.parametrize("tau", [0.5, 1])
def test_with_no_horizon_the_bounds_cover_what_follows_the_cut(tau):
    model = tw.Model.from_outcomes([0, 0, 1], 0, [0, 1, 0], [0.5, 0.5, 1], [1, 0, 2])
    truth, data = tw.plan(model, 80, tau, discount=0.6).value, tw.explore(model, 5, 10**12)
    plan = tw.plan_from_data(data, model, tau, horizon=math.inf, discount=0.6, tolerance=0.02)
    assert plan.certified[0] <= truth <= plan.certified[1] <= plan.certified[0] + 0.1
    assert plan.policy.horizon is None
    low, high = evaluate_on_data(plan, data, model).certified
    assert low <= truth <= high <= low + 0.1


@pytest.mark.parametrize(("discount", "final"), [(0.7, {1: 10}), (0.7, {1: -10}), (1, None)])
def test_with_no_horizon_a_state_that_is_never_left_ends_the_episode(discount, final):
    model = tw.Model.from_outcomes([0, 0, 1], 0, [0, 1, 1], [0.5, 0.5, 1], [-1, -1, 0])
    data, options = tw.explore(model, 6, 10**9), {"discount": discount, "final": final, "tolerance": 0.02}
    low, high = tw.plan_from_data(data, model, 1, horizon=math.inf, possible=model, **options).certified
    assert low <= tw.plan(model, math.inf, 1, **options).value <= high < low + 0.1
    assert tw.plan_from_data(data, model, 1, horizon=math.inf, **options).certified is None


def test_a_misspelt_option_or_a_path_for_a_table_is_refused():
    data, rewards = ward_log(5), tw.Rewards.from_columns({"state": ["ill"]}, [-1])
    with pytest.raises(TypeError, match="detla"):
        evaluate_on_data({"ill": "wait"}, data, rewards, 1, detla=1e-6)
    with pytest.raises(tw.TailwiseError, match="read_rewards"):
        tw.plan_from_data(data, "rewards.csv", 1)


def test_an_episode_that_may_pay_for_ever_gets_no_certificate():
    rewards = tw.Rewards.from_columns({"state": ["ill"]}, [-1])
    plan = tw.plan_from_data(ward_log(500), rewards, 1, horizon=math.inf)
    assert plan.certified is None and "for ever" in plan.uncertified
    assert plan.value == pytest.approx(-2.5, abs=0.3)
    with pytest.raises(tw.TailwiseError, match="no finite limit"):
        tw.plan_from_data(log_of([("ill", "wait", "ill")] * 9), rewards, 1, horizon=math.inf)


def test_the_advice_on_more_data_comes_true():
    model, rule = haste(), {0: "haste", 1: "care"}

    def compared(transitions):
        data = tw.explore(model, 5, transitions)
        return compare_on_data({0: "care", 1: "care"}, rule, data, model, 0.1, possible=model)

    first = compared(5000)
    assert not first.beaten and first.margin < 0 and first.shortages[0][:2] == ("0", "haste")
    assert first.more_data > 1 and compared(int(5000 * first.more_data * 4)).beaten


def test_a_policy_never_beats_itself_or_a_better_one():
    model, careful = haste(), {0: "care", 1: "care"}
    data = tw.explore(model, 5, 10**12)
    for policy in (careful, {0: "haste", 1: "care"}):
        found = compare_on_data(policy, careful, data, model, 0.1, possible=model)
        assert not found.beaten and found.more_data is None


def test_a_plan_is_proved_better_than_the_logged_practice():
    random = np.random.default_rng(0)
    data = log_of(*[[("a", random.choice(["good", "bad"]), "a") for _ in range(3)] for _ in range(2000)])
    rewards = tw.Rewards.from_columns({"action": ["good", "bad"]}, [1, 0])
    found = compare_on_data(tw.plan_from_data(data, rewards, 1), "logged", data, rewards)
    assert found.beaten and found.certified[0] <= 1.5 <= found.certified[1]


def test_an_untried_action_of_a_rule_spans_the_whole_range_and_is_named():
    data, rewards = log_of(*[[("a", "x", "a")]] * 50), tw.Rewards.from_columns({"action": ["x", "y"]}, [1, 3])
    found = compare_on_data({"a": "x"}, {"a": "y"}, data, rewards, 1, horizon=2)
    assert found.certified[0] <= 6 <= found.certified[1] and found.shortages[0][:3] == ("a", "y", 0)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [({"a": "x"}, "no action for state 'b'"), ({"a": "y", "b": "y"}, "'y' in state 'a'"), ("rule.csv", "read_policy")],
)
def test_a_rule_that_does_not_fit_the_data_is_refused(rule, cause):
    data = log_of(*[[("a", "x", "b"), ("b", "y", "a")]] * 5)
    rewards = tw.Rewards.from_columns({"state": ["a", "b"], "action": ["x", "y"]}, [1, 0])
    with pytest.raises(tw.TailwiseError, match=cause):
        evaluate_on_data(rule, data, rewards, 0.5)


def test_two_rewards_on_a_move_that_the_plan_avoids_cost_no_width():
    model = tw.Model.from_outcomes(0, [0, 0, 1, 1], 0, 0.5, [-9, -1, 1, 2], terminal=[False, False, False, True])
    low, high = tw.plan_from_data(tw.explore(model, 30, 10**12), model, 0.8).certified
    assert high - low < 0.01


def test_a_policy_that_acts_on_uncertain_rewards_is_still_bounded():
    model = tw.Model.from_outcomes(0, [0, 0, 1], 0, [0.5, 0.5, 1], [0, 4, 1], costs={"cost": [1, 1, 0]})
    policy, data = tw.plan(model, 4, 0.3).policy, tw.explore(model, 4, 10**9)
    for signal in ("reward", "cost"):
        low, high = evaluate_on_data(policy, data, model, 0.3, minimise=signal).certified
        assert low - 1e-9 <= tw.evaluate(policy, model).value("worst:30%", signal) <= high + 1e-9


@pytest.mark.parametrize("tau", [0.2, 1])
def test_declared_outcomes_certify_the_cost_until_a_goal(tau):
    model = tw.Model.from_outcomes(0, [0, 0, 1], 0, [0.9, 0.1, 1], -1, terminal=[False, True, False])
    data, truth = tw.explore(model, 5, 10**8), tw.plan(model, 400, tau).value
    options = {"horizon": math.inf, "possible": model, "tolerance": 0.05}
    low, high = tw.plan_from_data(data, model, tau, **options).certified
    assert low <= truth <= high < low + 1
    assert evaluate_on_data({0: 0}, data, model, objective="entropic:0.01", **options).certified is None


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.sampled_from(MEASURES), st.sampled_from([20, 2000]), st.booleans(), st.booleans())
def test_the_true_range_of_totals_keeps_the_bounds_valid_and_within_it(seed, measure, size, declared, per_start):
    model = distinct_model(seed)
    totals = tw.evaluate(random_rule(model, seed), model, horizon=HORIZON).returns
    data = replace(tw.explore(model, HORIZON, size, seed=seed, growth=0.3), known_start=None)
    policy = tw.plan(model, HORIZON, 0.3, per_start=per_start).policy
    options = {"return_range": (totals[0], totals[-1]), "possible": model if declared else None, "delta": 1e-4}
    low, high = evaluate_on_data(policy, data, model, objective=measure, **options).certified
    assert low - 1e-7 <= tw.evaluate(policy, model).value(measure) <= high + 1e-7
    assert measure.startswith("chance") or totals[0] - 1e-9 <= low <= high <= totals[-1] + 1e-9


@pytest.mark.parametrize("measure", ["worst:30%", "mean", "var:0.7", "blend:0.5,0.8", "wang:1"])
def test_a_plan_is_worth_nothing_under_a_table_that_pays_nothing(measure):
    model = tw.Model.from_outcomes(0, [0, 0, 1], 0, [0.5, 0.5, 1], [0, 4, 1])
    policy, data = tw.plan(model, 4, 0.3).policy, tw.explore(model, 4, 1000)
    nothing = tw.Rewards.from_columns({"state": []}, [], 0)
    assert evaluate_on_data(policy, data, nothing, objective=measure).certified == (0, 0)
