"""What surrounds a training: older files, more steps, other runs, cores, callbacks, and policies from elsewhere."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from test_deep_learning import files, stop_after
from test_own_environments import BRIEF, LIMIT

from tailwise import DeepPolicy, gym_task, settings_for, train
from tailwise.cli import compare, export, judge
from tailwise.deep.evaluation import evaluate
from tailwise.deep.learner import Learner
from tailwise.deep.schedule import has_settled
from tailwise.deep.task import Step, Task
from tailwise.errors import TailwiseError

pytestmark = pytest.mark.filterwarnings("ignore:.*UNSAFE")
RELEASED = Path(__file__).parents[1] / "fixtures" / "deep"
SIZES = {"steps": 960, "environments": 4, "segment": 30, "width": 4, "critic_width": 4, "atoms": 4, "critic_steps": 2}


def invoke(module, *arguments):
    result = CliRunner().invoke(module.command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_a_policy_of_format_1_acts_as_it_did():
    policy, actions = DeepPolicy.load(RELEASED / "finished"), []
    agent = policy.agent()
    for time in range(5):
        actions.append(agent.act([time])[0])
        agent.observe([time % 2])
    assert actions == pytest.approx([0.3447209, 0.3286635, 0.3459922, 0.2951566, 0.2166207], abs=1e-6)
    assert (policy.safe, policy.verdict) == (True, None)


@pytest.mark.parametrize("name", ["srcpo", "cppo", "finished", "walk"])
def test_a_checkpoint_of_format_1_carries_on(gamble, tmp_path, name):
    task = gym_task("Walk-v0", LIMIT) if name == "walk" else gamble.with_limits([("cost", "cvar:0.75", 6)])
    method, updates = "cppo" if name == "cppo" else "srcpo", []
    settings = settings_for(task, method=method, validations=4, validation_episodes=4, **SIZES)
    shutil.copytree(RELEASED / name, tmp_path / "run")
    for _ in range(2):
        policy = train(task, tmp_path / "run", settings, 1, watch=lambda learner: updates.append(learner.updates))
    assert updates == ([] if name == "finished" else [6, 7, 8])
    assert policy.verdict is not None
    assert len(pd.read_csv(tmp_path / "run/curve.csv")) == 8


def test_a_finished_run_takes_more_steps(gamble, brief, tmp_path):
    train(gamble, tmp_path, brief())
    before, updates = pd.read_csv(tmp_path / "curve.csv"), []
    policy = train(gamble, tmp_path, brief(steps=1440), watch=lambda learner: updates.append(learner.updates))
    assert (updates, policy.steps_run) == ([9, 10, 11, 12], 1440)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "curve.csv")[:8], before)
    with pytest.raises(TailwiseError, match="Ask for more"):
        train(gamble, tmp_path, brief())


def test_a_run_starts_from_another_even_under_another_limit(gamble, brief, tmp_path):
    source = train(gamble, tmp_path / "source", brief(width=5))
    task = gamble.with_limits([("cost", "wang:1", 1.6)])
    learner = Learner(task, brief(task, width=5), 0)
    learner._method.actor.imitate(source)
    assert learner.snapshot().agent().act([2]) == pytest.approx(source.agent().act([2]), abs=1e-5)
    assert train(task, tmp_path / "next", brief(task), start_from=tmp_path / "source").settings.width == 5
    with pytest.raises(TailwiseError, match="holds a run with"):
        train(task, tmp_path / "next", brief(task, width=5))
    with pytest.raises(TailwiseError, match="has width 5, which cannot be changed"):
        train(task, tmp_path / "usual", brief(task, width=settings_for(task).width), start_from=source)
    with pytest.raises(TailwiseError, match="cannot start from itself"):
        train(gamble, tmp_path / "source", brief(), overwrite=True, start_from=tmp_path / "source")


def test_a_setting_can_be_a_multiple_of_its_preset_value(gamble):
    usual, scaled = settings_for(gamble), settings_for(gamble, radius="x0.5", width="X2", critic_rate="x3")
    assert (scaled.radius, scaled.width) == ((usual.radius[0] / 2, usual.radius[1] / 2), 2 * usual.width)
    assert scaled.critic_rate == pytest.approx(3 * usual.critic_rate)
    assert settings_for(gamble, "paper", risk_aim="x1.25").risk_aim == 1
    for change, cause in [({"patience": "x2"}, "cannot be multiplied"), ({"width": "x0.1"}, "width: .* integer")]:
        with pytest.raises(TailwiseError, match=cause):
            settings_for(gamble, **change)


def test_any_number_of_cores_gives_the_same_bytes(tmp_path):
    task = gym_task("Walk-v0", LIMIT)
    for cores in (1, 2):
        train(task, tmp_path / str(cores), settings_for(task, **BRIEF | {"environments": 3}), cores=cores)
    assert files(tmp_path / "1") == files(tmp_path / "2")


class Steadiness:
    """Earns 1 for each step that repeats the last action, which only held actions do while there is noise."""

    def __init__(self, count):
        self.last = np.zeros((count, 1))

    def reset(self, rows, seeds):
        self.last[rows] = 0
        return (seeds % 7)[:, None] / 7

    def step(self, actions):
        same, self.last = (actions == self.last)[:, 0], actions.copy()
        return Step(actions + 1, 1.0 * same, np.zeros((len(actions), 0)), same & False)


@pytest.mark.parametrize("repeats", [(1, 3), (3, 1), (1, 1, 3)])
def test_the_better_start_wins_a_race_which_resumes_anywhere(tmp_path, repeats):
    task = Task("steadiness", Steadiness, 1, 1, 7, ())
    sizes = {"steps": 288, "environments": 2, "segment": 12, "critic_steps": 1, "validation_episodes": 2}
    settings = settings_for(task, repeats=repeats, race_updates=2, validations=1, **sizes)
    assert train(task, tmp_path / "whole", settings).settings.repeat == 3
    for updates in (1, 2, 3, 4):
        with pytest.raises(KeyboardInterrupt):
            train(task, tmp_path / "broken", settings, watch=stop_after(updates), checkpoint_seconds=0)
    train(task, tmp_path / "broken", settings)
    assert files(tmp_path / "broken") == files(tmp_path / "whole")


@pytest.mark.parametrize("updates", [2, 3])
def test_a_stop_in_a_race_keeps_its_leader(tmp_path, updates):
    task = Task("steadiness", Steadiness, 1, 1, 7, ())
    sizes = {"steps": 288, "environments": 2, "segment": 12, "critic_steps": 1, "validation_episodes": 2}
    settings = settings_for(task, repeats=(3, 1), race_updates=2, **sizes)
    train(task, tmp_path, settings, watch=lambda learner: learner.updates == updates and learner.stop())
    assert pd.read_csv(tmp_path / "validation.csv").query("confirming == 0")["repeat"].tolist() == [1] * (
        updates - 2
    ) + [3]


def test_the_default_hold_can_be_asked_for_in_a_run_from_another(tmp_path):
    sizes = {"environments": 2, "segment": 12, "steps": 48, "validation_episodes": 2, "repeats": (1, 3)}
    task = Task("steadiness", Steadiness, 1, 1, 7, (), tuning=sizes)
    source = train(task, tmp_path / "source", settings_for(task, repeat=2))
    for changes, repeat in [({}, 2), ({"repeat": 1}, 1)]:
        policy = train(task, tmp_path / str(repeat), settings_for(task, **changes), start_from=source)
        assert policy.settings.repeat == repeat


def test_a_run_has_settled_only_when_it_has_learned_stopped_gaining_and_keeps_its_limits():
    times, noise = np.arange(90), np.random.default_rng(0).normal(0, 0.3, 90)
    cases = [(np.minimum(times, 20), 0.5), (np.minimum(times, 20), 1.5), (times, 0.5), (0 * times, 0.5)]
    settled = [has_settled(np.column_stack((gains + noise, np.full(90, used)))) for gains, used in cases]
    assert settled == [True, False, False, False]


def test_a_callback_sees_each_update_and_can_stop_the_run(gamble, brief, tmp_path):
    rows = []

    def watch(learner):
        rows.append(learner.latest)
        if learner.updates == 3:
            learner.stop()

    assert train(gamble, tmp_path, brief(radius=(0.01, 0.01)), watch=watch).steps_run == 360
    assert [row["length"] for row in rows] == [5, 5, 5]
    assert all(0 < row["kl"] < 0.016 and row["cost_critic_loss"] > 0 for row in rows)


def test_tensorboard_logs_hold_the_curve(gamble, brief, tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    from tailwise.deep.monitor import tensorboard

    with tensorboard(tmp_path / "logs") as watch:
        train(gamble, tmp_path, brief(), watch=watch)
    logged = [event.value for event in reader.EventAccumulator(str(tmp_path / "logs")).Reload().Scalars("train/kl")]
    assert logged == pytest.approx(pd.read_csv(tmp_path / "curve.csv")["kl"].tolist(), rel=1e-4)


def test_an_exported_policy_acts_like_the_network_with_numpy_alone(gamble, brief, tmp_path):
    learner = Learner(gamble, brief(sensors=(0, 0), sensor_powers=(1, 3)), 0)
    learner.warm_up()
    learner.advance()
    actor, policy = learner._method.actor, learner.snapshot()
    policy.save(tmp_path / "run/policy.npz")
    invoke(export, tmp_path / "run", tmp_path / "out")
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['tailwise', 'torch', 'scipy', 'pydantic']));"
        "import tailwise_agent; print(tailwise_agent.load('policy.npz').act([2])[0])"
    )
    action = float(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "out"))
    inputs = actor.layout.inputs(np.array([[2.0]]), np.zeros(1), np.zeros((1, 1)), np.zeros(1), policy.beta[None])
    assert action == pytest.approx(float(torch.tanh(actor(actor.standardise(inputs)).mean)), abs=1e-6)
    assert action != 0


class Predictor:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        assert deterministic
        return np.array([[0.25], [-6], [3]]), None


def test_a_policy_from_elsewhere_is_judged(tmp_path, monkeypatch):
    task = gym_task("Walk-v0", LIMIT, env_args={"ending": 0}, most_costs={"cost": 21})
    report = evaluate(Predictor(), task, 10)
    assert (report.reward, report.costs["cost"].risk, report.verdict) == (1.5, 21, "kept")
    with pytest.raises(TailwiseError, match="not an action"):
        evaluate(lambda observation: 0, task, 2)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("bold.py").write_text("def act(observation):\n    return [1]\n")
    found = json.loads(invoke(judge, "py:bold:act", "gamble", "--episodes", 500, "--objective", "worst:1%", "--json"))
    assert (found["value"], found["verdict"], found["safe"]) == (5, "broken", False)


def test_runs_are_compared(gamble, brief, tmp_path):
    policies = [train(gamble, tmp_path / str(seed), brief(), seed) for seed in (0, 1)]
    rows = json.loads(invoke(compare, tmp_path / "0", tmp_path / "1", "--json", "--plot", tmp_path / "a.png"))["runs"]
    assert [row["cost_risk"] for row in rows] == [each.validation["costs"]["cost"]["risk"] for each in policies]
    assert (tmp_path / "a.png").exists()
    assert "verdict" in invoke(compare, tmp_path / "0", RELEASED / "finished")
