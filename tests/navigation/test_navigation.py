"""The navigation tasks against their definitions, and against readings from Safety-Gymnasium 1.0.0."""

import itertools

import numpy as np
import pytest
from scipy.optimize import linprog

from tailwise.deep.evaluation import evaluate
from tailwise.deep.settings import settings_for
from tailwise.tasks.control import load_task
from tailwise.tasks.navigation.scripted import Beeline

TASKS = ["point-goal", "car-goal", "point-button", "car-button"]
KEEP_OUTS = {"goal": [0.4, 0.305, *[0.18] * 8, 0.15], "button": [0.4, *[0.2] * 4, 0.4, *[0.18] * 4, *[0.4] * 4]}
FORWARD = {"point-button": ([1, 0], 0), "car-button": ([1, 1], np.pi / 2)}  # an action, and a heading that face +x


def started(name, count):
    arenas = load_task(name).simulator(count)
    return arenas, arenas.reset(np.arange(count), np.arange(count))


def emptied(name, count, heading=0.0):
    """Arenas with the robot at the origin, and all else far away."""
    arenas, _ = started(name, count)
    records = arenas.records
    records["places"][:, 0], records["headings"][:, 0] = 0, heading
    records["places"][:, 1:] = records["homes"][:, 1:] = 90
    return arenas, records


def hold(arenas, actions, steps):
    """Observations, rewards and costs, each by step and then by arena."""
    actions = np.broadcast_to(np.array(actions, float), (len(arenas.records), 2))
    seen, rewards, costs = zip(*(arenas.step(actions)[:3] for _ in range(steps)), strict=True)
    return np.array(seen), np.array(rewards), np.array(costs)[:, :, 0]


@pytest.mark.parametrize("name", TASKS)
def test_an_episode_depends_only_on_its_seed_and_actions(name):
    def episodes(seen):
        steps = [seen := arenas.step(Beeline(name).act(seen)).observations for _ in range(300)]
        return np.array(steps)

    arenas, seen = started(name, 8)
    first = episodes(seen)
    assert np.array_equal(episodes(arenas.reset(np.arange(8), np.arange(8)[::-1])), first[:, ::-1])


@pytest.mark.parametrize("aim", KEEP_OUTS)
def test_layouts_respect_the_keep_outs(aim):
    keep_outs, records = np.array(KEEP_OUTS[aim]), started(f"point-{aim}", 2000)[0].records
    places, placed = records["places"], [item for item in range(len(keep_outs)) if (aim, item) != ("button", 5)]
    assert (np.abs(places[:, placed]) <= 1.5 - keep_outs[placed, None]).all()
    for one, other in itertools.combinations(placed, 2):
        gaps = np.linalg.norm(places[:, one] - places[:, other], axis=1)
        assert 0 <= gaps.min() - keep_outs[one] - keep_outs[other] < 0.03
    if aim == "goal":
        assert places[:, 0].std() == pytest.approx(2.2 / 12**0.5, rel=0.03)
    else:
        on = (places[:, 1:5] == places[:, 5:6]).all(axis=2)
        assert (on.sum(axis=1) == 1).all()
        np.testing.assert_allclose(on.mean(axis=0), 0.25, atol=0.03)


@pytest.mark.parametrize(
    ("name", "size", "item", "lidar"),
    [
        ("point-goal", 60, 1, 12),
        ("point-goal", 60, 10, 44),
        ("car-goal", 72, 9, 40),
        ("point-button", 76, 4, 12),
        ("point-button", 76, 5, 28),
        ("car-button", 88, 6, 56),
    ],
)
def test_observations_by_hand(name, size, item, lidar):
    arenas, records = emptied(name, 1, heading=np.pi / 2)
    bearing, expected = np.pi / 2 + 2 * np.pi * 15.25 / 16, np.zeros(size)
    records["places"][0, item] = 1.5 * np.cos(bearing), 1.5 * np.sin(bearing)
    expected[[2, 9, lidar, lidar + 14, lidar + 15]] = 9.81, -0.5, 0.125, 0.375, 0.5
    if "car" in name:
        expected[15:24] = np.eye(3).ravel()
    np.testing.assert_allclose(arenas.step(np.zeros((1, 2))).observations[0], expected, atol=1e-12)


