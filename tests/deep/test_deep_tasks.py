"""What every built-in task must do."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tailwise.errors import TailwiseError
from tailwise.tasks.control import TASKS, load_task

pytestmark = pytest.mark.parametrize("name", TASKS)


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_it_is_a_gymnasium_environment(name):
    task = load_task(name)
    env = gymnasium.make(f"tailwise.tasks.environments:tailwise/{name.title().replace('-', '')}-v0")
    check_env(env.unwrapped, skip_render_check=name != "point-goal")
    assert env.reset(seed=0)[0].shape == (task.observation_size,)
    steps = [env.step(np.zeros(task.action_size)) for _ in range(task.episode_length)]
    assert not any(terminated or truncated for _, _, terminated, truncated, _ in steps[:-1])
    assert steps[-1][3]
    assert steps[-1][4]["cost"].shape == (len(task.limits),)
    with pytest.raises(TailwiseError, match="finite numbers"):
        env.step(np.full(task.action_size, np.nan))


def test_an_episode_depends_only_on_its_seed_and_actions(name):
    task = load_task(name)
    simulator = task.simulator(2)
    simulator.reset(np.arange(2), np.arange(2))
    actions = np.random.default_rng(0).uniform(-1, 1, (60, 1, task.action_size)).repeat(2, axis=1)
    first = [simulator.step(action).observations[0] for action in actions]
    simulator.reset(np.array([1]), np.array([0]))
    assert np.array_equal(first, [simulator.step(action).observations[1] for action in actions])


def test_the_overview_gives_its_sizes_and_limits(name):
    task, page = load_task(name), (Path(__file__).parents[2] / "docs/tasks.md").read_text("utf-8")
    (row,) = (line.split(" | ") for line in page.splitlines() if line.startswith(f"| [`{name}`]"))
    assert row[1:4] == [f"{size:,}" for size in (task.observation_size, task.action_size, task.episode_length)]
    assert row[4:6] == [
        ", ".join(limit.signal for limit in task.limits),
        ", ".join(f"{limit.bound:g}" for limit in task.limits),
    ]
