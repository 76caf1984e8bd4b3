"""The walking task of Kim et al. (2024): follow a speed and a turn rate, level, high enough and in time."""

from functools import cached_property, partial

import numpy as np
from PIL import Image as Pictures
from PIL import ImageDraw
from scipy.spatial.transform import Rotation

from tailwise.arrays import Floats, Ints
from tailwise.deep.task import Image, Shot, Step, Task, paper_limit
from tailwise.tasks.legged.robot import Robot
from tailwise.tasks.legged.world import CONTROL_STEP, GRAVITY, World

_CLOCK_SPEED = 10.0
_MAX_TURN = 0.5
_MAX_TILT = np.radians(15)
_HISTORY = 3


class Walking:
    """A batch of robots. A fallen one freezes, and repeats its last observation, reward and costs."""

    def __init__(self, robot: Robot, count: int) -> None:
        self._robot = robot
        self._worlds = [robot.world() for _ in range(count)]
        joints, legs = len(robot.world.joints), len(robot.world.feet)
        self._readings = np.zeros((count, 13 + 2 * joints + legs))
        self._position, self._orientation, self._velocity, self._spin, self._angles, self._speeds, self._contacts = (
            np.split(self._readings, np.cumsum([3, 4, 3, 3, joints, joints]), axis=1)
        )
        self._orientation[:, 3] = 1.0
        self._commands = np.zeros((count, 6))
        self._phases = np.zeros((count, legs))
        self._targets = np.zeros((count, joints))
        self._powers = np.zeros((count, joints))
        self._history = np.zeros((count, 3, _HISTORY, joints))  # tracking errors, joint speeds, targets
        self._fallen = np.zeros(count, np.bool_)

    def reset(self, rows: Ints, seeds: Ints) -> Floats:
        robot = self._robot
        for row, seed in zip(rows, seeds, strict=True):
            random = np.random.default_rng(seed)
            self._commands[row, 0] = random.uniform(*robot.forward_speeds)
            self._commands[row, 5] = random.uniform(-_MAX_TURN, _MAX_TURN)
            self._worlds[row].start(random)
            self._readings[row] = self._worlds[row].read()
        self._phases[rows] = robot.phases
        # The smoothed targets start at zero, not at the nominal pose, so every episode begins with a jolt.
        self._targets[rows] = self._powers[rows] = self._history[rows] = 0.0
        self._fallen[rows] = False
        return self._assess().observations[rows]

    def step(self, actions: Floats) -> Step:
        robot, moving = self._robot, np.flatnonzero(~self._fallen)
        wanted = np.clip(robot.aim(self._phases, np.clip(actions, -1, 1)), robot.lowest_target, robot.highest_target)
        self._targets[moving] = (robot.smoothing * self._targets + (1 - robot.smoothing) * wanted)[moving]
        targets = (self._targets - robot.zero_angles).tolist()
        for row in moving.tolist():
            self._powers[row] = self._worlds[row].drive(targets[row])
            self._readings[row] = self._worlds[row].read()
        self._phases[moving] += _CLOCK_SPEED * CONTROL_STEP
        latest = np.stack([self._targets - self._angles - robot.zero_angles, self._speeds, self._targets], axis=1)
        self._history[moving] = np.concatenate([self._history[:, :, 1:], latest[:, :, None]], axis=2)[moving]
        return self._assess()

    def render(self, row: int) -> Image:
        picture = Pictures.fromarray(self._studio.photograph(self._worlds[row], float(self._frames()[1][row])))
        speed, turn = self._commands[row, [0, 5]]
        ImageDraw.Draw(picture).text((6, 4), f"command: {speed:+.2f} m/s, {turn:+.2f} rad/s", "black")
        return np.array(picture)

    @cached_property
    def _studio(self) -> World:
        return self._robot.world(visible=True)

    def _frames(self) -> tuple[Floats, Floats]:
        """Each base's own vertical axis, and its heading."""
        turn = Rotation.from_quat(self._orientation).as_matrix()
        return turn[:, :, 2], np.arctan2(-turn[:, 0, 1], turn[:, 0, 0])

    def _assess(self) -> Step:
        robot, count = self._robot, len(self._worlds)
        up, heading = self._frames()
        cos, sin = np.cos(heading), np.sin(heading)
        x, y, z = np.transpose([-GRAVITY * up, self._velocity, self._spin], (2, 0, 1))
        gravity, velocity, spin = np.stack([cos * x + sin * y, cos * y - sin * x, z], axis=2)
        height = self._position[:, 2] - robot.base_drop * up[:, 2]
        clock = np.stack([np.cos(self._phases), np.sin(self._phases)], axis=2)
        parts = [self._commands, gravity, velocity, spin, self._angles + robot.zero_angles, self._speeds, clock]
        observations = np.hstack([part.reshape(count, -1) for part in (*parts, self._history, self._contacts, height)])

        missed = ((velocity - self._commands[:, :3])[:, :2] ** 2).sum(axis=1) + (spin[:, 2] - self._commands[:, 5]) ** 2
        power = np.abs(self._powers).sum(axis=1)
        out_of_time = ((clock[:, :, 1] < 0) == (self._contacts > 0)).mean(axis=1)
        costs = np.stack([up[:, 2] < np.cos(_MAX_TILT), height < robot.min_height, out_of_time], axis=1)
        self._fallen = up[:, 2] <= 0
        return Step(
            observations, -0.1 * (missed + 0.001 * power), costs, np.zeros(count, np.bool_), self._fallen.copy()
        )


def walking_task(name: str, robot: Robot) -> Task:
    joints, legs = len(robot.world.joints), len(robot.world.feet)
    return Task(
        name,
        partial(Walking, robot),
        observation_size=16 + (2 + 3 * _HISTORY) * joints + 3 * legs,
        action_size=joints,
        episode_length=500,
        limits=(paper_limit("tilt", 0.025), paper_limit("height", 0.025), paper_limit("timing", 0.4)),
        most_step_cost=1.0,
        all_states=True,
        evaluation_episodes=200,
        evaluation_batch=10,
        shot=Shot(frames=70, every=3, milliseconds=60),
    )
