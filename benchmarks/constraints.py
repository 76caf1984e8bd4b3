"""The exact solver and SRCPO: python benchmarks/constraints.py [speed | random | stock]

speed   both methods beside a plain sweep of occupancy programmes over β, on the 21 × 21 hazard grid
random  SRCPO's distance from the exact solver's upper bound, on 50 random problems that nothing was tuned on
stock   a lost-sales inventory of 135 states over 52 weeks, under a limit close to the least possible

Times are processor seconds on one thread, after numba has compiled.
"""

import sys
import time

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import csr_array
from scipy.stats import poisson
from tabulate import tabulate

from tailwise.arrays import owners, spans
from tailwise.errors import TailwiseError
from tailwise.tabular.constrained import constrain, evaluate_limits
from tailwise.tabular.model import Model
from tailwise.tasks.hazard_grid import COST, HORIZON, hazard_grid

LEVEL, BOUND = 0.9, 4
SEEDS = range(7000, 7050)
SPECTRA = ("mean", "cvar:0.5", "cvar:0.75", "cvar:0.9", "steps:0.4,1,2.5@0.5,0.8", "pow:0.5", "wang:1")


def programme(model: Model, beta: int) -> float:
    """The best reward for one β. To be fair to it, it has only reachable nodes and counts costs only up to β."""
    cost, width = model.costs[COST].astype(np.int64), beta + 1
    nodes, first_row, first_column = np.flatnonzero(model.start) * width, 0, 0
    entries, rewards, excesses = [], [], []
    for h in range(HORIZON):
        states, totals = np.divmod(nodes, width)
        counts = np.diff(model.state_offsets)[states]
        node, pairs = np.repeat(np.arange(len(nodes)), counts), spans(model.state_offsets[states], counts)
        counts = np.diff(model.pair_offsets)[pairs]
        column, outcome = np.repeat(np.arange(len(pairs)), counts), spans(model.pair_offsets[pairs], counts)
        chance, after = model.probability[outcome], totals[node[column]] + cost[outcome]
        rewards.append(np.bincount(column, chance * model.reward[outcome]))
        excesses.append(np.bincount(column, chance * np.maximum(after - beta, 0)))
        entries.append((np.ones(len(pairs)), first_row + node, first_column + np.arange(len(pairs))))
        first_row += len(nodes)
        if h + 1 < HORIZON:
            nodes, row = np.unique(model.next_state[outcome] * width + np.minimum(after, beta), return_inverse=True)
            entries.append((-chance, first_row + row, first_column + column))
        first_column += len(pairs)
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    start = np.pad(model.start[model.start > 0], (0, first_row - np.count_nonzero(model.start)))
    limit = [np.concatenate(excesses)], [(BOUND - beta) * (1 - LEVEL)]
    result = linprog(-np.concatenate(rewards), *limit, csr_array((values, (rows, columns))), start)
    if result.status not in (0, 2):
        raise RuntimeError(f"HiGHS failed at β = {beta}: {result.message}")
    return -result.fun if result.success else -np.inf


def speed() -> None:
    model, limit = hazard_grid(), (COST, f"cvar:{LEVEL}", BOUND)
    constrain(hazard_grid(11), 5, limit, method="srcpo")
    runs = {
        "lp (default)": lambda: constrain(model, HORIZON, limit).reward,
        "srcpo": lambda: constrain(model, HORIZON, limit, method="srcpo").reward,
        # A β above the limit breaks it whatever the policy, so the sweep is spared those.
        "plain sweep": lambda: max(programme(model, beta) for beta in range(BOUND + 1)),
    }
    rows = []
    for name, run in runs.items():
        begun = time.process_time()
        rows.append([name, run(), time.process_time() - begun])
    table = [[*row, rows[-1][2] / row[2]] for row in rows]
    print(tabulate(table, ["method", "reward", "seconds", "times faster"], floatfmt=("", ".7f", ".2f", ".0f")))


