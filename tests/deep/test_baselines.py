"""The five baselines: their risk estimates by hand, and that they learn, repeat and resume."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from test_deep_learning import files, stop_after

from tailwise.deep.distributions import Gaussian
from tailwise.deep.evaluation import evaluate
from tailwise.deep.methods import METHODS, load_method
from tailwise.deep.methods.sdac import sdac_step
from tailwise.deep.methods.sdpo import barrier_loss
from tailwise.deep.policy import DeepPolicy
from tailwise.deep.replay import Transitions
from tailwise.deep.rollout import Batch, Collector
from tailwise.deep.settings import settings_for
from tailwise.deep.task import Step, Task
from tailwise.deep.training import train
from tailwise.deep.trust_region import Region
from tailwise.deep.values import Reading
from tailwise.errors import TailwiseError
from tailwise.risk import Limit
from tailwise.tasks.control import TASKS, load_task
from tailwise.tasks.gamble import Gambles

BASELINES = [name for name in METHODS if name != "srcpo"]
# Two states, with atoms in no order. Their worst quarters are 4 and 12; pooled, the worst quarter averages 9.
ATOMS = np.array([[[4, 0, 2, 2], [0, 12, 6, 6]]], np.float32)


def method_on(task, name, **changes):
    return load_method(name)(task, settings_for(task, method=name, **changes), np.random.default_rng(0))


@pytest.mark.parametrize("name", ["wcsac", "sdpo"])
@pytest.mark.parametrize(
    ("spectrum", "risk"), [("cvar:0.75", 8), ("cvar:0.6", (4 * 5 + 2 * 3 + 12 * 5 + 6 * 3) / 16), ("mean", 4)]
)
def test_per_state_risks_are_averaged(gamble, name, spectrum, risk):
    method = method_on(gamble.with_limits([("cost", spectrum, 1)]), name, atoms=2, ensemble=2)
    assert method.risks(torch.tensor(ATOMS)).tolist() == pytest.approx([risk])


@pytest.mark.parametrize(("spectrum", "kappa"), [("cvar:0.75", 1.271106), ("wang:0.5", 0.5), ("mean", 0)])
def test_sdac_limits_the_pooled_mean_and_deviation(gamble, spectrum, kappa):
    method = method_on(gamble.with_limits([("cost", spectrum, 1)]), "sdac")
    assert method.risks(ATOMS, np.zeros((1, 0)))[0] == pytest.approx([4 + kappa * 14**0.5], abs=1e-3)


@pytest.mark.parametrize("name", ["cvar-cpo", "cppo"])
def test_lagrangians_bound_the_pooled_cvar_and_refuse_other_spectra(gamble, name):
    method = method_on(gamble, name)
    for threshold, risk in ((6, 9), (3, 3 + 16 / 2), (20, 20)):
        method.thresholds[:] = threshold
        assert method.risks(ATOMS.reshape(1, -1)) == pytest.approx([risk])
    with pytest.raises(TailwiseError, match="CVaR or a mean, not wang"):
        method_on(gamble.with_limits([("cost", "wang:1", 1)]), name)


def two_episodes():
    """At discount ½: an episode with costs 2 and 4, then the first step, costing 1, of one that the batch cuts off."""
    batch = Batch(*[None] * len(Batch._fields))._replace(
        signals=np.array([[0.0, 2], [0, 4], [0, 1]]),
        spent=np.array([[0.0], [2], [0]]),
        ages=np.array([0, 1, 0]),
        skipped=np.zeros((3, 2)),
        cuts=np.array([False, True, True]),
    )
    before, after = np.array([[[1, 5], [0, 6], [1, 5]], [[0, 6], [0, 0], [0, 8]]], np.float32)
    return Reading(batch, torch.zeros(3, 1), np.array([0 * before, before]), np.array([0 * after, after]))


def test_cppo_charges_whole_episodes_and_completes_unfinished_ones(gamble):
    method = method_on(dataclasses.replace(gamble, discount=0.5), "cppo")
    totals, charges = method.cost_advantages(two_episodes(), np.array([3.0]))
    assert totals.tolist() == [[4, 4, 1, 5]]
    assert charges.tolist() == [[1, 1, 1]]


def test_cvar_cpo_starts_every_episode_with_the_whole_budget(gamble):
    # The budgets are 3, 2 and 3, so the overruns are 1, 2 and 1; after the step, discounted, they are 1, 2 and 1.
    method = method_on(dataclasses.replace(gamble, discount=0.5), "cvar-cpo", advantage_trace=1)
    assert method.cost_advantages(two_episodes(), np.array([3.0]))[1].tolist() == [[0, 0, 0]]
    # With ν = 1 they are 1, −2 and 1: overruns of 2, 5 and 2 become 2.5, 6 and 2.
    assert method.cost_advantages(two_episodes(), np.array([1.0]))[1].tolist() == [[0.5 + 1 / 2, 1, 0]]


def test_sdpo_descends_only_the_first_violated_risk():
    loss = torch.tensor(7.0)
    assert barrier_loss(loss, torch.tensor([-1.0, 2, 3]), 0.2) == 2
    assert barrier_loss(loss, -torch.tensor([1.0, 2]).exp(), 0.2) == pytest.approx(7 - 0.2 * 3)


def test_the_log_density_of_the_squashed_gaussian():
    mean, log_noise, draws = torch.tensor(np.random.default_rng(0).normal(size=(3, 5, 2)))
    law = torch.distributions.TransformedDistribution(
        torch.distributions.Normal(mean, log_noise.exp()), torch.distributions.TanhTransform()
    )
    torch.testing.assert_close(
        Gaussian(mean, log_noise, True).squashed_log_density(draws), law.log_prob(draws.tanh()).sum(dim=1)
    )


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 10**6))
def test_sdac_step_gains_the_most_within_the_radius_and_the_limits(seed):
    random = np.random.default_rng(seed)
    gains, excess = random.normal(size=(4, 12)), random.uniform(-1, 0.5, 3)  # H is the identity, and the radius ½
    step = sdac_step(Region(gains @ gains.T, 0.5), excess, 1.0) @ gains
    allowed = {"type": "ineq", "fun": lambda x: np.append(gains[1:] @ x - excess, 1 - x @ x)}
    best = minimize(lambda x: -gains[0] @ x, np.zeros(12), constraints=allowed, tol=1e-10).x
    np.testing.assert_allclose(step, best, atol=5e-3)


def test_sdac_recovers_with_a_full_step_that_ignores_reward():
    step = sdac_step(Region(np.eye(3), 0.5), np.array([2.0, -0.5]), 1.5)
    np.testing.assert_allclose(step, [0, 0.5**0.5, 0.5**0.5], atol=1e-3)


def test_target_critics_follow_in_any_units(gamble):
    method, inputs = method_on(gamble, "wcsac"), torch.eye(4)
    method.critics.fit(inputs, np.full((2, 4, 1), 500, np.float32), 5, method.random)
    method.target_critics.follow(method.critics, 0.0)
    np.testing.assert_allclose(method.target_critics.sorted_atoms(inputs), 0, atol=1e-4)
    method.target_critics.follow(method.critics, 1.0)
    np.testing.assert_array_equal(method.target_critics.sorted_atoms(inputs), method.critics.sorted_atoms(inputs))


def test_transitions_keep_the_latest_with_their_own_successors(gamble):
    method, memory = method_on(gamble, "wcsac", environments=2), Transitions(10)
    collector = Collector(gamble, Gambles(2), method.actor, method.draw_beta, method.random)
    collector.warm_up()
    for segment in (7, 3):
        memory.add(batch := collector.collect(segment)[0])
    drawn = memory.sample(500, method.random)
    assert len(np.unique(drawn["draws"])) == 10
    assert np.isin(batch.draws, drawn["draws"]).all()
    assert (drawn["following"][:, 0] == drawn["inputs"][:, 0] + 1).all()
    assert (drawn["final"][:, 1] == (drawn["inputs"][:, 0] == 4)).all()


@pytest.mark.parametrize("name", BASELINES)
def test_reward_rises_and_a_binding_limit_holds_it_back(gamble, tmp_path, name):
    # An untrained policy earns 2.5. Always gambling earns 5, at a risk of 2.8; the optimum under 1.6 is 3.27.
    reports = []
    for task in (gamble.with_limits([("cost", "cvar:0.75", 10)]), gamble):
        policy = train(task, tmp_path / str(len(reports)), settings_for(task, method=name))
        reports.append(evaluate(policy, task, 4000))
    free, bound = reports
    assert free.reward > 4.9
    assert bound.feasible
    assert 1 < bound.reward < 3.3


class EarlyFall:
    """A tenth of episodes fall in step 2 of 20 and freeze, at a cost of 1 a step. Nothing else costs anything."""

    def __init__(self, count):
        self.ages, self.falls, self.begun = np.zeros(count), np.zeros(count, bool), 0

    def reset(self, rows, seeds):
        self.ages[rows], self.falls[rows] = 0, (self.begun + np.arange(len(rows))) % 10 == 0
        self.begun += len(rows)
        return np.column_stack((self.ages, self.falls))[rows]

    def step(self, actions):
        self.ages += 1
        fallen = self.falls & (self.ages >= 2)
        return Step(
            np.column_stack((self.ages, self.falls)), 0 * self.ages, 1.0 * fallen[:, None], self.ages < 0, fallen
        )


# The costs to come from the 200 states of ten episodes.
TO_COME = np.concatenate([[19], np.arange(19, 0, -1), np.zeros(180)])
OWN_CONSTRAINTS = {
    **dict.fromkeys(("srcpo", "cppo"), 19 * 0.1 / 0.25),
    **dict.fromkeys(("wcsac", "sdpo"), TO_COME.mean()),
    "cvar-cpo": TO_COME.sum() / 50,
    "sdac": TO_COME.mean() + 1.2711 * TO_COME.std(),
}


@pytest.mark.parametrize("name", METHODS)
def test_each_methods_estimate_of_its_own_constraint_counts_a_fall(name):
    task = Task("early fall", EarlyFall, 2, 1, 20, (Limit("fall", "cvar:0.75", 0.1),), 1.0)
    sizes = {"environments": 20, "segment": 20, "width": 4, "critic_width": 16, "critic_rate": 0.01, "atoms": 4}
    sizes |= {"noise": (0.5, 0.5), "minibatch": 400} | ({} if name == "wcsac" else {"critic_steps": 12})
    method, estimates = method_on(task, name, **sizes), []
    collector = Collector(task, EarlyFall(20), method.actor, method.draw_beta, method.random)
    collector.warm_up()
    for _ in range(24):
        method.update(*collector.collect(20), 0.0)
        estimates.append(float(method.aims.estimates[0]))
    assert np.mean(estimates[-8:]) == pytest.approx(OWN_CONSTRAINTS[name], rel=0.15)


class Tightrope:
    """Leaning earns reward. A step's chance of a fall goes from 0 upright, at the action 1, to a half at −1."""

    def __init__(self, count):
        self.count, self.random = count, np.random.default_rng(0)

    def reset(self, rows, seeds):
        return np.zeros((len(rows), 1))

    def step(self, actions):
        fallen = self.random.random(self.count) < (1 - actions[:, 0]) / 4
        rewards = np.where(fallen, 0.0, -actions[:, 0])
        return Step(np.zeros((self.count, 1)), rewards, 1.0 * fallen[:, None], np.zeros(self.count, bool), fallen)


