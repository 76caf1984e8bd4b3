"""A problem that is known through data: the user's inputs, checked against one another."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypedDict, TypeVar

import numpy as np

from tailwise.arrays import Floats
from tailwise.checks import check_discount, check_horizon
from tailwise.errors import TailwiseError
from tailwise.risk import REWARD, Chance, Measure, Objective
from tailwise.tabular.assumptions import check_data
from tailwise.tabular.certificates.bounds import Certifier
from tailwise.tabular.certificates.endings import absorbed, capped, ending_when_absorbed
from tailwise.tabular.certificates.estimates import estimated_model
from tailwise.tabular.certificates.evidence import Evidence
from tailwise.tabular.certificates.gains import Gains
from tailwise.tabular.certificates.graph import action_graph
from tailwise.tabular.certificates.possible import Possible, as_table, reconciled
from tailwise.tabular.certificates.recursion import WORST
from tailwise.tabular.certificates.sets import confidence_sets
from tailwise.tabular.certificates.truncation import truncation_error
from tailwise.tabular.dataset import Dataset
from tailwise.tabular.exploration.explorer import DEFAULT_DELTA, check_delta
from tailwise.tabular.final import Final, final_payoffs, with_final
from tailwise.tabular.model import Model
from tailwise.tabular.names import END
from tailwise.tabular.policy import Policy
from tailwise.tabular.rewards import Rewards

Result = TypeVar("Result")

# With no horizon and no discount, the cut doubles from the first of these until the value converges.
_FIRST_CUT, _LAST_CUT = 32, 8192
_ENDLESS = (
    "With no horizon and no discount, the data cannot rule out an episode that goes on paying for ever. Give a finite "
    "horizon or a discount. Or, if only endings pay, mark them in a column terminal of the reward table; or, if steps "
    "only cost, declare the possible outcomes and collect enough to show an end."
)
_ABSORBED = (
    "With no horizon, the final payoff is paid on entering a state that is never left, and data cannot show that it "
    "never is. Mark such arrivals as terminal in the reward table, or declare the possible outcomes."
)


class Certified(TypedDict):
    certified: tuple[float, float] | None
    uncertified: str | None


class Knowledge(TypedDict, total=False):
    """The options that every function on data takes. `plan_from_data` describes them."""

    horizon: float | None
    delta: float
    possible: Possible | None
    return_range: tuple[float, float] | None
    other_rewards: bool
    minimise: str | None
    costs: Mapping[str, Rewards] | None
    final: "Final | None"
    discount: float
    per_start: bool
    tolerance: float


@dataclass(frozen=True, eq=False)
class DataProblem:
    """Make it with `DataProblem.of`. If it is `unending`, the evidence's horizon is where its episodes are cut."""

    evidence: Evidence
    tables: Mapping[str, Rewards]
    flaw: str | None
    unending: bool
    delta: float = DEFAULT_DELTA
    return_range: tuple[float, float] | None = None
    other_rewards: bool = False
    signal: str = REWARD
    final: "Final | None" = field(default=None, repr=False)
    discount: float = 1.0
    per_start: bool = False
    tolerance: float = 1e-3

    @classmethod
    def of(
        cls, data: Dataset, rewards: Rewards | Model, options: Knowledge, remembered: Iterable[str] = ()
    ) -> "DataProblem":
        """`remembered` names the signals that a policy acts on, whose tables a `Model` gives too."""
        if unknown := options.keys() - Knowledge.__annotations__.keys():
            raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
        if not (isinstance(data, Dataset) and isinstance(rewards, Rewards | Model)):
            raise TailwiseError(
                "Give the data, as from read_log or explore, and then their rewards, as from read_rewards or "
                f"load_problem; not a {type(data).__name__} and a {type(rewards).__name__}."
            )
        signal, horizon = options.get("minimise") or REWARD, options.get("horizon")
        delta, discount = options.get("delta", DEFAULT_DELTA), options.get("discount", 1.0)
        tolerance, return_range = options.get("tolerance", 1e-3), _checked_range(options.get("return_range"))
        check_delta(delta)
        check_discount(discount)
        if not 0 < tolerance < 1:
            raise TailwiseError(f"The tolerance must be in (0, 1), not {tolerance!r}.")
        tables = _tables(rewards, options.get("costs") or {}, signal, remembered)
        steps: int = data.horizon if horizon is None else horizon  # type: ignore[assignment]
        if unending := horizon == math.inf:
            steps = _FIRST_CUT if discount == 1 else math.ceil(math.log(tolerance / 4) / math.log(discount))
        check_horizon(steps)
        (name, first), *others = tables.items()
        other_rewards = options.get("other_rewards", False)
        if (possible := options.get("possible")) is not None:
            data = reconciled(data, possible := as_table(possible))
        data, flaw = check_data(
            data, first, costs=dict(others), horizon=steps, other_rewards=other_rewards, signal=name
        )
        if unending and (data.per_step or any("step" in table.by for table in tables.values())):
            raise TailwiseError("The data or the tables change with the step, so the horizon cannot be inf.")
        evidence = Evidence.of(data, first, steps, costs=dict(others).values(), possible=possible)
        if unending and evidence.declared:
            evidence = ending_when_absorbed(evidence, tables.values())
        if unending and options.get("final") is not None and absorbed(evidence, tables.values()).any():
            flaw = flaw or _ABSORBED
        about = other_rewards, signal, options.get("final"), discount, options.get("per_start", False), tolerance
        return cls(evidence, tables, flaw, unending, delta, return_range, *about)

    @cached_property
    def payoffs(self) -> Floats | None:
        """The final payoff of each state."""
        if self.final is None:
            return None
        data = self.evidence.data
        if END in data.states:
            raise TailwiseError(
                "The log does not say in which states its episodes ended, so the final payoffs cannot be paid there. "
                "Log those states, or put the payoffs for ending in the reward table, with a column terminal."
            )
        return final_payoffs(replace(estimated_model(self.evidence, {}), states=data.states), self.final, self.signal)

    def with_final(self, model: Model) -> Model:
        """An estimated model with the final payoffs, if there are any. Its state for the unknown has the worst."""
        if self.payoffs is None:
            return model
        sign, steps = Objective(minimise=self.signal).sign, math.inf if self.unending else self.evidence.horizon
        payoffs = np.append(self.payoffs, sign * min(0, *sign * self.payoffs))[: len(model.states)]
        return with_final(model, steps, payoffs, discount=self.discount, signal=self.signal)

    def _gains(self, unending: bool) -> Gains:
        sign = Objective(minimise=self.signal).sign
        return Gains.of(self.evidence, self.tables[self.signal], sign, self.discount, self.payoffs, unending)

    @cached_property
    def certifier(self) -> Certifier:
        sets, gains = confidence_sets(self.evidence, self.delta), self._gains(self.unending)
        graph = action_graph(self.evidence, sets.starts)
        if self.return_range is not None:
            gains.restrict_totals(graph, self.return_range, Objective(minimise=self.signal).sign)
        return Certifier(sets, gains, self.tables, self.signal, self.per_start, self.tolerance, {None: graph})

    @cached_property
    def _is_bounded(self) -> bool:
        gains = self.certifier.gains
        return bool(np.isfinite([gains.floor, gains.ceiling]).all()) if self.unending else True

    @property
    def uncertified(self) -> str | None:
        """Why `certifier` gives no bounds, if it gives none."""
        return self.flaw or (None if self._is_bounded else _ENDLESS)

    @cached_property
    def up_to_cut(self) -> Certifier:
        """`certifier`, which leaves out what follows the cut on each side where nothing limits that."""
        if self._is_bounded:
            return self.certifier
        whole, cut = self.certifier.gains, self._gains(False)
        ceiling = whole.ceiling if np.isfinite(whole.ceiling).all() else cut.ceiling
        return replace(self.certifier, gains=replace(cut, ceiling=ceiling))

    def truncation_error(self, policy: Policy, measure: Measure) -> float:
        """What to take from a policy's lower bound by `up_to_cut`, so that both bounds hold; ∞ if nothing will do."""
        if self._is_bounded:
            return 0.0
        limited = np.isfinite(self.certifier.gains.ceiling).all() and self.final is None
        return truncation_error(self.up_to_cut, policy, measure) if limited else math.inf

    def certified(self, policy: Policy, measure: Measure, estimate: float, *, with_optimum: bool) -> Certified:
        """`Certifier.certificate`, or else why there is none."""
        if self.flaw or (lost := self.truncation_error(policy, measure)) == math.inf:
            return {"certified": None, "uncertified": self.uncertified}
        certifier = self.up_to_cut
        low, high = certifier.certificate(policy, measure, estimate, with_optimum=with_optimum)
        sign = certifier.direction(measure)
        worst, best = sorted((sign * low, sign * high))
        if self.final is None and not isinstance(measure, Chance):
            best = max(worst, capped(self.evidence, self.tables[self.signal], sign, self.delta, sign * estimate, best))
        low, high = sorted((sign * (worst - lost) + 0.0, sign * best + 0.0))
        return {"certified": (low, high), "uncertified": None}

    def estimate(self, policy: Policy, measure: Measure) -> float:
        """The policy's value on the observed frequencies, where what was never tried is as bad as can be."""
        estimator = replace(self.up_to_cut, sets=self.certifier.sets.estimate())
        return estimator.direction(measure) * estimator.score(policy, measure, WORST) + 0.0

    def converged(self, solve: "Callable[[DataProblem], tuple[Result, list[float]]]") -> "tuple[DataProblem, Result]":
        """`solve` gives a result and its values. With no horizon and no discount, cut later until they converge."""
        problem, (result, values) = self, solve(self)
        while self.unending and self.discount == 1:
            if problem.evidence.horizon >= _LAST_CUT:
                raise TailwiseError(
                    f"The value is still changing after {_LAST_CUT:,} steps, so on these data it has no finite limit. "
                    "Give a finite horizon or a discount."
                )
            problem = replace(problem, evidence=replace(problem.evidence, horizon=2 * problem.evidence.horizon))
            earlier, (result, values) = values, solve(problem)
            # A value of 0 may be for want of steps, until there is time to reach every state.
            is_long = problem.evidence.horizon >= min(2 * len(self.evidence.data.states), _LAST_CUT)
            if np.allclose(values, earlier, rtol=2 * self.tolerance, atol=0) and (any(values) or is_long):
                break
        return problem, result


def _tables(
    rewards: Rewards | Model, costs: Mapping[str, Rewards], signal: str, remembered: Iterable[str]
) -> dict[str, Rewards]:
    """A table for each signal. A lone table holds the signal that is asked about."""
    if isinstance(rewards, Model):
        wanted = [name for name in (signal, *remembered) if name not in costs and name != REWARD]
        own = {name: Rewards.from_model(rewards, name) for name in wanted}
        needed = signal == REWARD or REWARD in remembered
        return {**({REWARD: Rewards.from_model(rewards)} if needed else {}), **own, **costs}
    return {REWARD if signal in costs else signal: rewards, **costs}


def _checked_range(given: tuple[float, float] | None) -> tuple[float, float] | None:
    if given is None:
        return None
    try:
        low, high = map(float, given)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low <= high or low == math.inf or high == -math.inf:
        raise TailwiseError(
            f"The return range must be two numbers, the least total and then the greatest, not {given}."
        )
    return low, high
