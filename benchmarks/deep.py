"""Speed and memory of deep learning on one core, and SRCPO's distance from a known optimum.

Run: python benchmarks/deep.py [methods] [playing] [paper] [gamble] [cores]
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tabulate import tabulate
from timing import processor_seconds

from tailwise.deep.evaluation import evaluate
from tailwise.deep.film import film
from tailwise.deep.learner import Learner
from tailwise.deep.methods import METHODS
from tailwise.deep.parallel import simulator_on
from tailwise.deep.policy import DeepPolicy
from tailwise.deep.settings import settings_for
from tailwise.deep.states import torch_threads
from tailwise.deep.training import train
from tailwise.tabular.constrained import constrain
from tailwise.tasks.control import load_task, make_task
from tailwise.tasks.gamble import gamble_model

POLICIES = Path(__file__).parents[1] / "results" / "policies"
PAIR = ["point-goal", "laikago"]


def seconds_per_update(task, settings, skipped, timed):
    """CPU time, collection included."""
    with torch_threads(1):
        learner = Learner(task, settings, 0)
        learner.warm_up()
        for _ in range(skipped):
            learner.advance()
        return sum(seconds(learner.advance) for _ in range(timed)) / timed


def seconds(action):
    began = time.process_time()
    action()
    return time.process_time() - began


def playing(name):
    """The shipped policy, through the library and through the command line."""
    task, run = load_task(name), POLICIES / name
    policy, episodes = DeepPolicy.load(run), task.evaluation_batch
    evaluate(policy, task, 2)
    row = {"task": name, "episodes": episodes, "evaluate, s": seconds(lambda: evaluate(policy, task, episodes))}
    command = [Path(sys.executable).with_name("tailwise"), "evaluate", run, "--episodes", str(episodes)]
    row["as a command, s"] = processor_seconds(command, repeats=1)
    with tempfile.TemporaryDirectory() as folder:
        row["film, s"] = seconds(lambda: film(policy, task, Path(folder) / "film.gif"))
    return row


def methods(name):
    """Steps per second of each method's default preset."""
    task, row = load_task(name), {"task": name}
    for method in METHODS:
        settings = settings_for(task, method=method)
        # After three updates, a replay holds all the batches that an update draws.
        row[method] = round(settings.batch / seconds_per_update(task, settings, 3, -(-10_000 // settings.batch) + 1))
    return row


def speeds(name):
    task = load_task(name)
    default = settings_for(task)
    seconds_per_update(task, default, 0, default.replay if default.gradient == "critic" else 2)
    row = {"task": name, "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}
    # The replay must first hold the ten segments of a full batch.
    paper = settings_for(task, "paper", width=128, critic_width=128)
    row["paper's update at width 128, s"] = seconds_per_update(task, paper, paper.replayed - 1, 1)
    return row


def cores(name):
    """How many times as fast an update is on two cores.

    Wall time needs two idle cores. The trainer's own CPU time, beside which its worker runs, does not.
    """
    task, spent = make_task(name, [("cost", "cvar:0.75", 25)] * name.startswith("gym:")), []
    settings = settings_for(task, repeats=None)
    for count in (1, 2):
        with simulator_on(count, task, settings.environments) as simulator, torch_threads(1):
            learner = Learner(task, settings, 0, simulator)
            learner.warm_up()
            learner.advance()
            began = time.perf_counter()
            spent.append((sum(seconds(learner.advance) for _ in range(15)), time.perf_counter() - began))
    return {
        "task": name,
        "by the trainer's CPU time": spent[0][0] / spent[1][0],
        "by wall time": spent[0][1] / spent[1][1],
    }


def gambles(seed):
    task = load_task("gamble")
    (limit,) = task.limits
    best = constrain(gamble_model(), task.episode_length, (limit.signal, limit.measure, limit.bound)).reward
    row = {"gamble, seed": seed, "optimum": best}
    for augmented in (True, False):
        with tempfile.TemporaryDirectory() as folder:
            report = evaluate(train(task, folder, settings_for(task, augmented=augmented), seed), task)
        kind = "" if augmented else ", not augmented"
        row |= {f"reward{kind}": report.reward, f"risk{kind}": report.costs[limit.signal].risk}
    return row


if __name__ == "__main__":
    parts = {
        "methods": (methods, PAIR),
        "playing": (playing, PAIR),
        "paper": (speeds, PAIR),
        "gamble": (gambles, [1, 2, 3]),
        "cores": (cores, ["laikago", "gym:outside_envs:HopperSpeed-v0"]),
    }
    for measure, cases in map(parts.__getitem__, sys.argv[1:] or parts):
        # A process each, so that the peak memory is that case's own.
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            print(tabulate(pool.map(measure, cases), "keys", floatfmt=",.3f"), end="\n\n", flush=True)
