"""The object through which the Snakefile and its rule files declare parameters, studies and jobs."""

import hashlib
import json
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
from tailwise.pipeline.jobs import Job, Study
from tailwise.pipeline.params import overlay, read_params, validate
from tailwise.pipeline.publish import Publication
from tailwise.pipeline.section import fold, known_keys

PARAMS = Path("params.yaml")
SCRATCH = Path("scratch")
LOGS = Path("logs")

# The log and the command of every job's rule. Threads go to our kernels, whose results do not depend on their number.
LOG = f"{LOGS}/{{study}}/{{job}}.log"
_PYTHON = shlex.quote(sys.executable).replace("{", "{{").replace("}", "}}")
RUN = (
    "PYTHONHASHSEED=0 OPENBLAS_NUM_THREADS=1 NUMBA_NUM_THREADS={threads} "
    f"{_PYTHON} -P -m tailwise.pipeline {{params.order:q}} {{log:q}}"
)


@contextmanager
def one_message() -> Iterator[None]:
    """End the run with the message alone. Snakemake would wrap any exception in a traceback."""
    try:
        yield
    except (TailwiseError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(1) from error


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
        self._on_node, self._survey = on_node, Survey()
        # Reports of any other parameters must never take the place of the tracked ones.
        key = hashlib.sha256(ascii(self._params).encode()).hexdigest()[:8]
        is_tracked = ascii(self._params) == ascii(tracked)  # unlike ==, this tells "1" from 1
        self.root = Path() if is_tracked else SCRATCH / key
        self._origin = str(PARAMS) if is_tracked else f"{PARAMS} with --config or --configfile"
        self._sections: list[str] = []
        self._studies: dict[str, Study] = {}
        self._staleness: dict[str, Callable[[], bool]] = {}
        self._wanted: set[str] = set()
        self._locks = ExitStack()
        self._began = time.time()

    def section(self, name: str, model: Any) -> Any:
        """The section `name` as an instance of `model`; None if it is left out or empty."""
        self._sections.append(name)
        given = next((value for key, value in self._params.items() if fold(key) == name), None)
        with one_message():
            return None if given is None else validate(name, given, model, self._origin)

    def finish(self, rules: Iterable[Any]) -> None:
        """Call this after the last rule file. It refuses unknown sections, and has jobs hashed on edited commands."""
        commands = {rule.name: rule.shellcmd.replace(RUN, "RUN") for rule in rules if rule.shellcmd not in (None, RUN)}
        for study in self._studies.values():
            for job in study.jobs:
                job.shell = commands.get(job.rule)
        with one_message():
            try:
                known_keys(self._params, self._sections)
            except ValueError as error:
                raise TailwiseError(f"{self._origin}: {error}") from error

    def study(
        self, name: str, settings: Any, *, default: bool = True, is_stale: Callable[[], bool] = lambda: False
    ) -> Study:
        """Declare a study. Bare `snakemake` runs those that are `default`.

        `is_stale` tells from its tracked files, with no jobs at hand, whether its reports are out of date.
        """
        self._staleness[name] = is_stale
        self._studies[name] = Study(name, settings, default, self._survey)
        return self._studies[name]

    def reports(self, *studies: Study) -> Callable[[Any], list[str]]:
        """The input of a target rule for `studies`, or for the default ones."""
        return lambda _: [self._stamp(study) for study in self._chosen(studies)]

    def claim_studies(self) -> None:
        """Hold this run's studies until it ends. A second run would remake or retire jobs while this one reads them."""
        with one_message():
            for name in sorted(self._wanted):
                try:
                    self._locks.enter_context(store.locked(store.DATA / name, wait=False))
                except BlockingIOError:
                    raise TailwiseError(f"Another run is at work on the study {name}. Wait for it to end.") from None

    def inputs(self, wildcards: Any) -> list[Any]:
        """The input of a job's rule."""
        if self._on_node:
            return [ancient(f"{folder}/{store.RECORD}") for folder in self._order(wildcards)["call"]["inputs"]]
        self._wanted.add(wildcards.study)
        return records(self._job(wildcards).inputs)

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
        return records(self._studies[wildcards.study].jobs)

    def publish(self, study: str) -> None:
        try:
            Publication(self._studies[study], self.root).update()
        except (TailwiseError, OSError) as error:
            raise WorkflowError(str(error)) from None

    def list_jobs(self, folder: str) -> None:
        """Write `folder/STUDY.txt`, which changes exactly when the study does. DVC's stages depend on these."""
        for study in self._chosen(()):
            publication = Publication(study, self.root)
            publication.flag_if_outdated()
            settings = hashlib.sha256(publication.settings).hexdigest()
            lines = [*sorted(job.as_posix() for job in study.by_folder), f"parameters {settings}", ""]
            store.write_bytes(Path(folder, f"{study.name}.txt"), "\n".join(lines).encode())

    def with_page(self, config: Mapping[str, Any]) -> Mapping[str, Any]:
        """Snakemake's `config`, which is all that the template of its report is given, with a way to write our page."""

        def page() -> str:
            from tailwise.pipeline.report import write_page

            with one_message():
                return write_page(self.root, list(self._studies.values()), self._is_outdated).as_posix()

        # Snakemake keeps records of the jobs that ran here, and warns of each other one. The page needs none.
        logger.addFilter(lambda record: not str(record.msg).startswith("Missing metadata for file"))
        return _Config(config, page)

    def refuse_report(self, wildcards: Any) -> NoReturn:
        """The input of the rule for fixed names. Asked for one that exists, Snakemake would call it up to date."""
        with one_message():
            studies = ", ".join(study.name for study in self._chosen(()))
            raise TailwiseError(f"Reports are made a study at a time. Run `snakemake` alone, or name one: {studies}.")

    def show_errors(self) -> None:
        """Repeat what this run's jobs said of the user's input, after Snakemake's account of the failure."""
        logs = [log for log in sorted(LOGS.rglob("*.log")) if log.stat().st_mtime >= self._began]
        for text in dict.fromkeys(log.read_text("utf-8") for log in logs):
            if text.startswith("Error: "):
                print(f"\n{text}", file=sys.stderr)

    def _is_outdated(self, study: Study) -> bool:
        return Publication(study, self.root).is_known_to_be_outdated() or self._staleness[study.name]()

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
        outputs = [folder for study in studies for folder in Publication(study, Path()).folders()]
        for file in sorted({file for study in studies for job in study.jobs for file in job.files}):
            for folder in outputs:
                if file.resolve().is_relative_to(folder.resolve()):
                    raise TailwiseError(
                        f"{file} is an input, but {folder}/ belongs to the pipeline. Keep it elsewhere."
                    )

    def _chosen(self, studies: Sequence[Study]) -> Sequence[Study]:
        return studies or [study for study in self._studies.values() if study.default]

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


def records(jobs: Sequence[Job]) -> list[Any]:
    """Finished jobs are `ancient`, so that times of files, which git and DVC do not keep, start nothing."""
    paths = {(job.folder / store.RECORD).as_posix(): job.was_finished for job in jobs}
    return [ancient(path) if finished else path for path, finished in paths.items()]
