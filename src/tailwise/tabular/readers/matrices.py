"""Problems from the arrays of pymdptoolbox and QuantEcon. Sparse matrices stay sparse."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tailwise.arrays import Bools, Floats, Ints
from tailwise.errors import TailwiseError
from tailwise.tabular.model import Model, check_outcomes

Names = Sequence[object] | None


def from_mdptoolbox(P: Any, R: Any, *, start: Any = None, states: Names = None, actions: Names = None) -> Model:
    """A problem in pymdptoolbox's layout.

    Args:
        P: an (A, S, S) array, or A matrices of shape (S, S), dense or sparse.
        R: (S,) by state, (S, A) by pair, or by transition in any of the forms of `P`. A reward by transition stays
            with its outcome, where pymdptoolbox would average it. A reward of −∞ marks a missing action.
        start: as in `Model.with_start`; the default is the first state.
        states, actions: names; the default is 0, 1, ….
    """
    matrices = [_matrix(matrix, "P") for matrix in P] if _is_stack(P) else []
    if not matrices or any(matrix.shape != (matrices[0].shape[0],) * 2 for matrix in matrices):
        raise TailwiseError("P must have the shape (A, S, S), or be a list of A matrices of one shape (S, S).")
    count = matrices[0].shape[0]
    check_outcomes(sum(int((matrix != 0).sum()) for matrix in matrices))
    entries = [_entries(matrix) for matrix in matrices]
    state, next_state, probability = map(np.concatenate, zip(*entries, strict=True))
    action = np.repeat(np.arange(len(entries)), [len(rows) for rows, _, _ in entries])

    forms = f"({count},), ({count}, {len(matrices)}) or ({len(matrices)}, {count}, {count})"
    if _is_stack(R):
        tables = [_matrix(matrix, "R") for matrix in R]
        if len(tables) != len(matrices) or any(table.shape != (count, count) for table in tables):
            raise TailwiseError(f"R must have the shape {forms}, not {(len(tables), *tables[0].shape)}.")
        reward = np.concatenate([_pick(table, *at[:2]) for table, at in zip(tables, entries, strict=True)])
    elif (table := _matrix(R, "R")).shape == (count,):
        reward = _pick(table, state)
    elif table.shape == (count, len(matrices)):
        if count == len(matrices) > 1 and isinstance(R, list | tuple):
            raise TailwiseError("A square list of lists may be by state or by action. Give R as an (S, A) array.")
        reward = _pick(table, state, action)
    else:
        raise TailwiseError(f"R must have the shape {forms}, not {table.shape}.")
    names = _names(states, count, "state"), _names(actions, len(matrices), "action")
    pair = state * len(matrices) + action
    missing = np.isin(pair, pair[reward == -np.inf])
    return _model((state, action, next_state, probability, reward), missing, *names, start)


def from_quantecon(
    R: ArrayLike,
    Q: Any,
    s_indices: ArrayLike | None = None,
    a_indices: ArrayLike | None = None,
    *surplus: object,
    start: Any = None,
    states: Names = None,
    actions: Names = None,
) -> Model:
    """A problem in either layout of QuantEcon's `DiscreteDP`. A reward of −∞ marks a missing action.

    Args:
        R: (S, A), or (L,) for L pairs.
        Q: (S, A, S), or (L, S) dense or sparse.
        s_indices, a_indices: (L,) the state and the action of each pair, in the second layout.
        start, states, actions: as in `from_mdptoolbox`.
    """
    if surplus or isinstance(s_indices, numbers.Real):
        raise TailwiseError("The discount is not part of the model: leave it out, and give it to plan as discount=.")
    rewards, rows = _matrix(R, "R"), _matrix(Q, "Q")
    if rewards.ndim == 2 and rows.shape == (*rewards.shape, rewards.shape[0]) and s_indices is a_indices is None:
        state, action = np.indices(rewards.shape).reshape(2, -1)
        rewards, rows = rewards.ravel(), rows.reshape(len(state), -1)
    elif rewards.ndim == 1 and rows.shape[:-1] == rewards.shape == np.shape(s_indices) == np.shape(a_indices):  # type: ignore[arg-type]
        state, action = np.asarray(s_indices), np.asarray(a_indices)
    else:
        raise TailwiseError(
            "R and Q must have the shapes (S, A) and (S, A, S), or else (L,) and (L, S) with s_indices and a_indices "
            f"of length L. They have {rewards.shape} and {rows.shape}."
        )
    if state.dtype.kind not in "iu" or action.dtype.kind not in "iu":
        raise TailwiseError("s_indices and a_indices must be integers.")
    check_outcomes(int((rows != 0).sum()))
    pair, next_state, probability = _entries(rows)
    outcomes = state[pair], action[pair], next_state, probability, rewards[pair]
    return _model(outcomes, rewards[pair] == -np.inf, _names(states, rows.shape[1], "state"), actions, start)


def _model(outcomes: Sequence[Any], missing: Bools, states: Sequence[object], actions: Names, start: Any) -> Model:
    if missing.all():
        raise TailwiseError("R marks every action as missing.")
    kept = [column[~missing] for column in outcomes]
    return Model.from_outcomes(
        *kept,
        states=states,
        actions=actions,
        start={states[0]: 1.0} if start is None else start,
        locate=lambda entry: f"State {kept[0][entry]}, action {kept[1][entry]}",
    )


def _names(given: Names, count: int, kind: str) -> Sequence[object]:
    if given is not None and len(given) != count:
        raise TailwiseError(f"There are {len(given)} names for {count} {kind}s.")
    return range(count) if given is None else list(given)


def _is_sparse(matrix: Any) -> bool:
    return hasattr(matrix, "tocsr")


def _is_stack(value: Any) -> bool:
    """Whether `value` holds one matrix for each action."""
    listed = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
    return listed and len(value) > 0 and _matrix(value[0], "P or R").ndim == 2 and not isinstance(value, np.matrix)


def _matrix(value: Any, name: str) -> Any:
    if _is_sparse(value):
        return value.tocsr()
    try:
        return np.asarray(value, np.float64)
    except (TypeError, ValueError) as error:
        raise TailwiseError(f"{name} must be a rectangular array of numbers ({error}).") from error


def _entries(matrix: Any) -> tuple[Ints, Ints, Floats]:
    """The row, column and value of each entry. An empty row gets a zero, so that the model reports its sum."""
    rows, columns = matrix.nonzero()
    values = _pick(matrix, rows, columns)
    empty = np.flatnonzero(np.bincount(rows, minlength=matrix.shape[0]) == 0)
    zeros = np.zeros_like(empty)
    return np.append(rows, empty), np.append(columns, zeros), np.append(values, zeros)


def _pick(matrix: Any, *indices: Ints) -> Floats:
    values = matrix[indices]
    return np.asarray(values.toarray() if _is_sparse(values) else values, np.float64).ravel()
