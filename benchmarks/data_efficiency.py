"""The true CVaR lost by each explorer, and the transitions that a narrow certificate takes with and without focus."""

import sys

import numpy as np
from families import FAMILIES
from planners import outcomes
from tabulate import tabulate

import tailwise as tw

SEEDS = range(100, 110)
WIDTHS = {"grid": 0.1, "lake": 0.05, "treatments": 0.02, "inventory": 1, "betting": 0.2, "wear": 2}


def explorers() -> None:
    rows = []
    for name in ("grid", "lake", "random"):
        model, horizon, tau = FAMILIES[name]()
        rows.append([name])
        for explorer in tw.EXPLORERS:
            datasets = [tw.explore(model, horizon, 30_000, explorer=explorer, seed=seed) for seed in SEEDS]
            rows[-1].append(tw.plan(model, horizon, tau).cvar - outcomes(model, tau, datasets, "smoothed")[0].mean())
    print(tabulate(rows, ["mean CVaR lost at 30,000 transitions", *tw.EXPLORERS], "github", floatfmt=".3f"))


def focus() -> None:
    rows = []
    for name, width in WIDTHS.items():
        model, horizon, tau = FAMILIES[name]()
        rows.append([name, tau, width])
        for options in ({}, {"focus": True, "possible": model}):
            goal = model, horizon, tw.Rewards.from_model(model), tau, width
            seeds = SEEDS[: 3 if options and name == "grid" else 1]
            needed = [tw.explore_until_certified(*goal, seed=seed, **options).transitions for seed in seeds]
            rows[-1].append(" to ".join(f"{each:.1e}" for each in np.unique([min(needed), max(needed)])))
    print(tabulate(rows, ["problem", "τ", "width", "reward-free", "focused"], "github", disable_numparse=True))
    print(f"\nThe paper's rule takes {tw.explore_until_pac(tw.grid(1), 20, 0.1, 0.05).transitions:.1e} on the grid.")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("explorers", "focus"):
        {"explorers": explorers, "focus": focus}[part]()
