"""Progress bars that appear only on long work, and only in a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(label: str, total: float | None, unit: str = "step") -> Iterator[Callable[[float], object]]:
    """Yield a function that advances the bar by its argument."""
    if sys.stderr is None or not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(desc=label, total=total, unit=unit, unit_scale=True, delay=1.0, leave=False) as bar:
        yield bar.update
