"""What the rules `plan`, `evaluate` and `measure` hand on, as JSON."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

Record = TypeVar("Record", bound=BaseModel)
Row = dict[str, Any]
# The empirical model, by whether it is smoothed.
MODELS = {False: "raw", True: "smoothed"}
_FILE = "rows.json"


class PlanRecord(BaseModel):
    """One policy, and its value on the model that it was planned on: the true table, if `seed` is None."""

    tau: float
    smooth: bool = False
    budget: int | None = None
    seed: int | None = None
    transitions: int | None = None
    certified: tuple[float, float] | None
    cvar: float
    upper: float
    mean: float

    @property
    def policy_file(self) -> str:
        if self.seed is None:
            return "policy-known.npz"
        return f"policy-{MODELS[self.smooth]}-budget-{self.budget or 0}-seed-{self.seed}.npz"


class Picture(BaseModel):
    """What figures need of an evaluation."""

    returns: list[float]
    probabilities: list[float]
    visits: list[float]
    cvar: float
    mean: float


class Result(PlanRecord):
    """A plan with its value on the true table, where that is known. Only the first seed has a picture."""

    true_cvar: float | None
    true_mean: float | None
    picture: Picture | None


def write_rows(folder: Path, rows: Sequence[Row]) -> None:
    (folder / _FILE).write_text(json.dumps(rows))


def read_rows(folder: Path) -> list[Row]:
    return list(json.loads((folder / _FILE).read_bytes()))


def write_records(folder: Path, records: Sequence[BaseModel]) -> None:
    write_rows(folder, [record.model_dump() for record in records])


def read_records(folder: Path, kind: type[Record]) -> list[Record]:
    return [kind(**row) for row in read_rows(folder)]


def known(results: Sequence[Result]) -> Result | None:
    """The plan on the true table."""
    return next((result for result in results if result.seed is None), None)


def by_budget(results: Sequence[Result]) -> list[list[Result]]:
    """The plans from data: the seeds of each budget and model, by ascending budget, raw before smoothed."""
    groups: dict[tuple[int | None, bool], list[Result]] = {}
    for result in results:
        if result.seed is not None:
            groups.setdefault((result.budget, result.smooth), []).append(result)
    return list(groups.values())


def final(results: Sequence[Result]) -> Result:
    """The plan to hand over: the first seed's from the most data, or without data the one on the true table."""
    groups = by_budget(results)
    return groups[-1][0] if groups else results[0]


def shortfall(optimum: float, value: float) -> float:
    """`optimum − value`, without the rounding error of two equal numbers reached in different ways."""
    return 0.0 if abs(optimum - value) <= 1e-10 * max(abs(optimum), abs(value)) else optimum - value
