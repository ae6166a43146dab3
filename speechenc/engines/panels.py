"""Weights repacked for the tuned kernels, written once to the cache and then memory-mapped."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speechenc.arrays import Bytes
from speechenc.engines.kernels.compiler import Call, version
from speechenc.engines.kernels.layout import Layout, divide_up, layout_for
from speechenc.engines.kernels.packing import pack_weights
from speechenc.engines.kernels.processors import Precision, Processor
from speechenc.engines.weights import Matrix
from speechenc.files import cache_folder, cached, digest, mapped


@dataclass(frozen=True)
class Panels:
    layout: Layout
    taps: int
    blocks: int
    """Of one group's inputs at one tap."""
    data: Bytes
    """One panel per row, group after group."""


@dataclass(frozen=True)
class _Plan:
    matrix: Matrix
    layout: Layout
    taps: int
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        matrix, layout = self.matrix, self.layout
        panels = matrix.groups * divide_up(matrix.outputs // matrix.groups, layout.panel)
        return panels, self.taps * layout.blocks(self.width) * layout.weight_block_bytes

    def packed(self, processor: Processor) -> Bytes:
        groups = self.matrix.groups
        data = np.empty(self.shape, np.uint8)
        rows = self.matrix.floats().reshape(self.matrix.outputs, -1)
        for out, part in zip(np.split(data, groups), np.split(rows, groups), strict=True):
            sizes = {"outputs": len(part), "taps": self.taps, "width": self.width}
            Call(
                processor, pack_weights, {"out": out, "rows": part, "layout": self.layout, **sizes}
            )()
        return data

    def panels(self, data: Bytes) -> Panels:
        return Panels(self.layout, self.taps, self.layout.blocks(self.width), data)


def _plan(processor: Processor, matrix: Matrix, highest: Precision) -> _Plan:
    taps, width, precision = matrix.taps, matrix.inputs, highest
    if matrix.inputs * matrix.groups == 1:
        # Its taps arrive as one row. They are raw samples, whose quiet parts need every bit.
        taps, width, precision = 1, taps, Precision.FLOAT
    elif all(part.type.is_quantised for part in matrix.parts):
        precision = Precision.BITS_8
    return _Plan(matrix, layout_for(processor, precision, width), taps, width)


def pack(
    processor: Processor, matrices: Sequence[Matrix], highest: Precision, key: str | None
) -> dict[Matrix, Panels]:
    """Repack for products of at most the `highest` precision; without a `key`, in memory."""
    plans = [_plan(processor, matrix, highest) for matrix in matrices]
    if key is None:
        return {plan.matrix: plan.panels(plan.packed(processor)) for plan in plans}

    def write(path: Path) -> None:
        with path.open("wb") as file:
            for plan in plans:
                file.write(plan.packed(processor).data)

    sizes = [plan.shape[0] * plan.shape[1] for plan in plans]
    source, _, state = key.rpartition(".")
    stem = f"{source}.{processor.name}"
    path = cache_folder() / "panels" / f"{stem}.{digest(state, version(), sizes)}.bin"
    data = np.frombuffer(mapped(cached(path, write, replaces=f"{stem}.*.bin")), np.uint8)
    parts = np.split(data, np.cumsum(sizes[:-1]))
    return {
        plan.matrix: plan.panels(part.reshape(plan.shape))
        for plan, part in zip(plans, parts, strict=True)
    }
