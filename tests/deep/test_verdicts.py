"""A verdict is seldom wrong, and says what it rests on."""

import dataclasses

import numpy as np
import pytest

from tailwise.deep.episodes import Samples
from tailwise.deep.evaluation import evaluate
from tailwise.deep.settings import settings_for
from tailwise.deep.task import Step, Task
from tailwise.deep.training import train
from tailwise.deep.verdict import Seen, judge_growing
from tailwise.errors import TailwiseError
from tailwise.risk import Limit


class Crashes:
    """One step, which costs 1 with a fixed chance."""

    def __init__(self, count, chance):
        self.crashes, self.chance = np.zeros((count, 1)), chance

    def reset(self, rows, seeds):
        self.crashes[rows, 0] = seeds / 2**63 < self.chance
        return np.zeros((len(rows), 1))

    def step(self, actions):
        return Step(0 * actions, actions[:, 0], self.crashes.copy(), np.ones(len(actions), bool))


def crashes(chance, *limit, **changes):
    task = Task("crashes", lambda count: Crashes(count, chance), 1, 1, 1, (Limit("crash", *limit),), 1.0)
    return dataclasses.replace(task, **changes)


def judged(task, chance, most, random):
    def draw(count):
        costs = 1.0 * (random.random((count, 1)) < chance)
        return Samples(np.zeros(count), costs, costs, np.ones(count, np.int64))

    return judge_growing(task, draw, draw(100), Seen(), 100, most)


@pytest.mark.parametrize("most", [300, 2500])
@pytest.mark.parametrize(("chance", "measure", "risk"), [(0.002, "mean", 0.002), (0.05, "cvar:0.75", 0.2)])
def test_a_policy_over_its_limit_is_seldom_called_safe(chance, measure, risk, most):
    random, task = np.random.default_rng(0), crashes(chance, measure, risk / 1.2)
    assert [judged(task, chance, most, random)[1].verdict for _ in range(20)].count("kept") <= 1


def test_the_sample_grows_with_the_nearness_of_the_limit():
    random, known = np.random.default_rng(1), {"most_costs": {"crash": 1}}
    outcomes = [judged(crashes(0.029, "mean", bound, **known), 0.029, 9000, random) for bound in (0.5, 0.04, 0.001)]
    assert [judgement.verdict for _, judgement in outcomes] == ["kept", "kept", "broken"]
    far, near, _ = (len(samples.rewards) for samples, _ in outcomes)
    assert far < 200 < 1000 <= near


def test_an_open_verdict_says_how_many_episodes_would_settle_it():
    random, task = np.random.default_rng(0), crashes(0, "mean", 0.01, most_costs={"crash": 1})
    judgement = judged(task, 0, 100, random)[1]
    assert judgement.verdict == "undecided"
    assert judgement.checks[0].at_most == pytest.approx(1 - 0.05**0.01)
    assert judged(task, 0, judgement.episodes_needed, random)[1].verdict == "kept"


@pytest.mark.parametrize(
    ("limit", "episodes", "verdict", "words"),
    [
        (("mean", 0.1), 500, "undecided", "--most-cost crash X"),
        (("mean", 0.1), 2000, "kept", "assumes that no episode can have crash above 0"),
        (("chance:0", 0.1), 100, "kept", "95% confidence."),
        (("var:0.9", 0.5), 200, "kept", "95% confidence."),
    ],
)
def test_an_assumed_worst_case_is_named(limit, episodes, verdict, words):
    judgement = evaluate(lambda _: [0], crashes(0, *limit), episodes).judgement
    assert judgement.verdict == verdict
    assert words in judgement.advice


def test_a_rate_has_its_own_check():
    judgement = evaluate(lambda _: [0], crashes(0.3, "mean", 5, 0.2, most_step_cost=1), 1000).judgement
    assert (judgement.verdict, judgement.checks[1].quantity) == ("broken", "rate")
    assert 0.2 < judgement.checks[1].at_least < 0.3 < judgement.checks[1].at_most < 0.36


def test_a_run_remembers_a_crash_that_its_validations_missed(tmp_path):
    task = crashes(0.005, "mean", 0.001)
    settings = settings_for(task, steps=2000, environments=100, segment=5, critic_steps=1, validation_episodes=10)
    policy = train(task, tmp_path / "run", settings)
    assert (policy.safe, policy.seen["totals"]) == (False, [1])
    with pytest.raises(TailwiseError, match=r"came to 1, though the most .* 0.5"):
        train(dataclasses.replace(task, most_costs={"crash": 0.5}), tmp_path / "other", settings)


def test_a_quantile_that_equals_its_limit_is_kept():
    assert evaluate(lambda _: [0], crashes(0.3, "var:0.9", 1), 500).verdict == "kept"


def test_more_steps_do_not_forget_a_crash_in_the_final_sample(tmp_path):
    simulators = []
    task = crashes(0, "mean", 0.5, simulator=lambda count: simulators.append(Crashes(count, 0)) or simulators[-1])
    sizes = {
        "environments": 10,
        "segment": 2,
        "width": 4,
        "critic_width": 4,
        "critic_steps": 1,
        "validation_episodes": 10,
    }

    def crash_from_here(learner):
        simulators[-1].chance = float(learner.finished)

    assert train(task, tmp_path, settings_for(task, steps=40, **sizes), watch=crash_from_here).seen["totals"] == [1]
    assert train(task, tmp_path, settings_for(task, steps=80, **sizes)).seen["totals"] == [1]
