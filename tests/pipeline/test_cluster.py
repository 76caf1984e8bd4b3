"""The SLURM profile's resources and a remote executor, with a shell script in place of sbatch."""

import json
import re

import pytest

PARAMS = "problems: {press: {problem: examples/press.csv, horizon: 12, taus: 0.05}}\n"
STUDY = """
extra = pipeline.study("extra", None)
extra.job("heavy", "one", resumable=True, needs={"threads": 2, "gpu": 1})

rule heavy:
    output: "data/{study}/heavy/{job}/job.json"
    params: order=pipeline.order
    threads: pipeline.need("threads", 1)
    resources: gpu=pipeline.need("gpu", 0), runtime=pipeline.need("runtime", 7)
    log: LOG
    shell: call("heavy:run")

"""
HEAVY = """\
import os, signal
from pathlib import Path

def run(out: Path) -> None:
    if not (out / "checkpoint").exists():
        (out / "checkpoint").write_text(os.environ["NUMBA_NUM_THREADS"])
        os.kill(os.getpid(), signal.SIGTERM)
"""
# The parameters are spoilt while the jobs wait in the queue.
SUBMIT = """\
echo "$1 $2 $3 $4" >> submitted
echo 'problems: [' > params.yaml
sh "$5" >> node.log 2>&1 &
echo $!
"""


def test_jobs_run_on_nodes_as_they_were_submitted_and_a_cancelled_one_resumes(new_project):
    project = new_project(PARAMS)
    (project / "workflow/studies").mkdir()
    (project / "workflow/studies/extra.smk").write_text(STUDY)
    profile = project / "profiles/slurm/config.yaml"
    profile.write_text(re.sub(r"(?m)^slurm-.*", "", profile.read_text()) + "seconds-between-status-checks: 1\n")
    (project / "heavy.py").write_text(HEAVY)
    (project / "submit.sh").write_text(SUBMIT)
    submit = "sh submit.sh {rule} {threads} {resources.mem_mb} {resources.runtime}"
    options = ["--profile", "profiles/slurm", "--cores", "2", "--executor", "cluster-generic"]

    made = project.run("snakemake", *options, "--cluster-generic-submit-cmd", submit)
    assert made == ["evaluate", "heavy", "plan", "plot", "tables"]
    assert sorted((project / "submitted").read_text().splitlines()) == [
        *("evaluate 1 4000 60", "heavy 2 4000 7", "heavy 2 8000 7"),
        *("plan 2 8000 60", "plot 1 2000 10", "tables 1 2000 10"),
    ]
    assert [path.read_text() for path in project.folder.glob("data/extra/heavy/*/checkpoint")] == ["2"]
    metrics = json.loads((project / "results/problems/metrics.json").read_text())
    assert metrics["press"]["reward"]["tau_0_05"]["cvar"] == pytest.approx(17.30368, abs=1e-5)

    (project / "params.yaml").write_text(PARAMS)
    assert project.run() == []
    assert "Nothing to be done" in project.output
