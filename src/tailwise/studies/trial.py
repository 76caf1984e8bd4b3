"""Prints digests of what a user's environment does, for the keys of its jobs. `Source.trial` gives the input.

Code can take a number from anywhere: a file, a variable, a database, another program. Wherever it came from, it shows
in the problem's table, in the environment's attributes, or in its answers to a fixed series of actions.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import random
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tailwise.pipeline.fingerprint import ABSENT
from tailwise.tasks import GYM_PREFIX

_STEPS = 200
_DEEPEST = 8  # levels of nested lists and mappings, which may hold themselves


@contextlib.contextmanager
def _any_fault() -> Iterator[None]:
    """A fault in the user's code ends a trial, and is left for the job to report. A missing library allows none."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) or type(error).__name__ == "DependencyNotInstalled":
            raise ModuleNotFoundError from error


def table(spec: str, env_args: dict[str, Any]) -> str | None:
    from tailwise.tasks.problems import load_problem, load_rewards

    # An environment that gives no start has no problem of its own, but still has its rewards and their chances.
    for load in (load_problem, load_rewards):
        with _any_fault():
            loaded = load(spec, env_args=env_args)
            return _digest(
                [getattr(loaded, field.name) for field in dataclasses.fields(loaded)], np.float64, texts=True
            )
    return None


def behaviour(env_id: str, env_args: dict[str, Any]) -> dict[str, str]:
    """Digests of a new environment's numeric attributes, and of its first steps under seeded random actions."""
    import gymnasium

    random.seed(0)
    np.random.seed(0)  # noqa: NPY002 (for environments that draw from the global generator)
    found: dict[str, str] = {}
    seen: list[Any] = []
    with _any_fault(), gymnasium.make(env_id, **env_args) as env:
        attributes = {name: value for name, value in vars(env.unwrapped).items() if not name.startswith("_np_random")}
        found = {name: _digest(value) for name, value in attributes.items()}
        env.action_space.seed(0)
        seen.append(env.reset(seed=0))
        for _ in range(_STEPS):
            mask = seen[-1][-1].get("action_mask")
            seen.append(env.step(env.action_space.sample(None if mask is None else np.asarray(mask, np.int8))))
            if any(seen[-1][-3:-1]):
                seen.append(env.reset())
    # Each entry of `info` stands alone, so that one that never repeats, such as a timing, spoils no other.
    names = {name for step in seen for name in step[-1]}
    found |= {f"info {name}": _digest([step[-1].get(name) for step in seen]) for name in names}
    return found | {"steps": _digest([step[:-1] for step in seen])}


def _digest(value: Any, precision: Any = np.float32, *, texts: bool = False) -> str:
    """Single precision hides the last bits, which differ between processors. Text in attributes often holds paths."""

    def parts(value: Any, depth: int) -> Iterator[bytes]:
        if isinstance(value, Mapping | list | tuple) and depth:
            for item in value.items() if isinstance(value, Mapping) else value:
                yield from parts(item, depth - 1)
        elif isinstance(value, int | float | np.generic | np.ndarray) and np.asarray(value).dtype.kind in "biuf":
            yield np.asarray(value, precision if np.asarray(value).dtype.kind == "f" else None).tobytes()
        elif texts and isinstance(value, str):
            yield ascii(value).encode()

    digest = hashlib.sha256()
    for part in parts(value, _DEEPEST):
        digest.update(part)
    return digest.hexdigest()


def main() -> None:
    spec, env_args, as_table = json.load(sys.stdin)
    sys.path.append(str(Path.cwd()))
    with os.fdopen(os.dup(1), "w") as answer:
        os.dup2(2, 1)  # whatever the user's code prints is no part of it
        found: list[object] = []
        try:
            found += [table(spec, env_args)] if as_table else []
            if spec.startswith(GYM_PREFIX):
                first, second = (behaviour(spec.removeprefix(GYM_PREFIX), env_args).items() for _ in range(2))
                found += sorted(first & second)  # what does not repeat cannot be a key
        except ModuleNotFoundError:
            if not any(found):
                return print(ABSENT, file=answer)
        print(found, file=answer)


if __name__ == "__main__":
    main()
