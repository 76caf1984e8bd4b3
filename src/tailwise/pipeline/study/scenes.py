"""The pictures of the tasks, and the animation. Only these need the simulators, and only the animation torch."""

import tempfile
import warnings
from pathlib import Path

import numpy as np

from tailwise.errors import TailwiseError
from tailwise.pipeline.policies.runs import task_arguments
from tailwise.pipeline.policies.source import TaskSource
from tailwise.pipeline.policies.titles import method_title
from tailwise.pipeline.study.records import POLICY
from tailwise.pipeline.study.settings import DeepStudy
from tailwise.pipeline.study.survey import Group
from tailwise.plots.scenes import gallery, side_by_side
from tailwise.plots.style import save_both


def draw_tasks(settings: DeepStudy, stem: Path) -> None:
    """Each built-in task at the start of an episode."""
    pictures = {}
    for name, entry in settings.compared.items():
        if entry.is_built_in:
            simulator = TaskSource(**task_arguments(entry)["source"]).load().simulator(1)
            simulator.reset(np.arange(1), np.arange(1))
            pictures[name] = simulator.render(0)
    if pictures:
        save_both(gallery(pictures), stem)


def animate(filmed: Group, path: Path) -> None:
    """The runs' policies on one episode: the first of their evaluation, whatever happens in it."""
    if lacking := [
        place.run.name for place in filmed.places if not (place.exists and (place.folder / POLICY).exists())
    ]:
        raise TailwiseError(
            f"It needs the policy of {' and of '.join(lacking)}. Delete any record of that name, which was made "
            "without one, and run `snakemake study`."
        )
    from tailwise.deep.film import film
    from tailwise.deep.policy import DeepPolicy, UnsafePolicyWarning

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", UnsafePolicyWarning)  # its film is labelled
        films = {}
        for record in filmed.records:
            run, found = record.run, record.evaluation
            task = TaskSource(**run.evaluation.arguments["source"]).load()
            caption = (
                f"{method_title(run.method)}: {Group([record]).steps()}, {Group([record]).seeds()}\n"
                f"mean reward {found['reward']:.1f}, {'keeps' if found['feasible'] else 'breaks'} its limits"
            )
            films[caption] = Path(folder, f"{run.method}.gif")
            film(DeepPolicy.load(record.folder), task, films[caption], run.evaluation.arguments["seed"])
        side_by_side(films, task.shot.milliseconds, path)
