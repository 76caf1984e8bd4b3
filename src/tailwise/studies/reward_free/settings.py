"""The section `reward_free` of `params.yaml`. docs/reward-free-results.md describes its keys."""

from typing import Self

from pydantic import model_validator

from tailwise.pipeline.section import Count, Positive, Section, Sweep, Tau, Word
from tailwise.studies.problems.settings import Experiment, Seeds


class Explorers(Section):
    names: Sweep[Word]
    transitions: Sweep[Count]
    seeds: Seeds


class Certificates(Section):
    transitions: Sweep[Count]
    taus: Sweep[Tau]


class Stopping(Section):
    epsilons: Sweep[Positive]
    taus: Sweep[Tau]


class Discretisation(Section):
    etas: Sweep[Positive]


class RewardFree(Section):
    """The paper's experiment, and our studies on its problem. Each study may be left out."""

    experiment: Experiment
    tau: Tau
    epsilon: Positive
    explorers: Explorers | None = None
    certificates: Certificates | None = None
    stopping: Stopping | None = None
    discretisation: Discretisation | None = None

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        problem = self.experiment.source()
        if not problem or problem.spec not in ("grid:1", "grid:2") or problem.black_box or not self.experiment.explore:
            raise ValueError("the experiment needs `problem: grid:1` and `explore`. Put others under `problems`.")
        if self.experiment.objectives or self.experiment.minimise or not self.experiment.horizon:
            raise ValueError("the paper's experiment is for `taus`, of a reward, over a fixed horizon.")
        return self

    def setups(self) -> dict[str, int]:
        """The paper's number for each reward that is one of its two setups."""
        tables = {name: case.reward or case.problem for name, case in self.experiment.cases().items()}
        names = {table.spec: name for name, table in reversed(tables.items()) if table}
        return {names[f"grid:{setup}"]: setup for setup in (1, 2) if f"grid:{setup}" in names}
