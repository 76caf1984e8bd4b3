"""SRCPO beside its baselines, which takes many hours: the section `study` of params.yaml. See docs/study.md."""

from tailwise.studies.srcpo.cost import announce
from tailwise.studies.srcpo.settings import DeepStudy

COMPARISON = pipeline.section("study", DeepStudy)
STUDY = trainings.study(
    "study", COMPARISON, COMPARISON.series() if COMPARISON else [], draw="tailwise.studies.srcpo.reports:draw"
)


rule study:
    """Train the runs that are missing or stale, record each as it ends, and redraw."""
    input:
        trainings.unrecorded(STUDY, announce),
    localrule: True
    run:
        trainings.redraw(STUDY)
