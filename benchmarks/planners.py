"""The true value lost by raw, smoothed and cautious planning on scarce data, over unlike families of problems.

A loss is a share of the distance from the optimum down to the policy that acts at random. With the package
icu-sepsis installed, the clinicians' logs are planned on too.
"""

import importlib.util
import sys

import numpy as np
from families import FAMILIES, draw_log
from tabulate import tabulate

import tailwise as tw

PLANNERS = ("raw", "smoothed", "cautious")
SEEDS = range(100, 120)
VISITS = (10, 100)


def reward_table(model: tw.Model) -> tw.Rewards:
    """Keyed by next state alone where that is enough, so that it says nothing of which transitions are possible."""
    pay = np.zeros(len(model.states))
    pay[model.next_state] = model.reward
    if np.array_equal(pay[model.next_state], model.reward):
        return tw.Rewards.from_columns({"next_state": model.states}, pay)
    return tw.Rewards.from_model(model)


def outcomes(model: tw.Model, tau: float, datasets: list[tw.Dataset], planner: str) -> np.ndarray:
    """The true values of the plans, and their estimates."""
    plans = [tw.plan_from_data(data, reward_table(model), tau, planner=planner, certify=False) for data in datasets]
    return np.array([(tw.evaluate(plan.policy, model, other_rewards=True).cvar(tau), plan.value) for plan in plans]).T


def families() -> None:
    rows = []
    for name, family in FAMILIES.items():
        model, horizon, tau = family()
        best, pairs = tw.plan(model, horizon, tau).value, model.pair_keys
        offers = np.diff(model.state_offsets)
        at_random = {state: {} for state, count in zip(model.states, offers, strict=True) if count}
        for _, state, action in pairs:
            at_random[model.states[state]][model.actions[action]] = 1 / offers[state]
        scale = best - tw.evaluate(at_random, model, horizon=horizon).cvar(tau)
        # A logged practice keeps to its habit four times in five. A good habit is best for the mean, and a poor one
        # is drawn at random in three states of five.
        random, good = np.random.default_rng(1), tw.plan(model, horizon, 1).policy.table.greedy[0]
        drawn = model.pair_action[
            np.minimum(model.state_offsets[:-1] + random.random(len(offers)) * offers, len(pairs) - 1).astype(int)
        ]
        habits = {"good log": good, "poor log": np.where(random.random(len(good)) < 0.6, drawn, good)}
        for visits in VISITS:
            sources = {"explored": [tw.explore(model, horizon, visits * len(pairs), seed=seed) for seed in SEEDS[:8]]}
            for source, habit in habits.items():
                weights = 0.8 * (habit[pairs[:, 1]] == pairs[:, 2]) + 0.2 / offers[pairs[:, 1]]
                episodes = sources["explored"][0].episodes
                sources[source] = [draw_log(model, horizon, episodes, seed, weights=weights) for seed in SEEDS[:8]]
            for source, datasets in sources.items():
                losses = [(best - outcomes(model, tau, datasets, planner)[0].mean()) / scale for planner in PLANNERS]
                rows.append([name, source, visits, *losses])
    losses = np.array([row[3:] for row in rows])
    excess = losses - losses.min(axis=1, keepdims=True)
    rows += [["mean", source, "", *losses[at::3].mean(axis=0)] for at, source in enumerate(sources)]
    rows += [["worst", "", "", *losses.max(axis=0)]]
    rows += [["worst beyond the best planner's", "", "", *excess.max(axis=0)]]
    print(tabulate(rows, ["problem", "data", "visits a pair", *PLANNERS], "github", floatfmt=".3f"), end="\n\n")


def targets() -> None:
    for name, transitions in (("cash-out", 1000), ("grid", 30_000)):
        model, horizon, tau = FAMILIES[name]()
        datasets = [tw.explore(model, horizon, transitions, seed=seed) for seed in SEEDS]
        for planner in PLANNERS:
            lost = tw.plan(model, horizon, tau).value - outcomes(model, tau, datasets, planner)[0]
            print(f"{name}, {transitions:,} transitions, {planner}: loses {lost.mean():.3f}; over 1 in {sum(lost > 1)}")


def sepsis() -> None:
    if importlib.util.find_spec("icu_sepsis") is None:
        print("icu-sepsis is not installed.")
        return
    import gymnasium

    env = gymnasium.make("icu_sepsis:Sepsis/ICU-Sepsis-v2")
    model, clinicians = tw.from_gymnasium(env), env.unwrapped.expert_policy
    rule = {state: dict(enumerate(row)) for state, row in enumerate(clinicians) if row.sum()}
    practice = tw.evaluate(rule, model, horizon=100).mean
    weights = clinicians[model.pair_keys[:, 1], model.pair_keys[:, 2]]
    logs = [draw_log(model, 100, 17_000, seed, weights=weights) for seed in SEEDS]
    for planner in ("smoothed", "raw"):
        true, estimate = outcomes(model, 1, logs, planner)
        print(
            f"sepsis, {planner}: survival {true.mean():.3f}, no worse than the clinicians' {practice:.3f} in "
            f"{sum(true >= practice)} of {len(logs)}; estimate off by at most {np.abs(estimate - true).max():.3f}"
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("families", "targets", "sepsis"):
        {"families": families, "targets": targets, "sepsis": sepsis}[part]()
