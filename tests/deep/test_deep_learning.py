"""Whole runs: that they learn, repeat, resume, and fail safely."""

import dataclasses
import json
import os
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from tailwise.deep import trust_region
from tailwise.deep.critics import Critics
from tailwise.deep.evaluation import evaluate
from tailwise.deep.learner import Learner
from tailwise.deep.methods.srcpo import Srcpo
from tailwise.deep.policy import DeepPolicy, UnsafePolicyWarning
from tailwise.deep.rollout import Collector
from tailwise.deep.settings import settings_for
from tailwise.deep.task import Step, Task
from tailwise.deep.training import train
from tailwise.errors import TailwiseError
from tailwise.risk import CVaR, Limit
from tailwise.tabular.constrained import constrain
from tailwise.tasks.control import load_task
from tailwise.tasks.gamble import Gambles, gamble_model


def optimum(spectrum, bound):
    return constrain(gamble_model(), 5, ("cost", spectrum, bound)).reward


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


def stop_after(updates):
    def watch(learner):
        if learner.updates == updates:
            raise KeyboardInterrupt

    return watch


def test_ends_feasible_and_within_five_percent_of_the_exact_optimum(gamble, tmp_path):
    policy = train(gamble, tmp_path, settings_for(gamble, steps=500_000), seed=1)
    report = evaluate(policy, gamble)
    assert policy.safe
    assert report.feasible
    assert report.reward >= 0.95 * optimum("cvar:0.75", 1.6)
    assert optimum("mean", 1.6) == pytest.approx(5)


@pytest.mark.parametrize(
    ("spectrum", "bound", "changes"),
    [("wang:1.0", 1.5, {}), ("mean", 0.6, {}), ("cvar:0.75", 1.6, {"gradient": "critic", "replayed": 2, "replay": 4})],
)
def test_other_spectra_and_the_critic_gradient_learn_too(gamble, tmp_path, spectrum, bound, changes):
    task = dataclasses.replace(gamble, limits=(Limit("cost", spectrum, bound),))
    settings = settings_for(task, steps=400_000, segment=5, validation_episodes=5000, validations=6, **changes)
    policy = train(task, tmp_path, settings)
    report = evaluate(policy, task, 20_000)
    assert policy.safe
    assert report.feasible
    assert report.reward >= 0.85 * optimum(spectrum, bound)


def test_a_rate_limit_binds_where_the_risk_does_not(gamble, tmp_path):
    task = dataclasses.replace(gamble, limits=(Limit("cost", "cvar:0.75", 50.0, rate=0.06),))
    settings = settings_for(task, steps=200_000, segment=5, rate_aim=0.9, validation_episodes=5000)
    report = evaluate(train(task, tmp_path, settings), task, 20_000)
    assert report.feasible
    assert 0.8 < report.reward <= 1.0  # a rate of 0.06 pays for one gamble in five rounds


def untrained(task, settings):
    return Srcpo(task, settings, np.random.default_rng(0)), Learner(task, settings, 0).snapshot()


def test_evaluation_matches_the_binomial_law(gamble, brief):
    # An untrained policy gambles half of the time.
    report = evaluate(untrained(gamble, brief())[1], gamble, 20_500)
    cost, totals = report.costs["cost"], np.arange(6)
    visited = np.mean([binom.pmf(totals, left, 0.15) for left in range(1, 6)], axis=0)
    assert report.episodes == 20_500
    assert report.reward == pytest.approx(2.5, abs=0.03)
    assert cost.risk_interval[0] < CVaR(0.75).upper_risk(totals, binom.pmf(totals, 5, 0.15)) < cost.risk_interval[1]
    assert cost.rate == pytest.approx(0.15, abs=0.005)
    assert cost.visited_risk == pytest.approx(CVaR(0.75).upper_risk(totals, visited), abs=0.03)
    assert not report.feasible


class LateFall:
    """Costs 1 on every step from the 345th, and says so if `freezes`."""

    def __init__(self, count, freezes=False):
        self.ages, self.freezes = np.zeros(count), freezes

    def reset(self, rows, seeds):
        self.ages[rows] = 0
        return np.zeros((len(rows), 1))

    def step(self, actions):
        self.ages += 1
        fallen = self.ages > 345
        return Step(
            self.ages[:, None] / 500, -1.0 - fallen, 1.0 * fallen[:, None], self.ages < 0, fallen & self.freezes
        )


LATE_FALL = Task("late fall", LateFall, 1, 1, 500, (Limit("fall", "cvar:0.75", 2.5, 0.025),))


def test_a_late_fall_keeps_the_risk_but_not_the_limits(brief, tmp_path):
    policy = train(LATE_FALL, tmp_path, brief(LATE_FALL))
    report = evaluate(policy, LATE_FALL, 3)
    assert report.costs["fall"].risk == pytest.approx((0.99**345 - 0.99**500) / 0.01)
    assert report.costs["fall"].risk < 2.5
    assert report.costs["fall"].rate == pytest.approx(0.31)
    assert not report.feasible
    assert (policy.safe, policy.steps) == (False, 960)
    with pytest.warns(UnsafePolicyWarning):
        DeepPolicy.load(tmp_path)


