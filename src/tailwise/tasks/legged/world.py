"""One robot on a floor, in a PyBullet world of its own, so that no episode depends on another."""

import tempfile
import weakref
from pathlib import Path
from xml.etree.ElementTree import ElementTree

import numpy as np
import pybullet
import pybullet_data

from tailwise.arrays import Floats
from tailwise.deep.task import Image
from tailwise.tasks.legged.robot import Robot

CONTROL_STEP = 0.02
GRAVITY = 9.8
_PICTURE = (360, 240)


class World:
    """Joint angles here are the model's own. A `visible` world has meshes and a tiled floor, for pictures."""

    def __init__(self, robot: Robot, visible: bool = False) -> None:
        self._robot = robot
        self._joints = list(range(len(robot.nominal)))
        self._client = client = pybullet.connect(pybullet.DIRECT)
        weakref.finalize(self, pybullet.disconnect, client)
        pybullet.setGravity(0, 0, -GRAVITY, client)
        pybullet.setPhysicsEngineParameter(
            fixedTimeStep=CONTROL_STEP / robot.substeps, deterministicOverlappingPairs=1, physicsClientId=client
        )
        if visible:
            floor = pybullet.loadURDF(str(Path(pybullet_data.getDataPath()) / "plane.urdf"), physicsClientId=client)
        else:
            plane = pybullet.createCollisionShape(pybullet.GEOM_PLANE, physicsClientId=client)
            floor = pybullet.createMultiBody(0, plane, useMaximalCoordinates=True, physicsClientId=client)
        pybullet.changeDynamics(floor, -1, lateralFriction=1.0, physicsClientId=client)

        flags = pybullet.URDF_USE_INERTIA_FROM_FILE | (0 if visible else pybullet.URDF_IGNORE_VISUAL_SHAPES)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "robot.urdf"
            ElementTree(robot.model()).write(path)
            self._body = pybullet.loadURDF(str(path), flags=flags, physicsClientId=client)
        # PyBullet starts every body with air drag and every joint with a brake.
        pybullet.changeDynamics(self._body, -1, linearDamping=0, angularDamping=0, physicsClientId=client)
        pybullet.setJointMotorControlArray(
            self._body, self._joints, pybullet.VELOCITY_CONTROL, forces=[0] * len(self._joints), physicsClientId=client
        )
        self._joint_states: list[tuple[float, ...]] = []

    def place(self, position: Floats, orientation: Floats, angles: Floats) -> None:
        """Put the robot at rest."""
        body, client = self._body, self._client
        for joint, angle in enumerate(angles):
            pybullet.resetJointState(body, joint, angle, 0.0, client)
        # Lifting it clear first drops the cached contacts, which would carry the last episode into this one.
        for spot in ((0.0, 0.0, 10.0), position):
            pybullet.resetBasePositionAndOrientation(body, spot, orientation, client)
            pybullet.performCollisionDetection(client)
        self._joint_states = pybullet.getJointStates(body, self._joints, client)

    def drive(self, targets: list[float]) -> list[float]:
        """Run the proportional controller for one control step. Returns the last substep's torques."""
        body, joints, client = self._body, self._joints, self._client
        gain, most = self._robot.stiffness, self._robot.max_torque
        for _ in range(self._robot.substeps):
            torques = [gain * (target - state[0]) for target, state in zip(targets, self._joint_states, strict=True)]
            if max(map(abs, torques)) > most:
                torques = [min(max(torque, -most), most) for torque in torques]
            pybullet.setJointMotorControlArray(
                body, joints, pybullet.TORQUE_CONTROL, forces=torques, physicsClientId=client
            )
            pybullet.stepSimulation(client)
            self._joint_states = pybullet.getJointStates(body, joints, client)
        return torques

    def read(self) -> list[float]:
        """Position (3), quaternion (4), velocity (3), angular velocity (3), joint angles and speeds, foot contacts."""
        position, orientation = pybullet.getBasePositionAndOrientation(self._body, self._client)
        velocity, spin = pybullet.getBaseVelocity(self._body, self._client)
        # PyBullet also lists points that are merely near; those that touch carry a force.
        contacts = pybullet.getContactPoints(self._body, physicsClientId=self._client)
        touching = [contact[3] for contact in contacts if contact[9] > 0 or contact[8] <= 0]
        return [
            *position,
            *orientation,
            *velocity,
            *spin,
            *[state[0] for state in self._joint_states],
            *[state[1] for state in self._joint_states],
            *[foot in touching for foot in self._robot.feet],
        ]

    def photograph(self, heading: float) -> Image:
        """The robot from its right and a little ahead, drawn on the CPU."""
        (x, y, _), _ = pybullet.getBasePositionAndOrientation(self._body, self._client)
        width, height = _PICTURE
        view = pybullet.computeViewMatrixFromYawPitchRoll((x, y, 0.28), 1.3, np.degrees(heading) + 25, -15, 0, 2)
        lens = pybullet.computeProjectionMatrixFOV(45, width / height, 0.1, 30)
        pixels = pybullet.getCameraImage(
            width,
            height,
            view,
            lens,
            lightAmbientCoeff=0.6,
            lightDirection=(1, -2, 3),
            renderer=pybullet.ER_TINY_RENDERER,
            physicsClientId=self._client,
        )[2]
        return np.array(pixels, np.uint8).reshape(height, width, 4)[:, :, :3]
