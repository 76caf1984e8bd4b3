"""The value of the practice in a log (its behaviour policy), from the totals of its own episodes.

The totals are independent samples, so these bounds need no model, and hold even where the state is not the whole
state. Where the practice changed during the log, they describe its average over the log.
"""

from typing import NamedTuple

import numpy as np

from tailwise.arrays import Bools, Floats, Ints
from tailwise.errors import TailwiseError
from tailwise.risk import Chance, Mean, Measure, Objective, Spectrum
from tailwise.risk.estimation import risk_at_least, risk_at_most
from tailwise.tabular.certificates.evidence import Evidence
from tailwise.tabular.certificates.gains import Gains
from tailwise.tabular.episodes import Episodes
from tailwise.tabular.rewards import Rewards

# One episode in this many chooses the dual variable of a spectrum, and is then left out of that bound.
_PILOT = 8


class Practice(NamedTuple):
    """Estimates of the practice's value and mean, and bounds on the value that both hold with probability 1 − δ."""

    value: float
    mean: float
    certified: tuple[float, float]


def logged_practice(
    gains: Gains, table: Rewards, objective: Objective, *, delta: float, other_rewards: bool = False
) -> Practice:
    """The objective's value under whatever chose the logged actions, over the evidence's horizon.

    `gains` are those of `table`, which like the result is in the signal's own sign. An episode that was cut short
    counts in each bound with the least, or the greatest, that its remaining steps could have paid.
    """
    evidence = gains.evidence
    if (log := evidence.data.log) is None:
        raise TailwiseError(
            "The logged practice is judged by its own episodes, and these data hold none: they come from exploration, "
            "or were collected by an earlier release. Give the log itself, or collect it again."
        )
    totals, steps, whole = _totals(evidence, log, table, None if other_rewards else objective.signal, gains.discount)
    remaining = objective.sign * np.array([gains.floor, gains.ceiling])[:: objective.sign]
    totals += remaining[:, steps, log.outcomes[log.outcome[log.offsets[1:] - 1], 2]] * ~whole
    ends = np.array([remaining[0, 0, :-1].min(), remaining[1, 0, :-1].max()])
    slack = 1e-9 * np.abs(ends).max()
    if (outside := (totals[0] > ends[1] + slack) | (totals[1] < ends[0] - slack)).any():
        raise TailwiseError(f"A logged episode has a total of {totals[0, outside][0]:g}, outside the range declared.")
    totals = np.clip(totals, *ends)
    sample = _uncensored(totals.mean(axis=0), steps, whole)

    # The bounds on samples are written for costs.
    measure, sign = objective.measure, -objective.sign
    if isinstance(measure, Chance):
        measure = Chance(sign * measure.threshold)
    (best, worst), (least, most) = (sign * totals)[::sign], (sign * ends)[::sign]
    risks = risk_at_least(best, measure, least, delta / 2), _risk_at_most(worst, measure, most, delta / 2)
    low, high = sorted(0.0 - objective.direction * risk for risk in risks)
    return Practice(objective.value(*sample), Objective(Mean(), objective.signal).value(*sample), (low, high))


def _risk_at_most(costs: Floats, measure: Measure, most: float, miss: float) -> float:
    if len(costs) < 2 * _PILOT or not isinstance(measure, Spectrum) or measure == Mean():
        return risk_at_most(costs, measure, most, miss)
    pilot = np.random.default_rng(0).permutation(len(costs)) < len(costs) // _PILOT
    return risk_at_most(costs[~pilot], measure, most, miss, earlier=costs[pilot])


def _totals(
    evidence: Evidence, log: Episodes, table: Rewards, column: str | None, discount: float
) -> tuple[Floats, Ints, Bools]:
    """Each episode's least and greatest total (2, episodes), its steps within the horizon, and whether it is whole."""
    data, horizon = evidence.data, evidence.horizon
    keys, row = log.keys("step" in table.by)
    within = keys[:, 0] < horizon
    values = np.zeros((2, len(keys)))
    values[:, within] = table.bracket(keys[within], data.states, data.actions)
    values = values[:, row]
    # Where one transition has several values, the log's own column says which was paid.
    if column and (paid := log.column(column)) is not None:
        values = np.where(np.isnan(paid), values, np.clip(paid, *values))
    weights = np.append(discount ** np.arange(horizon), 0)[np.minimum(log.step, horizon)]
    ended = np.maximum.reduceat(keys[row, 4], log.offsets[:-1]) > 0
    totals = np.add.reduceat(values * weights, log.offsets[:-1], axis=1)
    return totals, np.minimum(log.lengths, horizon), ended | (log.lengths >= horizon)


def _uncensored(totals: Floats, steps: Ints, whole: Bools) -> tuple[Floats, Floats]:
    """The totals of whole episodes, with Kaplan–Meier weights so that they stand for those cut short as well.

    Episodes that no whole one outlasts stand for themselves.
    """
    whole = whole | (steps >= steps[whole].max(initial=0))
    cut = np.bincount(steps[~whole], minlength=steps.max() + 1)
    longer = len(steps) - np.cumsum(np.bincount(steps))
    kept = np.cumprod(np.where(cut > 0, longer / np.maximum(longer + cut, 1), 1))
    return totals[whole], 1 / kept[steps[whole] - 1]
