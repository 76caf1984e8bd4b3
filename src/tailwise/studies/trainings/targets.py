"""What the rules of workflow/trainings.smk ask for and do, for every study that is made of deep runs."""

import pkgutil
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tailwise.errors import TailwiseError
from tailwise.pipeline import store
from tailwise.pipeline.jobs import Job, Study
from tailwise.pipeline.publish import Publication
from tailwise.pipeline.workflow import Input, Pipeline, as_failure, one_message
from tailwise.studies.trainings.group import Group, listed
from tailwise.studies.trainings.records import ORIGIN, POLICY, Record, digests, outputs
from tailwise.studies.trainings.runs import Run, Series, selected

RECORDED = (store.STATE / "recorded").as_posix()
_TO_TRAIN = ("missing", "stale")

Announce = Callable[[Any, Sequence[Run], Group], None]
Check = Callable[[Sequence[Run]], None]


class Trainings:
    """The methods that take wildcards are rules' inputs, and the others their actions."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._jobs, self._retrained, self._verified = (
            pipeline.study(name, None, default=False) for name in ("trainings", "retrained", "verified")
        )
        self._study_of: dict[Run, Study] = {}
        self._draw: dict[Study, str] = {}
        self._check: dict[Study, Check] = {}

    def study(self, name: str, settings: Any, series: Iterable[Series], draw: str, check: Check | None = None) -> Study:
        """Declare a study. `draw` is "module:function", which makes its reports: `draw(out, group, settings, now)`.

        It writes under `results/` and `figures/` in the folder `out`. `now` holds the reports that are published.
        `check` is given the chosen runs before any is trained, and may refuse them.
        """
        study = self._pipeline.study(name, settings, default=False)
        study.warning = lambda: self.group(study).warning()
        self._study_of |= {run: study for each in series for run in each.declare(self._jobs)}
        self._draw[study] = draw
        self._check |= {study: check} if check else {}
        return study

    def group(self, study: Study) -> Group:
        return Group(list(map(self._place, self._runs(study))))

    def unrecorded(self, study: Study, announce: Announce = lambda *_: None) -> Input:
        """A stamp for each chosen run that is missing or stale. `announce` hears once of those to be trained."""
        stamps: list[list[str]] = []

        @one_message()
        def find(_: Any) -> list[str]:
            if not stamps:
                if not (runs := self._runs(study)):
                    raise TailwiseError(f"params.yaml has no run in a section `{study.name}`.")
                wanted = self._to_train(runs)
                if untrained := {run.training.folder: run for run in wanted if not run.training.was_finished}:
                    announce(study.settings, list(untrained.values()), self.group(study))
                stamps.append([f"{RECORDED}/{run.name}.stamp" for run in wanted])
                for stamp in stamps[0]:
                    Path(stamp).unlink(missing_ok=True)
            return stamps[0]

        return find

    @one_message()
    def untrained(self, _: Any) -> list[Any]:
        return self._pipeline.records(run.evaluation for run in self._to_train(list(self._study_of)))

    def evaluation(self, wildcards: Any) -> list[Any]:
        return self._pipeline.records([self._named(wildcards.name).evaluation])

    @one_message()
    def miniatures(self, _: Any) -> list[Any]:
        return self._pipeline.records(self._miniatures.values())

    @one_message()
    def repeats(self, _: Any) -> list[Any]:
        return self._pipeline.records(again.evaluation for again in self._repeats.values())

    @as_failure()
    def record(self, name: str) -> None:
        self._own_place(self._named(name)).write()

    @as_failure()
    def redraw(self, *studies: Study) -> None:
        """By default, every study that has a record. Runs whose jobs have finished are recorded first."""
        has_jobs = any((folder / self._jobs.name).exists() for folder in (store.DATA, store.FOR_DVC))
        for study in studies or self._draw:
            for run in self._runs(study) if has_jobs else ():
                place = self._place(run)
                lacks_policy = run.seed in run.series.with_policy and not (place.folder / POLICY).exists()
                if (lacks_policy or place.status != "current") and run.evaluation.was_finished:
                    self._own_place(run).write()
            if studies or self.group(study).records:
                self._publish(study)

    @as_failure()
    def verify(self) -> None:
        for run, miniature in self._miniatures.items():
            self._place(run).note_verdict(miniature)
        for study in dict.fromkeys(self._study_of[run] for run in self._miniatures):
            self._publish(study)
        chosen = Group(list(map(self._place, selected(list(self._study_of)))))
        counts = listed(f"{count} {status}" for status, count in chosen.statuses.items()) or "no runs"
        print(f"Compared miniatures of {len(self._miniatures)} runs. Of those chosen: {counts}.", file=sys.stderr)

    @as_failure()
    def compare(self) -> None:
        """A run that gives its recorded bytes again is current, whatever code or library had changed."""
        differing = []
        for run, again in self._repeats.items():
            place, remade = self._place(run), digests(outputs(again))
            made = place.origin["made"]
            if names := sorted(name for name in made | remade if made.get(name) != remade.get(name)):
                differing.append(f"{run.name} differs in {', '.join(names)}; see {again.training.folder}.")
                continue
            print(f"{run.name}: the same bytes in {', '.join(sorted(made))}.", file=sys.stderr)
            if place.status != "current":
                Record(place.results, again).write()
        if differing:
            raise TailwiseError(" ".join([*differing, "Bytes repeat only on the same kind of processor."]))
        # The next comparison must start from nothing too.
        for folder in {job.folder for run in self._repeats.values() for job in (run.training, run.evaluation)}:
            shutil.rmtree(folder)

    @as_failure()
    def link_for_dvc(self) -> None:
        """Give DVC the finished runs, beside any that it has pulled."""
        store.for_dvc(store.DATA / self._jobs.name).mkdir(parents=True, exist_ok=True)
        for folder in filter(store.is_finished, store.job_folders(self._jobs.name)):
            for file in store.job_files(folder):
                store.link(file, store.for_dvc(file))

    @cached_property
    def _miniatures(self) -> dict[Run, Job]:
        """Runs that differ only in their seeds get one and the same job."""
        places = [place for place in map(self._place, selected(list(self._study_of))) if place.is_verifiable]
        return {
            place.run: self._verified.job(
                "miniature",
                f"{place.run.series.task}-{place.run.method}",
                imports=place.run.training.imports,
                run={name: value for name, value in place.run.training.arguments.items() if name != "seed"},
                earlier_code=place.code_copy.as_posix(),
            )
            for place in places
        }

    @cached_property
    def _repeats(self) -> dict[Run, Run]:
        """The same jobs in another study's folders, where they find nothing to start from."""
        chosen = selected(list(self._study_of))
        if not (recorded := [run for run in chosen if self._place(run).is_repeatable]):
            raise TailwiseError("None of these runs has a record of today's parameters to compare with.")
        if left_out := len(chosen) - len(recorded):
            print(f"Left out, for want of such a record: {left_out} of {len(chosen)} runs.", file=sys.stderr)
        return {
            run: again for run in recorded for again in run.series.declare(self._retrained) if again.seed == run.seed
        }

    def _publish(self, study: Study) -> None:
        """Nothing is touched until all has been drawn."""
        group, publication = self.group(study), Publication(study, self._pipeline.root)
        results = publication.folders[0]
        with tempfile.TemporaryDirectory() as scratch:
            store.write_bytes(Path(scratch, "results", "params.json"), publication.settings)
            pkgutil.resolve_name(self._draw[study])(Path(scratch), group, study.settings, publication)
            reports = publication.reports_in(Path(scratch))
        recorded = {origin.parent: store.read_json(origin) for origin in sorted(results.glob(f"runs/**/{ORIGIN}"))}
        in_use = {f"{origin.get('code_copy')}.zip" for origin in recorded.values()}
        for copy in results.glob("code/*.zip"):
            if copy.name not in in_use:
                copy.unlink()
        records = {*results.glob("runs/**/*"), *results.glob("timing/*/**/*"), *results.glob("code/*")}
        publication.replace(reports, set(publication.present()) - records)
        unplanned = recorded.keys() - {place.folder for place in group.places}
        lines = [f"Not in the parameters, so in no report: {folder}" for folder in sorted(unplanned)]
        print("\n".join([*lines, *_account(group, study.name)]), file=sys.stderr)

    def _to_train(self, runs: Sequence[Run]) -> list[Run]:
        chosen = selected(runs)
        for study, check in self._check.items():
            check([run for run in chosen if self._study_of[run] is study])
        return [run for run in chosen if self._place(run).status in _TO_TRAIN]

    def _runs(self, study: Study) -> list[Run]:
        return [run for run, its in self._study_of.items() if its is study]

    def _named(self, name: str) -> Run:
        return next(run for run in self._study_of if run.name == name)

    def _own_place(self, run: Run) -> Record:
        return Record(self._pipeline.root / "results" / self._study_of[run].name, run)

    def _place(self, run: Run) -> Record:
        """Under --config, the tracked record serves a run that the changes have not touched."""
        own, tracked = self._own_place(run), Record(Path("results", self._study_of[run].name), run)
        return tracked if own != tracked and own.status in _TO_TRAIN and tracked.status not in _TO_TRAIN else own


def _account(group: Group, study: str) -> list[str]:
    """Which runs are not current, why, and what to do about it."""
    seeds: dict[tuple[str, str, str], list[str]] = {}
    for place in group.places:
        if (status := place.status) != "current":
            series, _, seed = place.run.name.rpartition("/")
            why = f"; changed since it was made: {place.changes}" if place.exists else ""
            seeds.setdefault((status.capitalize(), series, why), []).append(seed)
    lines = [f"{status}: {series}, {' '.join(names)}{why}" for (status, series, why), names in seeds.items()]
    advice = [f"`snakemake {study}` trains those that are missing or stale."] * any(map(group.statuses.get, _TO_TRAIN))
    advice += ["`snakemake verify` checks those that are unverified."] * bool(group.statuses["unverified"])
    return [
        *lines,
        " ".join([group.warning(), *advice]) if lines else f"All {len(group.places)} runs of `{study}` are current.",
    ]
