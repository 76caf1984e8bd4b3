"""Planning with no horizon, beside the methods that one would otherwise write, in processor seconds.

python benchmarks/no_horizon.py                       # generated problems
python benchmarks/no_horizon.py --large               # with larger ones
python benchmarks/no_horizon.py MODEL.drn --minimise cost --tau 0.2
python benchmarks/no_horizon.py TABLE.csv --start 1 --discount 0.8 --tau 0.1 [--horizon 100]
"""

import argparse
import itertools
import math
import resource
import time
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.stats import poisson
from timing import random_problem

from tailwise import Model, plan
from tailwise.tabular.evaluation.binding import as_gains
from tailwise.tasks.problems import load_problem


def scipy_sweep(model: Model, tau: float) -> float:
    """The CVaR until the goal, for whole costs: one sparse product for each budget (Meggendorfer, 2022)."""
    count, pairs, cost = len(model.states), len(model.pair_action), np.rint(-model.reward).astype(np.int64)
    acting = np.flatnonzero(np.diff(model.state_offsets))
    firsts, depth = model.state_offsets[acting], int(cost.max())
    moves = sparse.csr_array((model.probability, model.successor, model.pair_offsets), (pairs, count + 1))
    paid, mean, change = np.add.reduceat(model.probability * cost, model.pair_offsets[:-1]), np.zeros(count + 1), np.inf
    while change > 1e-9:
        better = np.minimum.reduceat(paid + moves @ mean, firsts)
        change, mean[acting] = np.abs(better - mean[acting]).max(), better
    # The expected excess at the last `depth` budgets is kept twice over, so that they always lie side by side.
    columns = (depth - cost).clip(max=depth - 1) * (count + 1) + model.successor
    back = sparse.csr_array((model.probability * (cost > 0), columns, model.pair_offsets), (pairs, depth * (count + 1)))
    # States with an outcome that costs nothing need the same budget, so they alone are iterated.
    waiting = np.unique(model.outcome_keys[cost == 0, 1])
    own = np.flatnonzero(np.isin(model.pair_keys[:, 1], waiting))
    free = sparse.csr_array((model.probability * (cost == 0), model.successor, model.pair_offsets), moves.shape)[own]
    own_firsts = np.searchsorted(own, model.state_offsets[waiting])
    excess = np.tile(mean + np.arange(depth - 1, -1, -1)[:, None], (2, 1))
    best, budget, now = model.start @ mean[:count] / tau, 1, np.zeros(count + 1)
    while budget < best:
        oldest = (budget - 1) % depth
        totals = back @ excess[oldest : oldest + depth].ravel()
        now[acting] = np.minimum.reduceat(totals, firsts)
        while own.size and (now[waiting] != (again := np.minimum.reduceat(totals[own] + free @ now, own_firsts))).any():
            now[waiting] = again
        excess[oldest] = excess[oldest + depth] = now
        best, budget = min(best, budget + model.start @ now[:count] / tau), budget + 1
    return -best


def numpy_iteration(model: Model, tau: float, discount: float, points: int = 500) -> float:
    """The discounted CVaR by value iteration on interpolated budgets, with no bound on its error."""
    low, high = np.array([model.reward.min(initial=0), model.reward.max(initial=0)]) / (1 - discount)
    budgets, count, pairs = np.linspace(low, high, points), len(model.states), len(model.pair_action)
    ahead = (budgets - model.reward[:, None]) / discount
    place = (ahead.clip(low, high) - low) / (budgets[1] - low)
    cell, weight = place.astype(np.int32).clip(0, points - 2), discount * model.probability[:, None]
    rows = np.repeat(np.arange(pairs), np.diff(model.pair_offsets))[:, None] * points + np.arange(points)
    shape, columns = (pairs * points, (count + 1) * points), cell + points * model.successor[:, None]
    moves = sum(
        sparse.csr_array(((weight * share).ravel(), (rows.ravel(), columns.ravel() + side)), shape)
        for side, share in enumerate((1 - place + cell, place - cell))
    )
    beyond = np.add.reduceat(weight * (ahead - high).clip(min=0), model.pair_offsets[:-1])
    values, acting = np.tile(budgets.clip(min=0), (count + 1, 1)), np.flatnonzero(np.diff(model.state_offsets))
    for _ in range(math.ceil(math.log(1e-4, discount))):
        totals = (moves @ values.ravel()).reshape(pairs, points) + beyond
        values[acting] = np.minimum.reduceat(totals, model.state_offsets[acting])
    return float((budgets - model.start @ values[:count] / tau).max())


