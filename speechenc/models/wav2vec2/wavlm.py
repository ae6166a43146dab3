"""WavLM: wav2vec 2.0 whose attention adds a learnt bias for each distance, gated by each frame.

Chen et al., "WavLM: Large-Scale Self-Supervised Pre-Training for Full Stack Speech Processing".
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from speechenc.arrays import Floats
from speechenc.engines import ops
from speechenc.engines.storage import Stored
from speechenc.engines.tensor import Tensor
from speechenc.engines.weights import Matrix
from speechenc.models.layers.transformer import BlockShape, TransformerBlock
from speechenc.models.parameters import Parameters, Role
from speechenc.models.wav2vec2.network import Config, Wav2Vec2


@dataclass(frozen=True)
class WavLMConfig(Config):
    buckets: int = 320
    farthest: int = 800
    """The distance from which on all share a bucket."""


class DistanceBias:
    """Each head's bias for buckets of distances: exact ones nearby, then logarithmic, as in T5."""

    def __init__(self, config: WavLMConfig, parameters: Parameters) -> None:
        self._half, self._farthest = config.buckets // 2, config.farthest
        if not 0 < self._half // 2 < config.farthest:
            raise ValueError(f"{config.buckets} buckets do not fit a distance of {config.farthest}")
        self._buckets = parameters.array("rel_bias.weight", config.buckets, config.heads)
        self.table = lru_cache(maxsize=1)(self._table)  # All blocks ask for the same.

    def _table(self, length: int) -> Floats:
        """`[heads, distances]` for a segment of that length, with distance 0 in the middle."""
        reach, exact = min(length, self._farthest), self._half // 2
        distances = np.arange(-reach, reach + 1)
        sizes = np.abs(distances).astype(np.float32)
        far = np.log(np.maximum(sizes / exact, 1)) / math.log(self._farthest / exact)
        far = np.minimum(exact + far * (self._half - exact), self._half - 1)
        buckets = np.where(sizes < exact, sizes, far).astype(int) + self._half * (distances > 0)
        return np.ascontiguousarray(self._buckets[buckets].T)


class Gate:
    """How much of the bias each frame takes in each head, from that head's share of the frame."""

    def __init__(self, shape: BlockShape, bias: DistanceBias, parameters: Parameters) -> None:
        self._bias, heads, size = bias, shape.heads, shape.head_size
        # Its eight outputs are summed in fours. Those sums for all heads make one product.
        weights = parameters.array("gate.weight", 8, size).reshape(2, 4, size).sum(1)
        biases = parameters.array("gate.bias", 8).reshape(2, 4).sum(1)
        blocks = np.concatenate([np.kron(np.eye(heads), row) for row in weights])
        self._sums = Matrix((Stored.of(blocks),), biases.repeat(heads))
        parameters.matrices.append(self._sums)
        self._gain = parameters.array("gate_gain", heads, role=Role.GAIN)
        self._minus_one, self._two = (np.full(heads, n, np.float32) for n in (-1, 2))

    def __call__(self, x: Tensor) -> ops.GatedBias:
        heads, table = len(self._gain), self._bias.table(max(x.segments))
        first, second = ops.sigmoid(ops.linear(x, self._sums)).split(heads, heads)
        gates = first * (second * self._gain + self._minus_one) + self._two
        return ops.GatedBias(gates, table, table.shape[1] // 2)


class WavLM(Wav2Vec2):
    config: WavLMConfig

    def _blocks(self, shape: BlockShape, parameters: Parameters) -> list[TransformerBlock]:
        bias = DistanceBias(self.config, parameters / 0 / "attn")  # The first lends it to all.
        return [
            TransformerBlock(shape, parameters / n, Gate(shape, bias, parameters / n / "attn"))
            for n in range(self.depth)
        ]
