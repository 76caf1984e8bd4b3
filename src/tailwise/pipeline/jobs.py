"""Jobs and studies. A job's folder is named by a key: a hash of all that its result is known to depend on."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel

from tailwise.errors import TailwiseError
from tailwise.pipeline import opened, store
from tailwise.pipeline.fingerprint import ABSENT, PACKAGE, Code, Survey
from tailwise.pipeline.section import Section
from tailwise.risk import Limit

Part = TypeVar("Part")


class Command(NamedTuple):
    """What a rule runs: a function, as "module:name", and whatever its `shell:` line adds to the usual command."""

    function: str
    shell: str = ""


@dataclass(eq=False)
class Job:
    """One call of its rule's function, in a process of its own. Nothing is hashed until it is needed."""

    study: "Study"
    rule: str
    label: str
    arguments: Mapping[str, Any]
    imports: Iterable[str]
    resumable: bool
    needs: Mapping[str, int]

    @cached_property
    def inputs(self) -> list["Job"]:
        return list(dict.fromkeys(_holding(self.arguments, Job)))

    @cached_property
    def files(self) -> list[Path]:
        return files_in(self.arguments)

    @cached_property
    def call(self) -> dict[str, Any]:
        """What the key covers. It is the same on every machine with the same code and libraries."""
        survey, sources = self.study.survey, dict(sorted(self._code.sources.items()))
        own = {name: path for name, path in sources.items() if name.partition(".")[0] != PACKAGE}
        trials = [survey.trial(*trial) for part in self._sections if (trial := part.trial())]
        return self._command._asdict() | {
            "arguments": plain(self.arguments),
            "inputs": [job.folder.as_posix() for job in self.inputs],
            "files": {file.as_posix(): survey.digest(file) for file in self.files},
            "own_code": {name: survey.digest(path) for name, path in own.items()},
            "trials": ABSENT if ABSENT in trials else store.key_of([trials, survey.named_in(*own.values())]),
            "modules": {name: survey.digest(path) for name, path in sources.items() if name not in own},
            "libraries": dict(sorted(self._code.libraries.items())),
        }

    @property
    def order(self) -> dict[str, Any]:
        """What the process that runs the job is told."""
        sources = {str(path): self.study.survey.digest(path) for path in self._code.sources.values()}
        return {
            "folder": self.folder.as_posix(),
            "call": self.call,
            "keyed": self.call["files"] | sources,
            "resumable": self.resumable,
            "needs": dict(self.needs),
        }

    @cached_property
    def folder(self) -> Path:
        label = re.sub(r"[^A-Za-z0-9_.]+", "-", self.label).strip("-.")[:80] or self.rule
        return store.DATA / self.study.name / self.rule / f"{label}-{store.key_of(self.call)}"

    @cached_property
    def was_finished(self) -> bool:
        """Whether the job and all before it were finished, and up to date, when this run first looked."""
        earlier = [job.was_finished for job in self.inputs]
        store.recover(self.folder)
        if not (self.folder / store.RECORD).exists():
            return False
        if store.is_finished(self.folder):
            store.check_whole(self.folder)
            if not opened.changed(opened.read(self.folder), self.study.survey.digest):
                return all(earlier)
        (self.folder / store.RECORD).unlink()  # which has Snakemake run the job again
        return False

    @property
    def _command(self) -> Command:
        if self.rule not in self.study.commands:
            raise TailwiseError(f'The study {self.study.name} needs a rule {self.rule}, with `shell: call("...")`.')
        return self.study.commands[self.rule]

    @cached_property
    def _sections(self) -> list[Section]:
        return list(_holding(self.arguments, Section))

    @cached_property
    def _code(self) -> Code:
        named = [name for section in self._sections for name in section.modules()]
        return self.study.survey.code_of(self._command.function.partition(":")[0], *self.imports, *named)


@dataclass(eq=False)
class Study:
    """Jobs whose reports go to `results/NAME/` and `figures/NAME/`. `commands` holds what each rule runs."""

    name: str
    settings: Any
    commands: Mapping[str, Command]
    default: bool = True
    survey: Survey = field(default_factory=Survey)
    jobs: list[Job] = field(default_factory=list)
    # For a study whose reports come from records in git, and not from its jobs: what they must say of themselves.
    warning: Callable[[], str] | None = None

    def job(
        self,
        rule: str,
        label: str,
        /,
        *,
        imports: Iterable[str] = (),
        resumable: bool = False,
        needs: Mapping[str, int] | None = None,
        **given: Any,
    ) -> Job:
        """Add a job for the Snakemake rule `rule`, which calls its function with a folder and `given`.

        In `given`, at any depth, a Job arrives as the Path of its folder, and a Path is an input file. `label` only
        makes the folder's name readable. `imports` lists modules loaded under a computed name.
        A `resumable` job finds in its folder whatever an interrupted attempt left there. `needs` holds threads
        and resources for `Pipeline.need`; they are not hashed, so they must not change the result.
        """
        self.jobs.append(Job(self, rule, label, given, imports, resumable, needs or {}))
        return self.jobs[-1]

    @cached_property
    def by_name(self) -> dict[str, Job]:
        return {job.folder.name: job for job in self.jobs}


def plain(value: Any) -> Any:
    """`value` as JSON holds it."""
    if isinstance(value, Job | Path):
        return (value.folder if isinstance(value, Job) else value).as_posix()
    if isinstance(value, Limit):
        return {"signal": value.signal, "measure": value.measure.spec, "bound": value.bound, "rate": value.rate}
    if isinstance(value, BaseModel | Mapping):
        return {str(key): plain(item) for key, item in dict(value).items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def files_in(value: Any) -> list[Path]:
    """The input files among a job's arguments."""
    return [*_holding(value, Path), *(file for section in _holding(value, Section) for file in section.files())]


def _holding(value: Any, kind: type[Part]) -> Iterator[Part]:
    if isinstance(value, str | int | float | None):  # most values, and quicker to tell than the kinds below
        return
    if isinstance(value, kind):
        yield value
    if isinstance(value, BaseModel | Mapping):
        value = list(dict(value).values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _holding(item, kind)
