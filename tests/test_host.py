"""Machines that are not this one, by what their systems tell of them."""

import ctypes
import itertools
import os
import struct
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from speechenc.bench import hardware
from speechenc.engines import engine, host
from speechenc.engines.devices import find_device
from speechenc.engines.threads import contention, counts
from speechenc.pipeline import capacity

CPU = "sys/devices/system/cpu/cpu"
GROUPS = {"proc/self/cgroup": "5:memory:/job/step\n4:cpu,cpuacct:/job\n0::/job/step"}


@pytest.fixture
def linux(tmp_path, monkeypatch):
    def with_files(files, cpus=range(192)):
        monkeypatch.setattr(host, "sys", SimpleNamespace(platform="linux"))
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(cpus), raising=False)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return tmp_path

    return with_files


def siblings(lists):
    return {f"{CPU}{n}/topology/thread_siblings_list": text for n, text in enumerate(lists)}


def capacities(*values):
    return {f"{CPU}{n}/cpu_capacity": value for n, value in enumerate(values)}


def limits(files):
    return GROUPS | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}


EPYC = siblings(f"{n % 96},{n % 96 + 96}" for n in range(192))
ALDER_LAKE = siblings([*(f"{n & ~1}-{n | 1}" for n in range(16)), *range(16, 24)])
ALDER_LAKE["sys/devices/cpu_atom/cpus"] = "16-23"


@pytest.mark.parametrize(
    ("files", "cpus", "expected"),
    [
        (EPYC, range(192), 96),
        (EPYC, [0, 1, 96, 97], 2),
        (ALDER_LAKE, range(24), 8),
        (ALDER_LAKE, range(16, 24), 8),
        (ALDER_LAKE, range(12, 20), 2),
        (capacities(*[414] * 4, *[1024] * 4), range(8), 4),
        (capacities(*[280] * 3, *[855] * 4, 1024), range(8), 5),
        (capacities(*[414] * 4, *[1024] * 4), range(3), 3),
    ],
)
def test_linux_counts_the_performance_cores_that_it_may_use(linux, files, cpus, expected):
    assert counts.usable_cores(linux(files, cpus)) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "max 100000"}, 96),
        ({"cpu.max": "200000 100000"}, 2),
        ({"job/step/cpu.max": "765000 100000"}, 7),
        ({"job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000"}, 1),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 96),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 3),
    ],
)
def test_a_quota_at_any_level_limits_the_cores(linux, files, expected):
    assert counts.usable_cores(linux(EPYC | limits(files))) == expected


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": 2**20},
        {"job/memory.max": 2**20, "job/step/memory.max": "max"},
        {"job/memory.max": 2**30, "job/step/memory.max": 2**20},
        {"memory/job/memory.limit_in_bytes": 2**20, "memory/memory.limit_in_bytes": 2**63 - 4096},
    ],
)
def test_a_limit_at_any_level_limits_the_memory(linux, files):
    assert capacity.memory_budget(linux(limits(files))) == 2**19


def test_one_model_takes_16_of_96_cores_and_several_take_them_all(monkeypatch):
    monkeypatch.setattr(counts, "usable_cores", lambda: 96)
    assert [counts.default_threads(teams) for teams in (1, 2, 8)] == [16, 32, 96]
    assert counts.by_backend(64, ["cpu"]) == {"cpu": 64}


