"""The rule `srcpo_train`, for any method. Every training is hashed on this module."""

import dataclasses
import json
import platform
import re
import time
from pathlib import Path
from typing import Any

from tailwise.deep.learner import Learner
from tailwise.deep.monitor import monitor
from tailwise.deep.settings import settings_for
from tailwise.deep.training import train
from tailwise.pipeline.policies.source import TaskSource
from tailwise.storage import atomic_path

_SECONDS_BETWEEN_NOTES = 2.0


def run(
    out: Path, source: TaskSource, method: str, preset: str, tuned: dict[str, Any], changes: dict[str, Any], seed: int
) -> None:
    """`tuned` and `changes` both amend the preset, but of `tuned` a method takes only the settings that it has."""
    stopwatch = _Stopwatch(out / "timing.json")
    task = source.load()
    task = dataclasses.replace(task, tuning={**task.tuning, **tuned}, published={**task.published, **tuned})
    settings = settings_for(task, preset, method=method, **changes)
    with monitor(task, settings, f"{task.name}, {method}, seed {seed}") as show:

        def watch(learner: Learner) -> None:
            show(learner)
            stopwatch.note(_SECONDS_BETWEEN_NOTES)

        train(task, out, settings, seed, watch=watch)
    stopwatch.note()


class _Stopwatch:
    """Keeps the time of each attempt at a run. It is noted as the run goes, so a killed attempt counts too."""

    def __init__(self, file: Path) -> None:
        self._file, self._processor = file, _processor()
        self._earlier = json.loads(file.read_bytes())["attempts"] if file.exists() else []
        self._cpu = time.process_time()
        self._began = self._noted = time.monotonic()

    def note(self, unless_within: float = 0.0) -> None:
        if (now := time.monotonic()) - self._noted < unless_within:
            return
        seconds = {
            "cpu_seconds": round(time.process_time() - self._cpu, 3),
            "wall_seconds": round(now - self._began, 3),
        }
        attempts = [*self._earlier, {"processor": self._processor, **seconds}]
        with atomic_path(self._file) as scratch:
            scratch.write_text(json.dumps({"attempts": attempts}, indent=1) + "\n")
        self._noted = now


def _processor() -> str:
    """Only Linux names the model, and not on every architecture."""
    details = Path("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.+)", details.read_text(), re.MULTILINE) if details.exists() else None
    return model[1] if model else platform.machine()
