"""SRCPO (Kim et al. 2024): a trust-region step on the sub-risks R^β, while a sampler searches over β.

With z_t the discounted cost so far and G the cost still to come, the *risk value* V_t = E g_β(z_t + γᵗG) is a
martingale under the policy, and V_0 + offset(β) is the stated constraint. So its increments are the temporal
differences of the constraint: their λ-sums are its advantages, and their plain sum corrects the critic's V_0.
Where a critic's discount is below the limit's, `remainder.py` supplies the rest of G, which no action is taken to move.
Each cost has a second constraint, on its rate, because a discounted sum cannot see late in an episode.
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
from tailwise.deep.multipliers import Multipliers
from tailwise.deep.remainder import Remainder
from tailwise.deep.replay import Replay, ReplaySettings
from tailwise.deep.rollout import Batch, Episodes
from tailwise.deep.sampler import Sampler
from tailwise.deep.settings import Aim, Schedule, Settings, Share, scheduled
from tailwise.deep.task import Task
from tailwise.deep.traces import Singles, discounted_sums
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
    """The constraints are each cost's risk, then the rate of each cost that has a limit on it."""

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
        rates = {cost: limit.rate for cost, limit in enumerate(task.training_limits) if limit.rate is not None}
        self._rated, self._counts = np.array(list(rates), np.int64), [len(task.training_limits), len(rates)]
        limits = [*(limit.bound for limit in task.training_limits), *rates.values()]
        self.aims = Aims(limits, np.repeat([settings.risk_aim, settings.rate_aim], self._counts), settings)
        self.multipliers = Multipliers(len(limits), settings.multiplier_rate) if settings.multiplier_rate else None
        fades = settings.noise is not None and settings.gradient == "score" and not task.discrete
        self.annealing = Annealing(settings.noise_evidence) if settings.noise_evidence and fades else None
        # Fading sums of episodes begun, of steps, and of each constraint's numerator.
        self.sums = nn.Buffer(torch.zeros(2 + len(limits), dtype=torch.float64))

    def draw_beta(self, count: int, random: np.random.Generator) -> Floats:
        return self.sampler.quantile(random.random((count, len(self.sampler.owners))))

    def final_beta(self) -> Floats:
        return self.sampler.quantile(np.full(len(self.sampler.owners), 0.5))

    def adapt(self, used: Floats) -> None:
        risks, rates = used
        self.aims.adapt(np.append(risks, rates[self._rated]))

    def anneal(self, progress: float) -> None:
        super().anneal(progress if self.annealing is None else self.annealing.at(progress))

    def update(self, fresh: Batch, finished: Episodes, progress: float) -> None:
        settings, reading, aims = self.settings, self._read(fresh, progress), self.aims.at(progress)
        # The sampler's β reaches as far as each limit, so it is stretched to follow an aim beyond that.
        stretch = np.maximum(aims[: len(self._spectra)] / [limit.bound for limit in self.task.training_limits], 1.0)
        self.remainder.add(finished)
        increments = self._estimate_constraints(reading, stretch)
        if replayed := settings.gradient == "critic":
            reading = self._read(self.memory.mixed_with(fresh, self.random), progress)
        self.values.learn(reading, settings, replayed)
        self.sampler.update(finished.beta, finished.discounted_costs / stretch)

        cotangents, by_noise = (
            (self._critic_gradient(reading, stretch), None)
            if replayed
            else self._score_gradient(reading, increments, progress)
        )
        # Reward and rates are means over steps; a risk is a mean over episodes.
        episodes, steps = max(float(self.sums[0]), 1.0), float(self.sums[1])
        scales = np.repeat([1, steps / episodes, 1], [1, *self._counts]) / reading.batch.steps.sum()
        excess = self.aims.excess(self.sums.numpy()[2:] / np.repeat([episodes, steps], self._counts), progress)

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

    def _beta(self, batch: Batch, cost: int, stretch: Floats) -> Floats:
        return np.asarray(batch.beta[:, None, self.sampler.owners == cost] * stretch[cost])

    def _estimate_constraints(self, reading: Reading, stretch: Floats) -> Floats:
        """Add the batch to the fading sums. Returns what each decision does to each risk value: (costs, decisions)."""
        batch, _, atoms, following = reading
        discount, first = self.values.discount, batch.ages == 0
        discounts = discount ** batch.ages[:, None]
        risks, increments = [], []
        for cost, spectrum in enumerate(self._spectra):
            beta = self._beta(batch, cost, stretch)
            spent, paid = batch.spent[:, cost, None], batch.signals[:, 1 + cost, None]
            rest, later = self.remainder.atoms(cost, batch.ages), self.remainder.atoms(cost, batch.ages + 1)
            # The action is credited only with what the critic sees. The estimate's sum must telescope to the total.
            to_come = (
                atoms[1 + cost] + rest,
                paid + self.values.discounts[1 + cost] * following[1 + cost] + rest,
                paid + discount * (following[1 + cost] + later) * ~batch.final[:, 1 + cost, None],
            )
            before, moved, after = (spectrum.g(spent + discounts * each, beta).mean(axis=1) for each in to_come)
            increments.append(moved - before)
            risks.append(np.sum(before[first] + spectrum.offset(beta[first, 0])) + np.sum(after - before))
        totals = [first.sum(), batch.steps.sum(), *risks, *batch.costs[:, self._rated].sum(axis=0)]
        # With no new episode to take their place, the old ones must not fade.
        self.sums.mul_(self.settings.smoothing if first.any() else 1.0).add_(torch.tensor(np.array(totals)))
        return np.reshape(increments, (len(increments), len(first)))

    def _objectives(self, means: Tensor, risks: Tensor) -> Tensor:
        """Rows per signal and rows per risk, put in the order: reward, risks, rates."""
        return torch.cat([means[:1], risks, means[1 + self._rated]])

    def _score_gradient(self, reading: Reading, increments: Floats, progress: float) -> tuple[Tensor, Floats | None]:
        """Advantages times the gradient of the log density: by the network's outputs, and by the log of the noise."""
        actor, trace = self.actor, self.settings.advantage_trace
        means, risks = self.values.advantages(reading, trace), np.empty_like(increments)
        for cost, sight in enumerate(self.values.discounts[1:] / self.values.discount):
            risks[cost] = discounted_sums(increments[cost, None], reading.batch.cuts, trace * sight)
        advantages = self._objectives(actor.tensor(means - means.mean(axis=1, keepdims=True)), actor.tensor(risks))
        policy = actor.forward(reading.states)
        draws = actor.tensor(reading.batch.draws)
        gradients = advantages[:, :, None] * policy.scores(draws)
        weight = scheduled(self.settings.exploration, progress) * float(means[0].std())
        gradients[0] += weight * policy.barrier_gradient()
        if self.annealing is None:
            return gradients, None
        return gradients, (advantages * gaussian(policy).noise_scores(draws).sum(dim=1)).cpu().numpy()

    def _critic_gradient(self, reading: Reading, stretch: Floats) -> Tensor:
        """The critics' slopes at reparameterised actions. A risk weights each atom by γᵗ·g_β′(z_t + γᵗ·atom)."""
        batch = reading.batch
        betas = [self._beta(batch, cost, stretch) for cost in range(len(self._spectra))]

        def weigh(rows: slice, atoms: Singles) -> Floats:
            discounts, slopes = self.values.discount ** batch.ages[rows, None], []
            for cost, steps in enumerate(self._spectra):
                to_come = atoms[cost] + self.remainder.atoms(cost, batch.ages[rows])
                slopes.append(steps.slope(batch.spent[rows, cost, None] + discounts * to_come, betas[cost][rows]))
            return np.asarray(discounts * np.reshape(slopes, atoms.shape))

        return self._objectives(*self.values.slopes(reading.states, weigh))
