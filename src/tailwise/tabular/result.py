"""What every solver returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tailwise.risk import REWARD, Objective
from tailwise.storage import PathLike
from tailwise.tabular.evaluation.binding import endings
from tailwise.tabular.evaluation.exact import Evaluation, LimitReport, evaluate, risks_of
from tailwise.tabular.export import Columns, policy_table, save
from tailwise.tabular.model import Model
from tailwise.tabular.policy import Budget, Policy


@dataclass(frozen=True, kw_only=True, repr=False)
class Plan:
    """A policy, and what it achieves on the `model` that it was planned on. Values are in the signal's own sign.

    Attributes:
        value: the value of the objective that the policy is sure to reach.
        bound: no policy (within the limits, if there are any) does better.
        mean: the mean total of the objective's signal.
        reports: how the policy fares under each limit.
        precision: the share of `value` within which the bound proves it optimal, where the solver is numerical.
        estimated: whether the model came from data, so that the figures above are estimates.
        certified: for a plan made from data, bounds on the *true* problem. With probability 1 − δ, both the policy's
            true value and the true optimum lie between them.
        uncertified: why data give no such bounds.
        rounded: whether some cost had no small lattice, and was rounded for planning.
        history: the progress of SRCPO, if that was the `method`.
        quick_unfinished: the solver's way to find `unfinished` without an evaluation. It gives None where it cannot.
    """

    policy: Policy
    model: Model
    value: float
    bound: float
    mean: float
    reports: tuple[LimitReport, ...] = ()
    precision: float = 0.0
    estimated: bool = False
    certified: tuple[float, float] | None = None
    uncertified: str | None = None
    method: str = "dp"
    rounded: bool = False
    history: Any = None
    quick_unfinished: Callable[["Plan"], float | None] | None = None

    @property
    def objective(self) -> Objective:
        return self.policy.objective or Objective()

    @property
    def exact(self) -> bool:
        """Whether the policy is proved optimal."""
        return bool(abs(self.bound - self.value) <= self.precision * abs(self.value))

    @cached_property
    def evaluation(self) -> Evaluation:
        """The policy on the plan's own model: the distribution of any signal."""
        return evaluate(self.policy, self.model, other_rewards=True)

    @cached_property
    def unfinished(self) -> float:
        """The chance that the horizon cuts an episode off; 0 in a problem whose episodes never end."""
        if self.quick_unfinished and (chance := self.quick_unfinished(self)) is not None:
            return chance
        return self.evaluation.unfinished if self.policy.horizon and endings(self.model).any() else 0.0

    @property
    def tau(self) -> float:
        """The share of worst totals that count, where the objective is a CVaR or the mean; otherwise NaN."""
        return self.objective.tau or np.nan

    @property
    def cvar(self) -> float:
        """`value`, by its name for a plan made with `tau`."""
        return self.value

    @property
    def upper(self) -> float:
        """`bound`, by its name for a reward."""
        return self.bound

    @property
    def reward(self) -> float:
        """The mean total reward."""
        return self.mean if self.objective.signal == REWARD else self.evaluation.reward

    @property
    def risks(self) -> dict[str, float]:
        return risks_of(self.reports)

    @property
    def budget(self) -> float | None:
        """The total beyond which an episode counts as tail, if the policy acts on one; its mean over the starts."""
        memory = self.policy.memory
        if not isinstance(memory, Budget):
            return None
        return memory.amount(float(self.model.start @ memory.budgets if self.policy.per_start else memory.budgets[0]))

    def with_policy(self, **changes: Any) -> "Plan":
        """The same figures, for a policy with these fields changed."""
        return replace(self, policy=replace(self.policy, **changes))

    def record(self) -> dict[str, Any]:
        """The plan's figures, as `tailwise plan --json` gives them."""
        names = ["value", "bound", "mean", "exact", "unfinished"]
        names += ["certified", "uncertified"] * self.estimated
        names += ["tau", "cvar", "upper", "budget"] * (self.objective.tau is not None and not self.reports)
        return {"objective": self.objective.measure.spec} | {name: getattr(self, name) for name in names}

    def table(self) -> Columns:
        """The policy as columns that people can read: `pandas.DataFrame(plan.table())`."""
        return policy_table(self.policy, self.known_model)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the policy: as that table if `path` ends in .csv, and otherwise as an archive."""
        save_plans([self], path, overwrite=overwrite)

    @property
    def known_model(self) -> Model | None:
        """The model, unless it is an estimate: the true problem may then reach rows that the model cannot."""
        return None if self.estimated else self.model

    def __repr__(self) -> str:
        risks = f", risks={self.risks}" if self.reports else ""
        certified = f", certified={self.certified}" if self.estimated else ""
        figures = f"value={self.value:.7g}, bound={self.bound:.7g}, mean={self.mean:.7g}"
        return f"Plan({self.objective}: {figures}{risks}{certified})"


def best_of(*plans: Plan | None, ceiling: float = np.inf) -> Plan:
    """The best policy of some plans for one question, with their tightest bound.

    `ceiling` is one more bound, with the sign that makes more better.
    """
    found = [plan for plan in plans if plan]
    sign = found[0].objective.direction
    best, bound = max(found, key=lambda plan: sign * plan.value), min(sign * plan.bound for plan in found)
    return replace(best, bound=sign * max(min(bound, ceiling), sign * best.value))


def save_plans(plans: Sequence[Plan], path: PathLike, *, overwrite: bool = False) -> None:
    """`Plan.save`, for several plans on one problem."""
    save([plan.policy for plan in plans], path, plans[0].known_model, overwrite=overwrite)
