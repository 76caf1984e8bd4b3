"""How numba kernels are compiled and spread over cores."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching
from numba.core.runtime import rtsys

from tailwise.arrays import Floats

Function = TypeVar("Function", bound=Callable[..., object])

# Below this many multiply-adds, handing work to a thread costs more than it saves.
THREAD_WORK = 1_000_000


class _LabelledFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Cache files that say what they hold.

    numba numbers them without a lock. Jobs that compile at once, for other types, processors or versions of the
    source, can take the same number, and would then run each other's machine code.
    """

    def save(self, key: object, data: object) -> None:
        super().save(key, (key, self._source_stamp, data))

    def load(self, key: object) -> object:
        entry = super().load(key)
        return entry[2] if entry and entry[:2] == (key, self._source_stamp) else None


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _LabelledFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: object, context: object) -> Any:
        """numba would first import its whole compiler, which is a third of a short command. Its runtime is enough."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and cache it on disk.

    numba checks a cached kernel against its own file only. So a kernel may use kernels and constants of its own
    file alone, or an edit elsewhere would leave stale code running; a test enforces this.
    """
    compiled = numba.njit(function, nogil=True, fastmath={"contract"}, error_model="numpy", no_cfunc_wrapper=True)
    # Where no folder is writable, as in some containers, each process compiles for itself.
    with suppress(RuntimeError):
        compiled._cache = _Cache(function)
    return cast(Function, compiled)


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