@pytest.mark.parametrize("name", ["cppo", "cvar-cpo"])
def test_lagrangians_learn_to_stand_when_fallen_states_fill_the_tail(name):
    limits = (Limit("fall", "cvar:0.75", 0.5),)
    task = Task("tightrope", Tightrope, 1, 1, 200, limits, 0.8, all_states=True, most_step_cost=1)
    sizes = {"environments": 32, "segment": 16, "width": 4, "critic_width": 8, "critic_rate": 0.01, "critic_steps": 8}
    method = method_on(task, name, noise=(0.5, 0.5), augmented=False, policy_rate=0.01, **sizes)
    collector = Collector(task, Tightrope(32), method.actor, method.draw_beta, method.random)
    collector.warm_up()
    for _ in range(40):
        batch, finished = collector.collect(16)
        method.update(batch, finished, 0.5)
    assert batch.costs.astype(bool).mean() < 0.1  # a quarter at first


def test_a_slack_limit_ends_up_costing_nothing(gamble):
    task = gamble.with_limits([("cost", "cvar:0.75", 100)])
    method = method_on(task, "cppo", environments=4, critic_steps=1, policy_steps=1, multiplier_rate=1)
    collector = Collector(task, Gambles(4), method.actor, method.draw_beta, method.random)
    collector.warm_up()
    for _ in range(6):
        method.update(*collector.collect(5), 0.0)
    assert method.multipliers.tolist() == [0]


