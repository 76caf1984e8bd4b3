"""Simulates a maintenance log for the tutorial: `python examples/wear_log.py EPISODES OUT.csv`.

Each episode is 24 months of wear.csv. The crew mostly replaces the machine from grade 6 on, and now and then earlier.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

BROKEN = 8


def wear_log(episodes: int, seed: int = 0) -> pd.DataFrame:
    kept = pd.read_csv(Path(__file__).with_name("wear.csv")).query("action == 'keep'")
    chances = np.zeros((BROKEN + 1, BROKEN + 1))
    chances[kept.state, kept.next_state] = kept.probability
    random, grade, months = np.random.default_rng(seed), np.zeros(episodes, int), []
    for month in range(24):
        replaced = (grade == BROKEN) | (random.random(episodes) < np.where(grade >= 6, 0.8, 0.05))
        worn = (chances[grade].cumsum(axis=1) < random.random(episodes)[:, None]).sum(axis=1)
        rows = {"episode": range(episodes), "step": month, "state": grade}
        grade = np.where(replaced, 0, worn)
        months.append(pd.DataFrame(rows | {"action": np.where(replaced, "replace", "keep"), "next_state": grade}))
    return pd.concat(months).sort_values(["episode", "step"])


if __name__ == "__main__":
    wear_log(int(sys.argv[1])).to_csv(sys.argv[2], index=False, mode="x")
