"""The parts of SRCPO's defaults for long episodes, against closed forms, and the second attempt at a limit."""

import numpy as np
import pandas as pd
import pytest
from test_deep_edges import learned, steady
from test_deep_learning import files, stop_after

from tailwise import Limit, settings_for, train
from tailwise.deep.annealing import Annealing
from tailwise.deep.learner import Learner
from tailwise.deep.method import Aims
from tailwise.deep.multipliers import Multipliers
from tailwise.deep.remainder import Remainder
from tailwise.deep.rollout import Episodes
from tailwise.deep.task import Step, Task
from tailwise.deep.trust_region import Region

pytestmark = pytest.mark.filterwarnings("ignore:.*UNSAFE")


@pytest.mark.parametrize("discount", [1.0, 0.98])
def test_a_short_sighted_critic_and_the_remainder_make_up_the_cost_to_come(discount):
    remainder, total = Remainder(discount, np.array([0.8]), 1, 2), 3 * np.sum(discount ** np.arange(30))
    remainder.add(Episodes(np.zeros(1), np.full((1, 1), total), np.zeros((1, 1)), np.array([30]), np.zeros((1, 0))))
    for age, atoms in enumerate(remainder.atoms(0, np.arange(30))):
        seen, whole = (3 * np.sum(each ** np.arange(30 - age)) for each in (0.8, discount))
        assert seen + atoms == pytest.approx([whole, whole])


def test_the_risk_is_that_of_the_whole_episode_however_short_the_critics_sight():
    method, estimates, batch = learned(steady(12), 30, cost_discount=0.5, critic_steps=12, critic_rate=0.01)
    assert method.values.read(batch).atoms[1, batch.ages == 0].mean() == pytest.approx(2, rel=0.06)
    assert estimates[-1] == pytest.approx(12, rel=0.01)


def test_an_end_that_loses_reward_saves_no_cost_at_first_and_the_estimate_stays_true():
    task = steady(12, "terminated")
    method, estimates, batch = learned(task, 30, cost_discount=0.9, critic_steps=12, critic_rate=0.01)
    assert method.values.read(batch).atoms[1].mean() > 1.5 * (1 + 0.9 + 0.81)
    assert method._read(batch, 0.0).following[1, batch.final[:, 0]] == pytest.approx(10)
    assert method._read(batch, 0.8).following[1, batch.final[:, 0]] == pytest.approx(0)
    assert estimates[-1] == pytest.approx(3, rel=0.03)


def test_lasting_multipliers_find_the_optimum_and_its_price():
    """The most of x + 2y in the unit disc is at (1, 2)/√5, where x² + y² has the multiplier √5/2."""
    multipliers, point, trail = Multipliers(1, 0.08), np.array([0.1, -0.3]), []
    for progress in np.linspace(0, 1, 600):
        gradients = np.array([[1.0, 2.0], -2 * point])
        region = Region(gradients @ gradients.T, 1e-4)
        step = multipliers.step(region, np.array([point @ point]), progress) @ gradients
        assert step @ step / 2 <= 1.001e-4
        point = point + step
        trail.append(point)
    assert np.mean(trail[-100:], axis=0) == pytest.approx(np.array([1, 2]) / 5**0.5, abs=0.02)
    assert float(multipliers.values) == pytest.approx(5**0.5 / 2, rel=0.05)


@pytest.mark.parametrize(("harm", "faded"), [(-3, 0), (0, 0), (1, 0.25), (2, 0.5), (50, 0.75)])
def test_noise_fades_in_proportion_to_the_evidence_of_its_harm(harm, faded):
    annealing, slopes = Annealing(2.0), np.tile([1.0, -1.0], 50) - harm / 10
    for _ in range(100):
        annealing.observe(slopes)
    assert [annealing.at(progress) for progress in np.linspace(0, 0.5, 20)][-1] == pytest.approx(faded, abs=1e-3)


def test_aims_clear_an_untrained_policy_and_come_down_once_it_has_learned():
    aims = Aims([10], 0.5, settings_for(steady(), leniency=2))
    for estimate, untrained, aim in [(100, True, 150), (400, False, 150), (20, False, 30), (0, False, 10)]:
        aims.excess([estimate], 0.0)
        aims.clear(0.0, untrained)
        assert aims.at(0.0) == pytest.approx([aim])


def test_a_saved_policy_has_the_moving_average_of_the_weights():
    task = Task("pushing", Pushing, 1, 1, 4, ())
    learner = Learner(task, settings_for(task, averaging=0.75, steps=32, environments=2, segment=8), 0)
    learner.warm_up()
    learner.advance()
    first = learner._method.actor.network.layers[2][1].item()
    learner.advance()
    second, past = learner._method.actor.network.layers[2][1].item(), 0.75 * 0.5**0.25
    assert first != second
    assert learner.snapshot().weights["network.biases.2"].item() == pytest.approx(past * first + (1 - past) * second)


class Pushing:
    """Pushing earns, and every step costs 1 under each limit."""

    def __init__(self, count, limits=0):
        self.limits = limits

    def reset(self, rows, seeds):
        return (seeds % 7)[:, None] / 7

    def step(self, actions):
        return Step(actions[:, :1], actions[:, 0], np.ones((len(actions), self.limits)), np.zeros(len(actions), bool))


@pytest.mark.parametrize(("actions", "updates"), [(1, 5), (3, 16)])
def test_more_actions_get_longer_on_a_plateau(tmp_path, monkeypatch, actions, updates):
    monkeypatch.setattr("tailwise.deep.learner.has_settled", lambda history: True)
    task = Task("pushing", Pushing, 1, actions, 4, ())
    settings = settings_for(task, patience=4, steps=1600, environments=2, segment=8, critic_steps=1, validations=1)
    assert train(task, tmp_path, settings).steps_run == 16 * updates


@pytest.mark.parametrize(("bound", "patience", "updates"), [(3, 99, 12), (3, None, 8), (50, 99, 8)])
def test_a_run_that_chooses_its_length_makes_one_cautious_attempt_at_a_broken_limit(tmp_path, bound, patience, updates):
    task = Task("pushing", lambda count: Pushing(count, 1), 1, 1, 4, (Limit("cost", "mean", bound),), 1.0)
    sizes = {"steps": 128, "environments": 2, "segment": 8, "critic_steps": 1, "validation_episodes": 4}
    adaptive = {"multiplier_rate": 0.1, "noise_evidence": 1, "averaging": 0.5, "cost_discount": 0.5, "leniency": 5}
    settings = settings_for(task, patience=patience, validations=2, **sizes, **adaptive)
    train(task, tmp_path / "whole", settings)
    curve = pd.read_csv(tmp_path / "whole/curve.csv")
    assert len(curve) == updates
    assert (curve["entropy"][8:] < np.log(0.101)).all()
    for stop in (3, 8, 10)[: updates // 4]:
        with pytest.raises(KeyboardInterrupt):
            train(task, tmp_path / "broken", settings, watch=stop_after(stop), checkpoint_seconds=0)
    train(task, tmp_path / "broken", settings)
    assert files(tmp_path / "broken") == files(tmp_path / "whole")
