"""One natural-gradient step under several linearised constraints, within a KL radius.

With H the KL Hessian and ε the radius, an objective with gradient v can gain at most m = √(2ε·vᵀH⁻¹v). Each
objective *asks* for a share of its m, and the step is the shortest in the H norm that grants every request. A method
decides what each asks for.
"""

from collections.abc import Callable

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls
from torch import Tensor

from tailwise.arrays import Floats
from tailwise.deep.actor import Actor
from tailwise.deep.networks import CHUNK, Jacobian, StepFailed
from tailwise.deep.settings import Count, Schedule, Settings, Size, scheduled

_RIDGE = 1e-4  # turns requests that contradict each other into a compromise
_BACKTRACKS = 8
_KL_TOLERANCE = 1.5


class TrustRegionSettings(Settings):
    radius: Schedule = Field((0.02, 0.005), description="mean KL divergence of an update, at the start and the end")
    damping: PositiveFloat = Field(0.01, description="added to the KL Hessian's diagonal")
    solver_steps: Size = Field(10, description="conjugate-gradient steps")
    fisher_samples: Count = Field(1024, description="states on which the KL Hessian is measured")


def conjugate_gradients(product: Callable[[Tensor], Tensor], wanted: Tensor, steps: int) -> Tensor:
    """Approximately solve product(x) = wanted, for each row at once."""
    solution, residual, direction = torch.zeros_like(wanted), wanted.clone(), wanted.clone()
    error = (residual * residual).sum(dim=1, keepdim=True)
    solved = 1e-12 * error
    for _ in range(steps):
        image = product(direction)
        length = torch.where(error > solved, error / (direction * image).sum(dim=1, keepdim=True), 0.0)
        solution += length * direction
        residual -= length * image
        before, error = error, (residual * residual).sum(dim=1, keepdim=True)
        direction = residual + torch.where(before > solved, error / before, 0.0) * direction
    return solution


class Region:
    """The steps within a radius, as weights on the directions H⁻¹v.

    `gram` holds v_iᵀH⁻¹v_j, for the gradient of reward and then minus the gradient of each constraint.
    """

    def __init__(self, gram: Floats, radius: float) -> None:
        if not np.isfinite(gram).all():
            raise StepFailed("a gradient is not finite")
        norms = np.sqrt(np.maximum(np.diag(gram), 0.0))
        self.movable = norms > 0
        self.norms, self._reach = np.where(self.movable, norms, 1.0), np.sqrt(2 * radius)
        # Truncated conjugate gradients leave the correlations slightly unsymmetric, and perhaps indefinite.
        self._correlations = (gram + gram.T) / (2 * np.outer(self.norms, self.norms))

    def shares(self, excess: Floats) -> Floats:
        """What each constraint must ask for, to fall by its `excess`. A slack is a negative excess."""
        if not np.isfinite(excess).all():
            raise StepFailed("a constraint's value is not finite")
        return np.asarray(np.maximum(excess / (self._reach * self.norms[1:]), -1 / _RIDGE))

    def filled(self, weights: Floats) -> Floats:
        """The multiple of these weights whose step fills the radius."""
        if not np.isfinite(weights).all():
            raise StepFailed("a constraint's value is not finite")
        parts = weights * self.norms * self.movable
        # Gradients that all but cancel leave a direction that is mostly error.
        length = np.sqrt(max(parts @ self._correlations @ parts, _RIDGE * parts @ parts))
        return np.asarray(parts / self.norms * self._reach / (length or 1.0))

    def shortest(self, reward: float, constraints: Floats) -> tuple[Floats, float]:
        """The shortest step that grants these shares, and its length, where 1 fills the radius.

        A reward that asks for −1 or less asks for nothing. The dual is a non-negative least-squares problem.
        """
        asking, weights = self.movable.copy(), np.zeros(len(self.movable))
        asking[0] &= reward > -1
        if not asking.any():
            return weights, 0.0
        correlations = self._correlations[np.ix_(asking, asking)]
        try:
            ridge = _RIDGE - min(0.0, np.linalg.eigvalsh(correlations)[0])
            correlations += ridge * np.eye(len(correlations))
            root = cholesky(correlations)
            duals = nnls(root, solve_triangular(root, np.append(reward, constraints)[asking], trans="T"))[0]
        except (np.linalg.LinAlgError, RuntimeError) as error:
            raise StepFailed(f"the quadratic programme failed: {error}") from error
        weights[asking] = duals * self._reach
        return weights / self.norms, float(np.sqrt(duals @ correlations @ duals))


def improve(
    actor: Actor,
    states: Tensor,
    cotangents: Tensor,
    choose: Callable[[Region], Floats],
    settings: TrustRegionSettings,
    progress: float,
) -> float:
    """Take the step that `choose` picks, and return its mean KL divergence.

    `cotangents` (1 + constraints, rows, outputs) holds the derivatives of reward, and of each constraint, by the
    network's outputs at `states`.
    """
    pieces = zip(torch.split(states, CHUNK), torch.split(cotangents, CHUNK, dim=1), strict=True)
    gradients = torch.stack([Jacobian(actor.network, rows).vjp(part) for rows, part in pieces]).sum(dim=0)
    gradients[1:] *= -1
    # An even stride could fall in step with a gait; a golden-ratio one cannot.
    spread = (np.arange(min(len(states), 4 * settings.fisher_samples)) * 0.6180339887 % 1 * len(states)).astype(int)
    probes = states if len(states) <= settings.fisher_samples else states[spread]
    hessian = kl_hessian(actor, probes[: settings.fisher_samples], settings.damping)
    # Unit rows keep single precision clear of underflow, whatever the units of reward and cost.
    sizes = gradients.double().norm(dim=1, keepdim=True).clamp(min=1e-30)
    directions = conjugate_gradients(hessian, (gradients / sizes).float(), settings.solver_steps) * sizes
    gram = (gradients.double() @ directions.T).cpu().numpy()
    radius = scheduled(settings.radius, progress)
    step = (torch.as_tensor(choose(Region(gram, radius)), device=states.device) @ directions).float()

    start, before = actor.network.flat(), actor.forward(probes)
    for _ in range(_BACKTRACKS):
        actor.network.assign(start + step)
        divergence = before.mean_kl(actor.forward(probes))
        if divergence <= _KL_TOLERANCE * radius:
            return divergence
        step *= (radius / divergence) ** 0.5
    actor.network.assign(start)
    raise StepFailed("no step stayed within the KL radius")


def kl_hessian(actor: Actor, states: Tensor, damping: float) -> Callable[[Tensor], Tensor]:
    """Multiplication of rows by the damped Hessian of the mean KL divergence, which is the Fisher matrix."""
    pieces = torch.split(states, CHUNK // 2)
    jacobians = [Jacobian(actor.network, rows) for rows in pieces]
    policies = [actor.distribution(each.outputs, rows) for each, rows in zip(jacobians, pieces, strict=True)]

    def product(vectors: Tensor) -> Tensor:
        image = damping * vectors
        for jacobian, policy in zip(jacobians, policies, strict=True):
            image.add_(jacobian.vjp(policy.fisher(jacobian.jvp(vectors))), alpha=1 / len(states))
        return image

    return product
