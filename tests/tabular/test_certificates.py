from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import Stepper, random_model
from scipy import optimize, special

import tailwise as tw
from tailwise.tabular.certificates import from_data
from tailwise.tabular.certificates.confidence import CONCENTRATIONS, WEIGHTS, confidence_balls, pseudo_count
from tailwise.tabular.certificates.evidence import Evidence
from tailwise.tabular.certificates.sets import confidence_sets
from tailwise.tabular.certificates.worst_case import pair_means

DELTA = 0.1


def outside_ball(balls, truth):
    return np.add.reduceat(special.rel_entr(balls.centre, truth), balls.offsets[:-1]) > balls.radius


@given(st.integers(0, 10**6), st.sampled_from([3, 30, 3000]), st.sampled_from([0, 5, 40]))
def test_outside_its_ball_the_martingale_has_passed_its_threshold(seed, draws, listed):
    random = np.random.default_rng(seed)
    counts = 1 + random.multinomial(draws, random.dirichlet(np.full(4, 0.3)))
    balls, alpha = confidence_balls(np.array([0, 4]), counts, DELTA, np.array([listed])), pseudo_count(listed)
    for far in random.dirichlet(np.ones(5), 4):

        def beyond(t, far=far):
            point = (1 - t) * balls.centre + t * far[:4]
            return special.rel_entr(balls.centre, point).sum() - balls.radius[0], point

        if beyond(1)[0] > 0:
            edge = beyond(optimize.brentq(lambda t: beyond(t)[0], 0, 1))[1]
            log_martingales = [
                sum(np.log(kappa + (np.arange(x) + alpha) / p).sum() for x, p in zip(counts, edge, strict=True))
                - np.log(kappa + listed * alpha + np.arange(counts.sum())).sum()
                for kappa in CONCENTRATIONS
            ]
            assert special.logsumexp(log_martingales, b=WEIGHTS) >= -np.log(DELTA) - 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_some_case_holds_any_problem_that_the_summed_martingales_allow(seed):
    random, state = np.random.default_rng(seed), np.repeat(np.arange(5), 2)
    model = tw.Model.from_outcomes(state, 0, (state + [0, 1] * 5) % 5, 0.5)
    evidence = Evidence.of(tw.explore(model, 9, 600, seed=seed), tw.Rewards.from_model(model), possible=model)
    sets, counts, alpha = confidence_sets(evidence, DELTA), evidence.counts.reshape(5, 2), pseudo_count(2)
    cases = list(sets.cases(np.tile([1.0, -1], 5), 3))

    def beyond(p, pair, level):
        logs = [
            sum(np.log(kappa + (np.arange(x) + alpha) / q).sum() for x, q in zip(pair, (p, 1 - p), strict=True))
            - np.log(kappa + 2 * alpha + np.arange(pair.sum())).sum()
            for kappa in CONCENTRATIONS
        ]
        return special.logsumexp(logs, b=WEIGHTS) - np.log(level / sets.share)

    held = []
    for levels in (*(0.02 + 0.9 * random.dirichlet(np.full(5, 0.5), 8)), np.full(5, 0.99)):
        ends = zip(counts, levels, strict=True)
        p = np.array([optimize.brentq(beyond, x[0] / x.sum(), 1 - 1e-9, (x, level)) for x, level in ends])
        held.append(any(not outside_ball(case.balls, np.column_stack((p, 1 - p)).ravel()).any() for case in cases))
    assert held == [True] * 8 + [False]


def test_balls_hold_at_every_sample_size_at_once():
    random, truth, missed = np.random.default_rng(0), np.array([0.6, 0.3, 0.09, 0.009, 0.001]), 0
    sizes = np.diff(np.unique(np.geomspace(1, 1e15, 150).astype(np.int64)), prepend=0)
    for _ in range(300):
        counts = np.cumsum([random.multinomial(size, truth) for size in sizes], axis=0)
        seen = counts > 0
        balls = confidence_balls(np.append(0, np.cumsum(seen.sum(axis=1))), counts[seen], 0.5)
        missed += outside_ball(balls._replace(radius=balls.radius + 1e-15), np.tile(truth, (len(sizes), 1))[seen]).any()
    assert missed <= 0.5 * 300


@given(st.integers(0, 10**6), st.sampled_from([1e-6, 1e-3, 0.1, 3.0]), st.sampled_from([-np.inf, 1.5]))
def test_the_greatest_mean_over_a_ball_is_that_of_its_dual(seed, radius, unseen):
    random = np.random.default_rng(seed)
    centre, values, found = random.dirichlet(np.full(4, 0.5)), random.random(4), np.empty((2, 1, 1))
    top = max(unseen, values.max()) + 1e-14

    def dual(above):
        return top + np.exp(above) - np.exp(centre @ np.log(top + np.exp(above) - values) - radius)

    truth = optimize.minimize_scalar(dual, bounds=(-32, 9), method="bounded").fun
    # The closed form is looser where no unseen outcome is possible.
    for exact, slack in ((False, 1.0 if unseen == -np.inf else 0.35), (True, 0.03)):
        ball = np.array([0, 4]), centre, np.array([radius])
        pair_means(np.array([0]), *ball, values[:, None].copy(), np.array([[unseen]]), exact, found[int(exact)])
        assert truth - 1e-7 <= found[int(exact)].item() <= truth + slack * (truth - centre @ values) + 1e-9


