"""What this machine's hardware is, which each system tells in a way of its own.

Nothing here loads ggml. `root` stands for `/` on Linux.
"""

import ctypes
import os
import platform
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

ROOT = Path("/")

_FAST_SHARE = 0.6
"""Of the fastest core's capacity. Arm's little cores have under half, and its middle ones more."""
_GPU_MAKERS = {0x10DE: "nvidia", 0x1002: "amd", 0x8086: "intel"}
_DISPLAY_ADAPTERS = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"
_ARM_FEATURES = {
    # Linux's auxiliary vector and its bit, macOS's name, and Windows' number.
    "dotprod": (16, 20, "hw.optional.arm.FEAT_DotProd", 43),
    "i8mm": (26, 13, "hw.optional.arm.FEAT_I8MM", 66),
}


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def cpus_in(ranges: str) -> set[int]:
    """The processors of a list such as `0-3,8`."""
    ends = [part.split("-") for part in ranges.split(",") if part]
    return {number for each in ends for number in range(int(each[0]), int(each[-1]) + 1)}


def logical_processors() -> int:
    """How many this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def performance_cores(root: Path = ROOT) -> int:
    """The physical cores that this process may run on, less any that are built for efficiency."""
    if sys.platform == "win32":
        records, size = ctypes.create_string_buffer(2**16), ctypes.c_uint32(2**16)
        ctypes.windll.kernel32.GetLogicalProcessorInformationEx(0, records, ctypes.byref(size))
        return fastest_of(records.raw) or logical_processors()
    if sys.platform == "darwin":
        return _sysctl("hw.perflevel0.physicalcpu") or _sysctl("hw.physicalcpu")
    if not hasattr(os, "sched_getaffinity"):
        return logical_processors()
    folder, cpus = root / "sys/devices/system/cpu", os.sched_getaffinity(0)
    cpus = cpus - cpus_in(_read(root / "sys/devices/cpu_atom/cpus")) or cpus
    capacities = {cpu: int(_read(folder / f"cpu{cpu}/cpu_capacity") or 0) for cpu in cpus}
    least = _FAST_SHARE * max(capacities.values())
    fast = [cpu for cpu in cpus if capacities[cpu] >= least]
    return len({_read(folder / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in fast})


def fastest_of(records: bytes) -> int:
    """How many of Windows' records of cores have its highest class of efficiency."""
    classes, start = [], 0
    while start < len(records) and (size := struct.unpack_from("<I", records, start + 4)[0]):
        classes.append(records[start + 9])
        start += size
    return classes.count(max(classes, default=0))


def _sysctl(name: str) -> int:
    """One of macOS's numbers, or 0 if it has none of that name."""
    value, size = ctypes.c_int64(), ctypes.c_size_t(8)
    pointers, nothing = map(ctypes.byref, (value, size)), (None, ctypes.c_size_t())
    ctypes.CDLL(None).sysctlbyname(name.encode(), *pointers, *nothing)
    return value.value


def has_arm_feature(name: str) -> bool:
    """Whether the processor has `dotprod` or `i8mm`, whatever ggml was compiled for."""
    vector, bit, setting, number = _ARM_FEATURES[name]
    if sys.platform == "win32":
        return bool(ctypes.windll.kernel32.IsProcessorFeaturePresent(number))
    if sys.platform == "darwin":
        return bool(_sysctl(setting))
    return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(vector)) >> bit & 1)


def group_limits(controller: str, old: str, new: str, root: Path = ROOT) -> Iterator[list[int]]:
    """The numbers of a limit, for our control group and each one above it that sets it.

    `old` names its files in version 1, and `new` in version 2.
    """
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        files, group = (old if controllers else new).split(), Path(name.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            words = " ".join(_read(folder / file) for file in files).split()
            if words and all(map(str.isdigit, words)):
                yield list(map(int, words))


def gpu_makers(root: Path = ROOT) -> list[str]:
    """Of this machine's GPUs, whether or not ggml can use them. The likely fastest comes first."""
    if sys.platform == "darwin":
        return ["apple"] if platform.machine() == "arm64" else []
    vendors = set(_adapter_vendors(root))
    if (root / "usr/lib/wsl/lib/libcuda.so.1").exists():  # WSL shows no card on its bus.
        vendors.add(0x10DE)
    return [maker for vendor, maker in _GPU_MAKERS.items() if vendor in vendors]


def _adapter_vendors(root: Path) -> Iterator[int]:
    if sys.platform == "win32":
        import winreg

        for number in range(16):
            key = rf"{_DISPLAY_ADAPTERS}\{number:04}"
            with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key) as adapter:
                identity = winreg.QueryValueEx(adapter, "MatchingDeviceId")[0]
                yield from (int(each, 16) for each in re.findall(r"(?i)ven_([\da-f]{4})", identity))
    for device in root.glob("sys/bus/pci/devices/*"):
        if _read(device / "class").startswith("0x03"):
            yield int(_read(device / "vendor"), 16)
