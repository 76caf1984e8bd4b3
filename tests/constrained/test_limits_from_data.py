"""Limits that hold on the true problem. benchmarks/limits_from_data.py measures this on many more datasets."""

import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from history_tree import distributions, tiny_model

from tailwise.arrays import owners
from tailwise.cli import tailwise
from tailwise.errors import TailwiseError
from tailwise.risk import Limit
from tailwise.tabular.constrained import InfeasibleError, constrain, constrain_from_data
from tailwise.tabular.dataset import Dataset, tally
from tailwise.tabular.evaluation import evaluate
from tailwise.tabular.exploration import explore
from tailwise.tabular.final import with_final
from tailwise.tabular.model import Model
from tailwise.tabular.rewards import Rewards

LIMIT = ("cost_damage", "cvar:0.75", 3)


def sampled(model, visits, seed, horizon=12, *, logged=False):
    """`visits` draws of each pair. If `logged`, neither the start nor the actions on offer are stated."""
    random, visits = np.random.default_rng(seed), np.broadcast_to(visits, len(model.pair_action))
    rows = np.split(model.probability, model.pair_offsets[1:-1])
    counts = np.concatenate([random.multinomial(n, row) for n, row in zip(visits, rows, strict=True)])
    seen = tally(model.outcome_keys[counts > 0], counts[counts > 0])
    known = {} if logged else {"known_start": model.start, "offered": model.pair_keys}
    starts = random.multinomial(visits.max(), model.start)
    return Dataset(model.states, model.actions, horizon, model.layers > 1, *seen, starts, (str(seed),), **known)


def from_data(data, model, limits, **options):
    costs = {column: Rewards.from_model(model, column) for column in model.costs}
    return constrain_from_data(data, Rewards.from_model(model), costs, limits, **options)


def supported(data, model, limits, **options):
    """The plan within `limits`, or else within those that the error names."""
    try:
        return from_data(data, model, limits, **options)
    except InfeasibleError as error:
        typed = str(error).split("They support ")[1].split(". More")[0].split("--limit")[1:]
        return from_data(data, model, [tuple(limit.split()) for limit in typed], **options)


def test_fitted_policies_break_the_limit_and_default_ones_do_not(press):
    broken = {False: 0, True: 0}
    for seed in range(8):
        for trust in broken:
            plan = from_data(sampled(press, 20_000, seed), press, LIMIT, trust_estimates=trust)
            (report,), truth = plan.reports, evaluate(plan.policy, press)
            assert report.kept is (None if trust else True) and plan.estimated
            assert trust or (report.estimate < report.risk <= 3 and truth.reward > 20)
            broken[trust] += truth.risks["cost_damage"] > 3
    assert broken[True] >= 2 and broken[False] == 0


def test_the_fitted_policy_is_near_the_optimum(press):
    plan = from_data(explore(press, 12, 3_000_000), press, LIMIT, trust_estimates=True)
    truth = evaluate(plan.policy, press)
    assert plan.estimated and plan.risks["cost_damage"] <= 3
    assert truth.reward == pytest.approx(25.834282, abs=0.1)
    assert truth.risks["cost_damage"] == pytest.approx(3, abs=0.05)


def test_plenty_of_data_costs_little(press):
    plan = from_data(sampled(press, 10**6, 0), press, LIMIT)
    assert plan.policy.states == press.states and evaluate(plan.policy, press).reward > 0.995 * 25.834282