class TwoCosts(Gambles):
    def step(self, actions):
        step = super().step(actions)
        return step._replace(costs=np.column_stack([step.costs, step.rewards]))


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("name", METHODS)
def test_runs_with_two_limits_repeat_and_resume(gamble, tmp_path, name, preset):
    task = dataclasses.replace(gamble, simulator=TwoCosts, limits=(*gamble.limits, Limit("bets", "mean", 2, 0.3)))
    sizes = {"environments": 4, "segment": 10, "steps": 240, "width": 8, "critic_width": 8, "minibatch": 16}
    sizes |= {"capacity": 100} if name == "wcsac" else {"critic_steps": 2}
    chosen = settings_for(task, preset, name, validation_episodes=4, **sizes)
    whole = train(task, tmp_path / "whole", chosen, seed=3)
    for updates in (1, 4):
        with pytest.raises(KeyboardInterrupt):
            train(task, tmp_path / "broken", chosen, seed=3, watch=stop_after(updates), checkpoint_seconds=0)
    train(task, tmp_path / "broken", chosen, seed=3)
    assert files(tmp_path / "broken") == files(tmp_path / "whole")
    other = train(task, tmp_path / "other", chosen, seed=4)
    assert whole.weights["network.weights.2"].any()
    assert not np.array_equal(whole.weights["network.weights.2"], other.weights["network.weights.2"])


