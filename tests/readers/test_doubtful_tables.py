"""Files that could be misread in silence, and logs that could be counted twice."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailwise import Dataset, TailwiseError, read_log, read_problem
from tailwise.tabular.readers import files
from tailwise.tabular.sorting import row_order

HEADER = "state,action,next_state,probability,reward"


@pytest.fixture
def read(tmp_path):
    def read(*lines, encoding="utf-8"):
        (tmp_path / "table.csv").write_text("\n".join(lines) + "\n", encoding)
        return read_problem(tmp_path / "table.csv")

    return read


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-16", "utf-32-le"])
def test_wide_encodings_are_refused(read, encoding):
    with pytest.raises(TailwiseError, match="not UTF-8"):
        read(HEADER, "ab,go,ab,1,12", encoding=encoding)


@pytest.mark.parametrize(
    ("titles", "plain", "spilt"),
    [
        ("note", "5", "1,200"),
        ("note", "5,", "1,200,"),
        ("note", "5,cheap", "1,200"),
        ("note", "5", "2,5"),
        ("note", "5", "-$1,200.50"),
        ("", "5,", "1,200"),
        ("count", "5,17", "1,200,"),
        ("cost,note", "5,1", "1,200,3"),
    ],
)
def test_a_number_that_spills_into_an_unused_column_is_refused(read, titles, plain, spilt):
    with pytest.raises(TailwiseError, match=r"row 3: is \S+ one reward, or two cells"):
        read(f"{HEADER},{titles}", f"a,stay,a,1,{plain}", f"a,go,a,1,{spilt}")


@pytest.mark.parametrize("ends", [("5,100", "1,200"), ("5,", "1,20"), ("5", "1,dear"), ("5,cheap", "1,2024")])
def test_ordinary_unused_columns_are_passed_over(read, ends):
    assert read(f"{HEADER},note", f"a,stay,a,1,{ends[0]}", f"a,go,a,1,{ends[1]}").reward.tolist() == [5, 1]


names = st.sampled_from(
    ["a", " a", '"a"', ' "a"', '"a" ', '"a,b"', 'a"b', '"a""b"', '"a', "3.0", "007", "NA", "#1", ""]
)
amounts = st.sampled_from(
    ["1", " 1.234", "-2e3", ".5", "+4.", "nan", "1e999", "1_0", "0x1", "5%", '"7"', "", "1,5", "٣"]
)


@given(st.lists(st.tuples(names, amounts), min_size=1, max_size=2), st.sampled_from(",;\t"))
def test_arrow_reads_plain_numbers_as_our_own_rules_do(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "either.csv"
    lines = [HEADER.split(","), *(("s", action, "s", "1", reward) for action, reward in rows[:1])]
    lines += [("t", action, "s", "1", reward) for action, reward in rows[1:]]
    path.write_text("\n".join(map(separator.join, lines)), "utf-8")

    def outcome():
        try:
            model = read_problem(path)
        except TailwiseError as error:
            return str(error)
        return model.actions, model.reward.tolist()

    quick = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "is_amount", lambda _: False)
        assert outcome() == quick


@given(st.integers(0, 99), st.sampled_from([2, 1000, 2**40]))
def test_rows_sort_as_numpy_sorts_them(seed, size):
    columns = np.random.default_rng(seed).integers(size, size=(3, seed))
    assert row_order(*columns).tolist() == np.lexsort(columns[::-1]).tolist()


def episodes(seed, count, steps, mishap):
    walks = np.random.default_rng(seed).random((count, steps + 1)) < mishap
    walks[:, 0] = False
    columns = {"state": walks[:, :-1].ravel() * 1, "action": "go", "next_state": walks[:, 1:].ravel() * 1}
    return pd.DataFrame({"episode": np.repeat(np.arange(count), steps), **columns})


@pytest.mark.parametrize(("steps", "mishap"), [(1, 0.0), (1, 0.01), (3, 0.5), (30, 0.5)])
def test_logs_that_share_some_episodes_are_refused(tmp_path, steps, mishap):
    log = episodes(0, 300, steps, mishap)
    read_log(log[log.episode < 200]).save(tmp_path / "may")
    with pytest.raises(TailwiseError, match="share 3 episode"):
        Dataset.load(tmp_path / "may") + read_log(log[log.episode >= 197])
    assert (Dataset.load(tmp_path / "may") + read_log(log[log.episode >= 200])).transitions == len(log)


@pytest.mark.parametrize("steps", [3, 30])
def test_an_overlap_is_seen_despite_an_unfinished_episode_or_new_ids(steps):
    log = episodes(1, 300, steps, 0.5)
    early, late = read_log(log[: 200 * steps + 1]), log[log.episode >= 170]
    for shift in (0, 170, 5000):
        with pytest.raises(TailwiseError, match="seem to share"):
            early + read_log(late.assign(episode=late.episode - shift))


@pytest.mark.parametrize(("steps", "mishap"), [(1, 0.1), (1, 0.5), (3, 0.2), (30, 0.01), (30, 0.5)])
def test_independent_logs_that_all_count_from_zero_add_up(steps, mishap):
    logs = [read_log(episodes(seed, 200 + seed, steps, mishap)) for seed in range(30)]
    assert sum(logs[1:], logs[0]).episodes == sum(range(200, 230))
