"""Our navigation tasks beside the real Safety-Gymnasium: the section `transfer` of params.yaml.

It needs that package's own Python (docs/navigation.md), so only its own target starts it.
"""

from tailwise.pipeline.fingerprint import content_digest
from tailwise.studies.transfer import Transfer
from tailwise.tasks.control import task_address


def transfer_study():
    settings = pipeline.section("transfer", Transfer)
    study = pipeline.study("transfer", settings, default=False)
    if not settings:
        return study
    played = []
    for task in settings.tasks:
        # To depend on the job that made the policy would train it anew in a fresh clone.
        file = Path("results/policies", task, "policy.npz")
        for policy in settings.policies:
            given = {"task": task, "episodes": settings.episodes, "seed": settings.seed}
            given["shipped"] = (file.as_posix(), content_digest(file)) if policy == "trained" else None
            given["imports"] = [task_address(task).partition(":")[0]]
            sides = (
                study.job("transfer_play", f"{task}-{policy}-{side}", real=side == "real", **given)
                for side in ("ours", "real")
            )
            played.append([task, policy, *sides])
    study.job("transfer_table", "all", played=played, episodes=settings.episodes)
    return study


rule transfer:
    """Compare our navigation tasks with the real Safety-Gymnasium, under a scripted policy and the shipped one."""
    input:
        pipeline.reports(transfer_study()),


rule transfer_play:
    """Play one policy on one task, ours or the real one."""
    output:
        episodes="data/{study}/transfer_play/{job}/episodes.json",
        record="data/{study}/transfer_play/{job}/job.json",
    params: order=pipeline.order
    log: LOG
    shell: call("tailwise.studies.transfer:play")


rule transfer_table:
    """Set the two side by side."""
    input:
        episodes=made(rules.transfer_play.output.episodes),
    output:
        table="data/{study}/transfer_table/{job}/results/comparison.csv",
        metrics="data/{study}/transfer_table/{job}/results/metrics.json",
        record="data/{study}/transfer_table/{job}/job.json",
    params: order=pipeline.order
    log: LOG
    shell: call("tailwise.studies.transfer:tables")
