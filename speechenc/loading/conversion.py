"""Writing a GGUF: from another container, from a GGUF of another type, or from random numbers."""

import logging
import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from speechenc.engines.storage import F16, F32, Q8_0, StorageType, Stored, row_ranges, storage_type
from speechenc.errors import ModelError
from speechenc.models.dialect import Names
from speechenc.models.family import Extras, Family
from speechenc.models.parameters import Parameter, Parameters, Role
from speechenc.models.registry import CATALOGUE, Network, build_network
from speechenc.store.checkpoint import tensor_names
from speechenc.store.gguf_writer import PlannedTensor, write_gguf
from speechenc.store.model_file import (
    FORMAT_KEY,
    FORMAT_VERSION,
    RANDOM_KEY,
    ModelFile,
)
from speechenc.store.vocabulary import ENCODER_ONLY_KEY, EncoderOnlyError

Contents = tuple[dict[str, Any], dict[str, PlannedTensor]]
"""The keys and the tensors of a GGUF."""

_DECODER_SCOPES = ("dec", "dec.blocks")
"""Our names for the whole of a text decoder, and for its blocks."""

_log = logging.getLogger("speechenc")


def _type_for(
    parameter: Parameter, kind: StorageType, family: Family, is_decoder: bool
) -> StorageType:
    if kind == F32 or family.always_f32 or parameter.role in (Role.GAIN, Role.ARRAY):
        return F32
    if parameter.role is Role.KERNEL:
        return storage_type(family.kernel_type)
    # Four bits in an encoder are known to break transcripts.
    takes_4_bits = is_decoder and family.decoder and family.decoder.takes_4_bits
    wanted = Q8_0 if kind.is_quantised and not takes_4_bits else kind
    fallbacks = (storage_type("q4_0"), F16) if wanted != Q8_0 else (F16,)
    return next(each for each in (wanted, *fallbacks) if each.holds(parameter.stored.shape))


def _as_it_is(stored: Stored, kind: StorageType | None = None) -> PlannedTensor:
    return PlannedTensor(kind or stored.type, stored.shape, stored.pieces)


def _labels(kind: StorageType) -> dict[str, Any]:
    names = {"f32": "ALL_F32", "q4_k": "MOSTLY_Q4_K_S"}
    file_type = gguf.LlamaFileType[names.get(kind.name, f"MOSTLY_{kind.name.upper()}")]
    return {"general.file_type": int(file_type), FORMAT_KEY: FORMAT_VERSION}


def _check_has_decoder(checkpoint: ModelFile, names: Names) -> None:
    """Raise if no weight of the decoder was saved. One that lacks only some is damaged."""
    scopes = () if names.tensors.keys().isdisjoint(_DECODER_SCOPES) else _DECODER_SCOPES
    starts = tuple(f"{each}." for scope in scopes for each in names.stored_names(scope))
    if starts and not any(name.startswith(starts) for name in tensor_names(checkpoint)):
        raise EncoderOnlyError(checkpoint.path, "it was saved without its decoder")


def _halves(network: Network) -> Iterator[tuple[bool, Any, Parameters]]:
    """Whether it is the decoder, the config, and the tensors, of each network in the file."""
    yield False, network.config, network.parameters
    file, decoder, names = network.file, network.family.decoder, network.dialect.decoder
    if RANDOM_KEY in file.metadata or ENCODER_ONLY_KEY in file.metadata:
        return
    if decoder and names and decoder.is_in(file):
        try:
            config, _, parameters = decoder.build(names, file)
        except ModelError:
            if file.container == "checkpoint":
                _check_has_decoder(file, names)
            raise
        yield True, config, parameters


def _retyped(network: Network, kind: StorageType) -> Contents:
    """A GGUF's keys and tensors at another type, in its own dialect and with none left out."""
    tensors = {name: _as_it_is(stored) for name, stored in network.file.tensors.items()}
    for is_decoder, _, parameters in _halves(network):
        for parameter in parameters.used.values():
            new_type = _type_for(parameter, kind, network.family, is_decoder)
            tensors[parameter.stored_name] = _as_it_is(parameter.stored, new_type)
    return network.file.metadata, tensors


