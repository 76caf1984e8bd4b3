"""The rule `srcpo_ship`: one policy per task, with a film of it."""

import pkgutil
from pathlib import Path

from tailwise.deep.film import film
from tailwise.deep.policy import POLICY_FILE, DeepPolicy


def run(out: Path, address: str, trained: list[Path]) -> None:
    """The choice rests on validation alone, so that the evaluation episodes stay fresh."""
    task = pkgutil.resolve_name(address)
    best = max(map(DeepPolicy.load, trained), key=lambda policy: policy.merit)
    best.save(out / "results" / task.name / POLICY_FILE)
    film(best, task, out / "figures" / f"{task.name}.gif")
