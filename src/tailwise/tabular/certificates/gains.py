"""One signal as a gain to maximise, and the least and the most of it that can still come from each step and state."""

from dataclasses import dataclass

import numpy as np

from tailwise.arrays import Floats
from tailwise.errors import TailwiseError
from tailwise.tabular.certificates.evidence import Evidence
from tailwise.tabular.certificates.graph import Graph
from tailwise.tabular.lattice import Lattice
from tailwise.tabular.rewards import Rewards


@dataclass(frozen=True, eq=False)
class Gains:
    """Make it with `Gains.of`. A cost is a negative gain.

    Attributes:
        least, greatest: the gain of each outcome of the evidence, undiscounted.
        values: every gain that the table can pay, sorted.
        floor, ceiling: (H + 1, S + 1) bounds on what any episode gains from a step and state on, discounted to the
            start. They stand in for whatever is unseen or untried. State S has ended.
    """

    evidence: Evidence
    discount: float
    least: Floats
    greatest: Floats
    values: Floats
    floor: Floats
    ceiling: Floats

    @classmethod
    def of(
        cls,
        evidence: Evidence,
        table: Rewards,
        sign: int = 1,
        discount: float = 1.0,
        final: Floats | None = None,
        unending: bool = False,
    ) -> "Gains":
        """The values of `table`, times `sign`.

        Args:
            final: (S,) a payoff on the state in which an episode ends, paid one step later.
            unending: episodes go on past the evidence's horizon, so the last floor and ceiling cover all that follows.
        """
        horizon, count = evidence.horizon, len(evidence.data.states)
        payoff = sign * discount * (np.zeros(count) if final is None else final)
        on_ending = payoff[evidence.keys[:, 3]] * evidence.keys[:, 4]
        least, greatest = (sign * end + on_ending for end in evidence.bracket(table)[::sign])
        continuing, every = (sign * span[:, ::sign] for span in evidence.value_ranges(table))
        ends = []
        # The ceiling is the floor of the negated gains.
        for end, (flip, paid) in enumerate(((1, least), (-1, -greatest))):
            # A state that the data do not name has no final payoff, and one paid late is discounted towards 0.
            least_payoff = (flip * payoff).min(initial=0 if evidence.data.offered is None or discount < 1 else np.inf)
            step, last = flip * continuing[:, end], flip * every[:, end] + least_payoff
            floor = np.zeros((horizon + 1, count + 1))
            floor[horizon, :count], anywhere = (
                each * discount ** (horizon - 1) for each in (flip * payoff, least_payoff)
            )
            if unending:
                floor[horizon, :count] = anywhere = _least_for_ever(step[-1], last[-1], discount) * discount**horizon
            for h in reversed(range(horizon)):
                floor[h, :count] = anywhere = min(last[h] * discount**h, step[h] * discount**h + anywhere)
                if evidence.declared:
                    rows = evidence.pair_offsets[evidence.offsets_at(h)]
                    own, listed = slice(rows[0], rows[-1]), np.flatnonzero(np.diff(rows))
                    totals = paid[own] * discount**h + floor[h + 1, evidence.successor[own]]
                    floor[h, listed] = np.minimum.reduceat(totals, rows[listed] - rows[0])
            ends.append(flip * floor + 0.0)
        values = np.concatenate((sign * table.possible_values, *([] if final is None else [least, greatest, payoff])))
        return cls(evidence, discount, least, greatest, np.unique(values + 0.0), *ends)

    def restrict_totals(self, graph: Graph, return_range: tuple[float, float], sign: int) -> None:
        """Use that every total, in the signal's own sign, lies in `return_range`. `graph` holds every action.

        Seen outcomes can happen. If they lead to a state with a total of t so far, any way on from there completes a
        possible episode, so it gains from low − t to high − t.
        """
        low, high = sorted(sign * float(end) for end in return_range)
        evidence, seen = self.evidence, self.evidence.counts > 0
        paid = np.where(seen, self.greatest, np.inf), np.where(seen, self.least, -np.inf)
        noise = 1e-9 * max((abs(end) for end in (low, high) if abs(end) < np.inf), default=0)
        with np.errstate(invalid="ignore"):
            ranges = list(graph.total_ranges(*paid, self.discount, np.flatnonzero(evidence.data.start)))
        for h, (least, most) in reversed(list(enumerate(ranges))):
            lowest, highest = np.nanmin(least + self.ceiling[h]), np.nanmax(most + self.floor[h])
            if lowest < low - noise or highest > high + noise or np.nanmax(most - least) > high - low + noise:
                found = f"a total of {sign * (lowest if lowest < low - noise else highest):g}"
                if low - noise <= lowest and highest <= high + noise:
                    found = f"totals that are {np.nanmax(most - least):g} apart"
                raise TailwiseError(
                    f"The data contradict the return range from {return_range[0]:g} to {return_range[1]:g}: moves that "
                    f"they show add up to {found}. The range must hold for every episode that can happen, under any "
                    "policy."
                )
            self.floor[h, :-1] = np.fmax(self.floor[h], low - least)[:-1]
            self.ceiling[h, :-1] = np.fmin(self.ceiling[h], high - most)[:-1]
        self.floor[0, :-1], self.ceiling[0, :-1] = self.floor[0, :-1].clip(low), self.ceiling[0, :-1].clip(None, high)

    def rounding(self, lattice: Lattice, any_paid: bool = False) -> float:
        """The most that rounding each least gain up adds along a path.

        With `any_paid`, an outcome with several gains may have paid any of them.
        """
        evidence, added, repeated = self.evidence, 0.0, self.evidence.layers == 1 and self.discount == 1
        for h in reversed(range(evidence.horizon)):
            if not repeated or h == evidence.horizon - 1:
                own = slice(*evidence.pair_offsets[evidence.offsets_at(h)[[0, -1]]])
                excess = lattice.excess(self.least[own], h)
                if any_paid and (several := self.least[own] != self.greatest[own]).any():
                    excess[several] = lattice.excess(self.values, h).max()
                last, step = excess.max(initial=0), excess[evidence.keys[own, 4] == 0].max(initial=0)
            added = max(last, step + added)
        return float(added)


def _least_for_ever(step: float, last: float, discount: float) -> float:
    """The least total of an episode that gains at least `step` while it goes on, and at least `last` as it ends."""
    return min(last, step / (1 - discount) if discount < 1 else -np.inf if step < 0 else 0.0)
