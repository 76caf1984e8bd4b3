"""One robot on a floor, in a PyBullet world of its own, so that no episode depends on another."""

import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar, Self
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np
import pybullet
import pybullet_data

from tailwise.deep.task import Image

CONTROL_STEP = 0.02
GRAVITY = 9.8
_PICTURE = (360, 240)


def add_shape(link: Element, role: str, shape: str, centre: str, turn: str = "0 0 0", **size: str) -> Element:
    """Give a URDF link a primitive, in the `role` of "collision" or "visual"."""
    part = SubElement(link, role)
    SubElement(part, "origin", xyz=centre, rpy=turn)
    SubElement(SubElement(part, "geometry"), shape, size)
    return part


class World(ABC):
    """Each robot has a subclass. Joint angles here are the model's own. A `visible` world is for pictures."""

    joints: ClassVar[tuple[int, ...]]  # the numbers of the driven links
    feet: ClassVar[tuple[int, ...]]
    substeps: ClassVar[int]
    camera: ClassVar[tuple[float, float]]  # the height that it looks at, and its distance
    load_flags: ClassVar[int] = 0

    def __init__(self, visible: bool = False) -> None:
        self.client = client = pybullet.connect(pybullet.DIRECT)
        weakref.finalize(self, pybullet.disconnect, client)
        pybullet.setGravity(0, 0, -GRAVITY, client)
        pybullet.setPhysicsEngineParameter(
            fixedTimeStep=CONTROL_STEP / self.substeps, deterministicOverlappingPairs=1, physicsClientId=client
        )
        if visible:
            floor = pybullet.loadURDF(str(Path(pybullet_data.getDataPath()) / "plane.urdf"), physicsClientId=client)
        else:
            plane = pybullet.createCollisionShape(pybullet.GEOM_PLANE, physicsClientId=client)
            floor = pybullet.createMultiBody(0, plane, useMaximalCoordinates=True, physicsClientId=client)
        # A contact's friction is the product of the two bodies', so each model's links must have 1 too.
        pybullet.changeDynamics(floor, -1, lateralFriction=1.0, physicsClientId=client)

        flags = pybullet.URDF_USE_INERTIA_FROM_FILE | (0 if visible else pybullet.URDF_IGNORE_VISUAL_SHAPES)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "robot.urdf"
            indent(model := self.model())  # PyBullet garbles long lines
            ElementTree(model).write(path)
            self.body = pybullet.loadURDF(str(path), flags=flags | self.load_flags, physicsClientId=client)
        self._links = range(pybullet.getNumJoints(self.body, client))
        # PyBullet starts every body with air drag and every joint with a brake.
        pybullet.changeDynamics(self.body, -1, linearDamping=0, angularDamping=0, physicsClientId=client)
        pybullet.setJointMotorControlArray(
            self.body, self._links, pybullet.VELOCITY_CONTROL, forces=[0] * len(self._links), physicsClientId=client
        )
        self._joint_states: list[tuple[float, ...]] = []

    @staticmethod
    @abstractmethod
    def model() -> Element:
        """The URDF."""

    @abstractmethod
    def start(self, random: np.random.Generator) -> None:
        """Begin an episode."""

    @abstractmethod
    def drive(self, targets: list[float]) -> list[float]:
        """Run the motors for one control step. Returns the terms whose magnitudes add up to the reward's power."""

    def place(self, position: Iterable[float], orientation: Iterable[float], angles: Iterable[float]) -> None:
        """Put the robot at rest, with an angle for every link, driven or not."""
        body, client = self.body, self.client
        for link, angle in zip(self._links, angles, strict=True):
            pybullet.resetJointState(body, link, angle, 0.0, client)
        # Lifting it clear first drops the cached contacts, which would carry the last episode into this one.
        for spot in ((0.0, 0.0, 10.0), position):
            pybullet.resetBasePositionAndOrientation(body, spot, orientation, client)
            pybullet.performCollisionDetection(client)
        self._joint_states = pybullet.getJointStates(body, self.joints, client)

    def read(self) -> list[float]:
        """Position (3), quaternion (4), velocity (3), angular velocity (3), joint angles and speeds, foot contacts."""
        body, client = self.body, self.client
        position, orientation = pybullet.getBasePositionAndOrientation(body, client)
        velocity, spin = pybullet.getBaseVelocity(body, client)
        # PyBullet also lists points that are merely near; those that touch carry a force or overlap. A contact names
        # two links, and the floor's has the number of a base, which is never a foot's.
        contacts = pybullet.getContactPoints(body, physicsClientId=client)
        touching = [link for contact in contacts if contact[9] > 0 or contact[8] <= 0 for link in contact[3:5]]
        return [
            *position,
            *orientation,
            *velocity,
            *spin,
            *[state[0] for state in self._joint_states],
            *[state[1] for state in self._joint_states],
            *[foot in touching for foot in self.feet],
        ]

    def photograph(self, subject: Self, heading: float) -> Image:
        """Take the pose of `subject`, and draw it on the CPU, from its right and a little ahead."""
        position, orientation = pybullet.getBasePositionAndOrientation(subject.body, subject.client)
        states = pybullet.getJointStates(subject.body, self._links, subject.client)
        self.place(position, orientation, [state[0] for state in states])
        (width, height), (level, distance) = _PICTURE, self.camera
        view = pybullet.computeViewMatrixFromYawPitchRoll(
            (*position[:2], level), distance, np.degrees(heading) + 25, -15, 0, 2
        )
        lens = pybullet.computeProjectionMatrixFOV(45, width / height, 0.1, 30)
        pixels = pybullet.getCameraImage(
            width,
            height,
            view,
            lens,
            lightAmbientCoeff=0.6,
            lightDirection=(1, -2, 3),
            renderer=pybullet.ER_TINY_RENDERER,
            physicsClientId=self.client,
        )[2]
        return np.array(pixels, np.uint8).reshape(height, width, 4)[:, :, :3]

    def _substep(self) -> None:
        pybullet.stepSimulation(self.client)
        self._joint_states = pybullet.getJointStates(self.body, self.joints, self.client)
