"""The rule `srcpo_eval`."""

import json
import pkgutil
from pathlib import Path

from tailwise.deep.evaluation import evaluate
from tailwise.deep.policy import DeepPolicy


def run(out: Path, address: str, trained: Path, episodes: int | None, seed: int) -> None:
    policy = DeepPolicy.load(trained)
    report = evaluate(policy, policy.as_trained(pkgutil.resolve_name(address)), episodes, seed)
    summary = {"seed": policy.seed, "steps": policy.steps, "safe": policy.safe} | report.as_dict()
    (out / "evaluation.json").write_text(json.dumps(summary, indent=1))
