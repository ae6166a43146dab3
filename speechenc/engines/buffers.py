"""Buffers on a device for tensors that outlive a graph."""

from speechenc.engines.devices import Device
from speechenc.engines.native import Node, ggml
from speechenc.errors import DeviceError

# Drivers round every allocation up, and Vulkan allows only a few thousand of them.
_SHARED_BYTES, _SMALL_BYTES = 1 << 22, 1 << 19


class Buffers:
    def __init__(self, device: Device) -> None:
        self.device = device
        self._kind = ggml.ggml_backend_dev_buffer_type(device.handle)
        self._sizes: dict[int, int] = {}
        self._shared, self._used = 0, _SHARED_BYTES

    @property
    def held(self) -> int:
        """The bytes allocated on the device."""
        return sum(self._sizes.values())

    def _new(self, size: int) -> int:
        if not (buffer := ggml.ggml_backend_buft_alloc_buffer(self._kind, size)):
            raise DeviceError(f"{self.device.name}: out of memory; try a smaller model, or `:q8_0`")
        self._sizes[buffer] = size
        return int(buffer)

    def place(self, node: Node) -> int:
        """Put a tensor in a buffer of its own, which can be freed."""
        buffer = self._new(ggml.ggml_backend_buft_get_alloc_size(self._kind, node))
        ggml.ggml_backend_tensor_alloc(buffer, node, ggml.ggml_backend_buffer_get_base(buffer))
        return buffer

    def place_permanently(self, node: Node) -> int:
        """Put a tensor where it stays until `close`; small ones share a buffer."""
        size = ggml.ggml_backend_buft_get_alloc_size(self._kind, node)
        if size > _SMALL_BYTES:
            return self.place(node)
        size += -size % ggml.ggml_backend_buft_get_alignment(self._kind)
        if self._used + size > _SHARED_BYTES:
            self._shared, self._used = self._new(_SHARED_BYTES), 0
        address = ggml.ggml_backend_buffer_get_base(self._shared) + self._used
        ggml.ggml_backend_tensor_alloc(self._shared, node, address)
        self._used += size
        return self._shared

    def borrow(self, node: Node, address: int, size: int) -> int:
        """Leave a tensor where it is in the host's memory."""
        buffer = ggml.ggml_backend_dev_buffer_from_host_ptr(self.device.handle, address, size, size)
        ggml.ggml_backend_tensor_alloc(buffer, node, address)
        self._sizes[buffer] = 0
        return int(buffer)

    def free(self, buffer: int) -> None:
        del self._sizes[buffer]
        ggml.ggml_backend_buffer_free(buffer)

    def close(self) -> None:
        for buffer in list(self._sizes):
            self.free(buffer)
