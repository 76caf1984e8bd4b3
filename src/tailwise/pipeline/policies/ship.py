"""The rule `srcpo_ship`: one policy per entry, with a film of it."""

import sys
from pathlib import Path

from tailwise.deep.film import film
from tailwise.deep.policy import POLICY_FILE, DeepPolicy
from tailwise.errors import TailwiseError
from tailwise.pipeline.policies.source import TaskSource


def run(out: Path, name: str, source: TaskSource, trained: list[Path]) -> None:
    """The choice rests on validation alone, so that the evaluation episodes stay fresh."""
    best = max(map(DeepPolicy.load, trained), key=lambda policy: policy.merit)
    best.save(out / "results" / name / POLICY_FILE)
    task = source.load()
    try:
        film(best, task, out / "figures" / f"{name}.gif")
    except TailwiseError as error:
        if source.arguments is None:
            raise
        print(f"There is no film of {name}. {error}", file=sys.stderr)  # a user's environment need not draw itself
