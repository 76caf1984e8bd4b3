"""A table as people and spreadsheets save it reads as the clean one does, or gets a message that says why not."""

import csv
import io
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailwise.errors import TailwiseError, TooLargeError
from tailwise.tabular.readers import files, read_log, read_problem, read_rewards

PROBLEM = """state,action,next_state,probability,reward,terminal,cost_wear
NA,go,007,0.25,-1.5,0,2
NA,go,NA,0.75,3,0,0
007,go,end,1,0.5,1,0.25
"""
REWARDS = "state,action,reward\nNA,go,-1.5\n007,go,2\n*,*,0.25\n"
LOG = "episode,state,action,next_state,terminal\n1,NA,go,007,0\n1,007,go,end,1\n2,NA,go,NA,0\n"


def describe_problem(source):
    model = read_problem(source)
    numbers = (model.outcome_keys, model.probability, model.reward, model.start, model.costs["cost_wear"])
    return model.states, model.actions, [array.tolist() for array in numbers]


def describe_rewards(source):
    rewards = read_rewards(source)
    return rewards.by, rewards.states, rewards.actions, rewards.keys.tolist(), rewards.values.tolist(), rewards.default


def describe_log(source):
    data = read_log(source)
    return data.states, data.keys.tolist(), data.counts.tolist(), data.start_counts.tolist(), data.sources


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


SAVED_AS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "windows line ends": lambda text: text.replace("\n", "\r\n"),
    "old mac line ends": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "notes below": lambda text: text + "\nSource: the workshop\n#checked in May,,\n",
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": each_line(lambda line: ",".join(f'"{c.replace(".", ",")}"' for c in line.split(","))),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", "   "),
    "declared separator": lambda text: "sep=:\n" + text.replace(",", ":"),
    "markdown": lambda text: header(lambda line: line + "\n|---|---|")(
        each_line(lambda line: f"| {line.replace(',', ' | ')} |")(text)
    ),
    "code fence": lambda text: f"```csv\n{text}```\n",
    "comment": lambda text: text + "# checked\n",
    "padding": lambda text: text.replace(",", " ,\u00a0"),
    "padded quotes": each_line(lambda line: " , ".join(f'"{cell}"' for cell in line.split(","))),
    "upper case": header(str.upper),
    "words": header(lambda line: line.replace("_", " ").title()),
    "wrapped titles": header(lambda line: line.replace("next_state", '"Next\nstate"')),
    "units": header(lambda line: line.replace("reward", "Reward (€)")),
    "row of units": header(lambda line: line + "\n-,,[kg]"),
    "primes": header(lambda line: line.replace("next_state", "state'")),
    "the field's titles": header(
        lambda line: line.replace("next_state", "idstateto").replace("state,", "idstatefrom,").replace("ac", "idac")
    ),
    "title rows": lambda text: "Reward by state and action and next state\nState, as of May;2024\n\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n\n,,\n  \n"),
    "empty columns": each_line(lambda line: f",{line},,"),
    "empty step column": header(lambda line: line + ",step"),
    "notes": lambda text: header(lambda line: line + ",notes")(text).rstrip() + ',"a, ""b""\nc"\n',
    "repeated header": lambda text: text + text.partition("\n")[0],
    "totals": lambda text: text + "Total,,\n",
    "unicode minus": lambda text: text.replace("-", "−"),
    "flags in words": lambda text: text.replace("end,1\n", "end,TRUE\n").replace(",1,0.25", ",Yes,0.25"),
}


@pytest.fixture
def saved(tmp_path):
    def save(text):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode())
        return path

    return save


READERS = [(PROBLEM, describe_problem), (REWARDS, describe_rewards), (LOG, describe_log)]
each_reader = pytest.mark.parametrize(("text", "describe"), READERS, ids=["problem", "rewards", "log"])


