from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from oracles import Stepper, random_model
from scipy import stats

import tailwise as tw
from tailwise.tabular.exploration import kernels
from tailwise.tabular.exploration.explorer import Settings
from tailwise.tabular.exploration.runs import begin


def full_model(seed, **options):
    """A random model in which every state offers both actions."""
    return next(
        m for k in range(99) if len((m := random_model(seed + 100 * k, **options)).pair_action) == 2 * len(m.states)
    )


@pytest.mark.parametrize("explorer", tw.EXPLORERS)
@pytest.mark.parametrize("transitions", [1, 1234, 10**12 + 7])
@pytest.mark.parametrize("per_step", [False, True])
def test_the_budget_is_met_exactly_and_flow_is_conserved(explorer, transitions, per_step):
    model = random_model(2, states=4, outcomes=3, starts=2)
    data = tw.explore(model, 5, transitions, explorer=explorer, per_step=per_step)
    assert data.transitions == transitions
    if per_step:
        step, state, _, next_state, terminal = data.keys.T
        leaving, arriving = np.zeros((2, 6, 4), np.int64)
        np.add.at(leaving, (step, state), data.counts)
        np.add.at(arriving, (step + 1, next_state), data.counts * (1 - terminal))
        arriving[0] = data.start_counts
        # Only the last episode may be cut short by the budget.
        assert (arriving - leaving)[:5].min() >= 0 and (arriving - leaving)[:5].sum() <= 1


def test_exploration_does_not_see_rewards_and_repeats_by_seed():
    first, second, other = (
        tw.explore(tw.grid(setup), 20, 20_000, seed=seed) for setup, seed in ((1, 0), (2, 0), (1, 1))
    )
    assert np.array_equal(first.keys, second.keys) and np.array_equal(first.counts, second.counts)
    assert not np.array_equal(first.counts, other.counts)


@pytest.mark.parametrize("explorer", ["ucrl", "uniform"])
def test_batches_agree_in_distribution_with_stepping_one_by_one(explorer):
    model = full_model(5, outcomes=3, starts=2)
    outcomes = {tuple(key): at for at, key in enumerate(np.unique(model.outcome_keys, axis=0))}

    def sample(simulator):
        counts = np.zeros((250, len(outcomes)))
        for seed, row in enumerate(counts):
            data = tw.explore(simulator, 4, 300, explorer=explorer, growth=1.0, seed=seed)
            row[[outcomes[tuple(key)] for key in data.keys]] = data.counts
        return counts

    batched, stepped = sample(model), sample(Stepper(model))
    assert stats.ttest_ind(batched, stepped).pvalue.min() > 0.01 / len(outcomes)
    assert min(stats.levene(a, b).pvalue for a, b in zip(batched.T, stepped.T, strict=True)) > 0.01 / len(outcomes)