@pytest.mark.parametrize(("freezes", "repeat"), [(False, 1), (False, 4), (True, 1), (True, 4)])
def test_holding_actions_and_skipping_frozen_steps_change_no_sum(brief, freezes, repeat):
    method, _ = untrained(LATE_FALL, brief(LATE_FALL, repeat=repeat))
    collector = Collector(LATE_FALL, LateFall(4, freezes), method.actor, method.draw_beta, np.random.default_rng(0))
    collector.warm_up()
    batch, episodes = collector.collect(500 // repeat)
    assert len(episodes.rewards) >= 4
    np.testing.assert_allclose(episodes.rewards, -655)
    np.testing.assert_allclose(episodes.discounted_costs, (0.99**345 - 0.99**500) / 0.01)
    np.testing.assert_allclose(episodes.cost_sums[:, 0] / episodes.lengths, 0.31)
    # What follows a cut is the episode's own next state, not the next episode's first.
    assert (batch.after_cuts[:, 0] > batch.inputs[batch.cuts, 0]).all()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("gamble", {"gradient": "critic", "noise": None, "replay": 3, "replayed": 2, "ensemble": 2}),
        ("point-goal", {"repeat": 5, "steps": 4800}),
        ("laikago", {"environments": 2, "steps": 480, "validation_episodes": 2}),
    ],
)
def test_a_resumed_run_ends_with_the_same_bytes(brief, tmp_path, name, changes):
    task = load_task(name)
    settings = brief(task, **changes)
    train(task, tmp_path / "whole", settings, seed=3)
    for updates in (3, 7):
        with pytest.raises(KeyboardInterrupt):
            train(task, tmp_path / "broken", settings, seed=3, watch=stop_after(updates), checkpoint_seconds=0)
    train(task, tmp_path / "broken", settings, seed=3)
    assert files(tmp_path / "broken") == files(tmp_path / "whole")


def test_resumes_after_kill_9_and_other_seeds_differ(gamble, brief, tmp_path):
    settings = brief(steps=12_000)
    script = (
        "import json, sys; from tailwise.deep import settings, training; from tailwise.tasks.gamble import GAMBLE;"
        "training.train(GAMBLE, sys.argv[1], settings.settings_for(GAMBLE, **json.loads(sys.argv[2])), "
        "checkpoint_seconds=0)"
    )
    arguments = [sys.executable, "-c", script, tmp_path / "killed", json.dumps(settings.model_dump())]
    with subprocess.Popen(arguments, env=os.environ | {"OMP_NUM_THREADS": "2"}) as child:
        while child.poll() is None and not (tmp_path / "killed" / "curve.csv").exists():
            time.sleep(0.01)
        child.kill()
    assert child.returncode == -9
    seen = []
    train(gamble, tmp_path / "killed", settings, watch=lambda learner: seen.append(learner.updates))
    assert seen[0] > 1
    whole, other = (train(gamble, tmp_path / str(seed), settings, seed) for seed in (0, 1))
    assert files(tmp_path / "killed") == files(tmp_path / "0")
    assert not np.array_equal(whole.weights["network.weights.2"], other.weights["network.weights.2"])


def test_hands_over_the_best_policy_that_passed(gamble, tmp_path):
    # With samples all of one size, a validation's margin is that of its own interval.
    settings = settings_for(gamble, steps=160_000, validations=8, validation_episodes=2000, confirmation=1)
    policy = train(gamble, tmp_path, settings)
    rows = pd.read_csv(tmp_path / "validation.csv")
    assert rows["passed"].tolist() == (rows["cost_risk_high"] <= 1.6).tolist()
    assert 0 < rows["passed"].sum() < len(rows)
    assert policy.steps == rows["steps"][rows["reward"].where(rows["passed"] & rows["confirming"] == 1).idxmax()]
    assert evaluate(DeepPolicy.load(tmp_path), gamble, 50) == evaluate(policy, gamble, 50)


@pytest.mark.parametrize("fault", ["reward", "critic"])
def test_a_nan_stops_the_run_and_spares_the_checkpoint(gamble, brief, tmp_path, monkeypatch, fault):
    step, fit = Gambles.step, Critics.fit

    def poison(learner):
        if learner.updates == 3 and fault == "reward":
            monkeypatch.setattr(Gambles, "step", lambda *given: step(*given)._replace(rewards=np.full(4, np.nan)))
        elif learner.updates == 3:
            monkeypatch.setattr(Critics, "fit", lambda self, x, y, *rest: fit(self, x, y * np.nan, *rest))

    with pytest.raises(TailwiseError, match=r"NaN|not finite"):
        train(gamble, tmp_path / "hit", brief(), watch=poison, checkpoint_seconds=0)
    monkeypatch.undo()
    for name in ("hit", "clean"):
        train(gamble, tmp_path / name, brief())
    assert files(tmp_path / "hit") == files(tmp_path / "clean")


def test_failed_solver_steps_are_reported_and_then_fatal(gamble, brief, tmp_path, monkeypatch):
    def fail(*_):
        raise RuntimeError("too many iterations")

    monkeypatch.setattr(trust_region, "nnls", fail)
    with pytest.warns(RuntimeWarning, match="skipped"), pytest.raises(TailwiseError, match="in a row failed"):
        train(gamble, tmp_path, brief(), checkpoint_seconds=0)
    assert pd.read_csv(tmp_path / "curve.csv")["skipped_steps"].tolist() == [1, 2, 3, 4]


def test_an_agent_checks_what_it_is_given(gamble, brief):
    agent = untrained(gamble, brief())[1].agent()
    with pytest.raises(TailwiseError, match="1 finite numbers"):
        agent.act([0.0, 1.0])
    assert agent.act([0.0]).shape == (1,)
    with pytest.raises(TailwiseError, match="observe"):
        agent.act([1.0])
