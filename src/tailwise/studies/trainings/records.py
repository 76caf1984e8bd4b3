"""A finished run's record: the small files, kept in git, that stand in for its job folders.

Its `origin.json` holds the parts of those jobs' keys. If only tailwise's code has changed since, the record is
*unverified* until miniature trainings show whether the change mattered. After any other change it is *stale*.
"""

import hashlib
import io
import shutil
import zipfile
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tailwise.errors import TailwiseError
from tailwise.pipeline import opened, store
from tailwise.pipeline.fingerprint import ABSENT
from tailwise.pipeline.jobs import Job
from tailwise.studies.trainings.runs import Run

ORIGIN, POLICY, _TIMING, _CODE = "origin.json", "policy.npz", "timing.json", "code.zip"
_KEPT = {"curve.csv", "validation.csv", "evaluation.json", "episodes.csv"}
# Kept whatever a run imports, so that the methods and tasks of a study share one copy of the code.
_SHARED_CODE = ("__main__.py", "tailwise/__init__.py", "tailwise/deep/", "tailwise/tasks/")
_FORMAT = 2
_MOST_NAMED = 3


@dataclass(frozen=True)
class Record:
    """The place of a run's record in a study's `results`. Its timing, which never repeats, has a folder of its own."""

    results: Path
    run: Run

    @property
    def folder(self) -> Path:
        return self.results / "runs" / self.run.name.removeprefix(f"{self.results.name}/")

    @property
    def exists(self) -> bool:
        return (self.folder / ORIGIN).exists()

    @property
    def status(self) -> str:
        if not self.exists:
            return "missing"
        if not self._differences:
            return "current"
        return "unverified" if self.is_verifiable and not self.origin.get("differs_in") else "stale"

    @property
    def changes(self) -> str:
        """What has changed since the run was made, in words."""
        found = self._differences
        if "code" in found and (effects := self.origin.get("differs_in")):
            found = found | {"with an effect on a miniature training": effects}
        return "; ".join(part + (f" ({_some(names)})" if names else "") for part, names in found.items())

    @property
    def is_verifiable(self) -> bool:
        return self.exists and self._differences.keys() == {"code"} and self.code_copy.exists()

    @property
    def is_repeatable(self) -> bool:
        """Whether training it again is meant to give the same bytes."""
        return self.exists and self._differences.keys() <= {"code", "library versions"}

    @property
    def code_copy(self) -> Path:
        return self.results / "code" / f"{self.origin.get('code_copy')}.zip"

    @cached_property
    def origin(self) -> dict[str, Any]:
        """What the run was made from, and a digest of each file that it made. The kept files are checked."""
        origin = dict(self._read(self.folder / ORIGIN, "format", "made"))
        if origin["format"] > _FORMAT:
            raise TailwiseError(f"{self.folder / ORIGIN} is from a newer tailwise; upgrade to read it.")
        for name, digest in origin["made"].items():
            kept = self.folder / name
            if (name in _KEPT or kept.exists()) and not (kept.is_file() and store.file_digest(kept) == digest):
                raise self._damaged(kept)
        return origin

    @cached_property
    def evaluation(self) -> Any:
        return self._read(self.folder / "evaluation.json")

    @cached_property
    def attempts(self) -> Any:
        """The processor and seconds of each attempt at the training; none if that file has been removed."""
        return self._read(self._timing, "attempts")["attempts"] if self._timing.exists() else []

    @property
    def cpu_seconds(self) -> float:
        return float(sum(attempt["cpu_seconds"] for attempt in self.attempts))

    def curve(self, costs: Iterable[str]) -> Path | None:
        """A run shorter than an episode has no curve, and a stale one may be of other costs."""
        file = self.folder / "curve.csv"
        return file if file.exists() and list(self.evaluation["costs"]) == list(costs) else None

    def write(self) -> None:
        """Copy from the run's finished jobs. Until `origin.json` is written, last, there is no record."""
        made, (training, evaluation) = outputs(self.run), self._jobs
        (self.folder / ORIGIN).unlink(missing_ok=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        for name in (*_KEPT, POLICY):
            (self.folder / name).unlink(missing_ok=True)
            if name in made and (name != POLICY or self.run.seed in self.run.series.with_policy):
                shutil.copyfile(made[name], self.folder / name)
        store.write_bytes(self._timing, (training.folder / _TIMING).read_bytes())
        # A user's code may import any part of tailwise, under a name that it computes.
        needed = None if training.call["own_code"] else self._sources["code"]
        code = _keep_code(evaluation.folder / _CODE, needed, self.results / "code")
        origin = {"format": _FORMAT, **self._sources, "code_copy": code}
        # Only what the jobs did load counts: no change elsewhere can reach them.
        loaded = {name for job in self._jobs for name in store.read_record(job.folder)["loaded"]}
        origin |= {part: _only(loaded, self._sources[part]) for part in ("code", "library versions")}
        origin["opened"] = opened.read(training.folder) | opened.read(evaluation.folder)
        store.write_json(self.folder / ORIGIN, origin | {"made": digests(made)})

    def note_verdict(self, miniature: Job) -> None:
        """Carry the record forward to today's code, or note what that code does differently."""
        origin = self.origin | {"differs_in": store.read_json(miniature.folder / "differences.json")}
        if not origin["differs_in"]:
            del origin["differs_in"]
            origin["code"] = _only(
                {*origin["code"], *store.read_record(miniature.folder)["loaded"]}, self._sources["code"]
            )
        store.write_json(self.folder / ORIGIN, origin)

    @property
    def _jobs(self) -> tuple[Job, Job]:
        return self.run.training, self.run.evaluation

    @property
    def _timing(self) -> Path:
        return self.results / "timing" / f"{self.folder.relative_to(self.results / 'runs')}.json"

    @cached_property
    def _sources(self) -> dict[str, dict[str, Any]]:
        """The two jobs' keys as they are today, in parts. The jobs have one module, and so the same code."""
        training, evaluation = (job.call for job in self._jobs)
        judging = {"episodes": evaluation["arguments"]["episodes"], "evaluation_seed": evaluation["arguments"]["seed"]}
        return {
            "parameters": training["arguments"] | judging | {"shell": training["shell"] + evaluation["shell"]},
            "environment": training["files"] | training["own_code"] | {"its trial": training["trials"]},
            "code": {name: digest[: store.KEY_LENGTH] for name, digest in training["modules"].items()},
            "library versions": training["libraries"],
        }

    @cached_property
    def _differences(self) -> dict[str, list[str]]:
        """The parts that have changed, each with the names of what has changed in it."""
        if self.origin["format"] < _FORMAT:
            return {"tailwise itself, which kept no copy of its code then": []}
        found = {"opened files": opened.changed(self.origin["opened"], self.run.training.study.survey.digest)}
        for part, now in self._sources.items():
            then = self.origin[part]
            names = then | now if part in ("parameters", "environment") else then
            # Redrawing needs no torch, so a library that is not installed has not changed.
            found[part] = [name for name in names if now.get(name) not in (then.get(name), ABSENT)]
        # A library that today's code no longer imports is a matter of the code.
        found["library versions"] = [name for name in found["library versions"] if name in now]
        return {part: names for part, names in found.items() if names}

    def _read(self, file: Path, *keys: str) -> Any:
        try:
            content = store.read_json(file)
        except ValueError as error:
            raise self._damaged(file) from error
        if not (isinstance(content, dict) and content.keys() >= set(keys)):
            raise self._damaged(file)
        return content

    def _damaged(self, file: Path) -> TailwiseError:
        return TailwiseError(
            f"{file} is missing, damaged or edited. Restore it with git, or delete {self.folder} to make the run again."
        )


def outputs(run: Run) -> dict[str, Path]:
    """The files of a finished run that must repeat byte for byte."""
    files = [file for job in (run.training, run.evaluation) for file in store.job_files(job.folder)]
    for job in (run.training, run.evaluation):
        store.check_whole(job.folder)
    return {file.name: file for file in files if file.name not in (_TIMING, _CODE, opened.FILE, store.RECORD)}


def digests(files: Mapping[str, Path]) -> dict[str, str]:
    return {name: store.file_digest(file) for name, file in files.items()}


def _keep_code(whole: Path, modules: Container[str] | None, folder: Path) -> str:
    """Copy the archive, or the third of it that can run `modules`. Returns the copy's name."""
    copy = io.BytesIO()
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(copy, "w") as kept:
        for member in source.infolist():
            module = member.filename.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            if modules is None or module in modules or member.filename.startswith(_SHARED_CODE):
                kept.writestr(member, source.read(member))
    name = hashlib.sha256(copy.getvalue()).hexdigest()[: store.KEY_LENGTH]
    store.write_bytes(folder / f"{name}.zip", copy.getvalue())
    return name


def _only(names: Iterable[str], among: Mapping[str, str]) -> dict[str, str]:
    return {name: among[name] for name in sorted(among.keys() & set(names))}


def _some(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
