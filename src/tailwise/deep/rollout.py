"""Collecting experience from a batch of environments whose episodes are out of step."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailwise.arrays import Bools, Floats, Ints
from tailwise.deep.actor import Actor
from tailwise.deep.episodes import Samples
from tailwise.deep.states import State
from tailwise.deep.task import Simulator, Task, checked_step
from tailwise.deep.traces import Singles

_NEGLIGIBLE = 0.01


class Batch(NamedTuple):
    """Decisions end to end, one environment's after another's. Each lasts `repeat` steps of the environment."""

    inputs: Singles
    draws: Singles  # see distributions.py
    log_densities: Singles
    signals: Floats  # (decisions, 1 + costs): the reward, then the costs, discounted within the decision
    costs: Floats  # not discounted
    steps: Ints
    spent: Floats  # Σ γᵏc_k before the decision
    ages: Ints  # decisions since the episode began
    beta: Floats
    final: Bools  # (decisions, 1 + costs): whether nothing more of that signal counts after this decision
    cuts: Bools  # the last decision of an episode or of a segment
    after_cuts: Singles  # the inputs that follow those, in order
    earned: Floats  # the plain sum of rewards before the decision
    skipped: Floats  # (decisions, 1 + costs): the steps of a frozen episode that follow, and each one's costs

    def following(self, values: NDArray[Any], after_cuts: NDArray[Any]) -> NDArray[Any]:
        """What follows each decision, from values (…, decisions, size) and those after the cuts."""
        following = np.ascontiguousarray(np.roll(values, -1, axis=-2))
        following[..., self.cuts, :] = after_cuts
        return following

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        return Batch(*map(np.concatenate, zip(*batches, strict=True)))


def costs_to_come_when_frozen(skipped: Floats, discount: float, repeat: int) -> Floats:
    """The discounted costs to come from each decision that a batch `skipped`: (costs, states).

    Those states are visited too, so an average over visited states must count them.
    """
    parts = [np.zeros((skipped.shape[1] - 1, 0))]
    for steps, *costs in skipped[skipped[:, 0] > 0]:
        parts.append(np.outer(costs, np.cumsum(discount ** np.arange(steps))[repeat - 1 :: repeat]))
    return np.concatenate(parts, axis=1)


class Episodes(NamedTuple):
    """Finished episodes, one a row."""

    rewards: Floats
    discounted_costs: Floats
    cost_sums: Floats
    lengths: Ints
    beta: Floats

    @property
    def samples(self) -> Samples:
        return Samples(*self[:4])

    @staticmethod
    def join(parts: Sequence["Episodes"]) -> "Episodes":
        return Episodes(*map(np.concatenate, zip(*parts, strict=True)))


class Collector:
    """Runs the actor with its noise. Each episode keeps the β that it was given at its start.

    Its state is each open episode's seed and actions. Playing those again restores any simulator exactly, even one
    such as PyBullet, whose solver has caches that cannot be saved.
    """

    def __init__(
        self,
        task: Task,
        simulator: Simulator,
        actor: Actor,
        draw_beta: Callable[[int, np.random.Generator], Floats],
        random: np.random.Generator,
    ) -> None:
        self._task, self._simulator, self._actor, self._draw_beta, self._random = (
            task,
            simulator,
            actor,
            draw_beta,
            random,
        )
        count = actor.settings.environments
        self._length = -(-task.episode_length // actor.settings.repeat)
        self._discounts = np.array(actor.settings.discounts(task))
        self._rows = np.arange(count)
        self._seeds, self._ages, self._steps = np.zeros((3, count), np.int64)
        self._beta = draw_beta(count, random)
        self._actions = np.zeros((count, self._length, task.action_width))
        self._observations = np.zeros((count, task.observation_size))
        self._spent, self._totals = np.zeros((count, len(task.limits))), np.zeros((count, 1 + len(task.limits)))

    def warm_up(self) -> Episodes:
        """Stagger the episodes evenly, so that every batch sees all of their stages, and measure the sensors."""
        restarts = self._rows * self._length // len(self._rows)
        self._begin(self._rows)
        finished = []
        for step in range(self._length):
            self._begin(self._rows[restarts == step])
            batch, episodes = self.collect(1)
            self._actor.track(batch.inputs)
            finished.append(episodes)
        return Episodes.join(finished)

    def collect(self, steps: int) -> tuple[Batch, Episodes]:
        actor, count = self._actor, len(self._rows)
        records, finished, cut_places, after_cuts = [], [], [], []
        for time in range(steps):
            inputs, spent, ages, beta = self._inputs(), self._spent.copy(), self._ages.copy(), self._beta.copy()
            draws = actor.forward(actor.standardise(inputs)).draw(self._random).cpu().numpy()
            earned = self._totals[:, 0].copy()
            signals, costs, held, skipped, terminated, ended = self._advance(actor.layout.actions(draws))
            final = terminated[:, None] | self._stopped(ended)
            cuts = ended | (time == steps - 1)
            records.append((inputs, draws, signals, costs, held, spent, ages, beta, final, cuts, earned, skipped))
            if cuts.any():
                cut_places.append(self._rows[cuts] * steps + time)
                after_cuts.append(self._inputs(cuts))
                totals, lengths = self._totals[ended], self._steps[ended]
                finished.append(Episodes(totals[:, 0], self._spent[ended], totals[:, 1:], lengths, self._beta[ended]))
                self._begin(self._rows[ended])

        visited, drawn, *others, earned, skipped = (
            np.stack(column, axis=1).reshape(count * steps, *column[0].shape[1:])
            for column in zip(*records, strict=True)
        )
        densities = actor.forward(actor.standardise(visited)).log_density(actor.tensor(drawn)).cpu().numpy()
        following = np.concatenate(after_cuts)[np.argsort(np.concatenate(cut_places))]
        return Batch._make((visited, drawn, densities, *others, following, earned, skipped)), Episodes.join(finished)

    def state(self) -> State:
        played = np.arange(self._length) < self._ages[:, None]
        return {
            "seeds": self._seeds.copy(),
            "ages": self._ages.copy(),
            "beta": self._beta.copy(),
            "actions": self._actions[played],
        }

    def restore(self, state: State) -> None:
        ages = state["ages"]
        self._seeds[:], self._beta[:] = state["seeds"], state["beta"]
        actions, layout = np.zeros_like(self._actions), self._actor.layout
        actions[np.arange(self._length) < ages[:, None]] = state["actions"]
        # All rows step together, so a younger episode idles first and starts over in time to finish with the others.
        self._restart(self._rows)
        for left in range(ages.max(), 0, -1):
            mask = layout.mask(self._observations)
            idle = layout.actions(mask.argmax(axis=1)[:, None] if mask.size else np.zeros_like(actions[:, 0]))
            ended = self._advance(np.where((self._ages < ages)[:, None], actions[self._rows, self._ages], idle))[-1]
            self._restart(self._rows[ended | (ages == left - 1)])

    def _inputs(self, rows: Bools | slice = slice(None)) -> Singles:
        parts = self._observations, self._totals[:, 0], self._spent, self._steps, self._beta
        return self._actor.layout.inputs(*(part[rows] for part in parts))

    def _stopped(self, ended: Bools) -> Bools:
        """The signals that a time limit stops. The others are valued as if the episode went on.

        A limit is on the episode's own costs, so those stop, unless the discount has made the rest negligible. Reward
        stops only if it is not discounted.
        """
        stopped = np.zeros(self._totals.shape, np.bool_)
        if ended.any():
            stopped[ended, 0] = self._discounts[0] == 1
            stopped[ended, 1:] = self._task.discount ** self._steps[ended, None] > _NEGLIGIBLE
        return stopped

    def _advance(self, actions: Floats) -> tuple[Floats, Floats, Ints, Floats, Bools, Bools]:
        """Hold the actions. Returns discounted signals, plain costs, steps, what was skipped, terminations and ends.

        A frozen episode is summed to its end at once, since nothing can be learned from the rest of it.
        """
        self._actions[self._rows, self._ages] = actions
        discounted, plain, skipped = np.zeros((3, *self._totals.shape))
        steps, running = np.zeros_like(self._steps), np.ones(len(actions), np.bool_)
        terminated = ~running
        for held in range(self._actor.settings.repeat):
            step = checked_step(self._simulator, actions)
            signals = np.column_stack((step.rewards, step.costs)) * running[:, None]
            discounted += self._discounts**held * signals
            plain += signals
            steps += running
            # A truncated episode is valued from its own last observation.
            step.observations[~running] = self._observations[~running]
            self._observations = step.observations
            terminated |= step.terminated & running
            running &= ~step.ended & (self._steps + steps < self._task.episode_length)
            for row in () if step.frozen is None else np.flatnonzero(step.frozen & running):
                rest = self._task.episode_length - self._steps[row] - steps[row]
                discounted[row] += (
                    np.sum(self._discounts ** (held + 1 + np.arange(rest))[:, None], axis=0) * signals[row]
                )
                plain[row] += rest * signals[row]
                steps[row] += rest
                skipped[row] = rest, *signals[row, 1:]
                terminated[row], running[row] = True, False
        self._spent += self._task.discount ** self._steps[:, None] * discounted[:, 1:]
        self._totals += plain
        self._steps += steps
        self._ages += 1
        return discounted, plain[:, 1:], steps, skipped, terminated, ~running

    def _begin(self, rows: Ints) -> None:
        if len(rows):
            self._seeds[rows] = self._random.integers(2**63, size=len(rows))
            self._beta[rows] = self._draw_beta(len(rows), self._random)
            self._restart(rows)

    def _restart(self, rows: Ints) -> None:
        if len(rows):
            self._observations[rows] = self._simulator.reset(rows, self._seeds[rows])
            self._ages[rows] = self._steps[rows] = self._spent[rows] = self._totals[rows] = 0
