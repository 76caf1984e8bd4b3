"""One natural-gradient step under several linearised constraints, within a KL radius.

With H the KL Hessian and ε the radius, an objective with gradient v can gain at most m = √(2ε·vᵀH⁻¹v). Each
objective *asks* for a share of its m, and the step is the shortest in the H norm that grants every request, scaled
into the radius. While the constraints hold, reward asks for all of its m, and a constraint for no more loss than its
slack. In *recovery*, violated constraints ask for up to all of theirs, and reward gives way.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls
from torch import Tensor

from tailwise.arrays import Floats
from tailwise.deep.actor import Actor
from tailwise.deep.networks import CHUNK, Jacobian
from tailwise.deep.settings import Settings

_RIDGE = 1e-4  # turns requests that contradict each other into a compromise
_BACKTRACKS = 8
_KL_TOLERANCE = 1.5


class StepFailed(ArithmeticError):
    """No sound step was found. The policy is as it was."""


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


def step_weights(gram: Floats, values: Floats, aims: Floats, radius: float, band: float) -> Floats:
    """The step, as weights on the directions H⁻¹v.

    `gram` holds v_iᵀH⁻¹v_j, for the gradient of reward and then minus the gradient of each constraint. Reward's request
    falls from all to nothing as the worst excess grows to `band` times its aim; at `band` 0 it is dropped at once.
    """
    if not (np.isfinite(gram).all() and np.isfinite(values).all()):
        raise StepFailed("a gradient or a constraint's value is not finite")
    norms = np.sqrt(np.maximum(np.diag(gram), 0.0))
    movable = norms > 0
    weights = np.zeros(len(gram))
    if not movable.any():
        return weights
    norms = np.where(movable, norms, 1.0)
    reach = np.sqrt(2 * radius)
    urgency = np.clip((values / aims - 1) / max(band, 1e-12), 0, 1) * movable[1:]
    slack = np.maximum((values - aims) / (reach * norms[1:]), -1 / _RIDGE)
    requests = np.append(1 - 2 * urgency.max(initial=0.0), np.where(values > aims, urgency, slack))
    movable[0] &= requests[0] > -1

    # The dual of the shortest step is a non-negative least-squares problem. Truncated conjugate gradients leave the
    # correlations slightly unsymmetric, and perhaps indefinite.
    correlations = ((gram + gram.T) / (2 * np.outer(norms, norms)))[np.ix_(movable, movable)]
    try:
        ridge = _RIDGE - min(0.0, np.linalg.eigvalsh(correlations)[0])
        correlations += ridge * np.eye(len(correlations))
        root = cholesky(correlations)
        duals = nnls(root, solve_triangular(root, requests[movable], trans="T"))[0]
    except (np.linalg.LinAlgError, RuntimeError) as error:
        raise StepFailed(f"the quadratic programme failed: {error}") from error
    weights[movable] = duals * reach / max(1.0, np.sqrt(duals @ correlations @ duals))
    return np.asarray(weights / norms)


def improve(
    actor: Actor, states: Tensor, cotangents: Tensor, values: Floats, aims: Floats, radius: float, settings: Settings
) -> float:
    """Take the step, and return its mean KL divergence.

    `cotangents` (1 + constraints, rows, outputs) holds the derivatives of reward, and of each constraint, by the
    network's outputs at `states`.
    """
    pieces = zip(torch.split(states, CHUNK), torch.split(cotangents, CHUNK, dim=1), strict=True)
    gradients = torch.stack([Jacobian(actor.network, rows).pull(part) for rows, part in pieces]).sum(dim=0)
    gradients[1:] *= -1
    # An even stride could fall in step with a gait; a golden-ratio one cannot.
    spread = (np.arange(min(len(states), 4 * settings.fisher_samples)) * 0.6180339887 % 1 * len(states)).astype(int)
    probes = states if len(states) <= settings.fisher_samples else states[spread]
    hessian = kl_hessian(actor, probes[: settings.fisher_samples], settings.damping)
    # Unit rows keep single precision clear of underflow, whatever the units of reward and cost.
    sizes = gradients.double().norm(dim=1, keepdim=True).clamp(min=1e-30)
    directions = conjugate_gradients(hessian, (gradients / sizes).float(), settings.solver_steps) * sizes
    gram = (gradients.double() @ directions.T).cpu().numpy()
    weights = step_weights(gram, values, aims, radius, settings.recovery_band)
    step = (torch.as_tensor(weights, device=states.device) @ directions).float()

    start, before = actor.network.flat(), actor.forward(probes)
    for _ in range(_BACKTRACKS):
        actor.network.assign(start + step)
        divergence = mean_kl(before, actor.forward(probes))
        if divergence <= _KL_TOLERANCE * radius:
            return divergence
        step *= (radius / divergence) ** 0.5
    actor.network.assign(start)
    raise StepFailed("no step stayed within the KL radius")


def kl_hessian(actor: Actor, states: Tensor, damping: float) -> Callable[[Tensor], Tensor]:
    """Multiplication of rows by the damped Hessian of the mean KL divergence, which is the Fisher matrix."""
    jacobians = [Jacobian(actor.network, rows) for rows in torch.split(states, CHUNK // 2)]
    metrics = []
    for jacobian in jacobians:
        precision = (-2 * actor.gaussian(jacobian.outputs)[1]).exp()
        metric = torch.cat([precision, torch.full_like(precision, 2.0)], dim=1) if actor.learns_noise else precision
        metrics.append(metric / len(states))

    def product(vectors: Tensor) -> Tensor:
        image = damping * vectors
        for jacobian, metric in zip(jacobians, metrics, strict=True):
            image += jacobian.pull(jacobian.push(vectors).mul_(metric))
        return image

    return product


def mean_kl(old: tuple[Tensor, Tensor], new: tuple[Tensor, Tensor]) -> float:
    """KL(old ‖ new) of diagonal Gaussians given as (mean, log standard deviation), averaged over rows."""
    growth = new[1] - old[1]
    shift = (new[0] - old[0]) / new[1].exp()
    return float((growth + 0.5 * ((-2 * growth).expm1() + shift**2)).sum(dim=1).mean())
