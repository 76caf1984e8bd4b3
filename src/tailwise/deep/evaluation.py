"""Judging a policy on fresh episodes."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailwise.arrays import Floats
from tailwise.checks import require_memory
from tailwise.deep.episodes import EVALUATION, MAX_EPISODES, Samples, Trials, random_stream, to_come
from tailwise.deep.players import as_player
from tailwise.deep.policy import DeepPolicy
from tailwise.deep.task import Task, describe
from tailwise.deep.verdict import Judgement, Seen, judge
from tailwise.errors import TailwiseError
from tailwise.risk import Limit, Spectrum, discretise, estimate_upper_risk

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
    visited_margins: dict[str, float]  # half the width of an interval for each `visited_risk` that is limited
    samples: Samples = dataclasses.field(compare=False, repr=False)

    @property
    def verdict(self) -> str | None:
        """From these episodes alone: "kept", "broken" or "undecided"."""
        return self.judgement.verdict if self.judgement else None

    @property
    def feasible(self) -> bool:
        """Whether every estimate of a risk or a rate is within its limit. Only the `verdict` allows for chance."""
        return bool((self.limits_used(0.0) <= 1).all())

    def limits_used(self, margins: float = 1.0) -> Floats:
        """Each estimate, `margins` of the way to its interval's top, as a share of its limit.

        The rows are the risks, the rates, and the risks from all states. What is not limited uses 0.
        """
        used = np.zeros((3, len(self.costs)))
        for place, (name, cost) in enumerate(self.costs.items()):
            used[0, place] = (cost.risk + margins * (cost.risk_interval[1] - cost.risk)) / cost.limit
            used[1, place] = (cost.rate + margins * (cost.rate_interval[1] - cost.rate)) / (cost.rate_limit or np.inf)
            if name in self.visited_margins and cost.visited_risk is not None:
                used[2, place] = (cost.visited_risk + margins * self.visited_margins[name]) / cost.limit
        return used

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
    size = 8 * episodes * task.episode_length * (3 * len(task.limits) + 9 * bool(task.limits))
    require_memory(size, f"Evaluating {episodes:,} episodes", "Ask for fewer.")
    player, seen, count = as_player(policy, task), Seen(), min(episodes, task.evaluation_batch)
    if isinstance(policy, DeepPolicy) and policy.task == describe(task):
        seen, task = Seen(**policy.seen), dataclasses.replace(task, most_costs={**policy.most_costs, **task.most_costs})
    seeds, step_costs = random_stream(EVALUATION, seed).integers(2**63, size=episodes), list[Floats]()
    samples = Trials(task, task.simulator(count), count).sample(player, seeds, step_costs)
    seen.add(task, samples)
    pilot = max(1, int(_PILOT_SHARE * episodes))
    judgement = judge(task, samples.part(slice(pilot, None)), samples.part(slice(pilot)), seen)
    lived = np.arange(task.episode_length) < samples.lengths[:, None]
    return report(task, samples, judgement, to_come(np.concatenate(step_costs), task.discount)[lived])


def report(task: Task, samples: Samples, judgement: Judgement | None = None, visited: Floats | None = None) -> Report:
    """`visited` has a row for each visited state, with each discounted cost from there to the episode's end."""
    if visited is None and task.all_states:
        visited = np.concatenate(samples.visited)
    costs = {
        limit.signal: _cost_report(limit, samples, cost, None if visited is None else visited[:, cost])
        for cost, limit in enumerate(task.limits)
    }
    margins = {
        limit.signal: _visited_margin(limit, samples.visited[:, :, cost])
        for cost, limit in enumerate(task.limits if task.all_states else ())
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
        visited_margins=margins,
        samples=samples,
    )


def _visited_margin(limit: Limit, visited: Floats) -> float:
    """The steps of one episode are not independent, so each episode gives one sample: the mean of its steps' g_β."""
    if not isinstance(limit.measure, Spectrum):
        found = estimate_upper_risk(visited[:, 0], limit.measure)
    else:
        steps = discretise(limit.measure).steps
        found = estimate_upper_risk(steps.g(visited, steps.best_beta(visited.ravel())).mean(axis=1), "mean")
    return found.high - found.value


def _cost_report(limit: Limit, samples: Samples, cost: int, visited: Floats | None) -> CostReport:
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
        visited_risk=None if visited is None else limit.measure.upper_risk(visited),
    )
