"""Tensors that outlive a graph. Weights stay in place on the host, and are copied to a GPU."""

import numpy as np

from speechenc.arrays import Floats
from speechenc.engines.buffers import Buffers
from speechenc.engines.graph import Arena, upload
from speechenc.engines.kv_cache import KVCache
from speechenc.engines.native import Node, ggml
from speechenc.engines.storage import F16, F32, Stored
from speechenc.engines.weights import Matrix

_ALIGNMENT = 32
_FLASH_ROWS = 256  # CUDA's kernels for few queries need a multiple of this many keys.


class ResidentCache:
    """A cache as one tensor: each row holds a token's keys and then its values."""

    def __init__(self, buffers: Buffers, cache: KVCache, flash_size: int | None) -> None:
        """Allocate it. With a `flash_size`, heads are padded to that and held in 16 bits."""
        self._buffers, self._arena = buffers, Arena()
        self.is_flash, self.head_size = flash_size is not None, flash_size or cache.head_size
        shape = (self.span(cache.rows), 2 * cache.heads * self.head_size)
        self.node = self._arena.leaf((F16 if self.is_flash else F32).code, shape)
        self._buffer = buffers.place(self.node)
        ggml.ggml_backend_buffer_clear(self._buffer, 0)  # A masked row must still be finite.

    def span(self, rows: int) -> int:
        """How many rows to attend to, under a mask, for those in use."""
        return rows + -rows % _FLASH_ROWS if self.is_flash else rows

    def copy_from(self, smaller: ResidentCache) -> None:
        """Fill the first rows. They go through the host, since ggml copies only equal shapes."""
        data = np.empty(ggml.ggml_nbytes(smaller.node), np.uint8)
        ggml.ggml_backend_tensor_get(smaller.node, data.ctypes.data, 0, data.nbytes)
        upload(self.node, data)

    def close(self) -> None:
        self._buffers.free(self._buffer)
        self._arena.close()


class ResidentWeights:
    def __init__(self, buffers: Buffers) -> None:
        self._buffers, self._arena = buffers, Arena()
        self._borrowed: list[object] = []
        self._matrices: dict[Matrix, list[Node]] = {}
        self._arrays: dict[int, Node] = {}

    def matrix(self, matrix: Matrix) -> list[Node]:
        """One `[outputs, taps * inputs]` tensor per group."""
        if matrix not in self._matrices:
            rows, size = _flattened(matrix), matrix.outputs // matrix.groups
            self._matrices[matrix] = [
                self._place(rows.part(first, first + size))
                for first in range(0, matrix.outputs, size)
            ]
        return self._matrices[matrix]

    def array(self, values: Floats) -> Node:
        if id(values) not in self._arrays:
            self._borrowed.append(values)  # Its id must not pass to another array.
            self._arrays[id(values)] = self._place(Stored.of(values))
        return self._arrays[id(values)]

    def _place(self, stored: Stored) -> Node:
        node, data = self._arena.leaf(stored.type.code, stored.shape), stored.data
        if not self._buffers.device.is_gpu and data.ctypes.data % _ALIGNMENT == 0:
            self._borrowed.append(data)
            buffer = self._buffers.borrow(node, data.ctypes.data, data.nbytes)
        else:
            buffer = self._buffers.place_permanently(node)
            upload(node, data)
        ggml.ggml_backend_buffer_set_usage(buffer, ggml.GGML_BACKEND_BUFFER_USAGE_WEIGHTS)
        return node

    def close(self) -> None:
        self._arena.close()
        self._borrowed.clear()


def _flattened(matrix: Matrix) -> Stored:
    shape = (matrix.outputs, matrix.taps * matrix.inputs)
    kind, *others = {part.type for part in matrix.parts}
    if matrix.taps > 1 or others:
        # Raw samples overflow no type, but lose their quiet parts in anything but float32.
        keeps_type = not others and kind.holds(shape) and matrix.inputs > 1
        return Stored.of(matrix.floats().reshape(shape), kind if keeps_type else F32)
    data = [part.data for part in matrix.parts]
    return Stored(kind, shape, data[0] if len(data) == 1 else np.concatenate(data))
