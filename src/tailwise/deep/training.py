"""A training run in a folder: checkpoints, resuming, and the files that it hands over."""

import csv
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tailwise.checks import require_memory
from tailwise.deep.evaluation import check_seed
from tailwise.deep.learner import Learner, Row
from tailwise.deep.policy import POLICY_FILE, DeepPolicy, describe
from tailwise.deep.settings import Settings, settings_for
from tailwise.deep.states import torch_threads
from tailwise.deep.task import Task
from tailwise.errors import TailwiseError
from tailwise.storage import PathLike, atomic_path, read_archive, write_archive

CHECKPOINT_FILE, CURVE_FILE, VALIDATION_FILE = "checkpoint.npz", "curve.csv", "validation.csv"
_KIND, _VERSION = "checkpoint", 1
_OTHERWISE = "Choose another folder, or pass --force (overwrite=True in Python) to start again."


def train(
    task: Task,
    out: PathLike,
    settings: Settings | None = None,
    seed: int = 0,
    *,
    overwrite: bool = False,
    watch: Callable[[Learner], object] = lambda _: None,
    checkpoint_seconds: float = 30.0,
) -> DeepPolicy:
    """Train into the folder `out`, and return the policy saved there. Check its `safe`.

    The same call carries on from the last checkpoint, and ends with the same weights as an unbroken run on this kind
    of processor. `watch` is called after every update.
    """
    if not isinstance(settings, Settings | None):
        raise TailwiseError("Make the settings with settings_for(task, ...).")
    settings = settings_for(task, **settings.model_dump()) if settings else settings_for(task)
    folder, seed = Path(out), check_seed(seed)
    identity = {**describe(task), "seed": seed, **settings.model_dump(mode="json")}
    _check_size(task, settings)
    resuming = _check_folder(folder, identity, overwrite)
    with torch_threads(settings.threads):
        learner = Learner(task, settings, seed)
        if resuming:
            with read_archive(folder / CHECKPOINT_FILE, _KIND, _VERSION) as (header, arrays):
                learner.restore(header, arrays)
        else:
            learner.warm_up()
            _save(learner, folder, identity, replacing=True)
        due = time.monotonic() + checkpoint_seconds
        while not learner.finished:
            learner.advance()
            if learner.finished or time.monotonic() >= due:
                began = time.process_time()
                _save(learner, folder, identity)
                # A large replay takes seconds to save, and is saved that much less often.
                due = time.monotonic() + checkpoint_seconds * max(1.0, time.process_time() - began)
            watch(learner)
    _write_tables(learner, folder)
    learner.policy.save(folder / POLICY_FILE, overwrite=True)
    return learner.policy


def _check_size(task: Task, settings: Settings) -> None:
    signals, inputs = 1 + len(task.limits), len(settings.sensors or range(task.observation_size))
    (learned, kept), members = settings.footprint, signals * settings.ensemble
    numbers = (
        learned * (6 * inputs + 8 * members * settings.atoms + 8 * signals * task.action_size)
        + 2 * kept * (2 * inputs + task.action_size + 8 * signals)
        + 4 * settings.environments * task.episode_length * task.action_size
        + 6 * members * settings.critic_width * (settings.critic_width + inputs + settings.atoms)
        + 20 * signals * settings.width * (settings.width + inputs)
        + 6 * learned * settings.width
        + 2 * settings.validation_episodes * task.episode_length * signals
    )
    require_memory(4 * numbers, "This training", "Lower environments, segment, a width or validation_episodes.")


def _check_folder(folder: Path, identity: dict[str, Any], overwrite: bool) -> bool:
    """Whether there is a run to resume. Anything else that would be replaced is refused."""
    if folder.exists() and not folder.is_dir():
        raise TailwiseError(f"{folder} is a file; a run needs a folder.")
    if overwrite:
        return False
    if not (folder / CHECKPOINT_FILE).exists():
        if found := [name for name in (POLICY_FILE, CURVE_FILE, VALIDATION_FILE) if (folder / name).exists()]:
            raise TailwiseError(f"{folder} already holds {found[0]}. {_OTHERWISE}")
        return False
    try:
        with read_archive(folder / CHECKPOINT_FILE, _KIND, _VERSION) as (header, _):
            earlier = dict(header["identity"])
    except TailwiseError as error:
        raise TailwiseError(f"{error} {_OTHERWISE}") from error
    for name, value in identity.items():
        if earlier.get(name) != value:
            raise TailwiseError(f"{folder} holds a run with {name} {earlier.get(name)}, not {value}. {_OTHERWISE}")
    return True


def _save(learner: Learner, folder: Path, identity: dict[str, Any], replacing: bool = False) -> None:
    header, arrays = learner.state()
    for name, values in arrays.items():
        if not np.isfinite(values).all():
            raise TailwiseError(f"Training diverged: {name} is not finite. The last checkpoint has been kept.")
    if replacing:
        # An old policy must not outlive its checkpoint, or it would pass for this run's.
        for name in (POLICY_FILE, CURVE_FILE, VALIDATION_FILE):
            (folder / name).unlink(missing_ok=True)
    write_archive(folder / CHECKPOINT_FILE, _KIND, _VERSION, header | {"identity": identity}, arrays, overwrite=True)
    _write_tables(learner, folder)


def _write_tables(learner: Learner, folder: Path) -> None:
    for name, rows in ((CURVE_FILE, learner.curve), (VALIDATION_FILE, learner.validations)):
        if rows:
            _write_rows(folder / name, rows)


def _write_rows(path: Path, rows: Sequence[Row]) -> None:
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        cells = ([f"{cell:.6g}" if isinstance(cell, float) else cell for cell in row.values()] for row in rows)
        csv.writer(file, lineterminator="\n").writerows([list(rows[0]), *cells])
