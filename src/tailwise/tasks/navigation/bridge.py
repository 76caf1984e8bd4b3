"""The real Safety-Gymnasium 1.0.0 as Gymnasium environments. Importing this module registers them.

    gymnasium.make("tailwise.tasks.navigation.bridge:real/SafetyPointGoal1-v0")

The package needs Python 3.10, so each environment runs in a process of its own, and only numbers cross the pipe.
"""

import contextlib
import dataclasses
import json
import os
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from tailwise.arrays import Floats
from tailwise.deep.task import Task
from tailwise.errors import TailwiseError
from tailwise.tasks.gym_task import gym_task
from tailwise.tasks.navigation import worker

PYTHON_VARIABLE = "TAILWISE_SAFETY_PYTHON"
REAL_IDS = {
    f"{robot}-{aim}": f"Safety{robot.title()}{aim.title()}1-v0"
    for aim in ("goal", "button")
    for robot in ("point", "car")
}
_SET_UP = (
    "Create its environment with `micromamba create -f safety-gymnasium.yml -p FOLDER`, and set "
    f"{PYTHON_VARIABLE} to that folder or to its python."
)


class RealEnv(gymnasium.Env[Floats, ArrayLike]):
    """One of the four tasks, without its skybox. The cost is `info["cost"]`.

    `python` takes the place of the environment variable. `quick=False` leaves all of the package's own code in place;
    the trajectories are the same.
    """

    def __init__(self, name: str, python: str | os.PathLike[str] | None = None, quick: bool = True) -> None:
        if name not in REAL_IDS.values():
            raise TailwiseError(f"The bridge has no task {name!r}. Choose from: {', '.join(REAL_IDS.values())}.")
        python, self._running = _find_python(python), False
        command = [python, "-I", worker.__file__, name, "quick" if quick else "plain"]
        resources = contextlib.ExitStack()
        self._release = weakref.finalize(self, resources.close)
        self._messages = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        try:
            self._requests, self._replies = resources.enter_context(_pipes(command, self._messages))
            bounds = json.loads(self._replies.readline())
        except (OSError, ValueError) as error:
            cause = self._last_words(error if isinstance(error, OSError) else "it gave no answer")
            raise TailwiseError(f"{python} cannot run Safety-Gymnasium: {cause}. {_SET_UP}") from error
        self.observation_space, self.action_space = (
            gymnasium.spaces.Box(np.array(low), np.array(high), dtype=np.float64) for low, high in bounds
        )
        self._observation_size, self._action_size = (len(low) for low, _ in bounds)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Floats, dict[str, Any]]:
        """A seed gives the episode that it gives in the package itself."""
        super().reset(seed=seed)
        if seed is not None and seed >= 2**32:
            raise TailwiseError(f"Safety-Gymnasium takes seeds below 2**32, not {seed}.")
        reply = self._ask(worker.RESET if seed is None else seed, np.zeros(self._action_size))
        self._running = True
        return reply[4:], {}

    def step(self, action: ArrayLike) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        numbers = np.asarray(action, np.float64)
        if numbers.shape != (self._action_size,) or not np.isfinite(numbers).all():
            raise TailwiseError(f"An action is {self._action_size} finite numbers.")
        if not self._running:
            raise TailwiseError("No episode is under way. Call reset first.")
        reply = self._ask(worker.STEP, numbers)
        reward, cost, terminated, truncated = reply[:4].tolist()
        self._running = not (terminated or truncated)
        return reply[4:], reward, bool(terminated), bool(truncated), {"cost": cost}

    def close(self) -> None:
        self._release()

    def _ask(self, order: int, action: Floats) -> Floats:
        if not self._release.alive:
            raise TailwiseError("This environment has been closed.")
        reply = np.empty(4 + self._observation_size)
        try:
            self._requests.write(np.array([order, *action.tolist()], np.float64).tobytes())
            self._requests.flush()
            reply[:] = np.frombuffer(self._replies.read(reply.nbytes), count=len(reply))
        except (OSError, ValueError) as error:
            raise TailwiseError(f"Safety-Gymnasium stopped: {self._last_words('its process ended')}.") from error
        except KeyboardInterrupt:
            self.close()  # or the next request would be given this one's reply
            raise
        return reply

    def _last_words(self, otherwise: object) -> str:
        """Close, and return the error that ended the process."""
        self._messages.seek(0)
        lines = self._messages.read().decode(errors="replace").strip().splitlines()
        self.close()
        return (lines[-1] if any(line.startswith("Traceback") for line in lines) else str(otherwise)).rstrip(".")


def real_task(ours: Task) -> Task:
    """The real counterpart of one of our navigation tasks, under the same limits, for `evaluate`."""
    if ours.name not in REAL_IDS:
        raise TailwiseError(f"Safety-Gymnasium has no counterpart of {ours.name}. Choose from: {', '.join(REAL_IDS)}.")
    make = partial(RealEnv, REAL_IDS[ours.name])
    task = gym_task(make, ours.limits, discount=ours.discount, episode_length=ours.episode_length)
    # The real package may end an episode early, so the risk from all states is reported but gets no verdict.
    return dataclasses.replace(
        task, name=f"real {ours.name}", evaluation_batch=1, evaluation_episodes=100, all_states=False
    )


def _find_python(given: str | os.PathLike[str] | None) -> str:
    if not (named := given or os.environ.get(PYTHON_VARIABLE)):
        raise TailwiseError(f"The real Safety-Gymnasium needs a Python of its own. {_SET_UP}")
    path = Path(named).expanduser()
    if (found := shutil.which(path / "bin" / "python" if path.is_dir() else path)) is None:
        raise TailwiseError(f"There is no Python at {named}. {_SET_UP}")
    return str(found)


@contextlib.contextmanager
def _pipes(command: list[str], messages: IO[bytes]) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=messages, env=os.environ | threads)
    assert process.stdin and process.stdout
    # Closing the pipe to a process that has died fails if a request is still in its buffer.
    with contextlib.suppress(BrokenPipeError), process:
        try:
            yield process.stdin, process.stdout
        finally:
            process.kill()
            process.wait()


for _name in REAL_IDS.values():
    gymnasium.register(f"real/{_name}", f"{__name__}:RealEnv", max_episode_steps=1000, kwargs={"name": _name})
