"""How many threads this process can keep busy."""

import os
from pathlib import Path


def default_threads(root: Path = Path("/")) -> int:
    """The physical cores that we may run on, within any container's quota.

    One thread too many is far worse than one too few, since every barrier waits for it.
    """
    return max(1, min([_physical_cores(root), *_quotas(root)]))


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _physical_cores(root: Path) -> int:
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    folder = root / "sys/devices/system/cpu"
    return len(
        {
            _read(folder / f"cpu{number}/topology/thread_siblings_list") or number
            for number in os.sched_getaffinity(0)
        }
    )


def _quotas(root: Path) -> list[int]:
    """Whole cores allowed by our control group and each one above it, in version 1 or 2."""
    quotas = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            match " ".join(_read(folder / file) for file in files).split():
                case [quota, period] if quota.isdigit():
                    quotas.append(int(quota) // int(period))
    return quotas
