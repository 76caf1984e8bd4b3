"""The rule `transfer_play`: one policy's episodes of one task, on ours or on the real package."""

import json
import pkgutil
from pathlib import Path

from tailwise.deep.evaluation import Player, evaluate
from tailwise.deep.policy import DeepPolicy
from tailwise.errors import TailwiseError
from tailwise.pipeline.store import file_digest
from tailwise.tasks.navigation.bridge import real_task
from tailwise.tasks.navigation.scripted import Beeline


def run(out: Path, address: str, real: bool, shipped: tuple[str, str | None] | None, episodes: int, seed: int) -> None:
    """`shipped` is a policy's file and its digest; without it the scripted policy plays."""
    task = pkgutil.resolve_name(address)
    policy: Player = Beeline(task.name) if shipped is None else _load(Path(shipped[0]), shipped[1])
    report = evaluate(policy, real_task(task) if real else task, episodes, seed)
    (cost,) = report.costs.values()
    played = {"return": report.samples.rewards.tolist(), "cost": report.samples.cost_sums[:, 0].tolist()}
    (out / "episodes.json").write_text(json.dumps(played | {"risk": cost.risk}))


def _load(file: Path, digest: str | None) -> DeepPolicy:
    if not file.is_file():
        raise TailwiseError(f"There is no {file}. Train it with `snakemake policies`, or set `policies: scripted`.")
    if file_digest(file) != digest:
        raise TailwiseError(f"{file} has changed since this run began. Run it again.")
    return DeepPolicy.load(file)
