"""Problems whose rewards and costs come from tables, and whose dynamics may come from data."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from tailwise.arrays import owners
from tailwise.errors import TailwiseError
from tailwise.tabular.certificates.empirical import UNKNOWN, Evidence
from tailwise.tabular.dataset import Dataset
from tailwise.tabular.model import Model
from tailwise.tabular.rewards import Rewards


@contextmanager
def about_cost(column: str) -> Iterator[None]:
    """Say which table is at fault, since a table's own errors speak of rewards."""
    try:
        yield
    except TailwiseError as error:
        raise TailwiseError(f"In the table for the cost {column!r}, which is read like rewards: {error}") from error


def with_costs(model: Model, costs: Mapping[str, Rewards], horizon: int) -> Model:
    """`model` with a cost column from each table, as for an environment that has none of its own."""
    for column, table in costs.items():
        model = model.by_step(horizon) if "step" in table.by else model
        with about_cost(column):
            model = replace(model, costs={**model.costs, column: table.applied_to(model, horizon).reward})
    return model


def estimated_model(data: Dataset, rewards: Rewards, costs: Mapping[str, Rewards], horizon: int | None = None) -> Model:
    """The observed frequencies, with the least reward and the greatest costs that the tables allow each outcome.

    Untried actions are left out. From a state with no tried action, every remaining step is as bad as can be.
    """
    evidence = Evidence.of(data, rewards, horizon)
    model = evidence.model(smooth=False)
    # The flag travels as a cost column, so that it follows its outcomes onto each step.
    model = replace(model, costs={"": evidence.observed(model)[owners(model.pair_offsets)].astype(np.float64)})
    if model.layers == 1 and any("step" in table.by for table in costs.values()):
        model = model.by_step(evidence.horizon)
    states, layers = evidence.data.states, np.arange(model.layers)
    keys, known = model.outcome_keys.copy(), model.costs[""] > 0
    own = keys[:, 1] < len(states)
    keys, known, lost = keys[own], known[own], len(states)
    keys[~known, 3:] = lost, False
    columns = {}
    for column, table in costs.items():
        worst = np.full(len(keys) + len(layers), max(table.possible_values[-1], 0.0))
        with about_cost(column):
            table.check_names(states, model.actions, complete=data.offered is not None)
            worst[np.flatnonzero(known)] = table.bracket(keys[known], states, model.actions)[1]
        columns[column] = worst
    name = UNKNOWN
    while name in states:
        name += "'"
    keys = np.vstack((keys, [[layer, lost, 0, lost, False] for layer in layers]))
    return Model.from_outcomes(
        state=keys[:, 1],
        action=keys[:, 2],
        next_state=keys[:, 3],
        probability=np.append(model.probability[own], np.ones(len(layers))),
        reward=np.append(model.reward[own], np.full(len(layers), min(rewards.possible_values[0], 0.0))),
        terminal=keys[:, 4],
        step=keys[:, 0],
        costs=columns,
        states=(*states, name),
        actions=model.actions,
        start=np.append(model.start[:lost], 0.0),
    )
