"""Gymnasium environments as a learner's simulator: copies of one environment, or the rows of a vector environment."""

import multiprocessing
import traceback
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import iterate

from tailwise.arrays import Bools, Floats, Ints
from tailwise.deep.parallel import WORKER
from tailwise.deep.task import Image, Step
from tailwise.errors import TailwiseError
from tailwise.tasks.gym_spaces import Costs, Env, Spaces, VectorEnv, five_values

# NumPy's legacy generator and most C libraries take no larger seed.
_SEEDS = 2**31
# Whose turn it is to step each vector environment.
_TURNS: "weakref.WeakKeyDictionary[VectorEnv, object]" = weakref.WeakKeyDictionary()


@contextmanager
def blamed(action: str) -> Iterator[None]:
    """Report whatever a user's code raises as a clear error, with the place."""
    try:
        yield
    except (TailwiseError, MemoryError):
        raise
    except Exception as error:
        cause = error
        while isinstance(cause.__cause__, Exception):
            cause = cause.__cause__
        libraries = tuple(str(Path(file).parent) for file in (gymnasium.__file__, np.__file__, __file__))
        frames = traceback.extract_tb(cause.__traceback__)
        own = [frame for frame in frames if frame.line and not frame.filename.startswith(libraries)]
        place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        if isinstance(cause, gymnasium.error.UnregisteredEnv | ModuleNotFoundError) and not own:
            place = "\nFor an id that my_env.py registers, write gym:my_env:ID, in that file's folder."
        raise TailwiseError(f"The environment failed {action}. {type(cause).__name__}: {cause}{place}") from error


