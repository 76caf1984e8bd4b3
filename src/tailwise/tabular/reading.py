"""How the user settles doubts about their tables, and the report of what was not used.

A command may read one file several times, for its rewards and then for a cost. So a column counts as unused only once
the whole `reading` block has passed it over.
"""

import logging
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

_LOG = logging.getLogger("tailwise")


@dataclass(frozen=True)
class Reading:
    """What holds for every table that is read inside one `reading` block.

    Attributes:
        ignore: titles of columns to pass over.
        exact_names: whether names are taken as they are written, however alike.
        columns: for each source, whether each of its titles has been used.
        notes: what to tell the user at the end, each once.
    """

    ignore: tuple[str, ...] = ()
    exact_names: bool = False
    columns: dict[str, dict[str, bool]] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)


_CURRENT: ContextVar[Reading | None] = ContextVar("reading", default=None)


@contextmanager
def reading(ignore: str | Iterable[str] = (), exact_names: bool = False) -> Iterator[Reading]:
    """Apply these settings to every table read in the block. The outermost block logs what went unused."""
    outer = _CURRENT.get()
    base = settings()
    titles = (ignore,) if isinstance(ignore, str) else tuple(ignore)
    current = replace(base, ignore=base.ignore + titles, exact_names=base.exact_names or exact_names)
    token = _CURRENT.set(current)
    try:
        yield current
    finally:
        _CURRENT.reset(token)
    if outer is None:
        for source, columns in current.columns.items():
            if unused := [repr(title) for title, used in columns.items() if not used]:
                _LOG.warning("%s: columns not used: %s.", source, listed(unused, 20))
        for text in current.notes:
            _LOG.warning("%s", text)


def settings() -> Reading:
    """What holds in the enclosing `reading` block, if there is one."""
    return _CURRENT.get() or Reading()


def note(text: str) -> None:
    """Tell the user of rows that were not used, or were read in a way that they may not expect."""
    with reading() as current:
        current.notes[text] = None


def to_ignore(title: str) -> str:
    """The words that tell a user how to have a column passed over."""
    return f"pass --ignore {shlex.quote(title)} (ignore= in Python)"


def listed(items: Sequence[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    return ", ".join(map(str, items[:most])) + (f" and {len(items) - most:,} more" if len(items) > most else "")
