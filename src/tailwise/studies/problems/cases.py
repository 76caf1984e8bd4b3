"""A problem with its tables and options, as the jobs that plan are given it.

Every start of Snakemake loads this module, so the solvers are imported only where they are used.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field

from tailwise.pipeline.section import Discount, File, Horizon, Positive, fold
from tailwise.risk import REWARD, Measure, as_objectives
from tailwise.studies.problems.sources import Delta, Problem, Reading, Table

if TYPE_CHECKING:
    from tailwise.tabular.evaluation import Evaluation
    from tailwise.tabular.policy import Policy
    from tailwise.tasks.questions import Answer, Question

Goal = float | str  # a share τ of worst episodes, or any measure


def _horizon(given: Any) -> Any:
    return None if fold(given) in ("inf", ".inf", "infinity", "infinite", "∞") else given


class Options(Reading):
    """The options that `tailwise plan` and `tailwise constrain` share, under their names."""

    horizon: Annotated[Horizon | None, BeforeValidator(_horizon)] = None  # None for `inf`, which JSON cannot hold
    minimise: str | None = None
    final: File | None = None
    discount: Discount = 1.0
    tolerance: Positive | None = None
    effort: Positive = 1.0
    delta: Delta = 0.05
    return_range: tuple[float, float] | None = None
    other_rewards: bool = False


class Case(Options):
    """Without a `reward`, it is the problem's own."""

    problem: Problem | None = None
    reward: Table | None = None
    column: str = REWARD
    cost: Table | None = None
    possible: Table | None = None
    more: dict[str, Any] = Field({})  # further options of the solver

    @cached_property
    def is_known(self) -> bool:
        return bool(self.problem and self.problem.has_table())

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_dump(include={"discount", "tolerance", "effort"}, exclude_none=True) | self.more

    def question(self, dataset: Path | str | None = None) -> "Question":
        """Of a dataset, or else of the known table."""
        from tailwise.tasks.questions import Question

        reward, first = self.reward or (self.problem if dataset else None), self.problem or self.reward or self.cost
        assert first
        return Question(
            str(dataset or first.spec),
            self.horizon or math.inf,
            start=self.problem.start if self.problem and not dataset else None,
            reward=reward.spec if reward else None,
            reward_column=self.column,
            cost=self.cost.spec if self.cost else None,
            possible=self.possible.spec if self.possible else None,
            final=str(self.final) if self.final else None,
            env_args=first.env_args,
            **self.model_dump(include={"minimise", "delta", "return_range", "other_rewards"}),
        )

    def plan(self, goals: Sequence[Goal], dataset: Path | str | None = None, **given: Any) -> "Answer":
        return self.question(dataset).plan(list(map(measure_of, goals)), **self.settings | given)

    def evaluate(self, policy: "Policy") -> "Evaluation":
        """Any policy on the known table."""
        from tailwise.tabular.evaluation import evaluate
        from tailwise.tabular.final import with_final

        signals = tuple(dict.fromkeys([self.question().signal, *policy.memory.signals]))
        if signals not in self._models:
            model, steps = self.question().model(signals)
            # A policy from data knows a cost by the name that the user typed.
            costs = {name: model.costs[model.cost_name(name)] for name in signals if name != REWARD}
            model = replace(model, costs={**model.costs, **costs})
            if self.final:
                model = with_final(model, steps, self.final, discount=self.discount, signal=model.cost_name(signals[0]))
            self._models[signals] = model
        policy = replace(policy, per_start=self.more.get("per_start", False), discount=self.discount, limits=())
        steps = self.horizon or math.inf
        return evaluate(policy, self._models[signals], horizon=steps, minimise=signals[0], other_rewards=True)

    @cached_property
    def _models(self) -> dict[tuple[str, ...], Any]:
        return {}


def measure_of(goal: Goal) -> Measure:
    return (as_objectives(None, goal) if isinstance(goal, str) else as_objectives(goal, None))[0].measure
