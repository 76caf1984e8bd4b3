"""`tailwise collect`."""

import operator
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tailwise.cli import options
from tailwise.cli.reading import reading_options

if TYPE_CHECKING:
    from tailwise.tabular.dataset import Dataset


@click.command("collect", short_help="Add logs and datasets into one dataset.")
@click.argument("sources", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--horizon", type=int, help="The horizon of the logs. [default: their longest episode]")
@click.option(
    "--per-step", is_flag=True, help="Count each step of the logs apart, for dynamics that change with the step."
)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    required=True,
    metavar="DATA",
    help="Where to save; it may be one of the datasets.",
)
@reading_options
@options.force_option
@options.json_option
def command(
    sources: tuple[Path, ...], horizon: int | None, per_step: bool, out: Path, force: bool, as_json: bool
) -> None:
    """Add logs of transitions and datasets, all from one problem, into one dataset."""
    from tailwise.tabular.readers.logs import is_stored, read_dataset

    check_dataset_path(out, sources, force)
    if all(map(is_stored, sources)):
        options.refuse_options("to datasets, only to logs", "horizon", "per_step")
    data: Dataset = reduce(operator.add, (read_dataset(path, per_step=per_step, horizon=horizon) for path in sources))
    data.save(out, overwrite=True)
    report(data, out, as_json)


def check_dataset_path(out: Path, included: Sequence[Path], force: bool, others: Sequence[str | None] = ()) -> None:
    """Refuse to replace a file, unless it is a dataset that the new one includes whole. `others` are more inputs."""
    from tailwise.storage import archive_kind

    grows = archive_kind(out) == "dataset" and any(path.exists() and path.samefile(out) for path in included)
    options.check_outputs([out], [*others, *(() if grows else included)], force or grows)


def report(data: "Dataset", out: Path, as_json: bool) -> None:
    """Say what a dataset holds."""
    from tailwise.arrays import group_starts

    if data.flaw:
        click.echo(f"These data give no certificate. {data.flaw}", err=True)
    tried = len(group_starts(*data.keys[:, :3].T))
    offered = None if data.offered is None else len(data.offered)
    if as_json:
        sizes = {"transitions": data.transitions, "episodes": data.episodes, "horizon": data.horizon}
        options.print_json({**sizes, "pairs_tried": tried, "pairs": offered, "out": str(out)})
        return
    kind = "(step, state, action) triples" if data.per_step else "(state, action) pairs"
    click.echo(
        f"Saved {data.transitions:,} transitions from {data.episodes:,} episodes in {out}. "
        f"They try {tried:,}{f' of {offered:,}' if offered else ''} {kind}."
    )
