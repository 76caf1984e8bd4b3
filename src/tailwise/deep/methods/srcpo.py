"""SRCPO (Kim et al. 2024): a trust-region step on the sub-risks R^β, while a sampler searches over β.

With z_t the discounted cost so far and G the cost still to come, the *risk value* V_t = E g_β(z_t + γᵗG) is a
martingale under the policy, and V_0 + offset(β) is the stated constraint. So its increments are the temporal
differences of the constraint: their λ-sums are its advantages, and their plain sum corrects the critic's V_0.
Each cost has a second constraint, on its rate, because a discounted sum cannot see late in an episode.
"""

import numpy as np
import torch
from torch import Tensor, nn

from tailwise.arrays import Floats
from tailwise.deep import states as stored
from tailwise.deep.actor import Actor
from tailwise.deep.critics import Critics
from tailwise.deep.evaluation import Report
from tailwise.deep.networks import CHUNK
from tailwise.deep.rollout import Batch, Episodes, Replay
from tailwise.deep.sampler import Sampler
from tailwise.deep.settings import Settings, scheduled
from tailwise.deep.task import Task
from tailwise.deep.traces import Singles, quantile_targets, sums_to_come
from tailwise.deep.trust_region import improve

_MAX_RATIO = 100.0
_MOST_TIGHTENING = 0.85