def test_the_clean_problem(saved):
    keys = [[0, 0, 0, 1, 0], [0, 0, 0, 0, 0], [0, 1, 0, 2, 1]]
    numbers = [keys, [0.25, 0.75, 1], [-1.5, 3, 0.5], [1, 0, 0], [2, 0, 0.25]]
    assert describe_problem(saved(PROBLEM)) == (("NA", "007", "end"), ("go",), numbers)


@each_reader
@pytest.mark.parametrize("way", SAVED_AS)
def test_ways_of_saving(saved, text, describe, way):
    clean = describe(saved(text))
    assert describe(saved(SAVED_AS[way](text))) == clean


@each_reader
def test_data_frames(saved, text, describe):
    clean = describe(saved(text))
    frame = pd.read_csv(io.StringIO(text), keep_default_na=False, dtype={"state": str, "next_state": str})
    for form in (
        frame,
        frame.astype(object),
        frame.astype("category"),
        frame.convert_dtypes(),
        frame.set_index(["state", "action"]),
        frame.reindex([0, 9, 1, 2]),
        saved(frame.to_csv()),
    ):
        assert describe(form) == clean


def test_a_name_that_pandas_lost_is_explained():
    with pytest.raises(TailwiseError, match=r"DataFrame, row 0: the state is missing.*keep_default_na"):
        read_problem(pd.read_csv(io.StringIO(PROBLEM)))


def rewards_of(saved, separator, *cells):
    rows = "".join(f's{row}{separator}"{cell}"\n' for row, cell in enumerate(cells))
    return read_rewards(saved(f"state{separator}reward\n{rows}")).values.tolist()


@pytest.mark.parametrize(
    ("separator", "cells", "values"),
    [
        (",", ["12.5%", "1/3", "−2", "1E-3", ".5", "+4.", "１２"], [0.125, 1 / 3, -2, 0.001, 0.5, 4, 12]),
        (",", ["$1,200.50", "(3)", "-$4", "5-", "1'000"], [1200.5, -3, -4, -5, 1000]),
        (",", ["1.234"], [1.234]),
        (",", ["1,234", "0.5"], [1234, 0.5]),
        (",", ["1,234", "1,234,567"], [1234, 1234567]),
        (",", ["1,234", "0,5"], [1.234, 0.5]),
        (";", ["1,234", "0,125"], [1.234, 0.125]),
        (";", ["1.234", "0.125"], [1.234, 0.125]),
        (";", ["1.234", "2.000,5", "1,234"], [1234, 2000.5, 1.234]),
        (";", ["1\u202f234,5 €", "33,3 %", "1,5E+03"], [1234.5, 0.333, 1500]),
        (";", ["0,5", "0.25"], [0.5, 0.25]),
    ],
)
def test_numbers(saved, separator, cells, values):
    assert rewards_of(saved, separator, *cells) == values


@pytest.mark.parametrize(
    ("separator", "cells"),
    [(",", ["7", "1,234"]), (";", ["7", "1,234"]), (";", ["7", "1.234"]), (";", ["0,5", "1.234"])],
)
def test_ambiguous_numbers(saved, separator, cells):
    with pytest.raises(TailwiseError, match=rf"row 3: the reward '{cells[1]}' is ambiguous. Write 1234 if"):
        rewards_of(saved, separator, *cells)


@pytest.mark.parametrize(
    "cell", ["NaN", "inf", "1e999", "#DIV/0!", "1/0", "1 1/2", "1½", "10²", "1_0", "1,2,3", "3 4", "-", ".", "1/2/2024"]
)
def test_what_is_not_a_number(saved, cell):
    with pytest.raises(TailwiseError, match=r"row 3: the reward '.*' is not a (finite )?number"):
        rewards_of(saved, ",", "1", cell)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    names=st.lists(st.from_regex(r"[a-zé0-9]([a-z,;\"' \t|]{0,4}[a-z0-9])?", fullmatch=True), min_size=1, max_size=4),
    values=st.lists(st.floats(-1e30, 1e30), min_size=4, max_size=4),
    separator=st.sampled_from(",;\t"),
    mark=st.sampled_from(".,"),
)
def test_what_a_csv_writer_wrote_comes_back(tmp_path_factory, names, values, separator, mark):
    rows = {f"{name}_": value for name, value in zip(names, values, strict=False)} | {"half": 0.5}
    path = tmp_path_factory.mktemp("written") / "table.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        cells = [(name, repr(value).replace(".", mark)) for name, value in rows.items()]
        csv.writer(file, delimiter=separator).writerows([("state", "reward"), *cells])
    rewards = read_rewards(path)
    assert dict(zip(rewards.states, rewards.values, strict=True)) == rows


