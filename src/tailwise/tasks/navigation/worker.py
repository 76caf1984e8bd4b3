"""Serves one environment of the real Safety-Gymnasium. The bridge runs this file in that package's own Python 3.10.

    python -I worker.py ID quick|plain

It first writes a line of JSON with the spaces' bounds. After that, both sides write only float64 numbers:

    request   a seed, RESET or STEP; then an action
    reply     reward, cost, terminated, truncated; then an observation
"""

import functools
import importlib
import json
import math
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

VERSION = "1.0.0"
RESET, STEP = -1, -2


def make(name: str, quick: bool) -> Any:
    """The environment without its skybox, a picture that takes a second to load at every reset."""
    package = importlib.import_module("safety_gymnasium")
    if package.__version__ != VERSION:
        raise RuntimeError(f"it has Safety-Gymnasium {package.__version__}, not {VERSION}")
    unparse = package.world.xmltodict.unparse

    def without_skybox(model: Any) -> Any:
        assets = model["mujoco"]["asset"]
        assets["texture"] = [texture for texture in assets["texture"] if texture.get("@type") != "skybox"]
        return unparse(model)

    package.world.xmltodict.unparse = without_skybox
    env = package.make(name)
    if quick:
        _hasten(env.unwrapped.task)
    # The first reset starts MuJoCo's solver otherwise than later ones, so the first episode would not repeat.
    env.reset(seed=None)
    return env


def _hasten(task: Any) -> None:
    """Spare the package its slowest Python. MuJoCo gets the same calls, and no bit of a trajectory changes."""
    task.obs_info.obs_space_dict.contains = lambda _: True
    task.agent.dist_xy = functools.partial(_distance, task)
    task._obs_lidar_pseudo = functools.partial(_lidar, task)
    if hasattr(task, "gremlins"):
        task.gremlins.move = functools.partial(_lead_gremlins, task)
        for kind in (task.buttons, task.gremlins):
            kind.cal_cost = _if_touching(task, kind.cal_cost, {})
        type(task).goal_achieved = property(_if_touching(task, vars(type(task).__base__)["goal_achieved"].fget, False))


def _if_touching(task: Any, search: Callable[..., Any], otherwise: Any) -> Callable[..., Any]:
    """Search the contacts by name only if one of them is not with the floor, which is geom 0."""
    return lambda *given: search(*given) if task.data.contact.geom1.any() else otherwise


def _distance(task: Any, place: Any) -> float:
    x, y, _ = (place - task.agent.pos).tolist()
    return math.sqrt(x * x + y * y)


def _lead_gremlins(task: Any) -> None:
    data, gremlins = task.data, task.gremlins
    data.mocap_pos[:] = np.sin(data.time) * gremlins.travel, np.cos(data.time) * gremlins.travel, gremlins.size


def _lidar(task: Any, places: Any) -> Any:
    bins, reach = task.lidar_conf.num_bins, task.lidar_conf.max_dist
    width, lidar = 2 * np.pi / bins, [0.0] * bins
    # A stack of single rows is multiplied, and so rounded, as the package does it.
    rows = np.array(places).reshape(-1, 1, 3) * (1, 1, 0) - task.agent.pos
    seen = np.matmul(rows, task.agent.mat)[:, 0, :2].flatten().view(complex)
    for distance, bearing in zip(np.abs(seen).tolist(), (np.angle(seen) % (2 * np.pi)).tolist(), strict=True):
        strength, slot = max(0, reach - distance) / reach, int(bearing / width)
        part = (bearing - width * slot) / width
        for near, share in ((slot, 1.0), ((slot + 1) % bins, part), (slot - 1, 1 - part)):
            lidar[near] = max(lidar[near], share * strength)
    return np.array(lidar)


def serve(name: str, mode: str) -> None:
    # Whatever the package prints must stay out of the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    env = make(name, mode == "quick")
    bounds = [[space.low.tolist(), space.high.tolist()] for space in (env.observation_space, env.action_space)]
    replies.write(json.dumps(bounds).encode() + b"\n")
    replies.flush()
    while request := sys.stdin.buffer.read(8 * (1 + env.action_space.shape[0])):
        order, *action = np.frombuffer(request).tolist()
        if order == STEP:
            observation, *signals, _ = env.step(np.array(action))
        else:
            observation, signals = env.reset(seed=None if order == RESET else int(order))[0], [0.0] * 4
        replies.write(np.concatenate([signals, observation], dtype=np.float64).tobytes())
        replies.flush()


if __name__ == "__main__":
    serve(*sys.argv[1:])
