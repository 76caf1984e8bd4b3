"""SRCPO beside its baselines, which takes many hours: the section `study` of params.yaml. See docs/study.md.

Its runs are kept as small records under results/study/, and its reports are drawn from those. The environment
variable RUNS chooses among the runs of `study`, `trainings` and `retrain`.
"""

from tailwise.pipeline.study.targets import RECORDED, Targets

STUDY = Targets(pipeline, TRAININGS, POLICY_RUNS)


localrules:
    study,
    record_run,
    redraw,
    retrain,


rule study:
    """Train the runs that have no current record, record each as it ends, and redraw."""
    input:
        STUDY.unrecorded,
    run:
        STUDY.redraw(unless_current=True)


rule redraw:
    """Redraw the study's figures and tables from its records. Nothing is trained."""
    run:
        STUDY.redraw()


rule retrain:
    """Train recorded runs again from nothing, and compare their bytes with the records."""
    input:
        STUDY.repeats,
    run:
        STUDY.compare()


rule trainings:
    """Train and evaluate runs of `study` and `policies`, and write nothing outside data/."""
    input:
        STUDY.untrained,


rule record_run:
    """Copy a finished run's small files to results/study/."""
    input:
        STUDY.evaluation,
    output:
        touch(f"{RECORDED}/{{name}}.stamp"),
    priority: 2
    message:
        "record {wildcards.name}"
    run:
        STUDY.record(wildcards.name)
