"""How wide the bounds from data are, how often they cover the truth, and what they cost.

    python benchmarks/certificates.py [widths] [proof] [coverage] [speed] [sepsis]

`sepsis` needs the package icu-sepsis. planners.py measures the policies chosen, and exploration.py measures --focus.
"""

import importlib.util
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from families import cash_out, draw_log, from_rows, wear
from tabulate import tabulate

import tailwise as tw

SEEDS = range(100, 120)
WEAR = wear()
# The crew mostly replaces from grade 6 on, and the rule always does.
WEAR_RULE = {grade: int(grade >= 6) for grade in range(9)}


def wear_log(rows: int, seed: int) -> tw.Dataset:
    _, state, replaces = WEAR.model.pair_keys.T
    chance = np.where(state >= 6, 0.8, 0.05)
    return draw_log(WEAR.model, 24, rows // 24, seed, weights=np.where(replaces, chance, 1 - chance))


def widths() -> None:
    table = []
    for rows in (12_000, 120_000, 1_200_000):
        logs = [wear_log(rows, seed) for seed in SEEDS[: 20 if rows < 10**6 else 5]]
        for possible in (None, WEAR.model):
            found = [np.ptp(tw.plan_from_data(log, WEAR.model, 0.1, possible=possible).certified) for log in logs]
            table.append((rows, possible is not None, np.median(found), min(found), max(found)))
    print(tabulate(table, ("wear: rows", "declared", "median width", "least", "greatest"), floatfmt=".1f", intfmt=","))


def proof() -> None:
    table = []
    for rows in (12_000, 24_000, 48_000, 72_000, 120_000):
        verdicts = []
        for log in (wear_log(rows, seed) for seed in SEEDS):
            plan = tw.plan_from_data(log, WEAR.model, 0.1, possible=WEAR.model, certify=False)
            rivals = WEAR_RULE, "logged"
            verdicts.append([tw.compare_on_data(plan, each, log, WEAR.model, possible=WEAR.model) for each in rivals])
        asked = [rows * rule.more_data for rule, _ in verdicts if rule.more_data]
        beaten = np.sum([[each.beaten for each in pair] for pair in verdicts], axis=0)
        table.append((rows, *beaten, round(np.median(asked), -3) if asked else None))
    titles = "wear: rows", f"rule beaten, of {len(SEEDS)}", "practice beaten", "median rows advised"
    print(tabulate(table, titles, intfmt=",", floatfmt=",.0f"))


def haste() -> tw.Model:
    """Haste (1) pays more than care (0), but once in 500 steps loses 200."""
    rows = [(0, 0, 0, 0.99, 1, 0), (0, 0, 1, 0.01, -3, 0), (0, 1, 0, 0.998, 1.25, 0), (0, 1, 1, 0.002, -200, 0)]
    return from_rows([*rows, (1, 0, 0, 1, 0, 0)])


def coverage(runs: int = 200) -> None:
    """The share of runs in which a plan's bounds, and a rule's, hold; and in which the plan's estimate was too good."""
    problems = {"haste": (haste(), 4, 200), "wear": (WEAR.model, 8, 300), "cash-out": (cash_out().model, 6, 100)}
    every = ["worst:5%", "mean", "blend:0.5,0.95", "var:0.95", "chance:0", "entropic:0.05", "evar:0.9", "wang:1"]
    table = []
    for name, (model, horizon, episodes) in problems.items():
        measures = every if name == "haste" else every[:1]
        best = tw.plan(model, horizon, objective=measures)
        # Each state's last action is its riskiest in two of the problems.
        rule = {model.states[state]: model.actions[action] for _, state, action in model.pair_keys}
        rule = WEAR_RULE if name == "wear" else rule
        truth, counts = tw.evaluate(rule, model, horizon=horizon), np.zeros((len(measures), 3))
        for seed in range(runs):
            log, possible = draw_log(model, horizon, episodes, seed), model if seed % 2 else None
            options = {"possible": possible, "tolerance": 0.02, "effort": 0.01}
            for at, plan in enumerate(tw.plan_from_data(log, model, objective=measures, **options)):
                (low, high), measure = plan.certified or (np.nan, np.nan), measures[at]
                try:
                    reached = tw.evaluate(plan.policy, model, other_rewards=True).value(measure)
                except tw.TailwiseError:  # it has no action in a state that the log never reached
                    reached = best[at].value
                found = tw.evaluate_on_data(rule, log, model, objective=measure, possible=possible, tolerance=0.02)
                least, most = found.certified or (np.nan, np.nan)
                counts[at] += (
                    low - 1e-9 <= min(reached, best[at].value) and max(reached, best[at].value) <= high + 1e-9,
                    least - 1e-9 <= truth.value(measure) <= most + 1e-9,
                    plan.objective.direction * (plan.value - reached) > 1e-6,
                )
        table += [(name, measure, *row) for measure, row in zip(measures, counts / runs, strict=True)]
    print(tabulate(table, ("problem", "measure", "plan covered", "rule covered", "estimate too good"), floatfmt=".3f"))


def speed() -> None:
    """A certified plan from a million rows, from reading the file on. Run it under each version to compare them."""
    log = wear_log(1_000_008, 0).log
    frame = pd.DataFrame(log.outcomes[log.outcome, :3], columns=["state", "action", "next_state"])
    frame.insert(0, "episode", np.arange(len(frame)) // 24)
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder) / "log.csv", index=False)
        for possible in (None, WEAR.model):
            spent = []
            for _ in range(4):
                began = time.process_time()
                tw.plan_from_data(tw.read_log(path), WEAR.model, 0.1, possible=possible)
                spent.append(time.process_time() - began)
            print(f"a million rows, outcomes {'not ' * (possible is None)}declared: {min(spent):.2f} CPU-seconds")


def sepsis() -> None:
    if importlib.util.find_spec("icu_sepsis") is None:
        print("icu-sepsis is not installed.")
        return
    import gymnasium

    env = gymnasium.make("icu_sepsis:Sepsis/ICU-Sepsis-v2")
    model = tw.from_gymnasium(env)
    log = draw_log(model, 100, 17_000, SEEDS[0], weights=env.unwrapped.expert_policy[*model.pair_keys[:, 1:].T])
    for keys in ({"next_state": [714], "terminal": [1]}, {"next_state": [714]}):
        survival = tw.Rewards.from_columns(keys, [1], default=0)
        found = tw.plan_from_data(log, survival, 1), tw.evaluate_on_data("logged", log, survival, 1)
        for name, (low, high) in zip(("plan", "clinicians"), (each.certified for each in found), strict=True):
            print(f"sepsis by {' and '.join(keys)}, {name}: survival between {low:.4f} and {high:.4f}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("widths", "proof", "coverage", "speed", "sepsis"):
        globals()[part]()