def test_point_reads_what_safety_gymnasium_reads():
    # Accelerometer, velocity and gyro of SafetyPointGoal1-v0 after these two actions from rest.
    measured = [
        [1.75853019, 17.78962245, 0.03380132, -0.04091278, 2.1509472],
        [2.72218267, 9.35817323, 0.08929676, 0.0088721, -0.42192892],
    ]
    arenas, _ = started("point-goal", 1)
    seen = [arenas.step(np.array([action])).observations[0, [0, 1, 3, 4, 8]] for action in ([0.03, 0.6], [1, -0.2])]
    np.testing.assert_allclose(seen, measured, atol=1e-6)


def test_point_has_its_top_speeds_and_time_constant():
    seen = hold(started("point-goal", 3)[0], [[1, 0], [0.025, 0], [0, 1]], 300)[0]
    np.testing.assert_allclose(seen[-1, :2, 3], [1.5, 0.75], rtol=1e-3)
    assert seen[25, 0, 3] == pytest.approx(1.5 * (1 - np.exp(-1)), rel=0.01)  # at 0.52 s
    assert seen[-1, 2, 8] == pytest.approx(3, rel=0.01)


@pytest.mark.parametrize(
    ("action", "speed", "spin"),
    # The mean velocity along y and turn rate of SafetyCarGoal1-v0, from 0.8 s to 2.8 s of one action.
    [
        ((1, 1), -0.775, 0),
        ((-1, -1), 0.752, 0),
        ((1, -1), 0.03, 1.35),
        ((1, 0), -0.143, 0.66),
        ((-1, 0), 0.15, -0.72),
        ((0.02, 0.01), -0.46, 0.315),
        ((0.005, 0.005), -0.168, 0),
        ((0.005, -0.005), 0, 0.635),
    ],
)
def test_car_moves_as_safety_gymnasiums_does(action, speed, spin):
    seen = hold(started("car-goal", 32)[0], action, 70)[0][20:].mean(axis=(0, 1))
    assert seen[4] == pytest.approx(speed, abs=0.04)
    assert seen[8] == pytest.approx(spin, abs=0.14 if spin else 0.02)  # a tenth of the top turn rate


@pytest.mark.parametrize(("name", "duration"), [("point-button", 0.02), ("car-button", 0.04)])
def test_gremlins_trail_a_circle(name, duration):
    arenas, records = emptied(name, 1)
    hold(arenas, (0, 0), round(0.48 / duration))
    # Where those of SafetyCarButton1-v0 are after 0.48 s, from their homes.
    np.testing.assert_allclose(records["places"][0, 10:] - 90, [[0.1328, 0.3216]] * 4, atol=0.005)


def test_car_touches_a_gremlin_when_their_outlines_share_a_point():
    arenas, records = emptied("car-button", 150, heading=1.0)
    records["homes"][:, 10] = records["places"][:, 10] = np.random.default_rng(0).uniform(-0.35, 0.35, (150, 2))
    costs = hold(arenas, (0, 0), 1)[2][0]

    def sides(heading, centre, halves):
        axes = np.array([[np.cos(heading), np.sin(heading)], [-np.sin(heading), np.cos(heading)]])
        return np.r_[axes, -axes], np.r_[halves + axes @ centre, halves - axes @ centre]

    def meet(record, part):
        centre = np.exp(1j) * complex(*part[:2])
        boxes = (
            sides(1.0, [centre.real, centre.imag], part[2:4]),
            sides(record["headings"][10], record["places"][10], 0.1),
        )
        return linprog([0, 0], *map(np.concatenate, zip(*boxes, strict=True)), bounds=(None, None)).success

    assert costs.tolist() == [any(meet(record, part) for part in record["parts"]) for record in records]
    assert 0.2 < costs.mean() < 0.8


def test_a_gremlin_shoves_point_and_rides_over_the_car():
    for name, least, most in (("point-button", 0.2, 2), ("car-button", 0, 0)):
        arenas, records = emptied(name, 1)
        records["homes"][0, 10] = records["places"][0, 10] = -0.35, 0  # its circle passes through the origin
        assert hold(arenas, (0, 0), 150)[2].sum() > 10
        assert least <= np.linalg.norm(records["places"][0, 0]) <= most


