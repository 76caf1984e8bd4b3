"""Deep policies, which take an hour or more: the section `policies` of params.yaml. Only its own target starts it."""

from tailwise.pipeline.policies.runs import declare_policies, stale_policies
from tailwise.pipeline.policies.settings import Policies

# Every deep run is made here, whichever study asks for it.
TRAININGS = pipeline.study("trainings", None, default=False)
POLICIES = pipeline.study(
    "policies",
    pipeline.section("policies", Policies) or {},
    default=False,
    is_stale=lambda: bool(stale_policies(pipeline.root, POLICY_RUNS)),
)
POLICY_RUNS = declare_policies(POLICIES, TRAININGS, POLICIES.settings)


rule policies:
    """Train, evaluate and ship each entry of `policies`."""
    input:
        pipeline.reports(POLICIES),


rule srcpo_train:
    """Train one seed of any method. An interrupted job carries on from its checkpoint."""
    input: pipeline.inputs
    output: "data/{study}/srcpo_train/{job}/job.json"
    params: order=pipeline.order
    threads: pipeline.need("threads", 1)
    resources:
        runtime=pipeline.need("runtime", 240),
        mem_mb=pipeline.need("mem_mb", 4000),
        gpu=pipeline.need("gpu", 0),
    log: LOG
    shell: RUN


rule srcpo_eval:
    """Evaluate one run's policy on fresh episodes."""
    input: pipeline.inputs
    output: "data/{study}/srcpo_eval/{job}/job.json"
    params: order=pipeline.order
    priority: 1  # before the next training, so that each run is recorded as it ends
    log: LOG
    shell: RUN


rule srcpo_ship:
    """Pick an entry's best validated policy, and film it."""
    input: pipeline.inputs
    output: "data/{study}/srcpo_ship/{job}/job.json"
    params: order=pipeline.order
    log: LOG
    shell: RUN
