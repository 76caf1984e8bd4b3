"""Spectral risks of the costs as SRCPO sees them: their estimates, and what each decision does to them.

With z_t the discounted cost so far and G the cost still to come, the *risk value* V_t = E g_β(z_t + γᵗG) is a
martingale under the policy, and V_0 + offset(β) is the stated risk. So its increments are the temporal differences of
the constraint: their λ-sums are its advantages, and their plain sum corrects the critic's V_0.

The risk from all states is that of G over the visited states, so there every state counts as a start.
"""

from collections.abc import Sequence

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.deep.remainder import Remainder
from tailwise.deep.rollout import Batch
from tailwise.deep.traces import Singles, discounted_sums
from tailwise.deep.values import Reading, Values, pooled
from tailwise.risk import Steps


class RiskValues:
    """`betas` always holds a β for each cost: one for each decision, (decisions, 1, breaks), or one for all."""

    def __init__(self, spectra: Sequence[Steps], values: Values, remainder: Remainder) -> None:
        self._spectra, self._values, self._remainder = spectra, values, remainder

    def from_start(self, reading: Reading, betas: Sequence[Floats], trace: float) -> tuple[Floats, Floats]:
        """Each R^β, times the episodes that begin in the batch, and its advantages: (costs, decisions)."""
        (batch, _, atoms, following), discount = reading, self._values.discount
        first, discounts = batch.ages == 0, discount ** batch.ages[:, None]
        risks, advantages = np.zeros(len(betas)), np.zeros((len(betas), len(first)))
        for cost, (spectrum, beta) in enumerate(zip(self._spectra, betas, strict=True)):
            spent, paid = batch.spent[:, cost, None], batch.signals[:, 1 + cost, None]
            rest, later = self._remainder.atoms(cost, batch.ages), self._remainder.atoms(cost, batch.ages + 1)
            sight = self._values.discounts[1 + cost]
            # The action is credited only with what the critic sees. The estimate's sum must telescope to the total.
            to_come = (
                atoms[1 + cost] + rest,
                paid + sight * following[1 + cost] + rest,
                paid + discount * (following[1 + cost] + later) * ~batch.final[:, 1 + cost, None],
            )
            before, moved, after = (spectrum.g(spent + discounts * each, beta).mean(axis=1) for each in to_come)
            advantages[cost] = discounted_sums((moved - before)[None], batch.cuts, trace * (sight / discount))
            risks[cost] = np.sum(before[first] + spectrum.offset(beta[first, 0])) + np.sum(after - before)
        return risks, advantages

    def start_weights(self, batch: Batch, betas: Sequence[Floats], rows: slice, atoms: Singles) -> Floats:
        """The derivative of V_t by each of these rows' atoms, γᵗ·g_β′(z_t + γᵗ·atom)."""
        discounts, slopes = self._values.discount ** batch.ages[rows, None], np.empty(atoms.shape)
        for cost, (spectrum, beta) in enumerate(zip(self._spectra, betas, strict=True)):
            to_come = self._completed(cost, batch.ages[rows], atoms[cost])
            slopes[cost] = spectrum.slope(batch.spent[rows, cost, None] + discounts * to_come, beta[rows])
        return np.asarray(discounts * slopes)

    def from_all_states(self, reading: Reading, targets: Singles, trace: float) -> tuple[Floats, list[Floats], Floats]:
        """Each risk among the critics' `targets`, its best β, and its advantages.

        The targets hold costs that did occur, so their tail is truer than that of the critics' own atoms.
        """
        batch, _, atoms, following = reading
        rests = [self._remainder.atoms(cost, batch.ages) for cost in range(len(self._spectra))]
        to_come = np.array([each + rest for each, rest in zip(targets[1:], rests, strict=True)])
        risks, betas, advantages = np.zeros(len(rests)), [], np.zeros((len(rests), len(batch.ages)))
        for cost, outcomes in enumerate(pooled(to_come, self._values.frozen(batch.skipped))):
            spectrum, sight = self._spectra[cost], self._values.discounts[1 + cost]
            betas.append(beta := np.quantile(outcomes, spectrum.breaks))
            risks[cost] = spectrum.g(outcomes, beta).mean() + spectrum.offset(beta)
            moved = batch.signals[:, 1 + cost, None] + sight * following[1 + cost]
            before, after = (spectrum.g(each + rests[cost], beta).mean(axis=1) for each in (atoms[1 + cost], moved))
            advantages[cost] = discounted_sums((after - before)[None], batch.cuts, trace * sight)
        return risks, betas, advantages - advantages.mean(axis=1, keepdims=True)

    def visited_weights(self, batch: Batch, betas: Sequence[Floats], rows: slice, atoms: Singles) -> Floats:
        """g_β′ of each of these rows' atoms."""
        to_come = (self._completed(cost, batch.ages[rows], each) for cost, each in enumerate(atoms))
        return np.array([each.slope(*pair) for each, *pair in zip(self._spectra, to_come, betas, strict=True)])

    def _completed(self, cost: int, ages: Ints, atoms: Singles) -> Floats:
        """Atoms in any order, each with the remainder of its rank."""
        rest = self._remainder.atoms(cost, ages)
        return np.asarray(atoms + (np.take_along_axis(rest, atoms.argsort().argsort(), 1) if rest.any() else rest))