def layers(env: Any) -> Iterator[Any]:
    """An environment's wrappers from the outside in, and then the environment itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield from layers(env.env)


class _FiveValues(gymnasium.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> tuple[Any, Any, Any, Any, Any]:
        return five_values(self.env.step(action))


def _taking_six_values(env: Env) -> Env:
    """Two of the wrappers that `gymnasium.make` adds take five values only, so they are given five."""
    for layer in list(layers(env)):
        if type(layer) in (wrappers.TimeLimit, wrappers.PassiveEnvChecker):
            layer.env = _FiveValues(layer.env)
    return env


def _close(envs: Sequence[Env]) -> None:
    for env in envs:
        env.close()


def _picture(frame: Any) -> Image:
    if not isinstance(frame, np.ndarray) or frame.ndim != 3 or frame.shape[2] < 3:
        raise TailwiseError("The environment draws no picture. A film needs its render_mode='rgb_array'.")
    return frame[:, :, :3].astype(np.uint8)


class Copies:
    """Separate environments, stepped in turn. They are closed when this is discarded."""

    def __init__(self, make: Callable[[], Env], count: int, spaces: Spaces, costs: Costs) -> None:
        self._spaces, self._costs = spaces, costs
        self._envs: list[Env] = []
        weakref.finalize(self, _close, self._envs)
        self._envs.extend(_taking_six_values(make()) for _ in range(count))
        if len({id(env.unwrapped) for env in self._envs}) < count:
            raise TailwiseError("The factory must make a new environment at each call; it returned the same one twice.")
        self._observations = np.zeros((count, spaces.observation_size))
        self._answers: list[Any] = [None] * count
        self._ended = [False] * count

    def reset(self, rows: Ints, seeds: Ints) -> Floats:
        with blamed("in reset"):
            for row, seed in zip(rows.tolist(), seeds.tolist(), strict=True):
                answer = self._envs[row].reset(seed=seed % _SEEDS)
                if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], Mapping)):
                    raise TailwiseError("The environment's reset must return (observation, info).")
                self._observations[row], self._ended[row] = self._spaces.observation(*answer), False
        return self._observations[rows]

    def step(self, actions: Floats) -> Step:
        with blamed("in step"):
            for row, action in enumerate(self._spaces.actions(actions)):
                # Gymnasium leaves a step after the end undefined, so an ended row repeats its last answer.
                if not self._ended[row]:
                    observation, reward, terminated, truncated, info = five_values(self._envs[row].step(action))
                    self._ended[row] = bool(terminated or truncated)
                    self._observations[row] = self._spaces.observation(observation, info, self._ended[row])
                    reward = float(reward if isinstance(reward, float) else np.asarray(reward).item())
                    self._answers[row] = reward, self._costs.read(info), bool(terminated), bool(truncated)
        rewards, costs, terminations, truncations = map(np.array, zip(*self._answers, strict=True))
        return Step(self._observations.copy(), rewards, costs, terminations, truncated=truncations)

    def render(self, row: int) -> Image:
        with blamed("in render"):
            return _picture(self._envs[row].render() if self._envs[row].render_mode else None)


class VectorRows:
    """The first `count` rows of a vector environment, which stays its owner's to close.

    Each episode begins with a masked reset, which gives it its seed and forestalls the next-step autoreset. After a
    same-step autoreset, the ended episode's answer is in the info.
    """

    def __init__(self, envs: VectorEnv, count: int, spaces: Spaces, costs: Costs) -> None:
        if multiprocessing.current_process().name == WORKER:
            raise TailwiseError("A vector environment cannot be shared among cores. An AsyncVectorEnv has its own.")
        if count > envs.num_envs:
            raise TailwiseError(f"The setting environments is {count}, but the vector environment has {envs.num_envs}.")
        core: Any = envs.unwrapped
        if not getattr(core, "shared_memory", True) and core.autoreset_mode is AutoresetMode.NEXT_STEP:
            raise TailwiseError(
                "Without shared_memory, an AsyncVectorEnv in next-step mode resets an episode again after a manual "
                "reset. Turn shared_memory on, or choose another autoreset_mode."
            )
        self._envs, self._count, self._spaces, self._costs = envs, count, spaces, costs
        _TURNS[envs] = self._turn = object()
        self._ended = np.zeros(envs.num_envs, np.bool_)
        with blamed("in reset"):
            self._latest = self._flat(*envs.reset(seed=0), self._ended)

    def reset(self, rows: Ints, seeds: Ints) -> Floats:
        mask, given = np.zeros_like(self._ended), dict(zip(rows.tolist(), (seeds % _SEEDS).tolist(), strict=True))
        mask[rows] = True
        seed: Any = [given.get(row) for row in range(len(mask))]
        with blamed("to reset some rows, as reset(seed=[…], options={'reset_mask': …})"):
            observations = self._flat(*self._envs.reset(seed=seed, options={"reset_mask": mask}), ~mask)
        # The info holds action masks for the rows that were reset, and no others.
        sensed = slice(self._spaces.observation_size - self._spaces.masked * self._spaces.action_size)
        if not np.array_equal(observations[~mask, sensed], self._latest[~mask, sensed], equal_nan=True):
            raise TailwiseError("The vector environment ignores options['reset_mask']: the other rows changed too.")
        self._latest[rows], self._ended[rows] = observations[rows], False
        return observations[rows]

    def step(self, actions: Floats) -> Step:
        if _TURNS[self._envs] is not self._turn:
            raise TailwiseError("A vector environment serves one training or evaluation at a time.")
        # With autoreset disabled, an ended row must not be stepped. What it does from here on is ignored.
        if len(idle := np.flatnonzero(self._ended)):
            self.reset(idle, np.zeros_like(idle))
        every = np.resize(actions, (len(self._ended), actions.shape[1]))
        if self._spaces.masked:
            # A spare row, or one that has ended, is given an action that was chosen for another state.
            masks = self._latest[:, -self._spaces.action_size :]
            every = np.where(np.take_along_axis(masks, every.astype(np.int64), 1), every, masks.argmax(axis=1)[:, None])
        with blamed("in step"):
            observations, rewards, terminated, truncated, info = five_values(
                self._envs.step(self._spaces.actions(every))
            )
            self._ended = np.logical_or(terminated, truncated)
            before, self._latest = self._latest, self._flat(observations, info, self._ended)
            seen, costs = self._latest[: self._count].copy(), []
            for row in range(self._count):
                final = self._ended[row] and "final_obs" in info
                if final:
                    # The reset may have written over a reused array; the step before is then the nearest that is left.
                    last = self._spaces.observation(info["final_obs"][row], mask_of(row, info["final_info"]), True)
                    seen[row] = before[row] if np.array_equal(last, seen[row]) else last
                costs.append(self._costs.read(_info_of(row, info["final_info"] if final else info)))
        kept = slice(self._count)
        terminated, truncated = (np.array(flags, np.bool_)[kept] for flags in (terminated, truncated))
        return Step(seen, np.array(rewards, np.float64)[kept], np.array(costs), terminated, truncated=truncated)

    def render(self, row: int) -> Image:
        with blamed("in render"):
            frames = self._envs.render() if self._envs.render_mode else None
        return _picture(None if frames is None else frames[row])

    def _flat(self, observations: Any, info: Mapping[str, Any], idle: Bools) -> Floats:
        if not self._spaces.discrete and isinstance(self._envs.single_observation_space, gymnasium.spaces.Box):
            return np.array(observations, np.float64).reshape(self._envs.num_envs, self._spaces.observation_size)
        rows = enumerate(iterate(self._envs.observation_space, observations))
        return np.array([self._spaces.observation(seen, mask_of(row, info), idle[row]) for row, seen in rows])


def mask_of(row: int, info: Mapping[str, Any]) -> dict[str, Any]:
    """One row's info, as far as its action mask."""
    given = "action_mask" in info and ("_action_mask" not in info or info["_action_mask"][row])
    return {"action_mask": info["action_mask"][row]} if given else {}


def _info_of(row: int, info: Mapping[str, Any], costs_only: bool = False) -> dict[str, Any]:
    """One row's keys, with the values of its costs. A key's mask is under that key with an underscore before it."""
    found: dict[str, Any] = {}
    for key, values in info.items():
        mask = info.get(f"_{key}")
        if str(key).startswith("_") or (mask is not None and not mask[row]):
            continue
        if not costs_only and key != "cost":
            found[key] = None
        elif isinstance(values, Mapping):
            found[key] = _info_of(row, values, costs_only=True)
        elif mask is not None and values.dtype.kind in "biu":
            raise TailwiseError(
                f"Return the cost {key!r} as a float at every step. A vector environment gives all rows the first "
                "one's type, so a whole number there would cut another's 0.9 down to 0."
            )
        else:
            found[key] = values[row]
    return found
