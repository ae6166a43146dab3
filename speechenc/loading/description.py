"""What a model is, and what it offers."""

import math
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from speechenc.audio import SAMPLE_RATE
from speechenc.engines.tensor import Input, Tensor
from speechenc.errors import UsageError
from speechenc.loading.naming import RandomWeights, parse_name
from speechenc.loading.open import open_network
from speechenc.models.detector import Detector
from speechenc.models.dialect import Names
from speechenc.models.family import Encoder
from speechenc.models.parameters import Parameters
from speechenc.models.registry import CATALOGUE
from speechenc.options import LoadOptions, Name
from speechenc.results import Layer
from speechenc.store.model_file import RANDOM_KEY, as_model_error


@dataclass(frozen=True)
class LayerShape:
    layer: str
    width: int
    frame_rate: float


@dataclass(frozen=True)
class Description:
    model: str
    file: str
    file_bytes: int
    family: str
    dialect: str
    random_weights: bool
    types: dict[str, int]
    """The encoder's parameters in each storage type, most first."""
    layers: list[LayerShape]
    shortest_seconds: float
    commands: list[str]


@dataclass(frozen=True)
class CatalogueEntry:
    name: str
    repository: str
    family: str
    parameters: int
    commands: list[str]


def _commands(encoder: Encoder, has_decoder: bool) -> list[str]:
    if isinstance(encoder, Detector):
        return ["encode", "vad"]
    if encoder.alphabet:
        return ["encode", "ctc", "transcribe", "align"]
    return ["encode", "transcribe"] if has_decoder else ["encode"]


def _types(parameters: Parameters) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for parameter in parameters.used.values():
        counts[parameter.stored.type.name] += math.prod(parameter.stored.shape)
    return dict(counts.most_common())


def _layers(encoder: Encoder) -> list[LayerShape]:
    frames, width = encoder.features(np.zeros(max(encoder.shortest, SAMPLE_RATE), np.float32)).shape
    states = encoder.forward(Tensor(Input(), (), (frames,), width))
    widths: dict[Layer, int] = {"features": width}
    widths.update((layer, x.width) for layer, x in states)
    labels: dict[Layer, str] = {0: f"0-{encoder.depth}"}
    return [
        LayerShape(labels.get(layer, str(layer)), width, encoder.grid(layer).rate)
        for layer, width in widths.items()
        if layer == 0 or isinstance(layer, str)
    ]


def describe(name: Name) -> Description:
    network, _, find_decoder = open_network(name, LoadOptions())
    file = network.file
    with as_model_error(file):
        layers = _layers(network.encoder)
    # A random decoder is only written for what runs it.
    is_random = isinstance(parse_name(name)[0], RandomWeights)
    has_decoder = (network.family.decoder if is_random else find_decoder(False)) is not None
    return Description(
        model=os.fspath(name),
        file=str(file.path),
        file_bytes=file.path.stat().st_size,
        family=network.family.name,
        dialect=network.dialect.name,
        random_weights=RANDOM_KEY in file.metadata,
        types=_types(network.parameters),
        layers=layers,
        shortest_seconds=network.encoder.shortest / SAMPLE_RATE,
        commands=_commands(network.encoder, has_decoder),
    )


class _OwnNames(Names):
    """Spares looking up a dialect's names for all 20,000 tensors of the catalogue."""

    def stored_names(self, name: str) -> list[str]:
        return [name]


def published_encoders() -> Iterator[tuple[str, Encoder, Parameters]]:
    """Each catalogue entry's name and encoder, whose weights only stand for their shapes."""
    for name, (family, published) in CATALOGUE.items():
        parameters = Parameters(_OwnNames({}), None)
        yield name, family.encoder(published.config, parameters), parameters


def catalogue() -> list[CatalogueEntry]:
    entries = []
    for name, encoder, parameters in published_encoders():
        (family, published), size = CATALOGUE[name], sum(_types(parameters).values())
        commands = _commands(encoder, family.decoder is not None)
        entries.append(CatalogueEntry(name, published.repository, family.name, size, commands))
    return entries


def cannot_serve(name: str, command: str, reason: str) -> UsageError:
    able = {
        entry.family: entry.name for entry in reversed(catalogue()) if command in entry.commands
    }
    examples = ", ".join(reversed(able.values()))
    return UsageError(
        f"{name} cannot run `{command}`: {reason}; models that can include {examples}"
    )
