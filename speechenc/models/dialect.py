"""Dialects: one tool's names for a family's settings and tensors, as data to read and write by."""

import dataclasses
import itertools
import math
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from speechenc.engines.storage import Stored
from speechenc.store.model_file import ModelFile, setting

Key = str | Callable[[ModelFile], Any]
"""A metadata key (`a|b` for either), or a function that works the value out; `None` is absent."""

PRESENT = object()
"""The mark of a key that must be there, with any value."""

LARGEST_SETTING = 2**24


def leading_size(file: ModelFile, *names: str) -> int | None:
    """The first axis of the first of these tensors that is there, for sizes that no key gives."""
    return next((file.tensors[name].shape[0] for name in names if name in file.tensors), None)


def keys_under(prefix: str, **keys: str) -> dict[str, Key]:
    """Keys by config field, with a prefix before each of their spellings."""
    return {name: prefix + key.replace("|", f"|{prefix}") for name, key in keys.items()}


def _checked(value: Any, kind: Any, least: int) -> Any:
    """`value` as the annotated type, or `None` if it is no such thing."""
    if typing.get_origin(kind) is tuple:
        if not isinstance(value, list | tuple):
            return None
        items = tuple(_checked(item, typing.get_args(kind)[0], least) for item in value)
        return None if None in items else items
    if kind is bool:
        return bool(value) if value in (0, 1) else None
    if kind is float:
        return float(value) if type(value) in (int, float) and 0 < value < math.inf else None
    if kind is int:
        return value if type(value) is int and least <= value <= LARGEST_SETTING else None
    return value if isinstance(value, kind) else None


def may_be_zero(default: Any = dataclasses.MISSING) -> Any:
    """A config field for token numbers and the like. Other integers must be positive."""
    return field(default=default, metadata={"least": 0})


@dataclass(frozen=True)
class Names:
    """The names of one network: an encoder, or a decoder."""

    keys: Mapping[str, Key]
    """The key of each config field. A field with none here, or in the file, keeps its default."""
    tensors: Mapping[str, str] = field(default_factory=dict)
    """Replacements for runs of the dotted parts of our own tensor names, longest first.

    Other parts, such as block numbers and `weight`, stay. `a|b` reads either and writes `a`.
    """
    prefixes: tuple[str, ...] = ("",)
    """What may stand before every tensor name."""

    def read_config[Config](self, file: ModelFile, config: type[Config]) -> Config:
        values, kinds = {}, typing.get_type_hints(config)
        for item in dataclasses.fields(config):  # type: ignore[arg-type]
            key = self.keys.get(item.name, "")
            value = setting(file, key) if isinstance(key, str) else key(file)
            label = key if key and isinstance(key, str) else item.name
            if value is not None:
                values[item.name] = _checked(value, kinds[item.name], item.metadata.get("least", 1))
                if values[item.name] is None:
                    raise file.error(f"the setting {label} cannot be {value!r:.40}")
            elif item.default is dataclasses.MISSING:
                raise file.error(f"the setting {label} is missing")
        return config(**values)

    def write_config(self, config: object) -> dict[str, Any]:
        keys = {name: key for name, key in self.keys.items() if isinstance(key, str)}
        return {key.partition("|")[0]: getattr(config, name) for name, key in keys.items()}

    def stored_names(self, name: str) -> list[str]:
        """What a tensor of ours may be called in a file; the first is what we write."""
        parts, choices = name.split("."), []
        while parts:
            runs = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
            run = next((run for run in runs if run in self.tensors), parts[0])
            choices.append(self.tensors.get(run, run).split("|"))
            del parts[: run.count(".") + 1]
        return [
            prefix + ".".join(filter(None, chosen))
            for prefix, *chosen in itertools.product(self.prefixes, *choices)
        ]


@dataclass(frozen=True)
class Dialect:
    name: str
    marks: Mapping[str, object]
    """Metadata that tells its files from all others; a tuple allows any of its values.

    The first mark is the one that names the architecture.
    """
    encoder: Names
    decoder: Names | None = None
    requires: Mapping[str, object] = field(default_factory=dict)
    """Settings of which only one value is supported; `None` if they must be absent."""
    derive: Callable[[ModelFile], Mapping[str, Stored]] | None = None
    """Makes the tensors that the file holds in another shape, under the names they would have."""
    partner: Dialect | None = None
    """The dialect of a second file, which holds the decoder."""
    needs_adapter: Callable[[ModelFile], bool] = lambda _: False
    """Whether such a second file is incomplete without the LoRA in a third."""
    needed: tuple[str, ...] = ("",)
    """Prefixes of the tensors in use, so that other shards of a checkpoint are not downloaded."""

    def matches(self, file: ModelFile) -> bool:
        return all(
            (value := setting(file, key)) is not None
            and (mark is PRESENT or value in (mark if isinstance(mark, tuple) else (mark,)))
            for key, mark in self.marks.items()
        )

    def check(self, file: ModelFile) -> None:
        for key, supported in self.requires.items():
            if (value := setting(file, key)) not in (None, supported):
                raise file.error(f"models with {key} = {value!r:.40} are not supported")

    def written_marks(self) -> dict[str, Any]:
        marks = {key: mark for key, mark in self.marks.items() if isinstance(mark, str)}
        return marks | {key: value for key, value in self.requires.items() if value is not None}
