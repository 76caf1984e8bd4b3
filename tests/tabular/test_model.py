import numpy as np
import pytest

import tailwise as tw

GOOD = {"state": [0, 0, 1], "action": 0, "next_state": [0, 1, 1], "probability": [0.5, 0.5, 1], "reward": [1, 2, 3]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"probability": [0.5, 0.4, 1]}, "outcome 0: the probabilities of action '0' in state '0' sum to 0.9"),
        ({"probability": [1.5, -0.5, 1]}, "outcome 1: the probability is negative"),
        ({"reward": [1, np.nan, 3]}, "outcome 1: the reward is not a finite number"),
        ({"next_state": [0, 2, 1]}, "outcome 1: the next state '2' has no rows"),
        ({"state": [0, 0, 0.5]}, "outcome 2: the state must be a whole number"),
        ({"reward": [1, 2]}, "one length"),
        ({"states": ["a"]}, "only 1 states"),
        ({"states": ["a", "a"]}, "same name"),
        ({"states": ["home", "away"], "start": "hom"}, "Did you mean 'home'"),
        ({"start": [0.5, 0.6]}, "sum to 1.1"),
        ({"next_state": [0, 2, 1], "terminal": [0, 1, 0], "start": 2}, "has no actions"),
        ({"next_state": [0, 10**14, 1]}, "needs about"),
    ],
)
def test_faults_are_named(change, message):
    with pytest.raises(tw.TailwiseError, match=message):
        tw.Model.from_outcomes(**GOOD | change)


def test_the_order_of_outcomes_and_impossible_ones_do_not_matter():
    shuffled = tw.Model.from_outcomes([1, 0, 0, 0], 0, [1, 1, 1, 0], [1, 0, 0.5, 0.5], [3, -99, 2, 1], start=0)
    assert tw.plan(shuffled, 3, 0.25).cvar == tw.plan(tw.Model.from_outcomes(**GOOD), 3, 0.25).cvar == 3.5


@pytest.mark.parametrize(("key", "paid"), [("state", [0, 0, 7]), ("next_state", [0, 7, 7])])
def test_rewards_by_state_pay_on_leaving_or_on_arrival(key, paid):
    rewards = tw.Rewards.from_columns({key: [1]}, [7], default=0)
    assert rewards.applied_to(tw.Model.from_outcomes(**GOOD), 3).reward.tolist() == paid


def test_a_truncated_dataset_is_reported(tmp_path):
    path = tmp_path / "data.npz"
    tw.explore(tw.grid(), 20, 1000).save(path)
    whole = path.read_bytes()
    for size in range(0, len(whole), 97):
        path.write_bytes(whole[:size])
        with pytest.raises(tw.TailwiseError, match="damaged"):
            tw.Dataset.load(path)
