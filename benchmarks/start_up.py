"""Whole commands beside importing numba and pandas: their first run, which compiles, and later ones."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from tabulate import tabulate
from timing import best_times

PRESS = Path(__file__).parents[1] / "examples" / "press.csv"
COMMANDS = (
    "plan grid:1 --tau 0.05 --out policy --force",
    "plan press.csv --horizon 12 --tau 0.05",
    "explore grid:1 --transitions 100000 --out data --force",
    "plan data --reward grid:2 --tau 0.05",
    "evaluate policy grid:1",
    "constrain press.csv --horizon 12 --limit cost_damage cvar:0.75 3",
    "--help",
)


def main() -> None:
    lines = {'python -c "import numba, pandas"': [sys.executable, "-c", "import numba, pandas"]}
    lines |= {f"tailwise {line}": [Path(sys.executable).with_name("tailwise"), *line.split()] for line in COMMANDS}
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / PRESS.name).write_bytes(PRESS.read_bytes())
        empty_cache = os.environ | {"NUMBA_CACHE_DIR": folder}
        run = partial(subprocess.run, cwd=folder, env=empty_cache, check=True, capture_output=True)
        firsts = []
        for line in lines.values():
            began = time.perf_counter()
            run(line)
            firsts.append(time.perf_counter() - began)
        times = best_times(*(partial(run, line) for line in lines.values()))
    rows = [
        [f"`{name}`", first, later, later / times[0]] for name, first, later in zip(lines, firsts, times, strict=True)
    ]
    print(tabulate(rows, ["command", "first run, s", "later, s", "ratio"], "github", ".2f"))


if __name__ == "__main__":
    main()
