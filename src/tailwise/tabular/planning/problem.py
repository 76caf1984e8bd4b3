"""What the planner is asked to solve, and how much work it may do."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np

from tailwise.arrays import Bools, Floats, Ints
from tailwise.checks import require_memory
from tailwise.compiled import THREAD_WORK
from tailwise.errors import TailwiseError, TooLargeError
from tailwise.risk import Measure, Objective
from tailwise.tabular.lattice import Lattice, exact_lattice, finest_step
from tailwise.tabular.model import Model
from tailwise.tabular.options import TOLERANCE, PlanOptions, check_options
from tailwise.tabular.planning.unfinished import unfinished_in_windows
from tailwise.tabular.policy import Memory, Policy, Table, WindowTable
from tailwise.tabular.result import Plan

# Work is counted in updates of one (step, outcome, budget), and never timed, so that results repeat everywhere.
# An effort of 1 allows this many, which is some tens of seconds on a laptop, and besides them this many plans for the
# mean; and this many bytes for the budgets of one pass.
_EFFORT_WORK, _EFFORT_SWEEPS, _EFFORT_MEMORY = 1e11, 25, 1.5e9
# No single pass may take more than about an hour.
MAX_WORK = 2e13
# From about this many states on, the values of successors no longer stay in the processor's cache.
_UNCACHED_STATES = 5e5
_BYTES_PER_STEP_AND_STATE = 200


@dataclass(frozen=True)
class PlanningProblem:
    """A model whose reward is to be maximised, with the options of `plan`.

    An estimated model may pay more `rewards` than its own, and only its `observed` pairs tell of the true problem.
    """

    model: Model
    horizon: int
    rewards: Floats  # sorted
    observed: Bools | bool = True
    start_known: bool = True
    discount: float = 1.0
    per_start: bool = False
    eta: float | None = None
    tolerance: float = TOLERANCE
    effort: float = 1.0

    def __post_init__(self) -> None:
        check_options(self.discount, self.tolerance, self.effort)
        if self.eta is not None and not (finest := finest_step(self.rewards, self.horizon)) <= self.eta < np.inf:
            raise TailwiseError(
                f"eta must be a finite number from {finest:.1e} up for these rewards, not {self.eta!r}."
            )
        job = self.description
        size = _BYTES_PER_STEP_AND_STATE * (self.horizon + 1.0) * (len(self.model.states) + 1)
        require_memory(size, job, "Shorten the horizon.")
        check_work(self.sweep_work, job, "Shorten the horizon.")

    @classmethod
    def of(cls, model: Model, horizon: Any, **options: Unpack[PlanOptions]) -> "PlanningProblem":
        """The problem of a model that is known."""
        model.check_horizon(horizon)
        return cls(model, horizon, np.unique(model.reward), **options)

    @property
    def description(self) -> str:
        return f"Planning {len(self.model.states):,} states over {self.horizon:,} steps"

    @property
    def estimated(self) -> bool:
        return self.observed is not True

    @cached_property
    def exact(self) -> Lattice | None:
        """The coarsest lattice that holds every discounted reward, if there is one."""
        return exact_lattice(self.rewards, self.horizon, self.discount)

    @cached_property
    def starts(self) -> Ints:
        return np.flatnonzero(self.model.start > 0)

    @cached_property
    def start(self) -> tuple[Ints, Floats]:
        """The `starts`, and their probabilities."""
        return self.starts, self.model.start[self.starts]

    @cached_property
    def largest_reward(self) -> float:
        return float(np.abs(self.rewards).max())

    def lattice(self, step: float) -> Lattice:
        """The multiples of `step`, or of the finest step that floating point allows."""
        return Lattice(max(float(step), finest_step(self.rewards, self.horizon)), self.discount)

    @property
    def finest_lattice(self) -> Lattice:
        """The exact lattice; or else one so fine that its layout tells how large that of any other would be."""
        return self.exact or self.lattice(self.largest_reward / 2**30)

    @property
    def outcomes(self) -> float:
        """How many outcomes one step has."""
        return len(self.model.reward) / self.model.layers

    @property
    def sweep_work(self) -> float:
        """The cost, in updates, of visiting every outcome at every step with no budgets."""
        return self.horizon * self.outcomes * (10 + 140 * min(1.0, len(self.model.states) / _UNCACHED_STATES))

    @property
    def allowed_work(self) -> float:
        return self.effort * (_EFFORT_WORK + _EFFORT_SWEEPS * self.sweep_work)

    @property
    def allowed_memory(self) -> float:
        return max(self.effort, 1) * _EFFORT_MEMORY

    def discounted(self, h: int) -> Floats:
        return self.model.reward * self.discount**h

    def stages(self, work_per_step: float | None = None) -> list[tuple[int, int]]:
        """The steps, in ranges that are each one call of a kernel: long ones where steps are cheap and pay alike.

        A step that is worth sharing among threads is a range of its own, so they meet after it.
        """
        work = self.outcomes if work_per_step is None else work_per_step
        length = max(1, int(THREAD_WORK // (work + 1))) if self.discount == 1 else 1
        return [(first, min(first + length, self.horizon)) for first in range(0, self.horizon, length)]

    def planned(self) -> tuple[Ints, Floats]:
        covered = (self.model.pair_keys[:, 0] < self.horizon) & self.observed
        return self.model.pair_keys[covered], self.model.reward_ranges[covered]

    def policy(self, measure: Measure, table: Table, memory: Memory) -> Policy:
        return Policy(
            states=self.model.states,
            actions=self.model.actions,
            table=table,
            memory=memory,
            horizon=self.horizon,
            discount=self.discount,
            objective=Objective(measure),
            start=self.model.start,
            start_known=self.start_known,
            per_start=self.per_start,
            planned=self.planned,
        )

    def plan(self, policy: Policy, value: float, bound: float, mean: float) -> Plan:
        assert isinstance(policy.table, WindowTable)
        value, bound, mean = float(value), float(bound), float(mean)
        quick = partial(unfinished_in_windows, policy.table)
        return Plan(policy=policy, model=self.model, value=value, bound=bound, mean=mean, quick_unfinished=quick)


def check_work(work: float, job: str, advice: str) -> None:
    if work > MAX_WORK:
        raise TooLargeError(f"{job} needs about {work:.1e} updates, and the limit is {MAX_WORK:.0e}. {advice}")


def certificate_load(widths: Ints, states: int, outcomes: float) -> float:
    """The size of a certificate over all states and these budgets, as a share of some seconds or half a gigabyte."""
    work, memory = float(widths.sum(dtype=float)) * (outcomes + states), 28.0 * states * float(widths.max())
    return max(work / 2e10, memory / 5e8)
