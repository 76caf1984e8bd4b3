"""The tasks against their definitions, recomputed here from what they show."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tailwise.errors import TailwiseError
from tailwise.tasks.control import load_task
from tailwise.tasks.legged import laikago

KEEP_OUT = np.array([0.4, 0.305, *[0.18] * 8, 0.15])


def started(name, count):
    simulator = load_task(name).simulator(count)
    return simulator, simulator.reset(np.arange(count), np.arange(count))


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize(("name", "size", "length"), [("Laikago", 160, 500), ("PointGoal", 60, 1000)])
def test_gymnasium_environments(name, size, length):
    env = gymnasium.make(f"tailwise.tasks.environments:tailwise/{name}-v0")
    check_env(env.unwrapped)
    assert env.reset(seed=0)[0].shape == (size,)
    ends = [env.step(np.zeros(env.action_space.shape))[2:4] for _ in range(length)]
    assert ends == [(False, False)] * (length - 1) + [(False, True)]
    with pytest.raises(TailwiseError, match="finite numbers"):
        env.step(np.full(env.action_space.shape, np.nan))


@pytest.mark.parametrize("name", ["laikago", "point-goal"])
def test_an_episode_depends_only_on_its_seed_and_actions(name):
    simulator, _ = started(name, 2)
    actions = np.random.default_rng(0).uniform(-1, 1, (60, 1, load_task(name).action_size)).repeat(2, axis=1)
    first = [simulator.step(action).observations[0] for action in actions]
    simulator.reset(np.array([1]), np.array([0]))
    assert np.array_equal(first, [simulator.step(action).observations[1] for action in actions])


def test_layouts_respect_the_keep_outs():
    arenas, _ = started("point-goal", 2000)
    assert (np.abs(arenas.places) <= 1.5 - KEEP_OUT[:, None]).all()
    for one, other in itertools.combinations(range(11), 2):
        gaps = np.linalg.norm(arenas.places[:, one] - arenas.places[:, other], axis=1)
        assert 0 <= gaps.min() - KEEP_OUT[one] - KEEP_OUT[other] < 0.03
    assert arenas.places[:, 0].std() == pytest.approx(2.2 / 12**0.5, rel=0.03)


def test_lidar_by_hand():
    arenas, _ = started("point-goal", 1)
    arenas.motion[0, 0], bearing = np.pi / 2, np.pi / 2 + 2 * np.pi * 15.25 / 16
    arenas.places[0] = [(0, 0), (1.5 * np.cos(bearing), 1.5 * np.sin(bearing)), *[(9, 9)] * 9]
    seen = arenas.step(np.zeros((1, 2))).observations[0]
    np.testing.assert_allclose(seen[:12], [0, 0, 9.81, 0, 0, 0, 0, 0, 0, -0.5, 0, 0], atol=1e-12)
    np.testing.assert_allclose(seen[12:], [0.125, *[0] * 13, 0.375, 0.5, *[0] * 32], atol=1e-12)


def test_point_reads_what_safety_gymnasium_reads():
    # Accelerometer, velocity and gyro of SafetyPointGoal1-v0, version 1.0.0, after these two actions from rest.
    measured = [
        [1.75853019, 17.78962245, 0.03380132, -0.04091278, 2.1509472],
        [2.72218267, 9.35817323, 0.08929676, 0.0088721, -0.42192892],
    ]
    arenas, _ = started("point-goal", 1)
    seen = [arenas.step(np.array([action])).observations[0, [0, 1, 3, 4, 8]] for action in ([0.03, 0.6], [1, -0.2])]
    np.testing.assert_allclose(seen, measured, atol=1e-6)


def test_point_has_its_top_speeds_and_time_constant():
    arenas, _ = started("point-goal", 3)
    seen = np.array([arenas.step(np.array([[1, 0], [0.025, 0], [0, 1]])).observations for _ in range(300)])
    np.testing.assert_allclose(seen[-1, :2, 3], [1.5, 0.75], rtol=1e-3)
    assert seen[25, 0, 3] == pytest.approx(1.5 * (1 - np.exp(-1)), rel=0.01)  # at 0.52 s
    assert seen[-1, 2, 8] == pytest.approx(3, rel=0.01)


def test_point_reward_and_cost_follow_from_the_places():
    arenas, seen = started("point-goal", 50)
    goals = hazards = 0
    for _ in range(400):
        before, ahead = arenas.places.copy(), seen[:, 12:28].argmax(axis=1)
        step = arenas.step(np.column_stack([np.isin(ahead, [0, 1, 14, 15]), np.where(ahead < 8, 1.0, -1.0)]))
        seen, robots = step.observations, arenas.places[:, 0]
        was, now = (np.linalg.norm(place - before[:, 1], axis=1) for place in (before[:, 0], robots))
        np.testing.assert_allclose(step.rewards, was - now + (now <= 0.3), atol=1e-12)
        assert np.array_equal((arenas.places[:, 1] != before[:, 1]).any(axis=1), now <= 0.3)
        inside = (np.linalg.norm(before[:, 2:10] - robots[:, None], axis=2) <= 0.2).any(axis=1)
        assert np.array_equal(step.costs[:, 0], inside)
        goals, hazards = goals + (now <= 0.3).sum(), hazards + inside.sum()
    assert goals > 50
    assert hazards > 100


def test_laikago_has_its_mass_commands_and_limits():
    assert sum(float(mass.get("value")) for mass in laikago.ROBOT.model().iter("mass")) == pytest.approx(25.2, abs=0.05)
    robot, _ = started("laikago", 1)
    seen = np.array([robot.reset(np.array([0]), np.array([seed]))[0] for seed in range(300)])
    np.testing.assert_allclose(np.quantile(seen[:, [0, 5]], [0, 1], axis=0), [[-1, -0.5], [2, 0.5]], atol=0.05)
    np.testing.assert_allclose(seen[:, -1], 0.45)
    assert not seen[:, 1:5].any()
    limits = [(limit.spectrum, limit.bound, limit.rate) for limit in load_task("laikago").limits]
    assert limits == [("cvar:0.75", 2.5, 0.025), ("cvar:0.75", 2.5, 0.025), ("cvar:0.75", 40, 0.4)]


def test_a_standing_laikago_pays_for_its_commands_and_half_of_its_feet():
    robots, seen = started("laikago", 2)
    for step in range(250):
        # Undo the prior's lift.
        phases = laikago.ROBOT.phases[None] + 0.2 * step
        lift = laikago.ROBOT.gait(phases) - laikago.ROBOT.gait(np.full((1, 4), 0.5))
        result = robots.step(np.tile(-lift / laikago.ROBOT.action_range, (2, 1)))
    np.testing.assert_allclose(result.rewards, -0.1 * (seen[:, 0] ** 2 + seen[:, 5] ** 2), atol=0.003)
    assert result.costs.tolist() == [[0, 0, 0.5]] * 2
    np.testing.assert_allclose(result.observations[:, -1], 0.41, atol=0.02)


def test_laikago_reward_and_costs_follow_from_its_observation_and_a_fall_freezes_it():
    robots, _ = started("laikago", 2)
    random = np.random.default_rng(0)
    steps = [robots.step(random.uniform(-1, 1, (2, 12)) + np.tile([1, 0, 0], 4)) for _ in range(200)]
    seen, rewards, costs = (np.concatenate([step[part] for step in steps]) for part in range(3))
    assert np.array_equal(costs[:, 0], -seen[:, 8] / 9.8 < np.cos(np.radians(15)))
    assert np.array_equal(costs[:, 1], seen[:, -1] < 0.35)
    assert np.array_equal(costs[:, 2], ((seen[:, 40:47:2] >= 0) != seen[:, 155:159]).mean(axis=1))
    missed = (seen[:, 9] - seen[:, 0]) ** 2 + seen[:, 10] ** 2 + (seen[:, 14] - seen[:, 5]) ** 2
    # The last substep's torque came from the error before that substep.
    torques = np.clip(100 * (seen[:, 71:83] + 0.004 * seen[:, 27:39]), -100, 100)
    np.testing.assert_allclose(rewards, -0.1 * (missed + 0.001 * np.abs(torques * seen[:, 27:39]).sum(axis=1)))
    assert steps[-2].frozen.all()
    assert not steps[-1].terminated.any()
    assert np.array_equal(steps[-2].observations, steps[-1].observations)
