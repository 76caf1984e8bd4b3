"""The rule `redraw`: every figure and table of the study, from its records."""

import hashlib
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from tailwise.errors import TailwiseError
from tailwise.pipeline import store
from tailwise.pipeline.fingerprint import Survey
from tailwise.pipeline.jobs import plain
from tailwise.pipeline.policies.origin import ORIGIN
from tailwise.pipeline.study.settings import DeepStudy
from tailwise.pipeline.study.survey import Group

_KINDS = ("results", "figures")
_PICTURES, _ANIMATION = "figure5", "animation.gif"
_STAMP = store.STATE / "study.drawn"


def redraw(study: Group, settings: DeepStudy, root: Path, survey: Survey, unless_current: bool) -> None:
    """Then say which runs are missing or stale."""
    folders = {kind: root / kind / "study" for kind in _KINDS}

    def state() -> bytes:
        files = {str(file): store.file_digest(file) for kind in _KINDS for file in store.files_under(folders[kind])}
        runs = [(str(place.folder), place.exists and [place.origin, place.changes]) for place in study.places]
        code = survey.code_of(__name__)
        return hashlib.sha256(store.json_bytes([files, runs, plain(settings), code.modules, code.libraries])).digest()

    if not (unless_current and _STAMP.exists() and _STAMP.read_bytes() == state()):
        with tempfile.TemporaryDirectory() as scratch:
            spared = _draw(study, settings, Path(scratch))
            for kind in _KINDS:
                _replace(folders[kind], Path(scratch, kind), spared)
        store.write_bytes(_STAMP, state())
    print(_account(study, folders), file=sys.stderr)


def _draw(study: Group, settings: DeepStudy, out: Path) -> set[str]:
    """Returns the stems of the reports that could not be drawn for want of a library, and stay as they are."""
    from tailwise.pipeline.study import figures, outcomes, scenes, setups

    results, drawn = (out / kind for kind in _KINDS)
    store.write_bytes(results / "params.json", store.json_bytes(plain(settings)))
    outcomes.write_outcomes(study, results)
    setups.write_setups(study.part("methods"), results)
    figures.draw_figures(study, settings, drawn)
    scenery: dict[str, Callable[[], None]] = {_PICTURES: lambda: scenes.draw_tasks(settings, drawn / _PICTURES)}
    if (filmed := study.where(lambda run: settings.is_filmed(run.part, run.task, run.method, run.seed))).places:
        scenery[_ANIMATION] = lambda: scenes.animate(filmed, drawn / _ANIMATION)
    spared = set()
    for name, draw in scenery.items():
        try:
            draw()
        except ModuleNotFoundError as error:
            print(f"{name} is left as it was: it needs {error.name}, of the extra `deep`.", file=sys.stderr)
            spared.add(Path(name).stem)
        except TailwiseError as error:
            print(f"There is no {name}. {error}", file=sys.stderr)
    return spared


def _replace(folder: Path, made: Path, spared: set[str]) -> None:
    """Nothing is touched until all has been drawn. A report that is no longer made must not pass for current."""
    fresh = {folder / file.relative_to(made): file.read_bytes() for file in store.files_under(made)}
    # Records lie deeper than any report.
    for file in (*folder.glob("*"), *folder.glob("timing/*")):
        if file.is_file() and file not in fresh and file.stem not in spared:
            print(f"Moved {file}, which is no longer made, to {store.retire_file(file)}.", file=sys.stderr)
    for file, content in fresh.items():
        if not file.exists() or file.read_bytes() != content:
            store.write_bytes(file, content)


def _account(study: Group, folders: dict[str, Path]) -> str:
    lines = [f"Reports are in {folders['results']}/ and {folders['figures']}/."]
    for name, group in study.by(lambda run: run.name.rpartition("/")[0]).items():
        if group.missing:
            lines.append(f"Missing: {name}, {' '.join(f'seed-{run.seed}' for run in group.missing)}")
    lines += [f"Stale: {record.run.name}; changed since it was made: {record.changes}" for record in study.stale]
    planned = {place.folder for place in study.places}
    recorded = (origin.parent for origin in sorted(folders["results"].rglob(ORIGIN)))
    lines += [f"Not in the parameters, so in no report: {folder}" for folder in recorded if folder not in planned]
    warning = study.warning()
    ending = f"{warning} `snakemake study` trains them." if warning else f"All {len(study.places)} runs are current."
    return "\n".join([*lines, ending])
