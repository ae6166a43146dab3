"""A ggml graph under construction, and what a lowering must do to fill one."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from speechenc.engines.kv_cache import KVCache
from speechenc.engines.native import Node, ggml
from speechenc.engines.tensor import Tensor
from speechenc.engines.weights import Matrix

_TYPE_CODES = {
    np.dtype(np.float32): ggml.GGML_TYPE_F32,
    np.dtype(np.float16): ggml.GGML_TYPE_F16,
    np.dtype(np.int32): ggml.GGML_TYPE_I32,
}
_CALLS_PER_CONTEXT = 256
_TENSORS_PER_CALL = 2


class Arena:
    """Tensor descriptions without a fixed capacity: overfilling a ggml context aborts."""

    def __init__(self) -> None:
        self._contexts: list[int] = []
        self._calls = 0

    @property
    def capacity(self) -> int:
        """An upper bound on the number of tensors made so far."""
        return self._calls * _TENSORS_PER_CALL

    def context(self, size: int) -> int:
        context: int = ggml.ggml_init(ggml.ggml_init_params(size, None, True))
        self._contexts.append(context)
        return context

    def make(self, function: Callable[..., Node], *arguments: object) -> Node:
        """Call a ggml function whose first argument is a context."""
        if self._calls % _CALLS_PER_CONTEXT == 0:
            size = _CALLS_PER_CONTEXT * _TENSORS_PER_CALL * ggml.ggml_tensor_overhead()
            self._current = self.context(size)
        self._calls += 1
        return function(self._current, *arguments)

    def leaf(self, type_code: int, shape: tuple[int, ...]) -> Node:
        sizes = (ctypes.c_int64 * len(shape))(*reversed(shape))
        return self.make(ggml.ggml_new_tensor, type_code, len(shape), sizes)

    def close(self) -> None:
        while self._contexts:
            ggml.ggml_free(self._contexts.pop())


class Graph(Arena):
    def __init__(self) -> None:
        super().__init__()
        self.inputs: dict[Tensor, Node] = {}
        self.constants: list[tuple[Node, NDArray[Any]]] = []
        self.before_each_run: list[Callable[[], None]] = []
        self.leaves: list[Node] = []
        """The nodes that the host fills."""
        self._adopted = 0
        self._kept_alive: list[object] = []

    @property
    def capacity(self) -> int:
        return super().capacity + self._adopted

    def adopt(self, nodes: Arena, arguments: object) -> None:
        """Make room for nodes that outlive this graph, and keep alive what they point to."""
        self._adopted += nodes.capacity
        self._kept_alive.append(arguments)

    def input(self, tensor: Tensor) -> Node:
        node = self.inputs[tensor] = self.leaf(ggml.GGML_TYPE_F32, (tensor.rows, tensor.width))
        ggml.ggml_set_input(node)
        self.leaves.append(node)
        return node

    def constant(self, values: NDArray[Any]) -> Node:
        """A leaf that is filled once."""
        node = self.leaf(_TYPE_CODES[values.dtype], values.shape)
        self.leaves.append(node)
        ggml.ggml_set_input(node)
        ggml.ggml_set_output(node)  # The allocator recycles inputs that are not also outputs.
        self.constants.append((node, np.ascontiguousarray(values)))
        return node

    def varying(self, make: Callable[[], NDArray[Any]]) -> Node:
        """A leaf that is filled anew before each run."""
        node = self.constant(make())
        self.constants.pop()
        self.before_each_run.append(lambda: upload(node, np.ascontiguousarray(make())))
        return node

    def expand(self, outputs: Sequence[Node], size: int) -> Any:
        """The `ggml_cgraph` that computes `outputs`, with room for `size` nodes."""
        context = self.context(ggml.ggml_graph_overhead_custom(size, False))
        nodes = ggml.ggml_new_graph_custom(context, size, False)
        for node in outputs:
            ggml.ggml_set_output(node)
            ggml.ggml_build_forward_expand(nodes, node)
        return nodes


class Lowering(Protocol):
    """One way to run the steps of `tensor.py` on ggml."""

    name: str

    def prepare(self, matrices: Sequence[Matrix], key: str | None) -> None:
        """Get a model's weights ready. `key` names their values, if they may be cached."""

    def allocate(self, cache: KVCache, former: KVCache | None = None) -> None:
        """Make room for a cache, whose first rows are a copy of any `former` one's."""

    def release(self, cache: KVCache) -> None: ...

    def lower(self, graph: Graph, outputs: Sequence[Tensor]) -> list[Node]:
        """Add the nodes that compute `outputs`, each as contiguous float32 rows."""

    def close(self) -> None: ...


def kind_of(node: Node) -> str:
    """ggml's name for a node's operation, or its kernel's name."""
    is_kernel = node[0].op == ggml.GGML_OP_CUSTOM
    return str((node[0].name if is_kernel else ggml.ggml_op_desc(node)).decode().lower())


def upload(node: Node, values: NDArray[Any]) -> None:
    ggml.ggml_backend_tensor_set(node, values.ctypes.data, 0, values.nbytes)
