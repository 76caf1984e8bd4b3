"""`tailwise init`: start a Snakemake and DVC project, or bring one up to date."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import click

from tailwise.errors import TailwiseError
from tailwise.storage import atomic_path

_PACKAGE = Path(__file__).parents[1]
_PARAMS, _IGNORED = Path("params.yaml"), Path(".gitignore")
_OF_THE_PAPERS = re.compile(
    r"workflow/studies/|workflow/report/(?!page|problems|constraints|policies)|training/study/|benchmarks/"
    r"|examples/(paper|short)|safety-gymnasium"
)
# An upgrade leaves these alone where they exist: they hold the user's settings and tables.
_USERS_OWN = re.compile(r"\.dvc/|\.dvcignore|examples/|profiles/|workflow/report/.*yaml|params\.yaml")


def project_files(papers: bool) -> dict[Path, bytes]:
    """The files of a new project. pyproject.toml lists them for the wheel."""
    if (root := _PACKAGE / "project").is_dir():
        parts = [root]
    else:  # an editable install, which runs from the checkout
        import tomllib

        root = _PACKAGE.parents[1]
        build = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["tool"]["hatch"]["build"]
        parts = [root / name for name in build["targets"]["wheel"]["force-include"]]
    sources = [file for part in parts for file in (sorted(part.rglob("*")) if part.is_dir() else [part])]
    files = {file.relative_to(root): file.read_bytes() for file in sources if file.is_file()}
    if papers:
        return files
    files[_PARAMS] = _sections(files[_PARAMS])[b"problems"]
    files[Path("dvc.yaml")] = re.sub(rb"reward_free, |.*/reward_free/.*\n", b"", files[Path("dvc.yaml")])
    return {place: content for place, content in files.items() if not _OF_THE_PAPERS.match(place.as_posix())}


@click.command("init")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--papers", is_flag=True, help="Add the two papers' experiments, to a new project or an existing one.")
@click.option("--upgrade", is_flag=True, help="Renew a project's rule files. Its parameters and data stay as they are.")
def command(folder: Path, papers: bool, upgrade: bool) -> None:
    """Make DIR a working Snakemake and DVC project. No file of yours is lost."""
    is_project = (folder / "workflow/problems.smk").is_file() and (folder / _PARAMS).is_file()
    if upgrade and not is_project:
        raise TailwiseError(f"{folder} is not a tailwise project. To make it one, leave out --upgrade.")
    if is_project and (upgrade or papers):
        _upgrade(folder, add_papers=papers)
        return
    files = {folder / place: content for place, content in project_files(papers).items()}
    if others := [str(path.relative_to(folder)) for path, content in files.items() if _differs(path, content)]:
        advice = "pass --upgrade to renew them" if is_project else "choose another folder, or move these away"
        raise TailwiseError(f"{folder} already has its own {', '.join(others)}. Nothing was written; {advice}.")
    for path, content in files.items():
        _write(path, content)
    _start_git(folder)
    click.echo("The project is ready. Describe your problem in params.yaml, then:\n")
    click.echo(f"    cd {shlex.quote(str(folder))}\n    snakemake    # or: dvc repro")


def _upgrade(folder: Path, add_papers: bool) -> None:
    """Whatever is replaced or has no place any more goes to data/retired/, since the user may have edited it."""
    from tailwise.pipeline.store import retire_file

    files = project_files(add_papers or any(folder.glob("workflow/**/reward_free.smk")))
    additions = {_IGNORED: b"", _PARAMS: b""}
    own = {place: (folder / place).read_bytes() if (folder / place).exists() else b"" for place in additions}
    lines = files.pop(_IGNORED).splitlines(keepends=True)
    additions[_IGNORED] = b"".join(line for line in lines if line.strip() not in own[_IGNORED].splitlines())
    for name, section in _sections(files[_PARAMS]).items() if add_papers else ():
        if name != b"problems" and not re.search(rb"(?im)^(\xef\xbb\xbf)?%s\s*:" % name, own[_PARAMS]):
            additions[_PARAMS] += b"\n" + section
    files = {at: content for at, content in files.items() if not (_USERS_OWN.match(str(at)) and (folder / at).exists())}
    # DVC must let go of the jobs' own folders, which it would check out by force.
    obsolete = [*folder.glob("workflow/*.smk"), *folder.glob("data/trainings.dvc"), *folder.glob("data/policies.dvc")]
    for place in sorted({*files, *(path.relative_to(folder) for path in obsolete)}):
        if place not in files or _differs(folder / place, files[place]):
            click.echo(f"Moved {place} to {retire_file(place, folder)}.")
    files |= {place: own[place].rstrip(b"\n") + b"\n" + added for place, added in additions.items() if added}
    for place, content in files.items():
        _write(folder / place, content)
    click.echo('The project is up to date. To port a rule file of your own, see "Adding a study" in docs/pipeline.md.')


def _sections(params: bytes) -> dict[bytes, bytes]:
    """Our params.yaml by section, each with the comments above it."""
    return {found[1]: found[0].lstrip() for found in re.finditer(rb"(?:#.*\n|\n)*(\w+):.*\n(?: .*\n)*", params)}


def _differs(path: Path, content: bytes) -> bool:
    return (path.exists() or path.is_symlink()) and not (path.is_file() and path.read_bytes() == content)


def _write(path: Path, content: bytes) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)


def _start_git(folder: Path) -> None:
    """DVC works only inside a git repository."""
    if shutil.which("git") is None:
        click.echo("git is not installed. Snakemake works without it; for DVC, run `git init` there first.", err=True)
    elif subprocess.run(["git", "rev-parse"], cwd=folder, capture_output=True).returncode:
        subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
