"""Smoothed estimates borrow only where the data show that borrowing is right."""

import itertools

import numpy as np
import pytest

import tailwise as tw
from tailwise.tabular.certificates.smoothing import smoothed_outcomes


def cash_out(stride):
    """Every action may crash (20), and one may ruin (21), except cashing out at the start, which pays 20 in all."""
    rows = [(0, 0, 1, 1), (1, 0, 1, 1), (0, 1, 2, 0.9), (0, 1, 20, 0.1), (0, 2, 2, 0.9), (0, 2, 21, 0.1)]
    for state, action in itertools.product(range(2, 20), range(3)):
        rows += [(state, action, 2 + (state - 1 + stride * action) % 18, 0.98), (state, action, 20, 0.02)]
    columns = np.array(rows).T
    return tw.Model.from_outcomes(*columns, terminal=columns[2] >= 20)


@pytest.mark.parametrize(("stride", "ruin"), [(0, -100), (0, -10_000), (1, -10_000)])
def test_a_sure_thing_is_not_given_up_for_anothers_catastrophe(stride, ruin):
    rewards = tw.Rewards.from_columns({"next_state": [20, 21]}, [-5, ruin], default=1)
    datasets = (tw.explore(cash_out(stride), 20, 1000, seed=seed) for seed in range(20))
    first_actions = [tw.plan_from_data(data, rewards, 0.1, certify=False).policy.agent().act(0) for data in datasets]
    assert np.count_nonzero(first_actions) <= 1


def test_a_log_keeps_its_usual_action_unless_another_is_shown_better():
    random = np.random.default_rng(0)
    state = random.integers(40, size=6000)
    action = np.where(random.random(6000) < 0.9, 0, random.integers(1, 6, size=6000))
    # The usual action is a little better than the others, but in state 0 action 1 is often tried and far better.
    action[(state == 0) & (random.random(6000) < 0.4)] = 1
    wins = random.random(6000) < np.where((state == 0) & (action == 1), 0.95, 0.5 - 0.05 * (action > 0))
    names = list(map(str, range(6000)))
    columns = {"episode": np.arange(6000), "state": state, "action": action, "next_state": 40 + wins}
    log = tw.Dataset.from_log(names[:42], names[:6], names, terminal=state >= 0, **columns)
    plan = tw.plan_from_data(log, tw.Rewards.from_columns({"next_state": [41]}, [1], 0), 1, certify=False)
    chosen = [plan.policy.agent().act(each) for each in range(40)]
    assert chosen[0] == 1 and np.count_nonzero(chosen) <= 3


def errors(chances, visits):
    """The squared errors of raw and of smoothed estimates of (states, actions, outcomes) chances."""
    counts = np.random.default_rng(1).multinomial(visits, chances)
    seen = np.argwhere(counts)
    keys = np.column_stack((0 * seen[:, 0], seen, 0 * seen[:, 0]))
    keys, estimate = smoothed_outcomes(keys, counts[counts > 0], lambda others: np.ones(len(others), bool))
    smoothed = np.zeros(chances.shape)
    smoothed[tuple(keys[:, 1:4].T)] = estimate
    assert smoothed.sum(axis=2) == pytest.approx(1)
    return [((each - chances) ** 2).sum() for each in (counts / visits, smoothed)]


def test_actions_that_are_alike_share_their_counts():
    random = np.random.default_rng(0)
    usual = random.dirichlet(np.ones(8), 40)
    raw, smoothed = errors(np.array([random.dirichlet(200 * each + 0.01, 10) for each in usual]), 10)
    assert smoothed < raw / 4


def test_probabilities_that_recur_are_learnt():
    raw, smoothed = errors(np.tile(0.03 + 0.88 * np.eye(4), (50, 1, 1)), 20)
    assert smoothed < raw / 4


def test_certain_moves_stay_certain_and_unrelated_ones_are_not_harmed():
    assert errors(np.tile(np.eye(4), (50, 1, 1)), 3) == [0, 0]
    raw, smoothed = errors(np.random.default_rng(0).dirichlet(np.full(6, 0.3), (50, 4)), 20)
    assert smoothed < 1.02 * raw
