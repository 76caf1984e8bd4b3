"""SRCPO (Kim et al. 2024): a trust-region step on the sub-risks R^β, while a sampler searches over β.

With z_t the discounted cost so far and G the cost still to come, the *risk value* V_t = E g_β(z_t + γᵗG) is a
martingale under the policy, and V_0 + offset(β) is the stated constraint. So its increments are the temporal
differences of the constraint: their λ-sums are its advantages, and their plain sum corrects the critic's V_0.
Each cost has a second constraint, on its rate, because a discounted sum cannot see late in an episode.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from tailwise.arrays import Floats
from tailwise.deep.method import Aims, Method
from tailwise.deep.replay import Replay, ReplaySettings
from tailwise.deep.rollout import Batch, Episodes
from tailwise.deep.sampler import Sampler
from tailwise.deep.settings import Aim, Schedule, Settings, Share, scheduled
from tailwise.deep.task import Task
from tailwise.deep.traces import Singles, discounted_sums
from tailwise.deep.trust_region import Region, TrustRegionSettings, improve
from tailwise.deep.values import Reading, TraceSettings
from tailwise.risk import discretise, parse_spectrum

_URGENT_BETWEEN = (0.3, 0.7)  # the part of a run in which recovery gets its full say


class SrcpoSettings(ReplaySettings, TrustRegionSettings, TraceSettings):
    PAPER: ClassVar[Mapping[str, Any]] = {
        **Settings.PAPER,
        "segment": 200,
        "minibatch": 10_000,
        "gradient": "critic",
        "radius": (0.001, 0.001),
        "fisher_samples": 10_000,
        "recovery_band": 0.0,
        "smoothing": 0.95,
        "beta_rate": 3e-4,
    }

    gradient: Literal["score", "critic"] = Field(
        "score", description="policy gradient from advantages of fresh steps, or through action critics with replay"
    )
    advantage_trace: Share = Field(0.95, description="λ of the advantages")
    exploration: Schedule = Field(
        (0.15, 0.005), description="weight of a barrier against saturated actions, in deviations of the advantages"
    )
    recovery_band: float = Field(
        0.5, ge=0, description="excess over an aim, as a share of it, at which reward is dropped altogether"
    )
    first_urgency: Aim = Field(
        1.0, description="the most of a step that recovery takes at first; reward keeps the rest"
    )
    rate_aim: Aim = Field(0.8, description="share of each cost-rate limit that training aims at")
    smoothing: float = Field(0.6, ge=0, lt=1, description="weight of the past in the estimates of the constraints")
    levels: int = Field(5, ge=1, le=100, description="steps in a spectrum's discretisation")
    beta_spread: PositiveFloat = Field(0.05, description="standard deviation of the sampler of β")
    beta_rate: PositiveFloat = Field(0.02, description="learning rate of the sampler's mean")

    @property
    def footprint(self) -> tuple[int, int]:
        return super().footprint if self.gradient == "critic" else (self.decisions, 0)


def srcpo_step(region: Region, excess: Floats, aims: Floats, band: float, most: float = 1.0) -> Floats:
    """While the constraints hold, reward asks for all that it can gain, and each of them for no more than its slack.

    Violated ones ask for up to all of theirs, and reward's request falls to nothing as the worst excess grows to `band`
    times its aim. At `band` 0 reward is dropped at once. None asks for more than the share `most`.
    """
    slack = region.shares(excess)
    urgency = np.clip(excess / aims / max(band, 1e-12), 0, most) * region.movable[1:]
    weights, length = region.shortest(1 - 2 * urgency.max(initial=0.0), np.where(excess > 0, urgency, slack))
    return weights / max(1.0, length)


class Srcpo(Method[SrcpoSettings]):
    """The constraints are each cost's risk, then the rate of each cost that has a limit on it."""

    settings_type = SrcpoSettings
    memory: Replay

    def __init__(self, task: Task, settings: SrcpoSettings, random: np.random.Generator) -> None:
        spectra = [discretise(parse_spectrum(limit.measure), settings.levels).steps for limit in task.training_limits]
        sampler = Sampler(spectra, task.training_limits, settings.beta_spread, settings.beta_rate)
        super().__init__(task, settings, random, "action" if settings.gradient == "critic" else "state", sampler.bounds)
        self._spectra, self.sampler, self.memory = spectra, sampler, Replay(settings)
        rates = {cost: limit.rate for cost, limit in enumerate(task.training_limits) if limit.rate is not None}
        self._rated, self._counts = np.array(list(rates), np.int64), [len(task.training_limits), len(rates)]
        limits = [*(limit.bound for limit in task.training_limits), *rates.values()]
        self.aims = Aims(limits, np.repeat([settings.risk_aim, settings.rate_aim], self._counts), settings)
        # Fading sums of episodes begun, of steps, and of each constraint's numerator.
        self.sums = nn.Buffer(torch.zeros(2 + len(limits), dtype=torch.float64))

    def draw_beta(self, count: int, random: np.random.Generator) -> Floats:
        return self.sampler.quantile(random.random((count, len(self.sampler.owners))))

    def final_beta(self) -> Floats:
        return self.sampler.quantile(np.full(len(self.sampler.owners), 0.5))

    def adapt(self, used: Floats) -> None:
        risks, rates = used
        self.aims.adapt(np.append(risks, rates[self._rated]))

    def update(self, fresh: Batch, finished: Episodes, progress: float) -> None:
        settings, reading = self.settings, self.values.read(fresh)
        increments = self._estimate_constraints(reading)
        if replayed := settings.gradient == "critic":
            reading = self.values.read(self.memory.mixed_with(fresh, self.random))
        self.values.learn(reading, settings, replayed)
        self.sampler.update(finished.beta, finished.discounted_costs)

        cotangents = self._critic_gradient(reading) if replayed else self._score_gradient(reading, increments, progress)
        # Reward and rates are means over steps; a risk is a mean over episodes.
        episodes, steps = max(float(self.sums[0]), 1.0), float(self.sums[1])
        cotangents[1 : 1 + len(self._spectra)] *= steps / episodes
        excess = self.aims.excess(self.sums.numpy()[2:] / np.repeat([episodes, steps], self._counts), progress)
        # The quickest way to cut a cost is often to stop, or to fall. Keeping reward in play finds better ways.
        most = float(np.interp(progress, _URGENT_BETWEEN, (settings.first_urgency, 1.0)))
        choose = partial(srcpo_step, excess=excess, aims=self.aims.at(progress), band=settings.recovery_band, most=most)
        improve(self.actor, reading.states, cotangents / reading.batch.steps.sum(), choose, settings, progress)

    def _estimate_constraints(self, reading: Reading) -> Floats:
        """Add the batch to the fading sums. Returns the increments of each risk value: (costs, decisions)."""
        batch, _, atoms, following = reading
        discount, first = self.values.discount, batch.ages == 0
        discounts = discount ** batch.ages[:, None]
        risks, increments = [], []
        for cost, spectrum in enumerate(self._spectra):
            beta, spent = batch.beta[:, None, self.sampler.owners == cost], batch.spent[:, cost, None]
            before = spectrum.g(spent + discounts * atoms[1 + cost], beta).mean(axis=1)
            to_come = batch.signals[:, 1 + cost, None] + discount * following[1 + cost]
            increments.append(spectrum.g(spent + discounts * to_come, beta).mean(axis=1) - before)
            risks.append(np.sum(before[first] + spectrum.offset(beta[first, 0])) + increments[-1].sum())
        totals = [first.sum(), batch.steps.sum(), *risks, *batch.costs[:, self._rated].sum(axis=0)]
        # With no new episode to take their place, the old ones must not fade.
        self.sums.mul_(self.settings.smoothing if first.any() else 1.0).add_(torch.tensor(np.array(totals)))
        return np.reshape(increments, (len(increments), len(first)))

    def _objectives(self, means: Tensor, risks: Tensor) -> Tensor:
        """Rows per signal and rows per risk, put in the order: reward, risks, rates."""
        return torch.cat([means[:1], risks, means[1 + self._rated]])

    def _score_gradient(self, reading: Reading, increments: Floats, progress: float) -> Tensor:
        """Advantages times the gradient of the log density by the network's outputs."""
        actor, trace = self.actor, self.settings.advantage_trace
        means, risks = self.values.advantages(reading, trace), discounted_sums(increments, reading.batch.cuts, trace)
        advantages = self._objectives(actor.tensor(means - means.mean(axis=1, keepdims=True)), actor.tensor(risks))
        policy = actor.forward(reading.states)
        gradients = advantages[:, :, None] * policy.scores(actor.tensor(reading.batch.draws))
        weight = scheduled(self.settings.exploration, progress) * float(means[0].std())
        gradients[0] += weight * policy.barrier_gradient()
        return gradients

    def _critic_gradient(self, reading: Reading) -> Tensor:
        """The critics' slopes at reparameterised actions. A risk weights each atom by γᵗ·g_β′(z_t + γᵗ·atom)."""
        batch, owners = reading.batch, self.sampler.owners

        def weigh(rows: slice, atoms: Singles) -> Floats:
            discounts, beta = self.values.discount ** batch.ages[rows, None], batch.beta[rows, None]
            totals = batch.spent[rows].T[:, :, None] + discounts * atoms
            slopes = [steps.slope(totals[cost], beta[..., owners == cost]) for cost, steps in enumerate(self._spectra)]
            return np.asarray(discounts * np.reshape(slopes, atoms.shape))

        return self._objectives(*self.values.slopes(reading.states, weigh))
