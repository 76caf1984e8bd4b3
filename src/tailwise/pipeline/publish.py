"""Copying a study's reports from its jobs' folders to fixed names, and clearing away what is no longer wanted."""

import contextlib
import filecmp
import sys
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tailwise.errors import TailwiseError
from tailwise.pipeline import store
from tailwise.pipeline.jobs import Study, plain

KINDS = ("results", "figures")


@dataclass(frozen=True)
class Publication:
    """A study's reports under `root`, which is the project itself only when the parameters are `params.yaml`'s."""

    study: Study
    root: Path

    @property
    def folders(self) -> list[Path]:
        return [self.root / kind / self.study.name for kind in KINDS]

    @property
    def settings(self) -> bytes:
        """The validated parameters, defaults included, which are published beside the results."""
        return store.json_bytes(plain(self.study.settings))

    def is_current(self) -> bool:
        unfinished = [job for job in self.study.jobs if not job.was_finished]
        if unfinished or not all(folder.is_dir() for folder in self.folders):
            return False
        if self.root == Path() and (self._unwanted_jobs() or not self._outputs.is_dir() or any(self._links_to_mend())):
            return False
        return {path: path.read_bytes() for path in self.present()} == self._reports()

    def warning(self) -> str:
        """What the reports must say of themselves. A change of code shows only where the study's jobs are at hand."""
        if self.study.warning:
            return self.study.warning()
        used = self.folders[0] / "params.json"
        outdated = used.exists() and used.read_bytes() != self.settings
        if outdated or (store.job_folders(self.study.name) and not self.is_current()):
            return "Out of date: made with other parameters, inputs or code."
        return ""

    def flag_if_outdated(self) -> None:
        """Change one of the study's DVC outputs, so that DVC cannot skip it.

        `dvc.lock` alone can pair a list of jobs with the reports of other jobs: after `dvc commit`, or an edit
        made while `dvc repro` was running.
        """
        with contextlib.suppress(TailwiseError):  # a damaged job, which the study's own run will name
            # DVC notices a missing folder by itself, and may be about to pull it.
            if not self._outputs.exists() or self.is_current():
                return
        store.write_bytes(self._outputs / "outdated", f"{uuid.uuid4()}\n".encode())

    def update(self) -> None:
        """Everything is checked before the first file is replaced."""
        for job in self.study.jobs:
            store.check_whole(job.folder)
            if not store.is_finished(job.folder):
                raise TailwiseError(f"{job.folder} was made from other data. Run the pipeline again.")
        self.replace(self._reports(), self.present())
        if self.root != Path():
            return
        for folder in self._unwanted_jobs():
            # A job that outlived its Snakemake may be at work in it.
            with contextlib.suppress(BlockingIOError), store.locked(folder, wait=False):
                store.retire_job(folder)
        missing, surplus = self._links_to_mend()
        for path in surplus:
            path.unlink()
        for path in missing:
            store.link(path, store.for_dvc(path))
        _tidy(self._outputs)
        (store.DATA / self.study.name).mkdir(exist_ok=True)

    def replace(self, reports: Mapping[Path, bytes], present: Iterable[Path]) -> None:
        """Put `reports` in place of those `present`. One that is no longer made must not pass for current."""
        for path in sorted(set(present) - reports.keys()):
            print(f"Moved {path}, which no job makes, to {store.retire_file(path)}.", file=sys.stderr)
        for path, content in reports.items():
            if not path.is_file() or path.read_bytes() != content:
                store.write_bytes(path, content)
        for folder in self.folders:
            _tidy(folder)
        print(f"Reports are in {' and '.join(f'{folder}/' for folder in self.folders)}.", file=sys.stderr)

    def present(self) -> list[Path]:
        return [path for folder in self.folders for path in store.files_under(folder)]

    def reports_in(self, folder: Path) -> dict[Path, bytes]:
        """What was written under `results/` and `figures/` in `folder`, by its fixed name."""
        places = {folder / kind: place for kind, place in zip(KINDS, self.folders, strict=True)}
        made = {to / file.relative_to(of): file for of, to in places.items() for file in store.files_under(of)}
        # Snakemake leaves a hidden stamp in a folder that is a rule's output.
        return {path: file.read_bytes() for path, file in made.items() if not file.name.startswith(".")}

    @property
    def _outputs(self) -> Path:
        return store.FOR_DVC / self.study.name

    def _reports(self) -> dict[Path, bytes]:
        """DVC wants each file of metrics to exist, even for a study that is left out."""
        reports = {self.folders[0] / "params.json": self.settings}
        if not self.study.jobs:
            reports[self.folders[0] / "metrics.json"] = b"{}\n"
        for job in self.study.by_name.values():
            made = self.reports_in(job.folder)
            if twice := made.keys() & reports.keys():
                raise TailwiseError(f"Both {job.folder} and another job make {min(twice)}.")
            reports |= made
        return reports

    def _links_to_mend(self) -> tuple[list[Path], set[Path]]:
        """The jobs' files that DVC's outputs lack, and the files there that belong to no job."""
        links = {store.for_dvc(file): file for job in self.study.jobs for file in store.job_files(job.folder)}
        missing = [file for path, file in links.items() if not (path.is_file() and filecmp.cmp(path, file))]
        return missing, set(store.files_under(self._outputs)) - links.keys()

    def _unwanted_jobs(self) -> list[Path]:
        return [folder for folder in store.job_folders(self.study.name) if folder.name not in self.study.by_name]


def _tidy(folder: Path) -> None:
    """Leave `folder` in being, as DVC wants, with no empty folder inside."""
    folder.mkdir(parents=True, exist_ok=True)
    for inner in sorted(folder.rglob("*"), reverse=True):
        if inner.is_dir() and not any(inner.iterdir()):
            inner.rmdir()
