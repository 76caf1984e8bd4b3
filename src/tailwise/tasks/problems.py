"""What a PROBLEM on the command line or in the parameters stands for: a CSV file, `gym:ID` or a built-in.

Each kind imports its own libraries, and only when it is asked for.
"""

import importlib
import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tailwise.errors import TailwiseError
from tailwise.storage import PathLike
from tailwise.tabular.model import Model
from tailwise.tabular.rewards import Rewards
from tailwise.tasks import GYM_PREFIX

# The module in this package, which has a function of the same name and a HORIZON, and that function's arguments.
BUILT_INS: dict[str, tuple[str, tuple[int, ...]]] = {
    "grid:1": ("grid", (1,)),
    "grid:2": ("grid", (2,)),
    "hazard-grid": ("hazard_grid", ()),
}

EnvArgs = Mapping[str, Any] | None


def load_problem(spec: PathLike, *, start: Any = None, env_args: EnvArgs = None, need_reward: bool = True) -> Model:
    """The problem that `spec` names. `env_args` go to a Gymnasium environment or to a built-in problem."""
    spec = os.fspath(spec)
    if spec.startswith(GYM_PREFIX):
        from tailwise.tasks.gym_tables import from_gymnasium, make_env

        with make_env(spec.removeprefix(GYM_PREFIX), env_args) as env:
            return from_gymnasium(env, start=start)
    if spec in BUILT_INS:
        model = _built_in(spec, env_args or {})
        return model if start is None else model.with_start(start)
    from tailwise.tabular.readers import read_problem

    return read_problem(_table_path(spec, env_args), start=start, need_reward=need_reward)


def load_rewards(spec: PathLike, *, column: str = "reward", env_args: EnvArgs = None) -> Rewards:
    """The rewards, or the cost `column`, of a reward table or of any problem."""
    spec = os.fspath(spec)
    cost = None if column == "reward" else column
    if spec.startswith(GYM_PREFIX):
        from tailwise.tasks.gym_tables import from_gymnasium, make_env

        with make_env(spec.removeprefix(GYM_PREFIX), env_args) as env:
            return Rewards.from_model(from_gymnasium(env, need_start=False), cost)
    if spec in BUILT_INS:
        return Rewards.from_model(_built_in(spec, env_args or {}), cost)
    from tailwise.tabular.readers import read_rewards

    # `env_args` are not refused here: they may be meant for the problem that these rewards go with.
    return read_rewards(_table_path(spec, None), column)


def default_horizon(spec: PathLike) -> int | None:
    """The horizon of a built-in problem; other problems have none."""
    if (spec := os.fspath(spec)) not in BUILT_INS:
        return None
    return int(importlib.import_module(f"{__package__}.{BUILT_INS[spec][0]}").HORIZON)


def _built_in(spec: str, options: Mapping[str, Any]) -> Model:
    name, arguments = BUILT_INS[spec]
    build = getattr(importlib.import_module(f"{__package__}.{name}"), name)
    known = dict(list(inspect.signature(build).parameters.items())[len(arguments) :])
    if unknown := set(options) - set(known):
        raise TailwiseError(f"{spec} has no argument {min(unknown)!r}. It takes: {', '.join(known) or 'none'}.")
    for key, value in options.items():
        if isinstance(known[key].default, bool) and value not in (True, False):
            raise TailwiseError(f"The argument {key} of {spec} is true or false, not {value!r}.")
    try:
        model: Model = build(*arguments, **options)
    except TypeError as error:
        raise TailwiseError(f"{spec} cannot be made with {dict(options)}: {error}.") from error
    return model


def _table_path(spec: str, env_args: EnvArgs) -> Path:
    if not Path(spec).exists():
        raise TailwiseError(
            f"There is no file at {spec}. A problem is a CSV file, gym:ID, or one of {', '.join(BUILT_INS)}."
        )
    if env_args:
        raise TailwiseError(f"{spec} is a table, so it takes no environment arguments ({', '.join(env_args)}).")
    return Path(spec)
