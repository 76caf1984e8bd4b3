"""Deep SRCPO, which takes an hour or more: the section `policies` of params.yaml. Only its own targets start it."""

from tailwise.pipeline.policies.settings import Policies
from tailwise.tasks.control import task_address

DEEP_JOBS = "tailwise.pipeline.policies"


def policies_study():
    tasks = {name: runs for name, runs in (pipeline.section("policies", Policies) or {}).items() if runs}
    study = pipeline.study("policies", tasks, default=False)
    evaluated = {}
    for name, runs in tasks.items():
        task = {"address": task_address(name), "imports": [task_address(name).partition(":")[0]]}
        training = {"preset": runs.preset, "changes": runs.settings, "limits": runs.limits, "resumable": True, **task}
        judging = {"episodes": runs.episodes, "seed": runs.evaluation_seed, **task}
        trained, evaluated[name] = [], []
        for seed in runs.seeds:
            label = f"{name}-seed-{seed}"
            run = study.job("srcpo_train", label, f"{DEEP_JOBS}.train:run", seed=seed, **training)
            trained.append(run)
            evaluated[name].append(study.job("srcpo_eval", label, f"{DEEP_JOBS}.evaluate:run", trained=run, **judging))
        study.job("srcpo_ship", name, f"{DEEP_JOBS}.ship:run", trained=trained, **task)
        study.job("plot", name, f"{DEEP_JOBS}.report:curves", task=name, trained=trained, evaluated=evaluated[name])
    if tasks:
        study.job("tables", "all", f"{DEEP_JOBS}.report:tables", evaluated=evaluated)
    return study


POLICIES = policies_study()


rule policies:
    """Train, evaluate and ship each entry of `policies`."""
    input:
        pipeline.reports(POLICIES),


rule list_policy_jobs:
    """List those jobs, for DVC."""
    localrule: True
    run:
        pipeline.list_jobs("data/policy_jobs", POLICIES)


rule srcpo_train:
    """Train one seed. An interrupted job carries on from its checkpoint."""
    input: pipeline.inputs
    output: "data/{study}/srcpo_train/{job}/job.json"
    params: order=pipeline.order
    log: LOG
    shell: RUN


rule srcpo_eval:
    """Evaluate one run's policy on fresh episodes."""
    input: pipeline.inputs
    output: "data/{study}/srcpo_eval/{job}/job.json"
    params: order=pipeline.order
    log: LOG
    shell: RUN


rule srcpo_ship:
    """Pick a task's best validated policy, and film it."""
    input: pipeline.inputs
    output: "data/{study}/srcpo_ship/{job}/job.json"
    params: order=pipeline.order
    log: LOG
    shell: RUN
