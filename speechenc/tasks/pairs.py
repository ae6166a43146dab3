"""Finding a model's text decoder: in its own file, or in the other half of a llama.cpp pair."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from speechenc.errors import ModelError, UsageError
from speechenc.files import fingerprint
from speechenc.models.dialect import Dialect, Names, setting
from speechenc.models.family import Decoder
from speechenc.models.parameters import Parameters
from speechenc.models.registry import FAMILIES, Network, blaming, build_network
from speechenc.store.gguf_reader import read_gguf
from speechenc.store.model_file import ModelFile
from speechenc.store.vocabulary import TOKENS
from speechenc.tasks.naming import HubCheckpoint, RandomWeights, parse_name
from speechenc.tasks.random_decoder import open_random_decoder
from speechenc.tasks.sources import RANDOM_KEY, entry_stem, open_gguf, open_stored

Name = str | os.PathLike[str]

_log = logging.getLogger("speechenc")


@dataclass(frozen=True)
class DecoderFile:
    file: ModelFile
    names: Names
    key: str
    """For what is cached of it."""

    def build(self, kind: Decoder) -> tuple[Any, Any, Parameters]:
        """Its config, its network, and the weights that this needs."""
        with blaming(self.file):
            config: Any = self.names.read_config(self.file, kind.config)
            parameters = Parameters(self.names, self.file)
            return config, kind.build(config, parameters), parameters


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


def open_network(
    name: Name, decoder: Name | None = None, attention: str = "windowed"
) -> tuple[Network, str, Callable[[], DecoderFile | None]]:
    """The encoder, its cache key, and how to find the decoder when it is wanted."""
    try:
        file, key = open_gguf(name)
        network = build_network(file, attention)
    except ModelError:
        text = None if isinstance(parse_name(name)[0], HubCheckpoint) else open_stored(name)
        if text is None or not any(partner.matches(text) for _, partner in _pairings()):
            raise
        return open_network(_audio_half(text, parse_name(name)[1], decoder), text.path, attention)
    if decoder and not network.dialect.partner:
        raise UsageError(f"--decoder is for a llama.cpp mmproj file, which {name} is not")
    return network, key, partial(_find_decoder, name, network, key, decoder)


def _audio_half(text: ModelFile, kind: str | None, decoder: Name | None) -> str:
    remedy = "give the mmproj file to -m, and this one to --decoder"
    if decoder:
        raise UsageError(f"{text.path} is a language model too; {remedy}")
    if not (audio := _partner(text, lambda file: _are_pair(file, text), remedy)):
        raise text.error(
            f"it is only a language model, and no mmproj file beside it fits; {remedy}"
        )
    return f"{audio}:{kind}" if kind else str(audio)


def _find_decoder(
    name: Name, network: Network, key: str, decoder: Name | None
) -> DecoderFile | None:
    file, dialect = network.file, network.dialect
    if dialect.partner and dialect.partner.decoder:
        audio = open_stored(name) or file
        decoder = decoder or _partner(audio, partial(_are_pair, audio), "pick one with --decoder")
        if not decoder:
            return None
        text = open_stored(decoder)
        if text is None or not _are_pair(audio, text):
            raise ModelError(f"{decoder}: it is not the language model of {audio.path.name}")
        text_key = f"{entry_stem(text.path)}.stored.{fingerprint(text.path)}"
        return DecoderFile(text, dialect.partner.decoder, text_key)
    source, kind = parse_name(name)
    if isinstance(source, RandomWeights) and network.family.decoder and dialect.decoder:
        text, text_key = open_random_decoder(source.name, kind or "f16")
        return DecoderFile(text, dialect.decoder, text_key)
    own = network.family.decoder
    if not (own and dialect.decoder and own.is_in(file)) or RANDOM_KEY in file.metadata:
        return None
    if TOKENS not in file.metadata and (stored := open_stored(name)):
        file = replace(file, path=stored.path)  # The vocabulary lies beside the original.
    stem, _, state = key.rpartition(".")
    return DecoderFile(file, dialect.decoder, f"{stem}.decoder.{state}")
