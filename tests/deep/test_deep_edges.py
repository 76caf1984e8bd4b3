"""The deep core where the built-in tasks never take it: ends of episodes, extreme units, and odd input."""

import dataclasses
import json

import numpy as np
import pytest
import torch

from tailwise.deep.actor import Actor
from tailwise.deep.critics import Critics
from tailwise.deep.evaluation import evaluate
from tailwise.deep.methods import load_method
from tailwise.deep.policy import DeepPolicy
from tailwise.deep.rollout import Collector
from tailwise.deep.settings import settings_for
from tailwise.deep.task import Step, Task
from tailwise.deep.training import train
from tailwise.errors import TailwiseError
from tailwise.risk import Limit


class Steady:
    """Every step earns 1 and costs 1. At step `at`, the episode is `ending`."""

    def __init__(self, count, ending=None, at=3):
        self.times, self.ending, self.at = np.zeros(count), ending, at

    def reset(self, rows, seeds):
        self.times[rows] = 0
        return self.times[rows, None]

    def step(self, actions):
        self.times += 1
        terminated, truncated = ((self.times == self.at) & (self.ending == end) for end in ("terminated", "truncated"))
        ones = np.ones(len(actions))
        return Step(self.times[:, None].copy(), ones, ones[:, None], terminated, truncated=truncated)


def steady(length=4, ending=None, **changes):
    task = Task("steady", lambda count: Steady(count, ending), 1, 1, length, (Limit("cost", "mean", 50),), 1.0, 0.5)
    return dataclasses.replace(task, **changes)


def learned(task, updates, **changes):
    """A method after some updates, its estimates of the risk along the way, and the last batch."""
    settings, random = settings_for(task, **{"environments": 4, "segment": 12, **changes}), np.random.default_rng(0)
    method, estimates = load_method(settings.method)(task, settings, random), []
    collector = Collector(task, task.simulator(settings.environments), method.actor, method.draw_beta, random)
    collector.warm_up()
    for _ in range(updates):
        batch, episodes = collector.collect(settings.segment)
        method.update(batch, episodes, 0.0)
        estimates.append(float(method.aims.estimates[0]))
    return method, estimates, batch


@pytest.mark.parametrize(
    ("ending", "discount", "reward", "cost"),
    [(None, 1.0, 2, 4), (None, 0.9, 2, 3.439), ("truncated", 1.0, 2, 3), ("terminated", 1.0, 1.75, 3)],
)
def test_costs_stop_at_every_end_and_reward_only_at_a_termination(ending, discount, reward, cost):
    method, estimates, batch = learned(steady(ending=ending, discount=discount), 30, critic_steps=12, critic_rate=0.01)
    values = method.values.read(batch).atoms[:, batch.ages == 0].mean(axis=(1, 2))
    assert values == pytest.approx([reward, cost], rel=0.06)
    assert estimates[-1] == pytest.approx(cost, rel=0.01)


def test_the_risk_does_not_fade_while_no_episode_begins():
    estimates = learned(steady(40), 40, environments=1, segment=5, critic_steps=8, critic_rate=0.01)[1]
    # One episode lasts eight updates. The critic is still a little short of its cost, 40.
    assert all(32 < estimate < 42 for estimate in estimates[-8:])


@pytest.mark.parametrize(("unit", "slope"), [(1e-12, 1), (1.0, 0), (1e22, 1)])
def test_critics_learn_rewards_of_any_size_even_constant_ones(unit, slope):
    task, random, inputs = steady(), np.random.default_rng(0), torch.linspace(-1, 1, 32)[:, None]
    critics = Critics(1, task.limits, settings_for(task, atoms=2, critic_rate=3e-3), random)
    targets = np.zeros((2, 32, 2), np.float32)
    targets[0] = unit * (3 + slope * inputs.numpy())
    for _ in range(16):
        critics.fit(inputs, targets, 16, random)
    np.testing.assert_allclose(critics.sorted_atoms(inputs)[0], targets[0], rtol=0.05)


def test_a_faint_sensor_can_be_amplified():
    task, inputs = steady(), np.float32([[-1e-6], [1e-6]])
    actor = Actor(task, settings_for(task, least_deviation=1e-9, augmented=False), np.random.default_rng(0))
    actor.track(inputs)
    np.testing.assert_allclose(actor.standardise(inputs), [[-1], [1]], rtol=1e-4)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trained from NumPy's numbers, which JSON does not take."""
    task = steady(np.int64(4), most_step_cost=1, limits=(Limit("cost", "mean", np.float32(50), np.int64(2)),))
    folder = tmp_path_factory.mktemp("run")
    train(task, folder, settings_for(task, steps=8, environments=2, segment=4, validation_episodes=2), np.int64(3))
    return folder


def test_a_rate_is_all_costs_over_all_steps(run):
    class Crashing(Steady):
        """The first row crashes at once, at a cost of 1. The second is free for all 4 steps."""

        def step(self, actions):
            return super().step(actions)._replace(costs=np.array([[1.0], [0]]), terminated=np.array([True, False]))

    assert evaluate(DeepPolicy.load(run), steady(simulator=Crashing), 2).costs["cost"].rate == 1 / 5


def test_what_cannot_be_stored_or_run_is_refused(tmp_path):
    with pytest.raises(TailwiseError, match="begin with a letter"):
        steady(limits=[Limit("a\x1b[2J", "mean", 1)])
    with pytest.raises(TailwiseError, match="cannot use the device"):
        train(steady(), tmp_path, settings_for(steady(), device="meta"))


def edited(run, file, edit):
    with np.load(run / "policy.npz") as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes())
    edit(header)
    np.savez(file, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    return file


@pytest.mark.parametrize(
    "edit",
    [
        lambda header: header["task"].update(discount="0.9"),
        lambda header: header["task"].pop("name"),
        lambda header: header["task"].update(name=5),
        lambda header: header["task"].update(arguments=7),
        lambda header: header["task"]["limits"][0].update(name=["cost"]),
        lambda header: header["settings"].update(sensors=[3]),
    ],
)
def test_a_policy_with_a_wrong_header_is_refused(run, tmp_path, edit):
    with pytest.raises(TailwiseError):
        DeepPolicy.load(edited(run, tmp_path / "policy.npz", edit))


def test_only_true_marks_a_policy_as_safe(run, tmp_path):
    assert DeepPolicy.load(run).safe
    with pytest.warns(UserWarning, match="UNSAFE"):
        DeepPolicy.load(edited(run, tmp_path / "policy.npz", lambda header: header.update(safe="no")))
