"""Opening a model's encoder and its decoder: in one file, or in the halves of a llama.cpp pair."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from speechenc.engines.engine import Engine
from speechenc.errors import ModelError, UsageError
from speechenc.files import digest
from speechenc.loading.companions import Companions
from speechenc.loading.naming import RandomWeights, parse_name
from speechenc.loading.random_decoder import open_random_decoder
from speechenc.loading.sources import DEFAULT_TYPE, open_gguf, open_stored, stored_key
from speechenc.models.decoding.transcriber import Transcriber
from speechenc.models.dialect import Names
from speechenc.models.family import Decoder
from speechenc.models.layers.language_model_lora import adapted_tensors, is_adapter_of
from speechenc.models.parameters import Parameters
from speechenc.models.registry import FAMILIES, Network, build_network
from speechenc.options import LoadOptions, Name
from speechenc.store.model_file import ARCHITECTURE, RANDOM_KEY, ModelFile, setting
from speechenc.store.vocabulary import ENCODER_ONLY_KEY, TOKENS, TOKENS_FILE

_PAIRINGS = [
    (each, each.partner) for family in FAMILIES for each in family.dialects if each.partner
]


@dataclass(frozen=True)
class DecoderFile:
    """A text decoder that has been found, and not yet built."""

    decoder: Decoder
    file: ModelFile
    names: Names
    key: str
    """For what is cached of it."""
    adapter: ModelFile | None = None
    """A LoRA, which the file's tensors already include."""

    def load(self, engine: Engine) -> tuple[Any, Any, Parameters]:
        """Its config, its network and its weights, ready to run on the engine."""
        config, network, parameters = self.decoder.build(self.names, self.file)
        if self.adapter:
            engine.prepare((), file=self.adapter.mapping)
        engine.prepare(parameters.matrices, self.key, self.file.mapping)
        return config, network, parameters

    def transcriber(self, engine: Engine) -> Transcriber:
        config, network, _ = self.load(engine)
        return self.decoder.transcriber(engine, self.file, config, network)


class DecoderFinder(Protocol):
    def __call__(self, may_download: bool = True) -> DecoderFile | None: ...


def open_network(name: Name, options: LoadOptions) -> tuple[Network, str, DecoderFinder]:
    """The encoder, its cache key, and how to find the decoder when it is wanted."""
    decoder = options.decoder
    source, kind = parse_name(name)
    stored, text = open_stored(source), None
    companions = Companions(source, stored.path) if stored else None
    if stored and companions and any(partner.matches(stored) for _, partner in _PAIRINGS):
        stored, text = _audio_half(stored, companions, decoder), stored
        source = stored.path
    file, key = open_gguf(source, kind, stored)
    network = build_network(file, options.attention)
    partner = network.dialect.partner
    if decoder and not partner:
        raise UsageError(f"--decoder is for a llama.cpp mmproj file, which {name} is not")

    def find_decoder(may_download: bool = True) -> DecoderFile | None:
        own, names = network.family.decoder, (partner or network.dialect).decoder
        if not (own and names):
            return None
        beside = replace(companions or Companions(source, file.path), may_download=may_download)
        if partner:
            half, beside = (text, beside) if text else _text_half(stored or file, beside, decoder)
            if not half:
                return None
            plain = DecoderFile(own, half, names, stored_key(half))
            return _adapted(plain, beside) if partner.needs_adapter(half) else plain
        if isinstance(source, RandomWeights):
            made, made_key = open_random_decoder(source.name, kind or DEFAULT_TYPE)
            return DecoderFile(own, made, names, made_key)
        if not own.is_in(file) or file.metadata.keys() & {RANDOM_KEY, ENCODER_ONLY_KEY}:
            return None
        path = file.path
        if stored and TOKENS not in file.metadata:
            # A vocabulary in a file of its own lies beside the original, not in the cache.
            path = (beside.named(TOKENS_FILE) or stored.path).with_name(stored.path.name)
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


def _audio_half(text: ModelFile, beside: Companions, decoder: Name | None) -> ModelFile:
    remedy = "give the mmproj file to -m, and this one to --decoder"
    if decoder:
        raise UsageError(f"{text.path} is a language model too; {remedy}")
    if audio := beside.fitting(partial(_are_pair, text=text), "mmproj", remedy):
        return audio
    raise text.error(f"it is only a language model, and no mmproj file beside it fits; {remedy}")


def _text_half(
    audio: ModelFile, beside: Companions, decoder: Name | None
) -> tuple[ModelFile | None, Companions]:
    """The language model, and the files beside it."""
    if not decoder:
        return beside.fitting(partial(_are_pair, audio), "", "pick one with --decoder"), beside
    source, kind = parse_name(decoder)
    if kind:
        raise UsageError(f"{decoder}: a language model runs as it is stored; leave out :{kind}")
    text = open_stored(source)
    if text is None or not _are_pair(audio, text):
        raise ModelError(f"{decoder}: it is not the language model of {audio.path.name}")
    return text, replace(beside, source=source, path=text.path)


def _adapted(plain: DecoderFile, beside: Companions) -> DecoderFile | None:
    """The language model with the LoRA that it needs."""
    text = plain.file
    adapter = beside.fitting(partial(is_adapter_of, text), "lora", "leave only one LoRA there")
    if not adapter and not beside.may_download:
        return None
    if not adapter:
        remedy = "put the file from llama.cpp's convert_lora_to_gguf.py beside it"
        raise text.error(f"it only follows speech with its LoRA; {remedy}")
    stem, _, state = plain.key.rpartition(".")
    file = replace(text, tensors=text.tensors | adapted_tensors(text, adapter))
    key = f"{stem}.{digest(state, stored_key(adapter))}"
    return replace(plain, file=file, key=key, adapter=adapter)