def _translated(network: Network, kind: StorageType) -> Contents:
    """The keys and tensors of any other source, in the dialect that we write."""
    family, target = network.family, network.family.dialects[0]
    metadata, tensors, configs = target.written_marks(), {}, {}
    for is_decoder, config, parameters in _halves(network):
        names: Names | None = target.decoder if is_decoder else target.encoder
        assert names, "the dialect that is written holds all that the others do"
        configs[is_decoder] = config
        metadata |= names.write_config(config)
        for name, parameter in parameters.used.items():
            new_type = _type_for(parameter, kind, family, is_decoder)
            tensors[names.stored_names(name)[0]] = _as_it_is(parameter.stored, new_type)
    if reason := network.file.metadata.get(ENCODER_ONLY_KEY):
        return metadata | {ENCODER_ONLY_KEY: reason}, tensors
    extras = (
        family.extras(network.file, configs[False], configs.get(True))
        if family.extras
        else Extras()
    )
    tensors |= {name: _as_it_is(Stored.of(values)) for name, values in extras.tensors.items()}
    return metadata | dict(extras.metadata), tensors


def _contents(source: ModelFile, kind: StorageType, may_lack_text: bool = True) -> Contents:
    if source.container == "gguf":
        return _retyped(build_network(source), kind)
    try:
        return _translated(build_network(source), kind)
    except EncoderOnlyError as lack:
        if not may_lack_text:
            raise
        marked = replace(source, metadata=source.metadata | {ENCODER_ONLY_KEY: lack.reason})
        return _translated(build_network(marked), kind)


def check_whole(checkpoint: ModelFile, may_lack_text: bool) -> None:
    """Raise if it lacks anything that a conversion needs."""
    _contents(checkpoint, F32, may_lack_text)


def write_converted(source: ModelFile, name: str, type_name: str, path: Path) -> None:
    kind = storage_type(type_name)
    metadata, tensors = _contents(source, kind)
    if reason := metadata.get(ENCODER_ONLY_KEY):
        _log.warning("%s can only encode: %s", name, reason)
    name = name.encode(errors="replace").decode()  # A file's name need not be UTF-8.
    write_gguf(path, {"general.name": name} | metadata | _labels(kind), tensors)


def _random_values(name: str, parameter: Parameter) -> Iterator[Stored]:
    """A tensor of noise, seeded by its name and scaled so that activations stay near one."""
    shape, role = parameter.stored.shape, parameter.role
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    is_product = role in (Role.MATRIX, Role.KERNEL)
    for start, stop in row_ranges(shape, pieces=4):
        values = generator.random((stop - start, *shape[1:]), np.float32)
        values -= 0.5
        values *= math.sqrt(12 / math.prod(shape[1:])) if is_product else 0.4
        yield Stored.of(values + 1 if role is Role.GAIN else values)


def write_random(
    name: str, type_name: str, path: Path, vocabulary: dict[str, Any] | None = None
) -> None:
    """The encoder of a catalogue entry or, given the keys of a vocabulary, its decoder."""
    family, published = CATALOGUE[name]
    kind, dialect = storage_type(type_name), family.dialects[0]
    names, config = dialect.encoder, published.config
    build: Callable[[Any, Parameters], object] = family.encoder
    if is_decoder := vocabulary is not None:
        assert family.decoder and dialect.decoder
        names, config, build = dialect.decoder, published.decoder, family.decoder.network
    build(config, parameters := Parameters(names, None))
    metadata = dialect.written_marks() | names.write_config(config)
    tensors = {
        parameter.stored_name: PlannedTensor(
            _type_for(parameter, kind, family, is_decoder),
            parameter.stored.shape,
            partial(_random_values, own_name, parameter),
        )
        for own_name, parameter in parameters.used.items()
    }
    labels = {"general.name": f"random:{name}", RANDOM_KEY: True, **_labels(kind)}
    write_gguf(path, metadata | labels | (vocabulary or {}), tensors)
