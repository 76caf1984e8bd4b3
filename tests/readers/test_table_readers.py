"""What the rows of a problem, a reward table and a log mean."""

import io
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailwise.errors import TailwiseError
from tailwise.tabular.readers import is_log, read_dataset, read_log, read_problem, read_rewards

HEADER = "state,action,next_state,probability,reward"


def table(header, *rows):
    """A DataFrame of text, whose rows are labelled as the lines of a file."""
    frame = pd.read_csv(io.StringIO("\n".join([header, *rows])), dtype=str, keep_default_na=False)
    return frame.set_axis(frame.index + 2)


def lottery(*chances):
    return table(HEADER, *(f"a,go,a,{chance},{prize}" for prize, chance in enumerate(chances)))


@pytest.mark.parametrize(
    "chances",
    [[0.333] * 3, [0.33] * 3, [0.17] * 6, [0.14] * 7, [0.13, 0.88], [0.5, 0.167, 0.167, 0.167], [0.1, 0.45, 0.46]],
)
def test_rounded_probabilities_are_rescaled(chances):
    assert read_problem(lottery(*chances)).probability == pytest.approx(np.array(chances) / sum(chances))


@pytest.mark.parametrize(
    "chances",
    [
        *([0.5, 0.4], [0.3] * 3, [0.99], [0.95, 0.04], [0.9, 0.11], [0.5, 0.497], [0.01] * 90, [0], [50, 50]),
        *([0.9, 0.05, 0.04], [0.1, 0.45, 0.44]),  # a row of 0.01 may be missing
    ],
)
def test_other_sums_are_refused(chances):
    with pytest.raises(TailwiseError, match=rf"row 2: .* 'go' in state 'a' sum to {sum(chances):.10g}, not 1"):
        read_problem(lottery(*chances))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(1, 1000), min_size=2, max_size=12), st.integers(3, 8))
def test_any_rounded_distribution_is_read(weights, decimals):
    true = np.array(weights) / sum(weights)
    model = read_problem(lottery(*(f"{chance + 1e-13:.{decimals}f}" for chance in true)))
    found = np.bincount(model.reward.astype(int), model.probability, len(true))
    assert found == pytest.approx(true, abs=len(true) * 10.0**-decimals)


def test_percentages_in_the_title():
    frame = lottery(25, 75).rename(columns={"probability": "Probability (%)"})
    assert read_problem(frame).probability.tolist() == [0.25, 0.75]


def test_equal_rows_are_separate_outcomes():
    assert read_problem(table(HEADER, "a,go,a,0.5,1", "a,go,a,0.5,1")).probability.tolist() == [0.5, 0.5]


def test_numbered_states_are_in_order_but_the_first_row_starts():
    frame = table(HEADER, "10,1,2.0,1,0", "2,1,10.0,1,0")
    model = read_problem(frame)
    assert (model.states, model.start.tolist()) == (("2", "10"), [0, 1])
    for start in (2, "2", "2.0", {"2.0": 1}):
        assert read_problem(frame, start=start).start.tolist() == [1, 0]
    with pytest.raises(TailwiseError, match="start '3' is not a state"):
        read_problem(frame, start=3)


@pytest.mark.parametrize("first", [0, 1])
def test_steps_count_from_zero_or_one(first):
    model = read_problem(table(f"step,{HEADER}", f"{first + 1},b,go,c,1,5", f"{first},a,go,b,1,2"))
    assert (model.layers, model.reward.tolist(), model.states[model.start.argmax()]) == (2, [2, 5], "a")


def test_exploration_needs_no_reward():
    frame = lottery(0.5, 0.5)
    assert read_problem(frame, need_reward=False).reward.tolist() == [0, 1]
    assert read_problem(frame.drop(columns="reward"), need_reward=False).reward.tolist() == [0, 0]
    with pytest.raises(TailwiseError, match="no column 'reward'"):
        read_problem(frame.drop(columns="reward"))


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        (HEADER, ["a,go,a,1,0", "a,stay,b,1,0"], "row 3: the next state 'b' has no rows"),
        (HEADER, ["a,go,a,1,0", "a,stay,a,1,NaN"], "row 3: the reward 'NaN'"),
        (HEADER, ["a,go,a,1.5,0", "a,go,a,-0.5,0"], "row 3: the probability is negative"),
        (HEADER, ["a,go,a,1,0", "a,go,a,1,0"], "sum to 2"),
        (f"{HEADER},termnal", ["a,go,a,1,0,1"], "'termnal' meant as 'terminal'"),
        (f"{HEADER},Final", ["a,go,a,1,0,1"], "'Final' meant as 'terminal'"),
        (f"{HEADER},terminal", ["a,go,a,1,0,maybe"], "row 2: the terminal 'maybe' is neither"),
        (f"{HEADER},step", ["a,go,a,1,0,0.5"], "row 2: the step '0.5' is not a whole number"),
        (f"{HEADER},step", ["a,go,a,1,0,2024"], "the earliest step is 2024"),
    ],
)
def test_faulty_problems(header, rows, message):
    with pytest.raises(TailwiseError, match=message):
        read_problem(table(header, *rows))


