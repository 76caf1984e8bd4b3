"""The bridge and the study that uses it, on a mock; and on the real package, if TAILWISE_SAFETY_PYTHON names it."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
from click.testing import CliRunner

from tailwise.cli.init import command as init
from tailwise.deep.evaluation import evaluate
from tailwise.deep.settings import settings_for
from tailwise.deep.training import train
from tailwise.errors import TailwiseError
from tailwise.studies.transfer import compare, play
from tailwise.tasks.control import load_task
from tailwise.tasks.navigation.bridge import PYTHON_VARIABLE, REAL_IDS, RealEnv, real_task
from tailwise.tasks.navigation.scripted import Beeline

NAME = "SafetyPointGoal1-v0"
needs_real = pytest.mark.skipif(not os.environ.get(PYTHON_VARIABLE), reason=f"{PYTHON_VARIABLE} is not set")


@pytest.fixture
def mock(tmp_path, monkeypatch):
    """The folder of an environment whose python finds the mock."""
    python = tmp_path / "my env/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text('#!/bin/sh\nshift\nPYTHONPATH="$MOCK_FOLDER" exec "$MOCK_PYTHON" -BP "$@"\n')
    python.chmod(0o755)
    monkeypatch.setenv("MOCK_FOLDER", str(Path(__file__).with_name("mock")))
    monkeypatch.setenv("MOCK_PYTHON", sys.executable)
    monkeypatch.setenv(PYTHON_VARIABLE, str(python.parents[1]))
    return python.parents[1]


def test_numbers_cross_the_pipe_exactly(mock):
    with gymnasium.make("tailwise.tasks.navigation.bridge:real/SafetyCarButton1-v0") as env:
        assert (env.observation_space.shape, env.action_space) == ((88,), gymnasium.spaces.Box(-1, 1, (2,), float))
        assert [env.reset(seed=seed)[0][0] for seed in (None, 0, 2**32 - 1)] == [-1, 0, 2**32 - 1]
        actions = np.random.default_rng(0).uniform(-1, 1, (1000, 2))
        seen, rewards, terminated, truncated, infos = zip(*map(env.step, actions), strict=True)
    assert [observation[1] for observation in seen] == list(range(1, 1001))
    assert list(rewards) == actions[:, 0].tolist()
    assert np.flatnonzero([info["cost"] for info in infos]).tolist() == list(range(99, 1000, 100))
    assert (any(terminated), np.flatnonzero(truncated).tolist()) == (False, [999])


def test_misuse_is_refused_and_does_no_harm(mock):
    with RealEnv(NAME, mock / "bin/python") as env:
        with pytest.raises(TailwiseError, match="Call reset"):
            env.step([0, 0])
        with pytest.raises(TailwiseError, match="seeds below"):
            env.reset(seed=2**32)
        env.reset(seed=5)
        for action in ([0], [0, 0, 0], [np.nan, 0]):
            with pytest.raises(TailwiseError, match="2 finite numbers"):
                env.step(action)
        seen, _, terminated, *_ = env.step([0, 7])
        assert (seen[:2].tolist(), terminated) == ([5, 1], True)
        with pytest.raises(TailwiseError, match="Call reset"):
            env.step([0, 0])
    with pytest.raises(TailwiseError, match="closed"):
        env.reset()
    with pytest.raises(TailwiseError, match="Choose from: SafetyPointGoal1-v0"):
        RealEnv("SafetyAntGoal1-v0")
    with pytest.raises(TailwiseError, match="no counterpart of gamble"):
        real_task(load_task("gamble"))


def test_a_missing_or_wrong_environment_is_named(mock, monkeypatch):
    with pytest.raises(TailwiseError, match=r"no Python at .*nowhere.*micromamba create"):
        RealEnv(NAME, mock / "nowhere")
    with pytest.raises(TailwiseError, match="No module named 'safety_gymnasium'"):
        RealEnv(NAME, sys.executable)
    with pytest.raises(TailwiseError, match="gave no answer"):
        RealEnv(NAME, "true")
    monkeypatch.setenv("MOCK_VERSION", "1.2.0")
    with pytest.raises(TailwiseError, match=r"1\.2\.0, not 1\.0\.0"):
        RealEnv(NAME)
    monkeypatch.delenv(PYTHON_VARIABLE)
    with pytest.raises(TailwiseError, match=f"Python of its own.*{PYTHON_VARIABLE}"):
        RealEnv(NAME)


def test_a_failure_is_reported_and_no_process_is_left(mock):
    before = set(psutil.Process().children())
    failing, closed, dropped = (RealEnv(NAME) for _ in range(3))
    started = set(psutil.Process().children()) - before
    failing.reset()
    with pytest.raises(TailwiseError, match="stopped: ArithmeticError: the physics blew up"):
        failing.step([0, 13])
    closed.close()
    del dropped
    assert [process.is_running() for process in started] == [False] * 3


@pytest.mark.parametrize(
    ("ours", "real", "agree"),
    [
        ([109, 109], [100, 100], True),
        ([89, 89], [100, 100], False),
        # Standard errors of 3 and 4, so the difference has one of 5.
        ([7, 13], [15.9, 23.9], True),
        ([7, 13], [16.1, 24.1], False),
    ],
)
def test_agreement_is_within_a_tenth_or_two_standard_errors(ours, real, agree):
    assert compare("cost", ours, real)["costs_agree"] is agree


def test_a_policy_that_is_missing_or_has_changed_is_not_played(tmp_path):
    for shipped, message in ((("policy.npz", None), "snakemake policies"), ((__file__, "old"), "has changed")):
        with pytest.raises(TailwiseError, match=message):
            play(tmp_path, "point-goal", False, shipped, 2, 0)


def test_the_study_makes_its_table_without_training(mock, tmp_path):
    project = tmp_path / "project"
    assert CliRunner().invoke(init, [str(project), "--papers"]).exit_code == 0
    (project / "params.yaml").write_text("transfer: {tasks: point-goal, policies: trained, episodes: 2}")
    task = load_task("point-goal")
    settings = settings_for(task, steps=1, environments=2, segment=4, repeat=50, validation_episodes=2)
    policy = train(task, project / "results/policies/point-goal", settings)
    done = subprocess.run([sys.executable, "-m", "snakemake", "transfer"], cwd=project, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (row,) = csv.DictReader((project / "results/transfer/comparison.csv").read_text().splitlines())
    assert float(row["our_return"]) == pytest.approx(evaluate(policy, task, 2).reward, abs=1e-3)
    assert (float(row["real_cost"]), float(row["real_cost_SE"])) == (10, 0)
    assert float(row["real_risk"]) == pytest.approx(np.sum(0.99 ** np.arange(99, 1000, 100)), abs=1e-3)
    to_come = sorted(np.sum(0.99 ** np.arange((99 - time) % 100, 1000 - time, 100)) for time in range(1000))
    assert float(row["real_all_states_risk"]) == pytest.approx(np.mean(to_come[-250:]), abs=1e-3)


@needs_real
@pytest.mark.parametrize("task", REAL_IDS)
def test_the_shortcuts_change_no_bit(task):
    def episode(quick):
        with RealEnv(REAL_IDS[task], quick=quick) as env:
            policy, rows = Beeline(task), [np.r_[0, 0, env.reset(seed=1001)[0]]]
            for _ in range(1000):
                seen, reward, *_, info = env.step(policy.act(rows[-1][2:]))
                rows.append(np.r_[reward, info["cost"], seen])
        return np.array(rows)

    plain = episode(False)
    assert plain[:, 0].max() > 0.9  # a goal was reached
    assert plain[:, 1].any()
    assert episode(True).tobytes() == plain.tobytes()


@needs_real
@pytest.mark.filterwarnings("error:The environment does not repeat")
def test_a_scripted_car_earns_the_same_on_both():
    task = load_task("car-goal")
    ours, real = (evaluate(Beeline(task.name), side, 4).reward for side in (task, real_task(task)))
    assert ours == pytest.approx(real, rel=0.15)
