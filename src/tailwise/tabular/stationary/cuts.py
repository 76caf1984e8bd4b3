"""Standing in for no horizon with a long one: where to cut, and what can still happen after the cut."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tailwise.arrays import Bools, Floats, Ints
from tailwise.checks import MAX_HORIZON
from tailwise.errors import TooLargeError
from tailwise.tabular.model import Model
from tailwise.tabular.stationary.process import Process, check_timeless
from tailwise.tabular.stationary.reduction import Reduction

# For each signal, the least and the most that the steps after a cut can add to its discounted total.
Ranges = dict[str, tuple[float, float]]


def cut(model: Model, discount: float, share: float, signals: Mapping[str, Floats]) -> tuple[int, Ranges]:
    """The first cut of a discounted problem after which only this `share` of any total's weight is left.

    `signals` gives the values that one step can pay. The ranges hold for every policy.
    """
    check_timeless(model)
    steps = _checked(math.log(share, discount))
    rest = discount**steps / (1 - discount)
    return steps, {name: (rest * paid.min(initial=0), rest * paid.max(initial=0)) for name, paid in signals.items()}


def may_enter(model: Model, states: Bools) -> Bools:
    """The pairs after which the episode may go on in one of `states`."""
    return np.logical_or.reduceat(states[model.next_state] & ~model.terminal, model.pair_offsets[:-1])


def _steps_until(chain: Process, start: Floats, unfinished: float) -> int:
    """The steps after which a Markov chain is still running with at most the chance `unfinished`."""
    mass, steps = start, 0
    while mass.sum() > unfinished:
        moved = np.bincount(chain.successor, mass[chain.outcome_state] * chain.probability, chain.count + 1)
        mass, steps = np.asarray(moved[:-1], np.float64), _checked(steps + 1)
    return max(steps, 1)


def _checked(steps: float) -> int:
    if steps > MAX_HORIZON:
        raise TooLargeError(
            f"This needs a cut of the horizon, and episodes count for more than {MAX_HORIZON:,} steps. "
            "Give a horizon, or a smaller discount."
        )
    return max(math.ceil(steps), 1)


@dataclass(frozen=True)
class MeanRule:
    """The rule of greatest mean with no horizon, and its total reward from each state that the start can lead to.

    Attributes:
        actions: (S,) with −1 in a state from which no policy surely ends.
        values, deviations: (S,) the mean and the standard deviation; −∞ and 0 in such a state, or one never reached.
        steps: after this many, it is still running with at most the chance that was asked for.
    """

    actions: Ints
    values: Floats
    deviations: Floats
    steps: int

    @classmethod
    def of(cls, reduction: Reduction, unfinished: float) -> "MeanRule":
        model, process = reduction.process.model, reduction.process
        values = reduction.spread_out(reduction.mean, -np.inf) + reduction.offset[: len(model.states)]
        actions, deviations, steps = reduction.greedy_actions, reduction.spread_out(reduction.spread, 0.0), 0
        if process.discount == 1:
            going, state = np.isfinite(values) & ((values != 0) | (deviations != 0)), model.pair_keys[:, 1]
            chain = Process.of(model, 1.0).only(np.flatnonzero((model.pair_action == actions[state]) & going[state]))
            steps = _steps_until(chain, model.start[going], unfinished)
        return cls(actions, values, deviations, steps or _checked(math.log(unfinished, process.discount)))


def mean_rule(model: Model, discount: float = 1.0, unfinished: float = 1e-9) -> MeanRule:
    """The rule to follow after a cut. A problem with no finite answer is refused, by name.

    With a discount, `unfinished` is the weight that the steps after the cut may have.
    """
    return MeanRule.of(Reduction(Process.of(model, discount), np.flatnonzero(model.start)), unfinished)
