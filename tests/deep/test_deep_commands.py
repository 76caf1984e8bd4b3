import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image

from tailwise.cli import tailwise
from tailwise.deep.methods import METHODS
from tailwise.deep.policy import DeepPolicy
from tailwise.deep.settings import Settings

ROOT = Path(__file__).parents[2]
SHORT = ["--steps", "2e3", "--set", "environments=50", "--set", "Validation-Episodes = 50", "--set", "noise=0.5,0.4"]


def run(*arguments):
    return CliRunner().invoke(tailwise, [str(argument) for argument in arguments], catch_exceptions=False)


def refused(words, *arguments):
    result = run(*arguments)
    assert result.exit_code != 0
    assert words in result.stderr


@pytest.fixture
def trained(tmp_path):
    result = run("train", "Gamble", *SHORT, "--out", tmp_path / "run", "--json")
    assert json.loads(result.stdout)["safe"] is False
    assert "risk at most/limit" in result.stderr
    return tmp_path / "run"


def test_an_unsafe_policy_is_marked_everywhere(trained):
    result = run("evaluate", trained, "--episodes", 20, "--json")
    report = json.loads(result.stdout)
    assert (report["safe"], report["episodes"], report["costs"]["cost"]["limit"]) == (False, 20, 1.6)
    assert "UNSAFE" in result.stderr
    assert "UNSAFE" in run("evaluate", trained / "policy.npz", "--episodes", 20).stdout
    assert "UNSAFE" in run("train", "gamble", *SHORT, "--out", trained).stdout


def test_a_run_is_judged_by_the_limits_that_it_was_trained_for(tmp_path):
    run("train", "gamble", *SHORT, "--limit", "cost", "Pow:0.5", 4, "--out", tmp_path)
    report = json.loads(run("evaluate", tmp_path, "--episodes", 20, "--json").stdout)
    assert (report["safe"], report["costs"]["cost"]["spectrum"], report["costs"]["cost"]["limit"]) == (
        True,
        "pow:0.5",
        4,
    )


@pytest.mark.filterwarnings("ignore:.*UNSAFE")
@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_and_is_evaluated(tmp_path, method):
    run("train", "gamble", *SHORT, "--method", method.upper(), "--rate-limit", "cost", 0.2, "--out", tmp_path)
    assert DeepPolicy.load(tmp_path).settings.method == method
    assert (
        json.loads(run("evaluate", tmp_path, "--episodes", 20, "--json").stdout)["costs"]["cost"]["rate_limit"] == 0.2
    )


def test_another_run_is_never_replaced_by_accident(trained):
    policy = (trained / "policy.npz").read_bytes()
    refused("seed 0, not 1", "train", "gamble", *SHORT, "--seed", 1, "--out", trained)
    (trained / "checkpoint.npz").unlink()
    refused("already holds policy.npz", "train", "gamble", *SHORT, "--out", trained)
    refused("no setting", "train", "gamble", "--set", "widht=3", "--out", trained, "--force")
    assert (trained / "policy.npz").read_bytes() == policy
    assert run("train", "gamble", *SHORT, "--seed", 1, "--out", trained, "--force").exit_code == 0
    assert (trained / "policy.npz").read_bytes() != policy


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:200] + b"xx" + b[202:]])
def test_damaged_files_get_a_clear_error(trained, damage):
    for name in ("policy.npz", "checkpoint.npz"):
        (trained / name).write_bytes(damage((trained / name).read_bytes()))
    refused("damaged", "evaluate", trained)
    refused("damaged", "train", "gamble", *SHORT, "--out", trained)


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("Choose from: laikago", ["laikgo"]),
        ("steps", ["gamble", "--steps", "0"]),
        ("steps", ["gamble", "--steps", "many"]),
        ("separate thousands", ["gamble", "--steps", "2,5e6"]),
        ("less than or equal to 100000000000", ["gamble", "--steps", "200,000,000,000"]),
        ("no cost 'tilt'", ["gamble", "--limit", "tilt", "mean", "1"]),
        ("above 0", ["gamble", "--limit", "cost", "mean", "0"]),
        ("one --limit at most", ["gamble", *["--limit", "cost", "mean", "1"] * 2]),
        ("limited costs are: cost", ["gamble", "--rate-limit", "tilt", "1"]),
        ("--discount does not apply", ["gamble", "--discount", "0.9"]),
        ("has no cost 'heat'", ["gym:Pendulum-v1", "--most-cost", "heat", "1"]),
        ("do not train for evar", ["gamble", "--objective", "evar:0.9"]),
        ("For a tail of the reward", ["gym:Pendulum-v1", "--limit", "reward", "mean", "1"]),
        ("needs continuous actions", ["gym:CartPole-v1", "--method", "sdac"]),
        ("gave no cost", ["gym:Pendulum-v1", "--limit", "cost", "mean", "1"]),
        ("write gym:Pendulum-v1", ["Pendulum-v1"]),
        ("write gym:my_env:ID", ["gym:Absent-v0", "--limit", "cost", "mean", "1"]),
        ("KEY=VALUE", ["gamble", "--set", "width"]),
        ("critic_rate", ["gamble", "--set", "critic_rate=nan"]),
        ("channels from 0 to 0", ["gamble", "--set", "sensors=[4]"]),
        ("cannot use the device", ["gamble", "--set", "device=abacus"]),
        ("GB of memory", ["gamble", "--set", "segment=1e7"]),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, words, arguments):
    refused(words, "train", *arguments, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("package", "name", "task"), [("torch", "deep", "gamble"), ("pybullet", "legged", "laikago")])
def test_without_an_extra_it_says_what_to_install(tmp_path, package, name, task):
    script = f"import sys; sys.modules['{package}'] = None; from tailwise.cli import main; main()"
    arguments = [sys.executable, "-c", script, "train", task, "--out", tmp_path]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert result.returncode == 1
    assert f"extra `{name}`" in result.stderr
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"][name]
    assert result.stderr.partition(" -m pip install ")[2].strip() in {re.split("[<=>]", each)[0] for each in extra}
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("task", "episodes", "least"),
    [
        # One fall in a few dozen episodes is enough to put the estimate over a limit.
        ("laikago", 100, -16),
        ("cassie", 300, -8),
        ("point-goal", 500, 24.4),
        ("car-goal", 500, 27.6),
        # These two come close to a limit, and another processor's rounding plays other episodes.
        ("point-button", 6000, 10.5),
        ("car-button", 6000, 3.6),
    ],
)
def test_the_shipped_policies_do_their_tasks(task, episodes, least):
    report = json.loads(run("evaluate", ROOT / "results/policies" / task, "--episodes", episodes, "--json").stdout)
    assert report["safe"]
    assert report["feasible"]
    assert report["reward"] >= least


def test_films_an_episode(tmp_path):
    arguments = ["evaluate", ROOT / "results/policies/point-goal", "--episodes", 2, "--gif", tmp_path / "a.gif"]
    assert run(*arguments).exit_code == 0
    with Image.open(tmp_path / "a.gif") as film:
        assert film.n_frames > 200
    refused("already exists", *arguments)


def test_every_setting_is_documented():
    page = (ROOT / "docs/deep-settings.md").read_text("utf-8")
    assert [name for name in Settings.model_fields if f"`{name}`" not in page] == []
