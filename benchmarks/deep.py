"""Speed and memory of deep SRCPO on one core, and its distance from a known optimum. Run: python benchmarks/deep.py"""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from tabulate import tabulate

from tailwise.deep.evaluation import evaluate
from tailwise.deep.learner import Learner
from tailwise.deep.settings import settings_for
from tailwise.deep.states import torch_threads
from tailwise.deep.training import train
from tailwise.tabular.constrained import constrain
from tailwise.tasks.control import load_task
from tailwise.tasks.gamble import gamble_model


def seconds_per_update(task, settings, skipped, timed):
    """CPU time, collection included."""
    with torch_threads(1):
        learner = Learner(task, settings, 0)
        learner.warm_up()
        for _ in range(skipped):
            learner.advance()
        began = time.process_time()
        for _ in range(timed):
            learner.advance()
    return (time.process_time() - began) / timed


def speeds(name):
    task = load_task(name)
    default = settings_for(task)
    row = {"task": name, "default, steps/s": default.batch / seconds_per_update(task, default, 2, 10)}
    row["peak GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    every_step = settings_for(task, repeat=1)
    row["acting at every step, steps/s"] = every_step.batch / seconds_per_update(task, every_step, 2, 10)
    # The replay must first hold the ten segments of a full batch.
    paper = settings_for(task, "paper", width=128, critic_width=128)
    row["paper's update at width 128, s"] = seconds_per_update(task, paper, paper.replayed - 1, 2)
    return row


def gambles(seed):
    task = load_task("gamble")
    (limit,) = task.limits
    best = constrain(gamble_model(), task.episode_length, (limit.name, limit.spectrum, limit.bound)).reward
    row = {"gamble, seed": seed, "optimum": best}
    for augmented in (True, False):
        with tempfile.TemporaryDirectory() as folder:
            report = evaluate(train(task, folder, settings_for(task, augmented=augmented), seed), task)
        kind = "" if augmented else ", not augmented"
        row |= {f"reward{kind}": report.reward, f"risk{kind}": report.costs[limit.name].risk}
    return row


if __name__ == "__main__":
    for measure, cases in ((speeds, ["point-goal", "laikago"]), (gambles, [1, 2, 3])):
        # A process each, so that the peak memory is that case's own.
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            print(tabulate(pool.map(measure, cases), "keys", floatfmt=",.3f"), end="\n\n", flush=True)