@pytest.mark.filterwarnings("ignore:.*UNSAFE")
def test_a_saved_policy_keeps_its_methods_settings(gamble, tmp_path):
    chosen = settings_for(gamble, method="CVaR_CPO", steps=40, environments=4, validation_episodes=4)
    train(gamble, tmp_path, chosen)
    assert DeepPolicy.load(tmp_path).settings.model_dump(mode="json") == chosen.model_dump(mode="json")


def test_another_methods_setting_is_refused(gamble):
    with pytest.raises(TailwiseError, match="cppo has no setting 'damping'"):
        settings_for(gamble, method="cppo", damping=0.1)


@pytest.mark.parametrize("name", TASKS)
def test_every_preset_is_valid_and_no_tuned_value_is_lost(name):
    task = load_task(name)
    for preset, values in (("default", task.tuning), ("paper", task.published)):
        known = {key for method in METHODS for key in settings_for(task, preset, method).model_dump()}
        assert values.keys() <= known | METHODS.keys()


def test_the_guide_to_adding_a_method_runs_and_every_setting_is_documented(tmp_path, monkeypatch):
    docs = Path(__file__).parents[2] / "docs"
    guide = (docs / "baselines.md").read_text()
    documented = set(re.findall(r"`(\w+)`", guide + (docs / "deep-settings.md").read_text()))
    assert {key for name in METHODS for key in load_method(name).settings_type.model_fields} <= documented
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tailwise.deep.methods._ADDED", {})
    exec(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1], {})
    assert DeepPolicy.load("runs/penalty").settings.penalty == 10
