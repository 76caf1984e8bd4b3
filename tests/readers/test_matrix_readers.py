"""The layouts of pymdptoolbox and QuantEcon."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from tailwise.errors import TailwiseError
from tailwise.tabular.readers import from_mdptoolbox, from_quantecon

# Two actions and three states; P[a, s, next state].
P = np.array([[[0.5, 0.5, 0], [0, 0, 1], [0, 0.25, 0.75]], [[1, 0, 0], [0.5, 0, 0.5], [0, 1, 0]]])
R = np.arange(18.0).reshape(2, 3, 3)
BY_PAIR = np.array([[1.0, 0], [3, 4], [5, 6]])


def outcomes(model):
    return sorted(zip(*model.outcome_keys[:, 1:4].T.tolist(), model.probability, model.reward, strict=True))


def expected(reward, missing=()):
    return sorted((s, a, to, P[a, s, to], reward(s, a, to)) for a, s, to in np.argwhere(P) if (s, a) not in missing)


def object_array(matrices):
    array = np.empty(len(matrices), object)
    array[:] = [sparse.csr_matrix(matrix) for matrix in matrices]
    return array


STACKS = [np.asarray, np.ndarray.tolist, tuple, object_array, lambda stack: [sparse.coo_array(m) for m in stack]]


@pytest.mark.parametrize("stack", STACKS)
def test_mdptoolbox(stack):
    assert outcomes(from_mdptoolbox(stack(P), [7, 8, 9])) == expected(lambda s, a, to: 7 + s)
    for by_pair in (BY_PAIR, BY_PAIR.tolist(), sparse.csr_matrix(BY_PAIR), sparse.csr_array(BY_PAIR)):
        assert outcomes(from_mdptoolbox(stack(P), by_pair)) == expected(lambda s, a, to: BY_PAIR[s, a])
    for other in STACKS:
        assert outcomes(from_mdptoolbox(stack(P), other(R))) == expected(lambda s, a, to: R[a, s, to])


def test_names_and_start():
    assert from_mdptoolbox(P, R).start.tolist() == [1, 0, 0]
    model = from_mdptoolbox(P, R, states="xyz", actions=["wait", "cut"], start="y")
    assert (model.states, model.actions, model.start.tolist()) == (("x", "y", "z"), ("wait", "cut"), [0, 1, 0])


def test_quantecon():
    rewards, chances = BY_PAIR.copy(), P.transpose(1, 0, 2).copy()
    rewards[1, 0], chances[1, 0] = -np.inf, np.nan
    wanted = expected(lambda s, a, to: BY_PAIR[s, a], missing=[(1, 0)])
    assert outcomes(from_quantecon(rewards, chances)) == wanted
    state, action = [2, 0, 1, 0, 2], [1, 0, 1, 1, 0]
    for form in (np.asarray, sparse.csr_matrix, sparse.lil_array):
        model = from_quantecon(rewards[state, action], form(chances[state, action]), state, action)
        assert (outcomes(model), model.start.tolist()) == (wanted, [1, 0, 0])


def test_nothing_becomes_dense():
    count = 20_000
    stay = sparse.eye_array(count, format="csr")
    tracemalloc.start()
    from_mdptoolbox([stay], [stay])
    from_quantecon(np.ones(count), stay, np.arange(count), np.zeros(count, int))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * count


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: from_mdptoolbox(P.transpose(1, 0, 2), R), "P must have the shape"),
        (lambda: from_mdptoolbox(P[0], R), "P must have the shape"),
        (lambda: from_mdptoolbox(P, BY_PAIR.T), r"R must have the shape .* not \(2, 3\)"),
        (lambda: from_mdptoolbox(P * (np.arange(3) != 1)[:, None], R), "State 1, action 0: .* sum to 0"),
        (lambda: from_mdptoolbox(P, [0, np.nan, 0]), "State 1, action 0: the reward"),
        (lambda: from_mdptoolbox(P, R, states="xy"), "2 names for 3 states"),
        (lambda: from_mdptoolbox([np.eye(2)] * 2, [[1, 2], [3, 4]]), "by state or by action"),
        (lambda: from_quantecon(BY_PAIR, P), "must have the shapes"),
        (lambda: from_quantecon([1, 2, 3], P[0]), "s_indices"),
        (lambda: from_quantecon([1, 2, 3], P[0], [0, 1, 3], [0, 0, 0]), "only 3 states"),
    ],
)
def test_faulty_arrays(build, message):
    with pytest.raises(TailwiseError, match=message):
        build()


def test_a_reward_of_minus_infinity_is_a_missing_action():
    rewards = np.where(BY_PAIR == 3, -np.inf, BY_PAIR)
    assert outcomes(from_mdptoolbox(P, rewards)) == expected(lambda s, a, to: BY_PAIR[s, a], missing=[(1, 0)])


def test_probabilities_may_be_normalised_in_single_precision():
    weights = np.random.default_rng(0).random((600, 600), np.float32)
    chances = weights / np.cumsum(weights, axis=1)[:, -1:]
    assert np.abs(chances.sum(axis=1, dtype=float) - 1).max() > 1e-6
    assert from_mdptoolbox([chances], np.zeros(600)).probability.sum() == pytest.approx(600, abs=1e-9)


@pytest.mark.parametrize("arguments", [(0.95,), (0.95, [0], [0])])
def test_quantecons_discount_is_named(arguments):
    with pytest.raises(TailwiseError, match="discount"):
        from_quantecon([1], [[1]], *arguments)
