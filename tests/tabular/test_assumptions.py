"""No certificate rests on data that visibly break its assumptions, and sound data keep theirs."""

from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from oracles import Stepper, random_model

import tailwise as tw
from tailwise.tabular.assumptions import check_data
from tailwise.tabular.exploration import black_box

FIXTURES = Path(__file__).parents[1] / "fixtures"
NAMES = ("ok", "crash"), ("safe", "fast")
REWARDS = tw.Rewards.from_columns(
    {"action": ["safe", "fast", "fast"], "next_state": ["ok", "ok", "crash"]}, [1, 3, -10]
)


def driving(crash_chance, *, seed=0, episodes=4000, fast=0.5, crash_pays=-10, marked=True, first_id=0, shuffled=False):
    """Five-step episodes. `crash_chance(place in the log, step, whether each action so far was fast)` is fast's."""
    random = np.random.default_rng(seed)
    actions = random.random((episodes, 5)) < fast
    place = np.arange(episodes) / episodes
    chances = np.column_stack([crash_chance(place, step, actions[:, :step]) + 0 * place for step in range(5)])
    crashes = actions & (random.random((episodes, 5)) < chances)
    episode, step = np.nonzero(np.cumsum(crashes, axis=1) - crashes == 0)
    action, crash = actions[episode, step], crashes[episode, step]
    return tw.Dataset.from_log(
        *NAMES,
        [str(first_id + at) for at in range(episodes)],
        episode=episode,
        state=0 * episode,
        action=1 * action,
        next_state=1 * crash * marked,
        terminal=crash & marked,
        paid={"reward": np.where(crash, crash_pays, 1 + 2 * action)},
        file_row=random.permutation(episodes)[episode] * 5 + step if shuffled else None,
    )


def steady(*_):
    return 0.05


def warm_up(place, step, earlier):
    return 0.2 if step == 0 else 0.01


def problem(*rows, step=0):
    *columns, terminal = zip(*rows, strict=True)
    model = tw.Model.from_outcomes(*columns, terminal=terminal, step=step, states=NAMES[0], actions=NAMES[1])
    return tw.Rewards.from_model(model)


def test_sound_logs_pass():
    verdicts = [check_data(driving(steady, seed=seed, episodes=500), REWARDS) for seed in range(100)]
    assert sum(bool(cause or data.per_step) for data, cause in verdicts) <= 1


@pytest.mark.parametrize("layers", [1, 4])
def test_a_log_never_contradicts_the_problem_that_it_came_from(layers):
    for seed in range(25):
        model, random, rows = (
            random_model(seed, states=4, outcomes=3, starts=2, layers=layers),
            np.random.default_rng(seed),
            [],
        )
        for episode in range(60):
            state = random.choice(4, p=model.start)
            for step in range(random.integers(1, 5) if episode else 4):
                pair = random.integers(*model.offsets_at(step)[state : state + 2])
                outcomes = np.arange(*model.pair_offsets[pair : pair + 2])
                rows.append((episode, outcome := random.choice(outcomes, p=model.probability[outcomes])))
                if model.terminal[outcome]:
                    break
                state = model.next_state[outcome]
        episode, outcome = np.array(rows).T
        columns = dict(
            zip(("state", "action", "next_state", "terminal"), model.outcome_keys[outcome, 1:].T, strict=True)
        )
        names, paid = (model.states, model.actions, list(map(str, range(60)))), {"reward": model.reward[outcome]}
        log = tw.Dataset.from_log(*names, episode=episode, paid=paid, horizon=4, **columns)
        data, cause = check_data(log, tw.Rewards.from_model(model))
        assert cause is None and data.per_step == (layers > 1)
        assert data.counts @ data.keys[:, 4] == model.terminal[outcome].sum()


def test_a_policy_that_changes_is_no_drift_even_where_steps_differ():
    log = driving(warm_up, fast=np.linspace([0.9, 0.1, 0.1, 0.1, 0.1], [0.1, 0.9, 0.9, 0.9, 0.9], 4000))
    data, cause = check_data(log, REWARDS)
    assert data.per_step and cause is None and data.transitions == log.transitions


@pytest.mark.parametrize(
    ("crash_chance", "words"),
    [
        (lambda place, step, earlier: 0.3 * (earlier[:, -2:].sum(axis=1) == 2), "came before"),
        (lambda place, step, earlier: 0.02 + 0.04 * earlier.sum(axis=1), "came before"),
        (lambda place, step, earlier: 0.3 * (place > 0.9), "later episodes"),
        (lambda place, step, earlier: 0.03 + 0.06 * place, "later episodes"),
        (lambda place, step, earlier: warm_up(0, step, 0) + 0.2 * (abs(place - 0.5) < 0.03), "later episodes"),
    ],
)
@pytest.mark.parametrize("shuffled", [False, True])
def test_memory_and_drift_are_named(crash_chance, words, shuffled):
    cause = check_data(driving(crash_chance, shuffled=shuffled), REWARDS).uncertified
    assert words in cause and "action 'fast' in state 'ok'" in cause


