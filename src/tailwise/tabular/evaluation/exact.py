"""The distribution of a policy's return, without sampling."""

from dataclasses import dataclass

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.checks import check_tau
from tailwise.progress import progress
from tailwise.risk import lower_cvar
from tailwise.tabular.evaluation.binding import check_problem
from tailwise.tabular.evaluation.flow import Flow
from tailwise.tabular.lattice import float_noise
from tailwise.tabular.model import Model
from tailwise.tabular.policy import Policy

# How many strips may be spent on keeping drifts apart.
_EFFORT = 4096
# A return, being a sum, holds this many times the float noise of one reward.
_SUMMED_NOISE = 16

Distribution = tuple[Floats, Floats]


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What a policy achieves on a model.

    Attributes:
        returns: the possible discounted returns, ascending; unless `exact`, the means of narrow groups of them.
        probabilities: the probability of each.
        visits: (S,) the expected number of steps taken from each state.
    """

    returns: Floats
    probabilities: Floats
    mean: float
    visits: Floats
    exact: bool
    # Each start group's share, and the distributions with the least and the greatest CVaR that it may have.
    _groups: tuple[tuple[float, Distribution, Distribution], ...]

    @property
    def spread(self) -> float:
        """The distance from the least possible return to the greatest."""
        return float(np.ptp(np.concatenate([worst[0] for _, worst, _ in self._groups])))

    def cvar_bounds(self, tau: float) -> tuple[float, float]:
        """Bounds on the lower-tail CVaR, equal if `exact`. For a per-start policy, on the mean of per-start CVaRs."""
        tau = check_tau(tau)
        low = sum(share * lower_cvar(worst[0], tau, worst[1]) for share, worst, _ in self._groups)
        high = sum(share * lower_cvar(best[0], tau, best[1]) for share, _, best in self._groups)
        return min(low, high), high

    def cvar(self, tau: float) -> float:
        """The lower-tail CVaR that the policy is sure to reach."""
        return self.cvar_bounds(tau)[0]

    def __repr__(self) -> str:
        return f"Evaluation(mean={self.mean:g}, {len(self.returns)} returns, exact={self.exact})"


def evaluate(policy: Policy, model: Model, *, other_rewards: bool = False) -> Evaluation:
    """Evaluate `policy` on `model` without sampling.

    The model's probabilities may differ from those planned on. If its rewards do, the policy is refused as being
    for another problem, unless `other_rewards` is set.
    """
    check_problem(policy, model, other_rewards)
    return push_forward(policy, model, _EFFORT)


def start_groups(model: Model, per_start: bool) -> list[tuple[float, Ints, Floats]]:
    """The starts whose CVaRs are averaged, each as (share, states, probabilities)."""
    states = np.flatnonzero(model.start)
    if per_start:
        return [(float(model.start[state]), np.array([state]), np.ones(1)) for state in states]
    return [(1.0, states, model.start[states])]


def push_forward(policy: Policy, model: Model, effort: int, remaining: Floats | None = None) -> Evaluation:
    """`evaluate`, with the options of `Flow`."""
    flow = Flow(policy, model, effort, remaining)
    starts = start_groups(model, policy.per_start)
    groups = []
    with progress("Evaluating", policy.horizon * len(starts)) as advance:
        for share, states, weights in starts:
            flow.begin(states, weights)
            for h in range(policy.horizon):
                flow.advance(h, share)
                advance(1)
            groups.append((share, *_distributions(flow.cells)))
    returns, probabilities = _merged(
        np.concatenate([best[0] for _, _, best in groups]),
        np.concatenate([share * best[1] for share, _, best in groups]),
    )
    exact = all(worst is best for _, worst, best in groups)
    return Evaluation(returns, probabilities, float(returns @ probabilities), flow.visits[:-1], exact, tuple(groups))


def _distributions(cells: Floats) -> tuple[Distribution, Distribution]:
    """The worst and the best distribution that the final cells allow: one object, if each holds a single return."""
    chance, total, least, greatest = cells[:, cells[0] > 0]
    spread = greatest - least
    wide = spread > _SUMMED_NOISE * float_noise(least)
    mean = np.where(wide, np.clip(total / chance, least, greatest), least)
    best = _merged(mean, chance)
    if not wide.any():
        return best, best
    at_top = chance * np.divide(mean - least, spread, out=np.zeros(len(mean)), where=wide)
    return (np.concatenate((least, greatest)), np.concatenate((chance - at_top, at_top))), best


def _merged(values: Floats, weights: Floats) -> Distribution:
    """Sorted values, with those that differ by rounding alone made one."""
    order = np.argsort(values, kind="stable")
    firsts = np.flatnonzero(np.diff(values[order], prepend=-np.inf) > _SUMMED_NOISE * float_noise(values[order]))
    return values[order[firsts]], np.add.reduceat(weights[order], firsts)
