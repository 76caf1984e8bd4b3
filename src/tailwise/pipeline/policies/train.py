"""The rule `srcpo_train`."""

import pkgutil
from pathlib import Path
from typing import Any

from tailwise.deep.monitor import monitor
from tailwise.deep.settings import settings_for
from tailwise.deep.training import train


def run(
    out: Path, address: str, preset: str, changes: dict[str, Any], limits: dict[str, tuple[str, float]], seed: int
) -> None:
    task = pkgutil.resolve_name(address).with_limits((name, *limit) for name, limit in limits.items())
    settings = settings_for(task, preset, **changes)
    with monitor(task, settings, f"{task.name}, seed {seed}") as watch:
        train(task, out, settings, seed, watch=watch)
