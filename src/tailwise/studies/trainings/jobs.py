"""The rules `srcpo_train`, `srcpo_eval` and `miniature`, for any method."""

import hashlib
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import validate_call

import tailwise
from tailwise.deep import training
from tailwise.deep.checkpoints import CHECKPOINT_FILE
from tailwise.deep.evaluation import evaluate as play
from tailwise.deep.learner import Learner
from tailwise.deep.methods import load_method
from tailwise.deep.monitor import monitor
from tailwise.deep.policy import DeepPolicy
from tailwise.deep.settings import Settings, settings_for
from tailwise.deep.task import Task
from tailwise.errors import TailwiseError
from tailwise.pipeline import store
from tailwise.pipeline.tables import write_csv
from tailwise.studies.trainings.settings import TaskSource

_SECONDS_BETWEEN_NOTES = 2.0
_MINIATURE_EPISODES = 4
# The program in a copy of the code. Later versions run it and read its last line, so keep both as they are.
_MAIN = f"import json, sys, {__name__} as jobs\nprint(json.dumps(jobs.behaviour(**json.load(sys.stdin))))\n"


def train(
    out: Path, source: TaskSource, method: str, preset: str, common: dict[str, Any], changes: dict[str, Any], seed: int
) -> None:
    """`common` and `changes` both amend the preset, but of `common` a method takes only the settings that it has."""
    stopwatch, task = _Stopwatch(out / "timing.json"), source.load()
    settings = _settings(task, method, preset, common, changes)
    with monitor(task, settings, f"{task.name}, {method}, seed {seed}") as show:

        def watch(learner: Learner) -> None:
            show(learner)
            stopwatch.note(_SECONDS_BETWEEN_NOTES)

        # A run's bytes do not depend on its cores, so it takes as many as its rule was given threads for.
        cores = max(int(os.environ.get("NUMBA_NUM_THREADS", 1)) // settings.threads, 1)
        training.train(task, out, settings, seed, watch=watch, cores=cores)
    stopwatch.note()


def evaluate(out: Path, source: TaskSource, trained: Path, episodes: int | None, seed: int) -> None:
    """All that is kept of a run, but for its curves and its policy; and a copy of the code, for `verify`."""
    _copy_code(out / "code.zip")
    policy = DeepPolicy.load(trained)
    report = play(policy, source.load(), episodes, seed)
    summary = {"seed": policy.seed, "steps": policy.settings.steps, "steps_run": policy.steps_run}
    summary |= {"policy_steps": policy.steps, **report.as_dict()}
    judged = {"safe": policy.safe, "verdict": policy.verdict, "merit": policy.merit}
    setup = {
        "task": policy.task,
        "settings": policy.settings.model_dump(mode="json"),
        "networks": _networks(trained),
    }
    store.write_json(out / "evaluation.json", summary | judged | setup)
    samples = report.samples
    columns = {"reward": samples.rewards}
    for name, discounted, rates in zip(report.costs, samples.discounted_costs.T, samples.cost_rates.T, strict=True):
        columns |= {f"{name}_discounted": discounted, f"{name}_rate": rates}
    rows = zip(*columns.values(), strict=True)
    write_csv(out / "episodes.csv", [dict(zip(columns, row, strict=True)) for row in rows])


def miniature(out: Path, run: dict[str, Any], earlier_code: str) -> None:
    """Name what differs between two miniatures of `run`: by the archived code, and by this. Both run here and now."""
    folder = store.STATE / "code" / Path(earlier_code).stem
    with store.locked(store.DATA / "code" / folder.name), zipfile.ZipFile(earlier_code) as archive:
        # Kept from one run to the next, with the kernels that were compiled in it.
        if not (folder / "__main__.py").exists():
            archive.extractall(folder)
    # It must find the user's modules where this process does. Its own folder still comes first.
    paths = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    earlier = subprocess.run([sys.executable, folder], input=json.dumps(run), capture_output=True, text=True, env=paths)
    if earlier.returncode:
        raise TailwiseError(f"The code in {earlier_code} no longer runs here:\n{earlier.stderr[-2000:]}")
    before, after = json.loads(earlier.stdout.splitlines()[-1]), behaviour(**run)
    store.write_json(out / "differences.json", sorted(name for name in before if before[name] != after.get(name)))


@validate_call
def behaviour(source: TaskSource, method: str, preset: str, common: Any, changes: Any) -> dict[str, str]:
    """Digests of a whole training and evaluation, shrunk to a few seconds, and the sizes that it was shrunk from."""
    task = source.load()
    settings = _settings(task, method, preset, common, changes)
    small = settings.miniature()
    found = {f"the setting {name}": repr(value) for name, value in settings if value != getattr(small, name)}
    found["the evaluation's episodes"] = repr(task.evaluation_episodes)
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):  # it is never safe
        folder = Path(scratch)
        training.train(task, folder, small, 0)
        evaluate(folder, source, folder, _MINIATURE_EPISODES, 0)
        # The header is left out: a new setting whose default changes nothing would change it.
        weights = b"".join(sorted(each.tobytes() for each in DeepPolicy.load(folder).weights.values()))
        evaluation = store.read_json(folder / "evaluation.json")
        found |= {f"the evaluation's {name}": repr(value) for name, value in evaluation.items() if name != "settings"}
        found |= {table.name: store.file_digest(table) for table in folder.glob("*.csv")}
    return found | {"the policy's weights": hashlib.sha256(weights).hexdigest()}


