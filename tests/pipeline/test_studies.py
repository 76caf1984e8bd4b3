"""The studies' reports, checked against answers found without the pipeline."""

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
    "monday.csv": "episode,state,action,next_state,terminal\n" + "".join(f"{n},007,go,007,1\n" for n in range(30)),
    "tuesday.csv": "episode,state,action,next_state,terminal\n" + "".join(f"{n},007,go,NA,1\n" for n in range(10)),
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
