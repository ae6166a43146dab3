"""Opening a model's encoder and its decoder: in one file, or in the halves of a llama.cpp pair."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from speechenc.engines.engine import Engine
from speechenc.errors import ModelError, UsageError
from speechenc.loading.naming import RandomWeights, parse_name
from speechenc.loading.random_decoder import open_random_decoder
from speechenc.loading.sources import DEFAULT_TYPE, open_gguf, open_stored, stored_key
from speechenc.models.decoding.transcriber import Transcriber
from speechenc.models.dialect import Names
from speechenc.models.family import Decoder
from speechenc.models.parameters import Parameters
from speechenc.models.registry import FAMILIES, Network, build_network
from speechenc.options import LoadOptions, Name
from speechenc.store.gguf_reader import read_gguf
from speechenc.store.model_file import ARCHITECTURE, RANDOM_KEY, ModelFile, setting
from speechenc.store.vocabulary import TOKENS

_PAIRINGS = [
    (each, each.partner) for family in FAMILIES for each in family.dialects if each.partner
]

_log = logging.getLogger("speechenc")


@dataclass(frozen=True)
class DecoderFile:
    """A text decoder that has been found, and not yet built."""

    decoder: Decoder
    file: ModelFile
    names: Names
    key: str
    """For what is cached of it."""

    def load(self, engine: Engine) -> tuple[Any, Any, Parameters]:
        """Its config, its network and its weights, ready to run on the engine."""
        config, network, parameters = self.decoder.build(self.names, self.file)
        engine.prepare(parameters.matrices, self.key, self.file.mapping)
        return config, network, parameters

    def transcriber(self, engine: Engine) -> Transcriber:
        config, network, _ = self.load(engine)
        return self.decoder.transcriber(engine, self.file, config, network)


def open_network(
    name: Name, options: LoadOptions
) -> tuple[Network, str, Callable[[], DecoderFile | None]]:
    """The encoder, its cache key, and how to find the decoder when it is wanted."""
    decoder = options.decoder
    source, kind = parse_name(name)
    stored, text = open_stored(source), None
    if stored and any(partner.matches(stored) for _, partner in _PAIRINGS):
        stored, text = _audio_half(stored, decoder), stored
        source = stored.path
    file, key = open_gguf(source, kind, stored)
    network = build_network(file, options.attention)
    partner = network.dialect.partner
    if decoder and not partner:
        raise UsageError(f"--decoder is for a llama.cpp mmproj file, which {name} is not")

    def find_decoder() -> DecoderFile | None:
        own, names = network.family.decoder, (partner or network.dialect).decoder
        if not (own and names):
            return None
        if partner:
            half = text or _text_half(stored or file, decoder)
            return DecoderFile(own, half, names, stored_key(half)) if half else None
        if isinstance(source, RandomWeights):
            made, made_key = open_random_decoder(source.name, kind or DEFAULT_TYPE)
            return DecoderFile(own, made, names, made_key)
        if not own.is_in(file) or RANDOM_KEY in file.metadata:
            return None
        # A vocabulary in a file of its own lies beside the original, not in the cache.
        path = stored.path if stored and TOKENS not in file.metadata else file.path
        stem, _, state = key.rpartition(".")
        return DecoderFile(own, replace(file, path=path), names, f"{stem}.decoder.{state}")

    return network, key, find_decoder


def _are_pair(audio: ModelFile, text: ModelFile) -> bool:
    """Whether the two are halves of one model. Their widths tell sizes apart."""
    return any(
        dialect.matches(audio)
        and partner.matches(text)
        and setting(audio, "clip.audio.projection_dim")
        == setting(text, f"{partner.marks[ARCHITECTURE]}.embedding_length")
        for dialect, partner in _PAIRINGS
    )


def _beside(half: ModelFile, fits: Callable[[ModelFile], bool], remedy: str) -> ModelFile | None:
    found = []
    for path in sorted(set(half.path.parent.glob("*.gguf")) - {half.path}):
        with suppress(ModelError):
            if fits(file := read_gguf(path)):
                found.append(file)
    if len(found) > 1:
        names = ", ".join(file.path.name for file in found)
        raise UsageError(f"{half.path}: several files beside it fit ({names}); {remedy}")
    if found:
        _log.info("using %s with %s", found[0].path.name, half.path.name)
    return found[0] if found else None


def _audio_half(text: ModelFile, decoder: Name | None) -> ModelFile:
    remedy = "give the mmproj file to -m, and this one to --decoder"
    if decoder:
        raise UsageError(f"{text.path} is a language model too; {remedy}")
    if audio := _beside(text, partial(_are_pair, text=text), remedy):
        return audio
    raise text.error(f"it is only a language model, and no mmproj file beside it fits; {remedy}")


def _text_half(audio: ModelFile, decoder: Name | None) -> ModelFile | None:
    if not decoder:
        return _beside(audio, partial(_are_pair, audio), "pick one with --decoder")
    source, kind = parse_name(decoder)
    if kind:
        raise UsageError(f"{decoder}: a language model runs as it is stored; leave out :{kind}")
    text = open_stored(source)
    if text is None or not _are_pair(audio, text):
        raise ModelError(f"{decoder}: it is not the language model of {audio.path.name}")
    return text
