"""Tables that once gave a wrong answer in silence give the right one or a refusal, and their sound twins still read."""

import gzip
import io

import click
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner

from tailwise import TailwiseError, plan, plan_from_data, read_log, read_problem, read_rewards
from tailwise.cli.reading import reading_options
from tailwise.tabular.names import near_misses, plain_name
from tailwise.tabular.readers import is_log, read_dataset, read_possible

HEADER = "state,action,next_state,probability,reward"
MOVES = ("state,action,next_state,probability", "low,go,high,0.5", "low,go,low,0.5", "high,go,high,1")


@pytest.fixture
def file(tmp_path):
    def write(*lines):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        path.write_text("\n".join(lines) + "\n")
        return path

    return write


def voyages(file, dock, port, wreck):
    """One voyage in five is wrecked."""
    rows = (f'{trip},"{dock}",sail,"{wreck if trip % 5 == 4 else port}",1' for trip in range(100))
    return read_log(file("episode,state,action,next_state,terminated", *rows))


def worst_half(file, data, wreck, **options):
    rewards = read_rewards(file("next_state,reward", f'"{wreck}",-10', "*,0"), **options)
    return plan_from_data(data, rewards, 0.5, smooth=False).cvar


@pytest.mark.parametrize(
    ("form", "key"),
    [
        *[("[{}]", "2"), ("{}", "[2]"), ("[{}.]", "2"), ("tensor({})", "2.0"), ("({},)", "2"), ("array([{}])", "2")],
        *[("(0, {})", "0,2"), ("(0, {})", "(0,2)"), ("[0 {}]", "0, 2"), ("(np.int64(0), np.int64({}))", "0,2")],
        *[("({}, True)", "2,1"), ("('bay', {})", "bay,2"), ("c(0, {})", "[0, 2]")],
    ],
)
def test_tuples_and_arrays_match_however_they_are_printed(file, form, key):
    assert worst_half(file, voyages(file, *map(form.format, range(3))), key) == pytest.approx(-4)


@pytest.mark.parametrize("name", ["(0, 5]", "12 (3)", "f(2)", "(end)", "Smith, John", "[a b]", "(1-2)", "()"])
def test_other_names_keep_their_brackets(name):
    assert plain_name(name) == name


@pytest.mark.parametrize("slip", ["wrek", "Wreck", "wrekc", "wrecks", "wr eck", "wrack"])
def test_a_reward_for_a_misspelt_state_is_refused(file, slip):
    data = voyages(file, "dock", "port", "wreck")
    with pytest.raises(TailwiseError, match=rf"{slip!r}.* no row for 'wreck'.*--exact-names"):
        worst_half(file, data, slip)
    assert worst_half(file, data, slip, exact_names=True) == 0


@pytest.mark.parametrize(("states", "key"), [("012", "wreck"), (["0,0", "0,1", "0,2"], "2"), (["00", "01", "02"], "2")])
def test_rewards_for_another_kind_of_name_are_refused(file, states, key):
    with pytest.raises(TailwiseError, match="unknown state"):
        worst_half(file, voyages(file, *states), key)


def test_a_catastrophe_never_seen_is_accepted_and_named(file, caplog):
    assert worst_half(file, voyages(file, "dock", "port", "fault1"), "fault2") == 0
    assert "'fault2'" in caplog.text
    for pair in (("zone_a", "zone_b"), ("bayA", "bayB"), ("unsafe", "safe"), ("10", "1"), ("1,2", "2,1"), ("up", "us")):
        assert not list(near_misses(pair[:1], pair[1:]))


@pytest.mark.parametrize("slip", ["Tired", "tierd", "tired."])
def test_a_misspelt_state_in_a_problem_is_refused(file, slip):
    rows = (HEADER, "fresh,run,fresh,0.5,3", "fresh,run,tired,0.5,3", "tired,idle,tired,1,0")
    with pytest.raises(TailwiseError, match=rf"row 5: .*{slip!r}.*'tired'.*--exact-names"):
        read_problem(file(*rows, f"{slip},repair,fresh,1,0"))
    assert plan(read_problem(file(*rows, "tired,repair,fresh,1,0")), 4, 1).cvar == pytest.approx(8.625)


