"""Judging a policy on fresh episodes."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailwise.arrays import Bools, Floats, Ints
from tailwise.deep.policy import DeepPolicy
from tailwise.deep.states import torch_threads
from tailwise.deep.task import CostLimit, Simulator, Step, Task, checked_step
from tailwise.deep.traces import sums_to_come
from tailwise.errors import TailwiseError
from tailwise.limits import require_memory
from tailwise.progress import progress
from tailwise.risk import estimate_upper_risk, parse_spectrum

MAX_EPISODES = 1_000_000
# Training, validation and evaluation draw their episodes from separate streams, whatever their seeds.
TRAINING, VALIDATION, EVALUATION = range(3)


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

    def within(self, risk: float, rate: float) -> bool:
        return risk <= self.limit and (self.rate_limit is None or rate <= self.rate_limit)


@dataclass(frozen=True)
class Report:
    """`reward` is the mean undiscounted sum."""

    episodes: int
    reward: float
    reward_interval: tuple[float, float]
    costs: dict[str, CostReport]

    @property
    def feasible(self) -> bool:
        """Whether every risk and every rate is within its limit."""
        return all(cost.within(cost.risk, cost.rate) for cost in self.costs.values())

    @property
    def feasible_with_margin(self) -> bool:
        """Whether the whole of every interval is."""
        return all(cost.within(cost.risk_interval[1], cost.rate_interval[1]) for cost in self.costs.values())

    def as_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"feasible": self.feasible}


def random_stream(purpose: int, *seeds: int) -> np.random.Generator:
    if not all(hasattr(seed, "__index__") and seed >= 0 for seed in seeds):
        raise TailwiseError(f"A seed must be a whole number, at least 0, not {seeds[0]!r}.")
    return np.random.default_rng(np.random.SeedSequence(seeds, spawn_key=(purpose,)))


def check_fit(policy: DeepPolicy, task: Task) -> None:
    trained = (policy.actor.observation_size, policy.actor.action_size, len(policy.task["limits"]))
    if trained != (task.observation_size, task.action_size, len(task.limits)):
        raise TailwiseError(
            f"The policy, trained on {policy.task['name']}, does not fit {task.name}'s spaces and costs."
        )


def evaluate(policy: DeepPolicy, task: Task, episodes: int | None = None, seed: int = 0) -> Report:
    """Run the policy's mean action on episodes that neither training nor validation has seen."""
    episodes = task.evaluation_episodes if episodes is None else episodes
    if not hasattr(episodes, "__index__") or not 2 <= episodes <= MAX_EPISODES:
        raise TailwiseError(f"Evaluate from 2 to {MAX_EPISODES:,} episodes, not {episodes!r}.")
    check_fit(policy, task)
    seeds = random_stream(EVALUATION, seed).integers(2**63, size=episodes)
    count = min(episodes, task.evaluation_batch)
    with torch_threads(1):
        return assess(policy, task, task.simulator(count), count, seeds, visited=True)


def play(policy: DeepPolicy, task: Task, simulator: Simulator, seeds: Ints) -> Iterator[tuple[Step, Bools]]:
    """One episode in each row of the simulator. Yields each step, and the rows for which it counts."""
    agent, running = policy.agent(len(seeds)), np.ones(len(seeds), np.bool_)
    observations = simulator.reset(np.arange(len(seeds)), seeds)
    for _ in range(task.episode_length):
        step = checked_step(simulator, agent.act(observations))
        agent.observe(step.costs)
        yield step, running
        observations, running = step.observations, running & ~step.terminated
        if not running.any():
            return


def assess(policy: DeepPolicy, task: Task, simulator: Simulator, count: int, seeds: Ints, visited: bool) -> Report:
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
    reports = {
        limit.name: _judge(limit, cost.reshape(-1, length)[kept], lengths.ravel()[kept], task.discount, visited)
        for limit, cost in zip(task.limits, costs, strict=True)
    }
    reward = estimate_upper_risk(rewards.ravel()[kept], "mean")
    return Report(len(seeds), reward.value, (reward.low, reward.high), reports)


def _judge(limit: CostLimit, costs: Floats, lengths: Ints, discount: float, visited: bool) -> CostReport:
    """`costs` has a row per episode, with zeros after its end."""
    spectrum, times, totals = parse_spectrum(limit.spectrum), np.arange(costs.shape[1]), costs.sum(axis=1)
    risk = estimate_upper_risk(np.einsum("et,t->e", costs, discount**times), spectrum)
    rate = estimate_upper_risk(totals / lengths, "mean")
    visited_risk = None
    if visited:
        to_come = sums_to_come(costs, np.zeros(len(times), np.bool_), discount)
        visited_risk = spectrum.upper_risk(to_come[times < lengths[:, None]])
    return CostReport(
        spectrum=spectrum.spec,
        risk=risk.value,
        risk_interval=(risk.low, risk.high),
        limit=limit.bound,
        rate=rate.value,
        rate_interval=(rate.low, rate.high),
        rate_limit=limit.rate,
        episode_cost=float(totals.mean()),
        visited_risk=visited_risk,
    )
