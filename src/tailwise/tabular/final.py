"""A payoff on the state in which an episode ends, such as a salvage value or a final wealth."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tailwise.arrays import Floats
from tailwise.checks import check_discount
from tailwise.errors import TailwiseError
from tailwise.risk import REWARD
from tailwise.tabular.evaluation.binding import endings, signal_of
from tailwise.tabular.model import MAX_MAGNITUDE, Model
from tailwise.tabular.names import name_of, positions, suggest, values_of

if TYPE_CHECKING:
    from tailwise.tabular.readers.sources import Source

Final: TypeAlias = "Mapping[Any, float] | Callable[[Any], float] | Floats | Source"

# Titles of a table's column that mean the signal being optimised, whichever that is.
_TITLES = ("payoff", "value", "final")


def with_final(model: Model, horizon: float, final: Final, *, discount: float = 1.0, signal: str = REWARD) -> Model:
    """`model` with a payoff added to `signal` wherever an episode ends: at the horizon, or by a terminal outcome.

    It counts as if it were paid one step later, so after T steps it is discounted by `discount`^T.

    Args:
        final: {state: payoff}, a function of the state, an array with one payoff for each state, or a table with the
            columns `state` and `payoff`. Payoffs are in the signal's own sign, and a state that is left out pays 0.
    """
    payoffs = final_payoffs(model, final, signal)
    if horizon != np.inf:
        return pay_on_ending(model, int(horizon), payoffs, discount, signal, terminal=True)
    # With no horizon to stop it, an episode ends on entering a state that it never leaves.
    model = replace(model, terminal=endings(model))
    if not model.terminal.any():
        raise TailwiseError("No episode of this problem ever ends, so without a horizon it has no final state to pay.")
    return _with_added(model, signal, discount * payoffs[model.next_state] * model.terminal)


def pay_on_ending(
    model: Model, horizon: int, payoffs: Floats, discount: float, signal: str = REWARD, *, terminal: bool = False
) -> Model:
    """Pay on the state at the horizon; and with `terminal`, also on one in which the episode ends before it."""
    check_discount(discount)
    model = model.by_step(horizon)
    last = np.arange(len(model.reward)) >= model.pair_offsets[model.offsets_at(horizon - 1)[0]]
    paying = (last | model.terminal) if terminal else (last & ~model.terminal)
    # Otherwise a state that absorbs would, once it pays, seem to be cut off by the horizon.
    model = replace(model, terminal=model.terminal | (last & endings(model)))
    return _with_added(model, signal, discount * payoffs[model.next_state] * paying)


def _with_added(model: Model, signal: str, amounts: Floats) -> Model:
    paid = signal_of(model, signal) + amounts
    return replace(model, reward=paid) if signal == REWARD else replace(model, costs={**model.costs, signal: paid})


def final_payoffs(model: Model, final: Final, signal: str = REWARD) -> Floats:
    """The payoff of each of the model's states."""
    given: Any
    if isinstance(final, np.ndarray | list):
        given = final
    elif isinstance(final, Mapping):
        given = _by_name(model, [name_of(state) for state in final], list(final.values()), 0.0)
    elif callable(final):
        given = [final(state) for state in values_of(model.states)]
    else:
        given = _read(model, final, signal)
    try:
        payoffs = np.asarray(given, np.float64)
    except (TypeError, ValueError) as error:
        raise TailwiseError(f"Each final payoff must be a number ({error}).") from error
    if payoffs.shape != (len(model.states),):
        raise TailwiseError(f"There must be one final payoff for each of the {len(model.states):,} states.")
    if (wrong := ~(np.abs(payoffs) <= MAX_MAGNITUDE)).any():
        state = model.states[int(np.argmax(wrong))]
        raise TailwiseError(f"The final payoff of state {state!r} is not a finite number below 1e100.")
    return payoffs


def _by_name(model: Model, names: list[str], amounts: list[Any], default: float) -> list[Any]:
    payoffs = [default] * len(model.states)
    for name, position, amount in zip(names, positions(names, model.states).tolist(), amounts, strict=True):
        if position < 0:
            raise TailwiseError(f"The final payoffs name an unknown state, {name!r}. {suggest(name, model.states)}")
        payoffs[position] = amount
    return payoffs


def _read(model: Model, source: "Source", signal: str) -> list[Any]:
    from tailwise.tabular.readers.rewards import read_rewards
    from tailwise.tabular.readers.sources import read_table

    table = read_table(source)
    titles = [title for title in (*_TITLES, signal) if table.has(title)]
    if len(titles) != 1 or not table.has("state"):
        raise TailwiseError(
            f"{table.source} must have the column state, and just one of payoff and {signal}, for what each final "
            f"state adds to the {signal}. Its columns are {', '.join(table.titles)}."
        )
    found = read_rewards(source, titles[0])
    if found.by != ("state",):
        raise TailwiseError(f"A final payoff depends on the state alone, but {table.source} has {', '.join(found.by)}.")
    names = [found.states[key] for key in found.keys[:, 0]]
    return _by_name(model, names, found.values.tolist(), found.default or 0.0)
