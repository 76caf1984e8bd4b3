from dataclasses import replace

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import random_model

import tailwise as tw
from tailwise.risk import Objective, Worst
from tailwise.tabular.evaluation.flow import push_forward
from tailwise.tabular.policy import load_policies, save_policies


@given(st.integers(0, 10**6), st.sampled_from(["whole", "real"]), st.sampled_from([None, 1.5]), st.sampled_from([1, 5]))
def test_evaluation_matches_walking_every_path_of_another_model(seed, rewards, eta, layers):
    planned = random_model(seed, rewards=rewards, layers=layers, starts=2)
    policy = tw.plan(planned, 5, 0.3, eta=eta).policy
    model = replace(planned, probability=np.tile([0.35, 0.65], len(planned.pair_action)))
    atoms, visits = oracles.walk(policy, model)
    result = tw.evaluate(policy, model)
    assert result.exact
    assert result.visits == pytest.approx(visits)
    assert result.probabilities.sum() == pytest.approx(1)
    for tau in (0.01, 0.3, 1):
        assert result.cvar(tau) == pytest.approx(oracles.cvar(atoms, tau), abs=1e-9)
        low, high = push_forward(policy, model, 5, effort=0).totals["reward"].bounds(Objective(Worst(tau)))
        assert low - 1e-9 <= oracles.cvar(atoms, tau) <= high + 1e-9


@pytest.mark.parametrize("rewards", ["whole", "real"])
def test_rollouts_agree_with_the_exact_distribution(rewards):
    model = random_model(3, states=8, actions=3, outcomes=3, rewards=rewards, ends=0.02, starts=3)
    plan = tw.plan(model, 15, 0.2, discount=0.95)
    result, sampled = tw.evaluate(plan.policy, model), tw.rollouts(plan.policy, model, 200_000, seed=1)
    error = 4 * sampled.std() / np.sqrt(len(sampled))
    assert sampled.mean() == pytest.approx(result.mean, abs=error)
    assert result.mean == pytest.approx(plan.mean)
    low, high = result.cvar_bounds(0.2)
    assert high - low < 1e-3
    assert tw.lower_cvar(sampled, 0.2) == pytest.approx(low, abs=error / 0.2)
    assert np.array_equal(sampled, tw.rollouts(plan.policy, model, 200_000, seed=1))


def test_policies_survive_saving_with_the_same_bytes(tmp_path):
    model = tw.grid(2)
    plans = tw.plan(model, 20, [0.05, 0.5, 1])
    for name in "ab":
        save_policies([plan.policy for plan in plans], tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    for plan in plans:
        assert tw.evaluate(tw.Policy.load(tmp_path / "a", plan.tau), model).cvar(plan.tau) == pytest.approx(plan.cvar)
    with pytest.raises(tw.TailwiseError, match=r"tau = 0\.05, 0\.5, 1"):
        tw.Policy.load(tmp_path / "a")
    with pytest.raises(tw.TailwiseError, match="already exists"):
        plans[0].policy.save(tmp_path / "a")


def test_every_truncation_or_flipped_byte_of_a_policy_is_reported_or_harmless(tmp_path):
    model, path = random_model(0), tmp_path / "policy.npz"
    plan = tw.plan(model, 3, 0.5)
    plan.policy.save(path)
    whole = path.read_bytes()
    for at in range(0, len(whole), 7):
        path.write_bytes(whole[:at])
        with pytest.raises(tw.TailwiseError, match="damaged"):
            load_policies(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            loaded = tw.Policy.load(path)
        except tw.TailwiseError:
            continue
        assert tw.evaluate(loaded, model).cvar(0.5) == pytest.approx(plan.cvar)


def test_a_policy_for_another_problem_is_refused(press_csv):
    policy = tw.plan(tw.grid(1), 20, 0.05).policy
    for model in (tw.grid(2), tw.read_problem(press_csv)):
        for run in (tw.evaluate, lambda *both: tw.rollouts(*both, 10)):
            with pytest.raises(tw.TailwiseError, match="for another problem"):
                run(policy, model)
    assert 10 < tw.evaluate(policy, tw.grid(2), other_rewards=True).mean < 13.55


def test_states_and_actions_are_matched_by_name():
    def lottery(order):
        rows = np.array([("a", "risk", 0.5, 9), ("a", "risk", 0.5, 0), ("a", "safe", 1, 2)], object)
        action = [order.index(name) for name in rows[:, 1]]
        return tw.Model.from_outcomes(0, action, 0, rows[:, 2], rows[:, 3], states=["a"], actions=order)

    policy = tw.plan(lottery(["risk", "safe"]), 1, 0.5).policy
    assert tw.evaluate(policy, lottery(["safe", "risk"])).mean == 2


def test_an_agent_tracks_its_budget_and_insists_on_rewards(press_csv):
    plan = tw.plan(tw.read_problem(press_csv), 2, 0.25)
    agent = plan.policy.agent()
    with pytest.raises(tw.TailwiseError, match="before observe"):
        agent.observe(1)
    assert agent.act("new") in ("gentle", "hard")
    with pytest.raises(tw.TailwiseError, match="observe"):
        agent.act("new")
    agent.observe(1)
    assert agent.budget == plan.budget - 1
    with pytest.raises(tw.TailwiseError, match="Did you mean 'worn'"):
        agent.act("wrn")
    agent.act("worn")
    agent.observe(3)
    with pytest.raises(tw.TailwiseError, match="reset"):
        agent.act("worn")
    agent.reset()
    assert agent.budget == plan.budget
    assert plan.policy.agent(fallback="service").act("melted") == "service"