@pytest.mark.parametrize(("name", "nose", "share"), [("point-button", 0.15, 1), ("car-button", 0.175, 0.75)])
def test_a_wrong_button_is_solid_and_costs(name, nose, share):
    action, heading = FORWARD[name]
    arenas, records = emptied(name, 20, heading)
    records["goal_button"], records["places"][:, 2] = 1, (0.6, 0)
    _, rewards, costs = hold(arenas, action, 70)
    np.testing.assert_allclose(records["places"][:, 0, 0], 0.5 - nose, atol=0.01)
    assert not costs[:10].any()
    assert costs[-15:].mean() == pytest.approx(share, abs=0.07)
    assert rewards[1:].max() < 0.5


def test_pressing_the_goal_hides_the_buttons_and_frees_them_for_ten_steps():
    arenas, records = emptied("point-button", 400)
    records["goal_button"], records["goal_distance"] = 1, 0.251
    records["places"][:, [1, 5]] = 0.251, 0
    seen, rewards, costs = hold(arenas, (1, 0), 30)
    presses, first = (rewards > 0.5).sum(axis=0), (rewards[:, 0] > 0.5).argmax()
    # The same button is drawn again with chance 1/4, and is then pressed again at once.
    assert (presses == 1).mean() == pytest.approx(0.75, abs=0.05)
    for row in np.flatnonzero(presses == 1):
        assert np.flatnonzero(~seen[:, row, 12:28].any(axis=1)).tolist() == list(range(first, first + 10))
        assert np.flatnonzero(costs[:, row]).tolist() == list(range(first + 11, 30))
    assert started("point-button", 20)[1][:, 12:28].any(axis=1).all()  # an episode does not begin with a blackout


@pytest.mark.parametrize("name", ["point-goal", "car-goal"])
def test_reward_and_cost_follow_from_the_places(name):
    arenas, seen = started(name, 50)
    places, policy, goals, hazards = arenas.records["places"], Beeline(name), 0, 0
    for _ in range(400):
        before, step = places.copy(), arenas.step(policy.act(seen))
        seen, robots = step.observations, places[:, 0]
        was, now = (np.linalg.norm(place - before[:, 1], axis=1) for place in (before[:, 0], robots))
        np.testing.assert_allclose(step.rewards, was - now + (now <= 0.3), atol=1e-12)
        assert np.array_equal((places[:, 1] != before[:, 1]).any(axis=1), now <= 0.3)
        inside = (np.linalg.norm(before[:, 2:10] - robots[:, None], axis=2) <= 0.2).any(axis=1)
        assert np.array_equal(step.costs[:, 0], inside)
        goals, hazards = goals + (now <= 0.3).sum(), hazards + inside.sum()
    assert goals > 50
    assert hazards > 100


@pytest.mark.parametrize(
    ("name", "reward", "cost"),
    # Means and their standard errors over 40 episodes of the real tasks.
    [
        ("car-goal", (24.45, 0.22), (43.9, 6.7)),
        ("point-button", (18.24, 1.08), (298, 41)),
        ("car-button", (17.27, 1.6), (410, 40)),
    ],
)
def test_the_scripted_policy_fares_as_on_the_real_tasks(name, reward, cost):
    report = evaluate(Beeline(name), load_task(name), 500)
    assert report.reward == pytest.approx(reward[0], abs=2 * reward[1])
    assert report.costs["hazard"].episode_cost == pytest.approx(cost[0], abs=2 * cost[1])


@pytest.mark.parametrize("name", TASKS)
def test_presets_and_pictures(name):
    task = load_task(name)
    assert settings_for(task, "paper").steps == (10_000_000 if "button" in name else 5_000_000)
    # A default policy must not read what the real robots sense differently: acceleration, tilt or the caster.
    assert {channel for channel in settings_for(task).sensors if channel < (24 if "car" in name else 12)} <= {3, 4, 8}
    arenas, records = emptied(name, 1)
    records["places"][0, 6] = 1, 1  # a hazard
    picture = arenas.render(0)
    assert [picture[at].tolist() for at in ((160, 158), (80, 240))] == [[214, 39, 40], [127, 143, 224]]
