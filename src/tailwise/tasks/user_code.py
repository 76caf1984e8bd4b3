"""The user's own modules, which `gym:MODULE:ID` and `py:MODULE:NAME` name."""

import importlib
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tailwise.errors import TailwiseError
from tailwise.tabular.model import Model
from tailwise.tabular.names import suggest


def search_current_folder() -> None:
    """Let modules in the current folder be imported. It comes last, so that it hides no installed package."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()


def python_problem(spec: str, arguments: Mapping[str, Any]) -> Model:
    """The model that `py:MODULE:NAME` names, or that this function returns for these arguments."""
    _, module_name, name = [*spec.split(":", 2), ""][:3]
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
    if not (name and module_name) or module_name.startswith("."):
        raise TailwiseError(f"Write py:MODULE:NAME, as py:shop:problem for `problem` in shop.py; not {spec}.")
    search_current_folder()
    try:
        module = importlib.import_module(module_name)
        if not hasattr(module, name):
            offered = [each for each in vars(module) if not each.startswith("_")]
            raise TailwiseError(f"{spec}: {module.__file__ or module_name} has no {name!r}. {suggest(name, offered)}")
        found = getattr(module, name)
        if arguments and not callable(found):
            raise TailwiseError(f"{spec} is not a function, so it takes no arguments ({', '.join(arguments)}).")
        model = found(**arguments) if callable(found) else found
    except (TailwiseError, MemoryError):
        raise
    except Exception as error:  # the user's code may raise anything
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename)]
        where = f" in {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        raise TailwiseError(f"{spec} failed{where}. {type(error).__name__}: {error}") from error
    if not isinstance(model, Model):
        raise TailwiseError(f"{spec} gives a {type(model).__name__}, not a Model. Build one with from_function.")
    return model


def _is_users(filename: str) -> bool:
    libraries = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]), "<")
    return not filename.startswith(tuple(f"{each}/" if each != "<" else each for each in libraries))
