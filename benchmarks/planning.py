"""The planner beside QuantEcon's backward induction on the budget-augmented problem. Needs the `bench` extra."""

import warnings
from dataclasses import replace

import numpy as np
from quantecon.markov import DiscreteDP, backward_induction
from scipy import sparse
from tabulate import tabulate
from timing import best_times, random_problem

from tailwise.arrays import owners
from tailwise.tabular.model import Model
from tailwise.tabular.planning import plan
from tailwise.tasks.grid import grid

HORIZON = 20
TAU = 0.05


def augmented_cvar(model: Model, step: float) -> float:
    """Build the MDP over (budget, state) directly in CSR form, and solve it. Rewards must be multiples of `step`."""
    units, states = np.rint(model.reward / step).astype(np.int32), len(model.states)
    budgets = np.arange(HORIZON * units.max() + 1, dtype=np.int32)
    pairs, outcomes = len(model.pair_action), len(units)
    columns = np.maximum(budgets[:, None] - units, 0) * states + model.next_state.astype(np.int32)
    row_starts = np.append(budgets[:, None] * outcomes + model.pair_offsets[:-1], columns.size).astype(np.int32)
    shape = len(budgets) * pairs, len(budgets) * states
    moves = sparse.csr_matrix((np.tile(model.probability, len(budgets)), columns.ravel(), row_starts), shape=shape)
    state_of_pair = (budgets[:, None] * states + owners(model.state_offsets)).ravel()
    with warnings.catch_warnings(action="ignore"):
        problem = DiscreteDP(np.zeros(shape[0]), moves, 1.0, state_of_pair, np.tile(model.pair_action, len(budgets)))
    values, _ = backward_induction(problem, HORIZON, -np.repeat(budgets, states).astype(float))
    return step * float((budgets + values[0].reshape(-1, states) @ model.start / TAU).max())


def main() -> None:
    cents = np.random.default_rng(0).integers(101, size=441) / 100
    problems = {
        "the paper's grid, setup 1": (grid(1), 1.0),
        "the paper's grid, setup 2": (grid(2), 0.5),
        "the grid, random rewards in cents": (replace(grid(), reward=cents[grid().next_state]), 0.01),
        "random, 500 states": (random_problem(500, 100), 1.0),
        "random, 10,000 states": (random_problem(10_000, 10), 1.0),
    }
    rows = []
    for name, (model, step) in problems.items():
        ours, theirs = plan(model, HORIZON, TAU).cvar, augmented_cvar(model, step)
        if abs(ours - theirs) > 1e-9 * abs(theirs):
            raise SystemExit(f"{name}: the answers differ, {ours} and {theirs}")
        # A fresh copy each time, so that nothing cached on the model is reused.
        peer, own = best_times(
            lambda m=model, s=step: augmented_cvar(m, s), lambda m=model: plan(replace(m), HORIZON, TAU), seconds=10
        )
        rows.append([name, HORIZON * round(model.reward.max() / step) + 1, ours, peer * 1e3, own * 1e3, peer / own])
    print(tabulate(rows, ["problem", "budgets", "CVaR", "QuantEcon, ms", "tailwise, ms", "ratio"], "github", ".4g"))


if __name__ == "__main__":
    main()
