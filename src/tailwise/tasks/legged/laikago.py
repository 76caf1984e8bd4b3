"""Unitree's Laikago, from the model that comes with PyBullet."""

from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
import pybullet
import pybullet_data
from scipy.spatial.transform import Rotation

from tailwise.arrays import Floats
from tailwise.tasks.legged.robot import Robot
from tailwise.tasks.legged.walking import walking_task
from tailwise.tasks.legged.world import World, add_shape

# Abduction, thigh and knee. In the model's zero pose the thigh and the calf lean back by 0.599 and 0.088.
_ZERO_ANGLES = np.tile([0.0, -0.599, 0.511], 4)
_NOMINAL = np.tile([0.0, -0.6435, 1.287], 4)
_ACTION_RANGE = np.tile([0.5, 1.0, 1.0], 4)
_AXES = ("0 0 1", "-1 0 0", "-1 0 0")
_RIGHT_RANGES = np.array([[-1.047, 0.873], [-3.927, 0.524], [0.611, 2.775]])
_BASE_DROP = 0.03
_START_HEIGHT, _START_NOISE = 0.45, 0.1
_STIFFNESS, _DAMPING, _MAX_TORQUE = 100.0, 5.0, 100.0
# PyBullet has no armature, so the rotors' inertia is added to the links. It keeps the explicit damping stable.
_ROTOR_INERTIA = 0.015
# Smoothing and damping delay a joint by about this much of the clock's phase, so the lift starts early.
_LIFT_LEAD = 1.0
_LIFT = np.array([0.0, -0.28, 0.56])
# Feet a little apart and a little back, under the centre of mass: right leg, then left leg, front and hind.
_STANCE = np.tile([-0.13, -0.13, -0.04, 0.13, -0.13, -0.04], 2)


def _part(parent: Element, path: str) -> Element:
    return parent.findall(path)[0]


def _model() -> Element:
    """PyBullet's model with the task's joint axes and ranges. Only the trunk and the toes collide, as primitives."""
    folder = Path(pybullet_data.getDataPath()) / "laikago"
    robot = ElementTree.parse(folder / "laikago_toes_zup_lores.urdf").getroot()
    for part in list(robot):
        if "toe" in part.attrib["name"]:
            robot.remove(part)
    for mesh in robot.iter("mesh"):
        mesh.set("filename", str(folder / mesh.attrib["filename"]))
    trunk, *links = robot.findall("link")
    for link in (trunk, *links):
        link.remove(_part(link, "collision"))
    add_shape(trunk, "collision", "box", "0 0 0", size="0.562 0.172 0.188")

    for number, (link, joint) in enumerate(zip(links, robot.findall("joint"), strict=True)):
        leg, kind = divmod(number, 3)
        mirrored = kind == 0 and leg % 2 == 1
        lower, upper = (-_RIGHT_RANGES[kind, ::-1] if mirrored else _RIGHT_RANGES[kind]) - _ZERO_ANGLES[kind]
        joint.set("type", "revolute")
        _part(joint, "axis").set("xyz", _AXES[kind])
        _part(joint, "limit").attrib.update(lower=str(lower), upper=str(upper))
        SubElement(joint, "dynamics", damping=str(_DAMPING))
        inertia = _part(link, "inertial/inertia").attrib
        inertia.update({axis: str(float(inertia[axis]) + _ROTOR_INERTIA) for axis in ("ixx", "iyy", "izz")})
        if kind == 2:
            add_shape(link, "collision", "sphere", "0 -0.25 -0.022", radius="0.027")
    return robot


class LaikagoWorld(World):
    """Legs: front right, front left, hind right, hind left."""

    joints = tuple(range(12))
    feet = (2, 5, 8, 11)
    substeps = 5
    camera = (0.28, 1.3)
    model = staticmethod(_model)

    def start(self, random: np.random.Generator) -> None:
        noise = random.uniform(-_START_NOISE, _START_NOISE, 4 + len(self.joints))
        turn = Rotation.from_quat(noise[:4] + np.array([0, 0, 0, 1]))
        position = np.array([0, 0, _START_HEIGHT]) + turn.apply([0, 0, _BASE_DROP])
        self.place(position, turn.as_quat(), _NOMINAL + noise[4:] - _ZERO_ANGLES)

    def drive(self, targets: list[float]) -> list[float]:
        """The power is that of the last substep's proportional torques."""
        for _ in range(self.substeps):
            states = self._joint_states
            torques = [_STIFFNESS * (target - state[0]) for target, state in zip(targets, states, strict=True)]
            if max(map(abs, torques)) > _MAX_TORQUE:
                torques = [min(max(torque, -_MAX_TORQUE), _MAX_TORQUE) for torque in torques]
            pybullet.setJointMotorControlArray(
                self.body, self.joints, pybullet.TORQUE_CONTROL, forces=torques, physicsClientId=self.client
            )
            self._substep()
        return [torque * state[1] for torque, state in zip(torques, self._joint_states, strict=True)]


def _aim(phases: Floats, actions: Floats) -> Floats:
    """The gait prior lifts the feet that should swing. It knows nothing of the command or of balance."""
    swing = np.maximum(-np.sin(phases + _LIFT_LEAD), 0.0)
    trot = _STANCE + (swing[:, :, None] * _LIFT).reshape(len(phases), -1)
    return np.asarray(_NOMINAL + trot + _ACTION_RANGE * actions)


ROBOT = Robot(
    world=LaikagoWorld,
    zero_angles=_ZERO_ANGLES,
    base_drop=_BASE_DROP,
    aim=_aim,
    lowest_target=np.tile([-1.0, -3.0, -2.0], 4),
    highest_target=np.tile([1.0, 1.5, 2.5], 4),
    smoothing=0.75,
    phases=np.array([0.0, np.pi, np.pi, 0.0]),
    forward_speeds=(-1.0, 2.0),
    min_height=0.35,
)
LAIKAGO = walking_task("laikago", ROBOT)
