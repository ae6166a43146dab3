"""Weights repacked for the tuned kernels, written once to the cache and then memory-mapped."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from speechenc.arrays import Bytes
from speechenc.engines.kernels.compiler import Call, version
from speechenc.engines.kernels.instruction_sets import InstructionSet, Precision
from speechenc.engines.kernels.layout import Layout, divide_up, layout_for
from speechenc.engines.kernels.packing import pack_weights
from speechenc.engines.tuned.q4_panels import is_q4, q4_panels
from speechenc.engines.weights import Matrix
from speechenc.errors import DeviceError
from speechenc.files import cache_folder, cached, digest
from speechenc.mapping import mapped

_WIDEST_FEATURES = 128  # A convolution this narrow may be reading mel bands.
_NARROWEST_ROTATED = 512


@dataclass(frozen=True)
class Panels:
    layout: Layout
    taps: int
    blocks: int
    """The blocks of one group's inputs at one tap."""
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

    def packed(self, isa: InstructionSet) -> Bytes:
        if self.layout.arithmetic.is_4_bit:
            return q4_panels(self.matrix, self.layout)
        groups = self.matrix.groups
        data = np.empty(self.shape, np.uint8)
        rows = self.matrix.floats().reshape(self.matrix.outputs, -1)
        for out, part in zip(np.split(data, groups), np.split(rows, groups), strict=True):
            sizes = {"outputs": len(part), "taps": self.taps, "width": self.width}
            Call(isa, pack_weights, {"out": out, "rows": part, "layout": self.layout, **sizes})()
        return data

    def panels(self, data: Bytes) -> Panels:
        return Panels(self.layout, self.taps, self.layout.blocks(self.width), data)


def _plan(isa: InstructionSet, matrix: Matrix, model: Precision, bytes_: Precision) -> _Plan:
    """How to pack a matrix. Convolutions, which files keep in floats, follow the model's type."""
    taps, width = matrix.taps, matrix.inputs
    precision = Precision.FLOAT if model is Precision.FLOAT else Precision.BITS_16
    is_wide = width * matrix.groups > _WIDEST_FEATURES
    is_inner_convolution = matrix.kernel and is_wide and not layout_for(isa, bytes_, width).padded
    if matrix.inputs * matrix.groups == 1:
        # Its taps arrive as one row. They are raw samples, whose quiet parts need every bit.
        taps, width, precision = 1, taps, Precision.FLOAT
    elif is_q4(matrix):
        precision = Precision.BITS_4
    elif matrix.is_quantised or (model is Precision.BITS_8 and is_inner_convolution):
        precision = bytes_
    return _Plan(matrix, layout_for(isa, precision, width), taps, width)


def precision_of(matrices: Sequence[Matrix]) -> Precision:
    if any(matrix.is_quantised for matrix in matrices):
        return Precision.BITS_8
    # llama.cpp keeps convolutions in float16 even in a float32 file.
    linear = [matrix for matrix in matrices if matrix.taps == 1] or matrices
    return Precision.FLOAT if all(matrix.is_float32 for matrix in linear) else Precision.BITS_16


def _worth_rotating(isa: InstructionSet, matrices: Sequence[Matrix]) -> set[Matrix]:
    """Those of an encoder. Rounding a second time would cost the smallest models words."""
    if 2 * sum(matrix.inputs < _NARROWEST_ROTATED for matrix in matrices) <= len(matrices):
        return set(matrices)
    needs_rotation = isa.bits_8.input_bytes > 1  # To multiply bytes at all.
    return {matrix for matrix in matrices if needs_rotation and not matrix.is_quantised}


def pack(
    isa: InstructionSet, matrices: Sequence[Matrix], key: str | None, is_decoder: bool
) -> dict[Matrix, Panels]:
    """Repack a network's matrices; without a `key`, in memory."""
    precision = precision_of(matrices)
    # Rounding again gains nothing for a decoder's few rows.
    rotated = set() if is_decoder else _worth_rotating(isa, matrices)
    plans = [
        _plan(isa, each, precision, Precision.ROTATED_8 if each in rotated else Precision.BITS_8)
        for each in matrices
    ]
    if key is None:
        return {plan.matrix: plan.panels(plan.packed(isa)) for plan in plans}

    def write(path: Path) -> None:
        with path.open("wb") as file:
            for plan in plans:
                for rows in plan.matrix.pieces(plan.layout.panel):
                    file.write(replace(plan, matrix=rows).packed(isa).data)

    sizes = [plan.shape[0] * plan.shape[1] for plan in plans]
    source, _, state = key.rpartition(".")
    stem = f"{source}.{isa.name}"
    path = cache_folder() / "panels" / f"{stem}.{digest(state, version(), sizes)}.bin"
    try:
        data = np.frombuffer(mapped(cached(path, write, replaces=f"{stem}.*.bin")).data, np.uint8)
    except OSError as error:
        raise DeviceError(f"{path}: cannot read: {error.strerror}") from error
    parts = np.split(data, np.cumsum(sizes[:-1]))
    return {
        plan.matrix: plan.panels(part.reshape(plan.shape))
        for plan, part in zip(plans, parts, strict=True)
    }
