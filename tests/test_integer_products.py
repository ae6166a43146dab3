"""Products of bytes against exact integer sums, on the rows and weights that come nearest to
overflowing. Arm's kernels run under qemu where that and a linker for Arm are installed."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from reference.corpus import relative_error
from speechenc.engines.kernels import instruction_sets, product, rowwise
from speechenc.engines.kernels.compiler import Call
from speechenc.engines.kernels.epilogue import Epilogue, Target
from speechenc.engines.kernels.instruction_sets import Precision, usable_instruction_sets
from speechenc.engines.kernels.layout import layout_for
from speechenc.engines.kernels.packing import pack_weights
from speechenc.engines.storage import Stored, storage_type
from speechenc.engines.tuned.panels import pack
from speechenc.engines.tuned.q4_panels import q4_panels
from speechenc.engines.weights import Matrix
from tests import emulated_arm

ROWS = 96
NATIVE = usable_instruction_sets()
EMULATED = [isa for isa in instruction_sets._ARM if isa not in NATIVE]


@pytest.fixture(
    params=[isa for isa in (*NATIVE, *EMULATED) if isa.rotated_8.input_bytes == 1],
    ids=lambda isa: isa.name,
)
def isa(request):
    return runnable(request.param)


def runnable(isa):
    if isa in EMULATED and not emulated_arm.is_available():
        pytest.skip("needs qemu-user and binutils-aarch64-linux-gnu")
    return isa


def launch(isa, kernel, **arguments):
    if isa in NATIVE:
        Call(isa, kernel, arguments)()
    else:
        emulated_arm.run(isa, kernel, arguments)


def multiply(isa, layout, rows, weights, height=6, cuts=()):
    """The input blocks, the panels and the product, for `ROWS` rows of each side."""
    width = rows.shape[1]
    ranges = np.array([(*ends, 0) for ends in pairwise([0, *cuts, ROWS])], np.int32)
    blocks, out = layout.blocks(width), np.empty((ROWS, ROWS), np.float32)
    inputs = np.zeros((ROWS, blocks * layout.input_block_bytes), np.uint8)
    panels = np.zeros((ROWS // layout.panel, blocks * layout.weight_block_bytes), np.uint8)
    sizes = dict(taps=1, layout=layout)
    if layout.arithmetic.is_4_bit:
        panels = q4_panels(Matrix((Stored.of(weights, storage_type("q4_1")),)), layout)
    else:
        launch(isa, pack_weights, out=panels, rows=weights, outputs=ROWS, width=width, **sizes)
    epilogue = Epilogue(ranges, len(ranges), width, (), layout)
    launch(isa, rowwise.copy, out=inputs, epilogue=epilogue, x=rows)
    launch(
        isa,
        product.multiply,
        out=out,
        epilogue=epilogue._replace(width=ROWS, target=Target.FLOATS),
        inputs=inputs,
        table=None,
        zeros=None,
        weights=panels,
        groups=1,
        blocks=blocks,
        tiling=product.Tiling(height, layout.panel, layout.panel),
        span=layout.panel,
        **sizes,
    )
    return inputs, panels, out


def unpacked_rows(layout, inputs):
    """`[rows, block]` integers and their scales, for rows of one block."""
    scales = inputs[:, layout.block :].copy().view(np.float32)[:, 0]
    return inputs[:, : layout.block].view(np.int8).astype(np.int64), scales.astype(np.float64)


def unpacked_weights(layout, panels):
    size, offset = layout.weight_values_bytes, layout.arithmetic.weight_offset
    values = panels[:, :size].view(np.uint8 if offset else np.int8).astype(np.int64) - offset
    steps = values.reshape(len(panels), -1, layout.panel, layout.arithmetic.per_step)
    scales = panels[:, size:].copy().view(np.float32).ravel().astype(np.float64)
    return steps.swapaxes(1, 2).reshape(ROWS, -1), scales


def hard_rows(width, seed):
    """Runs of equal values, in one half of each lane or both; then all manner of distributions."""
    random, places = np.random.default_rng(seed), np.arange(width)
    runs = [
        sign * (places < length) * np.isin(places % 4, half)
        for length in (1, 2, 4, 8, 10, 12, 20, width)
        for half in ((0, 1), (0, 1, 2, 3))
        for sign in (1, -1)
    ]
    shape = (16, width)
    others = [
        random.choice([-1, 1], shape) * (random.random(shape) < random.random((16, 1))),
        random.uniform(0.9, 1, shape),
        random.standard_normal(shape),
        random.standard_cauchy(shape),
    ]
    return np.vstack([runs, *others]).astype(np.float32)


@pytest.mark.parametrize(("width", "rotates"), [(64, False), (48, False), (64, True)])
def test_sums_of_bytes_are_exact(isa, width, rotates):
    """Each row meets itself among the weights, which is the worst case of Cauchy-Schwarz."""
    layout = layout_for(isa, Precision.ROTATED_8, width)
    layout = replace(layout, arithmetic=replace(layout.arithmetic, rotates=rotates))
    sizes = [1, 3e-5, 7e12, 1e-14, 1e-19, 1e-23] * 4 if isa in NATIVE else [1]
    for seed, size in enumerate(sizes):
        weights = hard_rows(width, seed)
        inputs, panels, found = multiply(isa, layout, weights * np.float32(size), weights)
        x, x_scales = unpacked_rows(layout, inputs)
        w, w_scales = unpacked_weights(layout, panels)
        expected = x @ w.T * np.outer(x_scales, w_scales)
        np.testing.assert_allclose(found, expected, rtol=3e-7, atol=1e-44)
        if layout.arithmetic.is_bounded and size == 1 and not rotates:
            # The scales give away little, and these rows do come near both limits.
            half = np.arange(width) % 4 < 2
            assert (x[:, half] @ w[:, half].T).max() > 31_000
            assert (x[:, :2] @ (w[:, :2] + layout.arithmetic.weight_offset).T).max() > 32_000


def test_a_last_tile_of_any_height_gives_the_same_bits(isa):
    rows, weights = np.random.default_rng(0).standard_normal((2, ROWS, 128), np.float32)
    layout, cuts = layout_for(isa, Precision.ROTATED_8, 128), np.arange(1, 13).cumsum()
    whole, parts = (multiply(isa, layout, rows, weights, cuts=each)[-1] for each in ((), cuts))
    np.testing.assert_array_equal(parts, whole)


def test_sums_of_four_bit_weights_are_exact(isa):
    """These values are whole levels on both sides, so nothing is rounded."""
    rows, weights = 127 * np.sign(hard_rows(32, 0)), 15 * (hard_rows(32, 0) > 0).astype(np.float32)
    *_, found = multiply(isa, layout_for(isa, Precision.BITS_4, 32), rows, weights)
    np.testing.assert_allclose(found, rows @ weights.T, rtol=3e-7)


@pytest.mark.parametrize(
    ("name", "precision", "height", "tolerance"),
    [
        ("neon", Precision.FLOAT, 2, 2e-6),
        ("neon", Precision.BITS_16, 1, 1e-3),
        ("neon", Precision.BITS_8, 2, 1e-2),
        ("neon-i8mm", Precision.ROTATED_8, 1, 1e-2),
    ],
)
def test_low_tiles_on_arm(name, precision, height, tolerance):
    isa = runnable(next(each for each in instruction_sets._ARM if each.name == name))
    rows, weights = np.random.default_rng(0).standard_normal((2, ROWS, 96), np.float32)
    *_, found = multiply(isa, layout_for(isa, precision, 96), rows, weights, height)
    assert relative_error(found, rows.astype(np.float64) @ weights.T) < tolerance


@pytest.mark.parametrize("width", [288, 40])
def test_rotation_keeps_the_product_and_spreads_outliers(isa, width):
    """Rows with a mean, and rows with outliers, are rounded as finely as plain noise is."""
    random = np.random.default_rng(width)
    rows, weights = random.standard_normal((2, ROWS, width), np.float32)
    rows[32:64] += 3
    rows[64:, 5::64] *= 50
    *_, found = multiply(isa, layout_for(isa, Precision.ROTATED_8, width), rows, weights)
    expected = rows.astype(np.float64) @ weights.T
    for errors, part in zip(np.split(found - expected, 3), np.split(rows, 3), strict=True):
        assert np.linalg.norm(errors) < 0.015 * np.linalg.norm(part) * ROWS**0.5


@pytest.mark.parametrize("isa", NATIVE, ids=lambda isa: isa.name)
def test_a_small_encoder_convolves_bytes_and_rounds_nothing_twice(isa):
    values = np.random.default_rng(0).standard_normal((16, 3 * 288), np.float32)
    linear = Matrix((Stored.of(values[:, :288].copy(), storage_type("q8_0")),))
    convolution = Matrix((Stored.of(values, storage_type("f32")).reshaped(16, 288, 3),))
    panels = pack(isa, [linear, convolution], None, is_decoder=False)
    assert not panels[linear].layout.arithmetic.rotates
    assert panels[convolution].layout.arithmetic.input_bytes == isa.rotated_8.input_bytes
