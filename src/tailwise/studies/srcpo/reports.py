"""Every figure and table of the study, from its records. Only the pictures of the tasks need the simulators."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from tailwise.errors import TailwiseError
from tailwise.pipeline.publish import Publication
from tailwise.plots.scenes import gallery, side_by_side
from tailwise.plots.style import save_both
from tailwise.studies.srcpo.figures import draw_figures
from tailwise.studies.srcpo.outcomes import write_outcomes
from tailwise.studies.srcpo.settings import DeepStudy
from tailwise.studies.srcpo.setups import write_setups
from tailwise.studies.trainings.group import Group, listed
from tailwise.studies.trainings.policies import draw_or_keep, film_of
from tailwise.studies.trainings.records import POLICY, Record
from tailwise.studies.trainings.runs import method_title


def draw(out: Path, study: Group, settings: DeepStudy, now: Publication) -> None:
    write_outcomes(study, out / "results")
    write_setups(study.part("methods"), out / "results")
    draw_figures(study, settings, out / "figures")
    draw_or_keep(partial(_draw_tasks, settings), out / "figures" / "figure5", now.folders[1])
    if filmed := [place for place in study.places if place.run.seed in place.run.series.with_policy]:
        draw_or_keep(partial(_animate, filmed), out / "figures" / "animation.gif", now.folders[1])


def _draw_tasks(settings: DeepStudy, stem: Path) -> None:
    """Each built-in task at the start of an episode."""
    pictures = {}
    for name, entry in settings.compared.items():
        if not entry.source().is_code:
            simulator = entry.source().load().simulator(1)
            simulator.reset(np.arange(1), np.arange(1))
            pictures[name] = simulator.render(0)
    if pictures:
        save_both(gallery(pictures), stem)


def _animate(filmed: list[Record], path: Path) -> None:
    if lacking := [place.run.name for place in filmed if not (place.exists and (place.folder / POLICY).exists())]:
        raise TailwiseError(
            f"It needs the policies of {listed(lacking)}. Delete any such record, which was made without one, and run "
            "`snakemake study`."
        )
    with tempfile.TemporaryDirectory() as folder:
        films = {}
        for record in filmed:
            found, alone = record.evaluation, Group([record])
            caption = (
                f"{method_title(record.run.method)}: {alone.steps()}, {alone.seeds()}\n"
                f"mean reward {found['reward']:.1f}, {'keeps' if found['feasible'] else 'breaks'} its limits"
            )
            films[caption] = Path(folder, f"{record.run.method}.gif")
            milliseconds = film_of(record, films[caption])
        side_by_side(films, milliseconds, path)
