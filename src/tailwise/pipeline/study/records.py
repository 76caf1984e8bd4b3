"""A finished run's record: the small files, kept in git, that stand in for its job folders."""

import json
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tailwise.errors import TailwiseError
from tailwise.pipeline import store
from tailwise.pipeline.policies.origin import ORIGIN, changes
from tailwise.pipeline.policies.runs import Run

TIMING, POLICY = "timing.json", "policy.npz"
_KEPT = {"curve.csv", "validation.csv", "evaluation.json", "episodes.csv"}
_FORMAT = 1


@dataclass(frozen=True)
class Record:
    """The place of a run's record under `results`. Its timing, which never repeats, has a folder of its own."""

    results: Path
    run: Run

    @property
    def folder(self) -> Path:
        return self.results / "runs" / self.run.name

    @property
    def timing_file(self) -> Path:
        return self.results / "timing" / f"{self.run.name}.json"

    @property
    def exists(self) -> bool:
        return (self.folder / ORIGIN).exists()

    @cached_property
    def origin(self) -> dict[str, Any]:
        """What the run was made from, and a digest of each file that it made. The kept files are checked."""
        file = self.folder / ORIGIN
        try:
            stored = json.loads(file.read_bytes())
            if stored["format"] > _FORMAT:
                raise TailwiseError(f"{file} is from a newer tailwise; upgrade to read it.")
            origin = {name: dict(stored[name]) for name in ("parameters", "code", "libraries", "made")}
        except TailwiseError:
            raise
        except (ValueError, LookupError, TypeError) as error:
            raise self._damaged(file) from error
        for name, digest in origin["made"].items():
            kept = self.folder / name
            if (name in _KEPT or kept.exists()) and not (kept.is_file() and store.file_digest(kept) == digest):
                raise self._damaged(kept)
        return origin

    @cached_property
    def evaluation(self) -> Any:
        return json.loads((self.folder / "evaluation.json").read_bytes())

    @cached_property
    def timing(self) -> Any:
        """Each attempt's processor and seconds; none if the file has been removed."""
        try:
            return json.loads(self.timing_file.read_bytes())["attempts"] if self.timing_file.exists() else []
        except (ValueError, LookupError, TypeError) as error:
            raise self._damaged(self.timing_file) from error

    @property
    def cpu_seconds(self) -> float:
        return float(sum(attempt["cpu_seconds"] for attempt in self.timing))

    @cached_property
    def changes(self) -> str:
        """What has changed since the run was made, in words; empty if the record is current."""
        return changes(self.origin, self.run.sources)

    @property
    def is_current(self) -> bool:
        return self.exists and not self.changes

    def write(self, with_policy: bool) -> None:
        """Copy from the run's finished jobs. Until `origin.json` is written, last, there is no record."""
        made = outputs(self.run)
        (self.folder / ORIGIN).unlink(missing_ok=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        for name in (*_KEPT, POLICY):
            if name in made and (name != POLICY or with_policy):
                shutil.copyfile(made[name][0], self.folder / name)
            else:
                (self.folder / name).unlink(missing_ok=True)
        store.write_bytes(self.timing_file, (self.run.training.folder / TIMING).read_bytes())
        names = {"format": _FORMAT, "hash": self.run.evaluation.folder.name[-store.KEY_LENGTH :]}
        digests = {"made": {name: digest for name, (_, digest) in made.items()}}
        store.write_bytes(self.folder / ORIGIN, store.json_bytes(names | self.run.sources | digests))

    def _damaged(self, file: Path) -> TailwiseError:
        return TailwiseError(
            f"{file} is missing, damaged or edited. Restore it with git, or delete {self.folder} to make the run again."
        )


def outputs(run: Run) -> dict[str, tuple[Path, str]]:
    """The place and digest of each file of a finished run that must repeat byte for byte."""
    found: dict[str, tuple[Path, str]] = {}
    for job in (run.training, run.evaluation):
        store.check_whole(job.folder)
        made = store.read_record(job.folder)["made"]
        found |= {name: (job.folder / name, digest) for name, digest in made.items() if name != TIMING}
    return found
