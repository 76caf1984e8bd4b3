"""Unitree's Laikago, from the model that comes with PyBullet."""

from functools import partial
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
import pybullet_data

from tailwise.arrays import Floats
from tailwise.deep.task import Shot, Task, paper_limit
from tailwise.tasks.legged.robot import Robot
from tailwise.tasks.legged.walking import Walking

# Abduction, thigh and knee. In the model's zero pose the thigh and the calf lean back by 0.599 and 0.088.
_ZERO_ANGLES = np.array([0.0, -0.599, 0.511])
_AXES = ("0 0 1", "-1 0 0", "-1 0 0")
_RIGHT_RANGES = np.array([[-1.047, 0.873], [-3.927, 0.524], [0.611, 2.775]])
_DAMPING = 5.0
# PyBullet has no armature, so the rotors' inertia is added to the links. It keeps the explicit damping stable.
_ROTOR_INERTIA = 0.015
# Smoothing and damping delay a joint by about this much of the clock's phase, so the lift starts early.
_LIFT_LEAD = 1.0
_LIFT = np.array([0.0, -0.28, 0.56])
# Feet a little apart and a little back, under the centre of mass: right leg, then left leg, front and hind.
_STANCE = np.tile([-0.13, -0.13, -0.04, 0.13, -0.13, -0.04], 2)


def _part(parent: Element, path: str) -> Element:
    return parent.findall(path)[0]


def _collide_as(link: Element, shape: str, centre: str, **size: str) -> None:
    collision = SubElement(link, "collision")
    SubElement(collision, "origin", xyz=centre)
    SubElement(SubElement(collision, "geometry"), shape, size)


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
    _collide_as(trunk, "box", "0 0 0", size="0.562 0.172 0.188")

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
            _collide_as(link, "sphere", "0 -0.25 -0.022", radius="0.027")
    return robot


def _trot_on_the_spot(phases: Floats) -> Floats:
    """The gait prior lifts the feet that should swing. It knows nothing of the command or of balance."""
    swing = np.maximum(-np.sin(phases + _LIFT_LEAD), 0.0)
    return np.asarray(_STANCE + (swing[:, :, None] * _LIFT).reshape(len(phases), -1))


# Legs: front right, front left, hind right, hind left.
ROBOT = Robot(
    model=_model,
    feet=(2, 5, 8, 11),
    zero_angles=np.tile(_ZERO_ANGLES, 4),
    base_drop=0.03,
    substeps=5,
    stiffness=100.0,
    max_torque=100.0,
    nominal=np.tile([0.0, -0.6435, 1.287], 4),
    action_range=np.tile([0.5, 1.0, 1.0], 4),
    lowest_target=np.tile([-1.0, -3.0, -2.0], 4),
    highest_target=np.tile([1.0, 1.5, 2.5], 4),
    smoothing=0.75,
    gait=_trot_on_the_spot,
    phases=np.array([0.0, np.pi, np.pi, 0.0]),
    forward_speeds=(-1.0, 2.0),
    min_height=0.35,
    start_height=0.45,
    start_noise=0.1,
)

LAIKAGO = Task(
    "laikago",
    partial(Walking, ROBOT),
    observation_size=160,
    action_size=12,
    episode_length=500,
    limits=(paper_limit("tilt", 0.025), paper_limit("height", 0.025), paper_limit("timing", 0.4)),
    evaluation_episodes=200,
    evaluation_batch=10,
    shot=Shot(frames=70, every=3, milliseconds=60),
)
