"""The studies' reports, checked against answers found without the pipeline."""

import random

import pandas as pd
import pytest

from tailwise.pipeline.store import slug
from tailwise.tabular.policy import Policy

ODD_NAME = "../a b; $(touch x) {y} 'z' $\\frac$"
COIN = '''\
import gymnasium

class Coin(gymnasium.Env):
    """Action 1 leads from state 0 to state 1 with probability `bias`, and action 0 never does."""
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, bias):
        self.bias = bias

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return int(action == 1 and self.np_random.random() < self.bias), 0.0, True, False, {}

gymnasium.register("Coin-v0", Coin)
'''
FILES = {
    "coin.py": COIN,
    "heads.csv": "next_state,reward\n0,0\n1,1\n",
    "pay.csv": "next_state;reward\nNA;0\n007;2,5\n",
    "two starts.csv": "state,action,next_state,probability,reward\nNA,a,NA,1,0\n007,a,007,1,4\n",
    **{
        name: "episode,state,action,next_state,terminal\n"
        + "".join(f"{n},007,go,{'007' if n % 4 else 'NA'},1\n" for n in episodes)
        for name, episodes in (("monday.csv", range(24)), ("tuesday.csv", range(24, 40)))
    },
}
PARAMS = f"""\
problems:
  {ODD_NAME}:
    problem: two starts.csv
    start: {{NA: 0.5, 007: 0.5}}
    horizon: 2
    discount: 0.5
    per_start: true
    taus: 0.5
  coin:
    problem: gym:coin:Coin-v0
    env_args: {{bias: 0.8}}
    horizon: 1
    rewards: heads.csv
    taus: 0.5
    explore: {{stop: certified, epsilon: 0.3}}
  logged:
    logs: [monday.csv, tuesday.csv]
    start: 007
    horizon: 1
    rewards: pay.csv
    taus: 0.5
"""
PAPER = """\
reward_free:
  experiment:
    problem: grid:1
    horizon: 20
    rewards: {second: "grid:2"}
    taus: 0.05
    smooth: false
    explore: {transitions: [3e4, 1e8], seeds: 2}
  tau: 0.05
  epsilon: 0.1
  explorers: {names: uniform, transitions: [1e3, 1e4], seeds: 2}
  certificates: {transitions: [1e5, 1e8], taus: 1}
  stopping: {epsilons: [40, 80], taus: [0.5, 1]}
  discretisation: {etas: [0.07, 0.3]}
"""


def plans(project, name):
    (row,) = pd.read_csv(project / "results/problems" / slug(name) / "plans.csv").itertuples()
    return row


def test_users_problems(new_project):
    project = new_project(PARAMS)
    for name, text in FILES.items():
        (project / name).write_text(text)
    project.run()

    assert plans(project, ODD_NAME).cvar == 0.5 * 0 + 0.5 * (4 + 0.5 * 4)
    assert (project / "figures/problems" / slug(ODD_NAME) / "reward/trade-off.pdf").exists()
    assert not list(project.folder.parent.rglob("x"))

    coin = plans(project, "coin")
    assert coin.certified_lower <= (0.5 - 0.2) / 0.5 <= coin.certified_upper <= coin.certified_lower + 0.3
    assert Policy.load(project / "results/problems/coin/reward/policy-tau-0.5.npz").agent().act(0) == 1

    logged = plans(project, "logged")
    assert (logged.transitions, logged.estimate) == (40, 0.5 * 2.5)
    assert logged.certified_lower < logged.estimate < logged.certified_upper
    (table,) = (project / "data/problems/transitions").glob("logged-*/datasets/*.csv")
    assert sorted(table.read_text().splitlines()[1:]) == ["007,go,007,1,30,0.75", "007,go,NA,1,10,0.25"]

    before = project.jobs()
    project.edit("coin.py", "< self.bias", "> self.bias")
    project.edit("tuesday.csv", "NA", "007")
    changed = {tuple(job.split("-")[0].split("/")[2:]) for job in project.jobs() - before}
    later = {(rule, name) for rule in ("transitions", "plan", "evaluate", "plot") for name in ("coin", "logged")}
    assert changed == later | {("explore_certified", "coin"), ("tables", "all")}

    (project / "params.yaml").write_text("problems:\n")
    assert project.run("dvc") == []
    assert {name.rsplit("/")[-1] for name in project.contents()} == {"params.json", "metrics.json"}


