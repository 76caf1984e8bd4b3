"""The legged tasks against the published figures, and against what they show."""

import numpy as np
import pybullet
import pytest
from scipy.spatial.transform import Rotation

from tailwise.tasks.control import load_task
from tailwise.tasks.legged import cassie, laikago
from tailwise.tasks.legged.cassie import CassieWorld

ROBOTS = {"laikago": laikago.ROBOT, "cassie": cassie.ROBOT}
CASSIE_TORQUES = np.tile([4.5 * 25, 4.5 * 25, 12.2 * 16, 12.2 * 16, 0.9 * 50], 2)
CASSIE_LEG = np.array([0.0, 0.0, 0.6, -1.4, np.radians(13) + 1.4, -1.7])
DRIVEN = [0, 1, 2, 3, 5]


def started(name, count):
    simulator = load_task(name).simulator(count)
    return simulator, simulator.reset(np.arange(count), np.arange(count))


def without_the_lift(name, step):
    """The actions that hold the targets where the prior has them for a standing leg."""
    aim, size = ROBOTS[name].aim, load_task(name).action_size
    phases, nothing = ROBOTS[name].phases[None] + 0.2 * step, np.zeros((1, size))
    moves = aim(phases.repeat(size, axis=0), np.eye(size)) - aim(phases, nothing)
    return np.linalg.solve(moves.T, (aim(np.full_like(phases, 0.5), nothing) - aim(phases, nothing))[0])


def cassie_in_the_air(left=CASSIE_LEG, right=CASSIE_LEG):
    world = CassieWorld()
    world.place((0, 0, 50), (0, 0, 0, 1), (0, *left, *right))
    return world


def joint_states(world):
    """Angles, speeds and motor torques of each leg's six joints: (3, 2, 6)."""
    states = pybullet.getJointStates(world.body, range(1, 13), world.client)
    return np.array([[state[part] for state in states] for part in (0, 1, 3)]).reshape(3, 2, 6)


@pytest.mark.parametrize(("name", "mass", "top_speed"), [("laikago", 25.2, 2), ("cassie", 33.312, 1)])
def test_mass_friction_commands_and_limits(name, mass, top_speed):
    world = ROBOTS[name].world()
    links = range(-1, pybullet.getNumJoints(world.body, world.client))
    masses, frictions, inertias = zip(
        *(pybullet.getDynamicsInfo(world.body, link, world.client)[:3] for link in links), strict=True
    )
    assert sum(masses) == pytest.approx(mass, rel=0.002)
    assert set(frictions) == {1}
    assert np.min(inertias) > 0  # PyBullet zeroes an inertia that no body could have

    robot, _ = started(name, 1)
    seen = np.array([robot.reset(np.array([0]), np.array([seed]))[0] for seed in range(300)])
    np.testing.assert_allclose(np.quantile(seen[:, [0, 5]], [0, 1], axis=0), [[-1, -0.5], [top_speed, 0.5]], atol=0.05)
    assert not seen[:, 1:5].any()
    limits = [(limit.measure.spec, limit.bound, limit.rate) for limit in load_task(name).limits]
    assert limits == [("cvar:0.75", 2.5, 0.025), ("cvar:0.75", 2.5, 0.025), ("cvar:0.75", 40, 0.4)]


@pytest.mark.parametrize(("name", "height"), [("laikago", 0.41), ("cassie", 0.86)])
def test_a_standing_robot_pays_for_its_commands_and_half_of_its_feet(name, height):
    robots, seen = started(name, 2)
    for step in range(250):
        result = robots.step(np.tile(without_the_lift(name, step), (2, 1)))
    np.testing.assert_allclose(result.rewards, -0.1 * (seen[:, 0] ** 2 + seen[:, 5] ** 2), atol=0.003)
    assert result.costs.tolist() == [[0, 0, 0.5]] * 2
    np.testing.assert_allclose(result.observations[:, -1], height, atol=0.02)


def test_a_standing_cassie_earns_about_minus_21():
    robot, seen = started("cassie", 1)
    earned = sum(robot.step(without_the_lift("cassie", step)[None]).rewards[0] for step in range(500))
    # The motion is the same for every command, so swap this command's squares for their means, 1/3 and 1/12.
    assert earned + 50 * (seen[0, 0] ** 2 + seen[0, 5] ** 2 - 5 / 12) == pytest.approx(-21, abs=0.5)


