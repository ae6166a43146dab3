"""What an engine's passes cost: arithmetic, device memory, and time per kind of operation."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from speechenc.engines import tensor as steps
from speechenc.engines.native import Node
from speechenc.engines.tensor import Tensor, ancestry


@dataclass
class Meter:
    """Totals of what passes cost. Set one as an engine's `meter`, and every pass adds to it."""

    profiles: bool = False
    """Whether to stop after each node and time it, which slows a pass down."""
    operations: int = 0
    device_bytes: int = 0
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def timer(self, kind_of: Callable[[Node], str]) -> Callable[[Node], None]:
        """A callback for each finished node, which adds the time since the last to `seconds`."""
        start = time.perf_counter()

        def lap(node: Node) -> None:
            nonlocal start
            elapsed = time.perf_counter() - start
            self.seconds[kind_of(node)] += elapsed
            start = time.perf_counter()

        return lap


def count_operations(outputs: Sequence[Tensor]) -> int:
    """The multiplications and additions of products, convolutions and attention within segments.

    These are what the model calls for, whatever a lowering pads or skips.
    """
    return 2 * sum(map(_multiplications, ancestry(outputs)))


def _multiplications(x: Tensor) -> int:
    match x.step:
        case steps.Product(matrix):
            return x.rows * x.width * matrix.inputs * matrix.taps
        case steps.WeightedSum(_, weights):
            return x.rows * weights.size
        case steps.Recur(matrix):
            return (x.rows - len(x.segments)) * matrix.outputs * matrix.inputs
        case steps.Attend(origin=origin, bias=bias):
            pairs = sum(q * k for q, k in zip(x.segments, x.sources[1].segments, strict=True))
            return pairs * x.width * (3 if origin is not None and bias is None else 2)
    return 0
