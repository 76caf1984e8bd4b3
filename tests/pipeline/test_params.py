import json
from pathlib import Path

import pytest

from tailwise.errors import TailwiseError
from tailwise.pipeline.jobs import plain
from tailwise.pipeline.params import overlay, read_params, validate
from tailwise.pipeline.section import Limits
from tailwise.risk import Limit
from tailwise.studies.problems.settings import Problems
from tailwise.studies.reward_free.settings import RewardFree

ROOT = Path(__file__).parents[2]
CLEAN = """\
problems:
  lake:
    problem: gym:FrozenLake-v1
    env_args: {is_slippery: false, map_name: 4x4}
    horizon: 20
    per_start: true
    taus: [0.0003, 0.5]
    explore:
      transitions: [30000]
      explorer: ucrl
"""


@pytest.fixture
def read(tmp_path):
    def experiment(content):
        path = tmp_path / "params.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return validate("problems", read_params(path)["problems"], Problems, "params.yaml")["lake"]

    return experiment


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("problems", "\ufeffproblems"),
        ("\n", "\r\n"),
        ("\n", "  \n\n"),
        ("problems", "---\n# My study\nproblems"),
        ("0.0003", "3e-4"),
        ("[0.0003, 0.5]", "[.5, '0.0003', 0.50]"),
        *(("[30000]", count) for count in ("30000", "3e4", "3.0E+4", "30_000", "30,000", "30000.0")),
        ("horizon: ", "horizon:\N{NO-BREAK SPACE}"),
        ("horizon", "HORIZON"),
        ("per_start: true", "Per-Start: Yes"),
        ("ucrl", "UCRL"),
        ("gym:", "Gym:"),
        ("false", "No"),
        ("horizon: 20", "horizon: 20\n    eta:\n    logs: null"),
        ("horizon: 20", "<<: {horizon: 20}"),
    ],
)
def test_files_as_people_save_them_mean_the_same(read, old, new):
    assert read(CLEAN.replace(old, new)).model_dump(exclude={"env_args"}) == read(CLEAN).model_dump(
        exclude={"env_args"}
    )
    assert read(CLEAN.replace(old, new)).source().env_args == {"is_slippery": False, "map_name": "4x4"}


@pytest.mark.parametrize("name", ["NA", "007", "no", "1e3", "1.10", "2024-01-02", "1:30", "0x1F", "="])
def test_a_state_keeps_its_name(read, name):
    assert read(f"{CLEAN}    start: {name}\n").start == name
    assert read(f"{CLEAN}    start:\n      {name}: 0.5\n      other: 0.5\n").start == {name: 0.5, "other": 0.5}


def test_arguments_of_an_environment_get_their_types(read):
    given = "{a: 3, b: 3e-4, c: [off, -1], d: '007', e: nan, f: {g: 0.5}, h: null}"
    typed = read(CLEAN.replace("{is_slippery: false, map_name: 4x4}", given)).source().env_args
    assert json.dumps(typed) == json.dumps(
        {"a": 3, "b": 0.0003, "c": [False, -1], "d": "007", "e": "nan", "f": {"g": 0.5}, "h": None}
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        *(("0.0003", tau, r"lake\.taus: .*(tau|number)") for tau in ("0", "-0.1", "1.01", ".nan", "nan", "5%", "0,05")),
        (CLEAN, "", "must hold sections"),
        ("[0.0003, 0.5]", "[]", "taus: .*at least 1"),
        ("horizon: 20", "horizon: 20\n    horizon: 30", 'line 6: found duplicate key "horizon"'),
        ("horizon: 20", "horizon: 20\n    Horizon: 30", "'Horizon' is given twice"),
        ("horizon: 20", "horizon: 2.5", "horizon: must be a valid integer"),
        ("horizon: 20", "horizon: true", "horizon: must be a valid integer"),
        ("horizon: 20", "horizon: 1e9", "horizon: must be less than"),
        ("    horizon: 20\n", "", "horizon is needed"),
        ("    horizon", "\thorizon", "line 5: .*not tabs"),
        ("explorer", "exploder", "explore: unknown key 'exploder'. Did you mean 'explorer'"),
        ("explorer: ucrl", "stop: pac", "`stop: pac` needs the key epsilon"),
        ("explorer: ucrl", "epsilon: 1", "epsilon has no use with `stop: budget`"),
        ("gym:FrozenLake-v1", "nowhere.csv", "there is no file 'nowhere.csv'"),
        *(("gym:", f"gym:{module}:", "is not a module's name") for module in ("", ".my", "my.py", "envs/my")),
        ("20", "!!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("20", "&a [*a, *a]", "aliases"),
        *(("4x4", tagged, "with no `!!`") for tagged in ("!!binary AAAA", "!!set {a, b}", "{!!binary AAAA: 1}")),
        ("  lake:", "  LAKE:\n  lake:", "differ only in letter case"),
    ],
)
def test_faults_are_named(read, old, new, message):
    with pytest.raises(TailwiseError, match=message):
        read(CLEAN.replace(old, new))


