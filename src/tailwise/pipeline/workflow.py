"""The object through which the Snakefile and its rule files declare parameters, studies and jobs."""

import hashlib
import json
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from pathlib import Path
from typing import Any, NoReturn

from snakemake.io import ancient  # type: ignore[import-untyped]
from snakemake.logging import logger  # type: ignore[import-untyped]
from snakemake_interface_common.exceptions import WorkflowError

from tailwise.errors import TailwiseError
from tailwise.pipeline import store
from tailwise.pipeline.fingerprint import Survey
from tailwise.pipeline.jobs import Command, Job, Study, files_in
from tailwise.pipeline.params import overlay, read_params, validate
from tailwise.pipeline.publish import KINDS, Publication
from tailwise.pipeline.section import fold, known_keys

PARAMS = Path("params.yaml")
SCRATCH = Path("scratch")
LOGS = Path("logs")

LOG = f"{LOGS}/{{study}}/{{job}}.log"
_DEFAULT_STARTS_PER_SECOND = 100
_PYTHON = shlex.quote(sys.executable).replace("{", "{{").replace("}", "}}")

Input = Callable[[Any], list[Any]]  # a rule's input, as a function of its wildcards


def call(function: str) -> str:
    """The command of a rule whose jobs call `function`, given as "module:name".

    Threads go to our kernels, whose results do not depend on their number.
    """
    variables = "PYTHONHASHSEED=0 OPENBLAS_NUM_THREADS=1 NUMBA_NUM_THREADS={threads}"
    return f"{variables} {_PYTHON} -P -m tailwise.pipeline {function} {{params.order:q}} {{log:q}}"


def lift_rate_limit(workflow: Any) -> None:
    """Take Snakemake's default limit on job starts, which spares a cluster, off a local run. No option can.

    Under that limit, each finished job leaves a timer that goes over all waiting jobs once a second, for good.
    """
    limit = workflow.scheduling_settings.max_jobs_per_timespan
    if workflow.local_exec and limit and limit.max_jobs >= _DEFAULT_STARTS_PER_SECOND * limit.timespan:
        workflow.scheduler.job_rate_limiter = None


def __getattr__(name: str) -> NoReturn:
    if name == "RUN":
        sys.exit("Error: An earlier tailwise wrote this Snakefile. Bring it up to date with: tailwise init --upgrade .")
    raise AttributeError(name)


