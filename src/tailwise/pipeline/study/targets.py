"""What the rules of workflow/study.smk ask for and do."""

import dataclasses
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError

from tailwise.errors import TailwiseError
from tailwise.pipeline import store
from tailwise.pipeline.jobs import Study
from tailwise.pipeline.policies.runs import Run, declare_runs, stale_policies
from tailwise.pipeline.policies.selection import selected
from tailwise.pipeline.study.cost import estimate
from tailwise.pipeline.study.records import POLICY, Record, outputs
from tailwise.pipeline.study.settings import DeepStudy
from tailwise.pipeline.study.survey import Group
from tailwise.pipeline.workflow import Pipeline, one_message, records

NAME = "study"
RECORDED = (store.STATE / "recorded").as_posix()


class Targets:
    """Declares the study's runs. The methods that take wildcards are rules' inputs, and the others their actions."""

    def __init__(self, pipeline: Pipeline, trainings: Study, policy_runs: Sequence[Run]) -> None:
        self._section: DeepStudy | None = pipeline.section(NAME, DeepStudy)
        self._root, self._policy_runs = pipeline.root, policy_runs
        self._survey = pipeline.study(NAME, self._section, default=False, is_stale=self._has_stale_runs).survey
        groups = self._section.groups() if self._section else ()
        self._runs = {run.name: run for group in groups for run in declare_runs(trainings, *group)}
        again = pipeline.study("retrained", None, default=False)
        self._again = {run: _copy(run, again) for run in self._runs.values()}

    def unrecorded(self, _: Any) -> list[str]:
        """A stamp for each chosen run that has no current record."""
        stamps = [Path(RECORDED, f"{run.name}.stamp") for run in self._wanted]
        for stamp in stamps:
            stamp.unlink(missing_ok=True)
        return [stamp.as_posix() for stamp in stamps]

    def untrained(self, _: Any) -> list[Any]:
        with one_message():
            chosen = [run for run in selected([*self._policy_runs, *self._runs.values()]) if not self._is_recorded(run)]
            if any(run.name in self._runs and not run.training.was_finished for run in chosen):
                self._settings.check_names()
            return records([run.evaluation for run in chosen])

    def evaluation(self, wildcards: Any) -> list[Any]:
        with one_message():
            return records([self._runs[wildcards.name].evaluation])

    def repeats(self, _: Any) -> list[Any]:
        with one_message():
            return records([self._again[run].evaluation for run in self._repeated])

    def record(self, name: str) -> None:
        with _as_failure():
            self._write(self._runs[name])

    def redraw(self, unless_current: bool = False) -> None:
        """Runs whose jobs have finished, here or wherever their folders came from, are recorded first."""
        from tailwise.pipeline.study.redraw import redraw

        with _as_failure():
            settings, runs = self._settings, self._runs.values()
            for run in runs:
                place = self._place(run)
                lacks_policy = self._is_filmed(run) and not (place.folder / POLICY).exists()
                if (lacks_policy or not place.is_current) and run.evaluation.was_finished:
                    self._write(run)
            redraw(Group(list(map(self._place, runs))), settings, self._root, self._survey, unless_current)
            if (stale := stale_policies(self._root, self._policy_runs)) is not None:
                for name, reason in stale.items():
                    print(f"Stale: {name}; {reason}", file=sys.stderr)
                verdict = "STALE. `snakemake policies` makes them again" if stale else "current"
                print(f"The policies in {self._root / 'results' / 'policies'}/ are {verdict}.", file=sys.stderr)

    def compare(self) -> None:
        with _as_failure():
            differing = []
            for run in self._repeated:
                again, made = self._again[run], self._place(run).origin["made"]
                remade = {name: digest for name, (_, digest) in outputs(again).items()}
                if names := sorted(name for name in made | remade if made.get(name) != remade.get(name)):
                    differing.append(f"{run.name} differs in {', '.join(names)}; see {again.training.folder}.")
                else:
                    print(f"{run.name}: the same bytes in {', '.join(sorted(made))}.", file=sys.stderr)
            if differing:
                raise TailwiseError(" ".join([*differing, "Bytes repeat only on the same kind of processor."]))
            # The next comparison must start from nothing too.
            repeats = [self._again[run] for run in self._repeated]
            for folder in {job.folder for run in repeats for job in (run.training, run.evaluation)}:
                shutil.rmtree(folder)

    @property
    def _settings(self) -> DeepStudy:
        if self._section is None:
            raise TailwiseError(f"params.yaml has no section `{NAME}`. docs/study.md describes it.")
        return self._section

    @cached_property
    def _wanted(self) -> list[Run]:
        """Says, once, what they will cost: a dry run shows that too."""
        with one_message():
            speeds, runs = self._settings.speeds, list(self._runs.values())
            wanted = [run for run in selected(runs) if not self._is_recorded(run)]
            untrained = {run.training.folder: run for run in wanted if not run.training.was_finished}
            if untrained:
                self._settings.check_names()
                print(estimate(list(untrained.values()), speeds, Group(list(map(self._place, runs)))), file=sys.stderr)
            return wanted

    @cached_property
    def _repeated(self) -> list[Run]:
        chosen = selected(list(self._runs.values()))
        if not (recorded := list(filter(self._is_recorded, chosen))):
            raise TailwiseError(
                "None of these runs has a current record to compare with. `snakemake study` makes them."
            )
        if left_out := len(chosen) - len(recorded):
            print(f"Left out, for want of a current record: {left_out} of {len(chosen)} runs.", file=sys.stderr)
        return recorded

    def _place(self, run: Run) -> Record:
        """Under --config, the tracked record serves a run that the changes have not touched."""
        own, tracked = (Record(root / "results" / NAME, run) for root in (self._root, Path()))
        return tracked if self._root != Path() and not own.is_current and tracked.is_current else own

    def _has_stale_runs(self) -> bool:
        return bool(Group(list(map(self._place, self._runs.values()))).stale)

    def _is_recorded(self, run: Run) -> bool:
        return run.name in self._runs and self._place(run).is_current

    def _is_filmed(self, run: Run) -> bool:
        return self._settings.is_filmed(run.part, run.task, run.method, run.seed)

    def _write(self, run: Run) -> None:
        Record(self._root / "results" / NAME, run).write(with_policy=self._is_filmed(run))


def _copy(run: Run, study: Study) -> Run:
    """The same jobs in another study's folders, where they find nothing to start from."""
    training = dataclasses.replace(run.training, study=study.name)
    arguments = {**run.evaluation.arguments, "trained": training}
    evaluation = dataclasses.replace(run.evaluation, study=study.name, arguments=arguments)
    study.jobs += [training, evaluation]
    return dataclasses.replace(run, training=training, evaluation=evaluation)


@contextmanager
def _as_failure() -> Iterator[None]:
    """Snakemake shows its own kind of error without a traceback."""
    try:
        yield
    except (TailwiseError, OSError) as error:
        raise WorkflowError(str(error)) from None