TWO_STATES = table(f"{HEADER},Cost Wear", "a,go,a,0.5,1,7", "a,go,b,0.5,2,8", "b,go,a,1,3,9")


@pytest.mark.parametrize(
    ("header", "rows", "paid"),
    [
        ("state,reward", ["a,1", "b,2", "a,1"], [1, 1, 2]),
        ("next_state,reward", ["*,-1", "b,2"], [-1, 2, -1]),
        ("State (next),reward", ["*,-1", "b,2"], [-1, 2, -1]),
        ("state,action,reward", ["a,*,4", "*,*,0"], [4, 4, 0]),
        ("state,action,reward", ["a,go,4", "*,,1"], [4, 4, 1]),
        ("state,reward", ["*,3"], [3, 3, 3]),
        ("state,reward", ["a,1", "b,2", "Total,3", ","], [1, 1, 2]),
        ("terminal,reward", ["no,1", "yes,5"], [1, 1, 1]),
        ("step,reward", ["1,4", "2,5"], [4, 4, 4, 5, 5, 5]),
        ("step,state,reward", ["0,a,1", "1,b,2", "*,*,0"], [1, 1, 0, 0, 0, 2]),
    ],
)
def test_reward_tables(header, rows, paid):
    rewards = read_rewards(table(header, *rows))
    assert rewards.applied_to(read_problem(TWO_STATES), 2).reward.tolist() == paid
    assert set(rewards.states) <= {"a", "b"}


def test_a_problem_serves_as_rewards_or_costs():
    assert read_rewards(TWO_STATES).values.tolist() == [1, 2, 3]
    for typed in ("cost wear", "Wear", "cost"):
        assert read_rewards(TWO_STATES, typed).values.tolist() == [7, 8, 9]
    assert read_rewards(table("state,cost_fuel", "a,4"), "cost_fuel").values.tolist() == [4]


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("state,reward", ["a,1", "b,2", "a,3"], "row 4: row 2 has the same keys"),
        ("state,reward", ["*,1", "*,2"], "row 3: row 2 has the same keys"),
        ("state,action,reward", ["a,go,1", "b,*,2"], r"row 3: \* stands for the action alone"),
        ("state,acton,reward", ["a,go,1"], "'acton' meant as 'action'"),
        ("state,goes to,reward", ["a,b,1", "*,*,0"], "'goes to' has a"),
        ("action,reward", ["Stay,1", "stay,1"], "'stay' is spelt 'Stay'"),
        ("step,reward", ["1,5", "*,0"], "may mean the first or the second"),
        ("name,reward", ["a,1"], "at least one of the columns"),
        ("episode,state,reward", ["1,a,1"], "is a log"),
    ],
)
def test_faulty_reward_tables(header, rows, message):
    with pytest.raises(TailwiseError, match=message):
        read_rewards(table(header, *rows))


LOG = "episode,state,action,next_state,terminal"


def counted(data):
    rows = zip(data.keys.tolist(), data.counts.tolist(), strict=True)
    return {(h, data.states[s], data.actions[a], data.states[to], end): n for (h, s, a, to, end), n in rows}


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.text("abc", min_size=2, max_size=5), min_size=1, max_size=6), st.integers(0, 99))
def test_logs_count_as_a_loop_does_in_any_order(walks, seed):
    rows = [
        (episode, step, walk[step], "go", walk[step + 1], int(step == len(walk) - 2 and walk[-1] == "c"))
        for episode, walk in enumerate(walks)
        for step in range(len(walk) - 1)
    ]
    frame = pd.DataFrame(rows, columns=["episode", "step", "state", "action", "next_state", "terminal"])
    forms = (
        frame,
        frame.sample(frac=1, random_state=seed),
        frame.assign(step=frame.step + 1, episode=-frame.episode, reward="ignored"),
        frame.assign(step=range(len(frame))),
        frame.sort_values("step").drop(columns="step"),
    )
    for form in forms:
        data = read_log(form, per_step=True)
        assert counted(data) == Counter(row[1:] for row in rows)
        assert data.horizon == max(map(len, walks)) - 1
        assert data.start_counts.tolist() == [sum(walk[0] == state for walk in walks) for state in data.states]
        assert data.sources == read_log(frame).sources
    assert counted(read_log(frame, horizon=1)) == Counter((0, *row[2:]) for row in rows)
    assert counted(read_log(frame, per_step=True, horizon=1)) == Counter(row[1:] for row in rows if row[1] == 0)


