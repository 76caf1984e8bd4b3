"""Discrete actions, masks, and objectives and limits other than the mean, against exact answers."""

import dataclasses
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from test_deep_learning import files, stop_after

import tailwise
from tailwise import GymAgent, gym_task, settings_for, train
from tailwise.deep.evaluation import evaluate
from tailwise.deep.methods import METHODS
from tailwise.deep.task import Step, Task
from tailwise.errors import TailwiseError
from tailwise.tasks.gym_spaces import Spaces
from tailwise.tasks.table_env import TableEnv

TINY = {"steps": 480, "environments": 3, "segment": 20, "critic_steps": 1, "validation_episodes": 3, "validations": 2}
LIMIT = [("damage", "cvar:0.75", 3)]


@pytest.fixture(scope="module")
def press():
    """It refuses an action that its mask forbids."""
    model = tailwise.read_problem(Path(__file__).parents[2] / "examples/press.csv")
    return lambda: TableEnv(dataclasses.replace(model, costs={"damage": next(iter(model.costs.values()))}), 6)


class Bet:
    """A coin gives 0 or 2. Then action 0 earns 1, and action 1 earns 3, or with chance 0.3 nothing.

    The observation shows neither. Where there is a cost, tails cost 1, and so does a lost bet.
    """

    costs = 0

    def __init__(self, count):
        self.luck, self.first = np.zeros(count), np.ones(count, bool)

    def reset(self, rows, seeds):
        self.luck[rows], self.first[rows] = seeds / 2**63, True
        return np.zeros((len(rows), 1))

    def step(self, actions):
        first, self.first, bets = self.first, np.zeros_like(self.first), actions[:, 0] == 1
        lost = np.where(first, self.luck < 0.5, bets & (2 * self.luck % 1 < 0.3))
        rewards = np.where(first, 2.0, np.where(bets, 3.0, 1.0)) * ~lost
        return Step(0 * actions, rewards, 1.0 * lost[:, None][:, : self.costs], ~first)


def learned(folder, limits=(), objective="mean"):
    simulator = type("Bet", (Bet,), {"costs": len(limits)})
    task = Task("bet", simulator, 1, 2, 2, limits, 1.0, discrete=True, evaluation_batch=5000, objective=objective)
    sizes = {"steps": 20_000, "environments": 250, "segment": 4, "width": 16, "critic_width": 16, "critic_steps": 8}
    settings = settings_for(task, radius=(0.05, 0.02), validations=3, validation_episodes=2000, **sizes)
    return evaluate(train(task, folder, settings), task, 20_000)


# Always betting has the best mean, and gives 0, 1.8 and 0.3. For the last two, the best policy bets only after tails.
@pytest.mark.parametrize(("objective", "best"), [("worst:10%", 1), ("worst:50%", 2.1), ("chance:3", 0.15)])
def test_an_objective_other_than_the_mean_is_reached(tmp_path, objective, best):
    assert learned(tmp_path, objective=objective).value == pytest.approx(best, rel=0.04)


@pytest.mark.parametrize("limit", [("chance:1", 0.05), ("var:0.95", 1.5), ("entropic:5", 1.1)])
def test_a_limit_that_is_no_spectrum_is_kept_and_used(tmp_path, limit):
    # Never betting earns 2, and always betting breaks each limit. Betting only after heads earns 2.55.
    report = learned(tmp_path, [("loss", *limit)])
    assert report.verdict == "kept"
    assert report.reward > 2.5


@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_with_no_cost_at_all(tmp_path, method):
    task = gym_task("Pendulum-v1", episode_length=5)
    sizes = {name: size for name, size in TINY.items() if name != "critic_steps"} | {"steps": 120, "minibatch": 16}
    policy = train(task, tmp_path, settings_for(task, method=method, **sizes))
    assert policy.weights["network.weights.2"].any()
    assert (policy.safe, evaluate(policy, task, 2).costs) == (True, {})


@pytest.mark.parametrize("method", ["srcpo", "cppo"])
def test_masks_hold_through_resuming_and_acting(press, tmp_path, method):
    task = gym_task(press, LIMIT, objective="worst:25%")
    settings = settings_for(task, method=method, **TINY)
    policy = train(task, tmp_path / "whole", settings)
    with pytest.raises(KeyboardInterrupt):
        train(task, tmp_path / "broken", settings, watch=stop_after(5), checkpoint_seconds=0)
    train(task, tmp_path / "broken", settings)
    assert files(tmp_path / "broken") == files(tmp_path / "whole")

    agent = GymAgent(policy, env := press())
    state, info = env.reset(seed=0)
    with pytest.raises(TailwiseError, match="needs the mask"):
        agent.act(state)
    state, reward, _, _, info = env.step(agent.act(state, info["action_mask"]))
    with pytest.raises(TailwiseError, match="reward so far"):
        agent.observe(info["cost"])
    agent.observe(info["cost"], reward)
    assert agent.act(state, [0, 0, 1]) == 2


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environment_gives_the_same_masks(press, tmp_path, mode):
    tasks = gym_task(press, LIMIT), gym_task(SyncVectorEnv([press] * 4, autoreset_mode=mode), LIMIT)
    first, second = (train(task, tmp_path / str(at), settings_for(task, **TINY)) for at, task in enumerate(tasks))
    assert first.validation == second.validation


@pytest.mark.parametrize(
    "space", [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3], start=[5, 0]), spaces.MultiBinary(2)]
)
def test_every_discrete_action_has_one_number(space):
    env = type("Env", (gymnasium.Env,), {"action_space": space, "observation_space": spaces.Discrete(1)})()
    translator = Spaces(env)
    actions = translator.actions(np.arange(translator.action_size)[:, None])
    assert all(action in space for action in actions)
    assert [translator.flat_action(action)[0] for action in actions] == list(range(translator.action_size))


class Throttle:
    """Ten steps, each earning and costing the action plus 1."""

    def __init__(self, count):
        pass

    def reset(self, rows, seeds):
        return np.zeros((len(rows), 1))

    def step(self, actions):
        return Step(0 * actions, actions[:, 0] + 1, actions + 1, np.zeros(len(actions), bool))


def test_a_chance_limit_is_reached_from_where_every_episode_breaks_it(tmp_path):
    task = Task("throttle", Throttle, 1, 1, 10, [("heat", "chance:6", 0.1)], 1.0)
    sizes = {"steps": 20_000, "environments": 50, "segment": 10, "width": 8, "critic_width": 16, "critic_steps": 8}
    policy = train(
        task, tmp_path, settings_for(task, noise=(0.15, 0.1), validations=2, validation_episodes=100, **sizes)
    )
    assert policy.safe
    assert 4.5 < policy.validation["reward"] <= 6
