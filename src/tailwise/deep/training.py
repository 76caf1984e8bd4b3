"""A training run in a folder, and the files that it hands over."""

import csv
import hashlib
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tailwise.checks import require_memory
from tailwise.deep import checkpoints
from tailwise.deep.checkpoints import CHECKPOINT_FILE, OTHERWISE
from tailwise.deep.episodes import check_seed
from tailwise.deep.learner import Learner
from tailwise.deep.parallel import simulator_on
from tailwise.deep.policy import POLICY_FILE, DeepPolicy
from tailwise.deep.selection import Row
from tailwise.deep.settings import Settings, settings_for
from tailwise.deep.states import torch_threads
from tailwise.deep.task import Task, describe
from tailwise.errors import TailwiseError
from tailwise.storage import PathLike, atomic_path

CURVE_FILE, VALIDATION_FILE = "curve.csv", "validation.csv"
_RESULTS = (POLICY_FILE, CURVE_FILE, VALIDATION_FILE)
# What a network's weights mean depends on these, so a run from another's policy takes them over.
_INHERITED = ("width", "sensors", "sensor_powers", "least_deviation", "action_scale")


def train(
    task: Task,
    out: PathLike,
    settings: Settings | None = None,
    seed: int = 0,
    *,
    overwrite: bool = False,
    watch: Callable[[Learner], object] = lambda _: None,
    start_from: DeepPolicy | PathLike | None = None,
    cores: int = 1,
    checkpoint_seconds: float = 30.0,
) -> DeepPolicy:
    """Train into the folder `out`, and return the policy saved there. Check its `verdict`.

    The same call carries on from the last checkpoint, and ends with the same weights as an unbroken run on this kind
    of processor, with any number of `cores`. With more steps, it trains a finished run further. `start_from` is a
    policy, or another run's folder, to begin with. `watch` is called after every update.
    """
    if not isinstance(settings, Settings | None):
        raise TailwiseError("Make the settings with settings_for(task, ...).")
    task.check_trainable()
    settings = settings or settings_for(task)
    # They may have been made for another task, or copied with changes that nothing has checked.
    checked = settings_for(task, **settings.model_dump())
    settings = checked.model_construct(settings.model_fields_set, **dict(checked))
    folder, seed, identity = Path(out), check_seed(seed), describe(task)
    start = start_from if start_from is None or isinstance(start_from, DeepPolicy) else _start(Path(start_from), folder)
    if start is not None:
        settings = _inheriting(task, settings, start)
        weights = b"".join(start.weights[name].tobytes() for name in sorted(start.weights))
        identity["from"] = hashlib.sha256(weights).hexdigest()[:16]
    if stored := _run_in(folder, overwrite):
        settings = checkpoints.settings_to_resume(task, settings, stored)
        identity |= {"older_defaults": True} if checkpoints.has_older_defaults(stored) else {}
    identity |= {"seed": seed, **settings.model_dump(mode="json")}
    if stored:
        checkpoints.check_same_run(folder, stored["identity"], identity, stored["version"])
    _check_size(task, settings)
    with simulator_on(cores, task, settings.environments) as simulator, torch_threads(settings.threads):
        learner = Learner(task, settings, seed, simulator)
        if stored:
            checkpoints.resume(learner, folder, identity)
            if earlier := _saved_policy(folder):
                terms = earlier.steps_run, earlier.most_costs, earlier.settings.verdict_share
                if learner.finished and terms == (learner.steps, dict(task.most_costs), settings.verdict_share):
                    return earlier
                learner.remember(earlier)
        else:
            learner.warm_up(start)
            # An old policy must not outlive its checkpoint, or it would pass for this run's.
            for name in _RESULTS:
                (folder / name).unlink(missing_ok=True)
            checkpoints.save(learner, folder, identity)
        due = time.monotonic() + checkpoint_seconds
        while not learner.finished:
            learner.advance()
            if time.monotonic() >= due:
                began = time.process_time()
                checkpoints.save(learner, folder, identity)
                _write_tables(learner, folder)
                # A large replay takes seconds to save, and is saved that much less often.
                due = time.monotonic() + checkpoint_seconds * max(1.0, time.process_time() - began)
            watch(learner)
        checkpoints.save(learner, folder, identity)
        policy = learner.conclude()
    _write_tables(learner, folder)
    policy.save(folder / POLICY_FILE, overwrite=True)
    return policy


def _start(source: Path, folder: Path) -> DeepPolicy:
    if folder.resolve() in (source.resolve(), source.resolve().parent):
        raise TailwiseError(f"A run cannot start from itself. To train {folder} further, ask for more steps.")
    return DeepPolicy.load(source)


def _inheriting(task: Task, settings: Settings, start: DeepPolicy) -> Settings:
    start.check_fit(task, costs=False)
    chosen, theirs = checkpoints.chosen_outright(task, settings), start.settings.model_dump(include={*_INHERITED})
    for name in _INHERITED:
        if chosen.get(name, theirs[name]) != theirs[name]:
            raise TailwiseError(f"The policy to start from has {name} {theirs[name]}, which cannot be changed.")
    settings = settings.model_copy(update=theirs | {"repeats": None})
    return settings if "repeat" in chosen else settings.holding(start.settings.repeat)


def _run_in(folder: Path, overwrite: bool) -> dict[str, Any] | None:
    """The header of the checkpoint to resume from, if any. Anything else that would be replaced is refused."""
    if folder.exists() and not folder.is_dir():
        raise TailwiseError(f"{folder} is a file; a run needs a folder.")
    if overwrite:
        return None
    if (folder / CHECKPOINT_FILE).exists():
        return checkpoints.stored_header(folder)
    if found := [name for name in _RESULTS if (folder / name).exists()]:
        raise TailwiseError(f"{folder} already holds {found[0]}. {OTHERWISE}")
    return None


def _saved_policy(folder: Path) -> DeepPolicy | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return DeepPolicy.load(folder)
    except TailwiseError:
        return None


def _check_size(task: Task, settings: Settings) -> None:
    signals, inputs = 1 + len(task.limits), len(settings.sensors or range(task.observation_size))
    (learned, kept), members = settings.footprint, signals * settings.ensemble
    numbers = (
        learned * (6 * inputs + 8 * members * settings.atoms + 8 * signals * task.action_size)
        + 2 * kept * (2 * inputs + task.action_size + 8 * signals)
        + 4 * settings.environments * task.episode_length * task.action_width
        + 6 * members * settings.critic_width * (settings.critic_width + inputs + settings.atoms)
        + 20 * signals * settings.width * (settings.width + inputs)
        + 6 * learned * settings.width
    )
    require_memory(4 * numbers, "This training", "Lower environments, segment, or a width.")


def _write_tables(learner: Learner, folder: Path) -> None:
    for name, rows in ((CURVE_FILE, learner.curve), (VALIDATION_FILE, learner.validations)):
        if rows:
            _write_rows(folder / name, rows)


def _write_rows(path: Path, rows: Sequence[Row]) -> None:
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        # Rows from a checkpoint of format 1 have fewer columns.
        table = csv.DictWriter(file, list(rows[-1] | rows[0]), lineterminator="\n")
        table.writeheader()
        table.writerows({name: f"{x:.6g}" if isinstance(x, float) else x for name, x in row.items()} for row in rows)