def test_the_papers_study(new_project):
    project = new_project(PAPER, "--papers")
    project.run()

    def table(name):
        return pd.read_csv(project / f"results/reward_free/{name}.csv")

    scarce, ample = table("table2").itertuples()
    assert scarce.optimum == pytest.approx(11.503248, abs=1e-6)
    assert (scarce.transitions, scarce.published_on_p) == (30_000, 1.852)
    assert ample.within_epsilon and not scarce.within_epsilon
    for row in (scarce, ample, *table("certificates").itertuples()):
        assert row.certified_lower <= row.true_cvar <= row.optimum <= row.certified_upper
    for row in table("discretisation").itertuples():
        assert row.cvar <= row.optimum <= row.upper <= row.cvar + 20 * row.eta
    stopping = table("stopping").set_index(["epsilon", "tau"])["episodes"]
    assert stopping[40, 0.5] > stopping[40, 1] == stopping[80, 0.5] >= stopping[80, 1]
    assert len(table("explorers")) == 4
    names = ["certificates", "discretisation", "explorers", "figure2", "larger-taus", "returns-second", "stopping"]
    assert sorted(project.contents("figures")) == [
        f"figures/reward_free/{n}.{k}" for n in names for k in ("pdf", "png")
    ]


# One step: "safe" costs 2, and "risky" costs 0, or 10 one time in ten. It pays 1 more, and may end in "broken".
GAMBLE = """\
state,action,next_state,probability,reward,cost_damage,period
start,safe,fine,1,1,2,a
start,risky,fine,0.9,2,0,b
start,risky,broken,0.1,2,10,c
fine,rest,fine,1,0,0,d
broken,rest,broken,1,0,0,e
"""
SHOP = """\
import subprocess, tailwise

def problem(stay):
    pay = float(subprocess.check_output(["cat", "pay" + ".txt"]))
    return tailwise.from_function(lambda _: [("on", stay, "open", pay), ("on", 1 - stay, "shut", 0, True)], "open")
"""
OPTIONS = """\
problems:
  cost:
    problem: gamble.csv
    ignore: period
    horizon: 1
    minimise: Damage
    final: repair.csv
    tau: 0.5
    objective: "chance:5"
    against: rule.csv
    frontier: true
    policy_table: true
  shop: {problem: "py:shop:problem", env_args: {stay: 0.5}, horizon: inf, objectives: mean}
  logged:
    logs: log.csv
    rewards: pay.csv
    possible: gamble.csv
    ignore: period
    other_rewards: true
    return_range: [0, 2]
    horizon: 1
    objectives: mean
    against: logged
constraints:
  problems:
    chance: &limited {problem: gamble.csv, ignore: period, horizon: 1, limits: "damage chance:5 0.05"}
    explored: {<<: *limited, explore: {transitions: 1e5}}
"""


def test_the_command_lines_options_work_in_the_parameters(new_project):
    project = new_project(OPTIONS)
    steps = ["safe,fine"] * 500 + ["risky,fine"] * 450 + ["risky,broken"] * 50
    random.Random(0).shuffle(steps)
    files = {
        "gamble.csv": GAMBLE,
        "repair.csv": "state,payoff\nbroken,5\n",
        "rule.csv": "state,action\nstart,risky\n",
        "pay.csv": "action,reward\nsafe,1\nrisky,2\n",
        "log.csv": "episode,state,action,next_state,reward\n"
        + "".join(f"{n},start,{s},9\n" for n, s in enumerate(steps)),
        "shop.py": SHOP,
        "pay.txt": "3",
    }
    for name, text in files.items():
        (project / name).write_text(text)
    project.run()

    def table(name):
        return pd.read_csv(project / "results" / name)

    tail, chance = table("problems/cost/plans.csv").itertuples()
    assert (tail.objective, tail.value, tail.against_value, tail.against_mean) == ("worst:50%", 2, 15 * 0.1 / 0.5, 1.5)
    assert (chance.value, chance.against_value) == (0, 0.1)
    assert list(table("problems/cost/reward/policy-tau-0.5.csv")["action"]) == ["safe"]
    assert table("problems/cost/reward/frontier.csv")[["cvar", "mean"]].values[[0, -1]].tolist() == [[2, 2], [3, 1.5]]
    assert (project / "figures/problems/cost/reward/against-chance-5.png").exists()

    assert plans(project, "shop").value == pytest.approx(3, rel=2e-3)
    logged = plans(project, "logged")
    assert (logged.estimate, logged.against_estimate, logged.beaten) == (2, 1.5, 1)
    assert logged.against_lower < 1.5 < logged.against_upper < logged.certified_lower

    # The limit allows "risky" half of the time.
    assert table("constraints/chance/plans.csv")["reward"][0] == pytest.approx(1.5)
    (explored,) = table("constraints/explored/plans.csv").itertuples()
    assert explored.estimated_risk < explored.certified_risk <= 0.05 and 1.4 < explored.estimate < 1.5

    before = project.jobs()
    (project / "pay.txt").write_text("7")
    assert {job.split("/")[3].split("-")[0] for job in project.jobs() - before} == {"shop", "all"}
