"""Logs in the shapes that people keep them in count as the plain log of the same steps does."""

import io
from collections import Counter
from functools import cache

import gymnasium
import numpy as np
import pandas as pd
import pytest

from tailwise import Rewards, TailwiseError, load_rewards, plan_from_data, read_log
from tailwise.tabular.names import END

COLUMNS = ["env", "episode", "state", "action", "reward", "next_state", "terminated", "truncated"]
LIMIT = 8


def table(*lines):
    return pd.read_csv(io.StringIO("\n".join(lines)), dtype=str, keep_default_na=False)


def counted(data):
    rows = zip(data.keys.tolist(), data.counts.tolist(), strict=True)
    return {(data.states[s], data.actions[a], data.states[to], end): n for (_, s, a, to, end), n in rows}


def tally(frame, seen_ends=True):
    targets = frame.next_state.astype(str).where(~frame.terminated | seen_ends, END)
    return Counter(zip(frame.state.astype(str), frame.action.astype(str), targets, frame.terminated * 1, strict=True))


@cache
def logged(name, envs, mode="NextStep"):
    """What a plain loop over a vector environment logs, and which of those rows are real steps."""
    options = {"vector_kwargs": {"autoreset_mode": gymnasium.vector.AutoresetMode(mode)}, "max_episode_steps": LIMIT}
    vector = gymnasium.make_vec(name, envs, "sync", **options)
    state, random = vector.reset(seed=0)[0], np.random.default_rng(0)
    rows, episode, ended = [], np.zeros(envs, int), np.zeros(envs, bool)
    for _ in range(1200 // envs):
        action = random.integers(vector.single_action_space.n, size=envs)
        reached, reward, terminated, truncated, _ = vector.step(action)
        real = ~ended | (mode == "SameStep")
        rows += zip(range(envs), episode, state, action, reward, reached, terminated, truncated, real, strict=True)
        state, ended = reached, terminated | truncated
        episode = episode + ended
    frame = pd.DataFrame(rows, columns=[*COLUMNS, "real"])
    return frame[COLUMNS], frame[frame.real][COLUMNS]


def lake():
    """Whole episodes, some of which end and some of which reach the time limit."""
    steps = logged("FrozenLake-v1", 1)[1]
    return steps[steps.episode < steps.episode.max()].drop(columns="env").reset_index(drop=True)


def with_step(frame, title="step"):
    return frame.assign(**{title: frame.groupby("episode").cumcount()})


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalking-v1", "Taxi-v4"])
@pytest.mark.parametrize("envs", [1, 4])
def test_the_rows_of_an_automatic_reset_are_left_out(name, envs, caplog):
    log, steps = logged(name, envs)
    global_ids = log.assign(episode=log.episode * envs + log.env).drop(columns="env")
    late_ids = log.assign(episode=log.groupby("env").episode.shift(fill_value=0))
    for form in (log, log.drop(columns="episode"), global_ids, late_ids):
        data = read_log(form)
        assert (counted(data), data.horizon) == (tally(steps), LIMIT)
    assert "not counted" in caplog.text


def test_a_reset_is_seen_without_next_states():
    log, steps = logged("FrozenLake-v1", 1)
    data = read_log(log.drop(columns="next_state"))
    assert data.start_counts[data.states.index("0")] == data.episodes
    assert not tally(steps[:-1]) - Counter(counted(data))


def test_the_smallest_autoreset_log_gives_its_risk():
    rows = []
    for episode in range(100):
        end = 1 + (episode % 5 == 4)
        rows += [f"{episode},0,0,{-10 * (end - 1)},{end},1", f"{episode + 1},{end},0,0,0,0"]
    data = read_log(table("episode,state,action,reward,next_state,terminated", *rows[:-1]))
    rewards = Rewards.from_columns({"next_state": [2]}, [-10], 0)
    assert plan_from_data(data, rewards, 0.5, horizon=1, smooth=False).cvar == pytest.approx(-4)


def test_a_start_that_overwrote_the_last_next_state_is_not_counted():
    log = logged("CliffWalking-v1", 1, "SameStep")[0]
    assert counted(read_log(log)) == tally(log[~log.truncated])


def test_episodes_that_really_begin_where_the_last_ended_are_kept():
    trips = table("episode,state,action,reward,next_state,terminal", "0,depot,out,0,town,0", "0,town,back,5,depot,1")
    trips = pd.concat([trips.assign(episode=episode) for episode in range(50)])
    assert counted(read_log(trips)) == {("depot", "out", "town", 0): 50, ("town", "back", "depot", 1): 50}
    for seed in range(40):
        size, random = (3, 30, 300)[seed % 3], np.random.default_rng(seed)
        walk = np.cumsum(random.integers(-1, 2, 301)) % size if seed % 2 else random.integers(size, size=301)
        cut = pd.DataFrame({"episode": np.arange(300) // 5, "state": walk[:-1], "action": 0, "next_state": walk[1:]})
        assert read_log(cut).transitions == 300


def test_episodes_without_ids():
    log = lake()
    bare = log.drop(columns="episode")
    for form in (
        bare,
        with_step(log).drop(columns=["episode", "truncated"]),
        bare.assign(at=range(1000, 1000 + len(log))),
    ):
        data = read_log(form)
        assert (counted(data), data.episodes) == (tally(log), log.episode.nunique())


def test_without_next_states_the_last_step_is_left_out_whatever_happened_in_it():
    log = lake()
    earlier = log[with_step(log).step < LIMIT - 1]
    assert (log.terminated & log.truncated).any()
    shifted = log.groupby("episode").state.shift(-1)
    for form in (
        log.drop(columns="next_state"),
        log.drop(columns=["next_state", "episode"]),
        log.drop(columns=["next_state", "truncated"]),
        log.drop(columns=["next_state", "truncated", "episode"]).assign(episode_starts=with_step(log).step == 0),
        log.drop(columns=["next_state", "truncated", "episode"]).assign(is_last=log.terminated | log.truncated),
        log.assign(next_state=shifted),
        log.assign(next_state=shifted.astype("Int64").astype(str).fillna("NA")),
    ):
        data = read_log(form)
        assert (counted(data), data.horizon) == (tally(earlier, seen_ends=False), LIMIT)
    with pytest.raises(TailwiseError, match="in which states its episodes ended"):
        plan_from_data(data, Rewards.from_columns({"next_state": [15]}, [1], 0), 0.5, other_rewards=True)


def test_a_whole_problem_gives_the_rewards_of_unnamed_endings():
    rewards = load_rewards("gym:FrozenLake-v1")
    named, unnamed = (read_log(lake().drop(columns=dropped)) for dropped in ([], ["next_state"]))
    for data in (named, unnamed):
        low, high = rewards.bracket(data.keys, data.states, data.actions)
        at_goal = (data.keys[:, 1] == data.states.index("14")) & (data.keys[:, 4] == 1)
        assert at_goal.any() and low.tolist() == high.tolist() == at_goal.tolist()


def test_a_last_row_may_hold_only_the_final_state():
    log = lake()
    finals = log.groupby("episode").tail(1).assign(state=lambda rows: rows.next_state, action=None, reward=None)
    rows = pd.concat([log, finals.assign(terminated=False, truncated=False)]).sort_index(kind="stable")
    for dropped in (["next_state"], ["next_state", "episode"]):
        assert counted(read_log(rows.drop(columns=dropped))) == tally(log)


@pytest.mark.parametrize(
    "lines",
    [
        ["episode,step,state,action,reward,terminal", "1,0,0,0,0,0", "1,1,1,0,1,1", "2,0,0,0,0,0", "2,1,1,0,1,1"],
        ["observations,actions,rewards,next_observations,terminals,timeouts", *["0,0,0,1,0,0", "1,0,1,2,1,0"] * 2],
        ["episode,state,action,next_state,terminal", "1,0,0,1,0", "1,1,0,,1", "2,0,0,1,0", "2,1,0,,1"],
        ["episode,time,s,a,r,s_prime", "1,0,0,0,0,1", "1,1,1,0,1,2", "2,0,0,0,0,1", "2,1,1,0,1,2"],
        ["obs,act,rew,done", *["[0],[0],[0.],[False]", "[1],[0],[1.],[ True]"] * 2],
    ],
)
def test_small_logs_of_each_shape_give_one_answer(lines):
    rewards = Rewards.from_columns({"state": [0, 1, 2]}, [0, 1, 0])
    assert plan_from_data(read_log(table(*lines)), rewards, 1, smooth=False).cvar == 1


def test_the_time_limit_is_told_from_real_endings():
    log = lake()
    merged = log.assign(terminated=log.terminated | log.truncated)
    assert counted(read_log(log)) == counted(read_log(merged.rename(columns={"terminated": "done"}))) == tally(log)
    with pytest.raises(TailwiseError, match=r"every row marked in 'truncated'.*rename it 'done'.*--ignore truncated"):
        read_log(merged)
    assert counted(read_log(merged, ignore="truncated")) == tally(merged)


def test_timestamps_do_no_harm():
    log = lake()
    stamps = pd.date_range("2024-01-01", periods=len(log), freq="s")
    for time in (stamps, stamps.astype(str), stamps.strftime("%d/%m/%Y %H:%M:%S"), np.arange(len(log)) % 24):
        assert counted(read_log(log.assign(time=time))) == tally(log)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log.drop(columns=["terminated", "truncated"]), "stops here, before the longest"),
        (lambda log: log.drop(columns=["episode", "terminated", "truncated"]), "where its episodes begin"),
        (
            lambda log: log.drop(columns="truncated").rename(columns={"episode": "patient"}),
            "'patient' meant as 'episode'",
        ),
        (lambda log: with_step(log, "t").drop(columns=["episode", "truncated"]), "'t' meant as 'step'"),
        (
            lambda log: log.drop(columns=["episode", "truncated"]).assign(done=log.terminated | log.truncated),
            "'done' meant as 'truncated'",
        ),
        (lambda log: with_step(log, "day")[::-1], "'day' meant as 'step'"),
        (lambda log: log.drop(columns="episode").assign(worker=np.arange(len(log)) % 4), "'worker' meant as 'env'"),
        (lambda log: log.assign(action=log.action.mask(log.index == 0)), "row 0: the action is missing"),
    ],
)
def test_logs_whose_steps_cannot_be_told_are_refused(change, message):
    with pytest.raises(TailwiseError, match=message):
        read_log(change(lake().drop(columns="next_state")))
