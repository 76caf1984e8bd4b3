"""Rewards and costs with no small lattice, on a stock-keeping problem. Times are processor seconds."""

import time
from collections.abc import Callable

import numpy as np
from scipy.stats import poisson
from tabulate import tabulate

import tailwise as tw

TAU = 0.05
LIMITS = [("cost_lost", "cvar:0.9", 6.0), ("cost_waste", "cvar:0.8", 6.5)]


def stock(capacity: int, usual_demand: float) -> tw.Model:
    """Order in fives, then meet a Poisson demand. Prices are in cents, and both costs are irrational."""
    chances = poisson(usual_demand).pmf(np.arange(int(2.4 * usual_demand) + 1))
    outcomes = np.indices((capacity + 1, capacity // 5 + 1, len(chances))).reshape(3, -1)
    held, lots, demand = outcomes[:, outcomes[0] + 5 * outcomes[1] <= capacity]
    sold = np.minimum(demand, held + 5 * lots)
    left = held + 5 * lots - sold
    reward = np.round(4.99 * sold - 11.75 * lots - 7.5 * (lots > 0) - 0.12 * left, 2)
    costs = {"cost_lost": (demand - sold) ** 1.2, "cost_waste": 0.37 * np.sqrt(left)}
    return tw.Model.from_outcomes(held, lots, left, chances[demand] / chances.sum(), reward, costs=costs)


def jobs(large: tw.Model, small: tw.Model, horizon: int, **effort: float) -> dict[str, Callable[[], tuple]]:
    """Each job gives a value that it is sure of, and an upper bound."""
    data, rewards = tw.explore(large, horizon, 10**12), tw.Rewards.from_model(large)
    policy = tw.plan(large, horizon, TAU, discount=0.99).policy

    def planned(**options: float) -> tuple:
        return (plan := tw.plan(large, horizon, TAU, **options)).cvar, plan.upper

    def limited(count: int, method: str) -> tuple:
        return (plan := tw.constrain(small, 8, LIMITS[:count], method=method, **effort)).reward, plan.upper

    return {
        "plan, in cents": planned,
        "plan, discount 0.99": lambda: planned(discount=0.99),
        "evaluate that policy": lambda: tw.evaluate(policy, large).cvar_bounds(TAU),
        "plan from 10¹² transitions, and certify": lambda: tw.plan_from_data(data, rewards, TAU).certified,
        "one limit, `lp`": lambda: limited(1, "lp"),
        "two limits, `lp`": lambda: limited(2, "lp"),
        "two limits, `srcpo`": lambda: limited(2, "srcpo"),
    }


def main() -> None:
    for job in jobs(stock(10, 3), stock(5, 1), 3, effort=0.001, iterations=20, cells=8).values():
        job()  # loads the kernels
    rows = []
    for name, job in jobs(stock(40, 9), stock(15, 4), 26).items():
        began = time.process_time()
        rows.append([name, *job(), time.process_time() - began])
    print(tabulate(rows, ["job", "at least", "at most", "seconds"], "github", ("", ".6g", ".6g", ".2f")))


if __name__ == "__main__":
    main()
