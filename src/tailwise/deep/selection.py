"""Choosing the policy to hand over, by validations, and then judging it on episodes that had no part in the choice."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tailwise.arrays import Floats
from tailwise.deep.episodes import VALIDATION, VERDICT, Samples, Trials, random_stream
from tailwise.deep.evaluation import Report, report
from tailwise.deep.policy import DeepPolicy
from tailwise.deep.settings import Settings
from tailwise.deep.states import State, nest, part_of
from tailwise.deep.verdict import KEPT, MISS, Seen, judge_growing, most_to_come, most_total

Row = dict[str, float]

_MOST_CONFIRMATIONS = 4
_MOST_ALLOWANCE = 0.4  # of a limit is set aside for costs that the final sample cannot rule out


class Selection:
    """Among `candidates`, `safe` stands for having passed a validation."""

    def __init__(self, trials: Trials, settings: Settings, seed: int) -> None:
        self._trials, self._task, self._settings, self._seed = trials, trials.task, settings, seed
        self.candidates: list[DeepPolicy] = []
        self.rows: list[Row] = []
        self.seen = Seen()

    def play(self, policy: DeepPolicy, episodes: int, *key: int) -> Samples:
        """Validation episodes. The same `key` gives the same ones."""
        seeds = random_stream(VALIDATION, self._seed, *key).integers(2**63, size=episodes)
        samples = self._trials.sample(policy, seeds)
        self.seen.add(self._task, samples)
        return samples

    def validate(self, variants: Sequence[DeepPolicy]) -> Floats:
        """Add the best of these as a candidate. Returns the shares of the limits that it used: `Report.limits_used`."""
        policy, used, _ = max((self._tried(each, confirming=False) for each in variants), key=lambda it: it[0].merit)
        ranked = sorted([*self.candidates, policy], key=lambda each: each.merit, reverse=True)
        self.candidates = ranked[: 2 * _MOST_CONFIRMATIONS]
        return used

    def conclude(self, steps_run: int) -> DeepPolicy:
        """The best candidate that passes again on new episodes, or else the nearest to its limits, with its verdict.

        The best of several validations may be a lucky one. Where it was, its neighbours in rank may be as well, so the
        candidates that are tried lie further and further apart.
        """
        ranks = sorted({min(2**tried - 1, len(self.candidates) - 1) for tried in range(_MOST_CONFIRMATIONS)})
        confirmed = []
        for rank in ranks if self.candidates[0].safe else ranks[:1]:
            confirmed.append(self._tried(self.candidates[rank], confirming=True))
            if confirmed[-1][0].safe:
                break
        policy, _, earlier = max(confirmed, key=lambda it: it[0].merit)
        random, seen = random_stream(VERDICT, self._seed, steps_run), dataclasses.replace(self.seen)
        samples, judgement = judge_growing(
            self._task,
            lambda count: self._trials.sample(policy, random.integers(2**63, size=count)),
            earlier,
            seen,
            self._settings.validation_episodes,
            self._affordable(earlier),
        )
        return dataclasses.replace(
            policy,
            settings=policy.settings.model_copy(update=self._settings.model_dump(include={"steps", "verdict_share"})),
            steps_run=steps_run,
            safe=judgement.verdict == KEPT,
            verdict=judgement.verdict,
            validation=report(self._task, samples, judgement).as_dict(),
            seen=dataclasses.asdict(seen),
            most_costs={name: float(most) for name, most in self._task.most_costs.items()},
        )

    def state(self) -> tuple[dict[str, Any], State]:
        header = {"candidates": [each.header() for each in self.candidates], "seen": dataclasses.asdict(self.seen)}
        return header, nest(**{str(rank): each.weights for rank, each in enumerate(self.candidates)})

    def restore(self, header: dict[str, Any], arrays: State) -> None:
        stored = enumerate(header["candidates"])
        self.candidates = [DeepPolicy.from_stored(each, part_of(arrays, str(rank))) for rank, each in stored]
        self.seen = Seen(**header["seen"])

    def _affordable(self, samples: Samples) -> float:
        """The most episodes of the final sample, if they are as long as these."""
        return float(self._settings.verdict_share * self._settings.steps / samples.lengths.mean())

    def _tried(self, policy: DeepPolicy, confirming: bool) -> tuple[DeepPolicy, Floats, Samples]:
        settings = self._settings
        episodes = settings.validation_episodes * (settings.confirmation if confirming else 1)
        samples = self.play(policy, episodes, policy.steps, confirming)
        found = report(self._task, samples)
        # The margin is that of a confirmation, or of the final sample if that will be smaller.
        final = max(self._affordable(samples), settings.validation_episodes)
        used = self._used(found, (episodes / min(settings.validation_episodes * settings.confirmation, final)) ** 0.5)
        passed = bool((used <= 1).all())
        row: Row = {"steps": policy.steps, "confirming": int(confirming), "passed": int(passed), "reward": found.reward}
        for name, cost in found.costs.items():
            row |= {f"{name}_risk": cost.risk, f"{name}_risk_high": cost.risk_interval[1]}
            row |= {f"{name}_rate": cost.rate, f"{name}_rate_high": cost.rate_interval[1]}
            row |= {f"{name}_visited_risk": cost.visited_risk} if cost.visited_risk is not None else {}
        self.rows.append(
            row | {"value": found.value, "repeat": policy.settings.repeat, "randomised": +policy.randomised}
        )
        figures = {"reward": found.reward, "value": found.value, "most_used": float(used.max(initial=0.0))}
        return dataclasses.replace(policy, safe=passed, validation=figures), used, samples

    def _used(self, found: Report, margins: float) -> Floats:
        """A risk's margin also leaves room for the worst case, which the verdict will give a small chance."""
        used, bare = found.limits_used(margins), found.limits_used(0.0)
        unseen = min(0.5, -np.log(MISS) / self._affordable(found.samples))
        for cost, limit in enumerate(self._task.limits):
            most = most_total(self._task, limit)
            limited = {0: (found.samples.discounted_costs[:, cost], self.seen.totals[cost] if most is None else most)}
            if self._task.all_states:
                limited[2] = found.samples.visited[:, :, cost].ravel(), most_to_come(self._task)
            for row, (totals, worst) in limited.items():
                weights = np.append(np.full(len(totals), (1 - unseen) / len(totals)), unseen)
                risk = limit.measure.upper_risk(np.append(totals, worst), weights)
                allowance = np.clip(risk / limit.bound - bare[row, cost], 0, _MOST_ALLOWANCE)
                used[row, cost] = bare[row, cost] + np.hypot(used[row, cost] - bare[row, cost], allowance)
        return used
