"""Refusing arguments out of range, and jobs that are too large before they allocate."""

import numbers
import sys
from pathlib import Path

from tailwise.errors import TailwiseError, TooLargeError

MAX_HORIZON = 1_000_000
_ALWAYS_FITS = 32 * 2**20
_OWN_GROUPS, _GROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def available_memory() -> int:
    """Bytes that this process may still allocate, under the caps of the machine, its control group and `ulimit`."""
    import psutil

    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        for resource, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            cap = process.rlimit(resource)[0]
            if cap != psutil.RLIM_INFINITY:
                room.append(cap - taken)
        room += [cap - used.rss for cap in _group_caps()]
    return max(0, min(room))


def _group_caps() -> list[int]:
    """The memory caps of this process's control group and those above it, which containers and SLURM set."""
    files = []
    for line in _read(_OWN_GROUPS).splitlines():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:
                files.append(_GROUP_ROOT / folder / "memory.max")
            elif "memory" in controllers.split(","):
                files.append(_GROUP_ROOT / "memory" / folder / "memory.limit_in_bytes")
    return [int(cap) for cap in map(_read, files) if cap.isdigit()]


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def require_memory(size: float, job: str, advice: str) -> None:
    """Refuse `job` unless `size` bytes are free. `advice` says what to change."""
    if size > _ALWAYS_FITS and size > (free := available_memory()):
        raise TooLargeError(
            f"{job} needs about {size / 1e9:,.2f} GB of memory, and {free / 1e9:,.2f} GB is free. {advice}"
        )


def check_horizon(horizon: int) -> None:
    """Refuse a horizon that is not a whole number of steps within the limit."""
    if not hasattr(horizon, "__index__") or not 1 <= horizon <= MAX_HORIZON:
        raise TailwiseError(f"The horizon must be a whole number from 1 to {MAX_HORIZON:,}, not {horizon!r}.")


def check_discount(discount: object) -> None:
    """Refuse a discount outside (0, 1]."""
    if not isinstance(discount, numbers.Real) or not 0 < float(discount) <= 1:
        raise TailwiseError(f"The discount must be in (0, 1], not {discount!r}.")


def check_tau(tau: object) -> float:
    """`tau` as a float, if it is a tail mass."""
    if not isinstance(tau, numbers.Real) or not 0 < float(tau) <= 1:
        raise TailwiseError(f"tau is the share of worst returns that count, and must be in (0, 1], not {tau!r}.")
    return float(tau)