class Srcpo(nn.Module):
    """The constraints are each cost's risk, then the rate of each cost that has a limit on it."""

    sums: Tensor
    caution: Tensor

    def __init__(self, task: Task, settings: Settings, random: np.random.Generator) -> None:
        super().__init__()
        self._task, self._settings, self._random = task, settings, random
        self._discount = task.discount**settings.repeat
        self._through_critic = settings.gradient == "critic"
        self.actor = Actor(task.observation_size, task.action_size, task.limits, settings, random)
        critic_inputs = self.actor.input_size + self._through_critic * task.action_size
        self.critics = Critics(critic_inputs, task.limits, settings, random)
        self.sampler = Sampler(self.actor.spectra, task.limits, settings.beta_spread, settings.beta_rate)
        self._replay = Replay(settings.replay)
        rates = {cost: limit.rate for cost, limit in enumerate(task.limits) if limit.rate is not None}
        self._rated = np.array(list(rates), np.int64)
        self._limits = np.array([*(limit.bound for limit in task.limits), *rates.values()])
        # The share of each limit that is aimed at.
        shares = np.repeat([settings.risk_aim, settings.rate_aim], [len(task.limits), len(rates)])
        self.register_buffer("caution", torch.tensor(shares))
        # Fading sums of episodes begun, of steps, and of each constraint's numerator.
        self.register_buffer("sums", torch.zeros(2 + len(self._limits), dtype=torch.float64))

    def draw_beta(self, count: int, random: np.random.Generator) -> Floats:
        return self.sampler.quantile(random.random((count, len(self.sampler.owners))))

    def final_beta(self) -> Floats:
        return self.sampler.quantile(np.full(len(self.sampler.owners), 0.5))

    def heed(self, validation: Report) -> None:
        """Aim lower wherever training sees a limit as kept and validation does not.

        They differ by the margin, by the policy's noise, and by as much as the steps understate the true spectrum.
        """
        costs = list(validation.costs.values())
        highs = np.array(
            [*(cost.risk_interval[1] for cost in costs), *(costs[i].rate_interval[1] for i in self._rated)]
        )
        misled = (highs > self._limits) & (self._values() <= self._limits)
        self.caution.numpy()[misled] *= np.maximum(self._limits[misled] / highs[misled], _MOST_TIGHTENING)

    def update(self, fresh: Batch, finished: Episodes, progress: float) -> None:
        settings, actor, batch = self._settings, self.actor, fresh
        states = actor.standardise(fresh.inputs)
        atoms, following = self._atoms(fresh, states)
        increments = self._estimate_constraints(fresh, atoms, following)
        ratios = np.ones(len(states))
        if self._through_critic:
            self._replay.add(fresh)
            batch = self._replay.sample(settings.replayed, self._random)
            states = actor.standardise(batch.inputs)
            following = self._atoms(batch, states)[1]
            log_ratios = actor.log_density(states, actor.tensor(batch.draws)).cpu().numpy() - batch.log_densities
            ratios = np.exp(np.minimum(log_ratios, np.log(_MAX_RATIO)), dtype=np.float64)

        signals = np.ascontiguousarray(batch.signals.T)
        targets = quantile_targets(signals, following, batch.cuts, ratios, self._discount, settings.trace)
        self.critics.fit(self._critic_inputs(states, actor.tensor(batch.draws)), targets, self._random)
        self.sampler.update(finished.beta, finished.discounted_costs)

        if self._through_critic:
            cotangents = self._critic_gradient(batch, states)
        else:
            residuals = signals + self._discount * following.mean(axis=2) - atoms.mean(axis=2)
            cotangents = self._score_gradient(batch, states, residuals, increments)
        # Reward and rates are means over steps; a risk is a mean over episodes.
        cotangents[1 : 1 + len(self._task.limits)] *= float(self.sums[1] / self.sums[0].clamp(min=1.0))
        aims = self._limits * self.caution.numpy() * scheduled((settings.leniency, 1.0), min(1.0, 2 * progress))
        radius = scheduled(settings.radius, progress)
        improve(actor, states, cotangents / batch.steps.sum(), self._values(), aims, radius, settings)

    def state(self) -> stored.State:
        adam = stored.optimiser_state(self.critics.optimiser)
        return stored.nest(modules=stored.module_state(self), adam=adam, replay=self._replay.state())

    def restore(self, state: stored.State) -> None:
        stored.restore_module(self, stored.part_of(state, "modules"))
        stored.restore_optimiser(self.critics.optimiser, stored.part_of(state, "adam"))
        self._replay.restore(stored.part_of(state, "replay"))

    def _critic_inputs(self, states: Tensor, draws: Tensor) -> Tensor:
        return torch.cat([states, draws.tanh()], dim=-1) if self._through_critic else states

    def _atoms(self, batch: Batch, states: Tensor) -> tuple[Singles, Singles]:
        """The critics' sorted atoms under the current policy, before and after each step."""
        states = torch.cat([states, self.actor.standardise(batch.after_cuts)])
        if self._through_critic:
            states = self._critic_inputs(states, self.actor.sample(states, self._random))
        atoms, after_cuts = np.split(self.critics.sorted_atoms(states), [len(batch.cuts)], axis=1)
        following = np.ascontiguousarray(np.roll(atoms, -1, axis=1))
        following[:, batch.cuts] = after_cuts
        following[:, batch.terminated] = 0.0
        return atoms, following

    def _estimate_constraints(self, batch: Batch, atoms: Singles, following: Singles) -> Floats:
        """Add the batch to the fading sums. Returns the increments of each risk value: (costs, decisions)."""
        discount, first = self._discount, batch.ages == 0
        discounts = discount ** batch.ages[:, None]
        risks, increments = [], []
        for cost, spectrum in enumerate(self.actor.spectra):
            beta, spent = batch.beta[:, None, self.sampler.owners == cost], batch.spent[:, cost, None]
            before = spectrum.g(spent + discounts * atoms[1 + cost], beta).mean(axis=1)
            to_come = batch.signals[:, 1 + cost, None] + discount * following[1 + cost]
            increments.append(spectrum.g(spent + discounts * to_come, beta).mean(axis=1) - before)
            risks.append(np.sum(before[first] + spectrum.offset(beta[first, 0])) + increments[-1].sum())
        totals = [first.sum(), batch.steps.sum(), *risks, *batch.costs[:, self._rated].sum(axis=0)]
        self.sums.mul_(self._settings.smoothing).add_(torch.tensor(np.array(totals)))
        return np.array(increments)

    def _values(self) -> Floats:
        episodes, steps, *numerators = self.sums.tolist()
        counts = np.repeat([max(episodes, 1.0), steps], [len(self._task.limits), len(self._rated)])
        return np.asarray(np.array(numerators) / counts)

    def _objectives(self, means: Tensor, risks: Tensor) -> Tensor:
        """Rows per signal and rows per risk, put in the order: reward, risks, rates."""
        return torch.cat([means[:1], risks, means[1 + self._rated]])

    def _score_gradient(self, batch: Batch, states: Tensor, residuals: Floats, increments: Floats) -> Tensor:
        """Advantages times the gradient of the log density by the network's outputs."""
        actor, trace = self.actor, self._settings.advantage_trace
        means = sums_to_come(residuals, batch.cuts, self._discount * trace)
        risks = sums_to_come(increments, batch.cuts, trace)
        advantages = self._objectives(actor.tensor(means - means.mean(axis=1, keepdims=True)), actor.tensor(risks))
        mean, log_noise = actor.forward(states)
        shocks = (actor.tensor(batch.draws) - mean) / log_noise.exp()
        scores = [shocks / log_noise.exp(), *([shocks**2 - 1] if actor.learns_noise else [])]
        return advantages[:, :, None] * torch.cat(scores, dim=1)

    def _critic_gradient(self, batch: Batch, states: Tensor) -> Tensor:
        """The critics' slopes at reparameterised actions. A risk weights each atom by γᵗ·g_β′(z_t + γᵗ·atom)."""
        actor, signals = self.actor, 1 + len(self._task.limits)
        draws = actor.sample(states, self._random)
        pieces = []
        for start in range(0, len(states), CHUNK // 4):
            rows = slice(start, start + CHUNK // 4)
            copies = draws[rows].repeat(signals, 1, 1).requires_grad_()
            atoms = self.critics.forward(self._critic_inputs(states[rows].expand(signals, -1, -1), copies))
            discounts, costs = self._discount ** batch.ages[rows, None], atoms[1:].detach().cpu().numpy()
            slopes = [
                spectrum.slope(
                    batch.spent[rows, cost, None] + discounts * costs[cost],
                    batch.beta[rows][:, None, self.sampler.owners == cost],
                )
                for cost, spectrum in enumerate(actor.spectra)
            ]
            (means,) = torch.autograd.grad(atoms.mean(dim=2).sum(), copies, retain_graph=True)
            (risks,) = torch.autograd.grad((atoms[1:] * actor.tensor(discounts * slopes)).mean(dim=2).sum(), copies)
            pieces.append(self._objectives(means, risks[1:]))
        by_draw = torch.cat(pieces, dim=1)
        by_noise = [by_draw * (draws - actor.forward(states)[0])] if actor.learns_noise else []
        return torch.cat([by_draw, *by_noise], dim=2)
