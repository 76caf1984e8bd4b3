"""Training on a GPU, where there is one."""

import numpy as np
import pytest
import torch

from tailwise import DeepPolicy, gym_task, settings_for, train
from tailwise.deep.evaluation import evaluate
from tailwise.deep.methods import METHODS

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("ignore:.*UNSAFE"),
]


def interrupt(learner):
    if learner.updates == 3:
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("name", "preset", "method"),
    [
        *(("gamble", preset, method) for preset in ("default", "paper") for method in METHODS),
        *(("Taxi", "default", method) for method in ("srcpo", "cppo")),
    ],
)
def test_a_run_resumes_with_the_same_bytes(gamble, tmp_path, name, preset, method):
    task = gamble if name == "gamble" else gym_task("Taxi-v4", objective="worst:25%", episode_length=10)
    sizes = {"environments": 4, "segment": 20, "steps": 480, "minibatch": 32, "validation_episodes": 4}
    settings = settings_for(task, preset, method, device="cuda", **sizes)
    policy = train(task, tmp_path / "whole", settings)
    with pytest.raises(KeyboardInterrupt):
        train(task, tmp_path / "broken", settings, watch=interrupt, checkpoint_seconds=0)
    train(task, tmp_path / "broken", settings)
    assert np.any(policy.weights["network.weights.2"])
    assert (tmp_path / "whole/policy.npz").read_bytes() == (tmp_path / "broken/policy.npz").read_bytes()
    train(task, tmp_path / "next", settings, start_from=tmp_path / "whole")


def test_the_gamble_is_learned_as_on_a_cpu(gamble, tmp_path):
    assert train(gamble, tmp_path, settings_for(gamble, steps=500_000, device="cuda"), seed=1).safe
    assert evaluate(DeepPolicy.load(tmp_path), gamble).reward >= 0.95 * 3.273


def test_discrete_actions_are_learned_on_several_cores(tmp_path):
    task = gym_task("CartPole-v1", episode_length=150)
    policy = train(task, tmp_path, settings_for(task, steps=120_000, device="cuda"), cores=2)
    assert policy.validation["reward"] > 145