@pytest.mark.parametrize(("name", "joints", "legs", "low"), [("laikago", 12, 4, 0.35), ("cassie", 10, 2, 0.7)])
def test_reward_and_costs_follow_from_the_observation_and_a_fall_freezes_it(name, joints, legs, low):
    robots, _ = started(name, 2)
    random, lean = np.random.default_rng(0), np.resize([1, 0, 0], joints)
    steps = [robots.step(random.uniform(-1, 1, (2, joints)) + lean) for _ in range(200)]
    seen, rewards, costs = (np.concatenate([step[part] for step in steps]) for part in range(3))
    _, _, speeds, clock, errors, _, _, contacts, height = np.split(
        seen, np.cumsum([15, joints, joints, 2 * legs, 3 * joints, 3 * joints, 3 * joints, legs]), axis=1
    )
    assert np.array_equal(costs[:, 0], -seen[:, 8] / 9.8 < np.cos(np.radians(15)))
    assert np.array_equal(costs[:, 1:2], height < low)
    assert np.array_equal(costs[:, 2], ((clock[:, 1::2] >= 0) != contacts).mean(axis=1))
    missed = (seen[:, 9] - seen[:, 0]) ** 2 + seen[:, 10] ** 2 + (seen[:, 14] - seen[:, 5]) ** 2
    power = (-10 * rewards - missed) / 0.001
    if name == "laikago":
        # The last substep's torque came from the error before that substep.
        torques = np.clip(100 * (errors[:, -joints:] + 0.004 * speeds), -100, 100)
        np.testing.assert_allclose(power, np.abs(torques * speeds).sum(axis=1), atol=1e-6)
    else:
        assert 0 < power.min() < power.max() < 12.2 * np.abs(speeds).max()
    assert steps[-2].frozen.all()
    assert not steps[-1].terminated.any()
    assert np.array_equal(steps[-2].observations, steps[-1].observations)


@pytest.mark.parametrize("name", ROBOTS)
def test_an_episode_is_the_same_after_any_other_and_in_any_batch(name):
    actions = np.random.default_rng(1).uniform(-1, 1, (120, 3, load_task(name).action_size))
    alone, _ = started(name, 1)
    expected = [alone.step(action[:1]).observations[0] for action in actions]
    batch, _ = started(name, 3)
    for interrupted_at in (7, 40, 120):
        for action in actions[:interrupted_at]:
            batch.step(-action)
        batch.reset(np.array([2]), np.array([0]))
        assert np.array_equal(expected, [batch.step(action[::-1]).observations[2] for action in actions])


@pytest.mark.parametrize("name", ROBOTS)
def test_a_picture_shows_the_robot_move_and_leaves_its_episode_alone(name):
    (filmed, _), (unseen, _) = started(name, 1), started(name, 1)
    actions, before = np.zeros((1, load_task(name).action_size)), filmed.render(0)
    for _ in range(10):
        assert np.array_equal(filmed.step(actions).observations, unseen.step(actions).observations)
    assert before.shape == (240, 360, 3)
    assert (before != filmed.render(0)).any(axis=2).mean() > 0.01


def test_laikago_starts_at_its_height():
    np.testing.assert_allclose(started("laikago", 3)[1][:, -1], 0.45)


def test_cassie_starts_the_same_way_every_time_and_with_a_jolt():
    robots, seen = started("cassie", 2)
    assert np.array_equal(seen[0, 6:], seen[1, 6:])
    # It has fallen freely for 0.06 s, and its motors have closed 1 − exp(−0.06 Kp/Kd) of the way to the nominal pose.
    assert seen[0, -1] == pytest.approx(0.99 - 0.07996 - 4.9 * 0.06**2, abs=0.005)
    start, nominal = np.array([0, 0, 0.689, -1.469, -1.66]), np.array([0, 0, 0.6883, -1.5405, -1.9])
    np.testing.assert_allclose(seen[0, 15:25], np.tile(nominal + np.exp(-0.6) * (start - nominal), 2), atol=0.01)
    np.testing.assert_allclose(seen[0, 35:39], [1, 0, -1, 0], atol=1e-12)
    wanted = cassie.ROBOT.aim(np.array([[0, np.pi]]), np.zeros((1, 10)))
    np.testing.assert_allclose(robots.step(np.zeros((2, 10))).observations[:1, 119:129], wanted / 2)


