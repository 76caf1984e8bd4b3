"""Declaring deep runs. Both deep studies keep their trainings in one place, so a run that they share is made once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tailwise.deep.methods import method_address
from tailwise.pipeline.jobs import Job, Study
from tailwise.pipeline.names import slug
from tailwise.pipeline.policies import origin
from tailwise.pipeline.policies.settings import Runs, TaskEntry
from tailwise.tasks.control import task_address
from tailwise.tasks.presets import presets_for

_JOBS = "tailwise.pipeline.policies"
_ADAPTER = "tailwise.tasks.gym_task:gym_task"
# Minutes and megabytes asked of a cluster. A training that runs out of time carries on when it is started again.
_NEEDS = {"default": {"runtime": 240, "mem_mb": 4000}, "paper": {"runtime": 1440, "mem_mb": 8000}}


@dataclass(frozen=True, eq=False)
class Run:
    """A training and its evaluation. `variant` tells it from the others of its `part` with this task and seed."""

    part: str
    task: str
    variant: str
    method: str
    seed: int
    training: Job
    evaluation: Job

    @property
    def name(self) -> str:
        return f"{self.part}/{slug(self.task)}/{self.variant.replace(':', '-')}/seed-{self.seed}"

    @property
    def steps(self) -> int:
        """Known for the study's runs, which always state them."""
        return int(self.training.arguments["changes"]["steps"])

    @property
    def sources(self) -> origin.Sources:
        return origin.sources(self.training.call, self.evaluation.call)


def task_arguments(entry: TaskEntry, *addresses: str) -> dict[str, Any]:
    """The keywords of `Study.job` that give a job its task, as `source`, and the code at any further addresses."""
    imports = [address.partition(":")[0] for address in addresses]
    if entry.is_built_in:
        limits = [(cost, limit.spectrum, limit.bound) for cost, limit in sorted(entry.limits.items())]
        source: dict[str, Any] = {"address": task_address(entry.task), "limits": limits}
    else:
        environment = entry.environment()
        arguments = {
            "env": entry.task,
            "limits": [(cost, *dict(limit).values()) for cost, limit in entry.limits.items()],
            "env_args": environment.env_args,
            "discount": entry.discount,
            "episode_length": entry.episode_length,
        }
        source = {"address": _ADAPTER, "arguments": arguments, "files": [*entry.depends_on, *environment.files()]}
        imports += environment.modules()
    return {"source": source, "imports": [source["address"].partition(":")[0], *imports]}


def declare_runs(
    trainings: Study, part: str, name: str, variant: str, entry: Runs, common: Mapping[str, Any]
) -> list[Run]:
    """Add the jobs of each of `entry`'s seeds to `trainings`. Of `common`, a method takes the settings that it has."""
    tuned, changes = _settings(entry, common)
    given = task_arguments(entry, method_address(entry.method))
    given |= {"method": entry.method, "preset": entry.preset, "tuned": tuned, "changes": changes}
    judging: dict[str, Any] = task_arguments(entry) | {"episodes": entry.episodes, "seed": entry.evaluation_seed}
    needs = _needs(entry.preset, tuned | changes)
    runs = []
    for seed in entry.seeds:
        label = f"{entry.task}-{entry.method}-seed-{seed}"
        training = trainings.job(
            "srcpo_train", label, f"{_JOBS}.train:run", resumable=True, needs=needs, **given, seed=seed
        )
        evaluation = trainings.job("srcpo_eval", label, f"{_JOBS}.evaluate:run", trained=training, **judging)
        runs.append(Run(part, name, variant, entry.method, seed, training, evaluation))
    return runs


def declare_policies(policies: Study, trainings: Study, entries: Mapping[str, Runs]) -> list[Run]:
    """Add the jobs of the study `policies`, and return its runs."""
    declared, evaluated = [], {}
    for name, entry in entries.items():
        runs = declare_runs(trainings, "policies", name, entry.method, entry, {})
        trained, evaluated[name] = [run.training for run in runs], [run.evaluation for run in runs]
        shared: dict[str, Any] = {"name": slug(name), "trained": trained}
        policies.job("srcpo_ship", name, f"{_JOBS}.ship:run", **shared, **task_arguments(entry))
        policies.job("plot", name, f"{_JOBS}.report:curves", **shared, evaluated=evaluated[name])
        declared += runs
    if entries:
        jobs = {run.name: (run.training, run.evaluation) for run in declared}
        policies.job("tables", "all", f"{_JOBS}.report:tables", evaluated=evaluated, jobs=jobs)
    return declared


def stale_policies(root: Path, runs: Sequence[Run]) -> dict[str, str] | None:
    """Why each stale run behind `results/policies/` is so; None without runs or results."""
    file = root / "results" / "policies" / origin.ORIGIN
    return origin.outdated(file, {run.name: run.sources for run in runs}) if runs and file.exists() else None


def _settings(entry: Runs, common: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The task's tuned values and the changes to them, in one form however the same run was asked for."""
    kind = "tuning" if entry.preset == "default" else "published"
    tuned = dict(presets_for(entry.task, entry.method)[kind]) if entry.is_built_in else {}
    tuned |= {**tuned.pop(entry.method, {}), **common}
    if not entry.is_built_in and "risk_aim" in common:
        tuned[entry.method] = {}  # or the environment's own aim for this method would win
    tuned = {name: list(value) if isinstance(value, tuple) else value for name, value in tuned.items()}
    changes = {name: value for name, value in entry.settings.items() if name not in tuned or tuned[name] != value}
    # The study states its steps, so its runs must not depend on whether the tuning happens to agree.
    if (steps := (tuned | changes).get("steps")) is not None:
        changes["steps"] = int(steps) if isinstance(steps, float) and steps.is_integer() else steps
    return {name: tuned[name] for name in sorted(tuned.keys() - changes.keys())}, dict(sorted(changes.items()))


def _needs(preset: str, settings: Mapping[str, Any]) -> dict[str, int]:
    threads = settings.get("threads")
    on_gpu = str(settings.get("device")).startswith("cuda")
    return _NEEDS[preset] | {"threads": threads if isinstance(threads, int) and threads > 0 else 1, "gpu": int(on_gpu)}