@pytest.mark.parametrize(
    ("answers", "cores", "features"),
    [
        ({"perflevel0.physicalcpu": 4, "physicalcpu": 8, "optional.arm.FEAT_DotProd": 1}, 4, 1),
        ({"physicalcpu": 6}, 6, 0),
    ],
)
def test_a_mac_is_asked_through_sysctl(monkeypatch, answers, cores, features):
    def answer(name, value, size, new, new_size):
        value[0] = answers.get(name.decode().removeprefix("hw."), 0)

    kinds = (ctypes.POINTER(ctypes.c_int64), ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    library = SimpleNamespace(sysctlbyname=ctypes.CFUNCTYPE(None, ctypes.c_char_p, *kinds)(answer))
    monkeypatch.setattr(host, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: library)
    assert host.performance_cores() == cores
    assert (host.has_arm_feature("dotprod"), host.has_arm_feature("i8mm")) == (features, False)


@pytest.mark.parametrize(("classes", "expected"), [([1] * 6 + [0] * 8, 6), ([0] * 4, 4), ([], 0)])
def test_windows_records_give_the_cores_of_the_highest_class(classes, expected):
    records = b"".join(struct.pack("<IIBB38x", 0, 48, 1, each) for each in classes)
    assert host.fastest_of(records + bytes(64)) == expected


def test_this_machine_has_cores():
    assert 1 <= host.performance_cores() <= os.cpu_count()


@pytest.mark.skipif(sys.platform == "win32", reason="its registry would answer too")
def test_gpus_are_the_display_controllers_of_three_makers(linux):
    cards = [("0x030000", "0x8086"), ("0x030200", "0x10de"), ("0x030000", "0x1a03")]
    files = {
        f"sys/bus/pci/devices/{number}/{name}": text
        for number, card in enumerate([*cards, ("0x040300", "0x1002")])
        for name, text in zip(("class", "vendor"), card, strict=True)
    }
    assert host.gpu_makers(linux({})) == []
    assert host.gpu_makers(linux(files)) == ["nvidia", "intel"]


@pytest.mark.parametrize(
    ("makers", "built", "words"),
    [
        (["nvidia", "intel"], "blas", ("NVIDIA", "pip install", "GGML_CUDA=ON")),
        (["amd"], "cuda", ("AMD", "GGML_VULKAN=ON")),
        (["apple"], "cpu", ("GGML_METAL=ON",)),
        (["nvidia"], "vulkan", ("driver",)),
        ([], "cuda", ("driver",)),
        ([], "cpu", ()),
    ],
)
def test_advice_mends_what_keeps_a_gpu_from_use(monkeypatch, makers, built, words):
    monkeypatch.setattr(hardware, "gpu_makers", lambda: makers)
    machine = hardware.describe_machine()
    (cpu,) = (each for each in machine.devices if each.kind == "cpu")
    advice = hardware.gpu_advice(replace(machine, build={"cpu": [], built: []}, devices=[cpu]))
    assert bool(advice) == bool(words) and all(word in advice for word in words)
    assert hardware.gpu_advice(replace(machine, devices=[replace(cpu, kind="gpu")])) is None


def test_a_spinning_team_shrinks_and_tries_ever_less_often_to_grow(monkeypatch):
    """Eight threads, where others leave two cores: any more than that share them."""
    clocks = dict(perf_counter_ns=0, process_time_ns=0, thread_time_ns=0)
    readers = {name: lambda name=name: clocks[name] for name in clocks}
    fake = SimpleNamespace(monotonic=itertools.count().__next__, **readers)
    monkeypatch.setattr(contention, "time", fake)
    control = contention.SpinningContention(8)

    def one_pass(free):
        with control.team() as threads:
            clocks["perf_counter_ns"] += 10**8
            clocks["thread_time_ns"] += 10**8  # Ours happens to have a core to itself.
            clocks["process_time_ns"] += 10**8 * min(threads, free)
        return threads

    sizes = [one_pass(free=2) for _ in range(100)]
    assert set(sizes[1:]) == {2, 4}
    assert sizes.count(4) == 3
    assert [one_pass(free=8) for _ in range(300)][-1] == 8


def test_without_openmp_no_team_outnumbers_the_processors(monkeypatch):
    monkeypatch.setattr(engine, "build_features", lambda _: {})
    monkeypatch.setattr(host, "logical_processors", lambda: 3)
    assert engine._contention(find_device("cpu"), 64, was_asked_for=True).threads() == 3
    monkeypatch.setattr(engine, "build_features", lambda _: {"OPENMP": "1"})
    assert engine._contention(find_device("cpu"), 64, was_asked_for=True) is None
