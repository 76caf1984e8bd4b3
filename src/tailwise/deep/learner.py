"""The state of a training run, and the one loop body that every method shares."""

import dataclasses
import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from tailwise.deep.episodes import TRAINING, Trials, random_stream
from tailwise.deep.method import Method
from tailwise.deep.methods import load_method
from tailwise.deep.networks import StepFailed
from tailwise.deep.policy import DeepPolicy
from tailwise.deep.rollout import Batch, Collector, Episodes
from tailwise.deep.schedule import Timetable, clear_gain, has_settled
from tailwise.deep.selection import Row, Selection
from tailwise.deep.settings import Settings
from tailwise.deep.states import State, module_state, nest, part_of
from tailwise.deep.task import Simulator, Task, describe
from tailwise.deep.utility import Utilities
from tailwise.deep.verdict import Seen
from tailwise.errors import TailwiseError
from tailwise.risk import Objective

_CURVE_ROWS = 100
_MAX_FAILURES_IN_A_ROW = 5
_KL_ROWS = 512
_UNTRAINED_UPDATES = 3
# A longer hold learns sooner but may end lower, so it wins a race only by this share of all that was gained in it.
_RACE_MARGIN = 0.5
_SECOND_ATTEMPT = 0.5  # of the updates of the first
_USUAL_HOLDS = 2  # any longer ones are raced only while no start has learned anything
# The share of a run, and of a start's time in a race, in which the objective moves from the mean to the tail.
_TAIL_BY, _TAIL_BY_IN_A_RACE = 0.3, 0.6


class Start(NamedTuple):
    """A way to begin, of which a race tries several.

    A policy trained on its worst episodes alone may never learn what success is (Greenberg et al. 2022), and one
    trained on the mean first may never find the careful way. So a tail objective is tried both ways.

    Leniency can teach a habit that no small change brings within the limits. A `cautious` start is the second attempt.
    """

    repeat: int
    mean_first: bool
    cautious: bool = False


