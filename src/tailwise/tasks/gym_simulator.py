"""Gymnasium environments with discrete spaces, as black boxes for the explorer."""

import inspect
import itertools
import json
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tailwise.errors import TailwiseError, TooLargeError
from tailwise.tabular.exploration import BlackBox
from tailwise.tabular.model import Model
from tailwise.tabular.names import name_of
from tailwise.tasks import GYM_PREFIX
from tailwise.tasks.problems import load_problem

if TYPE_CHECKING:
    import gymnasium

MAX_SPACE_SIZE = 2_000_000


class GymSimulator:
    """An environment seen through `reset` and `step` alone; its rewards are discarded.

    Its spaces may be Discrete, MultiDiscrete or MultiBinary, or tuples of those. The observation must be the whole
    state. A truncated episode is cut short without counting as ended.
    """

    def __init__(self, env: "gymnasium.Env[Any, Any]") -> None:
        if getattr(env.unwrapped, "fickle_passenger", False):
            raise TailwiseError(
                "Whether the fickle passenger may still change their mind is not in the observation, so no plan or "
                "certificate from exploring it would hold. Set fickle_passenger=False."
            )
        self._env, self.origin = env, _origin(env)
        self._moves = _elements(env.action_space, "action")
        self.states = tuple(map(name_of, _elements(env.observation_space, "observation")))
        self.actions = tuple(map(name_of, self._moves))
        self._index = {name: position for position, name in enumerate(self.states)}

    def reset(self, seed: int | None) -> int:
        return self._position(self._env.reset(seed=seed)[0])

    def step(self, action: int) -> tuple[int, bool, bool]:
        observation, _, terminated, truncated, _ = self._env.step(self._moves[action])
        return self._position(observation), bool(terminated), bool(truncated)

    def _position(self, observation: object) -> int:
        try:
            return self._index[name_of(observation)]
        except KeyError:
            space = self._env.observation_space
            raise TailwiseError(f"The environment gave the observation {observation!r}, outside its {space}.") from None


def _origin(env: "gymnasium.Env[Any, Any]") -> str | None:
    """The environment's class and the arguments that differ from its defaults, if it came from `gymnasium.make`."""
    if (spec := env.unwrapped.spec) is None:
        return None

    def text(value: object) -> str:
        return json.dumps(
            value, default=lambda part: getattr(part, "tolist", lambda: type(part).__name__)(), skipkeys=True
        )

    kind = type(env.unwrapped)
    defaults = {name: text(parameter.default) for name, parameter in inspect.signature(kind).parameters.items()}
    given = {name: text(value) for name, value in sorted(spec.kwargs.items()) if name != "render_mode"}
    changed = [f"{name}={value}" for name, value in given.items() if value != defaults.get(name)]
    return f"{kind.__name__}({', '.join(changed)})"


def _elements(space: "gymnasium.Space[Any]", role: str) -> list[Any]:
    """Every member of a discrete space, in the form that the environment takes."""
    import numpy as np
    from gymnasium import spaces

    parts: list[Any]
    if isinstance(space, spaces.Discrete):
        parts = [range(int(space.start), int(space.start) + int(space.n))]
    elif isinstance(space, spaces.MultiDiscrete):
        parts = [range(int(low), int(low + n)) for low, n in zip(space.start.flat, space.nvec.flat, strict=True)]
    elif isinstance(space, spaces.MultiBinary):
        parts = [range(2)] * math.prod(space.shape)
    elif isinstance(space, spaces.Tuple):
        parts = [_elements(part, role) for part in space]
    else:
        raise TailwiseError(f"Exploration needs a discrete {role} space, and this one is a {type(space).__name__}.")
    if math.prod(map(len, parts)) > MAX_SPACE_SIZE:
        raise TooLargeError(f"The {role} space {space} has over {MAX_SPACE_SIZE:,} members, too many for a table.")
    if isinstance(space, spaces.Discrete):
        return list(parts[0])
    members = itertools.product(*parts)
    if isinstance(space, spaces.Tuple):
        return list(members)
    return list(np.array(list(members), space.dtype).reshape(-1, *space.shape))


def load_simulator(
    spec: str, *, start: Any = None, env_args: Mapping[str, Any] | None = None, black_box: bool = False
) -> Model | BlackBox:
    """The problem that `spec` names, as a table where it has one, since tables are sampled far faster."""
    if not spec.startswith(GYM_PREFIX):
        if black_box:
            raise TailwiseError(f"Only a Gymnasium environment can be explored as a black box; {spec} is a table.")
        return load_problem(spec, start=start, env_args=env_args, need_reward=False)
    from tailwise.tasks.gym_tables import from_gymnasium, has_table, make_env

    env = make_env(spec.removeprefix(GYM_PREFIX), env_args)
    if not black_box and has_table(env):
        with env:
            return from_gymnasium(env, start=start)
    if start is not None:
        raise TailwiseError("A black box starts where its reset puts it, so it takes no start.")
    return GymSimulator(env)
