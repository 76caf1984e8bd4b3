"""A problem small enough to solve exactly, on which deep learners are checked.

In each of five rounds a gamble earns 1, and costs 1 with probability 0.3. The worst quarter of total costs must
average at most 1.6. Always gambling has a mean cost of 1.5, so a limit on the mean would not bind. The best policy
gambles until its first loss and seldom after, so it must remember its cost so far.
"""

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.deep.task import Image, Step, Task
from tailwise.risk import Limit
from tailwise.tabular.model import Model

_ROUNDS, _LOSS_CHANCE = 5, 0.3


def gamble_model() -> Model:
    """The same problem as a table, with the cost column `cost`."""
    chances = [1.0, 1 - _LOSS_CHANCE, _LOSS_CHANCE]
    return Model.from_outcomes(
        [0, 0, 0], [0, 1, 1], [0, 0, 0], chances, [0, 1, 1], costs={"cost": [0, 0, 1]}, actions=["pass", "gamble"]
    )


class Gambles:
    """The observation is the round. The chance of gambling rises from 0 to 1 as the action goes from −0.8 to 0.8."""

    def __init__(self, count: int) -> None:
        self._rounds = np.zeros(count, np.int64)
        self._luck = np.zeros((count, _ROUNDS, 2))

    def reset(self, rows: Ints, seeds: Ints) -> Floats:
        self._rounds[rows] = 0
        self._luck[rows] = [np.random.default_rng(seed).random((_ROUNDS, 2)) for seed in seeds]
        return self._rounds[rows, None].astype(np.float64)

    def step(self, actions: Floats) -> Step:
        choice, loss = self._luck[np.arange(len(actions)), self._rounds % _ROUNDS].T
        gambled = choice < 0.5 + actions[:, 0] / 1.6
        self._rounds += 1
        costs = 1.0 * (gambled & (loss < _LOSS_CHANCE))
        return Step(self._rounds[:, None].astype(np.float64), 1.0 * gambled, costs[:, None], self._rounds >= _ROUNDS)

    def render(self, row: int) -> Image:
        """A bar that grows with the rounds."""
        picture = np.full((20, 20 * _ROUNDS, 3), 255, np.uint8)
        picture[:, : 20 * self._rounds[row]] = 90
        return picture


GAMBLE = Task(
    "gamble",
    Gambles,
    observation_size=1,
    action_size=1,
    episode_length=_ROUNDS,
    limits=(Limit("cost", "cvar:0.75", 1.6),),
    discount=1.0,
    most_step_cost=1.0,
    evaluation_episodes=50_000,
    evaluation_batch=1000,
)
