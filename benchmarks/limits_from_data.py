"""Whether limits from data hold: python benchmarks/limits_from_data.py [coverage | reward] [DATASETS]

coverage  how often the true risk passes its limit, over seeded datasets of 10⁴ to 10⁷ transitions from three problems.
          Half come with their possible outcomes.
          Where a dataset cannot support the limit, the one that the error names is given back, and judged instead.
reward    what the policy truly earns on the press, as a share of the optimum, as the data grow
"""

import sys
from pathlib import Path

import numpy as np
from tabulate import tabulate

import tailwise as tw
from tailwise.risk import Limit

PRESS = Path(__file__).parents[1] / "examples" / "press.csv"
FIRST_SEED, DATASETS = 1000, 200
SIZES = (10**4, 10**5, 10**6, 10**7)


def shortcut() -> tw.Model:
    """Five stages, each by a slow road or by a shortcut that now and then ends in a wreck. The start is random."""
    rows = []
    for stage in range(5):
        after, wreck = min(stage + 1, 4), 0.002 * (stage + 1)
        rows += [(stage, 0, after, 0.7, 1, 0, stage == 4), (stage, 0, stage, 0.3, 0, 0, False)]
        rows += [(stage, 1, after, 1 - wreck, 3, 0, stage == 4), (stage, 1, 5, wreck, 0, 50, True)]
    *outcomes, cost, ends = np.array(rows, float).T
    return tw.Model.from_outcomes(*outcomes, terminal=ends, costs={"cost": cost}, start={0: 0.8, 2: 0.2})


def queue() -> tw.Model:
    """Admit a job, which pays, or turn it away. Waiting jobs cost 1 each, and one leaves with chance 0.4."""
    rows = [
        (jobs, admit, max(jobs + admit - leaves, 0), 0.4 if leaves else 0.6, 2 * admit, jobs)
        for jobs in range(4)
        for admit in range(1 + (jobs < 3))
        for leaves in (0, 1)
    ]
    *outcomes, cost = np.array(rows, float).T
    return tw.Model.from_outcomes(*outcomes, costs={"cost": cost})


def from_data(data: tw.Dataset, model: tw.Model, limit: Limit, **options: object) -> tw.Plan:
    tables = tw.Rewards.from_model(model), tw.Rewards.from_model(model, limit.signal)
    return tw.constrain_from_data(data, *tables, limit, **options)


def supported(data: tw.Dataset, model: tw.Model, limit: Limit, **options: object) -> tw.Plan:
    try:
        return from_data(data, model, limit, **options)
    except tw.InfeasibleError as error:
        return from_data(data, model, Limit(limit.signal, limit.measure, error.least[0].risk), **options)


def coverage(datasets: int) -> None:
    problems = {
        "press": (tw.load_problem(PRESS), 12, Limit("cost_damage", "cvar:0.75", 3)),
        "shortcut": (shortcut(), 8, Limit("cost", "chance:0", 0.01)),
        "queue": (queue(), 8, Limit("cost", "mean", 6)),
    }
    rows = []
    for name, (model, horizon, limit) in problems.items():
        supports = broken = fitted_broken = 0
        for seed in range(FIRST_SEED, FIRST_SEED + datasets):
            data = tw.explore(model, horizon, SIZES[seed % len(SIZES)], seed=seed)
            policy = supported(data, model, limit, possible=model if seed // len(SIZES) % 2 else None).policy
            fitted = from_data(data, model, limit, trust_estimates=True).policy
            supports += policy.limits == (limit,)
            broken += not tw.evaluate(policy, model).reports[0].kept
            fitted_broken += not tw.evaluate(fitted, model).reports[0].kept
        rows.append([name, limit, supports, broken, fitted_broken])
        print(f"Done with {name}: {rows[-1][2:]}", file=sys.stderr)
    titles = ["problem", "limit", f"supported, of {datasets}", "broken", "broken with --trust-estimates"]
    print(tabulate(rows, titles, "github"))


def reward(datasets: int) -> None:
    model, limit, rows = tw.load_problem(PRESS), Limit("cost_damage", "cvar:0.75", 3), []
    optimum = tw.constrain(model, 12, limit).value
    for size in SIZES:
        shares: list[list[float]] = [[], []]
        for seed in range(FIRST_SEED, FIRST_SEED + datasets // 20):
            data = tw.explore(model, 12, size, seed=seed)
            for found, possible in zip(shares, (None, model), strict=True):
                policy = supported(data, model, limit, possible=possible).policy
                if policy.limits == (limit,):
                    found.append(tw.evaluate(policy, model).reward / optimum)
        cells = (f"{min(found):.1%} ({len(found)})" if found else "not supported" for found in shares)
        rows.append([f"{size:,}", *cells])
    print(f"The least share over {datasets // 20} datasets (and how many supported the limit):")
    print(tabulate(rows, ["transitions", "default", "--possible"], "github"))


if __name__ == "__main__":
    for part in [word for word in sys.argv[1:] if not word.isdigit()] or ["coverage", "reward"]:
        {"coverage": coverage, "reward": reward}[part](int(next(filter(str.isdigit, sys.argv), DATASETS)))
