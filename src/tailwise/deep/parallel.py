"""A simulator whose rows are shared among processes. An episode depends only on its seed and its actions, so the
results are the same, to the byte, on any number of cores.
"""

import multiprocessing
import signal
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.deep.task import Image, Simulator, Step, Task
from tailwise.errors import TailwiseError

WORKER = "tailwise simulator"


@contextmanager
def simulator_on(cores: int, task: Task, count: int) -> Iterator[Simulator]:
    """`task.simulator(count)`, stepped by this process and `cores` − 1 others, which end with the block."""
    if not hasattr(cores, "__index__") or cores < 1:
        raise TailwiseError(f"The number of cores must be a whole number, at least 1, not {cores!r}.")
    if (cores := min(cores, count)) == 1:
        yield task.simulator(count)
        return
    # Only a forked process has the user's classes, closures and registered ids.
    if "fork" not in multiprocessing.get_all_start_methods():
        raise TailwiseError("Training on several cores needs fork, which this system lacks. Use an AsyncVectorEnv.")
    context, edges = multiprocessing.get_context("fork"), np.arange(cores + 1) * count // cores
    pipes, workers = list[Connection](), []
    try:
        for rows in np.diff(edges)[1:].tolist():
            ours, theirs = context.Pipe()
            pipes.append(ours)
            workers.append(context.Process(target=_serve, name=WORKER, args=(task, rows, theirs, pipes)))
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of idle threads at a fork
                workers[-1].start()
            theirs.close()
        yield _Shared(task.simulator(int(edges[1])), pipes, edges)
    finally:
        for pipe in pipes:
            pipe.close()
        for worker in filter(lambda each: each.pid, workers):
            worker.join(5)
            worker.kill()


def _serve(task: Task, count: int, pipe: Connection, inherited: Sequence[Connection]) -> None:
    """Answer calls until the pipe closes, which it also does if the trainer is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for other in inherited:
        other.close()
    simulator = None
    with suppress(EOFError, ConnectionError):
        while True:
            method, arguments = pipe.recv()
            try:
                simulator = simulator or task.simulator(count)
                answer = getattr(simulator, method)(*arguments)
            except Exception as error:
                answer = TailwiseError(
                    str(error) if isinstance(error, TailwiseError) else f"A worker failed: {error!r}"
                )
            pipe.send(answer)


class _Shared:
    """Part 0, the first rows, is simulated here while the workers simulate theirs."""

    def __init__(self, own: Simulator, pipes: Sequence[Connection], edges: Ints) -> None:
        self._own, self._pipes, self._edges = own, pipes, edges

    def reset(self, rows: Ints, seeds: Ints) -> Floats:
        parts = np.searchsorted(self._edges, rows, side="right") - 1
        calls = {part: (rows[parts == part] - self._edges[part], seeds[parts == part]) for part in np.unique(parts)}
        observations: Floats = np.concatenate(self._call("reset", calls))
        return observations[np.argsort(np.argsort(parts, kind="stable"))]

    def step(self, actions: Floats) -> Step:
        steps = self._call("step", {part: (rows,) for part, rows in enumerate(np.split(actions, self._edges[1:-1]))})
        return Step._make(None if column[0] is None else np.concatenate(column) for column in zip(*steps, strict=True))

    def render(self, row: int) -> Image:
        raise TailwiseError("A simulator on several cores draws no pictures.")

    def _call(self, method: str, calls: dict[int, Any]) -> list[Any]:
        try:
            for part in calls.keys() - {0}:
                self._pipes[part - 1].send((method, calls[part]))
            answers = [
                self._pipes[part - 1].recv() if part else getattr(self._own, method)(*calls[0]) for part in calls
            ]
        except (EOFError, ConnectionError) as error:
            raise TailwiseError("A worker process died. Run the same command again to carry on.") from error
        for answer in answers:
            if isinstance(answer, TailwiseError):
                raise answer
        return answers