def _settings(task: Task, method: str, preset: str, common: dict[str, Any], changes: dict[str, Any]) -> Settings:
    known = load_method(method).settings_type.model_fields
    return settings_for(task, preset, method, **{name: common[name] for name in common if name in known} | changes)


def _copy_code(file: Path) -> None:
    """tailwise as a program. The same sources give the same bytes, so the runs of a study share one copy."""
    package = Path(tailwise.__file__).parent
    with zipfile.ZipFile(file, "w") as archive:
        for source in sorted(package.rglob("*.py")):
            member = zipfile.ZipInfo(source.relative_to(package.parent).as_posix())
            archive.writestr(member, source.read_bytes(), zipfile.ZIP_DEFLATED)
        archive.writestr(zipfile.ZipInfo("__main__.py"), _MAIN)  # last, so that it marks a whole extraction


def _networks(trained: Path) -> dict[str, Any]:
    """The size of each ensemble of perceptrons that the method trained, read from its weights."""
    shapes: dict[str, list[tuple[int, ...]]] = {}
    with np.load(trained / CHECKPOINT_FILE) as checkpoint:
        for array in checkpoint.files:
            if found := re.fullmatch(r"method\.modules\.(.+)\.weights\.\d+", array):
                shapes.setdefault(found[1], []).append(checkpoint[array].shape)
    return {
        name: {
            "copies": layers[0][0],
            "layers": [layers[0][1], *(outputs for _, _, outputs in layers)],
            "parameters": sum(copies * (inputs + 1) * outputs for copies, inputs, outputs in layers),
        }
        for name, layers in shapes.items()
    }


class _Stopwatch:
    """Keeps the time of each attempt at a run. It is noted as the run goes, so a killed attempt counts too."""

    def __init__(self, file: Path) -> None:
        self._file, self._processor = file, _processor()
        self._earlier = store.read_json(file)["attempts"] if file.exists() else []
        self._cpu = time.process_time()
        self._began = self._noted = time.monotonic()

    def note(self, unless_within: float = 0.0) -> None:
        if (now := time.monotonic()) - self._noted >= unless_within:
            seconds = {"cpu_seconds": time.process_time() - self._cpu, "wall_seconds": now - self._began}
            attempt = {"processor": self._processor} | {name: round(value, 3) for name, value in seconds.items()}
            store.write_json(self._file, {"attempts": [*self._earlier, attempt]})
            self._noted = now


def _processor() -> str:
    """Only Linux names the model, and not on every architecture."""
    details = Path("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.+)", details.read_text(), re.MULTILINE) if details.exists() else None
    return model[1] if model else platform.machine()
