"""A run's checkpoint: what it is a run of, and whether a call may carry on from it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tailwise.deep.learner import Learner
from tailwise.deep.settings import Settings, settings_for
from tailwise.deep.states import State, nest, part_of
from tailwise.deep.task import Task
from tailwise.errors import TailwiseError
from tailwise.storage import read_archive, write_archive

CHECKPOINT_FILE = "checkpoint.npz"
OTHERWISE = "Choose another folder, or pass --force (overwrite=True in Python) to start again."
_KIND, _VERSION = "checkpoint", 2
# These may differ between the calls that make one run.
_LENGTH, _FREE = ("steps", "patience"), ("verdict_share", "older_defaults")


def stored_header(folder: Path) -> dict[str, Any]:
    try:
        with read_archive(folder / CHECKPOINT_FILE, _KIND, _VERSION) as (header, _):
            return header | {"identity": dict(header["identity"])}
    except TailwiseError as error:
        raise TailwiseError(f"{error} {OTHERWISE}") from error


def chosen_outright(task: Task, settings: Settings) -> dict[str, Any]:
    """The settings that were given, or that differ from their method's defaults for this task."""
    defaults, given = settings_for(task, method=settings.method).model_dump(), settings.model_fields_set
    return {name: value for name, value in settings.model_dump().items() if name in given or value != defaults[name]}


def has_older_defaults(header: Mapping[str, Any]) -> bool:
    return bool(header["version"] == 1 or header["identity"].get("older_defaults"))


def settings_to_resume(task: Task, settings: Settings, header: Mapping[str, Any]) -> Settings:
    """A run keeps the settings that it began with where the defaults have changed since, as they did for format 2."""
    stored, kind = header["identity"], type(settings)
    if not has_older_defaults(header) or stored["method"] != settings.method:
        return settings
    kept = {name: stored[name] for name in kind.model_fields if name in stored}
    return kind.model_validate(kept | chosen_outright(task, settings))


def check_same_run(folder: Path, stored: Mapping[str, Any], identity: Mapping[str, Any], version: int) -> None:
    for name in (name for name in {**identity, **stored} if name not in (*_LENGTH, *_FREE)):
        new_setting = version == 1 and name not in stored and name not in ("objective", "from")
        if not new_setting and stored.get(name) != identity.get(name):
            raise TailwiseError(
                f"{folder} holds a run with {name} {stored.get(name)}, not {identity.get(name)}. {OTHERWISE}"
            )


def resume(learner: Learner, folder: Path, identity: Mapping[str, Any]) -> None:
    """Restore the learner, and give it more steps if `identity` asks for them."""
    with read_archive(folder / CHECKPOINT_FILE, _KIND, _VERSION) as (header, arrays):
        learner.restore(*(_from_format_1(header, arrays, learner) if header["version"] == 1 else (header, arrays)))
    stored = header["identity"]
    if identity["steps"] > learner.steps and any(stored.get(name) != identity[name] for name in _LENGTH):
        learner.extend()
    elif stored["steps"] != identity["steps"]:
        raise TailwiseError(
            f"{folder} holds a run with steps {stored['steps']}, of which {learner.steps} are done. Ask for more than "
            f"that to carry on. {OTHERWISE}"
        )


def save(learner: Learner, folder: Path, identity: Mapping[str, Any]) -> None:
    header, arrays = learner.state()
    for name, values in arrays.items():
        if not np.isfinite(values).all():
            raise TailwiseError(f"Training diverged: {name} is not finite. The last checkpoint has been kept.")
    write_archive(folder / CHECKPOINT_FILE, _KIND, _VERSION, header | {"identity": identity}, arrays, overwrite=True)


def _from_format_1(header: dict[str, Any], arrays: State, learner: Learner) -> tuple[dict[str, Any], State]:
    stored, candidates = header["identity"], []
    batch = stored["environments"] * stored["segment"] * stored["repeat"]
    updates, last = header["updates"], -(-stored["steps"] // batch)
    if chosen := header["chosen"]:
        candidates = [learner.snapshot().header() | chosen | {"beta": arrays["chosen.beta"].tolist()}]
    header = header | {
        "timetable": {"last": last, "updates": updates, "progress": updates / last},
        "steps": updates * batch,
        "start": 0,
        "leader": {},
        "selection": {"candidates": candidates, "seen": {}},
    }
    return header, arrays | nest(**{"candidates.0": part_of(arrays, "chosen.actor")})
