"""Time and peak memory at ten times the states or the horizon. Each case runs in a process of its own."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor

from tabulate import tabulate
from timing import random_problem

import tailwise as tw

# The job, states, horizon and greatest reward.
CASES = [
    ("plan", 1_000, 50, 20),
    ("plan", 10_000, 50, 20),
    ("plan", 1_000, 500, 20),
    ("evaluate", 1_000, 20, 5),
    ("evaluate", 10_000, 20, 5),
    ("explore", 1_000, 20, 5),
    ("explore", 10_000, 20, 5),
    ("explore", 1_000, 200, 5),
    ("certify", 1_000, 20, 5),
    ("certify", 10_000, 20, 5),
    ("certify", 1_000, 200, 5),
]


def seconds_for(job: str, states: int, horizon: int, top_reward: int) -> float:
    model = random_problem(states, top_reward)
    policy = tw.plan(model, horizon, 0.05).policy if job == "evaluate" else None
    data = tw.explore(model, 20, 10**9, explorer="uniform", growth=1) if job == "certify" else None
    began = time.perf_counter()
    match job:
        case "plan":
            tw.plan(model, horizon, 0.05)
        case "evaluate":
            tw.evaluate(policy, model)
        case "explore":
            tw.explore(model, horizon, 10**7)
        case "certify":
            tw.plan_from_data(data, tw.Rewards.from_model(model), 0.05, horizon=horizon)
    return time.perf_counter() - began


def measure(job: str, states: int, horizon: int, top_reward: int) -> list[object]:
    seconds_for(job, 10, 3, top_reward)  # loads the kernels
    seconds = seconds_for(job, states, horizon, top_reward)
    return [
        job,
        states,
        horizon,
        horizon * top_reward + 1,
        seconds,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    ]


def main() -> None:
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        rows = [pool.submit(measure, *case).result() for case in CASES]
    print(tabulate(rows, ["job", "states", "horizon", "budgets", "seconds", "peak MB"], "github", ".2f", ","))


if __name__ == "__main__":
    main()
