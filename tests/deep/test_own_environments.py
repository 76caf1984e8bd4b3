"""Users' Gymnasium environments, against sums worked out from their definitions."""

import dataclasses
import itertools
import json
import re
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from PIL import Image

from tailwise.cli import tailwise
from tailwise.deep.evaluation import evaluate
from tailwise.deep.policy import DeepPolicy
from tailwise.deep.settings import settings_for
from tailwise.deep.training import train
from tailwise.errors import TailwiseError
from tailwise.tasks.gym_task import GymAgent, gym_task

LIMIT = [("cost", "cvar:0.75", 30)]
BRIEF = {"steps": 400, "environments": 2, "segment": 50, "critic_steps": 2, "validation_episodes": 4, "validations": 2}
BRIEF_OPTIONS = [f"--set={name}={value}" for name, value in BRIEF.items()]


class Walk(gymnasium.Env):
    """Ends at random, in either way, and writes every observation into the same array. Step t costs t."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(np.float32([[0.1], [-7], [3]]), np.float32([[0.3], [-5], [3]]))

    def __init__(self, costs=float, six=False, ending=0.2, render_mode=None):
        self.costs, self.six, self.ending, self.render_mode, self.seen = costs, six, ending, render_mode, np.zeros(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        np.random.RandomState(seed)  # refuses a large seed, as many environments do
        self.seen[:], self.over = (0, self.np_random.random()), False
        return self.seen, {}

    def step(self, action):
        assert action in self.action_space
        assert not self.over
        self.seen += 1, action.sum()
        terminated, truncated = self.np_random.random(2) < self.ending / 2
        self.over, cost = terminated or truncated, self.costs(self.seen[0])
        if self.six:
            return self.seen, action[0, 0], cost, terminated, truncated, {}
        return self.seen, action[0, 0], terminated, truncated, {} if cost is None else {"cost": cost}

    def render(self):
        return np.full((8, 8, 3), 255 * (self.seen[0] % 2), np.uint8)


gymnasium.register("Walk-v0", Walk, max_episode_steps=6)
gymnasium.register("ClosedWalk-v0", lambda: Walk(), max_episode_steps=6)


def walks(kind=SyncVectorEnv, walk=Walk, **options):
    return kind([lambda: wrappers.TimeLimit(walk(), 6)] * 3, **options)


def walk_with(**attributes):
    return type("Walk", (Walk,), attributes)


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    task = gym_task("Walk-v0", LIMIT)
    return train(task, tmp_path_factory.mktemp("run"), settings_for(task, **BRIEF))


def test_a_simulator_gives_what_the_environment_gives():
    simulator = gym_task("Walk-v0", LIMIT).simulator(20)
    first = simulator.reset(np.arange(20), np.arange(20))
    steps = [simulator.step(np.tile([0.3, -6, 3], (20, 1))) for _ in range(6)]
    ends = set()
    for row in range(20):
        env = gymnasium.make("Walk-v0", disable_env_checker=True)
        assert np.array_equal(first[row], env.reset(seed=row)[0])
        for step in steps:
            seen, reward, *end, info = env.step(np.float32([[0.3], [-6], [3]]))
            assert np.array_equal(step.observations[row], seen)
            assert (step.rewards[row], step.costs[row, 0]) == (reward, info["cost"])
            assert [step.terminated[row], step.truncated[row]] == end
            if any(end):
                ends.add(tuple(end))
                break
    assert {(True, False), (False, True)} <= ends


SOURCES = {
    "six values by id": lambda: ("gym:Walk-v0", {"env_args": {"six": True}}),
    "six values from make": lambda: (lambda: gymnasium.make("Walk-v0", six=True), {}),
    "a class": lambda: (Walk, {"env_args": {"six": True}, "episode_length": np.int64(6)}),
    "a dict": lambda: (lambda: wrappers.TimeLimit(Walk(lambda t: {"cost": t}), 6), {}),
    "next-step": lambda: (walks(autoreset_mode=AutoresetMode.NEXT_STEP, copy=False), {}),
    "same-step": lambda: (walks(walk=lambda: Walk(lambda t: {"cost": t}), autoreset_mode=AutoresetMode.SAME_STEP), {}),
    "disabled": lambda: (walks(autoreset_mode=AutoresetMode.DISABLED), {}),
    "async": lambda: (gymnasium.make_vec("Walk-v0", 2, "async"), {}),
    "async, through a closure": lambda: (gymnasium.make_vec("ClosedWalk-v0", 2, "async"), {}),
}


@pytest.mark.filterwarnings("ignore:.*(infinity|equal|Box|fork|share an object)")
@pytest.mark.parametrize("source", SOURCES)
def test_every_form_of_an_environment_trains_and_scores_alike(policy, source, tmp_path):
    env, options = SOURCES[source]()
    if source == "same-step":
        # Gymnasium resets before it copies the last observation, so that one needs an array of its own.
        env.envs = [wrappers.TransformObservation(each, np.copy, None) for each in env.envs]
    task = gym_task(env, LIMIT, **options)
    found, expected = (evaluate(policy, each, 40).samples[:4] for each in (task, gym_task("Walk-v0", LIMIT)))
    np.testing.assert_allclose(np.column_stack(found), np.column_stack(expected), rtol=1e-6)
    assert train(task, tmp_path, settings_for(task, **BRIEF)).validation == policy.validation
    if isinstance(env, gymnasium.vector.VectorEnv):
        env.close()


def test_a_same_step_reset_never_passes_for_the_end_of_an_episode():
    envs = walks(walk=lambda: Walk(ending=0), autoreset_mode=AutoresetMode.SAME_STEP)
    simulator = gym_task(envs, LIMIT).simulator(1)
    simulator.reset(np.array([0]), np.array([0]))
    assert [simulator.step(np.zeros((1, 3))).observations[0, 0] for _ in range(6)] == [1, 2, 3, 4, 5, 5]


@pytest.mark.parametrize(("discount", "length", "total"), [(1, None, 21), (1, 8, 36), (0.5, 3, 2.75)])
def test_a_limit_is_on_the_total_of_an_episode(policy, discount, length, total):
    task = gym_task("Walk-v0", LIMIT, env_args={"ending": 0}, discount=discount, episode_length=length)
    assert evaluate(policy, task, 2).costs["cost"].risk == pytest.approx(total)


@pytest.mark.parametrize(
    ("costs", "names", "read"),
    [
        (lambda t: t > 0, ["a"], [1]),
        (lambda t: (t, -2), ["b", "a"], [1, -2]),
        (lambda t: np.array([[t], [0.5]], np.float32), ["cost9", "cost10"], [1, 0.5]),
        (lambda t: {"a": t, "b": np.float32(2)}, ["b", "a"], [2, 1]),
    ],
)
def test_costs_go_by_name_or_by_position(costs, names, read):
    simulator = gym_task(lambda: Walk(costs), [(name, "mean", 1) for name in names], episode_length=6).simulator(1)
    simulator.reset(np.array([0]), np.array([2**62]))
    assert simulator.step(np.array([[0.2, -6, 3]])).costs.tolist() == [read]


def test_a_cost_without_a_limit_is_pointed_out():
    with pytest.warns(UserWarning, match="ignored: heat"):
        gym_task(lambda: Walk(lambda t: {"cost": t, "heat": t}), LIMIT, episode_length=6)


def test_an_agent_works_in_the_spaces_of_its_environment(tmp_path):
    def make():
        space = spaces.Dict(time=spaces.Discrete(7), place=spaces.Box(-np.inf, np.inf, (1,), np.float64))
        env = wrappers.TimeLimit(Walk(lambda t: {"cost": t}, ending=0), 6)
        return wrappers.TransformObservation(env, lambda seen: {"time": int(seen[0]), "place": seen[1:]}, space)

    task, env = gym_task(make, LIMIT), make()
    assert task.observation_size == 8
    policy = train(task, tmp_path, settings_for(task, **BRIEF))
    agent, observation, total = GymAgent(policy, env), env.reset(seed=0)[0], 0.0
    for _ in range(6):
        observation, reward, *_, info = env.step(agent.act(observation))
        agent.observe(info["cost"])
        total += reward
    assert total == pytest.approx(evaluate(policy, task, 20).reward, abs=0.02)


class Unmasked(gymnasium.vector.VectorWrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)


class Unseeded(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class Cloned(Unseeded):
    def __init__(self):
        super().__init__()
        self.np_random = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("words", "env"),
    [
        ("gave no cost", lambda: "Pendulum-v1"),
        ("gave no cost", lambda: lambda: Walk(lambda t: t if t < 3 else None)),
        ("gave no cost", lambda: walks(walk=lambda: Walk(lambda t: t if t < 3 else None))),
        ("same costs", lambda: lambda: Walk(lambda t: [0.0] * int(t))),
        ("2 cost", lambda: lambda: Walk(lambda t: [t, t])),
        ("gives the costs heat", lambda: lambda: Walk(lambda t: {"heat": t})),
        ("must be a number", lambda: lambda: Walk(str)),
        ("must be one number", lambda: lambda: Walk(lambda t: {"cost": [t, t]})),
        ("NaN", lambda: lambda: Walk(lambda t: np.nan)),
        (r"in step. ZeroDivisionError.*test_own_environments.py, line", lambda: lambda: Walk(lambda t: 1 // 0)),
        ("different actions", lambda: walk_with(action_space=spaces.MultiBinary(40))),
        ("Box of floats", lambda: walk_with(action_space=spaces.Box(0, 5, (1,), np.int64))),
        ("finite bounds", lambda: walk_with(action_space=spaces.Box(0, np.inf))),
        ("cannot flatten", lambda: walk_with(observation_space=spaces.Sequence(spaces.Discrete(2)))),
        ("does not fit", lambda: walk_with(observation_space=spaces.Box(0, 1, (3,)))),
        ("4 values", lambda: walk_with(step=lambda *_: (np.zeros(2), 0, False, {}))),
        ("observation, info", lambda: walk_with(reset=lambda *_, **__: np.zeros(2))),
        ("doesn't exist", lambda: "Wolk-v0"),
        ("needs many environments", Walk),
        ("same one twice", lambda: itertools.repeat(Walk()).__next__),
        ("Remove the wrapper", lambda: lambda: wrappers.NormalizeObservation(Walk())),
        ("same episodes", lambda: Cloned),
        ("ignores options", lambda: Unmasked(walks())),
        ("as a float", lambda: walks(walk=lambda: Walk(lambda t: 0 if t < 3 else 0.9))),
    ],
)
def test_what_cannot_be_right_is_refused_at_once(words, env):
    with pytest.raises(TailwiseError, match=words):
        gym_task(env(), LIMIT, episode_length=6)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_other_refusals():
    with pytest.raises(TailwiseError, match="no time limit"):
        gym_task(Walk, LIMIT)
    with pytest.raises(TailwiseError, match="Write each limit as"):
        gym_task("Walk-v0", [("cost", 30)])
    with pytest.raises(TailwiseError, match="in order"):
        gym_task(lambda: Walk(lambda t: [t, t]), [("cost2", "mean", 1), ("cost1", "mean", 1)], episode_length=6)
    envs = walks(AsyncVectorEnv, shared_memory=False)
    with pytest.raises(TailwiseError, match="shared_memory"):
        gym_task(envs, LIMIT, episode_length=6)
    envs.close()
    task = gym_task(walks(), LIMIT)
    earlier, _ = task.simulator(3), task.simulator(3)
    with pytest.raises(TailwiseError, match="one training or evaluation at a time"):
        earlier.step(np.zeros((3, 3)))


def test_an_environment_that_ignores_its_seed_trains_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="will not repeat"):
        task = gym_task(Unseeded, LIMIT, most_costs={"cost": 21}, episode_length=6)
    assert train(task, tmp_path, settings_for(task, **BRIEF)).safe


def test_a_resumed_run_ends_with_the_same_bytes(tmp_path):
    def interrupt(learner):
        if learner.updates == 2:
            raise KeyboardInterrupt

    task = gym_task("Walk-v0", LIMIT)
    settings = settings_for(task, **BRIEF)
    train(task, tmp_path / "whole", settings)
    with pytest.raises(KeyboardInterrupt):
        train(task, tmp_path / "broken", settings, watch=interrupt, checkpoint_seconds=0)
    train(task, tmp_path / "broken", settings)
    assert (tmp_path / "whole/policy.npz").read_bytes() == (tmp_path / "broken/policy.npz").read_bytes()


def test_an_edited_environment_is_not_answered_with_the_old_policy(tmp_path):
    before, after = (gym_task(partial(Walk, costs), LIMIT, episode_length=6) for costs in (float, np.square))
    train(before, tmp_path, settings_for(before, **BRIEF))
    with pytest.raises(TailwiseError, match="an edit to the environment"):
        train(after, tmp_path, settings_for(after, **BRIEF))


class Throttle(gymnasium.Env):
    """Five steps, each earning the action and costing it less 1. A total cost of 2.5 allows 7.5."""

    action_space = spaces.Box(-1, 3)
    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, scale):
        self.scale = scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1), {}

    def step(self, action):
        action = float(action[0])
        return np.zeros(1), self.scale * action, False, False, {"cost": (action - 1) / self.scale}


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_it_learns_up_to_the_limit_at_any_scale(scale, tmp_path):
    task = gym_task(Throttle, [("cost", "mean", 2.5 / scale)], env_args={"scale": scale}, episode_length=5)
    settings = settings_for(task, steps=20_000, segment=30, critic_steps=8, noise=(0.1, 0.05), validation_episodes=2)
    policy = train(task, tmp_path, settings)
    assert policy.safe
    assert 6.5 < evaluate(policy, task, 2).reward / scale <= 7.5


@pytest.fixture
def at_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    monkeypatch.setattr(sys, "path", list(sys.path))


def run(command):
    return CliRunner().invoke(tailwise, command, catch_exceptions=False)


def test_the_command_line_trains_evaluates_and_films(at_home):
    command = shlex.split("train gym:Walk-v0 --env-arg ending=0 --limit heat mean 9 --rate-limit heat 3 --out run")
    command += ["--discount=0.5", "--episode-length=4", *BRIEF_OPTIONS]
    advice = run(command).stdout
    assert "too few to stand for the worst case" in advice
    command += ["--set", re.search(r"verdict_share=[^;]+", advice)[0]]
    assert "It kept its limits" in run(command).stdout
    assert "nothing was trained" in run(command).stderr
    heat = json.loads(run("evaluate run --episodes 2 --gif walk.gif --json").stdout)["costs"]["heat"]
    assert (heat["risk"], heat["limit"], heat["rate"], heat["rate_limit"]) == (3.25, 9, 2.5, 3)
    with Image.open("walk.gif") as film:
        assert (film.n_frames, film.info["duration"]) == (4, 100)
    assert "holds a run with arguments" in run([*command, "--env-arg", "ending=0.1"]).stderr

    shutil.move("run", "moved")
    refusal = run("evaluate moved")
    assert refusal.exit_code == 1
    assert "the argument 'ending'" in run("evaluate moved gym:Walk-v0").stderr
    assert "keeps its limits" in run(refusal.stderr.partition("tailwise ")[2].strip() + " --episodes 2").stdout


def test_a_policy_file_cannot_choose_code_to_run(at_home, policy):
    Path("planted.py").write_text("open('ran', 'w').close()")
    sys.path.append(str(Path.cwd()))
    run(["train", "gym:Walk-v0", "--limit", "cost", "mean", "30", "--out", "run", *BRIEF_OPTIONS])
    for change in (
        {"name": "gym:planted:Walk-v0"},
        {"arguments": {"env_args": {"ending": "\x1b[2J"}}},
        {"name": "planted:task"},
    ):
        dataclasses.replace(policy, task=policy.task | change).save("run/policy.npz", overwrite=True)
        result = run("evaluate run")
        assert result.exit_code == 1
        assert "\x1b" not in result.stderr
    assert not Path("ran").exists()


@pytest.mark.filterwarnings("ignore:.*UNSAFE")
def test_the_guide_runs(at_home, capsys):
    page = (Path(__file__).parents[2] / "docs/own-environment.md").read_text("utf-8")
    page = page.replace("steps=1e6", "steps=4e3, validation_episodes=32")
    page = page.replace("--out runs", "--steps 4e3 --set validation_episodes=32 --out runs")
    page = page.replace("evaluate runs/dam\n", "evaluate runs/dam --episodes 64\n")
    module, script = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    Path("reservoir.py").write_text(module)
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        result = run(line.removeprefix("tailwise "))
        assert result.exit_code == 0, result.output
        assert "flood" in result.stdout
    exec(script, {})
    assert capsys.readouterr().out.split()[0] == DeepPolicy.load("runs/dam-python").verdict
