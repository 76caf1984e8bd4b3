"""Whole commands beside importing numba and pandas: their first run, which compiles, and later ones."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from tabulate import tabulate
from timing import processor_seconds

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
        seconds = partial(processor_seconds, cwd=folder, env=os.environ | {"NUMBA_CACHE_DIR": folder})
        firsts, times = ([seconds(line, repeats) for line in lines.values()] for repeats in (1, 3))
    rows = [
        [f"`{name}`", first, later, later / times[0]] for name, first, later in zip(lines, firsts, times, strict=True)
    ]
    print(tabulate(rows, ["command", "first run, s", "later, s", "ratio"], "github", ".2f"))


if __name__ == "__main__":
    main()
