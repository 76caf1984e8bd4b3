"""The runs of the study beside their records: which are current, which stale, and which missing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tailwise.pipeline.policies.runs import Run
from tailwise.pipeline.study.records import Record

_LIMITED = (("risk", "limit"), ("rate", "rate_limit"))


@dataclass(frozen=True)
class Group:
    """Some of the planned runs, each with the place of its record."""

    places: list[Record]

    @property
    def records(self) -> list[Record]:
        return [place for place in self.places if place.exists]

    @property
    def missing(self) -> list[Run]:
        return [place.run for place in self.places if not place.exists]

    @property
    def stale(self) -> list[Record]:
        return [record for record in self.records if record.changes]

    @property
    def evaluations(self) -> list[Any]:
        return [record.evaluation for record in self.records]

    def where(self, keep: Callable[[Run], bool]) -> "Group":
        return Group([place for place in self.places if keep(place.run)])

    def by(self, key: Callable[[Run], str]) -> dict[str, "Group"]:
        """Split into groups, in the order of the parameters."""
        groups: dict[str, Group] = {}
        for place in self.places:
            groups.setdefault(key(place.run), Group([])).places.append(place)
        return groups

    def part(self, name: str) -> "Group":
        return self.where(lambda run: run.part == name)

    def warning(self) -> str:
        """What a figure or table of these runs must say of itself; empty if they are all there and current."""
        total, notes = len(self.places), []
        if self.missing:
            notes.append(f"INCOMPLETE: {len(self.missing)} of {total} runs are missing.")
        if self.stale:
            notes.append(f"STALE: code or parameters have changed since {len(self.stale)} of {total} runs were made.")
        return " ".join(notes)

    def seeds(self) -> str:
        """Such as "seeds 1, 2 (2 stale); 3 missing"."""
        if not self.records:
            return "missing"
        text = f"seed{'s' * (len(self.records) > 1)} {listed(record.run.seed for record in self.records)}"
        if stale := self.stale:
            text += " (stale)" if stale == self.records else f" ({listed(record.run.seed for record in stale)} stale)"
        return text + (f"; {listed(run.seed for run in self.missing)} missing" if self.missing else "")

    def steps(self) -> str:
        """The steps that the runs were given, or that they will be."""
        budgets = {run["steps"] for run in self.evaluations} or {run.steps for run in self.missing}
        return (
            " or ".join(f"{steps / 1e6:g}M" if steps >= 1e5 else f"{steps:,}" for steps in sorted(budgets)) + " steps"
        )


def listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, dict.fromkeys(values)))


def largest_share(evaluation: Any) -> float:
    """The largest of a run's risks and rates, as a share of its limit. Up to 1, the run keeps its limits."""
    pairs = [(cost[value], cost[limit]) for cost in evaluation["costs"].values() for value, limit in _LIMITED]
    return float(max(value / limit for value, limit in pairs if limit is not None))
