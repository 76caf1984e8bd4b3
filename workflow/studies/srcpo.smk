"""SRCPO beside its baselines, which takes many hours: the sections `study` and `tuning` of params.yaml."""

from tailwise.pipeline.workflow import one_message
from tailwise.studies.srcpo import choices, cost, tuning
from tailwise.studies.srcpo.settings import DeepStudy

COMPARISON = pipeline.section("study", DeepStudy)
TRIALS = pipeline.section("tuning", tuning.Tuning)
with one_message():
    TUNING = trainings.study(
        "tuning", TRIALS, TRIALS.series(COMPARISON) if TRIALS else [], draw="tailwise.studies.srcpo.choices:draw"
    )
    TUNED = choices.published(pipeline.root, TRIALS, COMPARISON)
STUDY = trainings.study(
    "study",
    COMPARISON,
    COMPARISON.series(TUNED) if COMPARISON else [],
    draw="tailwise.studies.srcpo.reports:draw",
    check=lambda runs: choices.check(runs, TUNED, TRIALS, trainings.group(TUNING)),
)


rule tuning:
    """Give every method the same number of trials, and write the best settings to results/tuning/chosen.json."""
    input:
        trainings.unrecorded(TUNING, tuning.check_trials),
    localrule: True
    run:
        trainings.redraw(TUNING)


rule study:
    """Train the runs that are missing or stale, record each as it ends, and redraw."""
    input:
        trainings.unrecorded(STUDY, cost.announce),
    localrule: True
    run:
        trainings.redraw(STUDY)
