"""Endings that no table marks: states that are never left, and states at which every logged episode ended."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from tailwise.arrays import Bools
from tailwise.tabular.certificates.evidence import Evidence
from tailwise.tabular.dataset import tally
from tailwise.tabular.names import END
from tailwise.tabular.reading import listed, note
from tailwise.tabular.rewards import Rewards

_LEAST_ARRIVALS = 100


def absorbed(evidence: Evidence, tables: Collection[Rewards]) -> Bools:
    """The outcomes that go on to a state whose own outcomes all stay there and pay nothing."""
    _, state, _, arrival, terminal = evidence.keys.T
    eventful = (state != arrival) | np.any([evidence.bracket(table) for table in tables], axis=(0, 1))
    return np.asarray((terminal == 0) & np.isin(arrival, state) & ~np.isin(arrival, state[eventful]))


def ending_when_absorbed(evidence: Evidence, tables: Collection[Rewards]) -> Evidence:
    """Declared outcomes with those endings marked, unless a table would then pay something else."""
    keys = evidence.keys.copy()
    keys[absorbed(evidence, tables), 4] = 1
    if not all(np.array_equal(evidence.bracket(table, keys), evidence.bracket(table)) for table in tables):
        return evidence
    keys, counts = tally(keys, evidence.counts)
    return replace(evidence, keys=keys, counts=counts, _brackets={})


def capped(evidence: Evidence, table: Rewards, sign: int, delta: float, estimate: float, bound: float) -> float:
    """An upper `bound` on a measure of the gains, or the greatest gain if all seem to be paid on ending.

    No amount of data proves an ending certain: the next arrival may go on, and be paid again. So no guarantee rests on
    this. It only cuts an optimistic bound that is absurd, as a chance of survival above 1 is, and the user is told.
    """
    if "next_state" not in table.by or "terminal" in table.by:
        return bound
    data, gains = evidence.data, sign * table.values
    state = table.columns_among(data.states, data.actions)["next_state"]
    arrivals, going_on = (
        np.bincount(data.keys[:, 3], data.counts * counted, len(data.states))[state]
        for counted in (1, 1 - data.keys[:, 4])
    )
    ends = (arrivals >= _LEAST_ARRIVALS) & (going_on == 0) & (gains != 0) & (np.array(data.states)[state] != END)
    if evidence.declared:
        ends &= np.isin(state, evidence.successor)
    if not ends.any() or (gains[ends].min() > 0 and bound <= gains.max()):
        return bound
    names = listed([repr(data.states[each]) for each in np.unique(state[ends])])
    advice = "If they always do, give the reward table a column terminal, which may narrow the bounds."
    # Were arrivals to go on as often as the data allow, and be paid at every step, the estimate would rise to this.
    raised = estimate * (1 - evidence.horizon * math.log(delta) / arrivals[ends].min())
    if max(gains[~ends].max(initial=0), sign * (table.default or 0)) == 0 and max(raised, 0) < gains.max() < bound:
        bound = float(gains.max())
        advice = f"The bound of {sign * bound:g} takes it that they always do; the other bound does not. {advice}"
    note(f"In the data, episodes end on arriving in {names}. {advice}")
    return bound
