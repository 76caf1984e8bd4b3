"""Copying a study's reports from its jobs' folders to fixed names, and clearing away what is no longer wanted."""

import contextlib
import hashlib
import shutil
import sys
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tailwise.errors import TailwiseError
from tailwise.pipeline import store
from tailwise.pipeline.jobs import Study, plain
from tailwise.storage import atomic_path

KINDS = ("results", "figures")


@dataclass(frozen=True)
class Publication:
    """A study's reports under `root`, which is the project itself only when the parameters are `params.yaml`'s."""

    study: Study
    root: Path

    def is_current(self) -> bool:
        unfinished = [job for job in self.study.jobs if not job.was_finished]
        if unfinished or self._unwanted_jobs() or (self._is_tracked and self._flag.exists()):
            return False
        wanted = {path: digest for path, (_, digest) in self._reports().items()}
        wanted |= {path: hashlib.sha256(content).hexdigest() for path, content in self._own_files().items()}
        present = {path: store.file_digest(path) for path in self._present()}
        return present == wanted and all(folder.is_dir() for folder in self.folders())

    def is_known_to_be_outdated(self) -> bool:
        """Whether the reports are of other parameters or, where the study's jobs are at hand, of other jobs."""
        used = self._folder("results") / "params.json"
        if used.exists() and used.read_bytes() != self.settings:
            return True
        if self.study.default:
            return bool(store.job_folders(self.study.name)) and not self.is_current()
        # A clone may hold jobs of --config runs and none of these long ones, so only the reports' own maker tells.
        superseded = any(map(self._has_published, self._unwanted_jobs()))
        return superseded and not all(job.was_finished for job in self.study.jobs)

    def flag_if_outdated(self) -> None:
        """Change one of the study's DVC outputs, so that DVC cannot skip it.

        `dvc.lock` alone can pair a list of jobs with the reports of other jobs: after `dvc commit`, or an edit
        made while `dvc repro` was running.
        """
        with contextlib.suppress(TailwiseError):  # a damaged job, which the study's own run will name
            # DVC notices a missing folder by itself, and may be about to pull it.
            if not self._flag.parent.exists() or self.is_current():
                return
        store.write_bytes(self._flag, f"{uuid.uuid4()}\n".encode())

    def update(self) -> None:
        """Everything is checked before the first file is replaced."""
        for job in self.study.jobs:
            store.check_whole(job.folder)
            if not store.is_finished(job.folder):
                raise TailwiseError(f"{job.folder} was made from other data. Delete it and run again to remake it.")
        reports = self._reports()
        for path in set(self._present()) - {*reports, *self._own_files()}:
            print(f"Moved {path}, which no job makes, to {store.retire_file(path)}.", file=sys.stderr)
        for path, (source, digest) in reports.items():
            if not path.is_file() or store.file_digest(path) != digest:
                with atomic_path(path) as scratch:
                    shutil.copyfile(source, scratch)
        for path, content in self._own_files().items():
            store.write_bytes(path, content)
        for folder in self._unwanted_jobs():
            # A job that outlived its Snakemake may be at work in it.
            with contextlib.suppress(BlockingIOError), store.locked(folder, wait=False):
                store.retire_job(folder)
        for kind in KINDS:
            for folder in sorted(self._folder(kind).rglob("*"), reverse=True):
                if folder.is_dir() and not any(folder.iterdir()):
                    folder.rmdir()
        for folder in self.folders():
            folder.mkdir(parents=True, exist_ok=True)
        if self._is_tracked:
            self._flag.unlink(missing_ok=True)
        print(f"Reports are in {' and '.join(f'{self._folder(kind)}/' for kind in KINDS)}.", file=sys.stderr)

    @property
    def settings(self) -> bytes:
        """The validated parameters, defaults included, which are published beside the results."""
        return store.json_bytes(plain(self.study.settings))

    def folders(self) -> list[Path]:
        """The study's outputs. DVC wants each to exist, even for a study with no jobs."""
        return [store.DATA / self.study.name, *map(self._folder, KINDS)]

    @property
    def _is_tracked(self) -> bool:
        return self.root == Path()

    @property
    def _flag(self) -> Path:
        return store.DATA / self.study.name / "outdated"

    def _own_files(self) -> dict[Path, bytes]:
        """DVC wants each file of metrics to exist, even for a study that is left out."""
        files = {"params.json": self.settings} | ({} if self.study.jobs else {"metrics.json": b"{}\n"})
        return {self._folder("results") / name: content for name, content in files.items()}

    def _folder(self, kind: str) -> Path:
        return self.root / kind / self.study.name

    def _present(self) -> list[Path]:
        return [path for kind in KINDS for path in store.files_under(self._folder(kind))]

    def _reports(self) -> dict[Path, tuple[Path, str]]:
        """The source and digest of each report, by its fixed name."""
        reports: dict[Path, tuple[Path, str]] = {}
        for folder in self.study.by_folder:
            for path, source, digest in self._reports_of(folder):
                if path in reports:
                    raise TailwiseError(f"Both {reports[path][0]} and {source} would become {path}.")
                reports[path] = source, digest
        return reports

    def _reports_of(self, folder: Path) -> Iterator[tuple[Path, Path, str]]:
        """The fixed name, source and digest of each report of a finished job."""
        for name, digest in store.read_record(folder)["made"].items():
            kind, _, rest = name.partition("/")
            if kind in KINDS:
                yield self._folder(kind) / rest, folder / name, digest

    def _has_published(self, folder: Path) -> bool:
        reports = list(self._reports_of(folder)) if (folder / store.RECORD).exists() else []
        same = (path.is_file() and store.file_digest(path) == digest for path, _, digest in reports)
        return bool(reports) and all(same)

    def _unwanted_jobs(self) -> list[Path]:
        """Jobs of other parameters or code. Left in place, they would make `dvc.lock` depend on the past."""
        folders = store.job_folders(self.study.name) if self._is_tracked else []
        return [folder for folder in folders if folder not in self.study.by_folder]
