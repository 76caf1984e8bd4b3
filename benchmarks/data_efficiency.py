"""True CVaR lost by planning from data, for each explorer, on raw and on smoothed counts; and certificate widths."""

from dataclasses import replace

import numpy as np
from tabulate import tabulate
from timing import random_problem

import tailwise as tw

SEEDS = range(20)


def by_arrival(model: tw.Model) -> tw.Rewards:
    """Keyed by next state alone, so that the table says nothing of which transitions are possible."""
    pay = np.zeros(len(model.states))
    pay[model.next_state] = model.reward
    return tw.Rewards.from_columns({"next_state": model.states}, pay)


def losses(model: tw.Model, horizon: int, tau: float, transitions: int, explorer: str) -> str:
    rewards, optimum = by_arrival(model), tw.plan(model, horizon, tau).cvar
    lost = np.zeros(2)
    for seed in SEEDS:
        data = tw.explore(model, horizon, transitions, explorer=explorer, seed=seed)
        for smooth in (False, True):
            policy = tw.plan_from_data(data, rewards, tau, smooth=smooth, certify=False).policy
            lost[int(smooth)] += (optimum - tw.evaluate(policy, model).cvar(tau)) / len(SEEDS)
    return f"{lost[1]:.3f} ({lost[0]:.3f})"


def main() -> None:
    lake = tw.load_problem("gym:FrozenLake8x8-v1")
    problems = {
        "grid, setup 1": (tw.grid(1), 20, 0.05, (30_000, 100_000)),
        "grid, setup 2": (tw.grid(2), 20, 0.05, (30_000, 100_000)),
        "FrozenLake 8×8": (replace(lake, reward=1.0 * (lake.next_state == 63)), 100, 0.5, (30_000,)),
        "random, 200 states": (random_problem(200, 5, seed=7), 15, 0.1, (30_000,)),
    }
    rows = [
        [name, tau, f"{transitions:,}", *(losses(model, horizon, tau, transitions, each) for each in tw.EXPLORERS)]
        for name, (model, horizon, tau, budgets) in problems.items()
        for transitions in budgets
    ]
    print("Mean CVaR lost over 20 seeds: smoothed (raw)\n")
    print(tabulate(rows, ["problem", "τ", "transitions", *tw.EXPLORERS], "github"))

    model = tw.grid(1)
    rewards = by_arrival(model)
    widths = [
        np.ptp(tw.plan_from_data(tw.explore(model, 20, 3 * 10**9, seed=s), rewards, 0.05).certified) for s in SEEDS
    ]
    stops = [tw.explore_until_certified(model, 20, rewards, 0.05, 0.1, seed=seed).transitions for seed in SEEDS[:5]]
    paper = tw.explore_until_pac(model, 20, 0.1, 0.05).transitions
    print(
        f"\nSetup 1, τ = 0.05, δ = 0.05. Width at 3e9 transitions: mean {np.mean(widths):.4f}, most {max(widths):.4f}."
    )
    print(
        f"Certified to 0.1 after {min(stops):.2e} to {max(stops):.2e} transitions; the paper's rule takes {paper:.2e}."
    )


if __name__ == "__main__":
    main()