@pytest.mark.parametrize("seed", range(18))
def test_any_limit_on_awkward_problems(seed):
    """Repeated transitions with several costs, negative costs, endings, an estimated start, and few data."""
    model = tiny_model(seed, ("whole", "negative", "real")[seed % 3], per_step=seed % 4 == 0)
    measure = ("cvar:0.6", "mean", "wang:0.5", "chance:2", "entropic:0.5", "var:0.7")[seed // 3]
    limits = [Limit("cost_a", measure, 0.3 if "chance" in measure else 2), Limit("reward", "cvar:0.5", 0)][
        : 1 + seed % 2
    ]
    data = sampled(model, (30, 3000)[seed % 5 > 1], seed, 3, logged=seed % 2 == 1)
    plan = supported(data, model, limits, possible=model if seed % 7 < 3 else None, cells=24, effort=0.01)
    totals, chances = distributions(plan.policy, model)
    for report in plan.reports:
        true = report.limit.objective.value(totals[report.limit.signal], chances)
        assert report.kept and report.limit.objective.direction * (true - report.risk) >= -1e-9


def test_the_bound_holds_at_the_edge_of_the_confidence_sets(press):
    """The data are ten times as sure that a machine never breaks; a truth with a few breakdowns is still plausible."""
    breaks, pair = press.costs["cost_damage"] > 0, owners(press.pair_offsets)

    def with_breakdowns(chance):
        weights = np.where(breaks, chance, press.probability)
        return replace(press, probability=weights / np.bincount(pair, weights)[pair])

    data = sampled(with_breakdowns(1e-12), 2000, 0)
    limit = ("cost_damage", "mean", 0.05)
    truth = with_breakdowns(3 / 2000)  # which would show no breakdown of one action in 5% of datasets
    assert evaluate(from_data(data, press, limit, trust_estimates=True).policy, truth).risks["cost_damage"] > 0.05
    for possible in (None, press):
        plan = supported(data, press, limit, possible=possible)
        assert evaluate(plan.policy, truth).risks["cost_damage"] <= plan.risks["cost_damage"]


def test_a_lesser_cost_than_the_greatest_does_not_tempt_the_policy():
    """The first step costs 0 or 1, and data cannot tell which. Then a gamble pays, and costs 2 half of the time."""
    model = Model.from_outcomes(
        [0, 0, 1, 1, 1], [0, 0, 0, 1, 1], [1, 1, 2, 2, 3], [0.99, 0.01, 1, 0.5, 0.5], [0, 0, 0, 1, 1],
        terminal=[0, 0, 1, 1, 1], costs={"cost": [0, 1, 0, 0, 2]},
    )  # fmt: skip
    plan = from_data(sampled(model, 10**6, 0, 2), model, ("cost", "chance:1", 0.4), possible=model)
    assert 0.3 < evaluate(plan.policy, model).risks["cost"] <= 0.4


def test_the_policy_acts_in_states_that_the_data_never_reached(press):
    visits = np.where(press.pair_keys[:, 1] == press.states.index("broken"), 0, 5000)
    for logged in (False, True):
        plan = supported(sampled(press, visits, 0, logged=logged), press, ("cost_damage", "mean", 30))
        assert evaluate(plan.policy, press).visits[press.states.index("broken")] > 0


def test_an_action_that_is_declared_harmless_needs_no_data(press):
    plan = from_data(sampled(press, 3, 0), press, ("cost_damage", "cvar:0.9", 0), possible=press)
    assert evaluate(plan.policy, press).risks == plan.risks == {"cost_damage": 0}


def test_another_objective_and_the_other_method(press):
    data = sampled(press, 10**5, 1)
    careful = from_data(data, press, LIMIT, objective="worst:10%")
    learnt = from_data(data, press, LIMIT, method="srcpo", iterations=60)
    first, second = (evaluate(plan.policy, press) for plan in (careful, learnt))
    assert max(first.risks["cost_damage"], second.risks["cost_damage"]) <= 3
    assert first.cvar(0.1) > second.cvar(0.1) and second.reward > max(first.reward, 24.5)


def test_data_that_refute_an_assumption_give_no_policy(tmp_path):
    """The machine breaks more often in later episodes."""
    random, episode = np.random.default_rng(0), np.arange(4000)
    after = np.where(random.random(4000) < np.where(episode < 2000, 0.05, 0.4), "broken", "fine")
    log = {"episode": episode, "step": 0, "state": "fine", "action": "run", "next_state": after}
    pd.DataFrame(log).to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "pay.csv").write_text("next_state,reward,cost\nfine,1,0\nbroken,0,1\n")
    result = run("constrain", tmp_path / "log.csv", "--reward", tmp_path / "pay.csv", "--limit", "cost", "mean", 0.5)
    assert result.exit_code == 1 and "cannot show that a limit holds" in result.stderr and "'run'" in result.stderr


def test_an_outcome_that_was_declared_impossible_is_refused(press):
    never_breaks = replace(press, next_state=np.minimum(press.next_state, 2))
    with pytest.raises(TailwiseError, match="broken"):
        from_data(sampled(press, 1000, 0), press, LIMIT, possible=never_breaks)


def run(*arguments):
    return CliRunner().invoke(tailwise, list(map(str, arguments)))


