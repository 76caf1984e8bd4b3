"""What Snakemake and DVC add: whole commands in a new project, warm, as the least of three in CPU seconds."""

import os
import sys
import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path

from tabulate import tabulate
from timing import processor_seconds

PARAMS = "problems: {press: {problem: examples/press.csv, horizon: 12, taus: 0.05}}\n"
EMPTY_JOBS = """
import os

empty = pipeline.study("empty", None, default=False)
for number in range(int(os.environ.get("JOBS", 0))):
    empty.job("nothing", "empty", number=number, turn=os.environ["TURN"])

rule empty:
    input: pipeline.reports(empty)

rule nothing:
    output: "data/{study}/nothing/{job}/job.json"
    params: order=pipeline.order
    log: LOG
    shell: call("empty:run")
"""
EMPTY_MODULE = "from pathlib import Path\ndef run(out: Path, number: int, turn: str) -> None: ...\n"


def cpu_seconds(line: str) -> float:
    return processor_seconds([line], repeats=1, shell=True)


def least(line: str, prepare: Callable[[], object] = lambda: None) -> float:
    times = []
    for _ in range(3):
        prepare()
        times.append(cpu_seconds(line))
    return min(times)


def forget_a_job() -> None:
    next(Path("data/problems/tables").glob("*/job.json")).unlink()


def measure() -> dict[str, float]:
    cpu_seconds("tailwise init .")
    Path("params.yaml").write_text(PARAMS)
    Path("empty.py").write_text(EMPTY_MODULE)
    Path("workflow/studies").mkdir()
    Path("workflow/studies/empty.smk").write_text(EMPTY_JOBS)
    Path("bare.smk").write_text("rule all:\n    input: []\n")
    cpu_seconds("dvc repro")
    times = {
        "`snakemake` on an empty Snakefile": least("snakemake --snakefile bare.smk"),
        "`snakemake`, nothing to do": least("snakemake"),
        "`snakemake`, one small job": least("snakemake", forget_a_job),
        "`dvc repro`, nothing to do": least("dvc repro"),
        "`dvc repro`, one small job": least("dvc repro", forget_a_job),
    }
    turns = map(str, count())
    few, many = (least(f"JOBS={jobs} snakemake empty", lambda: os.environ.update(TURN=next(turns))) for jobs in (1, 11))
    return times | {
        "each further job that does nothing": (many - few) / 10,
        "`snakemake --dry-run` of 500 jobs": least("JOBS=500 snakemake empty --dry-run"),
    }


def main() -> None:
    os.environ |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "DVC_NO_ANALYTICS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        times = measure()
    print(tabulate(times.items(), ["command", "CPU seconds"], "github", ".2f"))


if __name__ == "__main__":
    main()
