"""SDAC (Kim, Lee and Oh 2023): an off-policy trust-region step under limits on mean + κ·standard deviation.

Both moments are of the critic's atoms, pooled over the visited states. κ is the spectrum's risk of a standard normal,
so the constraint is the true risk only for a normal cost.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from scipy.special import ndtri

from tailwise.arrays import Floats
from tailwise.deep.method import Method
from tailwise.deep.replay import Replay, ReplaySettings
from tailwise.deep.rollout import Batch, Episodes
from tailwise.deep.settings import Count, Settings
from tailwise.deep.task import Task
from tailwise.deep.traces import Singles
from tailwise.deep.trust_region import Region, TrustRegionSettings, improve
from tailwise.deep.values import TraceSettings, pooled
from tailwise.risk import parse_spectrum

_NORMAL_ATOMS = 100_000
_ROOMY = 0.999**0.5  # a step shorter than this leaves room for reward
_HALVINGS = 12


class SdacSettings(ReplaySettings, TrustRegionSettings, TraceSettings):
    PAPER: ClassVar[Mapping[str, Any]] = {
        **Settings.PAPER,
        "segment": 200,
        "minibatch": 10_000,
        "replay": 100,
        "replayed": 10,
        "radius": (0.001, 0.001),
        "fisher_samples": 10_000,
    }

    replay: Count = Field(8, description="past updates whose steps are kept")
    replayed: Count = Field(2, description="how many of those each update uses, the newest included")


def sdac_step(region: Region, excess: Floats, margin: float) -> Floats:
    """The most reward within the radius and the linearised limits, or else the way to a `margin` inside those."""
    needed = np.minimum(region.shares(excess), 1.0)
    best, length = region.shortest(-1.0, needed)
    if length >= _ROOMY:
        weights, length = region.shortest(-1.0, np.minimum(region.shares(excess + margin), 1.0))
        return weights / length
    # The most reward is the largest request whose shortest step still fits.
    granted, refused = -1.0, 1.0
    for _ in range(_HALVINGS):
        request = (granted + refused) / 2
        weights, length = region.shortest(request, needed)
        granted, refused, best = (request, refused, weights) if length <= 1 else (granted, request, best)
    return best


class Sdac(Method[SdacSettings]):
    settings_type = SdacSettings
    memory: Replay

    def __init__(self, task: Task, settings: SdacSettings, random: np.random.Generator) -> None:
        super().__init__(task, settings, random, "action")
        self.memory = Replay(settings)
        normal = ndtri((np.arange(_NORMAL_ATOMS) + 0.5) / _NORMAL_ATOMS)
        self._kappa = np.array([parse_spectrum(limit.measure).upper_risk(normal) for limit in task.training_limits])

    def risks(self, atoms: Singles, frozen: Floats) -> tuple[Floats, Floats, Floats]:
        """The constraints, means and standard deviations of atoms (costs, rows, atoms) and frozen states' costs."""
        outcomes = pooled(atoms, frozen)
        means, deviations = outcomes.mean(axis=1), outcomes.std(axis=1)
        return means + self._kappa * deviations, means, deviations

    def update(self, fresh: Batch, finished: Episodes, progress: float) -> None:
        reading = self.values.read(self.memory.mixed_with(fresh, self.random))
        self.values.learn(reading, self.settings, replayed=True)
        frozen = self.values.frozen(reading.batch.skipped)
        risks, means, deviations = self.risks(reading.atoms[1:], frozen)
        steepness = (self._kappa / np.maximum(deviations, 1e-12))[:, None, None]
        by_mean, by_risk = self.values.slopes(
            reading.states, lambda _, atoms: [1 + steepness * (atoms - means[:, None, None])]
        )
        cotangents = torch.cat([by_mean[:1], by_risk]) / (len(reading.states) + frozen.shape[1])
        margin = min((limit.bound for limit in self.task.training_limits), default=0.0)
        choose = partial(sdac_step, excess=self.aims.excess(risks, progress), margin=margin)
        improve(self.actor, reading.states, cotangents, choose, self.settings, progress)