def test_files_among_an_environments_arguments_are_inputs_at_any_depth(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("map.txt").touch()
    assert read(CLEAN.replace("4x4", "{floors: [map.txt]}")).source().files() == [Path("map.txt")]


def test_a_single_reward_needs_no_name(read):
    (case,) = read(f"{CLEAN}    rewards: {{Table: hazard-grid, column: cost}}\n").cases().values()
    assert (case.reward.spec, case.column) == ("hazard-grid", "cost")


@pytest.mark.parametrize(
    "form",
    [
        "Cost 2 cvar:0.5 3",
        ["Cost 2  CVaR:.5  3"],
        ["Cost 2", "cvar:0.5", "3"],
        [["Cost 2", "cvar:0.5", "3"]],
        {"Cost": "Cost 2", "spectrum": "cvar:0.5", "bound": "3"},
        {"Cost 2": "cvar:0.5 3", "other": None},
        {"Cost 2": ["cvar:0.5", "3"]},
    ],
)
def test_every_way_to_write_a_limit_gives_the_librarys_own(form):
    assert validate("limits", form, Limits, "params.yaml") == [Limit("Cost 2", "cvar:0.5", 3)]


def test_a_limit_takes_a_rate_and_names_its_faults():
    for form in ("cost mean 3 0.1", {"cost": "mean 3 .1"}, {"cost": ["mean", "3", "0.1"]}):
        assert validate("limits", form, Limits, "params.yaml") == [Limit("cost", "mean", 3, 0.1)]
    for wrong, cause in (
        ("cost 3", "COLUMN MEASURE BOUND"),
        ("cost vr:0.5 3", "not a measure"),
        ("c mean x", "finite"),
    ):
        with pytest.raises(TailwiseError, match=cause):
            validate("limits", wrong, Limits, "params.yaml")


def test_another_encoding_is_named(read):
    with pytest.raises(TailwiseError, match="UTF-8"):
        read(f"# é\n{CLEAN}".encode("cp1252"))


def test_overrides_merge_by_key_and_can_remove_one():
    base = {"a": {"per_start": "no", "taus": ["1", "2"], "explore": {"seeds": "3"}}}
    changed = overlay(base, {"A": {"Per-Start": "yes", "taus": ["3"], "explore": "null"}})
    assert changed == {"a": {"per_start": "yes", "taus": ["3"], "explore": None}}
    assert base["a"]["per_start"] == "no"


def test_the_projects_own_parameters_hold_the_papers_experiment():
    settings = validate("reward_free", read_params(ROOT / "params.yaml")["reward_free"], RewardFree, "params.yaml")
    assert sorted(settings.setups().values()) == [1, 2]
    assert settings.experiment.explore.transitions[0] == 30_000


def test_quotes_keep_an_environments_argument_text_as_far_as_the_job(read):
    source = read(CLEAN.replace("map_name: 4x4", "mode: 'off', version: [\"1.0\", 1.0]")).source()
    in_job = type(source).model_validate(json.loads(json.dumps(plain(source))))
    assert in_job.env_args == {"is_slippery": False, "mode": "off", "version": ["1.0", 1.0]}
