"""Deep runs, and the section `policies` of params.yaml. They take minutes or hours, so only their own targets start them.

Each finished run is kept as a small record under results/, from which the reports are drawn. The environment variable
RUNS chooses among the runs; see docs/study.md.
"""

from tailwise.studies.trainings.runs import Series
from tailwise.studies.trainings.settings import Policies
from tailwise.studies.trainings.targets import RECORDED, Trainings

trainings = Trainings(pipeline)
ENTRIES = pipeline.section("policies", Policies) or {}
POLICIES = trainings.study(
    "policies",
    ENTRIES,
    [Series("policies", name, entry.method, entry, with_policy=entry.seeds) for name, entry in ENTRIES.items()],
    draw="tailwise.studies.trainings.policies:draw",
)


rule policies:
    """Train the runs of `policies` that are missing or stale, and publish each entry's best policy."""
    input:
        trainings.unrecorded(POLICIES),
    localrule: True
    run:
        trainings.redraw(POLICIES)


rule srcpo_train:
    """Train one seed of any method. An interrupted job carries on from its checkpoint."""
    input:
        environment=files("source"),
    output:
        policy="data/{study}/srcpo_train/{job}/policy.npz",
        record="data/{study}/srcpo_train/{job}/job.json",
    params: order=pipeline.order
    threads: pipeline.need("threads", 1)
    resources:
        runtime=pipeline.need("runtime", 240),
        mem_mb=pipeline.need("mem_mb", 4000),
        gpu=pipeline.need("gpu", 0),
    log: LOG
    shell: call("tailwise.studies.trainings.jobs:train")


rule srcpo_eval:
    """Evaluate one run's policy on fresh episodes."""
    input:
        policy=made(rules.srcpo_train.output.policy),
        environment=files("source"),
    output:
        evaluation="data/{study}/srcpo_eval/{job}/evaluation.json",
        episodes="data/{study}/srcpo_eval/{job}/episodes.csv",
        record="data/{study}/srcpo_eval/{job}/job.json",
    params: order=pipeline.order
    priority: 1  # before the next training, so that each run is recorded as it ends
    log: LOG
    shell: call("tailwise.studies.trainings.jobs:evaluate")


rule record_run:
    """Copy a finished run's small files to results/."""
    input:
        trainings.evaluation,
    output:
        touch(f"{RECORDED}/{{name}}.stamp"),
    localrule: True
    priority: 2
    message:
        "record {wildcards.name}"
    run:
        trainings.record(wildcards.name)


rule redraw:
    """Redraw figures and tables from the records, and list the runs that are not current. Nothing is trained."""
    localrule: True
    run:
        trainings.redraw()


rule verify:
    """Find out whether a change to tailwise's code has changed what the recorded runs would give."""
    input:
        trainings.miniatures,
    localrule: True
    run:
        trainings.verify()


rule miniature:
    """Train and evaluate one method on one task for a few seconds, with a record's code and with today's."""
    input:
        environment=files("run"),
    output:
        differences="data/{study}/miniature/{job}/differences.json",
        record="data/{study}/miniature/{job}/job.json",
    params: order=pipeline.order
    log: LOG
    shell: call("tailwise.studies.trainings.jobs:miniature")


rule retrain:
    """Train recorded runs again from nothing, and compare their bytes with the records."""
    input:
        trainings.repeats,
    localrule: True
    run:
        trainings.compare()


rule trainings:
    """Train and evaluate the runs of every study, and write nothing outside data/."""
    input:
        trainings.untrained,


rule link_trainings:
    """Put the finished runs, with their checkpoints, where DVC records them."""
    localrule: True
    run:
        trainings.link_for_dvc()
