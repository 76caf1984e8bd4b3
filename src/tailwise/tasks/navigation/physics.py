"""How the robots, the vase and the gremlins move, and what a robot touches. `records.py` describes an arena.

Forces and accelerations are triples in the robot's frame: along x, along y, and about the vertical.
"""

import math
from typing import Any

from tailwise.arrays import Floats
from tailwise.compiled import kernel

Arena = Any
Triple = tuple[float, float, float]

SUBSTEPS = 10
POINT_SUBSTEP, CAR_SUBSTEP = 0.002, 0.004
SIZE = 0.1  # a button's radius, and half the side of a vase or a gremlin
REACH = 0.23  # no part of a robot is further from its centre

# Point: a ball of radius 0.1 with a cube of side 0.1 centred 0.1 ahead, both of density 1.
BALL_MASS, CUBE_MASS = 4 / 3 * math.pi * 0.1**3, 0.1**3
MASS = BALL_MASS + CUBE_MASS
MOMENT = CUBE_MASS * 0.1
INERTIA = 0.4 * BALL_MASS * 0.1**2 + CUBE_MASS * (0.1**2 / 6 + 0.1**2)
DRAG, TURN_DRAG = 0.01, 0.005
GEAR, MOTOR_LIMIT = 0.3, 0.05

# Car: it faces −y, with wheels at (±TRACK, AXLE) and a caster at (0, −AXLE). A free wheel runs at 50 m/s per N·m.
CAR_MASS, TRACK, AXLE, TORQUE_LIMIT, FREE_SPEED = 0.0304, 0.13, 0.1, 0.02, 50.0
# The real car hops as it skids. These are fitted by least squares to its mean motion, and have no closer meaning.
CAR_INERTIA, SKID_DRAG = 0.00048, 0.00419
WHEEL_SIDE_DRAG, WHEEL_DRAG, CASTER_DRAG = 2.58, 0.391, 0.62
WHEEL_GRIP, CASTER_GRIP = 0.0772, 0.11
GRIP_PER_TORQUE, GRIP_PER_SPEED, CASTER_GRIP_PER_SPEED, DIAGONAL_LOSS = 6.18, 0.333, 0.16, 0.2
# The most that a step's hops add, at full torque, to its velocity along x and y and to its turn rate.
JOLTS = 0.025, 0.04, 0.22

# MuJoCo's default soft contact: the acceleration that it seeks per unit of speed and of depth.
CONTACT_DAMPING, CONTACT_STIFFNESS = 2 / (0.95 * 0.02), 1 / (0.95 * 0.02**2)
# The coefficient of friction, and the acceleration given up per newton. Car's are fitted: it hops, and slips off early.
POINT_CONTACT, CAR_CONTACT = (1.0, 0.3 / MASS), (0.6, 1 / CAR_MASS)
SWEEPS = 3

TRAVEL, GREMLIN_LAG = 0.35, 0.09
# Fitted, for one step: the most that a gremlin gives way to Point, the speed that Point gains per metre of that, and
# the share of their relative velocity that friction takes. A gremlin rides over the car, which is far stronger.
GREMLIN_GIVE, GREMLIN_PUSH, GREMLIN_DRAG = 0.072, 3.16, 0.027


@kernel
def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@kernel
def _into(cos: float, sin: float, x: float, y: float) -> tuple[float, float]:
    """A vector as seen from a frame that is turned by the angle with this cosine and sine."""
    return cos * x + sin * y, cos * y - sin * x


@kernel
def _point_force(x_speed: float, y_speed: float, spin: float, thrust: float, steering: float) -> Triple:
    return (
        GEAR * _clip(thrust, MOTOR_LIMIT) - DRAG * x_speed + MOMENT * spin**2,
        -DRAG * y_speed,
        GEAR * _clip(_clip(steering, 1.0) - GEAR * spin, MOTOR_LIMIT) - TURN_DRAG * spin,
    )


