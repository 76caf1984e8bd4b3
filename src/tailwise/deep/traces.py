"""Kernels that run along trajectories, and the gradient of the quantile loss.

Steps lie end to end in one array. `cuts` marks each step whose successor is not the next row: the last of an
episode or of a segment.
"""

import numpy as np
from numpy.typing import NDArray

from tailwise.arrays import Bools, Floats
from tailwise.compiled import kernel

Singles = NDArray[np.float32]
MAX_WEIGHT = 1e9


@kernel
def discounted_sums(values: Floats, cuts: Bools, decay: float) -> Floats:
    """Σ_k decayᵏ·values[:, t + k], as far as the next cut: returns from rewards, or advantages from residuals."""
    sums = values.copy()
    for row in sums:
        for step in range(len(row) - 2, -1, -1):
            if not cuts[step]:
                row[step] += decay * row[step + 1]
    return sums


@kernel
def _mix(first: Singles, second: Singles, share: float, mixed: Singles) -> None:
    """Mix two sets of sorted atoms, `share` of the mass to the second, into as many equal slices' means."""
    count = len(first)
    left = right = filled = 0
    room, total = 1.0, 0.0
    for _ in range(2 * count):
        from_first = right == count or (left < count and first[left] <= second[right])
        atom, mass = (first[left], 1 - share) if from_first else (second[right], share)
        left += from_first
        right += not from_first
        if mass > room and filled < count - 1:
            mixed[filled] = total + room * atom
            filled += 1
            mass, room, total = mass - room, 1.0, 0.0
        total += mass * atom
        room -= mass
    mixed[filled] = total


@kernel
def lambda_targets(
    signals: Floats, following: Singles, cuts: Bools, ratios: Floats, discounts: Floats, trace: float
) -> Singles:
    """Distributional TD(λ) targets (Kim, Lee and Oh 2023), as sorted atoms: (signals, steps, atoms).

    Y_t mixes r_t + γZ_{t+1}, the critic's sorted atoms `following`, with weight 1 − λ, and r_t + γY_{t+1} with weight
    w_t = λρ_{t+1}(1 − λ + w_{t+1}). An atom is the mean of its slice of the mixture, not its midpoint, so that a
    cost rarer than one slice still counts.
    """
    targets = np.empty_like(following)
    for signal in range(len(signals)):
        weight = trace
        for step in range(len(cuts) - 1, -1, -1):
            target = targets[signal, step]
            if cuts[step]:
                weight, share = trace, 0.0
            else:
                weight = min(trace * ratios[step + 1] * (1 - trace + weight), MAX_WEIGHT)
                share = weight / (1 - trace + weight) if weight > 0 else 0.0
            later = following[signal, step] if cuts[step] else targets[signal, step + 1]
            _mix(following[signal, step], later, share, target)
            for atom in range(len(target)):
                target[atom] = signals[signal, step] + discounts[signal] * target[atom]
    return targets


@kernel
def pinball_gradient(atoms: Singles, targets: Singles) -> Singles:
    """The gradient of each atom's mean pinball loss: the share of targets below it, less its level (i + ½)/n.

    `atoms` is (signals, members, rows, n) and `targets` (signals, rows, m). The n × m losses are never built.
    """
    signals, members, rows, count = atoms.shape
    gradient = np.empty_like(atoms)
    levels = ((np.arange(count) + 0.5) / count).astype(np.float32)
    # Whole vectors of 16, so that the compiler's loop has no remainder.
    padded, below = np.zeros(-(-count // 16) * 16, np.float32), np.zeros(-(-count // 16) * 16, np.float32)
    each = np.float32(1 / targets.shape[2])
    for signal in range(signals):
        for row in range(rows):
            for member in range(members):
                for atom in range(count):
                    padded[atom], below[atom] = atoms[signal, member, row, atom], -levels[atom]
                for index in range(targets.shape[2]):
                    target = targets[signal, row, index]
                    for atom in range(len(padded)):
                        below[atom] += each if target < padded[atom] else np.float32(0)
                for atom in range(count):
                    gradient[signal, member, row, atom] = below[atom]
    return gradient
