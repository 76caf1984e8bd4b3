"""What a PROBLEM on the command line or in the parameters stands for: a file, `gym:ID`, `py:…` or a built-in.

Each kind imports its own libraries, and only when it is asked for.
"""

import importlib
import inspect
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tailwise.errors import TailwiseError
from tailwise.storage import PathLike
from tailwise.tabular.model import Model
from tailwise.tabular.reading import reading
from tailwise.tabular.rewards import Rewards
from tailwise.tasks import GYM_PREFIX
from tailwise.tasks.user_code import python_problem

PYTHON_PREFIX = "py:"

# The module in this package, which has a function of the same name and a HORIZON, and that function's arguments.
BUILT_INS: dict[str, tuple[str, tuple[int, ...]]] = {
    "grid:1": ("grid", (1,)),
    "grid:2": ("grid", (2,)),
    "hazard-grid": ("hazard_grid", ()),
}

EnvArgs = Mapping[str, Any] | None


def load_problem(
    spec: PathLike,
    *,
    start: Any = None,
    env_args: EnvArgs = None,
    need_reward: bool = True,
    ignore: Iterable[str] = (),
    exact_names: bool = False,
) -> Model:
    """The problem that `spec` names.

    `env_args` go to a Gymnasium environment, a Python function, a built-in problem or `read_prism`. The other arguments
    are as in `read_problem`.
    """
    spec, arguments = os.fspath(spec), env_args or {}
    with reading(ignore, exact_names):
        if not _is_table(spec):
            return _model(spec, arguments, start, need_start=True, need_reward=need_reward)
        if arguments:
            raise TailwiseError(f"{spec} is a table, so it takes no environment arguments ({', '.join(arguments)}).")
        from tailwise.tabular.readers import read_problem

        return read_problem(spec, start=start, need_reward=need_reward)


def load_rewards(
    spec: PathLike,
    *,
    column: str = "reward",
    env_args: EnvArgs = None,
    ignore: Iterable[str] = (),
    exact_names: bool = False,
) -> Rewards:
    """The rewards, or the cost `column`, of a reward table or of any problem."""
    spec, cost = os.fspath(spec), None if column == "reward" else column
    with reading(ignore, exact_names):
        if not _is_table(spec):
            model = _model(spec, env_args or {}, None, need_start=False, need_reward=cost is None)
            return Rewards.from_model(model, cost)
        from tailwise.tabular.readers import read_rewards

        # `env_args` are not refused here: they may be meant for the problem that these rewards go with.
        return read_rewards(spec, column)


def load_possible(
    spec: PathLike, *, env_args: EnvArgs = None, ignore: Iterable[str] = (), exact_names: bool = False
) -> Rewards:
    """The outcomes that can happen, from a table that lists them or from any problem. Their values mean nothing."""
    spec = os.fspath(spec)
    with reading(ignore, exact_names):
        if not _is_table(spec):
            return Rewards.from_model(_model(spec, env_args or {}, None, need_start=False, need_reward=False))
        from tailwise.tabular.readers import read_possible

        return read_possible(spec)


def _is_table(spec: str) -> bool:
    if spec.startswith((GYM_PREFIX, PYTHON_PREFIX)) or spec in BUILT_INS:
        return False
    if not Path(spec).exists():
        raise TailwiseError(
            f"There is no file at {spec}. A problem is a file, gym:ID, py:MODULE:NAME, or one of "
            f"{', '.join(BUILT_INS)}."
        )
    from tailwise.tabular.readers.files import MODEL_SUFFIXES, suffix_of

    return suffix_of(spec) not in MODEL_SUFFIXES


def _model(spec: str, arguments: Mapping[str, Any], start: Any, *, need_start: bool, need_reward: bool) -> Model:
    """A problem of any kind but a table."""
    if spec.startswith(GYM_PREFIX):
        from tailwise.tasks.gym_tables import from_gymnasium, make_env

        with make_env(spec.removeprefix(GYM_PREFIX), arguments) as env:
            return from_gymnasium(env, start=start, need_start=need_start)
    if spec.startswith(PYTHON_PREFIX) or spec in BUILT_INS:
        model = _built_in(spec, arguments) if spec in BUILT_INS else python_problem(spec, arguments)
        return model if start is None else model.with_start(start)
    from tailwise.tabular.readers.prism import read_prism

    if unknown := set(arguments) - {"goal", "reward"}:
        raise TailwiseError(f"{spec} has no argument {min(unknown)!r}. It takes: goal, reward.")
    return read_prism(
        spec, **{key: str(value) for key, value in arguments.items()}, start=start, need_reward=need_reward
    )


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
