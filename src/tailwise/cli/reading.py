"""The options of every command that reads a table."""

import functools
from collections.abc import Callable
from typing import Any

import click

from tailwise.tabular.reading import reading


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--ignore` and `--exact-names`. They reach every reader that the command calls, so it takes neither."""

    @click.option("--ignore", multiple=True, metavar="COLUMN", help="Pass over this column of any table; repeatable.")
    @click.option("--exact-names", is_flag=True, help="Take names as they are written, even if they look misspelt.")
    @functools.wraps(command)
    def with_options(*args: Any, ignore: tuple[str, ...], exact_names: bool, **kwargs: Any) -> None:
        with reading(ignore, exact_names):
            command(*args, **kwargs)

    return with_options