def test_the_command_names_a_bound_that_works(press, press_csv, tmp_path):
    sampled(press, 1000, 0).save(path := tmp_path / "data.npz")
    command = ("constrain", path, "--reward", press_csv)
    refused = run(*command, "--limit", *LIMIT)
    assert refused.exit_code == 1 and "with probability 0.95" in refused.stderr
    typed = refused.stderr.split("They support ")[1].split(". More")[0].split()
    assert json.loads(run(*command, *typed, "--json").stdout)["limits"][0]["kept"] is True
    declared = run(*command, "--limit", *LIMIT, "--possible", press_csv, "--delta", 0.01)
    assert "With probability 0.99, the policy keeps the limits" in declared.stdout
    fitted = json.loads(run(*command, "--limit", *LIMIT, "--trust-estimates", "--json").stdout)
    assert fitted["limits"][0]["kept"] is fitted["kept"] is None
    assert "no guarantee" in run(*command, "--limit", *LIMIT, "--trust-estimates").stdout
    assert "only the transitions are used" in run("constrain", path, "--limit", *LIMIT).stderr
    assert (
        "--delta does not apply"
        in run("constrain", press_csv, "--horizon", 3, "--limit", *LIMIT, "--delta", 0.1).stderr
    )


def test_a_range_of_totals_narrows_a_limit_on_the_reward(press):
    data = sampled(press, 5000, 0)
    loss = replace(press, reward=press.reward - 4 * press.costs["cost_damage"])
    limit = ("reward", "worst:10%", -30)
    wide, narrow = (from_data(data, loss, limit, return_range=span) for span in (None, (-70, 36)))
    assert wide.risks["reward"] < narrow.risks["reward"] <= evaluate(narrow.policy, loss).risks["reward"]


def test_a_final_payoff_a_cost_to_minimise_and_no_horizon(press):
    data, final = sampled(press, 10**5, 2), {"new": 10}
    plan = from_data(data, press, LIMIT, final=final)
    truth = evaluate(plan.policy, with_final(press, 12, final))
    assert plan.certified[0] <= truth.reward <= plan.certified[1] and truth.risks["cost_damage"] <= 3
    assert truth.reward > 0.98 * constrain(press, 12, LIMIT, final=final).value

    plan = from_data(data, press, ("reward", "mean", 20), minimise="cost_damage")
    truth = evaluate(plan.policy, press)
    assert plan.certified[0] <= truth.mean <= plan.certified[1] < 0.7 and truth.reward >= 20

    plan = from_data(data, press, ("cost_damage", "mean", 0.3), horizon=math.inf, discount=0.8)
    truth = evaluate(plan.policy, press, horizon=150)
    assert plan.policy.horizon is None and 0.25 < truth.risks["cost_damage"] <= 0.3


DAM = {  # state, action, next state: probability, reward, cost
    ("low", "hold", "low"): (0.5, 1, 0),
    ("low", "hold", "high"): (0.5, 1, 0),
    ("low", "spill", "low"): (1, 0, 0),
    ("high", "hold", "high"): (1 - 1e-7, 3, 0),
    ("high", "hold", "flood"): (1e-7, 0, 1e5),
    ("high", "spill", "low"): (1, 1, 1),
    ("flood", "repair", "low"): (1, 0, 20),
}


@pytest.fixture(scope="module")
def dam():
    probability, reward, cost = zip(*DAM.values(), strict=True)
    states, actions = ("low", "high", "flood"), ("hold", "spill", "repair")
    keys = np.array([(states.index(s), actions.index(a), states.index(after)) for s, a, after in DAM])
    return Model.from_outcomes(*keys.T, probability, reward, costs={"cost": cost}, states=states, actions=actions)


def test_a_catastrophe_after_the_cut_does_not_use_up_the_limit(dam):
    """Spilling when the water is high is sure to cost at most 1 / 3, so that is all that the limit needs."""
    limit, options = ("cost", "mean", 0.4), {"horizon": math.inf, "discount": 0.5}
    plan = from_data(sampled(dam, 10**4, 0), dam, limit, possible=dam, **options)
    assert 0.3 < evaluate(plan.policy, dam, horizon=80).risks["cost"] <= plan.risks["cost"] <= 0.4
    assert plan.policy.states == dam.states
    agent = plan.policy.agent()
    agent.step = 1000
    assert agent.act("flood") == "repair"


def test_the_bound_that_data_support_is_no_more_than_can_be_paid(dam):
    with pytest.raises(InfeasibleError) as caught:
        from_data(sampled(dam, 100, 0, 3), dam, ("cost", "entropic:1", 10))
    assert 2.9e5 < caught.value.least[0].risk <= 3e5


def test_what_was_never_seen_is_estimated_at_zero(dam):
    model = replace(dam, costs={"cost": 1.0 * (dam.costs["cost"] > 1)})
    data = sampled(model, 100, 0, 3, logged=True)
    assert from_data(data, model, ("cost", "mean", 2), possible=model).reports[0].estimate == 0
    with pytest.raises(InfeasibleError, match=r"More data would support more\.$"):
        from_data(data, model, ("cost", "mean", 0), possible=model)
