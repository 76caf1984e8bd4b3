"""Whether a policy keeps its limits: kept, broken or undecided, from episodes that played no part in choosing it.

"Kept" needs every upper bound to be within its limit, so each may take the whole chance of a miss. "Broken" needs only
one lower bound to be beyond its limit, so those share it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tailwise.deep.episodes import MAX_EPISODES, Samples
from tailwise.deep.task import Task
from tailwise.errors import TailwiseError
from tailwise.risk import Chance, Limit, Mean, VaR
from tailwise.risk.estimation import pooled_risk_at_most, risk_at_least, risk_at_most

KEPT, BROKEN, UNDECIDED = "kept", "broken", "undecided"
MISS = 0.05
# The worst cost seen may stand for the worst possible only after this many episodes. They miss an event of chance
# 1 in 500 less than once in 50 runs.
LEAST_SEEN = 2000
# A growing sample is looked at when it has these shares of its greatest size. The early looks share some of MISS.
_EARLY_LOOKS, _EARLY_MISS = (1 / 81, 1 / 27, 1 / 9, 1 / 3), 0.015


@dataclass
class Seen:
    """The worst total of each cost, and the worst overrun of each rate, in a number of episodes."""

    episodes: int = 0
    totals: list[float] = field(default_factory=list)
    overruns: list[float] = field(default_factory=list)

    def include(self, other: "Seen") -> None:
        """Take over the worst of a record that may overlap with this one."""
        if other.episodes:
            self.totals = np.max([self.totals or other.totals, other.totals], axis=0).tolist()
            self.overruns = np.max([self.overruns or other.overruns, other.overruns], axis=0).tolist()
            self.episodes = max(self.episodes, other.episodes)

    def add(self, task: Task, samples: Samples) -> None:
        if not len(samples.rewards):
            return
        self.totals = np.vstack([*[self.totals] * bool(self.episodes), samples.discounted_costs]).max(axis=0).tolist()
        self.overruns = np.vstack([*[self.overruns] * bool(self.episodes), samples.overruns(task)]).max(axis=0).tolist()
        self.episodes += len(samples.rewards)
        for limit, total in zip(task.limits, self.totals, strict=True):
            if (most := most_total(task, limit)) is not None and total > most + 1e-9 * abs(most):
                raise TailwiseError(
                    f"An episode's {limit.signal} came to {total:.6g}, though the most that it can cost is given as "
                    f"{most:g}. Correct that, and run the same command again."
                )


def most_total(task: Task, limit: Limit) -> float | None:
    """The most that an episode can total, if that is known."""
    if limit.signal in task.most_costs or task.most_step_cost is None:
        return task.most_costs.get(limit.signal)
    return most_to_come(task)


def most_to_come(task: Task) -> float:
    """From any step. A cap on an episode's discounted total would not do, as it says little of late costs."""
    assert task.most_step_cost is not None
    return task.most_step_cost * float(np.sum(task.discount ** np.arange(task.episode_length)))


def _most_overrun(task: Task, limit: Limit) -> float | None:
    if task.most_step_cost is not None:
        return max(task.most_step_cost - (limit.rate or 0.0), 0.0) * task.episode_length
    return task.most_costs.get(limit.signal) if task.discount == 1 else None


@dataclass(frozen=True)
class Check:
    """One limit, on a cost's risk or on its rate. `assumed` is the worst case, where that is only the worst seen."""

    cost: str
    quantity: str
    estimate: float
    at_least: float
    at_most: float
    limit: float
    assumed: float | None

    def __str__(self) -> str:
        return f"{self.quantity} of {self.cost}"


@dataclass(frozen=True)
class Judgement:
    """A `verdict` with 95% confidence, and `advice` in words. `episodes_needed` would probably settle an open one."""

    verdict: str
    advice: str
    checks: list[Check]
    episodes_needed: int | None = None


