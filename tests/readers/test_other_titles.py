"""A column under a title of the user's own is known by what it holds, and one that only looks alike is passed over."""

import io

import numpy as np
import pandas as pd
import pytest

import tailwise as tw
from tailwise.tabular.names import near_misses, suggest
from tailwise.tabular.readers.logs import is_log


def table(*lines):
    return pd.read_csv(io.StringIO("\n".join(lines)), dtype=str, keep_default_na=False)


def voyages():
    """Of three days each, unless a wreck ends them."""
    random, rows = np.random.default_rng(0), []
    for episode in range(40):
        places = ["port", *random.choice(["port", "sea", "wreck"], 3)]
        days = min([*places, "wreck"].index("wreck"), 3)
        rows += [(episode, places[day], "sail", places[day + 1], places[day + 1] == "wreck") for day in range(days)]
    return pd.DataFrame(rows, columns=["episode", "state", "action", "next_state", "terminal"])


@pytest.mark.parametrize(
    ("title", "going_on", "ended"), [("mask", 1, 0), ("discount", 0.99, 0), ("sunk", "no", "yes"), ("why", "", "rock")]
)
def test_an_ending_in_a_log(title, going_on, ended):
    log = voyages().assign(**{title: lambda log: np.where(log.terminal, ended, going_on)})
    with pytest.raises(tw.TailwiseError, match=f"'{title}' meant as 'terminal'.*let true mean the end"):
        tw.read_log(log.drop(columns="terminal"))
    assert tw.read_log(log).transitions == len(log)


def test_other_columns_of_a_log():
    log = voyages()
    with pytest.raises(tw.TailwiseError, match="'arrival' meant as 'next_state'"):
        tw.read_log(log.rename(columns={"next_state": "arrival"}))
    with pytest.raises(tw.TailwiseError, match=r"how often a row happened.*--ignore count"):
        tw.read_log(log.assign(count=log.index % 3 + 1))
    harmless = log.drop(columns="terminal").assign(count=1, windy=log.index % 2, stop=log.index % 9)
    assert tw.read_log(harmless).transitions == len(log)


def test_an_ending_in_a_problem():
    def problem(upkeep):
        rows = ("on,run,on,0.5,3,0", "on,run,scrap,0.5,-8,1", f"scrap,run,scrap,1,{upkeep},0")
        return tw.read_problem(table("state,action,next_state,probability,reward,kaput", *rows))

    with pytest.raises(tw.TailwiseError, match="'kaput' meant as 'terminal'"):
        problem(-1)
    assert tw.plan(problem(0), 2, 1).value == -3.75


@pytest.fixture
def road():
    rows = ("low,go,high,0.5,0", "low,go,pit,0.5,1", "low,rest,low,1,0", "high,go,high,1,0")
    return tw.read_problem(table("state,action,next_state,probability,terminal", *rows), need_reward=False)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (("state,destination,reward", "low,high,10", "*,,0"), "'destination' meant as 'next_state'"),
        (("state,decision,reward", "low,rest,10", "high,go,0"), "'decision' meant as 'action'"),
        (("origin,next_state,reward", "low,high,10", ",*,0"), "'origin' meant as 'state'"),
        (("state,reward", "pit,-5", "low,1", "*,0"), "'pit' can never be paid.*next_state"),
        (("state,reward", "pit,-5", "low,1", "high,2"), "'pit' can never be paid"),
    ],
)
def test_rewards_that_would_be_paid_elsewhere_or_never(road, lines, message):
    with pytest.raises(tw.TailwiseError, match=message):
        tw.read_rewards(table(*lines)).applied_to(road, 2)


def test_a_log_shows_too_that_a_reward_is_never_paid():
    rewards = tw.read_rewards(table("state,reward", "wreck,-4", "*,1"))
    with pytest.raises(tw.TailwiseError, match="'wreck' can never be paid"):
        tw.plan_from_data(tw.read_log(voyages()), rewards, 1)


def test_a_table_may_describe_its_states_and_list_them_all(road):
    rewards = tw.read_rewards(table("state,label,note,reward", "pit,pit,deep,-1", "low,low,high,-1", "high,high,,2"))
    assert rewards.applied_to(road, 2).reward.tolist() == [-1, -1, -1, 2]


@pytest.mark.parametrize(
    ("title", "cell", "default"),
    [("total_above", 5, 0), ("wealth", "<3", ""), ("weather", "rain", "*"), ("budget", 5, 0)],
)
def test_a_condition_that_a_rule_cannot_have(title, cell, default):
    with pytest.raises(tw.TailwiseError, match=f"does '{title}' say when a row applies"):
        tw.read_policy(table(f"state,action,{title}", f"low,rest,{cell}", f"*,go,{default}"))


def test_a_rule_may_have_notes_and_values():
    rule = tw.read_policy(table("state,action,max_q,total_visits,why", "low,rest,1.5,7,safe", "*,go,2,9,"))
    assert rule.actions == ("rest", "go")


def test_slips_in_short_names_and_numbers():
    for pair in (("pti", "pit"), ("0.50", "0.5"), ("0.30000000000000004", "0.3"), ("1,0.250", "1,0.25")):
        assert list(near_misses(pair[:1], pair[1:])) == [pair]
    assert not list(near_misses(["0.5", "1,2", "132"], ["0.55", "2,1", "123"]))
    assert suggest("PIT", ["road", "pit"]) == "Did you mean 'pit'?"


@pytest.mark.parametrize("printed", ["b'wreck'", "'wreck'", "Place.WRECK", "**wreck**"])
def test_a_name_as_python_prints_it_is_a_slip(printed):
    assert list(near_misses(["wreck"], [printed, "north.wreck"])) == [("wreck", printed)]


def test_short_names_in_two_spellings():
    log = voyages()
    with pytest.raises(tw.TailwiseError, match="'Up' is spelt 'up'"):
        tw.read_log(log.assign(action=np.where(log.index == 3, "Up", "up")))
    assert tw.read_log(log.assign(action=np.where(log.index == 3, "Aa", "AA"))).actions == ("AA", "Aa")


def test_a_log_is_told_from_a_problem_despite_its_titles(tmp_path):
    path = tmp_path / "table.csv"
    for header, expected in (("run,obs,act,next_obs,term", True), ("state,action,next_state,Pr,terminal", False)):
        path.write_text(header)
        assert is_log(path) == expected
    with pytest.raises(tw.TailwiseError, match="If the table is a log, pass --ignore prob"):
        tw.read_problem(voyages().drop(columns="episode").assign(prob=0.5, reward=0))
