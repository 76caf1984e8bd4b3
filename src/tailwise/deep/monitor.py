"""Live progress of a training run: reward, and each risk against its limit."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from tailwise.deep.learner import Learner, Row
from tailwise.deep.settings import Settings
from tailwise.deep.task import Task

_ROWS_PER_LINE = 5


def _summary(row: Row, task: Task) -> str:
    # A validation is judged by the upper ends of its intervals.
    column, label = ("risk_high", "risk at most") if "passed" in row else ("risk", "risk")
    risks = (f"{limit.signal} {row[f'{limit.signal}_{column}']:.3g}/{limit.bound:g}" for limit in task.limits)
    return f"reward {row['reward']:.4g}, {label}/limit: {', '.join(risks)}"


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
            rows, validations = len(learner.curve), len(learner.validations)

        yield watch
