"""Playing whole episodes with a finished policy, and what is kept of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tailwise.arrays import Bools, Floats, Ints
from tailwise.deep.players import Player
from tailwise.deep.task import Simulator, Step, Task, checked_step
from tailwise.errors import TailwiseError
from tailwise.progress import progress

MAX_EPISODES = 1_000_000
# Each purpose draws its episodes from a stream of its own, whatever the seeds.
TRAINING, VALIDATION, EVALUATION, VERDICT = range(4)
_VISITS = 20  # steps of an episode that stand for all of them


class Samples(NamedTuple):
    """A row for each episode, and for costs a column for each limit."""

    rewards: Floats
    discounted_costs: Floats
    cost_sums: Floats
    lengths: Ints
    # (episodes, steps, limits): the discounted costs to come from some of its steps, each of which is a random one.
    visited: Floats = np.zeros((0, 0, 0))

    @property
    def cost_rates(self) -> Floats:
        return np.asarray(self.cost_sums / self.lengths[:, None])

    def overruns(self, task: Task) -> Floats:
        """Each plain sum of costs, less what its rate limit allows. A rate is kept if their mean is at most 0."""
        return np.asarray(self.cost_sums - np.outer(self.lengths, [limit.rate or 0.0 for limit in task.limits]))

    def part(self, rows: slice) -> "Samples":
        return Samples._make(column[rows] for column in self)

    @staticmethod
    def join(parts: Sequence["Samples"]) -> "Samples":
        return Samples(*map(np.concatenate, zip(*parts, strict=True)))


def check_seed(seed: int) -> int:
    if not hasattr(seed, "__index__") or seed < 0:
        raise TailwiseError(f"A seed must be a whole number, at least 0, not {seed!r}.")
    return int(seed)


def random_stream(purpose: int, *seeds: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(list(map(check_seed, seeds)), spawn_key=(purpose,)))


def play(player: Player, task: Task, simulator: Simulator, seeds: Ints) -> Iterator[tuple[Step, Bools]]:
    """One episode in each row of the simulator. Yields each step, and the rows for which it counts."""
    # The agent's random numbers must not be those that a simulator makes from the same seed.
    agent = player.agent(len(seeds), np.random.SeedSequence(int(seeds[0]), spawn_key=(1, 1)))
    observations, running = simulator.reset(np.arange(len(seeds)), seeds), np.ones(len(seeds), np.bool_)
    for _ in range(task.episode_length):
        step = checked_step(simulator, agent.act(observations))
        agent.observe(step.costs, step.rewards)
        yield step, running
        running = running & ~step.ended
        if not running.any():
            return
        # What a row shows after its end may be nothing that a policy can act on.
        observations = np.where(running[:, None], step.observations, observations)


def to_come(costs: Floats, discount: float) -> Floats:
    """The discounted sum from each step to the end, of costs (episodes, steps, limits)."""
    sums = costs.copy()
    for time in reversed(range(costs.shape[1] - 1)):
        sums[:, time] += discount * sums[:, time + 1]
    return sums


def _visited(task: Task, costs: Floats, lengths: Ints, seeds: Ints) -> Floats:
    """The costs to come from steps spaced evenly around each episode, from one that its seed picks."""
    if (lengths != (length := task.episode_length)).any():
        raise TailwiseError(
            f"An episode ended after {lengths.min()} steps. To limit the risk from all states, each must last {length}."
        )
    times = ((seeds % length)[:, None] + np.arange(_VISITS) * length // _VISITS) % length
    return np.take_along_axis(to_come(costs, task.discount), times[..., None], axis=1)


@dataclass(frozen=True)
class Trials:
    """Plays episodes on a task's simulator of `count` rows."""

    task: Task
    simulator: Simulator
    count: int

    def sample(self, player: Player, seeds: Ints, step_costs: list[Floats] | None = None) -> Samples:
        """An episode for each seed. Each step's costs are added to `step_costs`, as (episodes, steps, limits)."""
        task, parts = self.task, []
        with progress("evaluating", len(seeds), "episode") as advance:
            for start in range(0, len(seeds), self.count):
                these = seeds[start : start + self.count]
                rewards, lengths = np.zeros(self.count), np.zeros(self.count, np.int64)
                costs = np.zeros((self.count, task.episode_length, len(task.limits)))
                for time, (step, running) in enumerate(
                    play(player, task, self.simulator, np.resize(these, self.count))
                ):
                    rewards += step.rewards * running
                    costs[:, time] = step.costs * running[:, None]
                    lengths += running
                discounted = np.einsum("etc,t->ec", costs, task.discount ** np.arange(task.episode_length))
                samples = Samples(rewards, discounted, costs.sum(axis=1), lengths)
                if task.all_states:
                    samples = samples._replace(visited=_visited(task, costs, lengths, np.resize(these, self.count)))
                parts.append(samples.part(slice(len(these))))
                if step_costs is not None:
                    step_costs.append(costs[: len(these)])
                advance(len(these))
        return Samples.join(parts)
