"""Standing in for no horizon with a long one: where to cut, and what can still happen after the cut."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.checks import MAX_HORIZON, check_discount
from tailwise.errors import TailwiseError, TooLargeError
from tailwise.risk import REWARD
from tailwise.tabular.model import Model
from tailwise.tabular.stationary.process import Process, check_timeless
from tailwise.tabular.stationary.reduction import Reduction


class Cut(NamedTuple):
    """After `steps` steps, each signal's discounted total can change only within its (least, greatest) in `ranges`."""

    steps: int
    ranges: dict[str, tuple[float, float]]


def cut(model: Model, discount: float, error: float, signals: Mapping[str, Floats] | None = None) -> Cut:
    """The first cut of a discounted problem after which no signal can change by more than `error`, under any policy.

    `signals` gives the values that one step can pay; by default, the model's rewards.
    """
    check_discount(discount)
    check_timeless(model)
    if discount == 1:
        raise TailwiseError("With no horizon, this needs a discount below 1.")
    ends = {
        name: (min(float(paid.min()), 0.0) / (1 - discount), max(float(paid.max()), 0.0) / (1 - discount))
        for name, paid in (signals or {REWARD: model.reward}).items()
    }
    widest = max(high - low for low, high in ends.values())
    steps = _checked(math.log(error / widest) / math.log(discount) if widest > error else 1)
    return Cut(steps, {name: (low * discount**steps, high * discount**steps) for name, (low, high) in ends.items()})


def cut_at_share(model: Model, discount: float, share: float, signals: Mapping[str, Floats]) -> Cut:
    """`cut`, where each signal may lose this `share` of its largest total."""
    sizes = {name: float(np.abs(paid).max()) or 1.0 for name, paid in signals.items()}
    found = cut(model, discount, share / (1 - discount), {name: signals[name] / size for name, size in sizes.items()})
    ranges = {name: (low * sizes[name], high * sizes[name]) for name, (low, high) in found.ranges.items()}
    return Cut(found.steps, ranges)


def steps_until(chain: Process, start: Floats, unfinished: float) -> int:
    """The steps after which a Markov chain is still running with at most the chance `unfinished`."""
    mass, steps = start, 0
    while mass.sum() > unfinished:
        mass = np.bincount(chain.successor, mass[chain.outcome_state] * chain.probability, chain.count + 1)[:-1] + 0.0
        steps = _checked(steps + 1)
    return max(steps, 1)


def _checked(steps: float) -> int:
    if steps > MAX_HORIZON:
        raise TooLargeError(
            f"This needs a cut of the horizon, and episodes count for more than {MAX_HORIZON:,} steps. "
            "Give a horizon, or a smaller discount."
        )
    return math.ceil(steps)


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
            whole, done = Process.of(model, 1.0), (values == 0) & (deviations == 0)
            going = np.flatnonzero(np.isfinite(values) & ~done)
            pairs = np.flatnonzero(model.pair_action == actions[whole.pair_state[:-1]])
            chain = whole.rebuilt(whole.positions(going), pairs[np.isin(whole.pair_state[pairs], going)])
            chain.successor[chain.successor < 0] = chain.count
            steps = steps_until(chain, model.start[going], unfinished)
        return cls(actions, values, deviations, steps or _checked(math.log(unfinished, process.discount)))


def mean_rule(model: Model, discount: float = 1.0, unfinished: float = 1e-9) -> MeanRule:
    """The rule to follow after a cut. A problem with no finite answer is refused, by name.

    With a discount, `unfinished` is the weight that the steps after the cut may have.
    """
    check_discount(discount)
    return MeanRule.of(Reduction(Process.of(model, discount), np.flatnonzero(model.start)), unfinished)