@contextmanager
def one_message() -> Iterator[None]:
    """End the run with the message alone, while the graph is built. Snakemake would wrap it in a traceback."""
    try:
        yield
    except (TailwiseError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(1) from error


@contextmanager
def as_failure() -> Iterator[None]:
    """The same in a rule's action, where Snakemake shows its own kind of error without a traceback."""
    try:
        yield
    except (TailwiseError, OSError) as error:
        raise WorkflowError(str(error)) from None


class _Config(dict[str, Any]):
    def __init__(self, config: Mapping[str, Any], page: Callable[[], str]) -> None:
        super().__init__(config)
        self.page = page

    def __reduce__(self) -> tuple[Any, ...]:
        """A rule with `script:` is handed a pickle of it."""
        return dict, (dict(self),)


class Pipeline:
    """The parameters in force, and the studies declared so far.

    A cluster's node parses the Snakefile again, perhaps hours later. There, with `on_node`, no parameter is read and
    nothing is hashed: the job is what its order file says, as written by the run that submitted it.
    """

    def __init__(
        self, configfiles: Sequence[Path] = (), config: Mapping[str, Any] | None = None, *, on_node: bool = False
    ) -> None:
        with one_message():
            tracked = {} if on_node else read_params(PARAMS)
            changes = [] if on_node else [*map(read_params, configfiles), config or {}]
            self._params = reduce(overlay, changes, tracked)
        sys.path.append(str(Path.cwd()))  # for a user's sections and environments; last, as in a job
        self._on_node, self._survey = on_node, Survey()
        # Reports of any other parameters must never take the place of the tracked ones.
        key = hashlib.sha256(ascii(self._params).encode()).hexdigest()[:8]
        is_tracked = ascii(self._params) == ascii(tracked)  # unlike ==, this tells "1" from 1
        self.root = Path() if is_tracked else SCRATCH / key
        self._origin = str(PARAMS) if is_tracked else f"{PARAMS} with --config or --configfile"
        self._sections: list[str] = []
        self._studies: dict[str, Study] = {}
        self._commands: dict[str, Command] = {}
        self._wanted: set[str] = set()
        self._locks = ExitStack()
        self._began = time.time()

    def section(self, name: str, model: Any) -> Any:
        """The section `name` as an instance of `model`; None if it is left out or empty."""
        self._sections.append(name)
        given = next((value for key, value in self._params.items() if fold(key) == name), None)
        with one_message():
            return None if given is None else validate(name, given, model, self._origin)

    @one_message()
    def finish(self, rules: Iterable[Any]) -> None:
        """Call this after the last rule file. It refuses unknown sections, and notes what each rule runs."""
        for rule in rules:
            if found := re.search(r"-m tailwise\.pipeline (\S+)", rule.shellcmd or ""):
                self._commands[rule.name] = Command(found[1], rule.shellcmd.replace(call(found[1]), ""))
        try:
            known_keys(self._params, self._sections)
        except ValueError as error:
            papers = "" if "study" in self._sections else " `tailwise init --papers .` adds the papers' sections."
            raise TailwiseError(f"{self._origin}: {error}{papers}") from error

    def study(self, name: str, settings: Any, *, default: bool = True) -> Study:
        """Declare a study. Bare `snakemake` runs those that are `default`."""
        self._studies[name] = Study(name, settings, self._commands, default, self._survey)
        return self._studies[name]

    def reports(self, *studies: Study) -> Input:
        """The input of a target rule for `studies`; or for the default ones that have, or had, something to report."""

        def in_use(study: Study) -> bool:
            return bool(study.jobs) or Publication(study, self.root).folders[0].exists()

        return lambda _: [self._stamp(study) for study in studies or filter(in_use, self._defaults)]

    def claim_studies(self) -> None:
        """Hold this run's studies until it ends. A second run would remake or retire jobs while this one reads them."""
        with one_message():
            for name in sorted(self._wanted):
                try:
                    self._locks.enter_context(store.locked(store.DATA / name, wait=False))
                except BlockingIOError:
                    raise TailwiseError(f"Another run is at work on the study {name}. Wait for it to end.") from None

    def made(self, *outputs: str) -> Input:
        """A rule's input: these outputs of other rules, from the jobs that are among a job's arguments."""
        names = dict(re.findall(r"/(\w+)/\{job[^}]*\}/(.+)", "\n".join(outputs)))

        def paths(wildcards: Any) -> list[Any]:
            jobs = [] if self._on_node else [job for job in self._job(wildcards).inputs if job.rule in names]
            unfinished = [job for job in jobs if not job.was_finished]
            return [*(_output(job, names[job.rule]) for job in jobs), *self.records(unfinished)]

        return paths

    def files(self, *arguments: str) -> Input:
        """A rule's input: the files that these arguments of a job name. Their contents count, not their times."""

        def paths(wildcards: Any) -> list[Any]:
            files = [] if self._on_node else files_in([self._job(wildcards).arguments.get(name) for name in arguments])
            # Snakemake would take braces for wildcards, and look for the rule that makes a report.
            return [ancient(str(file)) for file in files if "{" not in str(file) and file.parts[0] not in KINDS]

        return paths

    @one_message()
    def records(self, jobs: Iterable[Job]) -> list[Any]:
        """The input of a rule that needs `jobs` to be finished."""
        jobs = list(jobs)
        self._wanted.update(job.study.name for job in jobs)
        return [_output(job, store.RECORD) for job in jobs]

    def order(self, wildcards: Any) -> str:
        """The file that describes a job to its process, so that no text of a user's passes through a shell."""
        path = store.order_file(wildcards.study, wildcards.job)
        if not self._on_node:
            content = json.dumps(self._order(wildcards)).encode()
            if not path.exists() or path.read_bytes() != content:
                store.write_bytes(path, content)
        return path.as_posix()

    def need(self, name: str, default: int) -> Callable[[Any], int]:
        """A rule's `threads`, or one of its `resources`, from each job's `needs`."""
        return lambda wildcards: self._order(wildcards)["needs"].get(name, default)

    def jobs(self, wildcards: Any) -> list[Any]:
        """The input of the rule that publishes a study."""
        return self.records(self._studies[wildcards.study].by_name.values())

    @as_failure()
    def publish(self, study: str) -> None:
        Publication(self._studies[study], self.root).update()

    @as_failure()
    def list_jobs(self, folder: str) -> None:
        """Write `folder/STUDY.txt`, which changes exactly when the study does. DVC's stages depend on these."""
        for study in self._defaults:
            publication = Publication(study, self.root)
            publication.flag_if_outdated()
            settings = hashlib.sha256(publication.settings).hexdigest()
            lines = [*sorted({job.folder.as_posix() for job in study.jobs}), f"parameters {settings}", ""]
            store.write_bytes(Path(folder, f"{study.name}.txt"), "\n".join(lines).encode())

    def with_page(self, config: Mapping[str, Any]) -> Mapping[str, Any]:
        """Snakemake's `config`, which is all that the template of its report is given, with a way to write our page."""

        def page() -> str:
            from tailwise.pipeline.report import write_page

            with one_message():
                return write_page(self.root, list(self._studies.values())).as_posix()

        # Snakemake keeps records of the jobs that ran here, and warns of each other one. The page needs none.
        logger.addFilter(lambda record: not str(record.msg).startswith("Missing metadata for file"))
        return _Config(config, page)

    def refuse_report(self, wildcards: Any) -> NoReturn:
        """The input of the rule for fixed names. Asked for one that exists, Snakemake would call it up to date."""
        with one_message():
            studies = ", ".join(study.name for study in self._defaults)
            raise TailwiseError(f"Reports are made a study at a time. Run `snakemake` alone, or name one: {studies}.")

    def show_errors(self) -> None:
        """Repeat what this run's jobs said of the user's input, after Snakemake's account of the failure."""
        logs = [log for log in sorted(LOGS.rglob("*.log")) if log.stat().st_mtime >= self._began]
        for text in dict.fromkeys(log.read_text("utf-8") for log in logs):
            if text.startswith("Error: "):
                print(f"\n{text}", file=sys.stderr)

    @property
    def _defaults(self) -> list[Study]:
        return [study for study in self._studies.values() if study.default]

    def _stamp(self, study: Study) -> str:
        """The output of the rule that publishes `study`. It exists only if the reports are up to date just now."""
        path = store.STATE / "published" / f"{study.name}.stamp"
        with one_message():
            self._refuse_inputs_among_outputs()
            if not Publication(study, self.root).is_current():
                self._wanted.add(study.name)
                path.unlink(missing_ok=True)
            elif not path.exists():
                store.write_bytes(path, b"")
        return path.as_posix()

    def _refuse_inputs_among_outputs(self) -> None:
        """Such a file would be replaced or moved away, by the pipeline or by `dvc checkout`."""
        studies = self._studies.values()
        outputs = [Path(kind, study.name) for study in studies for kind in (store.DATA, *KINDS)] + [store.FOR_DVC]
        for file in sorted({file for study in studies for job in study.jobs for file in job.files}):
            for folder in outputs:
                if file.resolve().is_relative_to(folder.resolve()):
                    raise TailwiseError(
                        f"{file} is an input, but {folder}/ belongs to the pipeline. Keep it elsewhere."
                    )

    def _job(self, wildcards: Any) -> Job:
        with one_message():
            if (study := self._studies.get(wildcards.study)) is None or wildcards.job not in study.by_name:
                raise TailwiseError(f"The present parameters and code have no job {wildcards.job}.")
        return study.by_name[wildcards.job]

    def _order(self, wildcards: Any) -> Any:
        if not self._on_node:
            return self._job(wildcards).order
        with one_message():
            return json.loads(store.order_file(wildcards.study, wildcards.job).read_bytes())


def _output(job: Job, name: str) -> Any:
    """A finished job's files are `ancient`, so that their times, which git and DVC do not keep, start nothing."""
    path = (job.folder / name).as_posix()
    return ancient(path) if job.was_finished else path
