"""The rule `srcpo_eval`: all that is kept of a run, but for its curves and its policy."""

import csv
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from tailwise.deep.evaluation import evaluate
from tailwise.deep.policy import DeepPolicy
from tailwise.deep.training import CHECKPOINT_FILE
from tailwise.pipeline.policies.source import TaskSource


def run(out: Path, source: TaskSource, trained: Path, episodes: int | None, seed: int) -> None:
    policy = DeepPolicy.load(trained)
    settings = policy.actor.settings
    report = evaluate(policy, source.load(), episodes, seed)
    steps = {"steps": settings.steps, "steps_run": settings.updates * settings.batch, "policy_steps": policy.steps}
    summary = {"seed": policy.seed, **steps, "safe": policy.safe, **report.as_dict()}
    summary |= {"task": policy.task, "settings": settings.model_dump(mode="json"), "networks": _networks(trained)}
    (out / "evaluation.json").write_text(json.dumps(summary, indent=1) + "\n")
    samples = report.samples
    columns = {"reward": samples.rewards}
    for name, discounted, rates in zip(report.costs, samples.discounted_costs.T, samples.cost_rates.T, strict=True):
        columns |= {f"{name}_discounted": discounted, f"{name}_rate": rates}
    with (out / "episodes.csv").open("w", encoding="utf-8", newline="") as file:
        rows = ([f"{value:.6g}" for value in row] for row in zip(*columns.values(), strict=True))
        csv.writer(file, lineterminator="\n").writerows([list(columns), *rows])


def _networks(trained: Path) -> dict[str, Any]:
    """The size of each ensemble of perceptrons that the method trained, read from its weights."""
    shapes: dict[str, list[tuple[int, ...]]] = {}
    with np.load(trained / CHECKPOINT_FILE) as checkpoint:
        for array in checkpoint.files:
            if found := re.fullmatch(r"method\.modules\.(.+)\.weights\.\d+", array):
                shapes.setdefault(found[1], []).append(checkpoint[array].shape)
    return {
        name: {
            "copies": layers[0][0],
            "layers": [layers[0][1], *(outputs for _, _, outputs in layers)],
            "parameters": sum(copies * (inputs + 1) * outputs for copies, inputs, outputs in layers),
        }
        for name, layers in shapes.items()
    }
