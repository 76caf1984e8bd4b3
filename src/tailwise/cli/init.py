"""`tailwise init`: start a Snakemake and DVC project."""

import shlex
import shutil
import subprocess
from pathlib import Path

import click

from tailwise.errors import TailwiseError
from tailwise.storage import atomic_path

_PACKAGE = Path(__file__).parents[1]


def project_files() -> dict[Path, Path]:
    """The source of each file of a new project, by its place there. pyproject.toml lists them for the wheel."""
    if (root := _PACKAGE / "project").is_dir():
        parts = [root]
    else:  # an editable install, which runs from the checkout
        import tomllib

        root = _PACKAGE.parents[1]
        build = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["tool"]["hatch"]["build"]
        parts = [root / name for name in build["targets"]["wheel"]["force-include"]]
    files = [file for part in parts for file in (sorted(part.rglob("*")) if part.is_dir() else [part])]
    return {file.relative_to(root): file for file in files if file.is_file()}


@click.command("init")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Make DIR a working Snakemake and DVC project. No existing file is replaced."""
    files = {folder / place: source for place, source in project_files().items()}
    present = [path for path in files if path.exists() or path.is_symlink()]
    if others := [path for path in present if not path.is_file() or path.read_bytes() != files[path].read_bytes()]:
        raise TailwiseError(
            f"{folder} already has its own {', '.join(str(path.relative_to(folder)) for path in others)}. "
            "Nothing was written; choose another folder, or move these away."
        )
    for path in files.keys() - present:
        with atomic_path(path, overwrite=False) as scratch:
            shutil.copyfile(files[path], scratch)
    _start_git(folder)
    click.echo(
        f"The project is ready. Describe your problem in params.yaml, then:\n\n    cd {shlex.quote(str(folder))}"
    )
    click.echo("    snakemake    # or: dvc repro")


def _start_git(folder: Path) -> None:
    """DVC works only inside a git repository."""
    if shutil.which("git") is None:
        click.echo("git is not installed. Snakemake works without it; for DVC, run `git init` there first.", err=True)
    elif subprocess.run(["git", "rev-parse"], cwd=folder, capture_output=True).returncode:
        subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
