"""The critics' view of a policy: atoms along a batch, their targets, advantages, and slopes by the action."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from tailwise.arrays import Floats
from tailwise.deep.actor import Actor
from tailwise.deep.critics import Critics
from tailwise.deep.distributions import Distribution, Gaussian
from tailwise.deep.networks import CHUNK
from tailwise.deep.rollout import Batch, costs_to_come_when_frozen
from tailwise.deep.settings import Count, Settings, Share
from tailwise.deep.task import Task
from tailwise.deep.traces import Singles, discounted_sums, lambda_targets
from tailwise.errors import TailwiseError
from tailwise.risk import Limit, parse_spectrum

# What the critics take beside the state: nothing, the action, or the policy's mean and log standard deviation.
Sees = Literal["state", "action", "policy"]
_MAX_RATIO = 100.0


class TraceSettings(Settings):
    trace: Share = Field(0.97, description="λ of the critics' targets")
    critic_steps: Count = Field(32, description="the critics' Adam steps per update")


class Reading(NamedTuple):
    """A batch, its standardised inputs, and the sorted atoms (signals, decisions, atoms) before and after each step."""

    batch: Batch
    states: Tensor
    atoms: Singles
    following: Singles


def gaussian(policy: Distribution) -> Gaussian:
    """For methods whose critics see the action. `Values` refuses those a discrete task."""
    assert isinstance(policy, Gaussian)
    return policy


class Values:
    def __init__(self, task: Task, actor: Actor, sees: Sees, random: np.random.Generator) -> None:
        self._actor, self._sees, self._random = actor, sees, random
        if task.discrete and sees != "state":
            raise TailwiseError(
                f"With these settings, {actor.settings.method} differentiates its critics by the action, which needs "
                "continuous actions. For discrete ones, use srcpo with gradient=score, cppo or cvar-cpo."
            )
        # Per decision: for each signal, and for costs.
        self.discounts = np.array(actor.settings.discounts(task)) ** actor.settings.repeat
        self.discount = task.discount**actor.settings.repeat
        self._step_discount = task.discount
        extra = task.action_size * ("state", "action", "policy").index(sees)
        self.critics = Critics(actor.input_size + extra, task.training_limits, actor.settings, random)

    def inputs(self, states: Tensor, draws: Tensor | None = None, policy: Distribution | None = None) -> Tensor:
        """The critics' inputs. What is not given is that of the current policy."""
        if self._sees == "state":
            return states
        if self._sees == "policy":
            return torch.cat([states, *gaussian(policy or self._actor.forward(states))[:2]], dim=-1)
        draws = (policy or self._actor.forward(states)).draw(self._random) if draws is None else draws
        return torch.cat([states, draws.tanh()], dim=-1)

    def read(self, batch: Batch) -> Reading:
        states = self._actor.standardise(batch.inputs)
        inputs = self.inputs(torch.cat([states, self._actor.standardise(batch.after_cuts)]))
        atoms, after_cuts = np.split(self.critics.sorted_atoms(inputs), [len(states)], axis=1)
        following = batch.following(atoms, after_cuts)
        following[batch.final.T] = 0.0
        return Reading(batch, states, atoms, following)

    def frozen(self, skipped: Floats) -> Floats:
        """The costs to come from the states of frozen episodes, which are known without critics: (costs, states)."""
        return costs_to_come_when_frozen(skipped, self._step_discount, self._actor.settings.repeat)

    def targets(self, reading: Reading, trace: float, replayed: bool = False) -> Singles:
        """TD(λ) targets. Steps `replayed` from older policies count by their likelihood ratios."""
        batch, ratios = reading.batch, np.ones(len(reading.states))
        if replayed:
            now = self._actor.forward(reading.states).log_density(self._actor.tensor(batch.draws)).cpu().numpy()
            ratios = np.exp(np.minimum(now - batch.log_densities, np.log(_MAX_RATIO)), dtype=np.float64)
        signals = np.ascontiguousarray(batch.signals.T)
        return lambda_targets(signals, reading.following, batch.cuts, ratios, self.discounts, trace)

    def learn(self, reading: Reading, settings: TraceSettings, replayed: bool = False) -> None:
        inputs = self.inputs(reading.states, self._actor.tensor(reading.batch.draws))
        self.critics.fit(inputs, self.targets(reading, settings.trace, replayed), settings.critic_steps, self._random)

    def advantages(self, reading: Reading, trace: float) -> Floats:
        """Generalised advantage estimates of each signal's mean: (signals, decisions)."""
        batch, _, atoms, following = reading
        residuals = batch.signals.T + self.discounts[:, None] * following.mean(axis=2) - atoms.mean(axis=2)
        pairs = zip(np.ascontiguousarray(residuals), self.discounts, strict=True)
        return np.concatenate([discounted_sums(row[None], batch.cuts, discount * trace) for row, discount in pairs])

    def slopes(self, states: Tensor, weigh: Callable[[slice, Singles], list[Floats]]) -> tuple[Tensor, Tensor]:
        """Derivatives by the actor's outputs, through critics of the action: (signals or costs, rows, outputs).

        The first are of each signal's mean atom. The second are of the mean of each cost's atoms times their weights,
        for each set of weights that `weigh` gives for some rows' atoms (costs, rows, atoms).
        """
        actor, policy, signals = self._actor, self._actor.forward(states), len(self.critics.centre)
        draws, pieces = policy.draw(self._random), []
        for start in range(0, len(states), CHUNK // 4):
            rows = slice(start, start + CHUNK // 4)
            copies = draws[rows].repeat(signals, 1, 1).requires_grad_()
            atoms = self.critics.forward(self.inputs(states[rows].expand(signals, -1, -1), copies))
            weighted = [atoms[1:] * actor.tensor(each) for each in weigh(rows, atoms[1:].detach().cpu().numpy())]
            means, *others = (
                torch.autograd.grad(each.mean(dim=2).sum(), copies, retain_graph=True)[0] for each in (atoms, *weighted)
            )
            pieces.append(torch.cat([means, *(each[1:] for each in others)]))
        by_output = gaussian(policy).chain(torch.cat(pieces, dim=1), draws)
        return by_output[:signals], by_output[signals:]


def pooled(atoms: Singles | Floats, frozen: Floats) -> Floats:
    """Equally likely costs to come (costs, outcomes), from the atoms of live states and the costs of frozen ones."""
    costs, rows, each = atoms.shape
    return np.concatenate([atoms.reshape(costs, rows * each), frozen.repeat(each, axis=1)], axis=1, dtype=np.float64)


class StateRisks:
    """The risk of each state's atoms, averaged over states: (costs, rows, atoms) -> (costs,)."""

    def __init__(self, limits: Sequence[Limit], actor: Actor) -> None:
        tails = np.linspace(0, 1, actor.settings.ensemble * actor.settings.atoms + 1)
        weights = [np.diff(parse_spectrum(limit.measure).tail_weight(tails)) for limit in limits]
        self._weights = actor.tensor(np.reshape(weights, (len(limits), len(tails) - 1)))

    def __call__(self, atoms: Tensor, frozen: Floats | None = None, live: int = 1) -> Tensor:
        """The rows stand for `live` states. Beside those count the `frozen` ones, whose costs to come are certain."""
        risks: Tensor = (atoms.sort(descending=True).values.mean(dim=1) * self._weights).sum(dim=1)
        if frozen is None or not frozen.size:
            return risks
        return risks.lerp(risks.new_tensor(frozen.mean(axis=1)), frozen.shape[1] / (live + frozen.shape[1]))
