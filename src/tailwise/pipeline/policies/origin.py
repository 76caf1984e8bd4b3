"""What a deep run was made from. Kept beside its results, it tells a clone whether they still match the code."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tailwise.errors import TailwiseError
from tailwise.pipeline import store

ORIGIN = "origin.json"
Call = Mapping[str, Any]
Sources = dict[str, dict[str, Any]]


def sources(training: Call, evaluation: Call) -> Sources:
    """All that the two jobs' hashes cover, in parts, so that a change can be named."""
    judging = {name: evaluation["arguments"][name] for name in ("episodes", "seed")}
    code = training["modules"] | training["assets"] | evaluation["modules"] | evaluation["assets"]
    calls = {"srcpo_train": training, "srcpo_eval": evaluation}
    commands = {f"shell of {rule}": call["shell"] for rule, call in calls.items() if "shell" in call}
    return {
        "parameters": training["arguments"] | {"files": training["files"], "evaluation": judging} | commands,
        "code": {name: digest[: store.KEY_LENGTH] for name, digest in sorted(code.items())},
        "libraries": training["libraries"] | evaluation["libraries"],
    }


def changes(then: Sources, now: Sources) -> str:
    """What has changed, in words; empty if nothing has."""
    found = ["parameters"] if then["parameters"] != now["parameters"] else []
    if modules := _differing(then["code"], now["code"]):
        more = f" and {len(modules) - 3} more" if len(modules) > 3 else ""
        found.append(f"code ({', '.join(modules[:3])}{more})")
    # Redrawing needs no torch, so a library that is not installed has not changed.
    versions = {name: version for name, version in now["libraries"].items() if version != "absent"}
    if libraries := _differing({name: then["libraries"].get(name) for name in versions}, versions):
        found.append(f"library versions ({', '.join(libraries)})")
    return "; ".join(found)


def write_origins(file: Path, runs: Mapping[str, Sequence[Path]]) -> None:
    """`runs` holds the folders of each run's finished training and evaluation."""

    def call(folder: Path) -> Any:
        return json.loads((folder / store.RECORD).read_bytes())["call"]

    store.write_bytes(file, store.json_bytes({name: sources(*map(call, folders)) for name, folders in runs.items()}))


def outdated(file: Path, planned: Mapping[str, Sources]) -> dict[str, str]:
    """Each run that differs between `write_origins`' file and the plan, and how."""
    try:
        made = json.loads(file.read_bytes())
        changed = {name: changes(made[name], planned[name]) for name in planned if name in made}
        found = {name: f"changed since it was made: {what}" for name, what in changed.items() if what}
        found |= {name: "not made yet" for name in planned if name not in made}
        return found | {name: "no longer in the parameters" for name in made if name not in planned}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise TailwiseError(f"{file} is damaged. Restore it with git, or run `snakemake policies`.") from error


def _differing(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    return sorted(name for name in first | second if first.get(name) != second.get(name))
