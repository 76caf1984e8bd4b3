"""Gymnasium's tables, and what each kind of PROBLEM loads."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.envs.toy_text import FrozenLakeEnv

from tailwise.errors import TailwiseError
from tailwise.tasks.gym_tables import from_gymnasium, has_table, make_env
from tailwise.tasks.problems import default_horizon, load_problem, load_rewards

PRESS = Path(__file__).parents[2] / "examples" / "press.csv"


def assert_steps_are_outcomes(env, steps):
    model = from_gymnasium(env)
    listed = set(zip(*model.outcome_keys[:, 1:].T.tolist(), model.reward.tolist(), strict=True))
    state, _ = env.reset(seed=0)
    for action in np.random.default_rng(0).integers(len(model.actions), size=steps).tolist():
        reached, reward, terminated, truncated, _ = env.step(action)
        assert (state, action, reached, terminated, reward) in listed
        if terminated or truncated:
            reached, _ = env.reset()
            assert model.start[reached] > 0
        state = reached


@pytest.mark.parametrize(
    ("env_id", "env_args"),
    [("FrozenLake8x8-v1", {}), ("CliffWalkingSlippery-v1", {}), ("Taxi-v4", {"is_rainy": True})],
)
def test_toy_text_tables_agree_with_stepping(env_id, env_args):
    assert_steps_are_outcomes(make_env(env_id, env_args), 2000)


class Corridor(gymnasium.Env):
    """A user's own environment, whose states do not count from 0."""

    observation_space, action_space = gymnasium.spaces.Discrete(2, start=5), gymnasium.spaces.Discrete(1)

    def __init__(self, bonus=0):
        self.P, self.bonus = {5: {0: [(1.0, 6, 2.0, True)]}}, bonus

    def reset(self, *, seed=None, options=None):
        return 5, {}

    def step(self, action):
        return 6, 2.0 + self.bonus, True, False, {}


class ShapedLake(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward - 0.01, *rest


def test_a_users_own_table():
    model = from_gymnasium(Corridor(), start=5)
    assert (model.states, model.reward.tolist(), model.terminal.tolist()) == (("5", "6"), [2], [True])
    with pytest.raises(TailwiseError, match="give the start"):
        from_gymnasium(Corridor())


def test_a_table_without_a_start_serves_as_rewards(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Corridor-v0", EnvSpec("Corridor-v0", Corridor))
    assert load_rewards("gym:Corridor-v0").possible_values.tolist() == [2]


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: make_env("Blackjack-v1"), "no table"),
        (lambda: make_env("Taxi-v4", {"fickle_passenger": True}), "fickle"),
        (lambda: gymnasium.wrappers.TransformReward(make_env("FrozenLake-v1"), abs), "TransformReward"),
        (lambda: gymnasium.wrappers.FlattenObservation(make_env("FrozenLake-v1")), "FlattenObservation"),
        (ShapedLake, "replaces the step"),
        (lambda: Corridor(bonus=1), "with reward 3.0"),
    ],
)
def test_tables_that_step_does_not_follow_are_refused(build, reason):
    assert not has_table(build())
    with pytest.raises(TailwiseError, match=reason):
        from_gymnasium(build())


@pytest.mark.parametrize("strategy", ["mean", "terminate"])
def test_icu_sepsis(strategy):
    pytest.importorskip("icu_sepsis")
    assert_steps_are_outcomes(make_env("Sepsis/ICU-Sepsis-v2", {"inadmissible_action_strategy": strategy}), 500)


def test_each_kind_of_problem():
    assert load_problem(PRESS, start="worn").start.tolist() == [0, 1, 0, 0]
    assert load_problem("gym:FrozenLake-v1", start="4", env_args={"is_slippery": False}).start.argmax() == 4
    grid = load_problem("grid:2", start="0,1", env_args={"absorbing": False})
    assert (grid.start.argmax(), set(grid.reward)) == (1, {0, 0.5, 1})
    assert load_problem("hazard-grid").costs
    assert [default_horizon(spec) for spec in ("grid:1", "gym:Taxi-v4", PRESS)] == [20, None, None]


def test_any_problem_serves_as_rewards():
    assert load_rewards("grid:1").possible_values.tolist() == [0, 1]
    assert load_rewards("gym:CliffWalking-v1").possible_values.tolist() == [-100, -1]
    costs = load_problem(PRESS).costs["cost_damage"]
    assert load_rewards(PRESS, column="cost_damage").values.tolist() == costs.tolist()


@pytest.mark.parametrize(
    ("spec", "env_args", "message"),
    [
        ("grid:3", None, "one of grid:1, grid:2"),
        ("grid:1", {"size": 3}, "no argument 'size'. It takes: absorbing"),
        ("grid:1", {"absorbing": "never"}, "true or false, not 'never'"),
        (PRESS, {"size": 3}, "takes no environment arguments"),
        ("gym:FrozenLak-v1", None, "FrozenLake"),
        ("gym:FrozenLake-v1", {"size": 3}, "'size'"),
        ("gym:no_such_module:Env-v0", None, "no_such_module"),
    ],
)
def test_unknown_problems(spec, env_args, message):
    with pytest.raises(TailwiseError, match=message):
        load_problem(spec, env_args=env_args)


class DearLake(gymnasium.RewardWrapper):
    """A wrapper that changes the rewards, and publishes a table that says so."""

    def __init__(self, env):
        super().__init__(env)
        self.P = {
            state: {action: [(p, to, pay - 1, end) for p, to, pay, end in listed] for action, listed in row.items()}
            for state, row in env.unwrapped.P.items()
        }

    def reward(self, reward):
        return reward - 1


def test_a_wrappers_own_table_is_used():
    env = gymnasium.wrappers.RecordEpisodeStatistics(DearLake(make_env("FrozenLake-v1")))
    assert set(from_gymnasium(env).reward) == {-1, 0}
    assert_steps_are_outcomes(env, 200)


def test_a_hidden_state_is_not_sent_to_the_black_box():
    with pytest.raises(TailwiseError, match="Neither a table nor exploration"):
        load_problem("gym:Taxi-v4", env_args={"fickle_passenger": True})
