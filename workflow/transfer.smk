"""Our navigation tasks beside the real Safety-Gymnasium: the section `transfer` of params.yaml.

It needs that package's own Python (docs/navigation.md), so only its own target starts it.
"""

from pathlib import Path

from tailwise.pipeline.store import file_digest
from tailwise.pipeline.transfer.settings import Transfer
from tailwise.tasks.control import task_address


def shipped_policy(task):
    """The published file and its digest. To depend on the job that made it would train it anew in a fresh clone."""
    file = Path("results/policies", task, "policy.npz")
    return file.as_posix(), file_digest(file) if file.is_file() else None


def transfer_study():
    settings = pipeline.section("transfer", Transfer)
    study = pipeline.study("transfer", settings, default=False)
    if not settings:
        return study
    played = []
    for task in settings.tasks:
        for policy in settings.policies:
            sides = [
                study.job(
                    "transfer_play",
                    f"{task}-{policy}-{side}",
                    "tailwise.pipeline.transfer.play:run",
                    address=task_address(task),
                    real=side == "real",
                    shipped=shipped_policy(task) if policy == "trained" else None,
                    episodes=settings.episodes,
                    seed=settings.seed,
                )
                for side in ("ours", "real")
            ]
            played.append([task, policy, *sides])
    study.job("tables", "all", "tailwise.pipeline.transfer.report:tables", played=played, episodes=settings.episodes)
    return study


TRANSFER = transfer_study()


rule transfer:
    """Compare our navigation tasks with the real Safety-Gymnasium, under a scripted policy and the shipped one."""
    input:
        pipeline.reports(TRANSFER),


rule transfer_play:
    """Play one policy on one task, ours or the real one."""
    input: pipeline.inputs
    output: "data/{study}/transfer_play/{job}/job.json"
    params: order=pipeline.order
    log: LOG
    shell: RUN
