"""Users' rules, and policies as tables, against every path of their agents."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tailwise as tw
from tailwise.risk import Objective
from tailwise.storage import read_archive, write_archive
from tailwise.tabular.evaluation import chain
from tailwise.tabular.export import save
from tailwise.tabular.policy import load_policies, save_policies
from tailwise.tabular.policy.rules import as_policy
from tailwise.tabular.result import save_plans

FIXTURES = Path(__file__).parents[1] / "fixtures"
MEASURES = ("mean", "worst:20%", "wang:1", "var:0.7", "chance:1", "entropic:0.5", "evar:0.6")


@pytest.fixture(scope="module")
def press(press_csv):
    return tw.read_problem(press_csv)


def small_model(seed, real=False):
    random, (state, action, _) = np.random.default_rng(seed), np.indices((3, 2, 2)).reshape(3, -1)
    reward, first, second = random.uniform(-2, 3, (3, 12)) if real else random.integers(-2, 4, (3, 12))
    chance, ends = np.tile([0.3, 0.7], 6), random.random(12) < 0.1
    costs = {"cost_a": np.abs(first), "cost_b": np.abs(second)}
    return tw.Model.from_outcomes(
        state, action, random.integers(3, size=12), chance, reward, terminal=ends, costs=costs
    )


def every_path(policy, model, horizon, discount=1.0):
    """The chance of each path, its totals, and whether the horizon cut it off."""
    paths, signals = [], {"reward": model.reward, **model.costs}

    def follow(agent, state, chance, totals):
        for action, share in agent.chances(model.states[state]).items():
            keys = model.outcome_keys
            for o in np.flatnonzero((keys[:, 1] == state) & (keys[:, 2] == model.actions.index(str(action)))):
                branch, paid = copy.copy(agent), {name: values[o] for name, values in signals.items()}
                after = {name: totals[name] + discount**agent.step * paid[name] for name in signals}
                branch.act(model.states[state])
                branch.observe(paid)
                if model.terminal[o] or branch.step == horizon:
                    paths.append({"chance": chance * share * model.probability[o], "cut": ~model.terminal[o], **after})
                else:
                    follow(branch, model.next_state[o], chance * share * model.probability[o], after)

    follow(policy.agent(), 0, 1.0, dict.fromkeys(signals, 0.0))
    return pd.DataFrame(paths)


def same_totals(first, second, model):
    for signal in ("reward", *model.costs):
        for measure in ("mean", "worst:20%"):
            assert first.value(measure, signal) == pytest.approx(second.value(measure, signal), abs=1e-9)


@settings(max_examples=20)
@given(st.integers(0, 999), st.booleans(), st.sampled_from(["rule", "plan", "limited"]), st.sampled_from([1, 0.9]))
def test_any_policy_is_evaluated_for_any_signal_and_measure(seed, real, kind, discount):
    model = small_model(seed, real)
    if kind == "rule":
        policy = as_policy(lambda state, step: {0: 0.25, 1: 0.75} if state == step else 1, model.states, model.actions)
    elif kind == "plan":
        policy = tw.plan(model, 4, 0.3, discount=discount).policy
    else:
        policy = tw.constrain(model, 4, ("cost_a", "cvar:0.5", 11), discount=discount, effort=0.01, cells=20).policy
    paths, result = every_path(policy, model, 4, discount), tw.evaluate(policy, model, horizon=4, discount=discount)
    for signal in ("reward", "cost_b"):
        for measure in MEASURES:
            truth = Objective(measure, signal).value(paths[signal], paths.chance)
            assert result.bounds(measure, signal) == pytest.approx((truth, truth), abs=1e-7)
    if model.terminal.any():
        assert result.unfinished == pytest.approx(paths.chance[paths.cut].sum())


@pytest.mark.parametrize("real", [False, True])
def test_merged_totals_bracket_every_measure_and_a_lattice_needs_no_merging(real, monkeypatch):
    model, rule = small_model(5, real), dict.fromkeys(range(3), {0: 0.5, 1: 0.5})  # noqa: RUF024
    truth = tw.evaluate(rule, model, horizon=6)
    assert truth.exact
    monkeypatch.setattr(chain, "_EXACT_MOVES", 0)
    monkeypatch.setattr(chain, "_MAX_CELLS", 64)
    result = tw.evaluate(rule, model, horizon=6)
    assert result.exact != real
    for measure in MEASURES:
        low, high = result.bounds(measure)
        assert low - 1e-9 <= truth.value(measure) <= high + 1e-9 and high - low < (1.5 if real else 1e-9)


def test_wide_bounds_are_narrowed_with_more_effort(monkeypatch):
    monkeypatch.setattr(chain, "_MERGING_MOVES", 1e4)
    result = tw.evaluate({"*": {0: 0.5, 1: 0.5}}, small_model(5, real=True), horizon=25)
    first, then = result.totals().bounds(Objective("worst:5%")), result.bounds("worst:5%")
    assert first[0] < then[0] < then[1] < first[1] and np.ptp(then) < np.ptp(first) / 10


def test_a_value_is_an_end_of_the_bounds_whichever_is_asked_first(monkeypatch):
    monkeypatch.setattr(chain, "_MERGING_MOVES", 4e4)
    result = tw.evaluate({"*": {0: 0.5, 1: 0.5}}, small_model(5, real=True), horizon=25)
    value, (low, high) = result.value("entropic:3"), result.bounds("entropic:3")
    assert value == low < high and result.bounds("entropic:3") == (low, high)


def test_a_rule_is_the_same_as_a_dict_a_function_or_a_table(press, tmp_path):
    rule = {"new": {"hard": 0.25, "gentle": 0.75}, "worn": "service", "broken": "service"}
    (path := tmp_path / "rule.csv").write_text("State;Action;Probability\nnew;hard;0,25\nnew;gentle;0,75\n*;service;\n")
    results = [tw.evaluate(each, press, horizon=9) for each in (rule, rule.get, tw.read_policy(path))]
    for other in results[1:]:
        same_totals(results[0], other, press)
    sampled = tw.rollouts(rule, press, 100_000, horizon=9)
    assert sampled.mean() == pytest.approx(results[0].mean, abs=4 * sampled.std() / 316)


def test_a_typed_rule_may_go_by_the_step_and_the_total():
    coin = tw.Model.from_outcomes(0, [0, 0, 1], 0, [0.5, 0.5, 1], [0.1, 0.2, 0], actions=["toss", "stop"])
    rows = {"state": 0, "total_to": [0.3, None], "total_from": [None, 0.31], "action": ["toss", "stop"]}
    result = tw.evaluate(tw.read_policy(pd.DataFrame(rows)), coin, horizon=9)
    assert dict(zip(result.returns.round(9), result.probabilities, strict=True)) == {0.4: 11 / 16, 0.5: 5 / 16}
    for steps, mean in (([1, 2, 3], 0.3), ([0, "*", 2], 0.3)):
        rule = pd.DataFrame({"step": steps, "state": 0, "action": ["toss", "stop", "toss"]})
        assert tw.evaluate(tw.read_policy(rule), coin, horizon=3).mean == pytest.approx(mean)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("state,action\nnew,hard\nnew,gentle\n", "row 3 has another action|row 2 has another action"),
        ("state,action,probability\nnew,hard,0.5\nnew,gentle,0.4\n", "sum to 0.9"),
        ("state,action\nnew,hard\n", "no action for state 'worn'"),
        ("state,action\nnew,hrad\n*,service\n", "takes action 'hrad'"),
        ("state,action\nnwe,hard\n*,service\n", "Did you mean 'new'"),
        ("step,state,action\n2,new,hard\n*,*,service\n", "add a row for step 0"),
        ("step,state,action\n0,new,hard\n", "after 1 step"),
        ("state,total_from,total_below,action\n*,,3,service\n*,2,,service\n", "overlaps"),
        ("state,total_from,action\n*,1,service\n", "no action for state 'new'"),
    ],
)
def test_a_faulty_rule_is_refused_by_its_cause(press, tmp_path, text, cause):
    (path := tmp_path / "rule.csv").write_text(text)
    with pytest.raises(tw.TailwiseError, match=cause):
        tw.evaluate(tw.read_policy(path), press, horizon=3)


@settings(max_examples=30)
@given(st.integers(0, 999), st.booleans(), st.integers(0, 2), st.sampled_from([1, 0.9]), st.booleans())
def test_a_policy_table_reads_back_as_the_same_policy(tmp_path_factory, seed, real, limits, discount, reachable):
    model, path = small_model(seed, real), tmp_path_factory.mktemp("table") / "policy.csv"
    if limits:
        usual = tw.evaluate(dict.fromkeys(range(3), {0: 0.5, 1: 0.5}), model, horizon=5, discount=discount)  # noqa: RUF024
        bounds = [(cost, "cvar:0.5", usual.value("cvar:0.5", cost) + 0.3) for cost in list(model.costs)[:limits]]
        plan = tw.constrain(model, 5, bounds, discount=discount, effort=0.01, cells=30)
    else:
        plan = tw.plan(model, 5, 0.3, discount=discount)
    save([plan.policy], path, model if reachable else None)
    same_totals(plan.evaluation, tw.evaluate(tw.read_policy(path), model, horizon=5), model)


def test_a_table_has_only_reachable_rows_with_their_ranges_merged(press, tmp_path):
    plans = tw.plan(press, 12, [0.05, 1])
    table = pd.DataFrame(plans[0].table())
    assert list(table) == ["step", "state", "total_from", "total_below", "action"]
    assert table[table.step == 0].state.tolist() == ["new"]
    same_place = (table[["step", "state"]] == table[["step", "state"]].shift()).all(axis=1)
    assert (table.action != table.action.shift())[same_place].all()
    assert (table.total_from == table.total_below.shift())[same_place].all()
    save_plans(plans, path := tmp_path / "both.csv")
    for plan in plans:
        assert tw.evaluate(tw.read_policy(path, tau=plan.tau), press).cvar(plan.tau) == pytest.approx(plan.cvar)
    with pytest.raises(tw.TailwiseError, match=r"plan\.save"):
        plans[0].policy.save(tmp_path / "policy.csv")


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    model = tw.Model.from_outcomes(0, 0, 0, 1, 2, states=["=1+1"], actions=["@go"])
    tw.plan(model, 1, 1).save(path := tmp_path / "policy.csv")
    assert path.read_text() == "step,state,action\n0,'=1+1,'@go\n"
    assert tw.evaluate(tw.read_policy(path), model).mean == 2


@pytest.mark.parametrize(
    ("name", "reward", "risks"),
    [
        ("policy-1", [12.8366925, 14.5260285], []),
        ("constrained-policy-1", [10.419204887], [0.3, 1.2]),
        ("rounded-constrained-policy-1", [8.722023585], [0.9991057735]),
    ],
)
def test_policies_of_format_1_earn_what_they_did_and_survive_saving(press, tmp_path, name, reward, risks):
    save_policies(load_policies(FIXTURES / f"{name}.npz"), tmp_path / "again.npz")
    for path in (FIXTURES / f"{name}.npz", tmp_path / "again.npz"):
        results = [tw.evaluate(policy, press) for policy in load_policies(path)]
        assert [result.reward for result in results] == pytest.approx(reward)
        assert list(results[0].risks.values()) == pytest.approx(risks)
        if not risks:
            assert tw.evaluate(tw.Policy.load(path, 0.25), press).cvar(0.25) == pytest.approx(10.412568)


def test_an_archive_whose_arrays_disagree_is_refused(press, tmp_path):
    tw.constrain(press, 4, ("cost_damage", "cvar:0.75", 1)).policy.save(new := tmp_path / "new.npz")
    for path, kind in ((new, "policy"), (FIXTURES / "constrained-policy-1.npz", "constrained policy")):
        with read_archive(path, kind, 2) as (header, arrays):
            pass
        for name in set(arrays) - {"ceilings"}:
            if len(arrays[name]) > 5 and (kind != "policy" or arrays[name].max() != arrays[name].min()):
                cut = arrays | {name: arrays[name][:-1]}
                write_archive(tmp_path / "cut.npz", kind, header["version"], header, cut, overwrite=True)
                with pytest.raises(tw.TailwiseError, match="damaged"):
                    tw.Policy.load(tmp_path / "cut.npz")