def random_problem(seed: int) -> tuple[Model, int, list[tuple[str, str, float]]]:
    """One limit for even seeds and two for odd ones. Each lies between the risks of a safe and the richest policy."""
    random = np.random.default_rng(seed)
    states, actions, horizon = (int(random.integers(*ends)) for ends in ((3, 13), (2, 5), (4, 13)))
    pair = owners(np.append(0, np.cumsum(random.integers(1, 5, states * actions))))
    chance = random.exponential(size=len(pair))
    costs = {f"cost_{k}": random.poisson(0.7, len(pair)).clip(max=4) for k in range(1 + seed % 2)}
    outcomes = (pair // actions, pair % actions, random.integers(states, size=len(pair)))
    chance /= np.bincount(pair, chance)[pair]
    model = Model.from_outcomes(*outcomes, chance, random.random(len(pair)), costs=costs)
    careful = Model.from_outcomes(*outcomes, chance, -sum(costs.values()), costs=costs)
    loose = [(column, str(random.choice(SPECTRA)), 1e3) for column in costs]
    safe, rich = (evaluate_limits(constrain(each, horizon, loose).policy, model).risks for each in (careful, model))
    share = {column: random.uniform(0.1, 0.9) for column in costs}
    limits = [(c, s, safe[c] + share[c] * max(rich[c] - safe[c], 0.05 * safe[c] + 0.01)) for c, s, _ in loose]
    return model, horizon, limits


def random_problems() -> None:
    rows = []
    for seed in SEEDS:
        model, horizon, limits = random_problem(seed)
        times = [time.process_time()]
        exact = constrain(model, horizon, limits)
        times.append(time.process_time())
        try:
            found = constrain(model, horizon, limits, method="srcpo")
            kept = all(entry.least <= entry.limit.bound for entry in evaluate_limits(found.policy, model).reports)
            reward = found.reward
        except TailwiseError:
            kept, reward = False, -np.inf
        times.append(time.process_time())
        gaps = [100 * (1 - reward / best) for best in (exact.reward, exact.upper)]
        rows.append([seed, " + ".join(spectrum for _, spectrum, _ in limits), kept, *gaps, *np.diff(times)])
    headings = ["seed", "spectra", "kept", "% below lp", "% below upper", "lp seconds", "srcpo seconds"]
    print(tabulate(rows, headings, floatfmt=".3f"))
    kept, below, below_upper, *seconds = np.array([row[2:] for row in rows], np.float64).T
    print(f"\nSRCPO kept the limits in {kept.sum():.0f} of {len(rows)} problems.")
    for name, gaps in (("the exact solver's policy", below), ("its upper bound", below_upper)):
        print(f"Below {name}: median {np.median(gaps):.4f}%, worst {gaps.max():.3f}%; {sum(gaps <= 0.5)} within 0.5%.")
    print("Median seconds: lp {:.3f}, srcpo {:.3f}.".format(*np.median(seconds, axis=1)))


def lost_sales(most_stock: int = 18, most_order: int = 8) -> Model:
    """Zipkin (2008): orders take two weeks, demand is Poisson(5), holding costs 1 and a lost sale 4."""
    chances = poisson.pmf(np.arange(17), 5)
    chances[-1] += 1 - chances.sum()
    outcomes = np.indices((most_stock + 1, most_order + 1, most_order + 1, len(chances))).reshape(4, -1)
    held, coming, order, demand = outcomes[:, outcomes[:3].sum(axis=0) <= most_stock]
    left = np.maximum(held - demand, 0)
    cost, width = left + 4 * np.maximum(demand - held, 0), most_order + 1
    states, (state, after) = np.unique([held * width + coming, (left + coming) * width + order], return_inverse=True)
    start = int(np.searchsorted(states, 5 * width + 5))
    return Model.from_outcomes(state, order, after, chances[demand], -cost, costs={"cost": cost}, start=start)


def stock() -> None:
    model = lost_sales()
    constrain(model, 3, ("cost", "cvar:0.95", 50))
    begun = time.process_time()
    plan = constrain(model, 52, ("cost", "cvar:0.95", 301))
    print(f"{plan}, exact: {plan.exact}, in {time.process_time() - begun:.1f} seconds")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["speed", "random", "stock"]:
        {"speed": speed, "random": random_problems, "stock": stock}[part]()
