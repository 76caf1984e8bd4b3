"""torch's state: its threads, and modules and optimisers as flat dictionaries of arrays, which need no pickle."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn

State = dict[str, NDArray[Any]]


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Sums depend on how they are split among threads, so a result that must repeat fixes their number."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def nest(**parts: Mapping[str, NDArray[Any]]) -> State:
    return {f"{prefix}.{name}": values for prefix, part in parts.items() for name, values in part.items()}


def part_of(state: State, prefix: str) -> State:
    """The inverse of `nest`."""
    return {name[len(prefix) + 1 :]: values for name, values in state.items() if name.startswith(f"{prefix}.")}


def _arrays(tensors: Mapping[str, torch.Tensor]) -> State:
    return {name: values.detach().cpu().numpy().copy() for name, values in tensors.items()}


def _tensors(state: State) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(values) for name, values in state.items()}


def module_state(module: nn.Module) -> State:
    return _arrays(module.state_dict())


def restore_module(module: nn.Module, state: State) -> None:
    """What an earlier format did not have keeps its first value: a whole buffer, or the end of a flat one."""
    buffers, stored = dict(module.named_buffers()), _tensors(state)
    for name in (name for name in buffers.keys() & stored.keys() if buffers[name].dim() == 1):
        stored[name] = torch.cat([stored[name], buffers[name][len(stored[name]) :].cpu()])
    module.load_state_dict(buffers | stored)


def optimiser_state(optimiser: torch.optim.Optimizer) -> State:
    return nest(**{str(index): _arrays(moments) for index, moments in optimiser.state_dict()["state"].items()})


def restore_optimiser(optimiser: torch.optim.Optimizer, state: State) -> None:
    indices = sorted({name.partition(".")[0] for name in state}, key=int)
    moments = {int(index): _tensors(part_of(state, index)) for index in indices}
    optimiser.load_state_dict({**optimiser.state_dict(), "state": moments})
