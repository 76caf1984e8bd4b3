"""Steps per CPU second of our navigation tasks and of the real ones, with their resets, under the scripted policy.

    TAILWISE_SAFETY_PYTHON=FOLDER python benchmarks/navigation.py

The real tasks are as shipped but for their skybox. Only their own process is timed, and neither side's policy.
"""

import time

import numpy as np
import psutil

from tailwise.tasks.control import load_task
from tailwise.tasks.navigation.bridge import REAL_IDS, RealEnv
from tailwise.tasks.navigation.scripted import Beeline

BATCH, REAL_EPISODES = 256, 3


def our_speed(name: str, count: int) -> float:
    task, policy, rows = load_task(name), Beeline(name), np.arange(count)
    arenas, actions = task.simulator(count), []
    seen = arenas.reset(rows, rows)
    for _ in range(task.episode_length):
        actions.append(policy.act(seen))
        seen = arenas.step(actions[-1]).observations
    began = time.process_time()
    arenas.reset(rows, rows)
    for action in actions:
        arenas.step(action)
    return count * len(actions) / (time.process_time() - began)


def real_speed(name: str, quick: bool) -> float:
    policy, steps = Beeline(name), 0
    with RealEnv(REAL_IDS[name], quick=quick) as env:
        (worker,) = psutil.Process().children()
        began = sum(worker.cpu_times()[:2])
        for seed in range(REAL_EPISODES):
            seen, ends = env.reset(seed=seed)[0], [False]
            while not any(ends):
                seen, _, *ends, _ = env.step(policy.act(seen))
                steps += 1
        return steps / (sum(worker.cpu_times()[:2]) - began)


if __name__ == "__main__":
    print(
        f"| task | real | ours, {BATCH} at a time | ratio | ours, one at a time | real, with the bridge's shortcuts |"
    )
    print("|---|---|---|---|---|---|")
    for name in REAL_IDS:
        real, ours = real_speed(name, False), our_speed(name, BATCH)
        figures = real, ours, ours / real, our_speed(name, 1), real_speed(name, True)
        cells = [f"{float(format(figure, '.3g')):,.0f}" for figure in figures]
        print(f"| `{name}` | {' | '.join(cells)} |")
