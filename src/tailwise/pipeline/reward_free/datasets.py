"""How jobs hand datasets to one another: a folder holds one for each amount of data and seed."""

from collections.abc import Iterator
from pathlib import Path

from tailwise.tabular.dataset import Dataset


def dataset_path(folder: Path, budget: int | None, seed: int) -> Path:
    """`budget` is None where a stopping rule or a log decided the amount."""
    return folder / f"budget-{budget or 0}-seed-{seed}.npz"


def datasets_in(folder: Path) -> Iterator[tuple[int | None, int, Dataset]]:
    """Each budget, seed and dataset, in ascending order."""
    for budget, seed in sorted(tuple(map(int, path.stem.split("-")[1::2])) for path in folder.glob("budget-*.npz")):
        yield budget or None, seed, Dataset.load(dataset_path(folder, budget, seed))
