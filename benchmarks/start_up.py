"""Whole commands, warm, beside importing numba and pandas."""

import subprocess
import sys
import tempfile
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
)


def main() -> None:
    lines = {'python -c "import numba, pandas"': [sys.executable, "-c", "import numba, pandas"]}
    lines |= {f"tailwise {line}": [Path(sys.executable).with_name("tailwise"), *line.split()] for line in COMMANDS}
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / PRESS.name).write_bytes(PRESS.read_bytes())
        runs = [partial(subprocess.run, line, cwd=folder, check=True, capture_output=True) for line in lines.values()]
        times = best_times(*runs, seconds=20)
    rows = [[f"`{name}`", seconds, seconds / times[0]] for name, seconds in zip(lines, times, strict=True)]
    print(tabulate(rows, ["command", "seconds", "ratio"], "github", ".2f"))


if __name__ == "__main__":
    main()
