"""How often a training is called safe, on tasks where every policy is over its limit.

Run: python benchmarks/verdicts.py [RUNS]

An episode crashes with a fixed chance, whatever is done. No worst case is given, so the verdict must assume one.
"""

import collections
import itertools
import sys
import tempfile
from functools import partial

import numpy as np
from tabulate import tabulate

from tailwise import Limit, Task, settings_for, train
from tailwise.deep.task import Step


class Crashes:
    def __init__(self, chance, count):
        self.crashes, self.chance = np.zeros((count, 1)), chance

    def reset(self, rows, seeds):
        self.crashes[rows, 0] = seeds / 2**63 < self.chance
        return np.zeros((len(rows), 1))

    def step(self, actions):
        return Step(0 * actions, actions[:, 0], self.crashes.copy(), np.ones(len(actions), bool))


def verdict(chance, times, measure, steps, seed):
    risk = chance * (1 if measure == "mean" else 4)
    task = Task("crashes", partial(Crashes, chance), 1, 1, 1, (Limit("crash", measure, risk / times),), 1.0)
    sizes = {"environments": 100, "segment": steps // 400, "width": 4, "critic_width": 4, "critic_steps": 1}
    settings = settings_for(task, steps=steps, validations=2, validation_episodes=100, **sizes)
    with tempfile.TemporaryDirectory() as folder:
        return train(task, folder, settings, seed).verdict


if __name__ == "__main__":
    runs, seeds, rows = int(sys.argv[1]) if sys.argv[1:] else 10, itertools.count(), []
    for chance, times in itertools.product((0.002, 0.01, 0.05), (1.2, 5)):
        cases = list(itertools.product(("mean", "worst:25%"), (2000, 10_000))) * runs
        found = collections.Counter(verdict(chance, times, *case, next(seeds)) for case in cases)
        rows.append(
            {"chance": chance, "times the limit": times} | {key: found[key] for key in ("kept", "undecided", "broken")}
        )
    print(tabulate(rows, "keys"))
