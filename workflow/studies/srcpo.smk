"""SRCPO beside its baselines, which takes many hours: the sections `study` and `tuning` of params.yaml."""

from tailwise.pipeline.workflow import one_message
from tailwise.studies.srcpo.cost import announce
from tailwise.studies.srcpo.settings import DeepStudy
from tailwise.studies.srcpo.tuning import Tuning

COMPARISON = pipeline.section("study", DeepStudy)
STUDY = trainings.study(
    "study", COMPARISON, COMPARISON.series() if COMPARISON else [], draw="tailwise.studies.srcpo.reports:draw"
)
TRIALS = pipeline.section("tuning", Tuning)
with one_message():
    TUNING = trainings.study(
        "tuning", TRIALS, TRIALS.series(COMPARISON) if TRIALS else [], draw="tailwise.studies.srcpo.tuning:draw"
    )


rule tuning:
    """Give every method the same number of trials, and write the best settings to results/tuning/chosen.json."""
    input:
        trainings.unrecorded(TUNING),
    localrule: True
    run:
        trainings.redraw(TUNING)


rule study:
    """Train the runs that are missing or stale, record each as it ends, and redraw."""
    input:
        trainings.unrecorded(STUDY, announce),
    localrule: True
    run:
        trainings.redraw(STUDY)
