"""`tailwise export`."""

from pathlib import Path

import click

from tailwise.cli import options
from tailwise.cli.deep_support import deep_extra


@click.command("export", short_help="Save a trained policy for use with NumPy alone.")
@click.argument("run", type=click.Path(path_type=Path))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@options.force_option
def command(run: Path, folder: Path, force: bool) -> None:
    """Copy the policy of RUN into FOLDER, with a module that acts with it where only NumPy is installed."""
    from tailwise.deep.policy import AGENT_FILE, POLICY_FILE, DeepPolicy

    with deep_extra():
        DeepPolicy.load(run).export(folder, force)
    click.echo(f"Wrote {POLICY_FILE} and {AGENT_FILE} in {folder}. The top of that module shows how to use them.")
