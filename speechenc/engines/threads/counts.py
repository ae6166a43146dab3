"""How many threads this process can keep busy, where they run, and how they wait.

Nothing here loads ggml, so that it can be called first.
"""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from speechenc.engines import host
from speechenc.errors import UsageError
from speechenc.options import Threads

Wait = Literal["spin", "sleep"]

MOST_THREADS = 512  # ggml's own limit.
_LARGEST_TEAM = 16
"""By default. A decoder's product has hardly more tasks, and all threads meet after each."""

_POLICIES = {"spin": "active", "sleep": "passive"}
_POLLING = {"active": 100, "passive": 0}
_RANGE = r"\d{1,4}(-\d{1,4})?"


def parse_threads(settings: Sequence[str] | None) -> dict[str, int]:
    """Counts by backend from `N` and `BACKEND=N`, of which the last given wins."""
    counts = {}
    for setting in settings or ():
        backend, _, count = setting.lower().rpartition("=")
        if not count.isdecimal():
            raise UsageError(f"-t takes N or BACKEND=N, not {setting!r}")
        counts[backend or "all"] = int(count)
    return counts


def by_backend(threads: Threads, backends: list[str], teams: int = 1) -> dict[str, int]:
    """A count for each of the backends that take one."""
    given = threads
    if not isinstance(given, Mapping):
        given = {} if given is None else {"all": given}
    for backend, count in given.items():
        if backend not in ("all", *backends):
            raise UsageError(f"threads can be set for {' or '.join(backends)}, not for {backend!r}")
        if not 1 <= count <= MOST_THREADS:
            raise UsageError(f"threads must be from 1 to {MOST_THREADS}, not {count}")
    usual = given.get("all") or default_threads(teams)
    return {backend: int(given.get(backend, usual)) for backend in backends}


def configure_process(cpu_mask: str | None = None, wait: Wait | None = None) -> None:
    """Set affinity and wait policy, for children too. OpenMP reads them once, as ggml loads."""
    if wait:
        os.environ["OMP_WAIT_POLICY"] = _POLICIES[wait]
        os.environ.pop("GOMP_SPINCOUNT", None)
    if cpu_mask is not None:
        if sys.platform != "linux":
            raise UsageError("--cpu-mask needs Linux")
        wanted, allowed = _cpus_in(cpu_mask), os.sched_getaffinity(0)
        if not wanted or wanted - allowed:
            choices = ",".join(map(str, sorted(allowed)))
            raise UsageError(f"--cpu-mask {cpu_mask}: choose among the processors {choices}")
        os.sched_setaffinity(0, wanted)


def _cpus_in(mask: str) -> set[int]:
    if re.fullmatch("0x[0-9a-f]+", mask.lower()):
        bits = int(mask, 16)
        return {number for number in range(bits.bit_length()) if bits >> number & 1}
    if not re.fullmatch(f"{_RANGE}(,{_RANGE})*", mask, re.ASCII):
        raise UsageError(f"--cpu-mask takes a list such as 0-3,8 or a mask such as 0xF: {mask!r}")
    return host.cpus_in(mask)


def wait_policy() -> str:
    return os.environ.get("OMP_WAIT_POLICY", "").lower()


def polling() -> int:
    """The wait policy as a polling level from 0 to 100, for a ggml without OpenMP."""
    return _POLLING.get(wait_policy(), 1)


def usable_cores(root: Path = host.ROOT) -> int:
    """The performance cores that we may run on, within any container's quota.

    One thread too many is far worse than one too few, since every barrier waits for it.
    """
    quotas = host.group_limits("cpu", "cpu.cfs_quota_us cpu.cfs_period_us", "cpu.max", root)
    return max(1, min([host.performance_cores(root), *(time // period for time, period in quotas)]))


def default_threads(teams: int = 1) -> int:
    """For that many models that work side by side."""
    return min(usable_cores(), teams * _LARGEST_TEAM, MOST_THREADS)
