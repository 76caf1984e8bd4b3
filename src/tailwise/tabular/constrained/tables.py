"""Problems whose costs come from tables."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from tailwise.errors import TailwiseError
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