def test_families_of_names_are_no_slips(file, caplog):
    assert worst_half(file, voyages(file, "RRRR", "RRRG", "RRGG"), "RGGG") == 0
    rows = ("RRRR,go,s1_12,1,0", "RRRG,go,RRRR,1,0", "s1_12,stay,s1_12,1,0", "s11_2,go,RRRR,1,0")
    assert len(read_problem(file(HEADER, *rows)).states) == 4
    assert "not the start: 'RRRG', 's11_2'" in caplog.text


def test_exact_names_are_kept_apart(file):
    model = read_problem(
        file(HEADER, "AaBb,go,aabb,1,1", "aabb,go,[1],1,2", "[1],go,1,1,0", "1,go,1,1,0"), exact_names=True
    )
    assert model.states == ("AaBb", "aabb", "[1]", "1")


def sale(file, title, first=1, second=2):
    rows = (
        f"{first},open,hold,open,1,-5,0",
        f"{first},open,sell_early,gone,1,2,1",
        f"{second},open,sell_late,gone,1,9,1",
    )
    return file(f"{title},{HEADER},terminal", *rows)


@pytest.mark.parametrize("title", ["period", "time", "t", "stage", "Month", "Week No", "Jahr", "k"])
def test_a_column_that_may_be_the_step_is_refused(file, title):
    with pytest.raises(TailwiseError, match=rf"{title!r} meant as 'step'.*--ignore"):
        read_problem(sale(file, title))
    assert plan(read_problem(sale(file, title), ignore=[title.upper()]), 2, 1).cvar == 9
    assert plan(read_problem(sale(file, "step")), 2, 1).cvar == 4


@pytest.mark.parametrize(("title", "values"), [("month", ("Jan", "Feb")), ("Jahr", (2024, 2025))])
def test_steps_under_other_names_are_refused_too(file, title, values):
    with pytest.raises(TailwiseError, match="meant as 'step'"):
        read_problem(sale(file, title, *values))


def test_columns_that_cannot_be_the_step_are_named(file, caplog):
    for title, values in (("time", (0.5, 1.5)), ("year", (2024, 2024)), ("km", (10, 35))):
        assert plan(read_problem(sale(file, title, *values)), 2, 1).cvar == 9
        assert f"columns not used: {title!r}" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (("time,next_state,reward", "2,high,10", ",*,0"), "'time' meant as 'step'"),
        (("wk,next_state,reward", "2,high,10", ",*,0"), "'wk' meant as 'step'"),
        (("month,state,action,next_state,reward", "0,a,x,a,1", "1,a,x,a,9"), "'month' meant as 'step'"),
        (("weather,state,action,next_state,reward", "sun,a,x,a,1", "rain,a,x,a,9"), "differ in 'weather'"),
    ],
)
def test_a_reward_table_with_an_unknown_key_is_refused(file, rows, message):
    with pytest.raises(TailwiseError, match=message):
        read_rewards(file(*rows))


def test_rewards_that_can_never_apply(file, caplog):
    moves = read_problem(file(*MOVES), need_reward=False)

    def value(*rows):
        return plan(read_rewards(file(*rows, "*,*,0")).applied_to(moves, 3), 3, 1).cvar

    assert value("step,next_state,reward", "2,high,10") == 8.75
    for rows in (["3,high,10"], ["2,low,1", "3,high,10"]):
        with pytest.raises(TailwiseError, match="step 3, which can never apply"):
            value("step,next_state,reward", *rows)
    with pytest.raises(TailwiseError, match="no outcome has state 'high', next_state 'low'"):
        value("state,next_state,reward", "high,low,1")
    assert value("step,next_state,reward", "0,high,10", "7,high,10") == 5
    assert "past the horizon" in caplog.text


