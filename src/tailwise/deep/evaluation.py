"""Judging a policy on fresh episodes."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailwise.arrays import Floats
from tailwise.checks import require_memory
from tailwise.deep.episodes import EVALUATION, MAX_EPISODES, Samples, Trials, random_stream
from tailwise.deep.players import as_player
from tailwise.deep.policy import DeepPolicy
from tailwise.deep.task import Task, describe
from tailwise.deep.verdict import Judgement, Seen, judge
from tailwise.errors import TailwiseError
from tailwise.risk import Limit, estimate_upper_risk

_PILOT_SHARE = 0.1  # of an evaluation's episodes choose β, and the verdict rests on the others


@dataclass(frozen=True)
class CostReport:
    """Intervals are approximate, at 95%. `visited_risk` is that of the discounted cost to come, over all steps."""

    spectrum: str
    risk: float
    risk_interval: tuple[float, float]
    limit: float
    rate: float
    rate_interval: tuple[float, float]
    rate_limit: float | None
    episode_cost: float
    visited_risk: float | None


@dataclass(frozen=True)
class Report:
    """`reward` is the mean undiscounted sum, `value` the `objective`'s measure of it, and `length` the mean steps."""

    episodes: int
    length: float
    reward: float
    reward_interval: tuple[float, float]
    objective: str
    value: float
    costs: dict[str, CostReport]
    judgement: Judgement | None
    samples: Samples = dataclasses.field(compare=False, repr=False)

    @property
    def verdict(self) -> str | None:
        """From these episodes alone: "kept", "broken" or "undecided"."""
        return self.judgement.verdict if self.judgement else None

    @property
    def feasible(self) -> bool:
        """Whether every estimate of a risk or a rate is within its limit. Only the `verdict` allows for chance."""
        return all(cost.risk <= cost.limit and cost.rate <= (cost.rate_limit or np.inf) for cost in self.costs.values())

    def limits_used(self, margins: float = 1.0) -> Floats:
        """Each estimate, `margins` of the way to its interval's top, as a share of its limit: risks, then rates."""
        costs = self.costs.values()
        risks = [(cost.risk + margins * (cost.risk_interval[1] - cost.risk)) / cost.limit for cost in costs]
        rates = [(c.rate + margins * (c.rate_interval[1] - c.rate)) / (c.rate_limit or np.inf) for c in costs]
        return np.array([risks, rates])

    def as_dict(self) -> dict[str, Any]:
        """The figures, without the samples."""
        figures = {name: value for name, value in dataclasses.asdict(self).items() if name != "samples"}
        return figures | {"feasible": self.feasible, "most_used": float(self.limits_used().max(initial=0.0))}


def evaluate(policy: Any, task: Task, episodes: int | None = None, seed: int = 0) -> Report:
    """Play episodes that neither training nor validation has seen, without exploration noise.

    `policy` is a `DeepPolicy`, a function from an observation to an action, or an object with Stable-Baselines3's
    `predict`.
    """
    episodes = task.evaluation_episodes if episodes is None else episodes
    if not hasattr(episodes, "__index__") or not 2 <= episodes <= MAX_EPISODES:
        raise TailwiseError(f"Evaluate from 2 to {MAX_EPISODES:,} episodes, not {episodes!r}.")
    size = 8 * episodes * task.episode_length * (2 * len(task.limits) + 9 * bool(task.limits))
    require_memory(size, f"Evaluating {episodes:,} episodes", "Ask for fewer.")
    player, seen, count = as_player(policy, task), Seen(), min(episodes, task.evaluation_batch)
    if isinstance(policy, DeepPolicy) and policy.task == describe(task):
        seen, task = Seen(**policy.seen), dataclasses.replace(task, most_costs={**policy.most_costs, **task.most_costs})
    seeds, step_costs = random_stream(EVALUATION, seed).integers(2**63, size=episodes), list[Floats]()
    samples = Trials(task, task.simulator(count), count).sample(player, seeds, step_costs)
    seen.add(task, samples)
    pilot = max(1, int(_PILOT_SHARE * episodes))
    judgement = judge(task, samples.part(slice(pilot, None)), samples.discounted_costs[:pilot], seen)
    to_come = np.concatenate(step_costs)
    for time in reversed(range(task.episode_length - 1)):
        to_come[:, time] += task.discount * to_come[:, time + 1]
    return report(task, samples, judgement, to_come[np.arange(task.episode_length) < samples.lengths[:, None]])


def report(task: Task, samples: Samples, judgement: Judgement | None = None, to_come: Floats | None = None) -> Report:
    """`to_come` has a row for each visited state, with each discounted cost from there to the episode's end."""
    costs = {
        limit.signal: _cost_report(limit, samples, cost, None if to_come is None else to_come[:, cost])
        for cost, limit in enumerate(task.limits)
    }
    reward = estimate_upper_risk(samples.rewards, "mean")
    return Report(
        episodes=len(samples.rewards),
        length=float(samples.lengths.mean()),
        reward=reward.value,
        reward_interval=(reward.low, reward.high),
        objective=task.objective.measure.spec,
        value=task.objective.value(samples.rewards),
        costs=costs,
        judgement=judgement,
        samples=samples,
    )


def _cost_report(limit: Limit, samples: Samples, cost: int, to_come: Floats | None) -> CostReport:
    sums, lengths = samples.cost_sums[:, cost], samples.lengths
    risk = estimate_upper_risk(samples.discounted_costs[:, cost], limit.measure)
    # All costs over all steps, linearised in each episode for its interval.
    pooled = sums.sum() / lengths.sum()
    rate = estimate_upper_risk(pooled + (sums - pooled * lengths) / lengths.mean(), "mean")
    return CostReport(
        spectrum=limit.measure.spec,
        risk=risk.value,
        risk_interval=(risk.low, risk.high),
        limit=limit.bound,
        rate=float(pooled),
        rate_interval=(rate.low, rate.high),
        rate_limit=limit.rate,
        episode_cost=float(sums.mean()),
        visited_risk=None if to_come is None else limit.measure.upper_risk(to_come),
    )
