"""How numba kernels are compiled and spread over cores."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from filelock import FileLock
from numba.core import event

from tailwise.arrays import Floats

Function = TypeVar("Function", bound=Callable[..., object])

# Below this many multiply-adds, handing work to a thread costs more than it saves.
THREAD_WORK = 1_000_000


class _CacheLock(event.Listener):  # type: ignore[misc]
    """Lets one process at a time load or compile kernels.

    numba numbers its cache files without a lock. Jobs that compile at once, for other types, processors or versions of
    the source, can take the same number, and would then run each other's machine code. It reads and writes them only
    while it holds its own compiler lock, which it announces as an event.
    """

    def __init__(self, folder: str) -> None:
        self._lock = FileLock(Path(folder) / "kernels.lock", mode=0o666)

    def on_start(self, _: object) -> None:
        self._lock.acquire()

    def on_end(self, _: object) -> None:
        self._lock.release()


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and cache it on disk.

    numba checks a cached kernel against its own file only. So a kernel may use kernels and constants of its own
    file alone, or an edit elsewhere would leave stale code running; a test enforces this.
    """
    # This names the cache files. Those under the bare name may be in a layout that numba cannot read.
    function.__qualname__ += "_kernel"
    jit = partial(numba.njit, nogil=True, fastmath={"contract"}, error_model="numpy", no_cfunc_wrapper=True)
    try:
        return cast(Function, jit(cache=True)(function))
    except RuntimeError:
        # Where no folder is writable, as in some containers, each process compiles for itself.
        return cast(Function, jit(function))


# Processes that share the kernels' cache also share that of this file's functions.
if _folder := cast(Any, kernel(lambda: None)).stats.cache_path:
    event.register("numba:compiler_lock", _CacheLock(_folder))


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
