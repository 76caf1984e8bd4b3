"""The state of a training run, and the one loop body that every method shares."""

import copy
import dataclasses
import warnings
from typing import Any

from tailwise.deep.evaluation import TRAINING, VALIDATION, assess, random_stream
from tailwise.deep.methods import load_method
from tailwise.deep.networks import StepFailed
from tailwise.deep.policy import DeepPolicy, describe
from tailwise.deep.rollout import Collector, Episodes
from tailwise.deep.settings import Settings
from tailwise.deep.states import State, module_state, nest, part_of, restore_module
from tailwise.deep.task import Task
from tailwise.errors import TailwiseError

Row = dict[str, float]

_CURVE_ROWS = 100
_MAX_FAILURES_IN_A_ROW = 5


class Learner:
    """Call `warm_up` or `restore`, then `advance` until `finished`."""

    def __init__(self, task: Task, settings: Settings, seed: int) -> None:
        self._task, self._settings, self._seed = task, settings, seed
        self._random = random_stream(TRAINING, seed)
        self._method = load_method(settings.method)(task, settings, self._random)
        self._simulator = task.simulator(settings.environments)
        self._collector = Collector(task, self._simulator, self._method.actor, self._method.draw_beta, self._random)
        self._recent: list[Episodes] = []
        self._chosen: DeepPolicy | None = None
        # A short run does not spend more steps on validation than on learning.
        affordable = settings.steps // (settings.validation_episodes * task.episode_length)
        self._validation_count = min(settings.validations, max(affordable, 1))
        self.updates = 0
        self.failures: list[int] = []
        self.curve: list[Row] = []
        self.validations: list[Row] = []

    @property
    def steps(self) -> int:
        return self.updates * self._settings.batch

    @property
    def finished(self) -> bool:
        return self.updates == self._settings.updates

    @property
    def policy(self) -> DeepPolicy:
        """The most rewarding policy that passed validation twice; failing that, the one nearest to its limits."""
        assert self._chosen is not None
        return self._chosen

    def warm_up(self) -> None:
        self._collector.warm_up()

    def advance(self) -> None:
        """Collect one batch and learn from it; add to the curve, and validate, when it is time to."""
        settings, actor = self._settings, self._method.actor
        progress = self.updates / settings.updates
        actor.anneal(progress)
        batch, episodes = self._collector.collect(settings.segment)
        self.updates += 1
        try:
            self._method.update(batch, episodes, progress)
        except StepFailed as failure:
            self._note(failure)
        actor.track(batch.inputs)
        self._recent.append(episodes)
        if self._crossed(_CURVE_ROWS):
            self._extend_curve()
        if 2 * self.updates > settings.updates and self._crossed(2 * self._validation_count):
            self._validate()

    def state(self) -> tuple[dict[str, Any], State]:
        """Everything that the rest of the run depends on, as JSON and arrays."""
        chosen = self._chosen
        header = {
            "random": self._random.bit_generator.state,
            "updates": self.updates,
            "failures": self.failures,
            # Lists of pairs, because an archive sorts keys.
            "tables": [[list(row.items()) for row in table] for table in (self.curve, self.validations)],
            "chosen": chosen and {"steps": chosen.steps, "safe": chosen.safe, "validation": chosen.validation},
        }
        arrays = nest(
            method=self._method.state(),
            collector=self._collector.state(),
            recent=Episodes.join(self._recent)._asdict() if self._recent else {},
            chosen=nest(actor=module_state(chosen.actor)) | {"beta": chosen.beta} if chosen else {},
        )
        return header, arrays

    def restore(self, header: dict[str, Any], arrays: State) -> None:
        self.updates, self.failures = int(header["updates"]), list(header["failures"])
        self.curve, self.validations = ([dict(row) for row in table] for table in header["tables"])
        self._random.bit_generator.state = header["random"]
        self._method.restore(part_of(arrays, "method"))
        self._collector.restore(part_of(arrays, "collector"))
        self._recent = [Episodes(**recent)] if (recent := part_of(arrays, "recent")) else []
        if header["chosen"]:
            self._chosen = dataclasses.replace(self._snapshot(), beta=arrays["chosen.beta"], **header["chosen"])
            restore_module(self._chosen.actor, part_of(arrays, "chosen.actor"))

    def _crossed(self, parts: int) -> bool:
        """Whether the last update completed one of this many equal parts of the run."""
        total = self._settings.updates
        return self.updates * parts // total > (self.updates - 1) * parts // total

    def _note(self, failure: StepFailed) -> None:
        self.failures.append(self.updates)
        if self.failures[-_MAX_FAILURES_IN_A_ROW:] == list(
            range(self.updates + 1 - _MAX_FAILURES_IN_A_ROW, self.updates + 1)
        ):
            raise TailwiseError(f"{_MAX_FAILURES_IN_A_ROW} policy steps in a row failed: {failure}.") from failure
        warnings.warn(f"The policy step at {self.steps:,} steps was skipped: {failure}.", RuntimeWarning, 2)

    def _extend_curve(self) -> None:
        episodes = Episodes.join(self._recent)
        if not len(episodes.rewards):
            return
        row: Row = {"steps": self.steps, "episodes": len(episodes.rewards), "reward": float(episodes.rewards.mean())}
        for limit, costs, sums in zip(
            self._task.limits, episodes.discounted_costs.T, episodes.cost_sums.T, strict=True
        ):
            row[f"{limit.signal}_risk"] = limit.measure.upper_risk(costs)
            row[f"{limit.signal}_rate"] = float(sums.sum() / episodes.lengths.sum())
        self.curve.append(row | {"skipped_steps": len(self.failures)})
        self._recent = []

    def _snapshot(self) -> DeepPolicy:
        actor, beta = copy.deepcopy(self._method.actor), self._method.final_beta()
        return DeepPolicy(actor, beta, describe(self._task), self._seed, self.steps)

    def _validate(self) -> None:
        """Of several validations the best may be a lucky one, so a would-be choice must pass again on new episodes."""
        # The training simulator is lent, since a second set of PyBullet worlds would double the memory.
        paused, policy = self._collector.state(), self._snapshot()
        for confirming in (0, 1):
            policy = self._validated(policy, confirming)
            if self._chosen is not None and policy.merit <= self._chosen.merit:
                break
            if confirming or not policy.safe:
                self._chosen = policy
                break
        self._collector.restore(paused)

    def _validated(self, policy: DeepPolicy, confirming: int) -> DeepPolicy:
        settings, random = self._settings, random_stream(VALIDATION, self._seed, self.updates, confirming)
        seeds = random.integers(2**63, size=settings.validation_episodes)
        report = assess(policy, self._task, self._simulator, settings.environments, seeds, visited=False)
        self._method.adapt(report)
        passed = report.feasible_with_margin
        row: Row = {"steps": self.steps, "confirming": confirming, "passed": int(passed), "reward": report.reward}
        for name, cost in report.costs.items():
            row |= {f"{name}_risk": cost.risk, f"{name}_risk_high": cost.risk_interval[1]}
            row |= {f"{name}_rate": cost.rate, f"{name}_rate_high": cost.rate_interval[1]}
        self.validations.append(row)
        return dataclasses.replace(policy, safe=passed, validation=report.as_dict())
