import pytest

from tailwise.deep.settings import settings_for
from tailwise.tasks.control import load_task


@pytest.fixture(scope="session")
def gamble():
    return load_task("gamble")


@pytest.fixture(scope="session")
def brief(gamble):
    """Settings for a run of eight small updates."""

    def settings(task=gamble, **changes):
        sizes = {"environments": 4, "segment": 30, "steps": 960, "critic_steps": 2, "minibatch": 64, "repeat": 1}
        return settings_for(task, **{**sizes, "validations": 2, "validation_episodes": 4, **changes})

    return settings
