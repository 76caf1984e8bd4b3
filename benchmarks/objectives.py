"""Every objective and the frontier, on problems from ten states to a million. Times are processor seconds.

Name some problems on the command line to run only those.
"""

import resource
import sys
import time
from dataclasses import replace

import numpy as np
from real_valued import stock
from timing import random_problem

import tailwise as tw
from tailwise.tabular.planning import frontier

TAU = 0.05


def real_valued(model: tw.Model) -> tw.Model:
    return replace(model, reward=model.reward + np.random.default_rng(1).random(len(model.reward)))


def queue(places: int) -> tw.Model:
    """Serve slowly, or fast at a price. Waiting costs, and so does turning an arrival away."""
    length, fast, move = np.indices((places + 1, 2, 3)).reshape(3, -1)
    chance = np.array([[0.3, 0.3, 0.4], [0.6, 0.15, 0.25]])[fast, move]
    cost = length // 4 + 3 * fast + 50 * (length + move - 1 > places)
    return tw.Model.from_outcomes(length, fast, np.clip(length + move - 1, 0, places), chance, -cost, start=places // 4)


# Each with its horizon and discount.
PROBLEMS = {
    "random-10": (lambda: random_problem(10, 20, seed=3), 15, 1.0),
    "queue": (lambda: queue(60), 200, 1.0),
    "stock-in-cents": (lambda: stock(30, 7), 12, 1.0),
    "discounted-300": (lambda: real_valued(random_problem(300, 10, seed=4)), 30, 0.95),
    "random-10k": (lambda: random_problem(10_000, 10, seed=5), 20, 1.0),
    "random-1M": (lambda: random_problem(1_000_000, 5, seed=6, actions=2, outcomes=3), 15, 1.0),
    "real-1M": (lambda: real_valued(random_problem(1_000_000, 5, seed=7, actions=2, outcomes=3)), 15, 1.0),
}


def timed(job, *arguments, **options):
    began = time.process_time()
    return job(*arguments, **options), time.process_time() - began


def report(name: str, model: tw.Model, horizon: int, discount: float, quiet: bool = False) -> None:
    def show(what: str, value: float, gap: float, seconds: float) -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        if not quiet:
            print(f"| {name} | {what} | {value:.6g} | {100 * gap:.2g}% | {seconds:.3f} | {peak:.2f} |", flush=True)

    effort = 1e-3 if quiet else 1.0
    threshold = 0.0
    for measure in ["worst:5%", "blend:0.5,0.95", "var:0.95", "chance:{}", "entropic:0.1", "evar:0.95", *SPECTRA]:
        objective = measure.format(threshold)
        plan, seconds = timed(tw.plan, model, horizon, objective=objective, discount=discount, effort=effort)
        show(objective, plan.value, abs(plan.bound - plan.value) / (abs(plan.value) or 1), seconds)
        threshold = round(plan.value, 2)
    found, seconds = timed(frontier, model, horizon, TAU, discount=discount, effort=effort)
    show("frontier", found.points[0].cvar, found.gap, seconds)


SPECTRA = ["steps:0.4,1,2.5@0.5,0.8", "wang:1"]


def main() -> None:
    report("", random_problem(3, 3), 3, 0.9, quiet=True)  # loads the kernels
    print("| problem | objective | value | gap | seconds | peak GB so far |\n|---|---|---|---|---|---|")
    for name in sys.argv[1:] or PROBLEMS:
        build, horizon, discount = PROBLEMS[name]
        report(name, build(), horizon, discount)


if __name__ == "__main__":
    main()
