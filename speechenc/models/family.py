"""What a family provides: an encoder, its dialects, and its published sizes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from speechenc.arrays import Bytes, Floats, Seconds
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.windows import Windowing
from speechenc.engines.tensor import Tensor
from speechenc.models.decoding.transcriber import Transcriber
from speechenc.models.dialect import Dialect, Names
from speechenc.models.parameters import Parameters
from speechenc.results import Layer
from speechenc.store.model_file import ModelFile, as_model_error
from speechenc.text.alphabet import Alphabet

States = Iterator[tuple[Layer, Tensor]]


@dataclass(frozen=True)
class Grid:
    """Where a layer's frames begin: `count` of them in every `period` samples, `step` apart."""

    period: int
    count: int = 1
    step: float = 0

    @property
    def rate(self) -> float:
        return SAMPLE_RATE * self.count / self.period

    def frames_before(self, sample: int) -> int:
        """The number of frames in the periods that begin before a sample."""
        return -(-sample // self.period) * self.count

    def times(self, first: int, stop: int) -> Seconds:
        periods, within = np.divmod(np.arange(first, stop), self.count)
        return np.asarray((periods * self.period + within * self.step) / SAMPLE_RATE, np.float64)


class ImageEncoder(Protocol):
    """A tower that makes a row of each patch of a picture."""

    def scaled(self, size: tuple[int, int]) -> tuple[int, int]: ...

    def features(self, pixels: Bytes) -> Floats: ...

    def forward(self, x: Tensor) -> Tensor: ...


class Encoder(ABC):
    """A front end and a network. The constructor takes the family's config and `Parameters`."""

    depth: int
    """The number of blocks."""
    shortest: int
    """The fewest samples that give a frame."""
    windowing: Windowing
    alphabet: Alphabet | None = None
    """The symbols of the `ctc` layer, if there is one."""
    images: ImageEncoder | None = None
    longest: float = math.inf
    """The most seconds that the network can take in one pass."""

    def padded_length(self, samples: int) -> int:
        """The samples that `features` lengthens a clip to. Frames past its end are cut off."""
        return samples

    @abstractmethod
    def grid(self, layer: Layer) -> Grid: ...

    @abstractmethod
    def features(self, samples: Floats) -> Floats:
        """The front end: `[frames, width]`."""

    @abstractmethod
    def forward(self, x: Tensor) -> States:
        """Yield layers 0 to `depth`, `encoder`, `output` and any `ctc` logits, one segment a clip.

        The caller stops asking once it has the layers it wants.
        """


@dataclass(frozen=True)
class Published:
    repository: str
    """Its place on the hub: `org/repo` for a checkpoint, or `org/repo/FILE`."""
    config: object
    """Its shape, for `random:` models."""
    decoder: Any = None
    """The shape of its decoder."""


@dataclass(frozen=True)
class Decoder:
    """The text decoder that a family's files hold beside the encoder."""

    config: type
    network: Callable[[Any, Parameters], Any]
    transcriber: type[Transcriber]
    is_in: Callable[[ModelFile], bool] = lambda _: True
    """Whether a file has it, for a family whose encoder also comes alone."""
    takes_4_bits: bool = True
    """False for one so small that they would cost accuracy and save nothing."""

    def build(self, names: Names, file: ModelFile) -> tuple[Any, Any, Parameters]:
        """The config in a file, the network, and the weights that this needs."""
        with as_model_error(file):
            config: Any = names.read_config(file, self.config)
            parameters = Parameters(names, file)
            return config, self.network(config, parameters), parameters


@dataclass(frozen=True)
class Extras:
    """What other tools expect in a file that we write, beyond what the networks ask for."""

    metadata: Mapping[str, Any] = field(default_factory=dict)
    tensors: Mapping[str, Floats] = field(default_factory=dict)


@dataclass(frozen=True)
class Family:
    name: str
    config: type
    encoder: Callable[[Any, Parameters], Encoder]
    dialects: tuple[Dialect, ...]
    """The first is the one that `convert` writes."""
    catalogue: Mapping[str, Published]
    decoder: Decoder | None = None
    extras: Callable[[ModelFile, Any, Any], Extras] | None = None
    """From the source of a conversion, and the configs of its encoder and decoder."""
    full_attention: Callable[[Any], Any] | None = None
    """From a config to one whose attention ignores its windows, for `--attention full`."""
    refusal: Callable[[ModelFile], str | None] | None = None
    """Why a file cannot be run, if it is of a variant that the family does not support."""
    kernel_type: str = "f16"
    """What convolutions are stored as, in any file but an `f32` one."""
    always_f32: bool = False
    """Whether it stays `f32` whatever type is asked for, being too small to gain from another."""
