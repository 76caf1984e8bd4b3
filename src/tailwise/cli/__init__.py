"""The `tailwise` command. Each subcommand's module is imported only when it runs, to keep start-up short."""

import atexit
import gc
import importlib
import sys

import click

from tailwise.errors import TailwiseError

# Each is the attribute `command` of the module of that name in this package.
COMMANDS = ("plan", "explore", "collect", "evaluate", "constrain", "train", "judge", "compare", "export", "init")


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (TailwiseError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException(f"Out of memory. {error}") from error


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="tailwise")
def tailwise() -> None:
    """Reinforcement learning where the worst cases matter."""


def main() -> None:
    # Searching the libraries' objects for garbage, on import and again on exit, is a quarter of a short command.
    # Importing them makes about 250,000, so the first search comes after that.
    gc.set_threshold(300_000)
    atexit.register(gc.freeze)
    tailwise(sys.argv[1:], prog_name="tailwise")
