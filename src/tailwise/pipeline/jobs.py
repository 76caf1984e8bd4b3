"""Jobs and studies. A job's folder is named by a hash of all that its result depends on, so it cannot go stale."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from tailwise.pipeline import store
from tailwise.pipeline.fingerprint import Code, Survey
from tailwise.pipeline.section import Section

Part = TypeVar("Part")


@dataclass(eq=False)
class Job:
    """One call of `function(folder, **arguments)`, in a process of its own. Nothing is hashed until it is needed."""

    study: str
    rule: str
    label: str
    function: str
    arguments: Mapping[str, Any]
    imports: Iterable[str]
    resumable: bool
    needs: Mapping[str, int]
    survey: Survey
    shell: str | None = None  # its rule's command, where that is not the usual one

    @cached_property
    def inputs(self) -> list["Job"]:
        return list(dict.fromkeys(self._holding(Job)))

    @cached_property
    def files(self) -> list[Path]:
        return [*self._holding(Path), *(file for section in self._holding(Section) for file in section.files())]

    @cached_property
    def call(self) -> dict[str, Any]:
        """All that the result depends on. It is the same on every machine with the same code and libraries."""
        code = self._code
        return {
            "function": self.function,
            "arguments": plain(self.arguments),
            "inputs": [job.folder.as_posix() for job in self.inputs],
            "files": {file.as_posix(): self.survey.file_digest(file) for file in self.files},
            "modules": dict(sorted(code.modules.items())),
            "assets": {name: asset.digest for name, asset in sorted(code.assets.items())},
            "libraries": dict(sorted(code.libraries.items())),
        } | ({"shell": self.shell} if self.shell else {})

    @property
    def order(self) -> dict[str, Any]:
        """What the process that runs the job is told."""
        return {
            "folder": self.folder.as_posix(),
            "call": self.call,
            "watched": self.call["files"] | {str(path): digest for path, digest in self._code.assets.values()},
            "resumable": self.resumable,
            "needs": dict(self.needs),
        }

    @cached_property
    def folder(self) -> Path:
        key = hashlib.sha256(store.json_bytes(self.call)).hexdigest()[: store.KEY_LENGTH]
        label = re.sub(r"[^A-Za-z0-9_.]+", "-", self.label).strip("-.")[:80] or self.rule
        return store.DATA / self.study / self.rule / f"{label}-{key}"

    @cached_property
    def was_finished(self) -> bool:
        """Whether the job and all before it were finished when this run first looked."""
        store.forget_if_incomplete(self.folder)
        finished = all(job.was_finished for job in self.inputs) and store.is_finished(self.folder)
        if finished:
            store.check_whole(self.folder)
        return finished

    @cached_property
    def _code(self) -> Code:
        named = [name for section in self._holding(Section) for name in section.modules()]
        return self.survey.code_of(self.function.partition(":")[0], *self.imports, *named)

    @cached_property
    def _held(self) -> list[Any]:
        return list(_parts(self.arguments))

    def _holding(self, kind: type[Part]) -> list[Part]:
        return [part for part in self._held if isinstance(part, kind)]


@dataclass(eq=False)
class Study:
    """Jobs whose reports go to `results/NAME/` and `figures/NAME/`."""

    name: str
    settings: Any
    default: bool
    survey: Survey = field(default_factory=Survey)
    jobs: list[Job] = field(default_factory=list)

    def job(
        self,
        rule: str,
        label: str,
        function: str,
        /,
        *,
        imports: Iterable[str] = (),
        resumable: bool = False,
        needs: Mapping[str, int] | None = None,
        **given: Any,
    ) -> Job:
        """Add a job for the Snakemake rule `rule`, which calls `function` ("module:name") with a folder and `given`.

        In `given`, at any depth, a Job arrives as the Path of its folder and runs first, and a Path is an input
        file. `label` only makes the folder's name readable. `imports` lists modules loaded under a computed name.
        A `resumable` job finds in its folder whatever an interrupted attempt left there. `needs` holds threads
        and resources for `Pipeline.need`; they are not hashed, so they must not change the result.
        """
        self.jobs.append(Job(self.name, rule, label, function, given, imports, resumable, needs or {}, self.survey))
        return self.jobs[-1]

    @cached_property
    def by_folder(self) -> dict[Path, Job]:
        return {job.folder: job for job in self.jobs}

    @cached_property
    def by_name(self) -> dict[str, Job]:
        return {job.folder.name: job for job in self.jobs}


def plain(value: Any) -> Any:
    """`value` as JSON holds it."""
    if isinstance(value, Job):
        return value.folder.as_posix()
    if isinstance(value, Path):
        return value.as_posix()
    if isinstance(value, BaseModel | Mapping):
        return {str(key): plain(item) for key, item in dict(value).items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def _parts(value: Any) -> Iterator[Any]:
    """`value` and all that it holds."""
    yield value
    if isinstance(value, BaseModel | Mapping):
        value = list(dict(value).values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _parts(item)
