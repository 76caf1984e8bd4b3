"""`gym:ID` on the command line. Making an environment runs its code, so only the user may name one, never a file.

A training leaves a note in the user's own settings folder, which lets `tailwise evaluate RUN` do without the name.
"""

import ast
import hashlib
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import click

from tailwise.errors import TailwiseError
from tailwise.storage import atomic_path
from tailwise.tasks.gym_task import stored_arguments


class Named(NamedTuple):
    """An environment as the user named it, and the folder in which they did."""

    name: str
    env_args: dict[str, Any]
    folder: str

    def make_importable(self) -> None:
        """Let `gym:module:ID` find a module in that folder. It comes last, so that it hides no installed package."""
        if self.name.count(":") > 1 and self.folder not in sys.path:
            sys.path.append(self.folder)

    def remember(self, run: Path) -> None:
        # Without the note, the user is only asked for the name again.
        with suppress(OSError), atomic_path(_note(run)) as scratch:
            scratch.write_text(repr(tuple(self)), "utf-8")


def named_here(name: str, env_args: dict[str, Any]) -> Named:
    return Named(name, env_args, str(Path.cwd()))


def environment_for(run: Path, trained: Mapping[str, Any], name: str | None, env_args: dict[str, Any]) -> Named:
    """The environment to evaluate `run` on. `trained` is what its policy file says of its task."""
    if not isinstance(stored := trained["arguments"].get("env_args", {}), dict):
        raise TailwiseError(f"The policy in {run} is damaged: its environment's arguments have no names.")
    command = _command(run, trained["name"], stored)
    if name is None:
        with suppress(OSError, ValueError, SyntaxError, TypeError):
            noted = Named(*ast.literal_eval(_note(run).read_text("utf-8")))
            if (noted.name, stored_arguments(noted.env_args)) == (trained["name"], stored):
                return noted._replace(env_args=noted.env_args | env_args)
        raise TailwiseError(
            f"{run} was not trained here, and making its environment would run code that its file chooses. If you "
            f"trust this one, name it yourself:\n    {command}"
        )
    if name == trained["name"] and (missing := sorted(stored.keys() - env_args.keys())):
        raise TailwiseError(
            f"{run} was trained with the argument {missing[0]!r}. Give it again, with that value or another:\n"
            f"    {command}"
        )
    return named_here(name, env_args)


def _note(run: Path) -> Path:
    folder = (run if run.is_dir() else run.parent).resolve()
    return Path(click.get_app_dir("tailwise"), "runs", hashlib.sha256(bytes(folder)).hexdigest())


def _command(run: Path, name: str, env_args: Mapping[str, Any]) -> str:
    options = (word for key, value in env_args.items() for word in ("--env-arg", f"{key}={value!r}"))
    command = shlex.join(["tailwise", "evaluate", str(run), name, *options])
    return command if command.isprintable() else ascii(command)