class Learner:
    """Call `warm_up` or `restore`, then `advance` until `finished`, then `conclude`.

    A callback may read `steps`, `updates`, `progress`, `latest`, `curve` and `validations`, and call `snapshot` and
    `stop`.
    """

    def __init__(self, task: Task, settings: Settings, seed: int, simulator: Simulator | None = None) -> None:
        self._task, self._settings, self._seed = task, settings, seed
        self._random = random_stream(TRAINING, seed)
        self._simulator = simulator or task.simulator(settings.environments)
        # The training simulator is lent to validation, since a second set of PyBullet worlds would double the memory.
        self._selection = Selection(Trials(task, self._simulator, settings.environments), settings, seed)
        self._timetable = Timetable(settings.updates)
        orders = (True,) if task.objective == Objective() else (True, False)
        self._starts = [Start(repeat, first) for repeat in settings.repeats or [settings.repeat] for first in orders]
        self._usual_starts = min(len(self._starts), _USUAL_HOLDS * len(orders))
        self._timetable.plan_race(len(self._starts), self._usual_starts, settings.race_updates)
        self._starts += [start._replace(cautious=True) for start in self._starts]
        self._begin(0)
        self._leader: dict[str, Any] = {}  # the best start of a race so far, and its state
        self._leader_state: State = {}
        self._recent: list[Episodes] = []
        self.steps = 0
        self.failures: list[int] = []
        self.curve: list[Row] = []
        self.latest: Row = {}  # the figures of the last update, by the names of the curve's columns

    @property
    def updates(self) -> int:
        return self._timetable.updates

    @property
    def progress(self) -> float:
        return self._timetable.progress

    @property
    def finished(self) -> bool:
        return self._timetable.finished

    @property
    def validations(self) -> list[Row]:
        return self._selection.rows

    def snapshot(self) -> DeepPolicy:
        """The policy as it would be saved now, with no verdict."""
        actor, beta, task = self._method.actor, self._method.final_beta(), describe(self._task)
        weights = module_state(actor) | self._average
        return DeepPolicy(weights, actor.settings, task, beta, actor.layout.beta_bounds, self._seed, self.steps)

    def stop(self) -> None:
        """End the training here. The policy is validated, and the best one so far gets its verdict."""
        if self.finished:
            return
        if self._leader:
            if self._timetable.lap_updates < self._timetable.race_length:
                self._validate()
            self._end_race()
        self._timetable.last, self._timetable.race_end = self.updates, min(self._timetable.race_end, self.updates)
        self._validate()

    def remember(self, policy: DeepPolicy) -> None:
        """Count the worst costs behind an earlier verdict of this run. They came after its checkpoint."""
        self._selection.seen.include(Seen(**policy.seen))

    def extend(self) -> None:
        """Carry on until the steps that the settings now ask for."""
        self._timetable.extend(-(-(self._settings.steps - self.steps) // self._method.settings.batch))

    def warm_up(self, start: DeepPolicy | None = None) -> None:
        """A run from another's policy begins half way through its schedule, after its critics have caught up."""
        if start is not None:
            self._method.actor.imitate(start)
            self._timetable = Timetable(
                self._timetable.last, progress=0.5, critics_only=min(10, self._timetable.last // 10)
            )
            self._method.anneal(self.progress)
        self._selection.seen.add(self._task, self._collector.warm_up().samples)
        if start is not None:
            self._validate()

    def advance(self) -> None:
        """Collect one batch and learn from it; add to the curve, judge a race and validate, when it is time to."""
        timetable, progress, racing = self._timetable, self.progress, self._timetable.racing
        self._method.anneal(progress)
        batch, episodes = self._collector.collect(self._method.settings.segment)
        self._selection.seen.add(self._task, episodes.samples)
        timetable.tick()
        moved = timetable.lap_updates / timetable.race_length / _TAIL_BY_IN_A_RACE if racing else progress / _TAIL_BY
        share = moved if self._starts[self._start].mean_first else 1.0
        batch = self._utilities.applied_to(batch, episodes, share, progress)
        self.steps += self._method.settings.batch
        learning = self._learn(batch, episodes, progress)
        self.latest = {"steps": self.steps, **self._summary(episodes), **learning}
        self._recent.append(episodes)
        lap_ends = racing and timetable.lap_updates == timetable.race_length
        if lap_ends or self.updates * _CURVE_ROWS % timetable.last < _CURVE_ROWS:
            if summary := self._summary(Episodes.join(self._recent)):
                self.curve.append({"steps": self.steps, **summary, **learning})
            self._recent = []
        self._watch_for_a_plateau()
        if lap_ends:
            self._judge_start()
        # A short run does not spend more steps on validation than on learning.
        affordable = self._settings.steps // (self._settings.validation_episodes * self._task.episode_length)
        count = min(self._settings.validations, max(affordable, 1))
        if timetable.crossed(progress, self._settings.validating_from, count):
            self._validate()
        # A run that chooses its own length does not end outside its limits without a second attempt.
        failed = self.finished and not self._selection.candidates[0].safe
        if failed and self._settings.patience and not self._starts[self._start].cautious:
            timetable.begin_again(math.ceil(_SECOND_ATTEMPT * self._settings.updates))
            self._begin(self._start + len(self._starts) // 2)
            self.warm_up()

    def conclude(self) -> DeepPolicy:
        """The policy to hand over, with its verdict. The learner cannot carry on after this, but its last state can."""
        return self._selection.conclude(self.steps)

    def state(self) -> tuple[dict[str, Any], State]:
        """Everything that the rest of the run depends on, as JSON and arrays."""
        selection, candidates = self._selection.state()
        header = {
            "random": self._random.bit_generator.state,
            "timetable": dataclasses.asdict(self._timetable),
            "steps": self.steps,
            "start": self._start,
            "leader": self._leader,
            "failures": self.failures,
            "selection": selection,
            # Lists of pairs, because an archive sorts keys.
            "tables": [[list(row.items()) for row in table] for table in (self.curve, self.validations)],
        }
        recent = Episodes.join(self._recent)._asdict() if self._recent else {}
        return header, self._start_state() | nest(recent=recent, candidates=candidates, leader=self._leader_state)

    def restore(self, header: dict[str, Any], arrays: State) -> None:
        self._timetable, self.steps = Timetable(**header["timetable"]), int(header["steps"])
        self._leader, self._leader_state = dict(header["leader"]), part_of(arrays, "leader")
        self.curve, self._selection.rows = ([dict(row) for row in table] for table in header["tables"])
        self._selection.restore(header["selection"], part_of(arrays, "candidates"))
        self._begin(header["start"], arrays)
        self._random.bit_generator.state, self.failures = header["random"], list(header["failures"])
        self._recent = [Episodes(**recent)] if (recent := part_of(arrays, "recent")) else []

    def _begin(self, start: int, state: State | None = None) -> None:
        """Set up the start of this number: afresh, or from its `state`."""
        self._start, repeat = start, self._starts[start].repeat
        task, settings = self._task, self._settings.holding(repeat)
        settings = settings.cautious() if self._starts[start].cautious else settings
        self._method: Method[Settings] = load_method(settings.method)(task, settings, self._random)
        self._collector = Collector(task, self._simulator, self._method.actor, self._method.draw_beta, self._random)
        self._utilities, self._history = Utilities(task, repeat), np.zeros((0, 2))
        self._average = part_of(state or {}, "average")  # of the actor's weights over the latest updates
        if state is not None:
            self._method.restore(part_of(state, "method"))
            self._collector.restore(part_of(state, "collector"))
            self._history = state.get("history", self._history)  # format 1 had neither of these
            self._utilities.latest = state.get("latest", self._utilities.latest)

    def _start_state(self) -> State:
        parts = nest(method=self._method.state(), collector=self._collector.state(), average=self._average)
        return parts | {"latest": self._utilities.latest, "history": self._history}

    def _learn(self, batch: Batch, episodes: Episodes, progress: float) -> Row:
        method, actor = self._method, self._method.actor
        states = actor.standardise(batch.inputs[:: -(-len(batch.inputs) // _KL_ROWS)])
        before, weights = actor.forward(states), actor.network.flat()
        try:
            method.update(batch, episodes, progress)
        except StepFailed as failure:
            self._note(failure)
        if method.settings.start_clear:
            method.aims.clear(progress, untrained=self._timetable.lap_updates <= _UNTRAINED_UPDATES)
        if self.updates <= self._timetable.critics_only:
            actor.network.assign(weights)
        row: Row = {"skipped_steps": len(self.failures), "repeat": method.settings.repeat}
        row |= {"kl": before.mean_kl(actor.forward(states)), "entropy": float(before.entropy().mean())}
        names = ["reward", *(limit.signal for limit in self._task.limits)]
        actor.track(batch.inputs)
        # Each step is noisy, and overshoots a limit or falls short of it. A mean over several does neither.
        past = method.settings.averaging * progress**0.25
        latest = {name: values for name, values in module_state(actor).items() if name.startswith("network.")}
        self._average = {name: new + past * (self._average.get(name, new) - new) for name, new in latest.items()}
        return row | {
            f"{name}_critic_loss": float(loss) for name, loss in zip(names, method.critics.losses, strict=True)
        }

    def _note(self, failure: StepFailed) -> None:
        self.failures.append(self.updates)
        if all(self.updates - back in self.failures for back in range(_MAX_FAILURES_IN_A_ROW)):
            raise TailwiseError(f"{_MAX_FAILURES_IN_A_ROW} policy steps in a row failed: {failure}.") from failure
        warnings.warn(f"The policy step at {self.steps:,} steps was skipped: {failure}.", RuntimeWarning, 2)

    def _summary(self, episodes: Episodes) -> Row:
        if not len(episodes.rewards):
            return {}
        row: Row = {"episodes": len(episodes.rewards), "reward": float(episodes.rewards.mean())}
        for cost, limit in enumerate(self._task.limits):
            row[f"{limit.signal}_risk"] = limit.measure.upper_risk(episodes.discounted_costs[:, cost])
            row[f"{limit.signal}_rate"] = float(episodes.cost_sums[:, cost].sum() / episodes.lengths.sum())
        return row | {"value": self._task.objective.value(episodes.rewards), "length": float(episodes.lengths.mean())}

    def _watch_for_a_plateau(self) -> None:
        if "value" not in (latest := self.latest):
            return
        used = [latest[f"{limit.signal}_risk"] / limit.bound for limit in self._task.limits]
        used += [latest[f"{limit.signal}_rate"] / limit.rate for limit in self._task.limits if limit.rate]
        gain = self._task.objective.direction * latest["value"]
        self._history = np.vstack([self._history, [gain, max(used, default=0.0)]])
        # Actions that must work together take longer to find: a robot stands still for a while before it hops.
        patient = len(self._history) >= max((self._settings.patience or np.inf) * self._task.action_width, 4)
        if patient and not (self._timetable.racing or self._timetable.winding_down) and has_settled(self._history):
            self._timetable.wind_down(len(self._history) // 3)

    def _judge_start(self) -> None:
        """Compare this start with the best before it. Then begin the next one, or go back to the best."""
        state, objective = self._start_state(), self._task.objective
        samples = self._selection.play(self.snapshot(), self._settings.validation_episodes)
        # It will go on learning with its noise, so it must do well both with that and without.
        gain = objective.direction * objective.value(samples.rewards)
        if len(self._history):
            gain = min(gain, float(np.median(self._history[-5:, 0])))
        longer = self._starts[self._start].repeat > self._starts[self._leader.get("start", 0)].repeat
        margin = _RACE_MARGIN * float(np.ptp([gain, *self._history[:, 0]])) * longer
        if gain - margin > self._leader.get("gain", -np.inf):
            self._leader, self._leader_state = {"gain": gain, "start": self._start}, state
        if self._start + 1 >= self._usual_starts and clear_gain(self._leader_state["history"]):
            self._timetable.race_end = self.updates
        if self._timetable.racing:
            self._begin(self._start + 1)
            self.warm_up()
        else:
            self._end_race()

    def _end_race(self) -> None:
        self._begin(self._leader["start"], self._leader_state)
        self._leader, self._leader_state = {}, {}

    def _validate(self) -> None:
        """Discrete actions are tried both ways: the likeliest is often better, but a limit may need a mixture."""
        paused, policy = self._collector.state(), self.snapshot()
        variants = [policy, *[dataclasses.replace(policy, randomised=True)] * self._task.discrete]
        used = self._selection.validate(variants)
        if self.updates:
            self._method.adapt(used)
        self._collector.restore(paused)
