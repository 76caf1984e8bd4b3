"""The learner's parts, each against an independent answer."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.stats import norm, truncnorm

from tailwise.deep.actor import Actor
from tailwise.deep.critics import Critics
from tailwise.deep.distributions import Categorical
from tailwise.deep.methods.srcpo import SrcpoSettings, srcpo_step
from tailwise.deep.networks import Jacobian, Perceptrons, StepFailed
from tailwise.deep.sampler import Sampler
from tailwise.deep.settings import Settings
from tailwise.deep.task import Task
from tailwise.deep.traces import discounted_sums, lambda_targets, pinball_gradient
from tailwise.deep.trust_region import Region, conjugate_gradients, improve, kl_hessian
from tailwise.risk import Limit, discretise

seeded = settings(derandomize=True, max_examples=30, deadline=None)
seeds = st.integers(0, 10**6)
LIMIT = Limit("cost", "cvar:0.75", 2.0)


def step_weights(gram, values, aims, radius, band):
    return srcpo_step(Region(gram, radius), values - aims, aims, band)


def recover(region):
    return srcpo_step(region, np.array([4.0]), np.ones(1), 0.5)


def shaken(network, random):
    network.assign(torch.tensor(random.normal(0, 0.3, len(network.flat())), dtype=torch.float32))
    return network


def small_actor(random, noise):
    actor = Actor(
        Task("small", None, 3, 2, 10, (LIMIT,)), SrcpoSettings(width=5, noise=noise, radius=(0.01, 0.01)), random
    )
    shaken(actor.network, random)
    return actor, actor.tensor(random.normal(size=(700, actor.input_size)))


def test_discounted_sums_stop_at_cuts():
    sums = discounted_sums(np.array([[1.0, 2, 4, 8]]), np.array([False, True, False, True]), 0.5)
    assert sums.tolist() == [[2, 2, 8, 8]]


def test_lambda_targets_by_hand():
    # The last target is 2 + {0, 4}/2. The first is 1 + half of an even mixture of {0, 10} and {2, 4}.
    following = np.array([[[0, 10], [0, 4]]], np.float32)
    targets = lambda_targets(
        np.array([[1.0, 2.0]]), following, np.array([False, True]), np.ones(2), np.array([0.5]), 0.5
    )
    assert targets.tolist() == [[[1.5, 4.5], [2, 4]]]


@seeded
@given(seeds, st.integers(1, 30), st.sampled_from([0.0, 0.5, 0.97, 1.0]))
def test_lambda_targets_average_to_the_weighted_return(seed, atoms, trace):
    random = np.random.default_rng(seed)
    rewards, ratios = random.normal(size=(1, 40)), random.uniform(0.1, 2, 40)
    following = np.sort(random.normal(size=(1, 40, atoms)).astype(np.float32))
    cuts = np.append(random.random(39) < 0.1, True)
    targets = lambda_targets(rewards, following, cuts, ratios, np.array([0.9]), trace)[0]
    assert (np.diff(targets) > -1e-4).all()
    for step in reversed(range(40)):
        ahead = following[0, step].mean()
        if cuts[step]:
            weight, value = trace, rewards[0, step] + 0.9 * ahead
        else:
            weight = trace * ratios[step + 1] * (1 - trace + weight)
            value = rewards[0, step] + 0.9 * ((1 - trace) * ahead + weight * value) / (1 - trace + weight)
        assert targets[step].mean() == pytest.approx(value, abs=1e-4)


@seeded
@given(seeds, st.integers(1, 40), st.integers(1, 60))
def test_ranks_give_the_gradient_of_the_pinball_loss(seed, count, target_count):
    random = np.random.default_rng(seed)
    atoms = torch.tensor(random.standard_normal((2, 3, 4, count), np.float32), requires_grad=True)
    targets = random.standard_normal((2, 4, target_count), np.float32)
    errors = torch.tensor(targets)[:, None, :, None, :] - atoms[..., None]
    levels = ((torch.arange(count) + 0.5) / count)[:, None]
    torch.maximum(levels * errors, (levels - 1) * errors).mean(dim=-1).sum().backward()
    np.testing.assert_allclose(pinball_gradient(atoms.detach().numpy(), targets), atoms.grad, atol=1e-5)


def test_critics_learn_quantiles_at_any_scale():
    random = np.random.default_rng(0)
    critics = Critics(1, [LIMIT], Settings(atoms=4, ensemble=2, critic_width=16, critic_rate=3e-3), random)
    inputs, scales = torch.tensor([[-1.0], [1.0]]), np.array([1000.0, 1.0])[:, None, None]
    for _ in range(25):
        targets = scales * (inputs.repeat(256, 1).numpy() + 5 + random.normal(size=(2, 512, 8)))
        critics.fit(inputs.repeat(256, 1), targets.astype(np.float32), 32, random)
    expected = inputs.numpy() + 5 + np.repeat(norm.ppf([1 / 8, 3 / 8, 5 / 8, 7 / 8]), 2)
    np.testing.assert_allclose(critics.sorted_atoms(inputs) / scales, [expected, expected], atol=0.15)


def test_jacobian_products_agree_with_autograd():
    random = np.random.default_rng(0)
    network = shaken(Perceptrons(1, (3, 5, 4, 2), random), random)
    inputs = torch.tensor(random.standard_normal((6, 3), np.float32))
    parameters = [part for layer in network.layers for part in layer]
    rows = [torch.autograd.grad(output, parameters, retain_graph=True) for output in network(inputs).flatten()]
    matrix = torch.stack([torch.cat([part.flatten() for part in row]) for row in rows])
    jacobian = Jacobian(network, inputs)
    torch.testing.assert_close(jacobian.vjp(torch.eye(12).view(12, 6, 2)), matrix)
    torch.testing.assert_close(jacobian.jvp(torch.eye(matrix.shape[1])).flatten(1), matrix.T)


def true_kl(actor, states, before):
    old, new = (torch.distributions.Normal(mean, log.exp()) for mean, log, _ in (before, actor(states)))
    return float(torch.distributions.kl_divergence(old, new).sum(dim=1).mean())


@pytest.mark.parametrize("noise", [None, (0.3, 0.3)])
def test_hessian_is_the_curvature_of_the_kl_divergence(noise):
    random = np.random.default_rng(1)
    actor, states = small_actor(random, noise)
    step = actor.tensor(random.normal(0, 0.003, (1, len(actor.network.flat()))))
    predicted, before = float((step * kl_hessian(actor, states, 0.0)(step)).sum() / 2), actor(states)
    actor.network.assign(actor.network.flat() + step[0])
    assert true_kl(actor, states, before) == pytest.approx(predicted, rel=0.03)


def test_conjugate_gradients_solve_each_row_even_a_zero_one():
    root = torch.tensor(np.random.default_rng(0).normal(size=(6, 6)))
    matrix, wanted = root @ root.T + torch.eye(6), torch.stack([root[0], 0 * root[0], 1e-6 * root[1]])
    torch.testing.assert_close(conjugate_gradients(lambda rows: rows @ matrix, wanted, 20) @ matrix, wanted)


@seeded
@given(seeds, st.booleans())
def test_step_is_the_shortest_that_grants_the_requests(seed, violated):
    random = np.random.default_rng(seed)
    gains = random.normal(size=(4, 12))  # H is the identity, and the radius ½, so a step has length 1 at most
    most = np.linalg.norm(gains, axis=1)
    values = 10 - random.uniform(0, 1, 3) + violated * np.array([5, 5, 0])
    step = step_weights(gains @ gains.T, values, np.full(3, 10.0), 0.5, 0.0) @ gains

    asked = np.append(most[0], np.where(values > 10, most[1:], values - 10))
    rows = slice(int(violated), None)
    granted = {"type": "ineq", "fun": lambda x: gains[rows] @ x - asked[rows]}
    shortest = minimize(lambda x: x @ x, np.zeros(12), constraints=granted, tol=1e-12).x
    np.testing.assert_allclose(step, shortest / np.linalg.norm(shortest), atol=3e-3)


def test_reward_gives_way_gradually_within_the_band():
    gains = [step_weights(np.eye(2), np.array([value]), np.ones(1), 0.5, 1.0) for value in (1.0, 1.25, 1.5, 9.0)]
    np.testing.assert_allclose(gains, [[1, 0], [0.5, 0.25], [0, 0.5], [0, 1]], atol=1e-3)


def test_contradictory_or_flat_constraints_give_a_sound_step():
    gains = np.array([[0.0, 1], [1, 0], [-1, 0], [0, 0]])
    step = step_weights(gains @ gains.T, np.full(3, 2.0), np.ones(3), 0.5, 0.0) @ gains
    np.testing.assert_allclose(step, 0, atol=1e-6)
    assert not step_weights(np.zeros((2, 2)), np.ones(1), np.ones(1), 0.5, 0.0).any()


def test_a_step_fills_its_radius_and_a_nan_leaves_the_policy_alone():
    random = np.random.default_rng(2)
    actor, states = small_actor(random, (0.3, 0.3))
    cotangents, before = torch.ones(2, 700, 2) / 700, actor(states)
    improve(actor, states, cotangents, recover, actor.settings, 0.0)
    assert 0.008 < true_kl(actor, states, before) <= 0.015
    assert actor(states)[0].sum() < before[0].sum()  # recovery lowers the constraint, here at reward's expense

    weights, cotangents[1, 3, 0] = actor.network.flat(), np.nan
    with pytest.raises(StepFailed, match="not finite"):
        improve(actor, states, cotangents, recover, actor.settings, 0.0)
    assert torch.equal(actor.network.flat(), weights)


def test_running_moments_are_those_of_all_the_data():
    random = np.random.default_rng(0)
    actor, _ = small_actor(random, None)
    inputs = random.normal(3, 2, (100, actor.input_size)).astype(np.float32)
    for part in np.split(inputs, [1, 30]):
        actor.track(part)
    np.testing.assert_allclose(actor.centre[:3], inputs[:, :3].mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(actor.variance[:3], inputs[:, :3].var(axis=0), rtol=1e-4)
    assert not actor.centre[3:].any()


def test_sampler_draws_truncated_normals_and_follows_the_gradient_of_the_sub_risk():
    steps = discretise("wang:1.0", 3).steps
    sampler = Sampler([steps], [LIMIT], 0.05, 0.1)
    sampler.means[:] = torch.tensor([0.02, 0.3])
    random = np.random.default_rng(0)
    uniforms, costs = random.random((500, 2)), random.exponential(size=(500, 1))
    means = sampler.means.numpy().copy()
    increments = truncnorm.ppf(uniforms, -means / 0.05, (1 - means) / 0.05, means, 0.05)
    np.testing.assert_allclose(sampler.quantile(uniforms), increments.cumsum(axis=1) * 2 / (1 - steps.levels[0]))

    def sub_risk(shift):
        sampler.means[:] = torch.tensor(means + shift)
        beta = sampler.quantile(uniforms)
        return np.mean(steps.g(costs[:, 0], beta) + steps.offset(beta)) / LIMIT.bound

    gradient = sampler.gradient(sampler.quantile(uniforms), costs)
    np.testing.assert_allclose(gradient, [(sub_risk(d) - sub_risk(-d)) / 2e-7 for d in 1e-7 * np.eye(2)], atol=1e-5)


def test_sensors_are_picked_and_raised_to_their_powers():
    task, chosen = Task("small", None, 3, 1, 10, (LIMIT,)), {"sensors": (2, 0, 2), "sensor_powers": (1, 3, 2)}
    actor = Actor(task, Settings(augmented=False, **chosen), np.random.default_rng(0))
    inputs = actor.layout.inputs(
        np.array([[-2.0, 9, 0.5]]), np.zeros(1), np.zeros((1, 1)), np.zeros(1), np.zeros((1, 0))
    )
    assert inputs.tolist() == [[0.5, -8, 0.25]]


def test_a_masked_categorical_agrees_with_autograd_and_draws_by_its_chances():
    random = np.random.default_rng(0)
    logits, allowed = torch.tensor(random.normal(size=(1, 4)), requires_grad=True), torch.tensor([[1, 0, 1, 1]]) > 0
    policy, draws = Categorical.of(logits, allowed), torch.tensor([[2.0]])
    for value, gradient in (
        (policy.log_density(draws), policy.scores(draws)),
        (policy.log_chances[allowed].mean(), policy.barrier_gradient()),
    ):
        torch.testing.assert_close(torch.autograd.grad(value, logits, retain_graph=True)[0], gradient)
    policy, step = Categorical.of(logits.detach(), allowed), torch.tensor(random.normal(0, 0.01, (1, 1, 4)))
    moved = Categorical.of(logits.detach() + step[0], allowed)
    assert policy.mean_kl(moved) == pytest.approx(float((step * policy.fisher(step)).sum() / 2), rel=0.02)
    counts = np.bincount(Categorical(policy.log_chances.expand(20_000, 4)).draw(random).long().flatten())
    assert counts[1] == 0
    np.testing.assert_allclose(counts / 20_000, policy.log_chances.exp()[0], atol=0.012)
