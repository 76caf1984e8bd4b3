"""Ensembles of small perceptrons, a gradient step, and the Jacobian products that a natural gradient needs."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tailwise.deep.portable import LEAK

# Large batches go through in pieces of this many rows, which stay in the cache and reuse the allocator's memory.
CHUNK = 1024


class StepFailed(ArithmeticError):
    """No sound step was found, so none was taken."""


class Perceptrons(nn.Module):
    """`members` independent networks with leaky-ReLU layers, whose outputs start at zero."""

    def __init__(self, members: int, sizes: Sequence[int], random: np.random.Generator) -> None:
        super().__init__()
        shapes = list(itertools.pairwise(sizes))
        weights = [random.normal(0, rows**-0.5, (members, rows, columns)) for rows, columns in shapes]
        weights[-1][:] = 0.0
        self.weights = nn.ParameterList(torch.tensor(weight, dtype=torch.float32) for weight in weights)
        self.biases = nn.ParameterList(torch.zeros(members, 1, columns) for _, columns in shapes)
        # A plain list, because looking into a ParameterList takes longer than a small layer does.
        self.layers: list[tuple[Tensor, Tensor]] = list(zip(self.weights, self.biases, strict=True))

    def activations(self, inputs: Tensor) -> list[Tensor]:
        """The input of each layer, then the output. `inputs` is (rows, size), or (members, rows, size)."""
        values = [inputs.expand(len(self.layers[0][0]), -1, -1)]
        for depth, (weight, bias) in enumerate(self.layers, 1):
            value = torch.bmm(values[-1], weight).add_(bias)
            values.append(value if depth == len(self.layers) else nn.functional.leaky_relu_(value, LEAK))
        return values

    def forward(self, inputs: Tensor) -> Tensor:
        """(members, rows, outputs)."""
        return self.activations(inputs)[-1]

    def flat(self) -> Tensor:
        """Every parameter in one vector, layer by layer."""
        return torch.cat([part.detach().flatten() for layer in self.layers for part in layer])

    @torch.no_grad()
    def assign(self, flat: Tensor) -> None:
        parts = [part for layer in self.layers for part in layer]
        for part, values in zip(parts, torch.split(flat, [part.numel() for part in parts]), strict=True):
            part.copy_(values.view_as(part))


def descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    """One step on the optimiser's own parameters, with the gradient's norm capped at 1."""
    parameters = optimiser.param_groups[0]["params"]
    optimiser.zero_grad()
    torch.autograd.backward(loss, inputs=parameters)
    if not nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True).isfinite():
        raise StepFailed("a gradient is not finite")
    optimiser.step()


class Jacobian:
    """The derivative of a one-member network's outputs at `inputs` by its flat parameters, for k vectors at once.

    The activations are computed once, so a product costs a third of what differentiating a gradient again would.
    """

    def __init__(self, network: Perceptrons, inputs: Tensor) -> None:
        with torch.no_grad():
            *self._inputs, self.outputs = (value[0] for value in network.activations(inputs))
        self._weights = [weight.detach()[0] for weight, _ in network.layers]
        self._slopes = [hidden.sign().clamp_(min=LEAK) for hidden in self._inputs[1:]]

    def jvp(self, tangents: Tensor) -> Tensor:
        """How the outputs move with the parameters: (k, parameters) -> (k, rows, outputs)."""
        count = len(tangents)
        parts = torch.split(
            tangents, [size for weight in self._weights for size in (weight.numel(), weight.shape[1])], dim=1
        )
        moved = torch.empty(0)
        for depth, (inputs, weight) in enumerate(zip(self._inputs, self._weights, strict=True)):
            direct = torch.bmm(inputs.expand(count, -1, -1), parts[2 * depth].reshape(count, *weight.shape))
            if depth:
                direct.flatten(0, 1).addmm_(moved.mul_(self._slopes[depth - 1]).flatten(0, 1), weight)
            moved = direct.add_(parts[2 * depth + 1][:, None])
        return moved

    def vjp(self, cotangents: Tensor) -> Tensor:
        """The gradients of k weighted sums of the outputs: (k, rows, outputs) -> (k, parameters)."""
        parts: list[Tensor] = []
        for depth in reversed(range(len(self._weights))):
            weight_gradient = torch.bmm(self._inputs[depth].T.expand(len(cotangents), -1, -1), cotangents)
            parts = [weight_gradient.flatten(1), cotangents.sum(dim=1), *parts]
            if depth:
                cotangents = (cotangents @ self._weights[depth].T).mul_(self._slopes[depth - 1])
        return torch.cat(parts, dim=1)