def test_a_small_drift_in_many_states_is_found():
    random = np.random.default_rng(0)
    state, late = random.integers(500, size=20_000), np.arange(20_000) >= 10_000
    fails = random.random(20_000) < 0.2 + 0.1 * late
    columns = {"episode": np.arange(20_000), "state": state, "action": 0 * state, "next_state": 500 + fails}
    names = list(map(str, range(20_000)))
    log = tw.Dataset.from_log(names[:502], ["go"], names, terminal=state >= 0, **columns)
    assert "later episodes" in check_data(log, tw.Rewards.from_columns({"next_state": [501]}, [-1], 0)).uncertified


def test_parallel_episodes_written_as_they_finish_are_no_drift():
    log = driving(lambda *_: 0.3).log
    episode = np.repeat(np.arange(4000), log.lengths)
    finished = np.lexsort((log.lengths, np.arange(4000) // 500)).argsort()
    columns = dict(zip(("state", "action", "next_state", "terminal"), log.outcomes[log.outcome].T, strict=True))
    ids = list(map(str, range(4000)))
    data = tw.Dataset.from_log(*NAMES, ids, episode=episode, file_row=5 * finished[episode] + log.step, **columns)
    assert check_data(data, REWARDS).uncertified is None


def test_steps_that_differ_say_nothing_of_a_longer_horizon():
    assert "first 5" in check_data(driving(warm_up), REWARDS, horizon=8).uncertified


def test_a_table_that_changes_with_the_step_is_believed():
    def table(first, later):
        rows = [[(0, 0, 0, 1, 1, 0), (0, 1, 0, 1 - p, 3, 0), (0, 1, 1, p, -10, 1)] for p in (first, *[later] * 4)]
        return problem(*(row for layer in rows for row in layer), step=np.repeat(range(5), 3))

    few = driving(warm_up, episodes=10)
    assert check_data(few, table(0.2, 0.01)).data.per_step and not check_data(few, table(0.1, 0.1)).data.per_step
    with pytest.raises(tw.TailwiseError, match="--per-step"):
        check_data(replace(few, log=None), table(0.2, 0.01))


def test_endings_come_from_the_table_or_are_refused():
    ending = problem((0, 0, 0, 1, 1, 0), (0, 1, 0, 1, 3, 1))
    unmarked = driving(lambda *_: 1, marked=False, crash_pays=3)
    for log in (unmarked, replace(unmarked, log=None)):
        data, cause = check_data(log, ending)
        assert cause is None and data.keys[:, 4].tolist() == [0, 1]
    assert "always stop after action 'fast'" in check_data(unmarked, REWARDS).uncertified
    with pytest.raises(tw.TailwiseError, match="ends the episode, but the data go on"):
        check_data(driving(lambda *_: 0), ending)
    crashes = (0, 0, 0, 1, 1, 0), (0, 1, 0, 0.9, 3, 0), (0, 1, 1, 0.1, -10, 0)
    assert check_data(driving(steady), problem(*crashes, (1, 0, 1, 1, 0, 0))).uncertified is None
    with pytest.raises(tw.TailwiseError, match="does not end the episode"):
        check_data(driving(steady), problem(*crashes, (1, 0, 1, 1, -1, 0)))


def test_a_logs_own_rewards_and_costs_are_checked():
    log = driving(steady, crash_pays=-1000)
    with pytest.raises(tw.TailwiseError, match=r"is -1000, but the table says -10;.*--other-rewards"):
        check_data(log, REWARDS)
    assert check_data(log, REWARDS, other_rewards=True).uncertified is None
    assert check_data(driving(steady, crash_pays=-10.0001), REWARDS).uncertified is None
    costly = replace(log, log=replace(log.log, paid={"cost_damage": log.log.paid["reward"]}))
    with pytest.raises(tw.TailwiseError, match="log's damage"):
        check_data(costly, REWARDS, costs={"damage": REWARDS})


def test_endings_that_hold_the_next_start_are_refused():
    log = driving(steady)
    reset = replace(log.log.with_outcomes(log.log.outcomes * [1, 1, 0, 1]), paid={})
    table = tw.Rewards.from_columns({"next_state": ["crash"]}, [-10], default=1)
    with pytest.raises(tw.TailwiseError, match="next episode's first state"):
        check_data(replace(log, log=reset), table)
    assert check_data(replace(log, log=reset), replace(table, exact_names=True)).uncertified is None


def test_logs_are_added_only_if_their_counts_agree():
    other = {"seed": 1, "first_id": 10_000}
    both = driving(warm_up, fast=np.array([0.9, 0.1, 0.1, 0.1, 0.1])) + driving(warm_up, **other)
    assert both.is_logged and check_data(both, REWARDS).data.per_step
    with pytest.raises(tw.TailwiseError, match=r"different problems.*'fast' in state 'ok'"):
        driving(steady) + driving(lambda *_: 0.1, **other)


def lake(**arguments):
    return gymnasium.make("FrozenLake-v1", **arguments)


@pytest.mark.parametrize("wrap", [tw.from_gymnasium, tw.GymSimulator])
def test_a_dataset_knows_its_problem(wrap, tmp_path):
    tw.explore(wrap(lake(success_rate=0.34)), 20, 10).save(tmp_path / "data.npz")
    earlier = tw.Dataset.load(tmp_path / "data.npz")
    with pytest.raises(tw.TailwiseError, match="different problems"):
        tw.explore(wrap(lake()), 20, 10, resume=earlier)
    with pytest.raises(tw.TailwiseError, match="different problems"):
        earlier + tw.explore(wrap(lake()), 20, 10)
    same = wrap(lake(success_rate=0.34, is_slippery=True, render_mode="ansi"))
    assert tw.explore(same, 20, 10, resume=earlier).transitions == 20


def test_rewards_are_no_part_of_a_problems_identity():
    assert (tw.explore(tw.grid(1), 20, 10) + tw.explore(tw.grid(2), 20, 10, seed=1)).transitions == 20


@pytest.mark.parametrize("wrap", [tw.from_gymnasium, tw.GymSimulator])
def test_a_file_of_format_1_is_judged_by_its_counts(wrap):
    old = tw.Dataset.load(FIXTURES / "dataset-format-1-lake.npz")
    assert tw.explore(wrap(lake(success_rate=0.9)), 20, 2000, resume=old).transitions == 1_002_000
    with pytest.raises(tw.TailwiseError, match="more than chance allows"):
        tw.explore(wrap(lake()), 20, 2000, resume=old)


def test_a_log_of_format_1_opens_and_format_2_keeps_its_episodes(tmp_path):
    old, new = (
        tw.Dataset.load(FIXTURES / "dataset-format-1-log.npz"),
        tw.read_log(FIXTURES / "dataset-format-1-log.csv"),
    )
    assert old.log is None and old.sources == new.sources
    assert all(np.array_equal(getattr(old, name), getattr(new, name)) for name in ("keys", "counts", "marks"))
    driving(warm_up, crash_pays=-7).save(tmp_path / "log.npz")
    loaded = tw.Dataset.load(tmp_path / "log.npz")
    assert check_data(loaded, REWARDS, other_rewards=True).data.per_step and loaded.log.paid["reward"].min() == -7


class Driving:
    """The same road as a black box."""

    states, actions = NAMES

    def __init__(self, crash_chance):
        self.crash_chance, self.random, self.episodes = crash_chance, np.random.default_rng(0), 0

    def reset(self, seed):
        self.taken, self.episodes = [], self.episodes + 1
        return 0

    def step(self, action):
        crash = action and self.random.random() < self.crash_chance(self.episodes, len(self.taken), self.taken)
        self.taken.append(action)
        return int(crash), bool(crash), False


def test_black_boxes_are_tested_too(monkeypatch):
    def explored(crash_chance):
        return tw.explore(Driving(crash_chance), 5, 10_000, explorer="uniform")

    assert explored(warm_up).per_step and explored(warm_up).flaw is None
    assert "came before" in check_data(explored(lambda _, step, taken: 0.3 * (taken[-1:] == [1])), REWARDS).uncertified
    monkeypatch.setattr(black_box, "_KEPT", 3000)
    assert "later episodes" in explored(lambda episode, *_: 0.3 * (episode > 1500)).flaw
    assert "--per-step" in explored(warm_up).flaw
    assert tw.explore(Stepper(random_model(0, actions=1)), 5, 10_000).flaw is None


def test_the_fickle_taxi_is_not_explored():
    with pytest.raises(tw.TailwiseError, match="not in the observation"):
        tw.GymSimulator(gymnasium.make("Taxi-v4", fickle_passenger=True))
