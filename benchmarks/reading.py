"""Time the readers beside `pandas.read_csv`, which only parses: python benchmarks/reading.py

Each figure is the least processor time of three fresh processes, so it includes the imports, as a command does. The
second table sets `from_function` beside the time that calling the function on each state takes by itself.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate
from timing import processor_seconds

from tailwise import from_function

ROWS = (100, 25_000, 100_000, 1_000_000)
PANDAS = "import pandas, sys; pandas.read_csv(sys.argv[1])"
OURS = "import sys; from tailwise.tabular import readers; readers.read_{}(sys.argv[1])"


def problem(rows: int, random: np.random.Generator) -> pd.DataFrame:
    """Four actions of five outcomes in each state; every probability is different."""
    row = np.arange(rows)
    return pd.DataFrame(
        {
            "state": row // 20,
            "action": row // 5 % 4,
            "next_state": random.integers(rows // 20, size=rows),
            "probability": random.dirichlet(np.ones(5), rows // 5).ravel(),
            "reward": random.normal(0, 100, rows).round(2),
        }
    )


def log(rows: int, random: np.random.Generator) -> pd.DataFrame:
    """Episodes of 20 steps that jump among 500 states."""
    walks = random.integers(500, size=(rows // 20, 21))
    return pd.DataFrame(
        {
            "episode": np.arange(rows) // 20,
            "state": walks[:, :-1].ravel(),
            "action": random.integers(4, size=rows),
            "next_state": walks[:, 1:].ravel(),
            "terminal": np.arange(rows) % 20 == 19,
        }
    )


def time_function(side: int) -> tuple[int, float, float, float]:
    """A slippery walk on a square, with two actions of two outcomes in each state."""

    def walk(state: tuple[int, int]) -> Iterator[tuple[str, float, tuple[int, int], float]]:
        x, y = state
        for action, dx, dy in (("east", 1, 0), ("north", 0, 1)):
            yield action, 0.8, ((x + dx) % side, (y + dy) % side), -1
            yield action, 0.2, ((x - dx) % side, (y - dy) % side), -2

    began = time.process_time()
    for state in np.ndindex(side, side):
        list(walk(state))
    calls = time.process_time() - began
    states = len(from_function(walk, (0, 0)).states)
    ours = time.process_time() - began - calls
    return states, ours, calls, ours / calls


def main() -> None:
    results = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for make in (problem, log):
            for rows in ROWS:
                make(rows, np.random.default_rng(0)).to_csv(path, index=False)
                scripts = OURS.format(make.__name__), PANDAS
                ours, theirs = (processor_seconds([sys.executable, "-c", script, path]) for script in scripts)
                results.append((make.__name__, rows, ours, theirs, ours / theirs))
    print(tabulate(results, ("table", "rows", "tailwise (s)", "pandas (s)", "ratio"), "github", ".2f", ","))
    results = list(map(time_function, (100, 1000)))
    print(tabulate(results, ("states", "from_function (s)", "the calls (s)", "ratio"), "github", ".2f", ","))


if __name__ == "__main__":
    main()