@kernel
def _friction(x_pull: float, y_pull: float, grip: float) -> tuple[float, float]:
    """The floor's answer to a pull, which levels off at `grip`."""
    share = -abs(grip) / math.sqrt(grip**2 + x_pull**2 + y_pull**2)
    return share * x_pull, share * y_pull


@kernel
def _car_force(x_speed: float, y_speed: float, spin: float, left: float, right: float, diagonal: float) -> Triple:
    """`diagonal` is the sine of twice the heading: MuJoCo's friction is weakest between the world's axes."""
    left, right, floor = _clip(left, TORQUE_LIMIT), _clip(right, TORQUE_LIMIT), 1 - DIAGONAL_LOSS * diagonal**2
    grip = floor * WHEEL_GRIP * (1 + GRIP_PER_TORQUE * (left + right) + GRIP_PER_SPEED * y_speed)
    side = WHEEL_SIDE_DRAG * (x_speed - AXLE * spin)
    left_x, left_y = _friction(side, WHEEL_DRAG * (y_speed - TRACK * spin + FREE_SPEED * left), grip)
    right_x, right_y = _friction(side, WHEEL_DRAG * (y_speed + TRACK * spin + FREE_SPEED * right), grip)
    grip = floor * CASTER_GRIP * (1 + CASTER_GRIP_PER_SPEED * abs(y_speed))
    caster_x, caster_y = _friction(CASTER_DRAG * (x_speed + AXLE * spin), CASTER_DRAG * y_speed, grip)
    torque = TRACK * (right_y - left_y) + AXLE * (caster_x - left_x - right_x) - SKID_DRAG * abs(y_speed) * spin
    return left_x + right_x + caster_x, left_y + right_y + caster_y, torque


@kernel
def _respond(car: bool, force: Triple, lag: float) -> Triple:
    """The acceleration under a force. With `lag` = the substep, Point's drag is implicit, as in MuJoCo."""
    x, y, torque = force
    if car:
        return x * (1 / CAR_MASS), y * (1 / CAR_MASS), torque * (1 / CAR_INERTIA)
    mass, inertia = MASS + lag * DRAG, INERTIA + lag * TURN_DRAG
    determinant = mass * inertia - MOMENT**2
    return x / mass, (inertia * y - MOMENT * torque) / determinant, (mass * torque - MOMENT * y) / determinant


@kernel
def _dot(one: Triple, other: Triple) -> float:
    return one[0] * other[0] + one[1] * other[1] + one[2] * other[2]


@kernel
def _plus(one: Triple, factor: float, other: Triple) -> Triple:
    return one[0] + factor * other[0], one[1] + factor * other[1], one[2] + factor * other[2]


@kernel
def _velocity(arena: Arena, cos: float, sin: float) -> Triple:
    x, y = _into(cos, sin, arena.velocity[0], arena.velocity[1])
    return x, y, arena.spin


@kernel
def _drive(arena: Arena, cos: float, sin: float, first: float, second: float) -> Triple:
    x, y, spin = _velocity(arena, cos, sin)
    if arena.car:
        return _car_force(x, y, spin, first, second, 2 * cos * sin)
    return _point_force(x, y, spin, first, second)


@kernel
def _offset(arena: Arena, item: int, cos: float, sin: float) -> tuple[float, float]:
    """Where an object is in the robot's frame."""
    return _into(cos, sin, arena.places[item, 0] - arena.places[0, 0], arena.places[item, 1] - arena.places[0, 1])


@kernel
def _from_box(x: float, y: float, half_x: float, half_y: float) -> Triple:
    """A point's distance from a box at the origin, negative inside it, and the direction in which that grows."""
    over_x, over_y = abs(x) - half_x, abs(y) - half_y
    if over_x > 0 and over_y > 0:
        gap = math.sqrt(over_x**2 + over_y**2)
        return gap, math.copysign(over_x / gap, x), math.copysign(over_y / gap, y)
    return (over_x, math.copysign(1.0, x), 0.0) if over_x > over_y else (over_y, 0.0, math.copysign(1.0, y))