def rare_catastrophe():
    """Haste pays more, but once in 500 steps loses 200."""
    return tw.Model.from_outcomes(
        [0, 0, 0, 1, 1], [0, 1, 1, 0, 1], [0, 0, 1, 0, 0], [1, 0.998, 0.002, 1, 1], [1, 1.25, -200, 0, 0]
    )


def rare_end():
    return tw.Model.from_outcomes(0, 0, 0, [0.99, 0.01], 1, terminal=[False, True])


def rare_start():
    """Every move is certain, and one episode in fifty starts in the state that pays nothing."""
    state = np.repeat([0, 1], 2)
    return tw.Model.from_outcomes(state, [0, 1, 0, 1], state, 1, [1, 2, 0, 0], start=[0.98, 0.02])


def two_rewards():
    return tw.Model.from_outcomes(0, [0, 0, 1], 0, [0.5, 0.5, 1], [0, 4, 1])


# The problem, whether it is stepped as a black box, the horizon, τ, transitions, and how often the estimate misleads.
COVERAGE = {
    "rare catastrophe": (rare_catastrophe(), False, 5, 0.05, 300, 0.5),
    "rare end": (rare_end(), False, 10, 0.05, 50, 0.5),
    "estimated start": (rare_start(), True, 10, 0.1, 300, 0.5),
    "two rewards on one transition": (two_rewards(), False, 4, 0.5, 10**6, 0),
    "random, much data": (random_model(4, states=6, outcomes=3, starts=2), False, 6, 0.2, 10**7, 0),
}


@pytest.mark.parametrize("name", COVERAGE)
def test_certificates_cover_the_truth_in_200_runs(name):
    model, stepped, horizon, tau, transitions, misleading = COVERAGE[name]
    rewards, optimum = tw.Rewards.from_model(model), tw.plan(model, horizon, tau).cvar
    covered = too_hopeful = 0
    for seed in range(200):
        data = tw.explore(Stepper(model) if stepped else model, horizon, transitions, seed=seed, growth=0.5)
        plan = tw.plan_from_data(data, rewards, tau, delta=DELTA)
        reached = tw.evaluate(plan.policy, model).cvar(tau)
        covered += plan.certified[0] - 1e-9 <= reached and optimum <= plan.certified[1] + 1e-9
        too_hopeful += plan.cvar > reached + 0.1
    assert covered >= (1 - DELTA) * 200
    assert too_hopeful >= misleading * 200


@settings(max_examples=25)
@given(
    st.integers(0, 10**6),
    st.sampled_from(["whole", "real", "positive"]),
    st.sampled_from([20, 2000, 10**6, 10**14]),
    st.sampled_from([1, 4]),
    st.booleans(),
    st.sampled_from([1, 0.9]),
    st.booleans(),
)
def test_certificates_hold_and_close_on_random_problems(seed, kind, transitions, layers, per_start, discount, known):
    model = random_model(seed, states=4, rewards=kind, layers=layers, starts=2)
    rewards = tw.Rewards.from_model(model)
    options, taus = {"per_start": per_start, "discount": discount}, [0.1, 0.6, 1]
    data = tw.explore(model, 4, transitions, seed=seed, growth=0.2)
    plans = tw.plan_from_data(data if known else replace(data, known_start=None), rewards, taus, delta=1e-4, **options)
    least, greatest = rewards.bracket(model.outcome_keys, model.states, model.actions)
    for plan, best in zip(plans, tw.plan(model, 4, taus, **options), strict=True):
        low, high = plan.certified
        assert low - 1e-9 <= tw.evaluate(plan.policy, model).cvar(plan.tau) and best.cvar <= high + 1e-9
        if transitions == 10**14 and np.array_equal(least, greatest):
            assert high - low <= 0.003 * max(abs(high), np.ptp(model.reward) * 4)


def test_the_grid_is_certified_to_a_tenth_within_three_billion_transitions():
    model = tw.grid(1)
    rewards = tw.Rewards.from_model(model)
    low, high = tw.plan_from_data(tw.explore(model, 20, 3 * 10**9), rewards, 0.05).certified
    assert low <= 4.226335 <= high <= low + 0.1
    data = tw.explore_until_certified(model, 20, rewards, 0.05, 0.1)
    assert np.ptp(tw.plan_from_data(data, rewards, 0.05).certified) <= 0.1
    assert 10**9 < data.transitions <= 3 * 10**9


def test_a_certificate_that_cannot_close_keeps_its_data():
    with pytest.raises(tw.NotCertifiedError, match="several rewards") as caught:
        tw.explore_until_certified(
            two_rewards(), 4, tw.Rewards.from_model(two_rewards()), 0.5, 0.1, max_transitions=10**6
        )
    assert caught.value.dataset.transitions == 10**6


