"""Agility Robotics' Cassie as a tree of primitives: its springs are rigid, and the rods that close its loops are gone.

Offsets, masses and ranges are those of Kim et al. (2024). Mass centres, inertias and the sizes of the colliding parts
are rounded from the figures in MuJoCo Menagerie's model. With every joint at zero, all frames point forward, left and
up, and the legs hang straight down.
"""

from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from numpy.typing import ArrayLike

from tailwise.arrays import Floats
from tailwise.tasks.legged.world import add_shape

Point = tuple[float, float, float]


class Mass(NamedTuple):
    kilograms: float
    centre: Point
    inertia: Point = (0.0, 0.0, 0.0)  # about its centre


class Capsule(NamedTuple):
    start: Point
    end: Point
    radius: float
    colour: str = "0.2 0.22 0.26 1"
    collides: bool = True


class Link(NamedTuple):
    """A link of the left leg, and the joint that carries it."""

    name: str
    offset: Point
    axis: Point
    degrees: tuple[float, float]
    armature: float
    masses: tuple[Mass, ...]
    shapes: tuple[Capsule, ...]


_BLUE, _SILVER, _ORANGE = "0.15 0.4 0.75 1", "0.75 0.77 0.8 1", "0.9 0.45 0.1 1"
_PITCH = (0.0, -1.0, 0.0)
SENSOR = (0.03155, 0.0, -0.07996)  # from the pelvis
_SENSOR_MASS = 0.01  # PyBullet fixes a base without mass to the world
_PELVIS = Mass(10.33 - _SENSOR_MASS, (0.0507, 0.0, 0.0284), (0.0858, 0.0492, 0.0863))
_PELVIS_SHAPE = Capsule((0.0, 0.0, 0.03), (0.06, 0.0, 0.03), 0.125, _BLUE)
SOLE = Capsule((0.0926, 0.0, 0.0528), (-0.0102, 0.0, -0.0697), 0.02, _ORANGE)

LEG = (
    Link(
        "roll",
        (0.021, 0.135, 0.0),
        (1.0, 0.0, 0.0),
        (-15, 22.5),
        0.038,
        (Mass(1.82, (-0.0443, 0.0, 0.0179), (0.0021, 0.0038, 0.0034)),),
        (Capsule((-0.06, 0.0, 0.01), (0.0, 0.0, 0.01), 0.06, _SILVER, collides=False),),
    ),
    Link(
        "yaw",
        (-0.07, 0.0, 0.0),
        (0.0, 0.0, 1.0),
        (-22.5, 22.5),
        0.038,
        (Mass(1.171, (0.0, 0.0, -0.0343), (0.0024, 0.0028, 0.0008)),),
        (Capsule((0.0, 0.0, 0.0), (0.0, 0.0, -0.06), 0.04, collides=False),),
    ),
    Link(
        "thigh",
        (0.0, 0.0, -0.09),
        _PITCH,
        (-50, 80),
        0.093,
        (Mass(5.52, (0.0, 0.0358, -0.0595), (0.0297, 0.0303, 0.0109)),),
        (Capsule((0.0, 0.04, 0.0), (0.0, 0.04, -0.12), 0.075, _BLUE, collides=False),),
    ),
    Link(
        "shin",
        (0.0, -0.0045, -0.12),
        _PITCH,
        (-164, -37),
        0.093,
        (
            Mass(0.758, (0.0321, 0.0022, -0.023), (0.001, 0.0022, 0.0014)),  # knee
            Mass(0.186, (0.0858, 0.0, -0.1443), (0.0004, 0.0004, 0.0001)),  # knee spring
            Mass(0.577, (0.0486, 0.0, -0.2441), (0.0147, 0.0147, 0.0004)),  # shin
            Mass(0.157, (-0.03, -0.03, -0.2), (0.0045, 0.0045, 0.0)),  # the long rod, which runs beside the shin
        ),
        (Capsule((0.045, 0.0, -0.02), (0.0674, 0.0, -0.4955), 0.03),),
    ),
    Link(
        "tarsus",
        (0.0674, 0.0, -0.4955),
        _PITCH,
        (50, 170),
        0.0,
        (
            Mass(0.782, (-0.0306, 0.0013, -0.1105), (0.0136, 0.0137, 0.0004)),  # tarsus
            Mass(0.126, (0.0, 0.0, 0.0875), (0.0002, 0.0002, 0.0)),  # heel spring
            Mass(0.126, (-0.034, -0.0206, -0.058)),  # crank
            Mass(0.119, (-0.09, -0.0148, -0.236), (0.0018, 0.0018, 0.0)),  # the short rod
        ),
        (Capsule((-0.02, 0.0, 0.0), (-0.04, 0.0, -0.39), 0.024, _SILVER),),
    ),
    Link(
        "foot",
        (-0.04, 0.0, -0.408),
        _PITCH,
        (-140, -30),
        0.012,
        (Mass(0.15, (0.0275, 0.0, -0.0047), (0.0002, 0.0003, 0.0002)),),
        (SOLE, Capsule((0.0, 0.0, 0.0), (0.04, 0.0, -0.01), 0.018, _ORANGE, collides=False)),
    ),
)


