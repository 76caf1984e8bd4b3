"""The logged practice's bounds, against the exact distribution of its totals."""

from dataclasses import replace

import numpy as np
import pytest
from test_assumptions import REWARDS, driving

import tailwise as tw
from tailwise.risk import Objective
from tailwise.tabular.certificates.evidence import Evidence
from tailwise.tabular.certificates.gains import Gains
from tailwise.tabular.certificates.practice import logged_practice

CRASH = 0.01


def exact_totals(horizon=5, discount=1.0):
    going, ended = [(0.0, 1.0)], []
    for step in range(horizon):
        ended += [(total - 10 * discount**step, chance * CRASH / 2) for total, chance in going]
        moves = (discount**step, 0.5), (3 * discount**step, (1 - CRASH) / 2)
        going = [(total + pay, chance * share) for total, chance in going for pay, share in moves]
    return np.array(going + ended).T


def practice(log, objective, table=REWARDS, horizon=None, discount=1.0, **options):
    gains = Gains.of(Evidence.of(log, table, horizon), table, objective.sign, discount)
    return logged_practice(gains, table, objective, delta=0.1, **options)


def log_of(episodes, seed=0):
    return driving(lambda *_: CRASH, episodes=episodes, seed=seed)


@pytest.mark.parametrize("measure", ["mean", "worst:10%", "var:0.9", "chance:6", "entropic:0.3", "evar:0.5", "wang:1"])
@pytest.mark.parametrize("sign", [1, -1])
def test_every_measure_is_bracketed_closely(measure, sign):
    objective = Objective(f"chance:{6 * sign}" if "chance" in measure else measure, None if sign > 0 else "cost")
    totals, chances = exact_totals(4, 0.9)
    truth = objective.value(sign * totals, chances)
    keys = {"action": ["safe", "fast", "fast"], "terminal": [0, 0, 1]}
    table = tw.Rewards.from_columns(keys, sign * REWARDS.values)
    value, _, (low, high) = practice(log_of(20_000), objective, table, horizon=4, discount=0.9)
    assert low - 1e-9 <= min(truth, value) and max(truth, value) <= high + 1e-9
    assert high - low < (0.012 if "chance" in measure else 2)


def test_a_catastrophe_that_most_logs_lack_is_covered():
    objective = Objective("worst:20%")
    truth = objective.value(*exact_totals())
    bounds = np.array([practice(log_of(25, seed), objective).certified for seed in range(100)])
    assert np.mean((bounds[:, 0] <= truth) & (truth <= bounds[:, 1])) >= 0.9


def test_episodes_cut_short_widen_the_bounds_and_leave_the_estimate():
    data = log_of(8000)
    log = data.log
    lengths = np.where(np.arange(8000) % 4, log.lengths, np.minimum(log.lengths, 2))
    kept = log.step < np.repeat(lengths, log.lengths)
    cut = replace(data, log=replace(log, outcome=log.outcome[kept], lengths=lengths, paid={}))
    truth, (value, _, (low, high)) = Objective().value(*exact_totals()), practice(cut, Objective())
    assert low < truth - 1 and high > truth + 0.5 and value == pytest.approx(truth, abs=0.1)


def test_the_logs_own_rewards_settle_a_transition_with_several():
    keys = {"action": ["safe", "fast", "fast", "fast"], "next_state": ["ok", "ok", "ok", "crash"]}
    table, log = tw.Rewards.from_columns(keys, [1, 2, 3, -10]), log_of(2000)
    assert practice(log, Objective(), table) == practice(log, Objective())
    assert practice(log, Objective(), table, other_rewards=True).certified[0] < 8


def test_data_without_episodes_or_outside_the_range_are_refused():
    with pytest.raises(tw.TailwiseError, match="hold none"):
        practice(replace(log_of(10), log=None), Objective())
    with pytest.raises(tw.TailwiseError, match="contradict the return range"):
        tw.evaluate_on_data("logged", log_of(100), REWARDS, 1, return_range=(-20, 10))
