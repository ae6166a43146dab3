"""Tensors that outlive a graph. Weights stay in place for the CPU, and are copied for others."""

import numpy as np

from speechenc.arrays import Floats
from speechenc.engines.devices import Device
from speechenc.engines.graph import Arena, upload
from speechenc.engines.memory import Memory
from speechenc.engines.native import Node, ggml
from speechenc.engines.storage import F32, Stored
from speechenc.engines.weights import Matrix
from speechenc.errors import DeviceError

_ALIGNMENT = 32


def new_buffer(device: Device, node: Node) -> int:
    kind = ggml.ggml_backend_dev_buffer_type(device.handle)
    size = ggml.ggml_backend_buft_get_alloc_size(kind, node)
    if not (buffer := ggml.ggml_backend_buft_alloc_buffer(kind, size)):
        raise DeviceError(f"{device.name}: out of memory; try a smaller model, or `:q8_0`")
    return int(buffer)


class ResidentMemory:
    """A cache as one tensor: each row holds a token's keys and then its values."""

    def __init__(self, device: Device, memory: Memory) -> None:
        self._arena = Arena()
        self.node = self._arena.leaf(F32.code, (memory.rows, 2 * memory.heads * memory.head_size))
        self._buffer = new_buffer(device, self.node)
        ggml.ggml_backend_tensor_alloc(
            self._buffer, self.node, ggml.ggml_backend_buffer_get_base(self._buffer)
        )
        ggml.ggml_backend_buffer_clear(self._buffer, 0)  # A masked row must still be finite.

    def close(self) -> None:
        ggml.ggml_backend_buffer_free(self._buffer)
        self._arena.close()


class ResidentWeights:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._arena = Arena()
        self._buffers: list[int] = []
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
        in_place = self._device.is_cpu and data.ctypes.data % _ALIGNMENT == 0
        if in_place:
            self._borrowed.append(data)
            buffer = ggml.ggml_backend_dev_buffer_from_host_ptr(
                self._device.handle, data.ctypes.data, data.nbytes, data.nbytes
            )
        else:
            buffer = new_buffer(self._device, node)
        self._buffers.append(buffer)
        ggml.ggml_backend_buffer_set_usage(buffer, ggml.GGML_BACKEND_BUFFER_USAGE_WEIGHTS)
        ggml.ggml_backend_tensor_alloc(buffer, node, ggml.ggml_backend_buffer_get_base(buffer))
        if not in_place:
            upload(node, data)
        return node

    def close(self) -> None:
        while self._buffers:
            ggml.ggml_backend_buffer_free(self._buffers.pop())
        self._arena.close()
        self._borrowed.clear()


def _flattened(matrix: Matrix) -> Stored:
    shape = (matrix.outputs, matrix.taps * matrix.inputs)
    kind, *others = {part.type for part in matrix.parts}
    if matrix.taps > 1 or others:
        # Raw samples overflow no type, but lose their quiet parts in anything but float32.
        kind = kind if not others and kind.holds(shape) and matrix.inputs > 1 else F32
        return Stored.of(matrix.floats().reshape(shape), kind)
    data = [part.data for part in matrix.parts]
    return Stored(kind, shape, data[0] if len(data) == 1 else np.concatenate(data))
