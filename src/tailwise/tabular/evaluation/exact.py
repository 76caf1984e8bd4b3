"""What a policy achieves on a model, for any signal and measure, without sampling."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tailwise.arrays import Floats
from tailwise.risk import REWARD, Chance, Limit, LimitLike, Measure, Objective, Steps, Worst, as_limits
from tailwise.tabular.evaluation.binding import endings, resolve
from tailwise.tabular.evaluation.chain import MOST_EFFORT, follow_chain
from tailwise.tabular.evaluation.flow import push_forward
from tailwise.tabular.evaluation.totals import Distribution, Totals, merges_for
from tailwise.tabular.model import Model
from tailwise.tabular.policy import Budget, Policy, RescaledBudget, WindowTable
from tailwise.tabular.policy.rules import Rule

# A risk may pass its bound by this share of the costs' size, which is what floating-point sums leave.
ROUNDING = 1e-12
# A step spectrum with more levels than this is a curve, and its thresholds β are not worth listing or searching.
FEW_LEVELS = 16
# Bounds that are further apart than this share of the value are worked out again, with more effort.
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class LimitReport:
    """The true risk under `limit` lies between `least` and `risk`, its worse end; they are equal if it is exact.

    `beta` holds the total's quantiles at the breaks of a step spectrum: for CVaR, the value at risk. From data,
    `estimate` is the risk on the estimated model, and the two ends are confidence bounds only if `proved`.
    """

    limit: Limit
    risk: float
    least: float
    beta: tuple[float, ...]
    estimate: float | None = None
    proved: bool = True

    @classmethod
    def of(cls, limit: Limit, risk: float, least: float, slack: float, totals: Distribution) -> "LimitReport":
        """A report without floating-point error of up to `slack`, between the two ends or past the bound."""
        if not limit.kept_by(risk) and abs(risk - limit.bound) <= 2 * slack:
            risk = limit.bound
        measure, sign, beta = limit.measure, -limit.objective.sign, []
        if isinstance(measure, Steps) and len(measure.levels) <= FEW_LEVELS:
            beta = (sign * measure.best_beta(sign * totals[0], totals[1])).tolist()
        close = limit.objective.direction * (least - risk) <= 2 * slack
        return cls(limit, float(risk), float(risk if close else least), tuple(beta))

    @property
    def kept(self) -> bool | None:
        """Whether the limit is sure to hold; None where the risk is only an estimate."""
        return self.limit.kept_by(self.risk) if self.proved else None


def risks_of(reports: Sequence[LimitReport]) -> dict[str, float]:
    """The risk of each limited column, never understated. A second limit on a column is "COLUMN MEASURE"."""
    found: dict[str, float] = {}
    for report in reports:
        signal = report.limit.signal
        found[f"{signal} {report.limit.measure}" if signal in found else signal] = report.risk
    return found


class Evaluation:
    """What a policy achieves on a model. Each signal's distribution is worked out when it is first needed.

    Attributes:
        signal: what `returns`, `mean` and the methods speak of, in its own sign, unless they are given another.
        visits: (S,) the expected number of steps taken from each state.
        unfinished: the chance that the horizon cuts an episode off; 0 in a problem whose episodes never end.
    """

    def __init__(
        self, policy: Policy, model: Model, horizon: int, discount: float, signal: str, limits: tuple[Limit, ...]
    ) -> None:
        self.policy, self.model, self.horizon, self.discount = policy, model, horizon, discount
        self.signal, self.limits = signal, limits
        self._totals: dict[tuple[str, bool], Totals] = {}
        self._effort: dict[tuple[str, bool], float] = {}
        self._bounds: dict[Objective, tuple[float, float]] = {}
        self._propagate([limit.signal for limit in limits if limit.measure.convex] or [signal], True)

    def _propagate(self, signals: Sequence[str], convex: bool, effort: float = 1.0) -> None:
        policy, memory = self.policy, self.policy.memory
        own = (
            self.horizon < math.inf
            and type(memory) is Budget
            and isinstance(policy.table, WindowTable)
            and (tuple(signals), self.discount) == (memory.signals, memory.lattice.discount)
        )
        if self.horizon == math.inf or isinstance(memory, RescaledBudget):
            from tailwise.tabular.evaluation.unending import follow_unending

            found = follow_unending(policy, self.model, self.horizon, self.discount, signals, merges_for(convex))
        elif own:
            found = push_forward(policy, self.model, self.horizon)
        else:
            found = follow_chain(policy, self.model, self.horizon, self.discount, signals, merges_for(convex), effort)
        for signal, totals in found.totals.items():
            for kind in (True, False) if own or totals.exact else (convex,):
                self._totals[signal, kind], self._effort[signal, kind] = totals, effort if found.refinable else math.inf
        self.visits: Floats = found.visits
        self.unfinished: float = min(found.unfinished, 1.0) if endings(self.model).any() else 0.0

    def totals(self, signal: str | None = None, *, convex: bool = True) -> Totals:
        """The distribution of a signal's total, with what brackets the measures that are `convex`, or the others."""
        if (key := (signal or self.signal, convex)) not in self._totals:
            self._propagate([key[0]], convex)
        return self._totals[key]

    @property
    def returns(self) -> Floats:
        """The possible discounted totals, ascending; unless `exact`, the means of narrow groups of them."""
        return self.totals().distribution[0]

    @property
    def probabilities(self) -> Floats:
        return self.totals().distribution[1]

    @property
    def exact(self) -> bool:
        return self.totals().exact

    @property
    def mean(self) -> float:
        return self.totals().mean

    @property
    def reward(self) -> float:
        """The mean total reward, whatever the signal."""
        return self.totals(REWARD).mean

    def bounds(self, measure: Measure | str, signal: str | None = None) -> tuple[float, float]:
        """The least and the greatest that the measure may be. For a per-start policy, its mean over the starts."""
        objective = Objective(measure, signal or self.signal)
        if objective not in self._bounds:
            self._bounds[objective] = self._narrowed(objective)
        return self._bounds[objective]

    def _narrowed(self, objective: Objective) -> tuple[float, float]:
        convex = objective.measure.convex
        totals, key = self.totals(objective.signal, convex=convex), (objective.signal, convex)
        low, high = totals.bounds(objective)
        size = max(abs(low), abs(high), 0.0 if isinstance(objective.measure, Chance) else totals.spread / 100)
        if high - low > _TOLERANCE * size:
            # The gap falls with the square of the cells' width for a convex measure, and else with the width.
            needed = ((high - low) / (_TOLERANCE * size)) ** (0.5 if convex else 1)
            effort = min(1.5 * self._effort[key] * needed, MOST_EFFORT)
            if effort > self._effort[key]:
                self._propagate([objective.signal], convex, effort)
        return self._totals[key].bounds(objective)

    def proved(self, measure: Measure | str, signal: str | None = None) -> bool:
        """Whether `bounds` are certain. With no horizon, they may be a 99.8% confidence interval from simulation."""
        objective = Objective(measure, signal or self.signal)
        return self.totals(objective.signal, convex=objective.measure.convex).proves(objective.measure)

    def value(self, measure: Measure | str, signal: str | None = None) -> float:
        """The value of the measure that the policy is sure to reach: the worse of its `bounds`."""
        return self.bounds(measure, signal)[Objective(measure, signal or self.signal).direction < 0]

    def cvar_bounds(self, tau: float) -> tuple[float, float]:
        """`bounds` on the mean of the worst share `tau`."""
        return self.bounds(Worst(tau))

    def cvar(self, tau: float) -> float:
        """The mean of the worst share `tau` that the policy is sure to reach."""
        return self.value(Worst(tau))

    @cached_property
    def reports(self) -> tuple[LimitReport, ...]:
        """How the policy fares under each limit."""
        found = []
        for limit in self.limits:
            totals = self.totals(limit.signal, convex=limit.measure.convex)
            risk, least = totals.bounds(limit.objective)[:: limit.objective.direction]
            slack = ROUNDING * abs(limit.bound) + totals.noise * limit.measure.convex
            report = LimitReport.of(limit, risk, least, slack, totals.distribution)
            found.append(replace(report, proved=totals.proves(limit.measure)))
        return tuple(found)

    @property
    def risks(self) -> dict[str, float]:
        return risks_of(self.reports)

    def __repr__(self) -> str:
        return f"Evaluation(mean {self.signal}={self.mean:g}, {len(self.returns)} totals, exact={self.exact})"


def evaluate(
    policy: Policy | Rule,
    model: Model,
    limits: LimitLike | Iterable[LimitLike] | None = None,
    *,
    horizon: float | None = None,
    discount: float | None = None,
    minimise: str | None = None,
    other_rewards: bool = False,
) -> Evaluation:
    """Evaluate `policy` on `model`, for a `horizon` of so many steps or `math.inf`.

    Args:
        policy: a `Policy`, or a rule: {state: action}, or a function of the state, or of the state and the step from 0.
            In place of an action, a rule may give {action: probability}.
        limits: what `reports` and `risks` are about. Like the next three, they are the policy's own by default.
        minimise: the cost that the results speak of, in place of the reward.
        other_rewards: allow rewards other than those planned for. Other probabilities are always allowed.
    """
    policy, steps, discount, signal = resolve(policy, model, horizon, discount, minimise, other_rewards)
    checked = policy.limits if limits is None else as_limits(limits, least=0)
    return Evaluation(policy, model, steps, discount, signal, checked)
