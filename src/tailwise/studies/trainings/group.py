"""Some of a study's runs, with their records, and what figures and tables must say of them."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tailwise.risk import Objective
from tailwise.studies.trainings.records import Record
from tailwise.studies.trainings.runs import Run

_LIMITED = (("risk", "limit"), ("rate", "rate_limit"))
_WARNINGS = {
    "missing": "INCOMPLETE: {} of {} runs are missing.",
    "stale": "STALE: code or parameters have changed since {} of {} runs were made.",
    "unverified": "UNVERIFIED: {} of {} runs have not been checked against a change of code.",
}


@dataclass(frozen=True)
class Group:
    """`places` has one for each planned run, whether or not it has been recorded."""

    places: list[Record]

    @property
    def records(self) -> list[Record]:
        return [place for place in self.places if place.exists]

    @property
    def evaluations(self) -> list[Any]:
        return [record.evaluation for record in self.records]

    @property
    def rewards(self) -> list[float]:
        return [run["reward"] for run in self.evaluations]

    @property
    def objective(self) -> Objective:
        """Of runs on one task."""
        return Objective(self.places[0].run.series.entry.objective or "mean")

    @property
    def values(self) -> list[float]:
        """The objective's measure of each run's reward. Runs of tailwise 0.1.0 knew only the mean."""
        return [run.get("value", run["reward"]) for run in self.evaluations]

    @property
    def gains(self) -> list[float]:
        """The values, signed so that more is better."""
        return [self.objective.direction * value for value in self.values]

    @property
    def feasible(self) -> int:
        """How many of the runs keep their limits on fresh episodes."""
        return sum(run["feasible"] for run in self.evaluations)

    @property
    def statuses(self) -> Counter[str]:
        return Counter(place.status for place in self.places)

    def by(self, key: Callable[[Run], str]) -> dict[str, "Group"]:
        """Split into groups, in the order of the parameters."""
        groups: dict[str, Group] = {}
        for place in self.places:
            groups.setdefault(key(place.run), Group([])).places.append(place)
        return groups

    def part(self, name: str) -> "Group":
        return Group([place for place in self.places if place.run.series.part == name])

    def tasks(self) -> dict[str, "Group"]:
        return self.by(lambda run: run.series.task)

    def methods(self) -> dict[str, "Group"]:
        return self.by(lambda run: run.method)

    def warning(self) -> str:
        """What a figure or table of these runs must say of itself; empty if they are all there and current."""
        counts = self.statuses
        return " ".join(text.format(counts[name], len(self.places)) for name, text in _WARNINGS.items() if counts[name])

    def seeds(self) -> str:
        """Such as "seeds 1, 2 (2 stale); 3 missing"."""
        if not self.records:
            return "missing"
        text = f"seed{'s' * (len(self.records) > 1)} {listed(record.run.seed for record in self.records)}"
        for status in ("stale", "unverified", "missing"):
            if seeds := [place.run.seed for place in self.places if place.status == status]:
                which = f"{listed(seeds)} " * (len(seeds) < len(self.places))
                text += f"; {which}missing" if status == "missing" else f" ({which}{status})"
        return text

    def steps(self) -> str:
        """The steps that the runs were given, or that they will be."""
        planned = {place.run.series.entry.settings.get("steps", 0) for place in self.places}
        budgets = sorted({run["steps"] for run in self.evaluations} or planned)
        return " or ".join(f"{steps / 1e6:g}M" if steps >= 1e5 else f"{steps:,}" for steps in budgets) + " steps"


def listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, dict.fromkeys(values)))


def largest_share(evaluation: Any) -> float:
    """The largest of a run's risks and rates, as a share of its limit. Up to 1, the run keeps its limits."""
    pairs = [(cost[value], cost[limit]) for cost in evaluation["costs"].values() for value, limit in _LIMITED]
    limited = [evaluation["costs"][name] for name in evaluation.get("visited_margins", ())]
    pairs += [(cost["visited_risk"], cost["limit"]) for cost in limited]
    return float(max((value / limit for value, limit in pairs if limit), default=0))
