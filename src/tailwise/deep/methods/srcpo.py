"""SRCPO (Kim et al. 2024): a trust-region step on the sub-risks R^β, while a sampler searches over β.

A cost can have two more constraints, on its rate and on its risk from all states, because a discounted sum from an
episode's start cannot see late in it.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from tailwise.arrays import Floats
from tailwise.deep.annealing import Annealing
from tailwise.deep.method import Aims, Method
from tailwise.deep.multipliers import Multipliers, haste
from tailwise.deep.remainder import Remainder
from tailwise.deep.replay import Replay, ReplaySettings
from tailwise.deep.risk_values import RiskValues
from tailwise.deep.rollout import Batch, Episodes
from tailwise.deep.sampler import Sampler
from tailwise.deep.settings import Aim, Schedule, Settings, Share, scheduled
from tailwise.deep.task import Task
from tailwise.deep.traces import Singles
from tailwise.deep.trust_region import Region, TrustRegionSettings, improve
from tailwise.deep.values import Reading, TraceSettings, gaussian
from tailwise.risk import Spectrum, discretise, parse_spectrum

_ENDS_COUNT_BETWEEN = (0.3, 0.7)  # the part of a run in which an early end comes to save costs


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
    cost_discount: Aim = Field(1.0, description="γ of the costs' critics for each step, if below that of the limits")
    exploration: Schedule = Field(
        (0.15, 0.005), description="weight of a barrier against saturated actions, in deviations of the advantages"
    )
    recovery_band: float = Field(
        0.5, ge=0, description="excess over an aim, as a share of it, at which reward is dropped altogether"
    )
    multiplier_rate: PositiveFloat | None = Field(
        None, description="step size of lasting multipliers; null to find them afresh in each update"
    )
    noise_evidence: PositiveFloat | None = Field(
        None, description="standard errors of harm at which the noise fades on schedule; null to fade regardless"
    )
    rate_aim: Aim = Field(0.8, description="share of each cost-rate limit that training aims at")
    smoothing: float = Field(0.6, ge=0, lt=1, description="weight of the past in the estimates of the constraints")
    levels: int = Field(5, ge=1, le=100, description="steps in a spectrum's discretisation")
    beta_spread: PositiveFloat = Field(0.05, description="standard deviation of the sampler of β")
    beta_rate: PositiveFloat = Field(0.02, description="learning rate of the sampler's mean")

    @property
    def footprint(self) -> tuple[int, int]:
        return super().footprint if self.gradient == "critic" else (self.decisions, 0)


def srcpo_step(region: Region, excess: Floats, aims: Floats, band: float) -> Floats:
    """While the constraints hold, reward asks for all that it can gain, and each of them for no more than its slack.

    Violated ones ask for up to all of theirs, and reward's request falls to nothing as the worst excess grows to `band`
    times its aim. At `band` 0 reward is dropped at once.
    """
    slack = region.shares(excess)
    urgency = np.clip(excess / aims / max(band, 1e-12), 0, 1) * region.movable[1:]
    weights, length = region.shortest(1 - 2 * urgency.max(initial=0.0), np.where(excess > 0, urgency, slack))
    return weights / max(1.0, length)


class Srcpo(Method[SrcpoSettings]):
    """The constraints are each cost's stated risk, then any limited rates, then any limited risks from all states."""

    settings_type = SrcpoSettings
    memory: Replay

    def __init__(self, task: Task, settings: SrcpoSettings, random: np.random.Generator) -> None:
        spectra = [discretise(parse_spectrum(limit.measure), settings.levels).steps for limit in task.training_limits]
        sampler = Sampler(spectra, task.training_limits, settings.beta_spread, settings.beta_rate)
        super().__init__(task, settings, random, "action" if settings.gradient == "critic" else "state", sampler.bounds)
        self._spectra, self.sampler, self.memory = spectra, sampler, Replay(settings)
        # A chance or an entropic risk is charged as the total grows, and so depends on the whole episode.
        sight = self.values.discounts[1:]
        shortened = [isinstance(limit.measure, Spectrum) for limit in task.limits]
        sight[shortened] = min(task.discount, settings.cost_discount) ** settings.repeat
        self.remainder = Remainder(self.values.discount, sight, settings.repeat, settings.ensemble * settings.atoms)
        self._risks = RiskValues(spectra, self.values, self.remainder)
        rates = {cost: limit.rate for cost, limit in enumerate(task.training_limits) if limit.rate is not None}
        bounds, self._rated = [limit.bound for limit in task.training_limits], np.array(list(rates), np.int64)
        self._counts = [len(bounds), len(rates), len(bounds) * task.all_states]
        limits, shares = [*bounds, *rates.values(), *bounds * task.all_states], (settings.risk_aim, settings.rate_aim)
        self.aims = Aims(limits, np.repeat([*shares, settings.risk_aim], self._counts), settings)
        rate = settings.multiplier_rate
        self.multipliers = Multipliers(len(limits), rate * haste(settings.updates)) if rate else None
        fades = settings.noise is not None and settings.gradient == "score" and not task.discrete
        self.annealing = Annealing(settings.noise_evidence) if settings.noise_evidence and fades else None
        # Fading sums of episodes begun, of steps, and of each constraint's numerator.
        self.sums = nn.Buffer(torch.zeros(2 + len(limits), dtype=torch.float64))

    def draw_beta(self, count: int, random: np.random.Generator) -> Floats:
        return self.sampler.quantile(random.random((count, len(self.sampler.owners))))

    def final_beta(self) -> Floats:
        return self.sampler.quantile(np.full(len(self.sampler.owners), 0.5))

    def adapt(self, used: Floats) -> None:
        risks, rates, visited = used
        self.aims.adapt(np.concatenate([risks, rates[self._rated], visited[: self._counts[2]]]))

    def anneal(self, progress: float) -> None:
        super().anneal(progress if self.annealing is None else self.annealing.at(progress))

    def update(self, fresh: Batch, finished: Episodes, progress: float) -> None:
        settings, reading, aims = self.settings, self._read(fresh, progress), self.aims.at(progress)
        # The sampler's β reaches as far as each limit, so it is stretched to follow an aim beyond that.
        stretch = np.maximum(aims[: len(self._spectra)] / [limit.bound for limit in self.task.training_limits], 1.0)
        self.remainder.add(finished)
        advantages, visited_betas = self._estimate_constraints(reading, stretch)
        if replayed := settings.gradient == "critic":
            reading = self._read(self.memory.mixed_with(fresh, self.random), progress)
        self.values.learn(reading, settings, replayed)
        self.sampler.update(finished.beta, finished.discounted_costs / stretch)

        cotangents, by_noise = (
            (self._critic_gradient(reading, stretch, visited_betas), None)
            if replayed
            else self._score_gradient(reading, advantages, progress)
        )
        # A stated risk is a mean over episodes, and all else a mean over steps.
        episodes, steps = max(float(self.sums[0]), 1.0), float(self.sums[1])
        scales = np.repeat([1, steps / episodes, 1, 1], [1, *self._counts]) / reading.batch.steps.sum()
        excess = self.aims.excess(self.sums.numpy()[2:] / np.repeat([episodes, steps, steps], self._counts), progress)

        def choose(region: Region) -> Floats:
            if self.multipliers is None:
                weights = srcpo_step(region, excess, aims, settings.recovery_band)
            else:
                weights = self.multipliers.step(region, 1 + excess / aims, progress)
            if self.annealing is not None and by_noise is not None:
                self.annealing.observe(np.append(weights[0], -weights[1:]) * scales @ by_noise)
            return weights

        cotangents *= self.actor.tensor(scales)[:, None, None]
        improve(self.actor, reading.states, cotangents, choose, settings, progress)

    def _read(self, batch: Batch, progress: float) -> Reading:
        """Falling over is the quickest way to cut a long episode's cost, and a policy that takes it stops learning.

        So at first, while there is reward in going on, the critics are told that the costs go on after such an end.
        """
        reading, sight = self.values.read(batch), self.values.discounts[1:]
        if reading.atoms[0].mean() > 0:
            share = np.interp(progress, _ENDS_COUNT_BETWEEN, (1.0, 0.0))
            for cost in np.flatnonzero(sight < self.values.discount):
                usual = batch.signals[:, 1 + cost].mean() / (1 - sight[cost])
                reading.following[1 + cost, batch.final[:, 0]] = share * usual
        return reading

    def _betas(self, batch: Batch, stretch: Floats) -> list[Floats]:
        return [batch.beta[:, None, self.sampler.owners == cost] * each for cost, each in enumerate(stretch)]

    def _estimate_constraints(self, reading: Reading, stretch: Floats) -> tuple[Floats, list[Floats]]:
        """Add the batch to the fading sums. Returns the advantages of all risks, and β for those from all states."""
        batch, trace, betas = reading.batch, self.settings.advantage_trace, list[Floats]()
        risks, advantages = self._risks.from_start(reading, self._betas(batch, stretch), trace)
        begun, steps = np.sum(batch.ages == 0), batch.steps.sum()
        totals = [begun, steps, *risks, *batch.costs[:, self._rated].sum(axis=0)]
        if self.task.all_states:
            targets = self.values.targets(reading, self.settings.trace)
            risks, betas, more = self._risks.from_all_states(reading, targets, trace)
            totals, advantages = [*totals, *steps * risks], np.vstack([advantages, more])
        # With no new episode to take their place, the old ones must not fade.
        self.sums.mul_(self.settings.smoothing if begun else 1.0).add_(torch.tensor(np.array(totals, np.float64)))
        return advantages, betas

    def _objectives(self, means: Tensor, risks: Tensor) -> Tensor:
        """Rows per signal and rows per risk, put in the order: reward, then the constraints."""
        stated = len(self._spectra)
        return torch.cat([means[:1], risks[:stated], means[1 + self._rated], risks[stated:]])

    def _score_gradient(self, reading: Reading, risks: Floats, progress: float) -> tuple[Tensor, Floats | None]:
        """Advantages times the gradient of the log density: by the network's outputs, and by the log of the noise."""
        actor, means = self.actor, self.values.advantages(reading, self.settings.advantage_trace)
        advantages = self._objectives(actor.tensor(means - means.mean(axis=1, keepdims=True)), actor.tensor(risks))
        policy, draws = actor.forward(reading.states), actor.tensor(reading.batch.draws)
        gradients = advantages[:, :, None] * policy.scores(draws)
        weight = scheduled(self.settings.exploration, progress) * float(means[0].std())
        gradients[0] += weight * policy.barrier_gradient()
        if self.annealing is None:
            return gradients, None
        return gradients, (advantages * gaussian(policy).noise_scores(draws).sum(dim=1)).cpu().numpy()

    def _critic_gradient(self, reading: Reading, stretch: Floats, visited_betas: list[Floats]) -> Tensor:
        """The critics' slopes at reparameterised actions."""
        batch, betas = reading.batch, self._betas(reading.batch, stretch)

        def weigh(rows: slice, atoms: Singles) -> list[Floats]:
            visited = [self._risks.visited_weights(batch, visited_betas, rows, atoms)] if visited_betas else []
            return [self._risks.start_weights(batch, betas, rows, atoms), *visited]

        return self._objectives(*self.values.slopes(reading.states, weigh))