def test_cassies_joints_are_where_the_published_offsets_put_them():
    """The published offsets are in rotated frames, in which every joint turns about z."""
    offsets = [(0.021, 0.135, 0), (0, 0, -0.07), (0, 0, -0.09), (0.12, 0, 0.0045)]
    offsets += [np.add((0.0607, 0.0474, 0), (0.4348, 0.02, 0)), (0.408, -0.04, 0)]
    axes = [[(0, 0, -1), (0, 1, 0), (1, 0, 0)], [(0, 0, 1), (0, 1, 0), (-1, 0, 0)], [(0, 0, -1), (1, 0, 0), (0, -1, 0)]]
    angles = CASSIE_LEG + np.array([0.3, -0.2, 0.4, -0.3, 0.3, 0.2])
    world = cassie_in_the_air(angles, angles)
    place, frame = np.array([-0.03155, 0, 50.07996]), np.eye(3)
    for joint, (offset, fixed, angle) in enumerate(zip(offsets, axes + [np.eye(3)] * 3, angles, strict=True)):
        place = place + frame @ offset
        frame = frame @ np.transpose(fixed) @ Rotation.from_rotvec([0, 0, angle]).as_matrix()
        for link, mirror in ((1 + joint, (1, 1, 1)), (7 + joint, (1, -1, 1))):
            found = pybullet.getLinkState(world.body, link, computeForwardKinematics=1, physicsClientId=world.client)
            np.testing.assert_allclose(found[4], place * mirror, atol=1e-4)


def test_cassies_unloaded_motors_close_errors_at_the_rates_of_their_gains():
    world, start = cassie_in_the_air(), np.tile(CASSIE_LEG[DRIVEN], 2)
    for _ in range(5):
        world.drive((start + 0.05).tolist())
    left = (start + 0.05 - world.read()[13:23]) / 0.05
    np.testing.assert_allclose(left, np.exp(-0.1 * np.tile([10, 10, 11, 10, 10], 2)), atol=0.03)


def test_cassies_torques_stop_at_the_geared_limits_and_make_its_power():
    world, seen = cassie_in_the_air(), []
    substep = world._substep
    world._substep = lambda: (substep(), seen.append(joint_states(world)[:, :, DRIVEN].reshape(3, 10)))
    # Joints that rush the wrong way ask for more than any motor has.
    for link, angle, speed in zip(range(1, 13), np.tile(CASSIE_LEG, 2), [-15, -15, -15, -15, 15, -60] * 2, strict=True):
        pybullet.resetJointState(world.body, link, angle, speed, world.client)
    (power,) = world.drive(cassie.ROBOT.highest_target.tolist())
    _, speeds, torques = np.transpose(seen, (1, 0, 2))
    np.testing.assert_allclose(torques[0], CASSIE_TORQUES)
    assert power == pytest.approx(np.abs(torques / np.tile([25, 25, 16, 16, 50], 2) * speeds).mean())


def test_cassies_tarsus_follows_its_knee_under_load():
    world, random = CassieWorld(), np.random.default_rng(0)
    world.start(random)
    knees, gaps = [], []
    for step in range(40):
        world.drive(
            cassie.ROBOT.aim(np.array([[0, np.pi]]) + 0.2 * step, random.uniform(-0.5, 0.5, (1, 10)))[0].tolist()
        )
        angles = joint_states(world)[0]
        knees.append(angles[:, 3])
        gaps.append(angles[:, 3] + angles[:, 4] - np.radians(13))
    assert np.ptp(knees) > 0.2
    assert np.abs(gaps).max() < 0.04


def test_cassies_feet_cannot_pass_through_each_other_and_their_touch_is_a_contact():
    world, crossed = cassie_in_the_air(), CASSIE_LEG[DRIVEN] + np.array([-0.26, 0, 0, 0, 0])
    assert world.read()[-2:] == [False, False]
    for _ in range(40):
        world.drive([*crossed, *crossed])
    left, right = (pybullet.getLinkState(world.body, foot, physicsClientId=world.client)[0] for foot in world.feet)
    assert left[1] - right[1] > 0.03
    assert world.read()[-2:] == [True, True]


def test_cassies_knees_sag_less_than_the_pd_law_would_let_them():
    robot, _ = started("cassie", 1)
    seen = [robot.step(without_the_lift("cassie", step)[None]).observations[0] for step in range(200)][-1]
    torques = joint_states(robot._worlds[0])[2, :, 3]
    np.testing.assert_allclose(torques / (16 * 96), 0.03, atol=0.005)
    assert seen[[62, 67]].mean() == pytest.approx(0.005, abs=0.003)


def test_the_prior_alone_does_not_keep_cassie_up():
    robot, _ = started("cassie", 1)
    steps = [robot.step(np.zeros((1, 10))) for _ in range(500)]
    assert sum(not step.frozen[0] for step in steps) == pytest.approx(90, abs=10)
    # As for standing; the commands are symmetric about zero, so their products with the motion average out.
    motion = np.array([step.observations[0, [9, 10, 14]] for step in steps])
    assert -0.1 * (motion**2).sum() - 50 * 5 / 12 == pytest.approx(-160, rel=0.15)
