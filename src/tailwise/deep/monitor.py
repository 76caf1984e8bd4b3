"""Callbacks that show a training as it goes: on standard error, and in TensorBoard."""

import importlib
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tqdm import tqdm

from tailwise.deep.learner import Learner
from tailwise.deep.selection import Row
from tailwise.deep.settings import Settings
from tailwise.deep.task import Task
from tailwise.risk import Objective
from tailwise.storage import PathLike

_ROWS_PER_LINE = 5


def _summary(row: Row, task: Task) -> str:
    # A validation is judged by the upper ends of its intervals.
    column, label = ("risk_high", "risk at most") if "passed" in row else ("risk", "risk")
    risks = (f"{limit.signal} {row[f'{limit.signal}_{column}']:.3g}/{limit.bound:g}" for limit in task.limits)
    value = "" if task.objective == Objective() else f", {task.objective.words} {row.get('value', math.nan):.4g}"
    return f"reward {row['reward']:.4g}{value}" + (f", {label}/limit: {', '.join(risks)}" if task.limits else "")


@contextmanager
def monitor(task: Task, settings: Settings, label: str) -> Iterator[Callable[[Learner], None]]:
    """Yield a `watch` for `train`. It writes to standard error: a bar in a terminal, and otherwise a few lines."""
    began, rows, validations = time.process_time(), 0, 0
    total = settings.updates * settings.batch
    with tqdm(desc=label, total=total, unit="step", unit_scale=True, disable=None, leave=False) as bar:

        def say(learner: Learner, text: str) -> None:
            bar.write(f"{label}: {learner.steps:,} steps, {time.process_time() - began:.0f} CPU s: {text}", sys.stderr)

        def watch(learner: Learner) -> None:
            nonlocal rows, validations
            bar.update(learner.steps - bar.n)
            if len(learner.curve) > rows:
                bar.set_postfix_str(_summary(learner.curve[-1], task))
                if bar.disable and len(learner.curve) % _ROWS_PER_LINE == 0:
                    say(learner, _summary(learner.curve[-1], task))
            if len(learner.validations) > validations and (last := learner.validations[-1])["steps"] == learner.steps:
                say(learner, f"validation {'passed' if last['passed'] else 'failed'}, {_summary(last, task)}")
            if learner.finished:
                say(learner, "choosing a policy, and judging it on new episodes")
            rows, validations = len(learner.curve), len(learner.validations)

        yield watch


@contextmanager
def tensorboard(folder: PathLike) -> Iterator[Callable[[Learner], None]]:
    """Yield a `watch` for `train` that logs every update and validation. It needs the package tensorboard."""
    importlib.import_module("tensorboard")  # for a plain error where it is missing
    from torch.utils.tensorboard import SummaryWriter

    with ExitStack() as stack:
        writers: list[Any] = []

        def watch(learner: Learner) -> None:
            if not writers:
                # What an interrupted attempt logged after its last checkpoint is hidden.
                writers.append(stack.enter_context(SummaryWriter(str(folder), purge_step=learner.steps)))
            validated = [row for row in learner.validations if row["steps"] == learner.steps]
            for group, row in [("train", learner.latest), *(("validation", row) for row in validated[-1:])]:
                for name in row.keys() - {"steps"}:
                    writers[0].add_scalar(f"{group}/{name}", row[name], learner.steps)

        yield watch
