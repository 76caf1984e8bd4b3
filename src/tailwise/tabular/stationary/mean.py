"""The greatest mean total from each state: value iteration, and policy iteration where that is slow."""

import numpy as np

from tailwise.arrays import Bools, Floats, Ints
from tailwise.compiled import kernel
from tailwise.errors import TailwiseError, TooLargeError
from tailwise.tabular.stationary.process import Process, Rows

# Values that differ by less than this share of the numbers that made them are equal.
TIE = 1e-11
_SETTLED = 4e-15
# Value iteration may make this many sweeps, or this many updates; and on a plane, enough to cross it a few times.
_LEAST_SWEEPS, _SWEEP_WORK = 600, 5e7
_MOST_IMPROVEMENTS = 300
# Beyond this size, factorising a graph that is not flat can fill the memory, so a Krylov method goes first.
_ALWAYS_FACTORISED = 3000


class NoFiniteAnswer(TailwiseError):
    """The total of a problem that runs until it ends has no finite best value, because of the pair named in `where`."""

    def __init__(self, cause: str, where: str) -> None:
        super().__init__(
            f"With no horizon the total has no finite best: {cause.format(where)}. Give a discount or a horizon, or "
            "mark the outcomes that end an episode as terminal."
        )
        self.cause, self.where = cause, where

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.cause, self.where)


@kernel
def _sweep(rows: Rows, least: float, sweeps: int, values: Floats) -> bool:
    """Gauss–Seidel value iteration in place. True if it settled, each value to its own size or to `least`."""
    state_offsets, pair_offsets, successor, weight, paid = rows  # here each pair is paid, and not each outcome
    for _ in range(sweeps):
        settled = True
        for state in range(len(state_offsets) - 1):
            best, size = -np.inf, 0.0
            for pair in range(np.uint64(state_offsets[state]), np.uint64(state_offsets[state + 1])):
                total = paid[pair]
                for o in range(np.uint64(pair_offsets[pair]), np.uint64(pair_offsets[pair + np.uint64(1)])):
                    total += weight[o] * values[np.uint64(successor[o])]
                size = abs(paid[pair]) if total > best else size
                best = max(best, total)
            settled &= abs(best - values[state]) <= _SETTLED * (abs(best) + size + least)
            values[state] = best
        if settled:
            return True
    return False


def best_mean(process: Process) -> tuple[Floats, Ints]:
    """The greatest mean from each state, and a pair for each that attains it.

    Without a discount, only policies that surely end count, and every pair must leave that possible.
    """
    count, paid = process.count, process.paid
    values = np.zeros(count + 1)
    if process.discount == 1 and len(paid) > count:
        # From above, a loop that costs nothing would hold the values up for ever.
        values[:count] = -count * np.abs(paid).max()
    sweeps = int(max(_LEAST_SWEEPS, _SWEEP_WORK / (len(process.reward) + 10)) + 2 * count**0.5)
    rows = *process.rows[:3], process.discount * process.probability, paid
    settled = _sweep(rows, _typical(paid), sweeps, values)
    values = values[:count]
    advantage, tied = advantages(process, values)
    chosen = process.best_pairs(advantage)
    if process.discount == 1:
        chosen, stuck = _ending(process, chosen, tied)
        if stuck:
            chosen, settled = _ending(process, chosen, np.ones_like(tied))[0], False
    return (values, chosen) if settled else _improve(process, values, chosen)


def chain_mean(chain: Process, reward: Floats) -> Floats:
    """The mean total of `reward` from each state of a process with one pair in each."""
    return best_mean(chain.paying(reward))[0]


def greatest_moment(process: Process, theta: float, sweeps: int) -> Floats | None:
    """The greatest E exp(θ · total) from each state, without a discount; or None if it does not settle in time."""
    values, weight = np.ones(process.count + 1), process.probability * np.exp(theta * process.reward)
    settled = _sweep((*process.rows[:3], weight, np.zeros(len(process.origin))), 1.0, sweeps, values)
    return values[:-1] if settled and np.isfinite(values).all() else None


def advantages(process: Process, values: Floats) -> tuple[Floats, Bools]:
    """What each pair gains over its state's value, and whether that is nothing or more, up to rounding."""
    ahead = process.expected(np.append(values, 0.0)[process.successor])
    advantage = process.paid + process.discount * ahead - values[process.pair_state]
    return advantage, advantage >= -noise(process, values)


def noise(process: Process, values: Floats) -> Floats:
    """For each pair, the advantage that rounding alone can make."""
    sizes = process.expected(np.abs(process.reward))
    return TIE * (sizes + np.abs(values[process.pair_state]) + _typical(sizes))


def _typical(sizes: Floats) -> float:
    """A size that is small among `sizes`, whatever huge penalties they hold."""
    return float(np.abs(sizes[sizes != 0]).min()) if sizes.any() else 0.0


def _ending(process: Process, chosen: Ints, allowed: Bools) -> tuple[Ints, bool]:
    """`chosen`, with `allowed` pairs in the states from which it never ends; and whether any such state remains."""
    fine = process.leading_to(np.array([process.count]), process.marked(chosen))[1] >= 0
    if fine.all():
        return chosen, False
    other = process.towards(np.flatnonzero(fine), allowed)
    return np.where(other >= 0, other, chosen), bool(((other < 0) & ~fine[:-1]).any())


def _improve(process: Process, values: Floats, chosen: Ints) -> tuple[Floats, Ints]:
    """Policy iteration. If an improvement on a policy that ends never ends itself, it has a loop that pays."""
    paid = process.paid
    for _ in range(_MOST_IMPROVEMENTS):
        values = _solve(process.following(chosen), values)
        gain = advantages(process, values)[0] - noise(process, values)
        better = process.best_pairs(np.where(gain > 0, gain, -np.inf))
        improved = np.where(better >= 0, better, chosen)
        if process.discount == 1:
            looping = process.end_components(process.marked(improved))[1]
            if (paid[looping] > 0).any():
                cause = "{} is part of a loop that gains on average, and can be repeated for ever"
                raise NoFiniteAnswer(cause, process.name(int(np.argmax(np.where(looping, paid, -np.inf)))))
            improved = _ending(process, improved, process.marked(chosen))[0]
        if (improved == chosen).all():
            return values, chosen
        chosen = improved
    raise TooLargeError("Episodes last too long to find their mean with no horizon. Give a discount or a horizon.")


def _solve(chain: Process, guess: Floats) -> Floats:
    """The values of a Markov chain, from its linear equations."""
    from scipy import sparse
    from scipy.sparse import linalg

    count, paid = chain.count, chain.paid
    moves = sparse.csr_array((chain.probability, chain.successor, chain.pair_offsets), (count, count + 1))
    system = sparse.eye_array(count, format="csr") - chain.discount * moves[:, :count]
    if count > _ALWAYS_FACTORISED:
        values = guess
        for _ in range(3):
            values = values + linalg.bicgstab(system, paid - system @ values, rtol=1e-7, maxiter=100)[0]
            if np.abs(paid - system @ values).max() <= 10 * _SETTLED * np.abs(values).max() < np.inf:
                return np.asarray(values)
    factors = linalg.splu(system.tocsc())
    values = factors.solve(paid)
    return np.asarray(values + factors.solve(paid - system @ values))
