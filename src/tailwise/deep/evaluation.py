"""Judging a policy on fresh episodes."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from tailwise.arrays import Bools, Floats, Ints
from tailwise.checks import require_memory
from tailwise.deep.policy import DeepPolicy, describe
from tailwise.deep.states import torch_threads
from tailwise.deep.task import Simulator, Step, Task, checked_step
from tailwise.deep.traces import discounted_sums
from tailwise.errors import TailwiseError
from tailwise.progress import progress
from tailwise.risk import Limit, estimate_upper_risk

MAX_EPISODES = 1_000_000
# Training, validation and evaluation draw their episodes from separate streams, whatever their seeds.
TRAINING, VALIDATION, EVALUATION = range(3)


class Acting(Protocol):
    def act(self, observation: Floats, /) -> Floats: ...

    def observe(self, costs: Floats, /) -> None: ...


class Player(Protocol):
    """A trained policy, or any other that can play `count` episodes side by side."""

    def agent(self, count: int, /) -> Acting: ...


class Samples(NamedTuple):
    """A row for each episode, and for costs a column for each limit."""

    rewards: Floats
    discounted_costs: Floats
    cost_sums: Floats
    cost_rates: Floats


@dataclass(frozen=True)
class CostReport:
    """Intervals have 95% confidence. `visited_risk` is that of the discounted cost to come, over all steps."""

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
    """`reward` is the mean undiscounted sum."""

    episodes: int
    reward: float
    reward_interval: tuple[float, float]
    costs: dict[str, CostReport]
    samples: Samples = dataclasses.field(compare=False, repr=False)

    @property
    def feasible(self) -> bool:
        """Whether every risk and every rate is within its limit."""
        return all(cost.risk <= cost.limit and cost.rate <= (cost.rate_limit or np.inf) for cost in self.costs.values())

    @property
    def feasible_with_margin(self) -> bool:
        """Whether the whole of every interval is."""
        return bool((self.limits_used <= 1).all())

    @property
    def limits_used(self) -> Floats:
        """The upper end of each interval as a share of its limit: a row for risks, and one for rates."""
        costs = self.costs.values()
        risks = [cost.risk_interval[1] / cost.limit for cost in costs]
        return np.array([risks, [cost.rate_interval[1] / (cost.rate_limit or np.inf) for cost in costs]])

    def as_dict(self) -> dict[str, Any]:
        """The figures, without the samples."""
        figures = {name: value for name, value in dataclasses.asdict(self).items() if name != "samples"}
        return figures | {"feasible": self.feasible, "most_used": float(self.limits_used.max())}


def check_seed(seed: int) -> int:
    if not hasattr(seed, "__index__") or seed < 0:
        raise TailwiseError(f"A seed must be a whole number, at least 0, not {seed!r}.")
    return int(seed)


def random_stream(purpose: int, *seeds: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(list(map(check_seed, seeds)), spawn_key=(purpose,)))


def check_fit(policy: Player, task: Task) -> None:
    def spaces(described: dict[str, Any]) -> list[Any]:
        size = described["action_size"]
        bounds = described["action_bounds"] or [[-1] * size, [1] * size]
        return [described["observation_size"], bounds, len(described["limits"])]

    if isinstance(policy, DeepPolicy) and spaces(policy.task) != spaces(describe(task)):
        raise TailwiseError(
            f"The policy, trained on {policy.task['name']}, does not fit {task.name}'s spaces and costs."
        )


def evaluate(policy: Player, task: Task, episodes: int | None = None, seed: int = 0) -> Report:
    """Run the policy's mean action on episodes that neither training nor validation has seen."""
    episodes = task.evaluation_episodes if episodes is None else episodes
    if not hasattr(episodes, "__index__") or not 2 <= episodes <= MAX_EPISODES:
        raise TailwiseError(f"Evaluate from 2 to {MAX_EPISODES:,} episodes, not {episodes!r}.")
    check_fit(policy, task)
    seeds = random_stream(EVALUATION, seed).integers(2**63, size=episodes)
    count = min(episodes, task.evaluation_batch)
    with torch_threads(1):
        return assess(policy, task, task.simulator(count), count, seeds, visited=True)


def play(policy: Player, task: Task, simulator: Simulator, seeds: Ints) -> Iterator[tuple[Step, Bools]]:
    """One episode in each row of the simulator. Yields each step, and the rows for which it counts."""
    agent, running = policy.agent(len(seeds)), np.ones(len(seeds), np.bool_)
    observations = simulator.reset(np.arange(len(seeds)), seeds)
    for _ in range(task.episode_length):
        step = checked_step(simulator, agent.act(observations))
        agent.observe(step.costs)
        yield step, running
        observations, running = step.observations, running & ~step.ended
        if not running.any():
            return


def assess(policy: Player, task: Task, simulator: Simulator, count: int, seeds: Ints, visited: bool) -> Report:
    """Play an episode for each seed, on a simulator of `count` rows."""
    rounds, length = -(-len(seeds) // count), task.episode_length
    size = 8 * rounds * count * length * (len(task.limits) + 10 * visited)
    require_memory(size, f"Evaluating {len(seeds):,} episodes", "Ask for fewer.")
    rewards, lengths = np.zeros((rounds, count)), np.zeros((rounds, count), np.int64)
    costs = np.zeros((len(task.limits), rounds, count, length))
    with progress("evaluating", rounds * count, "episode") as advance:
        for turn, these in enumerate(np.resize(seeds, (rounds, count))):
            for time, (step, running) in enumerate(play(policy, task, simulator, these)):
                rewards[turn] += step.rewards * running
                costs[:, turn, :, time] = step.costs.T * running
                lengths[turn] += running
            advance(count)
    kept = slice(len(seeds))
    by_step, steps = costs.reshape(len(costs), -1, length)[:, kept], lengths.ravel()[kept]
    discounted, sums = np.einsum("cet,t->ec", by_step, task.discount ** np.arange(length)), by_step.sum(axis=2).T
    samples = Samples(rewards.ravel()[kept], discounted, sums, sums / steps[:, None])
    reports = {
        limit.signal: _judge(limit, totals, plain, steps, _to_come(cost, steps, task.discount) if visited else None)
        for limit, cost, totals, plain in zip(task.limits, by_step, discounted.T, sums.T, strict=True)
    }
    reward = estimate_upper_risk(samples.rewards, "mean")
    return Report(len(seeds), reward.value, (reward.low, reward.high), reports, samples)


def _to_come(costs: Floats, lengths: Ints, discount: float) -> Floats:
    """The discounted cost to come from every step. `costs` has a row per episode, with zeros after its end."""
    times = np.arange(costs.shape[1])
    return discounted_sums(costs, np.zeros(len(times), np.bool_), discount)[times < lengths[:, None]]


def _judge(limit: Limit, discounted: Floats, sums: Floats, lengths: Ints, to_come: Floats | None) -> CostReport:
    spectrum = limit.measure
    risk = estimate_upper_risk(discounted, spectrum)
    # All costs over all steps, linearised in each episode for its interval.
    pooled = sums.sum() / lengths.sum()
    rate = estimate_upper_risk(pooled + (sums - pooled * lengths) / lengths.mean(), "mean")
    return CostReport(
        spectrum=spectrum.spec,
        risk=risk.value,
        risk_interval=(risk.low, risk.high),
        limit=limit.bound,
        rate=float(pooled),
        rate_interval=(rate.low, rate.high),
        rate_limit=limit.rate,
        episode_cost=float(sums.mean()),
        visited_risk=None if to_come is None else spectrum.upper_risk(to_come),
    )
