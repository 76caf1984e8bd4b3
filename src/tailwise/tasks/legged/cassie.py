"""Agility Robotics' Cassie: its motors, its start, and how actions become targets."""

import numpy as np
import pybullet

from tailwise.arrays import Floats
from tailwise.tasks.legged.cassie_model import LEG, SENSOR, cassie_urdf
from tailwise.tasks.legged.robot import Robot
from tailwise.tasks.legged.walking import walking_task
from tailwise.tasks.legged.world import CONTROL_STEP, World

# Hip roll, hip yaw, hip pitch, knee and foot.
_NOMINAL = np.tile([0.0, 0.0, 0.6883, -1.5405, -1.9], 2)
_STIFFNESS = np.tile([100.0, 100.0, 88.0, 96.0, 50.0], 2)
_DAMPING = np.tile([10.0, 10.0, 8.0, 9.6, 5.0], 2)
_GEARS = np.tile([25.0, 25.0, 16.0, 16.0, 50.0], 2)
_MOTOR_LIMITS = np.tile([4.5, 4.5, 12.2, 12.2, 0.9], 2)
_RANGES = np.radians([link.degrees for link in LEG if link.name != "tarsus"] * 2)

_KNEE_PLUS_TARSUS = np.radians(13)  # what the long rod enforces when the springs are rigid
_START_LEG = (0.0, 0.0, 0.689, -1.469, _KNEE_PLUS_TARSUS + 1.469, -1.660)
_START_HEIGHT, _SETTLING_STEPS = 0.99, 3
_PELVIS_GROUP, _FLOOR_GROUP, _LEFT_GROUP, _RIGHT_GROUP = 1, 2, 4, 8  # the floor's is Bullet's own for fixed bodies

# Feet flat and a little apart, under the centre of mass.
_STANCE = np.array([0.04, 0.0, 0.5715, -1.4, -1.68])
# How far the five actions of a leg move its joints. Swinging and stretching keep the sole level, and stretching keeps
# it under the hip.
_MOVES = np.array(
    [
        [0.25, 0.0, 0.0, 0.0, 0.0],  # spread
        [0.0, 0.25, 0.0, 0.0, 0.0],  # turn
        [0.0, 0.0, 0.5, 0.0, -0.5],  # swing
        [0.0, 0.0, -0.19, 0.4, 0.19],  # stretch
        [0.0, 0.0, 0.0, 0.0, 0.4],  # raise the toe
    ]
)
_LIFT = -0.9 * _MOVES[3]
# Smoothing and the motors delay a joint by about this much of the clock's phase, so the lift starts early.
_LIFT_LEAD = 0.9


class CassieWorld(World):
    """Legs: left, right.

    Geared, the PD law is far too stiff for explicit torques at any affordable substep. So PyBullet's implicit motors
    pursue the speed at which that law gives no torque, error × Kp / Kd, with at most the geared limit of torque.
    """

    joints = (1, 2, 3, 4, 6, 7, 8, 9, 10, 12)
    feet = (6, 12)
    substeps = 2
    camera = (0.55, 1.9)
    load_flags = pybullet.URDF_USE_SELF_COLLISION
    model = staticmethod(cassie_urdf)

    def __init__(self, visible: bool = False) -> None:
        super().__init__(visible)
        pybullet.setCollisionFilterGroupMask(self.body, 0, _PELVIS_GROUP, _FLOOR_GROUP, self.client)
        self._join_leg(self.feet[0], _LEFT_GROUP, _RIGHT_GROUP)
        self._join_leg(self.feet[1], _RIGHT_GROUP, _LEFT_GROUP)
        # PyBullet's position gain is the share of the error to close in one substep.
        self._gains = (_STIFFNESS / _DAMPING * CONTROL_STEP / self.substeps).tolist()
        self._max_torques = (_GEARS * _MOTOR_LIMITS).tolist()
        self._power_weights = (1 / (_GEARS * len(self.joints) * self.substeps)).tolist()

    def start(self, random: np.random.Generator) -> None:
        self.place(np.add((0, 0, _START_HEIGHT), SENSOR), (0, 0, 0, 1), (0.0, *_START_LEG, *_START_LEG))
        for _ in range(_SETTLING_STEPS):
            self.drive(_NOMINAL.tolist())

    def drive(self, targets: list[float]) -> list[float]:
        """The power is that of the torques on the motors' side of the gears, averaged over joints and substeps."""
        pybullet.setJointMotorControlArray(
            self.body,
            self.joints,
            pybullet.POSITION_CONTROL,
            targets,
            forces=self._max_torques,
            positionGains=self._gains,
            physicsClientId=self.client,
        )
        power = 0.0
        for _ in range(self.substeps):
            self._substep()
            for weight, (_, speed, _, torque) in zip(self._power_weights, self._joint_states, strict=True):
                power += weight * abs(torque * speed)
        return [power]

    def _join_leg(self, foot: int, own_group: int, other_group: int) -> None:
        """Couple the tarsus to the knee, and let the lower leg collide with the floor and with the other one."""
        body, client, shin, tarsus, origin = self.body, self.client, foot - 2, foot - 1, (0, 0, 0)
        gear = pybullet.createConstraint(
            body, shin, body, tarsus, pybullet.JOINT_GEAR, (0, 1, 0), origin, origin, physicsClientId=client
        )
        pybullet.changeConstraint(
            gear, gearRatio=1, relativePositionTarget=_KNEE_PLUS_TARSUS, erp=1, maxForce=1e4, physicsClientId=client
        )
        for link in (shin, tarsus, foot):
            pybullet.setCollisionFilterGroupMask(body, link, own_group, other_group | _FLOOR_GROUP, client)


def _aim(phases: Floats, actions: Floats) -> Floats:
    """The gait prior lifts the foot that should swing. It knows nothing of the command or of balance."""
    swing = np.maximum(-np.sin(phases + _LIFT_LEAD), 0.0)
    # Not a matrix product, whose rounding may depend on the size of the batch.
    moved = (actions.reshape(*phases.shape, -1, 1) * _MOVES).sum(axis=2)
    return np.asarray(_STANCE + swing[:, :, None] * _LIFT + moved).reshape(actions.shape)


ROBOT = Robot(
    world=CassieWorld,
    zero_angles=np.zeros(10),
    base_drop=0.0,
    aim=_aim,
    lowest_target=_RANGES[:, 0],
    highest_target=_RANGES[:, 1],
    smoothing=0.5,
    phases=np.array([0.0, np.pi]),
    forward_speeds=(-1.0, 1.0),
    min_height=0.7,
)
CASSIE = walking_task("cassie", ROBOT)
