"""The limit on the risk from all visited states: its estimates, its verdict, and learning under it."""

import dataclasses
import shutil

import numpy as np
import pytest
from test_baselines import TO_COME, EarlyFall
from test_deep_edges import learned
from test_trainer import RELEASED, SIZES

from tailwise import Limit, load_task, settings_for, train
from tailwise.deep.evaluation import evaluate
from tailwise.deep.task import Step, Task
from tailwise.errors import TailwiseError
from tailwise.risk import parse_measure
from tailwise.risk.estimation import pooled_risk_at_most

pytestmark = pytest.mark.filterwarnings("ignore:.*UNSAFE")


class Effort:
    """An action from −1 to 1 is an effort from 0 to 1, which is both the reward and the cost."""

    def __init__(self, count):
        self.times = np.zeros(count)

    def reset(self, rows, seeds):
        self.times[rows] = 0
        return self.times[rows, None]

    def step(self, actions):
        self.times += 1
        return Step(self.times[:, None].copy(), (actions[:, 0] + 1) / 2, (actions + 1) / 2, self.times < 0)


def effort(all_states):
    return Task(
        "effort", Effort, 1, 1, 12, (Limit("cost", "cvar:0.75", 1),), 0.5, most_step_cost=1, all_states=all_states
    )


@pytest.mark.parametrize(("all_states", "verdict"), [(False, "kept"), (True, "broken")])
def test_care_at_the_start_alone_keeps_only_the_stated_limit(all_states, verdict):
    report = evaluate(lambda observation: [1 if observation[0] >= 4 else -1], effort(all_states), 400)
    # The worst three of the twelve states have 8, 7 and 6 costly steps ahead.
    assert report.costs["cost"].visited_risk == pytest.approx(np.mean([2 - 2 * 0.5**left for left in (8, 7, 6)]))
    assert (report.verdict, report.feasible) == (verdict, not all_states)
    if all_states:
        check = report.judgement.checks[1]
        assert check.at_least <= report.costs["cost"].visited_risk <= check.at_most


def test_a_cap_on_an_episodes_total_is_not_taken_for_one_on_late_costs():
    task = dataclasses.replace(effort(True), most_costs={"cost": 0.01})
    stated, visited = evaluate(lambda _: [-1], task, 4).judgement.checks
    assert stated.at_most <= 0.01
    assert visited.at_most > 1


def test_what_cannot_be_judged_from_all_states_is_refused():
    class Short(Effort):
        def step(self, actions):
            return super().step(actions)._replace(terminated=self.times > 3)

    with pytest.raises(TailwiseError, match="ended after 4 steps"):
        evaluate(lambda _: [0], dataclasses.replace(effort(True), simulator=Short), 2)
    with pytest.raises(TailwiseError, match="give most_step_cost"):
        dataclasses.replace(effort(True), most_step_cost=None)


@pytest.mark.parametrize("gradient", ["score", "critic"])
def test_srcpo_takes_care_for_the_whole_episode(tmp_path, gradient):
    """A steady effort of ½ is just within the limit, and earns 6. Under the stated limit alone, 11 can be earned."""
    task, sizes = effort(True), {"environments": 20, "segment": 12, "width": 8, "critic_width": 16, "atoms": 4}
    sizes |= {"steps": 20_000, "critic_steps": 8, "critic_rate": 0.01, "replay": 4, "replayed": 2, "noise": (0.4, 0.1)}
    policy = train(task, tmp_path, settings_for(task, gradient=gradient, **sizes))
    report = evaluate(policy, task, 100)
    assert policy.verdict == "kept"
    assert report.costs["cost"].visited_risk <= 1
    assert report.reward > 4.2


def test_cppo_takes_care_for_the_whole_episode(tmp_path):
    task, sizes = effort(True), {"environments": 20, "segment": 12, "width": 8, "critic_width": 16, "atoms": 4}
    sizes |= {"steps": 30_000, "critic_steps": 8, "critic_rate": 0.01, "noise": (0.4, 0.1)}
    report = evaluate(train(task, tmp_path, settings_for(task, method="cppo", **sizes)), task, 100)
    assert report.costs["cost"].visited_risk <= 1
    assert report.reward > 4.2


@pytest.mark.parametrize(("name", "constraint"), [("srcpo", 1), ("cppo", 0)])
def test_the_estimate_counts_the_states_after_a_fall(name, constraint):
    task = Task(
        "early fall", EarlyFall, 2, 1, 20, (Limit("fall", "cvar:0.75", 0.1),), 1.0, most_step_cost=1, all_states=True
    )
    sizes = {"environments": 20, "segment": 20, "critic_steps": 12, "critic_rate": 0.01}
    method = learned(task, 24, method=name, **sizes | ({"smoothing": 0.8} if name == "srcpo" else {}))[0]
    assert float(method.aims.estimates[constraint]) == pytest.approx(TO_COME.sum() / 50, rel=0.15)


@pytest.mark.parametrize("measure", ["cvar:0.75", "wang:1", "var:0.9"])
@pytest.mark.parametrize("shared", [0.0, 0.9, 1.0])
def test_the_bound_holds_however_much_an_episodes_steps_depend_on_each_other(measure, shared):
    random, measure = np.random.default_rng(0), parse_measure(measure)

    def draw(episodes):
        return (
            np.where(
                random.random((episodes, 10)) < shared, random.random((episodes, 1)), random.random((episodes, 10))
            )
            ** 4
        )

    true = measure.upper_risk((np.arange(10_000) + 0.5) ** 4 / 1e16)
    bounds = np.array([pooled_risk_at_most(draw(200), measure, 1.0, 0.05, draw(20)) for _ in range(40)])
    assert np.sum(bounds < true) <= 4
    assert np.median(bounds) < 1.35 * true


def test_a_checkpoint_from_before_this_limit_carries_on_under_it(tmp_path):
    task = load_task("point-goal")
    sizes = SIZES | {"segment": 6, "replay": 2, "replayed": 2, "validations": 4, "validation_episodes": 4}
    shutil.copytree(RELEASED / "point-goal", tmp_path / "run")
    updates = []
    policy = train(task, tmp_path / "run", settings_for(task, **sizes), 1, watch=lambda it: updates.append(it.updates))
    assert updates == [6, 7, 8]
    assert [check["quantity"] for check in policy.validation["judgement"]["checks"]][1].endswith("from all states")


def test_lasting_multipliers_bind_within_a_short_run(tmp_path):
    task, sizes = effort(True), {"environments": 20, "segment": 12, "width": 8, "critic_width": 16, "atoms": 4}
    sizes |= {"steps": 20_000, "critic_steps": 8, "critic_rate": 0.01, "replay": 4, "replayed": 2, "noise": (0.4, 0.1)}
    assert train(task, tmp_path, settings_for(task, gradient="critic", multiplier_rate=0.08, **sizes)).verdict == "kept"