@pytest.mark.parametrize(
    "lines",
    [
        ['"","action","start.state","end.state","probability","reward"',
         '"1","go","a","b",0.5,1', '"2","go","a","a",0.5,1', '"3","go","b","b",1,4'],
        ['"state" "action" "next_state" "probability" "reward"', '"1" 0 0 1 0.5 1', '"2" 0 0 0 0.5 1', '"3" 1 0 1 1 4'],
        ["# state action next_state probability reward", "0 0 1 0.5 1", "0 0 0 0.5 1", "1.0e+00 0 1 1 4"],
        ["s,a,s',p,r", "0,0,1,0.5,1", "0,0,0,0.5,1", "1,0,1,1,4"],
    ],
)  # fmt: skip
def test_tables_as_r_and_numpy_write_them(file, lines):
    assert plan(read_problem(file(*lines)), 4, 0.5).cvar == pytest.approx(7.75)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["action,state,low,high,reward", "go,low,0.5,0.5,1", "go,high,0,1,4"], "is a matrix.*melt"),
        ([f"idoutcome,{HEADER}", "0,0,0,0,1,1", "1,0,0,0,1,3"], "sum to 2, but to 1 for each value of 'idoutcome'"),
        (["state,action,next_state,probability,cost", "a,x,a,1,1"], "--minimise cost"),
        ([f"{HEADER},initial", "a,x,b,1,1,0", "b,x,a,1,1,1"], "--start, and pass --ignore initial"),
        (["obs_0,obs_1,action,next_state,probability,reward", "0,0,x,a,1,1"], r"several columns \(obs_0, obs_1\)"),
        ([f"{HEADER},discount", "a,x,a,1,1,0.9"], "--discount"),
    ],
)
def test_the_right_cause_is_named(file, lines, message):
    with pytest.raises(TailwiseError, match=message):
        read_problem(file(*lines))


def test_other_formats(tmp_path):
    text = "episode,state,action,next_state\n1,0,0,1\n1,1,0,0\n"
    frame = pd.read_csv(io.StringIO(text)).assign(state=[[0], [1]])
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(text.encode()))
    frame.to_parquet(tmp_path / "log.parquet")
    frame.to_feather(tmp_path / "log.arrow")
    frame.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    table = pa.Table.from_pandas(frame)
    with pa.ipc.new_stream(tmp_path / "log.arrows", table.schema) as stream:
        stream.write(table)
    paths = list(tmp_path.iterdir())
    assert all(map(is_log, paths))
    for source in (*paths, table, {title: np.array(list(values)) for title, values in frame.items()}):
        assert read_log(source).keys.tolist() == [[0, 0, 0, 1, 0], [0, 1, 0, 0, 0]]
    np.savez(tmp_path / "log.npz", **{title: np.array(list(values)) for title, values in frame.items()})
    assert read_dataset(tmp_path / "log.npz").transitions == 2
    for path in paths:
        path.write_bytes(path.read_bytes()[:-20])
        with pytest.raises(TailwiseError, match="cannot be read"):
            read_log(path)
    for name, kind in (("a.json", "JSON"), ("a.mdp", "Cassandra"), ("a.prism", "PRISM"), ("a.npy", "arrays")):
        (tmp_path / name).write_text("x")
        with pytest.raises(TailwiseError, match=kind):
            read_problem(tmp_path / name)


def test_a_command_names_what_none_of_its_readers_used(file, caplog):
    path = file("Pay by state", "state,reward,cost,owner,time", "a,1,2,Ann,3", "b,1,2,Bo,4", "# checked", "Total,2,4")

    @click.command()
    @reading_options
    def command():
        click.echo([read_rewards(path, column).values.tolist() for column in ("reward", "cost")])

    assert CliRunner().invoke(command, ["--ignore", "time"]).stdout == "[[1.0, 1.0], [2.0, 2.0]]\n"
    assert [message.removeprefix(f"{path}: ") for message in caplog.messages] == [
        "columns not used: 'owner'.",
        "the header is in row 2, and the rows above it are not used.",
        "rows skipped as notes, units, headers or totals: 5.",
        "row 6 is the total of the others, and is skipped.",
    ]


def test_possible_outcomes_need_no_values(file):
    possible = read_possible(file(*MOVES, "high,go,low,0"))
    assert (possible.by, possible.keys.tolist()) == (
        ("state", "action", "next_state"),
        [[0, 0, 1], [0, 0, 0], [1, 0, 1]],
    )
    with pytest.raises(TailwiseError, match="in full"):
        read_possible(file("state,action,next_state", "*,*,*"))