def test_names(saved):
    text = 'state,reward\n1.0,1\n2.000000000000000000e+00,1\n007,1\n7,1\n1.50,1\nnan,1\n"1,0",1\n1e3,1\ne\u0301,1\n'
    assert read_rewards(saved(text)).states == ("1", "2", "007", "7", "1.50", "nan", "1,0", "1e3", "é")


def test_a_long_column_of_different_numbers(saved):
    values = np.random.default_rng(0).normal(size=70_000).tolist()
    text = "state;reward\n" + "".join(f"{row};{value}\n".replace(".", ",") for row, value in enumerate(values))
    assert read_rewards(saved(text + ";\n")).values.tolist() == values
    with pytest.raises(TailwiseError, match="row 70002: the reward 'x'"):
        read_rewards(saved(text + "last;x\n"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('Title\n\nstate,reward,notes\na,1,"two\nlines"\n\nb,x\n', "row 7: the reward 'x'"),
        ("state,reward\na,1,5\n", "row 2: there are 3 cells under a header of 2"),
        ("state,reward,\na,1,5,\n", "row 2: there are 4 cells"),
        ('state,reward,notes\na,1,"big\nb,2,\n', "row 2: a quote is not closed"),
        ('state,reward,notes\na,1\nb,2,"big\nc\n', "row 3: a quote is not closed"),
        ("state,reward\n-,EUR\na,1\n", "row 2: .* holds units"),
        ("state,reward,Reward\na,1,2\n", "columns 2 and 3 are both 'reward'"),
        ("state,reward\n", "no rows"),
        ("a,1\nb,2\n", "no header"),
        ("\n", "is empty"),
    ],
)
def test_broken_files(saved, text, message):
    with pytest.raises(TailwiseError, match=message):
        read_rewards(saved(text))


def test_files_that_are_not_tables(tmp_path):
    (tmp_path / "wide.csv").write_text(PROBLEM, encoding="utf-16")
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "")
    for name, message in {"wide.csv": "not UTF-8", "book.xlsx": "workbook", "none": "no file", "": "folder"}.items():
        with pytest.raises(TailwiseError, match=message):
            read_problem(tmp_path / name)


def test_oversized_files_are_refused_unread(saved, monkeypatch):
    monkeypatch.setattr(files, "_parse", None)
    path = saved(PROBLEM + "NA,go,NA,0,0\n" * 100_000)
    monkeypatch.setattr("tailwise.checks.available_memory", lambda: 10**7)
    with pytest.raises(TooLargeError, match="100,003 rows"):
        read_problem(path)
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10**6)
    with pytest.raises(TooLargeError, match="the limit is"):
        read_problem(path)


def test_tables_and_built_ins_import_nothing_heavy(saved):
    script = (
        "import sys; from tailwise.tasks.problems import load_problem; load_problem('grid:1');"
        "load_problem(sys.argv[1]); print({'pandas', 'gymnasium', 'scipy', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, saved(PROBLEM)], text=True) == "set()\n"


def test_a_short_row_that_begins_like_a_comment_is_data(tmp_path):
    (tmp_path / "pay.csv").write_text("state,reward,note\n# by bay\n# 1,5\n# 2,7,busy\n*,0\n")
    rewards = read_rewards(tmp_path / "pay.csv")
    assert (rewards.states, rewards.values.tolist()) == (("# 1", "# 2"), [5, 7])
