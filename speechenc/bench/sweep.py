"""Lists and ranges of settings, and every combination of them."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from speechenc.engines.devices import devices
from speechenc.engines.engine import thread_counts
from speechenc.errors import UsageError
from speechenc.loading.naming import parse_name, unknown_type
from speechenc.options import WEIGHT_TYPES

_MOST_VALUES = 1000
_RANGE = re.compile(r"(\d{1,9})-(\d{1,9})(?:([+*])(\d{1,9}))?", re.ASCII)


@dataclass(frozen=True)
class Configuration:
    model: str
    """The name, without its type."""
    type: str | None
    device: str
    threads: dict[str, int]
    """Thread counts by backend, for all jobs together."""
    jobs: int
    seconds: float

    @property
    def full_name(self) -> str:
        return f"{self.model}:{self.type}" if self.type else self.model


def items(options: Iterable[str]) -> list[str]:
    """The distinct items of an option that may be repeated, each time with a list."""
    return list(dict.fromkeys(item.strip() for option in options for item in option.split(",")))


def _range(first: int, last: int, operator: str, step: int) -> list[float]:
    values: list[float] = []
    while first <= last and len(values) <= _MOST_VALUES:
        values.append(first)
        first = first * step if operator == "*" else first + step
    return values if len(values) <= _MOST_VALUES else []


def numbers(option: str, texts: Iterable[str], whole: bool = True) -> list[float]:
    """The numbers meant by `4`, `1-8`, `2-16+2` and `1-32*2`, and by lists of those."""
    values: list[float] = []
    for item in items(texts):
        found = [float(item)] if re.fullmatch(r"\d+" if whole else r"\d*\.?\d+", item) else []
        if match := _RANGE.fullmatch(item):
            found = _range(int(match[1]), int(match[2]), match[3] or "+", int(match[4] or 1))
        if not found or not 0 < found[0] < math.inf:
            raise UsageError(
                f"{option} takes positive numbers, as in 1,2,4 or 1-8 or 2-16+2 or 1-32*2; "
                f"not {item!r}"
            )
        values += found
    return list(dict.fromkeys(values))


def _thread_settings(options: Sequence[str]) -> list[dict[str, int]]:
    texts: dict[str, list[str]] = {}
    for option in options:
        backend, _, counts = option.lower().rpartition("=")
        texts.setdefault(backend or "all", []).append(counts)
    choices = [map(int, numbers("-t", each)) for each in texts.values()]
    return [dict(zip(texts, chosen, strict=True)) for chosen in itertools.product(*choices)]


def _typed(models: Sequence[str], types: Sequence[str]) -> list[tuple[str, str | None]]:
    kinds = [kind.lower() for kind in items(types)]
    for kind in set(kinds) - set(WEIGHT_TYPES):
        raise UsageError(unknown_type(kind))
    found: list[tuple[str, str | None]] = []
    for name in items(models):
        _, own = parse_name(name)
        if own and kinds:
            raise UsageError(f"{name} names its type, and so does --type; give one")
        stem = name.rpartition(":")[0] if own else name
        found += [(stem, kind) for kind in kinds] or [(stem, own)]
    return found


def _device_names(options: Sequence[str]) -> list[tuple[str, str]]:
    """Each device's name and backend. One that is absent is kept, to fail in its row."""
    present, found = devices(), []
    for name in items(map(str.lower, options)) or [device.name for device in present]:
        matches = (each for each in present if name in ("auto", each.name, each.backend))
        device = next(matches, None)
        found.append((device.name, device.backend) if device else (name, name))
    return found


def plan(
    models: Sequence[str],
    types: Sequence[str],
    device_names: Sequence[str],
    threads: Sequence[str],
    jobs: Sequence[str],
    seconds: Sequence[float],
) -> list[Configuration]:
    """Every combination of the settings. Without devices, it takes all of this machine's."""
    combinations = itertools.product(
        _typed(models, types),
        _device_names(device_names),
        _thread_settings(threads),
        numbers("-j", jobs),
        seconds,
    )
    every = (
        Configuration(model, kind, device, thread_counts(backend, counts), int(count), length)
        for (model, kind), (device, backend), counts, count, length in combinations
    )
    return list({repr(each): each for each in every}.values())