def test_logs_add_up_but_not_to_themselves():
    first, second = read_log(table(LOG, "1,a,go,b,1")), read_log(table(LOG, "2,a,go,b,1", "3,a,go,b,1"))
    assert ((first + second).episodes, first.offered, first.known_start) == (3, None, None)
    with pytest.raises(TailwiseError, match="same data"):
        first + read_log(table(LOG.upper(), "x, a,go,b,TRUE"))


def test_observations_keep_the_names_that_environments_get():
    frame = pd.DataFrame({"episode": [0], "state": [(4, True)], "action": [1.0], "next_state": [np.array([5, 0])]})
    assert counted(read_log(frame)) == {(0, "4,1", "1", "5,0", 0): 1}


def test_running_out_of_time_is_not_an_end():
    rows = ["1,a,go,a,0,0", "1,a,go,a,1,1"]
    assert counted(read_log(table("episode,state,action,next_state,done,truncated", *rows))) == {
        (0, "a", "go", "a", 0): 2
    }


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        (LOG, ["1,a,go,b,0", "2,a,go,a,0", "1,c,go,a,0"], r"row 4: the state is 'c'.*\(row 2\) led to 'b'"),
        (LOG, ["1,a,go,b,1", "1,b,go,a,0"], "row 3: its episode already ended in row 2"),
        (f"{LOG},truncated", ["1,a,go,b,0,1", "1,b,go,a,0,0"], "row 3: its episode already ended"),
        (f"{LOG},step", ["1,a,go,a,0,0", "1,a,go,a,0,0"], "row 3: episode '1' has step 0 twice"),
        (f"{LOG},step", ["1,a,go,a,0,1", "1,a,go,a,0,3"], "row 3: episode '1' lacks step 2"),
        (f"{LOG},step", ["1,a,go,a,0,0", "2,a,go,a,0,4"], "row 3: episode '2' lacks step 0"),
        (LOG, ["1,a,left,a,0", "1,a,Left,a,0", "1,a,left,a,0"], "row 3: the action 'Left' is spelt 'left'"),
        (LOG.replace("terminal", "done"), ["1,a,go,a,0", "1,a,go,a,1"], "row 3: 'done' may mean that time ran out"),
    ],
)
def test_faulty_logs(header, rows, message):
    with pytest.raises(TailwiseError, match=message):
        read_log(table(header, *rows))


def test_datasets_come_from_logs_or_archives(tmp_path):
    log, archive, problem = tmp_path / "log.csv", tmp_path / "data.npz", tmp_path / "problem.csv"
    table(LOG, "1,a,go,b,1").to_csv(log)
    TWO_STATES.to_csv(problem)
    read_dataset(log).save(archive)
    assert counted(read_dataset(archive)) == {(0, "a", "go", "b", 1): 1}
    assert [is_log(path) for path in (log, archive, problem, "grid:1")] == [True, False, False, False]
    with pytest.raises(TailwiseError, match="is a tailwise dataset"):
        read_problem(archive)


@pytest.mark.parametrize("title", ["is_done", "Is Terminated?"])
def test_other_titles_for_the_end(title):
    assert read_problem(table(f"{HEADER},{title}", "a,go,a,1,1,1")).terminal.tolist() == [True]


@pytest.mark.parametrize("title", ["done_flag", "episode end", "EndFlag", "ends episode", "term", "trunc"])
def test_a_flag_that_may_end_the_episode_is_not_passed_over(title):
    with pytest.raises(TailwiseError, match=f"is the column '{title}' meant as"):
        read_log(table(f"episode,state,action,next_state,{title}", "1,a,go,a,0", "1,a,go,b,1"))


def test_unrelated_columns_are_not_taken_for_misspellings():
    log = table("episode,state,action,next_state,site,stop,end,final price", "1,a,go,b,1,2,12:30,9.5")
    assert read_log(log).transitions == 1


def test_short_titles_are_keys_of_a_reward_table():
    assert read_rewards(table("state,act,next,reward", "a,go,b,1")).by == ("state", "action", "next_state")
