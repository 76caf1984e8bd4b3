"""How often the tests of a log's assumptions fire on sound logs and on broken ones, and how long they take."""

import sys
import time
from collections import Counter

import numpy as np
from families import FAMILIES, draw_log
from tabulate import tabulate

import tailwise as tw
from tailwise.tabular.assumptions import check_data

SEEDS = range(1000, 1000 + int(sys.argv[1]) if len(sys.argv) > 1 else 1050)
# In a broken log, this share of the outcomes that it affects is replaced by the pair's first outcome.
UPSET = 0.15
BROKEN = {
    "first steps": lambda place, step, taken: UPSET * (step < 3),
    "trend with step": lambda place, step, taken: UPSET * min(step / 15, 1),
    "repeated action": lambda place, step, taken: UPSET * (step > 0) * (taken[:, -1] == taken[:, step - 1]),
    "action two back": lambda place, step, taken: UPSET * (step > 1) * (taken[:, max(step - 2, 0)] == 0),
    "last fifth": lambda place, step, taken: UPSET * (place > 0.8),
    "slow drift": lambda place, step, taken: UPSET * place,
}


def verdict(data: tw.Dataset, rewards: tw.Rewards) -> str:
    checked = check_data(data, rewards)
    return "uncertified" if checked.uncertified else "by step" if checked.data.per_step else "passed"


def main() -> None:
    sound, broken, total = [], [], Counter()
    for name, family in FAMILIES.items():
        model, horizon, _ = family()
        rewards, row = tw.Rewards.from_model(model), [name]
        for episodes, steps in ((100, horizon), (3000, horizon), (5, 400)):
            for learning in (False, True):
                logs = (draw_log(model, steps, episodes, seed, learning=learning) for seed in SEEDS)
                verdicts = Counter(verdict(log, rewards) for log in logs)
                row.append(len(SEEDS) - verdicts["passed"])
                total += verdicts
        sound.append(row)
        logs = ([draw_log(model, horizon, 3000, seed, upset=upset) for seed in SEEDS[:10]] for upset in BROKEN.values())
        found = [Counter(verdict(log, rewards) for log in some) for some in logs]
        broken.append([name, *(f"{each['by step']} / {each['uncertified']}" for each in found)])
    titles = [f"{size}, {kind}" for size in ("100", "3,000", "5 long") for kind in ("fixed", "learning")]
    print(f"False alarms in {len(SEEDS)} sound logs, by episodes and policy. In all: {dict(total)}\n")
    print(tabulate(sound, ["problem", *titles], "github"))
    print(f"\nOf {len(SEEDS[:10])} broken logs of 3,000 episodes: counted by step / uncertified\n")
    print(tabulate(broken, ["problem", *BROKEN], "github"), end="\n\n")

    for name in ("wear", "random"):
        model, horizon, _ = FAMILIES[name]()
        data, began = draw_log(model, horizon, int(np.ceil(1e6 / horizon)), 0), time.process_time()
        verdict(data, tw.Rewards.from_model(model))
        print(f"A million rows of {name}: {time.process_time() - began:.2f} s")


if __name__ == "__main__":
    main()
