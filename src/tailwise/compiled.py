"""How numba kernels are compiled and spread over cores."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, cast

import numba
import numpy as np

from tailwise.arrays import Floats

Function = TypeVar("Function", bound=Callable[..., object])

# Below this many multiply-adds, handing work to a thread costs more than it saves.
THREAD_WORK = 1_000_000


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and cache it on disk.

    numba checks a cached kernel against its own file only. So a kernel may use kernels and constants of its own
    file alone, or an edit elsewhere would leave stale code running; a test enforces this.
    """
    options = {"cache": True, "nogil": True, "fastmath": {"contract"}, "error_model": "numpy"}
    return cast(Function, numba.njit(**options)(function))


class Cores:
    """Runs a kernel over slices of independent rows. Results do not depend on the number of threads.

    Plain threads, unlike numba's `prange`, are safe across `fork` and do not spin while other jobs need the cores.
    `NUMBA_NUM_THREADS` sets how many there are.
    """

    def __enter__(self) -> "Cores":
        self._count: int = numba.config.NUMBA_NUM_THREADS
        self._pool = ThreadPoolExecutor(max(1, self._count - 1))
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def run(self, function: Callable[..., None], work: Floats, *arguments: object) -> None:
        """Call `function(first_row, end_row, *arguments)` on slices that share out `work`, a cost per row."""
        if self._count == 1 or work.sum() < THREAD_WORK:
            function(0, len(work), *arguments)
            return
        done = np.cumsum(work)
        cuts = np.searchsorted(done, np.linspace(0, done[-1], self._count + 1)[1:-1]).tolist()
        mine, *others = itertools.pairwise([0, *cuts, len(work)])
        pending = [self._pool.submit(function, *rows, *arguments) for rows in others]
        function(*mine, *arguments)
        for job in pending:
            job.result()
