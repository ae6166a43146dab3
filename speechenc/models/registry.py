"""Every family, and the choice among them that a file's own metadata makes."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from speechenc.errors import UsageError
from speechenc.models.dialect import Dialect
from speechenc.models.family import Encoder, Family, Published
from speechenc.models.parameters import Parameters
from speechenc.store.model_file import (
    ARCHITECTURE,
    FORMAT_KEY,
    FORMAT_VERSION,
    ModelFile,
    as_model_error,
    setting,
)

FAMILIES = {
    "granite.FAMILY": "granite",
    "inkling.FAMILY": "inkling",
    "moonshine.FAMILY": "moonshine",
    "parakeet.CTC_FAMILY": "parakeet",  # Its files also bear the marks of the next.
    "parakeet.FAMILY": "parakeet",
    "qwen3_asr.FAMILY": "qwen",
    "seamless.FAMILY": "seamless",
    "seamless.W2V_BERT_FAMILY": "w2v -bert",
    "silero.FAMILY": "silero",
    "wav2vec2.FAMILY": "wav2vec2 hubert",
    "wav2vec2.WAVLM_FAMILY": "wavlm",
    "whisper.FAMILY": "whisper",
}
"""Where each family is, and words of which one is in each of its model names and architectures.

A family is only imported when such a word turns up, or when a file has none.
"""

_NAMING_KEYS = (ARCHITECTURE, "model_type", "clip.projector_type", "clip.audio.projector_type")


def families(named_in: str | None = None) -> list[Family]:
    """All of them, or only those that have a word in that text."""
    places = (
        place.split(".")
        for place, words in FAMILIES.items()
        if named_in is None or any(word in named_in for word in words.split())
    )
    return [getattr(import_module(f"speechenc.models.{folder}"), name) for folder, name in places]


def likely_families(file: ModelFile) -> list[Family]:
    """Those that a file's architecture names."""
    names = (file.metadata.get(key) for key in _NAMING_KEYS)
    return families(" ".join(name for name in names if isinstance(name, str)))


class _Catalogues(Mapping[str, tuple[Family, Published]]):
    def __getitem__(self, name: str) -> tuple[Family, Published]:
        for family in families(name):
            if name in family.catalogue:
                return family, family.catalogue[name]
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return (name for family in families() for name in family.catalogue)

    def __len__(self) -> int:
        return sum(1 for _ in self)


CATALOGUE = ChainMap[str, tuple[Family, Published]]({}, _Catalogues())  # type: ignore[arg-type]
"""Every family's published models by name, beneath any that are added to it."""


def _recognized(file: ModelFile, among: list[Family]) -> tuple[Family, Dialect] | None:
    for family in among:
        if family.refusal and (reason := family.refusal(file)):
            raise file.error(reason)
    dialects = ((family, dialect) for family in among for dialect in family.dialects)
    return next((each for each in dialects if each[1].matches(file)), None)


def identify(file: ModelFile) -> tuple[Family, Dialect]:
    if (version := setting(file, FORMAT_KEY)) not in (None, *range(1, FORMAT_VERSION + 1)):
        raise file.error(
            f"its format is version {version!r:.20}, and this speechenc reads up to "
            f"{FORMAT_VERSION}; upgrade speechenc, or convert the model again"
        )
    if found := _recognized(file, likely_families(file)) or _recognized(file, families()):
        found[1].check(file)
        return found
    dialects = [dialect for family in families() for dialect in family.dialects]
    key = "model_type" if file.container == "checkpoint" else ARCHITECTURE
    marks = [dialect.marks[key] for dialect in dialects if key in dialect.marks]
    known = sorted(
        {str(each) for mark in marks for each in (mark if isinstance(mark, tuple) else [mark])}
    )
    architecture = setting(file, key)
    if architecture in known:
        raise file.error(f"the keys of this {architecture!r} file are in no dialect that is known")
    raise file.error(f"unknown architecture {architecture!r:.60}; known: {', '.join(known)}")


@dataclass(frozen=True)
class Network:
    """A file's encoder, with all of its tensors found and checked."""

    file: ModelFile
    family: Family
    dialect: Dialect
    config: Any
    parameters: Parameters
    encoder: Encoder


def build_network(file: ModelFile, attention: str = "windowed") -> Network:
    family, dialect = identify(file)
    with as_model_error(file):
        if dialect.derive:
            file.tensors.update(dialect.derive(file))
        config: Any = dialect.encoder.read_config(file, family.config)
        if attention == "full":
            if not family.full_attention:
                able = " and ".join(each.name for each in families() if each.full_attention)
                raise UsageError(f"only {able} has a choice of attention, not {family.name}")
            config = family.full_attention(config)
        parameters = Parameters(dialect.encoder, file)
        return Network(
            file, family, dialect, config, parameters, family.encoder(config, parameters)
        )