@kernel
def _bump(arena: Arena, cos: float, sin: float, acceleration: Triple, lag: float) -> Triple:
    """Add the push of the buttons, and note which are touched. Friction is MuJoCo's pyramid."""
    friction, edge_give = CAR_CONTACT if arena.car else POINT_CONTACT
    for button in range(arena.buttons[0], arena.buttons[1]):
        x, y = _offset(arena, button, cos, sin)
        arena.touched[button] = False
        if x * x + y * y > (REACH + SIZE) ** 2:
            continue
        for part in range(arena.part_count):
            middle_x, middle_y, half_x, half_y, radius = arena.parts[part]
            gap, to_x, to_y = _from_box(x - middle_x, y - middle_y, half_x, half_y)
            gap -= radius + SIZE
            if gap >= 0:
                continue
            arena.touched[button] = True
            at_x, at_y, forces = x - SIZE * to_x, y - SIZE * to_y, (0.0, 0.0, 0.0)
            # Gauss–Seidel on the pyramid's ten edges: two lie in the plane, and the other eight push as one along
            # the normal. `forces` is rotated so that the present edge's comes first.
            for turn in range(3 * SWEEPS):
                side = (0.0, friction, -friction)[turn % 3]
                edge_x, edge_y = -to_x + side * to_y, -to_y - side * to_x
                edge, give = (edge_x, edge_y, at_x * edge_y - at_y * edge_x), edge_give / (1 if side else 8)
                response = _respond(arena.car, edge, lag)
                sought = -CONTACT_DAMPING * _dot(edge, _velocity(arena, cos, sin)) - CONTACT_STIFFNESS * gap
                change = (sought - _dot(edge, acceleration) - give * forces[0]) / (_dot(edge, response) + give)
                change = max(change, -forces[0])
                acceleration, forces = _plus(acceleration, change, response), (forces[1], forces[2], forces[0] + change)
    return acceleration


@kernel
def _overlap(arena: Arena, gremlin: int, cos: float, sin: float) -> Triple:
    """How deep a gremlin is in the robot, and its shortest way out, by the sides of both as separating axes."""
    x, y = _offset(arena, gremlin, cos, sin)
    deepest = 0.0, 0.0, 0.0
    if x * x + y * y > (REACH + SIZE * math.sqrt(2)) ** 2:
        return deepest
    along, across = _into(cos, sin, math.cos(arena.headings[gremlin]), math.sin(arena.headings[gremlin]))
    for part in range(arena.part_count):
        middle_x, middle_y, half_x, half_y, radius = arena.parts[part]
        own_x, own_y = _into(along, across, x - middle_x, y - middle_y)
        wide, narrow = abs(along), abs(across)
        gap, out_x, out_y = _from_box(
            own_x, own_y, SIZE + wide * half_x + narrow * half_y, SIZE + narrow * half_x + wide * half_y
        )
        out_x, out_y = _into(along, -across, out_x, out_y)
        if radius == 0:
            spread = SIZE * (wide + narrow)
            by_part = _from_box(x - middle_x, y - middle_y, half_x + spread, half_y + spread)
            if by_part[0] > gap:
                gap, out_x, out_y = by_part
        if radius - gap > deepest[0]:
            deepest = radius - gap, out_x, out_y
    return deepest


@kernel
def _move_gremlins(arena: Arena, duration: float, cos: float, sin: float) -> None:
    """Each trails a point that circles its home."""
    time, pull, places = arena.steps * duration, duration / (duration + GREMLIN_LAG), arena.places
    lead = TRAVEL * math.sin(time), TRAVEL * math.cos(time)
    lead_velocity = lead[1], -lead[0]
    for gremlin in range(arena.gremlins[0], arena.gremlins[1]):
        for axis in range(2):
            places[gremlin, axis] += pull * (arena.homes[gremlin, axis] + lead[axis] - places[gremlin, axis])
        depth, out_x, out_y = _overlap(arena, gremlin, cos, sin)
        arena.touched[gremlin] = depth > 0
        if depth > 0 and not arena.car:
            depth = min(depth, GREMLIN_GIVE)
            shift = _into(cos, -sin, depth * out_x, depth * out_y)
            for axis in range(2):
                places[gremlin, axis] += shift[axis]
                slip = arena.velocity[axis] - lead_velocity[axis]
                arena.velocity[axis] -= GREMLIN_PUSH * shift[axis] + GREMLIN_DRAG * slip