def slippery_grid(side: int, real: bool = False, seed: int = 0) -> Model:
    """Cross a square with patches that cost 30 a step. A move slips one time in five."""
    random = np.random.default_rng(seed)
    row, column, action, move = np.indices((side, side, 4, 4)).reshape(4, -1)
    down, right = np.array([[1, 0, -1, 0], [0, 1, 0, -1]])[:, move]
    after = (row + down).clip(0, side - 1) * side + (column + right).clip(0, side - 1)
    rough = np.kron(random.random((side // 3 + 1,) * 2) < 0.2, np.ones((3, 3)))[:side, :side].ravel()
    cost = (1 + 29 * rough) * (random.uniform(0.5, 1.5, side**2) if real else 1)
    state, chance = row * side + column, np.where(move == action, 0.8, 0.2 / 3)
    return Model.from_outcomes(state, action, after, chance, -cost[state], terminal=after == side**2 - 1)


def stages(count: int, width: int, seed: int = 0) -> Model:
    """Pass `count` stages of `width` places each. Two ways lead on from each place, and each has two outcomes."""
    random = np.random.default_rng(seed)
    state, action, _ = np.indices((count * width, 2, 2)).reshape(3, -1)
    stage = state // width + 1
    after = stage % count * width + (state + random.integers(-2000, 2001, len(state))) % width
    return Model.from_outcomes(state, action, after, 0.5, -random.integers(1, 6, len(state)), terminal=stage == count)


def lost_sales(lead_time: int, most_order: int, most_stock: int) -> Model:
    """Zipkin (2008): Poisson(5) demand, holding costs 1 and a lost sale 4. A state is the stock and the orders due."""
    chances = poisson.pmf(np.arange(17), 5)
    chances[-1] += 1 - chances.sum()
    every = itertools.product(range(most_stock + 1), *[range(most_order + 1)] * (lead_time - 1))
    index, rows = {state: n for n, state in enumerate(s for s in every if sum(s) <= most_stock)}, []
    for state, n in index.items():
        for order, demand in np.ndindex(min(most_order, most_stock - sum(state)) + 1, 17):
            left, due = max(state[0] - demand, 0), (*state[1:], order)
            cost = left + 4 * max(demand - state[0], 0)
            rows.append((n, order, index[(left + due[0], *due[1:])], chances[demand], -cost))
    return Model.from_outcomes(*np.array(rows).T, start=index[(5,) * lead_time])


def seconds(job: Callable[[], object]) -> tuple[float, object]:
    """The least processor time of up to three runs, within about three seconds; and the result."""
    times = []
    while len(times) < 3 and sum(times) < 3:
        began, result = time.process_time(), job()
        times.append(time.process_time() - began)
    return min(times), result


def compare(
    name: str, model: Model, tau: float, discount: float = 1, tolerance: float = 1e-3, horizon: float = math.inf
) -> None:
    ours, found = seconds(lambda: plan(model, horizon, tau, discount=discount, tolerance=tolerance))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    line = f"{name}: {len(model.states):,} states, {found.value:.4f} to {found.bound:.4f} in {ours:.2f} s"
    print(f"{line} (peak so far {memory:.0f} MB)", end="", flush=True)
    whole = (model.reward == np.rint(model.reward)).all() and model.reward.max() <= 0
    if discount == 1 and whole and len(model.reward) < 2e6:
        theirs, value = seconds(lambda: scipy_sweep(model, tau))
        print(f"; SciPy sweep {value:.4f} in {theirs:.2f} s, {theirs / ours:.1f} times as long", end="")
    elif discount < 1 and len(model.reward) < 5e4:
        theirs, value = seconds(lambda: numpy_iteration(model, tau, discount))
        print(f"; NumPy iteration {value:.4f} in {theirs:.2f} s, {theirs / ours:.1f} times as long", end="")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problem", nargs="?")
    parser.add_argument("--start")
    parser.add_argument("--minimise", default="reward")
    parser.add_argument("--large", action="store_true")
    for option, default in (("tau", 0.05), ("discount", 1), ("tolerance", 1e-3), ("horizon", math.inf)):
        parser.add_argument(f"--{option}", type=float, default=default)
    given = parser.parse_args()
    for discount in (1, 0.5):  # loads the kernels
        plan(slippery_grid(3), math.inf, 0.5, discount=discount)
    if given.problem:
        model = load_problem(given.problem, start=given.start, need_reward=given.minimise == "reward")
        horizon = given.horizon if given.horizon == math.inf else int(given.horizon)
        compare(given.problem, as_gains(model, given.minimise), given.tau, given.discount, given.tolerance, horizon)
        return
    compare("lost sales, small", lost_sales(2, 8, 18), 0.05, 0.95)
    compare("random", random_problem(1000, 20), 0.05, 0.9)
    compare("grid", slippery_grid(150), 0.1)
    compare("grid, real costs", slippery_grid(20, real=True), 0.1)
    if given.large:
        compare("lost sales, large", lost_sales(4, 7, 26), 0.05, 0.95, 0.01)
        compare("grid", slippery_grid(500), 0.1)
        compare("stages", stages(100, 10_000), 0.1)
        compare("random", random_problem(100_000, 20, actions=2, outcomes=2), 0.05, 0.9, 0.01)


if __name__ == "__main__":
    main()