@pytest.mark.parametrize("episodes", [10**3, 10**9, 10**18])
def test_huge_batches_are_binomial(episodes):
    coin = tw.Model.from_outcomes(0, 0, 0, [0.3, 0.7], terminal=[False, True])
    heads = np.array([tw.explore(coin, 1, episodes, seed=seed, growth=1.0).counts[0] for seed in range(300)])
    scores = (heads - episodes * 3 // 10) / np.sqrt(0.21 * episodes)
    assert stats.kstest(scores, "norm").pvalue > 0.001


def paper_bound(data, delta):
    """max_a E_1 from the paper's recursion, on dense arrays."""
    states, actions, horizon = len(data.states), len(data.actions), data.horizon
    counts = np.zeros((states, actions, states))
    counts[tuple(data.keys[:, 1:4].T)] = data.counts
    visits = counts.sum(axis=2)
    beta = np.log(2 * states * actions * horizon / delta) + (states - 1) * np.log(np.e * (1 + visits / (states - 1)))
    with np.errstate(divide="ignore"):
        bonus = horizon * np.sqrt(2 * beta / visits)
    value = np.zeros(states)
    for _ in range(horizon):
        value = np.minimum(horizon, bonus + counts @ value / np.maximum(visits, 1)).max(axis=1)
    return data.start @ value


def test_the_stopping_rule_is_the_papers():
    model = full_model(1, states=4, ends=0)
    data = tw.explore_until_pac(model, 4, epsilon=0.2, tau=0.3, delta=0.1)
    assert 0.98 * 0.02 < paper_bound(data, 0.1) <= 0.02
    assert tw.stopping_times(model, 4, [0.02, 0.04], delta=0.1) == pytest.approx(
        data.episodes * np.array([1, 0.25]), rel=0.1
    )


def test_a_black_box_can_meet_the_stopping_rule():
    data = tw.explore_until_pac(Stepper(full_model(1, states=2, ends=0)), 2, epsilon=3, tau=1)
    assert 0.3 < paper_bound(data, 0.05) <= 1


def test_a_stopping_rule_out_of_reach_is_refused():
    with pytest.raises(tw.TooLargeError, match="stopping rule"):
        tw.explore_until_pac(tw.grid(), 20, epsilon=1e-6, tau=0.05)


def test_the_literal_rule_ties_everywhere_at_first():
    run = begin(tw.grid(), Settings(20, explorer="ucrl-clipped"))
    run.run(5000, 0.0, lambda _: None)
    kernels.replan(run.counts, run.guide)
    assert kernels.best_pairs(run.counts, run.guide, 0, 220, np.empty(4, np.int64)) == 4


@pytest.mark.parametrize("transitions", [30_000, 100_000])
def test_little_cvar_is_lost_on_the_grid(transitions):
    datasets = [tw.explore(tw.grid(), 20, transitions, seed=seed) for seed in range(20)]
    for model in (tw.grid(1), tw.grid(2)):
        rewards = tw.Rewards.from_model(model)
        policies = [tw.plan_from_data(data, rewards, 0.05, certify=False).policy for data in datasets]
        reached = np.mean([tw.evaluate(policy, model).cvar(0.05) for policy in policies])
        assert 0 <= tw.plan(model, 20, 0.05).cvar - reached <= 0.1


def test_dynamics_that_change_with_the_step_are_never_pooled():
    model = random_model(0, layers=3)
    data = tw.explore(model, 3, 10**10)
    assert data.per_step
    estimate = tw.plan(tw.empirical_model(data, tw.Rewards.from_columns({"state": [0, 1, 2]}, [0, 1, 2])), 3, 0.5)
    assert estimate.cvar == pytest.approx(
        tw.plan(replace(model, reward=model.outcome_keys[:, 1] * 1.0), 3, 0.5).cvar, abs=1e-3
    )


@pytest.mark.parametrize("wrap", [lambda model: model, Stepper])
def test_resuming_adds_fresh_data(wrap, tmp_path):
    simulator = wrap(full_model(0))
    first = tw.explore(simulator, 4, 500)
    first.save(tmp_path / "data.npz")
    both = tw.explore(simulator, 4, 500, resume=tw.Dataset.load(tmp_path / "data.npz"))
    assert both.transitions == 1000 and len(both.sources) == 2
    assert not np.array_equal(both.counts, 2 * first.counts)
    assert (first + tw.explore(simulator, 4, 100, seed=1)).transitions == 600
    for repeat in (both, tw.explore(simulator, 4, 900)):
        with pytest.raises(tw.TailwiseError, match="same data"):
            first + repeat


def test_data_from_another_problem_cannot_be_resumed():
    with pytest.raises(tw.TailwiseError, match="different problems"):
        tw.explore(tw.grid(), 20, 10, resume=tw.explore(random_model(0), 3, 10, seed=1))
    with pytest.raises(tw.TailwiseError, match="impossible"):
        tw.explore(full_model(0), 3, 10, resume=replace(tw.explore(full_model(1), 3, 1000), origin={}))


def test_a_gymnasium_black_box_finds_its_table():
    env = gymnasium.make("FrozenLake-v1")
    data = tw.explore(tw.GymSimulator(env), 30, 30_000)
    model = tw.from_gymnasium(env)
    plan = tw.plan_from_data(data, tw.Rewards.from_model(model), 1)
    optimum = tw.plan(model, 30, 1).cvar
    assert plan.certified[0] <= optimum - 0.03 <= tw.evaluate(plan.policy, model).mean <= plan.certified[1]


def test_truncation_is_not_an_end():
    data = tw.explore(tw.GymSimulator(gymnasium.make("CliffWalking-v1", max_episode_steps=3)), 10, 300)
    assert data.episodes == 100 and not data.keys[:, 4].any()


def test_tuple_spaces_are_explored_and_continuous_ones_refused():
    data = tw.explore(tw.GymSimulator(gymnasium.make("Blackjack-v1")), 5, 500)
    assert "14,10,0" in data.states and data.actions == ("0", "1")
    with pytest.raises(tw.TailwiseError, match="discrete observation space"):
        tw.GymSimulator(gymnasium.make("CartPole-v1"))


@pytest.mark.parametrize(
    "options", [{"transitions": 0}, {"transitions": 1.5}, {"transitions": 10**19}, {"explorer": "greedy"}, {"seed": -1}]
)
def test_bad_settings_are_refused(options):
    with pytest.raises(tw.TailwiseError):
        tw.explore(random_model(0), 3, **{"transitions": 10, **options})


def test_a_black_box_that_counts_states_from_one_is_refused():
    simulator = Stepper(full_model(0))
    simulator.step = lambda action: (3, True, False)
    with pytest.raises(tw.TailwiseError, match="not a position from 0 to 2"):
        tw.explore(simulator, 3, 100)


def test_focus_certifies_the_grid_from_a_tenth_of_the_data():
    model = tw.grid(1)
    rewards = tw.Rewards.from_model(model)
    data = tw.explore_until_certified(model, 20, rewards, 0.05, 0.1, focus=True, possible=model, seed=3)
    plan = tw.plan_from_data(data, rewards, 0.05, possible=model)
    low, high = plan.certified
    assert data.transitions <= 3e8 and high - low <= 0.1
    assert low <= tw.evaluate(plan.policy, model).cvar(0.05) <= tw.plan(model, 20, 0.05).cvar + 1e-9 <= high


@pytest.mark.parametrize(("wrap", "per_step"), [(Stepper, False), (lambda model: model, True)])
def test_focus_leaves_a_plainly_bad_action_alone(wrap, per_step):
    chances = [0.8, 0.2, *[0.1, 0.9] * 5]
    model = tw.Model.from_outcomes(0, np.repeat(range(6), 2), [1, 2] * 6, chances, [1, 0] * 6, terminal=True)
    rewards = tw.Rewards.from_model(model)
    plain, focused = (
        tw.explore_until_certified(wrap(model), 1, rewards, None, 0.1, objective="mean", focus=on, per_step=per_step)
        for on in (False, True)
    )
    assert focused.transitions < plain.transitions / 2