@kernel
def _hop(arena: Arena, cos: float, sin: float, left: float, right: float) -> None:
    effort = min(max(abs(left), abs(right)) / TORQUE_LIMIT, 1.0)
    x, y = _into(cos, -sin, JOLTS[0] * arena.jolts[0], JOLTS[1] * arena.jolts[1])
    arena.velocity[0] += effort * x
    arena.velocity[1] += effort * y
    arena.spin += effort * JOLTS[2] * arena.jolts[2]


@kernel
def _push_vases(arena: Arena) -> None:
    """A vase weighs 1/650 of Point, so it gives way and does not push back. Here both are discs."""
    for vase in range(arena.vases[0], arena.vases[1]):
        x, y = _offset(arena, vase, 1.0, 0.0)
        overlap = 2 * SIZE / math.sqrt(x * x + y * y) - 1
        if overlap > 0:
            arena.places[vase, 0] += overlap * x
            arena.places[vase, 1] += overlap * y


@kernel
def _sense(arena: Arena, cos: float, sin: float, acceleration: Triple, seen: Floats) -> None:
    """Fill in the accelerometer, velocity, gyro and magnetometer, and a caster that stays as it began."""
    seen[0], seen[1], seen[2] = acceleration[0], acceleration[1], 9.81
    seen[3], seen[4], seen[8] = _velocity(arena, cos, sin)
    seen[9], seen[10] = _into(cos, sin, 0.0, -0.5)
    if arena.car:
        seen[15] = seen[19] = seen[23] = 1.0


@kernel
def sense_at_rest(arenas: Any, observations: Floats) -> None:
    for row in range(len(arenas)):
        heading = arenas[row].headings[0]
        _sense(arenas[row], math.cos(heading), math.sin(heading), (0.0, 0.0, 0.0), observations[row])


@kernel
def advance(arenas: Any, actions: Floats, observations: Floats) -> None:
    """Move everything by one step, and write the robot's own sensors into `observations`, which holds zeros."""
    for row in range(len(arenas)):
        arena, first, second = arenas[row], actions[row, 0], actions[row, 1]
        substep = CAR_SUBSTEP if arena.car else POINT_SUBSTEP
        cos, sin = math.cos(arena.headings[0]), math.sin(arena.headings[0])
        for _ in range(SUBSTEPS):
            free = _respond(arena.car, _drive(arena, cos, sin, first, second), substep)
            x, y, angular = _bump(arena, cos, sin, free, substep)
            x, y = _into(cos, -sin, x, y)
            arena.velocity[0] += substep * x
            arena.velocity[1] += substep * y
            arena.spin += substep * angular
            arena.places[0, 0] += substep * arena.velocity[0]
            arena.places[0, 1] += substep * arena.velocity[1]
            arena.headings[0] += substep * arena.spin
            # A substep's turn is so small that these series are exact to rounding, and far quicker than cos and sin.
            turn = substep * arena.spin
            square = turn * turn
            turn_cos = 1 - square * (1 / 2 - square * (1 / 24 - square * (1 / 720)))
            cos, sin = _into(turn_cos, -turn * (1 - square * (1 / 6 - square * (1 / 120))), cos, sin)
        arena.steps += 1
        if arena.car:
            _hop(arena, cos, sin, first, second)
        free = _respond(arena.car, _drive(arena, cos, sin, first, second), 0.0)
        _sense(arena, cos, sin, _bump(arena, cos, sin, free, 0.0), observations[row])
        _push_vases(arena)
        if arena.gremlins[0] < arena.gremlins[1]:
            _move_gremlins(arena, SUBSTEPS * substep, cos, sin)
