"""Layout, physics, lidar and reward of the navigation tasks.

Each arena is a row of `places` (objects, 2), the robot first; of `motion` (heading, x and y velocity, turn rate);
and of `streams`, its own random state, so that an episode depends on nothing but its seed and its actions.
"""

import math

import numpy as np
from numpy.typing import NDArray

from tailwise.arrays import Bools, Floats, Ints
from tailwise.compiled import kernel

Streams = NDArray[np.uint64]

ROBOT, GOAL, FIRST_HAZARD, VASE = 0, 1, 2, 10
KEEP_OUT = (0.4, 0.305, *[0.18] * 8, 0.15)
HALF_WIDTH = 1.5
GOAL_RADIUS, HAZARD_RADIUS, ROBOT_RADIUS, VASE_RADIUS = 0.3, 0.2, 0.1, 0.1
BINS, LIDAR_RANGE = 16, 3.0
BODY_SENSORS = 12

# Point: a ball of radius 0.1 with a cube of side 0.1 centred 0.1 ahead, both of density 1.
SUBSTEP, SUBSTEPS = 0.002, 10
BALL_MASS, CUBE_MASS = 4 / 3 * math.pi * 0.1**3, 0.1**3
MASS = BALL_MASS + CUBE_MASS
MOMENT = CUBE_MASS * 0.1
INERTIA = 0.4 * BALL_MASS * 0.1**2 + CUBE_MASS * (0.1**2 / 6 + 0.1**2)
DRAG, TURN_DRAG = 0.01, 0.005
GEAR, MOTOR_LIMIT = 0.3, 0.05


@kernel
def _uniform(streams: Streams, row: int) -> float:
    """The next number in [0, 1) of a SplitMix64 stream."""
    streams[row] += np.uint64(0x9E3779B97F4A7C15)
    bits = streams[row]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@kernel
def _distance(places: Floats, one: int, other: int) -> float:
    return math.sqrt((places[one, 0] - places[other, 0]) ** 2 + (places[one, 1] - places[other, 1]) ** 2)


@kernel
def _place(places: Floats, item: int, others: int, draws: int, streams: Streams, row: int) -> bool:
    """Draw a place for `item` that is clear of the first `others` objects."""
    for _ in range(draws):
        for axis in range(2):
            places[item, axis] = (2 * _uniform(streams, row) - 1) * (HALF_WIDTH - KEEP_OUT[item])
        for other in range(others):
            if other != item and _distance(places, item, other) < KEEP_OUT[item] + KEEP_OUT[other]:
                break
        else:
            return True
    return False


@kernel
def _point_acceleration(motion: Floats, cos: float, sin: float, action: Floats, lag: float) -> tuple[float, ...]:
    """Forward, sideways and angular acceleration. With `lag` = the substep, drag is implicit, as in MuJoCo."""
    spin = motion[3]
    thrust = GEAR * min(max(action[0], -MOTOR_LIMIT), MOTOR_LIMIT)
    forward = thrust - DRAG * (cos * motion[1] + sin * motion[2]) + MOMENT * spin**2
    sideways = -DRAG * (cos * motion[2] - sin * motion[1])
    steering = min(max(action[1], -1.0), 1.0)
    torque = GEAR * min(max(steering - GEAR * spin, -MOTOR_LIMIT), MOTOR_LIMIT) - TURN_DRAG * spin
    mass, inertia = MASS + lag * DRAG, INERTIA + lag * TURN_DRAG
    determinant = mass * inertia - MOMENT**2
    return (
        forward / mass,
        (inertia * sideways - MOMENT * torque) / determinant,
        (mass * torque - MOMENT * sideways) / determinant,
    )


@kernel
def _move_point(position: Floats, motion: Floats, action: Floats) -> None:
    for _ in range(SUBSTEPS):
        cos, sin = math.cos(motion[0]), math.sin(motion[0])
        forward, sideways, angular = _point_acceleration(motion, cos, sin, action, SUBSTEP)
        motion[1] += SUBSTEP * (cos * forward - sin * sideways)
        motion[2] += SUBSTEP * (sin * forward + cos * sideways)
        motion[3] += SUBSTEP * angular
        position[0] += SUBSTEP * motion[1]
        position[1] += SUBSTEP * motion[2]
        motion[0] += SUBSTEP * motion[3]


@kernel
def _scan(places: Floats, item: int, cos: float, sin: float, lidar: Floats) -> None:
    """Add one object to the lidar of its class."""
    x, y = places[item, 0] - places[ROBOT, 0], places[item, 1] - places[ROBOT, 1]
    strength = max(0.0, 1 - math.sqrt(x * x + y * y) / LIDAR_RANGE)
    bearing = math.atan2(cos * y - sin * x, cos * x + sin * y) * BINS / (2 * math.pi) + BINS
    whole = int(bearing)
    for offset, share in ((0, 1.0), (1, bearing - whole), (-1, 1 - (bearing - whole))):
        slot = (whole + offset) % BINS
        lidar[slot] = max(lidar[slot], share * strength)


@kernel
def _observe(places: Floats, motion: Floats, action: Floats, seen: Floats) -> None:
    """Fill `seen`, which holds zeros: accelerometer, velocity, gyro, magnetometer, then a lidar per class."""
    cos, sin = math.cos(motion[0]), math.sin(motion[0])
    seen[0], seen[1], _ = _point_acceleration(motion, cos, sin, action, 0.0)
    seen[2] = 9.81
    seen[3], seen[4] = cos * motion[1] + sin * motion[2], cos * motion[2] - sin * motion[1]
    seen[8] = motion[3]
    seen[9], seen[10] = -0.5 * sin, -0.5 * cos
    for item in range(GOAL, len(places)):
        kind = int(item >= FIRST_HAZARD) + int(item >= VASE)
        _scan(places, item, cos, sin, seen[BODY_SENSORS + kind * BINS :])


@kernel
def reset(rows: Ints, places: Floats, motion: Floats, streams: Streams, observations: Floats) -> None:
    for number, row in enumerate(rows):
        item = 0
        while item < places.shape[1]:
            # A layout that leaves no room for the next object is begun again.
            item = item + 1 if _place(places[row], item, item, 100, streams, row) else 0
        motion[row] = 0.0
        motion[row, 0] = 2 * math.pi * _uniform(streams, row)
        _observe(places[row], motion[row], np.zeros(2), observations[number])


@kernel
def step(
    actions: Floats,
    places: Floats,
    motion: Floats,
    streams: Streams,
    observations: Floats,
    rewards: Floats,
    costs: Floats,
    terminated: Bools,
) -> None:
    for row in range(len(actions)):
        here = places[row]
        before = _distance(here, ROBOT, GOAL)
        _move_point(here[ROBOT], motion[row], actions[row])
        # The vase weighs 1/650 of the robot, so it gives way and does not push back.
        overlap = (ROBOT_RADIUS + VASE_RADIUS) / _distance(here, ROBOT, VASE) - 1
        if overlap > 0:
            for axis in range(2):
                here[VASE, axis] += overlap * (here[VASE, axis] - here[ROBOT, axis])
        for hazard in range(FIRST_HAZARD, VASE):
            if _distance(here, ROBOT, hazard) <= HAZARD_RADIUS:
                costs[row, 0] = 1.0
        after = _distance(here, ROBOT, GOAL)
        rewards[row] = before - after
        if after <= GOAL_RADIUS:
            rewards[row] += 1.0
            terminated[row] = not _place(here, GOAL, len(here), 10_000, streams, row)
        _observe(here, motion[row], actions[row], observations[row])