def log_of(*episodes):
    rows = [(number, *step) for number, steps in enumerate(episodes) for step in steps]
    return tw.read_log(pd.DataFrame(rows, columns=["episode", "state", "action", "next_state"]))


@pytest.mark.parametrize(("pit", "worst"), [(-5, 1 - 5 * 2), (0.5, 1 + 0.5)])
def test_what_was_never_tried_is_the_worst_case(pit, worst):
    data = log_of(*[[("home", "go", "away")]] * 10)
    rewards = tw.Rewards.from_columns({"next_state": ["away", "goal", "pit"]}, [1, 9, pit])
    plan = tw.plan_from_data(data, rewards, 0.5, horizon=3)
    assert plan.cvar == worst
    assert plan.certified[0] <= worst and plan.certified[1] >= 1 + 9 * 2


def test_a_reward_table_tells_a_log_which_actions_exist():
    data = log_of(*[[("a", "x", "b"), ("b", "y", "a")]] * 5000)
    by_pair = tw.Rewards.from_columns({"state": ["a", "b"], "action": ["x", "y"]}, [1, 0])
    by_state = tw.Rewards.from_columns({"state": ["a", "b"]}, [1, 0])
    assert tw.plan_from_data(data, by_pair, 0.5).certified == pytest.approx((1, 1), abs=0.03)
    assert tw.plan_from_data(data, by_state, 0.5).certified[1] == 2


def test_rewards_by_step_on_pooled_data():
    model = random_model(0, ends=0)
    rewards = tw.Rewards.from_columns({"step": [2], "next_state": [1]}, [1], default=0)
    low, high = tw.plan_from_data(tw.explore(model, 3, 10**10), rewards, 0.9).certified
    assert low <= tw.plan(rewards.applied_to(model, 3), 3, 0.9).cvar <= high < low + 0.01
    assert low > 0


@pytest.mark.parametrize(
    ("rewards", "cause"),
    [
        (
            tw.Rewards.from_columns({"next_state": ["home"]}, [1]),
            "no value for action 'go' from state 'home' to 'away'",
        ),
        (tw.Rewards.from_columns({"next_state": ["Away"]}, [1], default=0), "unknown state, 'Away'"),
    ],
)
def test_rewards_that_do_not_fit_the_data_are_refused(rewards, cause):
    with pytest.raises(tw.TailwiseError, match=cause):
        tw.plan_from_data(log_of([("home", "go", "away")]), rewards, 0.5)


def test_smoothing_brings_probabilities_closer_and_keeps_certain_moves_certain():
    def errors(model):
        data = tw.explore(model, 20, 30_000)
        rewards = tw.Rewards.from_columns({"state": [model.states[0]]}, [1], default=0)
        found = []
        for smooth in (False, True):
            estimate = tw.empirical_model(data, rewards, smooth=smooth)
            tables = np.zeros((2, len(model.states), len(model.actions), len(model.states)))
            for table, source in zip(tables, (model, estimate), strict=True):
                np.add.at(table, tuple(source.outcome_keys[:, 1:4].T), source.probability)
            found.append(np.abs(tables[0] - tables[1])[data.keys[:, 1], data.keys[:, 2]].sum(axis=1).mean())
        return found

    raw, smoothed = errors(tw.grid())
    assert smoothed < raw / 2
    raw, smoothed = errors(random_model(0, states=150, actions=4, outcomes=4, ends=0))
    assert smoothed < raw
    assert errors(random_model(0, states=150, actions=4, outcomes=1, ends=0)) == [0, 0]


@pytest.mark.parametrize("problem", ["gym:CliffWalking-v1", "gym:FrozenLake-v1"])
@pytest.mark.parametrize("transitions", [200, 10**14])
def test_a_nearly_deterministic_estimate_with_a_discount_is_certified(problem, transitions):
    model = tw.load_problem(problem)
    data = tw.explore(model, 30, transitions, growth=0.1)
    low, high = tw.plan_from_data(data, tw.Rewards.from_model(model), 0.9, discount=0.95).certified
    best = tw.plan(model, 30, 0.9, discount=0.95)
    assert low <= best.upper and best.cvar <= high
    assert transitions == 200 or high - low <= 0.01 * abs(best.cvar)


def test_data_are_kept_when_a_new_outcome_has_no_reward():
    rewards = tw.Rewards.from_columns({"next_state": [0]}, [1])
    model = tw.Model.from_outcomes(0, 0, [0, 1], [1 - 1e-5, 1e-5], terminal=[False, True])
    with pytest.raises(tw.NotCertifiedError, match="no value") as caught:
        tw.explore_until_certified(model, 5, rewards, 0.5, 1e-6)
    assert caught.value.dataset.transitions > 1000


def test_a_width_that_has_stopped_falling_is_not_checked_for_ever():
    rewards = tw.Rewards.from_model(two_rewards())
    with (
        mock.patch.object(from_data, "plan_from_data", wraps=tw.plan_from_data) as planned,
        pytest.raises(tw.NotCertifiedError),
    ):
        tw.explore_until_certified(two_rewards(), 4, rewards, 0.5, 11.9)
    assert planned.call_count < 80
