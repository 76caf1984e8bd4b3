"""Samples and weighted distributions, ordered from the tail that matters."""

import numpy as np
from numpy.typing import ArrayLike

from tailwise.arrays import Floats
from tailwise.checks import check_tau
from tailwise.errors import TailwiseError


def as_numbers(values: ArrayLike) -> Floats:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise TailwiseError(f"Values and weights must be numbers ({error}).") from error


def worst_first(values: ArrayLike, weights: ArrayLike | None = None) -> tuple[Floats, Floats]:
    """The values from the greatest down, and the weight of each."""
    atoms = as_numbers(values)
    mass = np.ones(atoms.shape) if weights is None else as_numbers(weights)
    if atoms.ndim != 1 or not atoms.size or not np.isfinite(atoms).all():
        raise TailwiseError("A risk needs a flat list of at least one value, and each must be finite.")
    if mass.shape != atoms.shape or not ((mass >= 0).all() and 0 < mass.sum() < np.inf):
        raise TailwiseError("There must be one finite weight for each value, none negative and not all 0.")
    atoms, mass = atoms[mass > 0], mass[mass > 0]
    order = np.argsort(-atoms, kind="stable")
    return atoms[order], mass[order]


def running_share(mass: Floats) -> Floats:
    """The probability of each atom together with those before it."""
    running = np.cumsum(mass)
    return np.asarray(running / running[-1])


def lower_cvar(values: ArrayLike, tau: float, weights: ArrayLike | None = None) -> float:
    """The mean of the lowest `tau` of the mass. An atom on the boundary counts in part; `tau` = 1 is the mean."""
    check_tau(tau)
    losses, mass = worst_first(-as_numbers(values), weights)
    shares = mass / mass.sum() if tau == 1 else np.diff(np.minimum(running_share(mass), tau) / tau, prepend=0.0)
    return 0.0 - float(np.sum(losses * shares))