def judge(task: Task, samples: Samples, earlier: Samples, seen: Seen, miss: float = MISS) -> Judgement:
    """`earlier` holds other episodes of the policy, to choose β. `seen` includes `samples`."""
    checks, each = [], miss / max(1, sum(1 + task.all_states + (limit.rate is not None) for limit in task.limits))
    for cost, limit in enumerate(task.limits):
        totals, most = samples.discounted_costs[:, cost], most_total(task, limit)
        worst = seen.totals[cost] if most is None else max(most, seen.totals[cost])
        low = risk_at_least(totals, limit.measure, min(0.0, totals.min()), each)
        high = risk_at_most(totals, limit.measure, worst, miss, earlier.discounted_costs[:, cost])
        needs_most = not isinstance(limit.measure, Chance)
        if most is None and isinstance(limit.measure, VaR):
            # A quantile does not depend on the worst case, once the sample is large enough to bound it.
            needs_most = risk_at_most(totals, limit.measure, 2 * abs(worst) + 1, miss) > high
        assumed = worst if most is None and needs_most else None
        estimate = limit.measure.upper_risk(totals)
        checks.append(Check(limit.signal, str(limit.measure), estimate, low, high, limit.bound, assumed))
        if task.all_states:
            visited = samples.visited[:, :, cost]
            worst = max(most_to_come(task), visited.max())
            low = risk_at_least(visited[:, 0], limit.measure, min(0.0, visited.min()), each)
            high = pooled_risk_at_most(visited, limit.measure, worst, miss, earlier.visited[:, :, cost])
            estimate, quantity = limit.measure.upper_risk(visited.ravel()), f"{limit.measure} from all states"
            checks.append(Check(limit.signal, quantity, estimate, low, high, limit.bound, None))
        if limit.rate is not None:
            overruns, most = samples.overruns(task)[:, cost], _most_overrun(task, limit)
            worst = seen.overruns[cost] if most is None else max(most, seen.overruns[cost])
            low = risk_at_least(overruns, Mean(), min(-limit.rate * task.episode_length, overruns.min()), each)
            ends = np.array([overruns.mean(), low, risk_at_most(overruns, Mean(), worst, miss)])
            estimate, low, high = (limit.rate + ends / samples.lengths.mean()).tolist()
            assumed = float(worst + limit.rate * task.episode_length) if most is None else None
            checks.append(Check(limit.signal, "rate", estimate, low, high, limit.rate, assumed))
    return _conclude(checks, len(samples.rewards), seen.episodes)


def _conclude(checks: list[Check], episodes: int, seen: int) -> Judgement:
    remedy = "More steps or a lower risk_aim may help, if any policy can keep the limit."
    if check := next((each for each in checks if each.at_least > each.limit), None):
        advice = f"The {check} is at least {check.at_least:.4g}, and its limit is {check.limit:g}. {remedy}"
        return Judgement(BROKEN, advice, checks)
    if check := next((each for each in checks if each.estimate >= each.limit < each.at_most), None):
        advice = (
            f"The {check} is about {check.estimate:.4g}, and its limit is {check.limit:g}, so more episodes would "
            f"probably not show it to be kept. {remedy}"
        )
        return Judgement(UNDECIDED, advice, checks)
    assumed = {each.cost: each.assumed for each in reversed(checks) if each.assumed is not None}
    unseen = max(0, LEAST_SEEN - seen) if assumed else 0
    if unsettled := [each for each in checks if each.at_most > each.limit]:
        check = max(unsettled, key=lambda each: (each.at_most - each.estimate) / (each.limit - each.estimate))
        ratio = (check.at_most - check.estimate) / (check.limit - check.estimate)
        # A bound's width falls as 1/√n, but as 1/n while nothing has been seen.
        needed = episodes * 1.5 * ratio ** (1 if check.at_least == check.estimate else 2)
        needed = max(int(float(f"{needed:.2g}")) + 1, episodes + unseen)
        advice = (
            f"The {check} is about {check.estimate:.4g}, within its limit of {check.limit:g}, but {episodes:,} "
            f"episodes only show that it is at most {check.at_most:.4g}. About {needed:,} would decide it."
        )
        return Judgement(UNDECIDED, advice, checks, needed)
    if unseen:
        advice = (
            f"The limits seem to hold, but {seen:,} episodes are too few to stand for the worst case. Say what an "
            f"episode can cost at most (--most-cost {next(iter(assumed))} X), or judge {episodes + unseen:,} episodes."
        )
        return Judgement(UNDECIDED, advice, checks, episodes + unseen)
    advice = f"Every limit holds with {1 - MISS:.0%} confidence." if checks else "There is no limit to keep."
    if assumed:
        worst = ", or ".join(f"{name} above {most:.4g}" for name, most in assumed.items())
        advice += (
            f" This assumes that no episode can have {worst}, the worst seen in {seen:,} episodes. If one can, give "
            "--most-cost."
        )
    return Judgement(KEPT, advice, checks)


def judge_growing(
    task: Task, draw: Callable[[int], Samples], earlier: Samples, seen: Seen, fewest: int, most: float
) -> tuple[Samples, Judgement]:
    """Draw episodes until there is a verdict: at least `fewest`, and otherwise at most `most`.

    So the nearer a policy is to a limit, the larger its sample. The sizes and their shares of the chance of a miss are
    fixed beforehand, which keeps the confidence over all looks together.
    """
    most = max(fewest, min(int(most), MAX_EPISODES)) if task.limits else fewest
    early = [size for share in _EARLY_LOOKS if (size := math.ceil(most * share)) >= fewest and size < most]
    looks = [(size, _EARLY_MISS / len(early)) for size in early] + [(most, MISS - _EARLY_MISS * bool(early))]
    parts: list[Samples] = []
    for size, miss in looks:
        parts.append(draw(size - sum(len(part.rewards) for part in parts)))
        seen.add(task, parts[-1])
        if (judgement := judge(task, Samples.join(parts), earlier, seen, miss)).verdict != UNDECIDED:
            break
    return Samples.join(parts), judgement
