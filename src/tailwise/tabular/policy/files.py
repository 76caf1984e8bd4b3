"""Policies in npz archives.

The header lists each policy's fields. An array is {"array": its member's name}, and one of the `PARTS` is its own
fields with a "type". So those names belong to the format: one that changes in the code goes into `_STORED_AS`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tailwise.errors import TailwiseError
from tailwise.risk import Limit, Measure, Objective, Worst
from tailwise.storage import PathLike, archive_kind, read_archive, write_archive
from tailwise.tabular.lattice import Lattice
from tailwise.tabular.policy.memory import Budget, CostCounter, CostsSoFar, RescaledBudget
from tailwise.tabular.policy.tables import RangeTable, WindowTable

FORMAT_VERSION = 2
# The parts and fields that are stored under another name than their own.
_STORED_AS = {"CostCounter": "Account", "CostsSoFar": "Ledger", "counters": "accounts"}


def _stored(name: str) -> str:
    return _STORED_AS.get(name, name)


PARTS: dict[str, Any] = {
    _stored(part.__name__): part
    for part in (Budget, CostCounter, CostsSoFar, Lattice, Limit, Objective, RangeTable, RescaledBudget, WindowTable)
}

Fields = dict[str, Any]
Arrays = dict[str, NDArray[Any]]
Built = TypeVar("Built")


def write_policies(policies: Sequence[Mapping[str, Any]], path: PathLike, overwrite: bool) -> None:
    """Store policies, each given as its fields."""
    arrays: Arrays = {}
    names: dict[int, str] = {}
    planned: dict[object, Any] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := names.setdefault(id(value), f"array_{len(names)}")] = value
            return {"array": name}
        if isinstance(value, tuple):
            return [encode(item) for item in value]
        if isinstance(value, Measure):
            return value.spec
        if isinstance(value, np.generic):
            return value.item()
        if PARTS.get(kind := _stored(type(value).__name__)) is type(value):
            return {"type": kind} | {_stored(each.name): encode(getattr(value, each.name)) for each in fields(value)}
        if callable(value):
            return planned[value] if value in planned else planned.setdefault(value, encode(value()))
        if not isinstance(value, str | int | float | None):
            raise TailwiseError("This rule cannot be stored as an archive. Keep it as it was given, or as a CSV table.")
        return value

    header = {"policies": [{name: encode(value) for name, value in policy.items()} for policy in policies]}
    write_archive(path, "policy", FORMAT_VERSION, header, arrays, overwrite=overwrite)


def read_policies(path: PathLike, build: Callable[[Fields], Built]) -> list[Built]:
    """`build` each stored policy from its fields. Whatever it raises is reported as damage to the file."""
    kind, version = (
        ("constrained policy", 1) if archive_kind(path) == "constrained policy" else ("policy", FORMAT_VERSION)
    )
    with read_archive(path, kind, version) as (header, arrays):
        if kind == "constrained policy":
            found = [_constrained_version_1(header, arrays)]
        elif header["version"] == 1:
            found = _version_1(header, arrays)
        else:
            found = [{name: _decode(value, arrays) for name, value in entry.items()} for entry in header["policies"]]
        if not found:
            raise ValueError("it holds no policy")
        return [build(entry | {"planned": _giving(entry.get("planned"))}) for entry in found]


def _giving(value: Any) -> Callable[[], Any] | None:
    return None if value is None else lambda: value


def _decode(value: Any, arrays: Arrays) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    part = PARTS[value["type"]]
    return part(*(_decode(value[_stored(field.name)], arrays) for field in fields(part)))


def _version_1(header: Fields, arrays: Arrays) -> list[Fields]:
    """Policies for the lower-tail CVaR of the return, which shared numbered tables."""
    found = []
    for number, entry in enumerate(header["policies"]):
        about, n = header["tables"][entry["table"]], entry["table"]
        table = WindowTable(*(arrays[f"{name}_{n}"] for name in ("greedy", "first", "width", "choices")))
        memory = Budget(Lattice(**about["lattice"]), arrays[f"budgets_{number}"])
        found.append(
            {name: tuple(about[name]) for name in ("states", "actions")}
            | {"table": table, "memory": memory, "horizon": len(table.greedy), "discount": memory.lattice.discount}
            | {"objective": Objective(Worst(entry["tau"])), "per_start": entry["per_start"]}
            | {"start": arrays[f"start_{n}"], "start_known": about["start_known"]}
            | {"planned": (arrays[f"planned_pairs_{n}"], arrays[f"planned_rewards_{n}"])}
        )
    return found


def _constrained_version_1(header: Fields, arrays: Arrays) -> Fields:
    """A policy under limits, which was a kind of its own, with a dense block of chances for each step."""
    blocks = [arrays[name] for name in ("state_offsets", "pair_action", "widths", "memories", "chances")]
    offsets, pair_action, widths, memories, chances = blocks
    count, discount = len(header["states"]), header["discount"]
    pairs = np.diff(offsets[::count])[: len(widths)]
    if not (
        all(array.dtype == np.int64 for array in blocks[:-1])
        and (len(offsets) == count + 1 or len(pairs) == len(widths))
        and (np.diff(offsets, prepend=0) >= 0).all()
        and widths.min() > 0
        and (pair_action.shape, memories.shape) == ((offsets[-1],), (widths.sum(),))
        and chances.shape == ((pairs * widths).sum(),)
    ):
        raise ValueError("its arrays do not agree")
    limits = tuple(Limit(*limit) for limit in header["limits"])
    counters = tuple(
        CostCounter(lattice=Lattice(step, discount), ceilings=ceilings, **numbers)
        for numbers, step, ceilings in zip(header["accounts"], header["steps"], arrays["ceilings"], strict=True)
    )
    table, memory = (
        RangeTable.from_blocks(count, *blocks),
        CostsSoFar(tuple(limit.signal for limit in limits), counters),
    )
    return (
        {name: tuple(header[name]) for name in ("states", "actions")}
        | {"table": table, "memory": memory, "horizon": len(widths), "discount": discount}
        | {"objective": Objective(), "limits": limits, "start": arrays["start"]}
    )
