"""Finding a model's text decoder: in its own file, or in the other half of a llama.cpp pair."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from speechenc.errors import ModelError, UsageError
from speechenc.models.dialect import Dialect, Names, setting
from speechenc.models.registry import FAMILIES, Network
from speechenc.store.gguf_reader import read_gguf
from speechenc.store.model_file import ModelFile
from speechenc.tasks.sources import open_gguf, open_stored

Name = str | os.PathLike[str]

_log = logging.getLogger("speechenc")


@dataclass(frozen=True)
class DecoderFile:
    file: ModelFile
    names: Names
    key: str
    """For what is cached of it."""


def _pairings() -> list[tuple[Dialect, Dialect]]:
    dialects = (dialect for family in FAMILIES for dialect in family.dialects)
    return [(dialect, dialect.partner) for dialect in dialects if dialect.partner]


def _are_pair(audio: ModelFile, text: ModelFile) -> bool:
    """A folder may hold the halves of several sizes, which their widths tell apart."""
    return any(
        dialect.matches(audio)
        and partner.matches(text)
        and setting(audio, "clip.audio.projection_dim")
        == setting(text, f"{partner.written_marks()['general.architecture']}.embedding_length")
        for dialect, partner in _pairings()
    )


def _neighbours(half: ModelFile) -> Iterator[ModelFile]:
    for path in sorted(half.path.parent.glob("*.gguf")):
        with suppress(ModelError):
            yield read_gguf(path)


def _partner(half: ModelFile, fits: Callable[[ModelFile], bool], remedy: str) -> Path | None:
    found = [file.path for file in _neighbours(half) if fits(file)]
    if len(found) > 1:
        names = ", ".join(path.name for path in found)
        raise UsageError(f"{half.path}: several files beside it fit ({names}); {remedy}")
    if found:
        _log.info("using %s with %s", found[0].name, half.path.name)
    return found[0] if found else None


def halves_of(name: Name, decoder: Name | None) -> tuple[Name, Name | None]:
    """If `name` is a pair's language model, its audio half and then itself."""
    text = open_stored(name)
    if text is None or not any(partner.matches(text) for _, partner in _pairings()):
        return name, decoder
    if decoder:
        raise UsageError(f"{text.path} is a language model already; give the mmproj file to -m")
    remedy = "give the mmproj file to -m, and this one to --decoder"
    if not (audio := _partner(text, lambda file: _are_pair(file, text), remedy)):
        raise text.error(
            f"it is only a language model, and no mmproj file beside it fits; {remedy}"
        )
    kind = os.fspath(name).rpartition(":")[2]
    return audio if os.fspath(name).endswith(text.path.name) else f"{audio}:{kind}", text.path


def find_decoder(
    name: Name, network: Network, key: str, decoder: Name | None
) -> DecoderFile | None:
    family, dialect = network.family, network.dialect
    if dialect.partner and dialect.partner.decoder:
        audio = open_stored(name) or network.file
        decoder = decoder or _partner(
            audio, lambda file: _are_pair(audio, file), "pick one with --decoder"
        )
        if not decoder:
            return None
        text, text_key = open_gguf(decoder)
        if not _are_pair(audio, text):
            raise text.error(f"it is not the language model of {audio.path.name}")
        return DecoderFile(text, dialect.partner.decoder, text_key)
    if family.decoder and dialect.decoder and family.decoder.is_in(network.file):
        source, _, state = key.rpartition(".")
        return DecoderFile(network.file, dialect.decoder, f"{source}.decoder.{state}")
    return None