def cassie_urdf() -> Element:
    """Links: the pelvis, then the left leg and the right. The base is the sensor, whose motion the task observes."""
    robot = Element("robot", name="cassie")
    _add_link(robot, "sensor", (Mass(_SENSOR_MASS, (0.0, 0.0, 0.0)),), (), np.ones(3), np.full(3, 1e-5))
    _add_link(robot, "pelvis", (_PELVIS,), (_PELVIS_SHAPE,), np.ones(3), np.zeros(3))
    _add_joint(robot, "fixed", "sensor", "pelvis", -np.array(SENSOR))
    for side, mirror in (("left", np.ones(3)), ("right", np.array([1.0, -1.0, 1.0]))):
        parent = "pelvis"
        for link in LEG:
            name = f"{side}_{link.name}"
            # PyBullet has no armature, so a rotor's inertia is added to its link's, as a thin disc's. A rotor with
            # no inertia across its axis is impossible, and PyBullet would zero the link's.
            _add_link(robot, name, link.masses, link.shapes, mirror, link.armature * (1 + np.abs(link.axis)) / 2)
            joint = _add_joint(robot, "revolute", parent, name, mirror * link.offset)
            # A mirror reverses rotations about the axes that lie in it, so equal angles give a symmetric pose.
            SubElement(joint, "axis", xyz=_text(mirror.prod() * mirror * link.axis))
            lower, upper = np.radians(link.degrees)
            SubElement(joint, "limit", lower=str(lower), upper=str(upper), effort="0", velocity="0")
            parent = name
    return robot


def _text(numbers: ArrayLike) -> str:
    return " ".join(f"{number:.9g}" for number in np.ravel(numbers))


def _add_joint(robot: Element, kind: str, parent: str, child: str, offset: Floats) -> Element:
    joint = SubElement(robot, "joint", name=child, type=kind)
    SubElement(joint, "parent", link=parent)
    SubElement(joint, "child", link=child)
    SubElement(joint, "origin", xyz=_text(offset))
    return joint


def _add_link(
    robot: Element, name: str, masses: tuple[Mass, ...], shapes: tuple[Capsule, ...], mirror: Floats, rotor: Floats
) -> None:
    link = SubElement(robot, "link", name=name)
    SubElement(SubElement(link, "contact"), "lateral_friction", value="1")
    weights, centres, moments = (np.array(column) for column in zip(*masses, strict=True))
    centre = mirror * np.average(centres, axis=0, weights=weights)
    arms = mirror * centres - centre
    spread = np.einsum("p,pi,pj->ij", weights, arms, arms)
    tensor = np.diag(moments.sum(axis=0) + rotor + np.trace(spread)) - spread
    inertial = SubElement(link, "inertial")
    SubElement(inertial, "origin", xyz=_text(centre))
    SubElement(inertial, "mass", value=_text(weights.sum()))
    entries = {
        f"i{'xyz'[row]}{'xyz'[column]}": _text(tensor[row, column]) for row, column in np.transpose(np.triu_indices(3))
    }
    SubElement(inertial, "inertia", entries)
    for shape in shapes:
        _add_capsule(link, shape, mirror)


def _add_capsule(link: Element, shape: Capsule, mirror: Floats) -> None:
    start, end, radius = mirror * shape.start, mirror * shape.end, str(shape.radius)
    forward, _, up = start - end
    turn = _text((0, np.arctan2(forward, up), 0))  # every capsule lies along a leg's plane
    pose, size = (_text((start + end) / 2), turn), {"radius": radius, "length": _text(np.linalg.norm(start - end))}
    # PyBullet draws a capsule with a few flat faces, but spheres and cylinders smoothly.
    visuals = [add_shape(link, "visual", "sphere", _text(tip), radius=radius) for tip in (start, end)]
    for visual in (*visuals, add_shape(link, "visual", "cylinder", *pose, **size)):
        SubElement(SubElement(visual, "material", name=shape.colour), "color", rgba=shape.colour)
    if shape is SOLE:
        # A capsule finds one point on the floor in each step, so it would rock. Its two end spheres touch as it should.
        for tip in (start, end):
            add_shape(link, "collision", "sphere", _text(tip), radius=radius)
    elif shape.collides:
        add_shape(link, "collision", "capsule", *pose, **size)
