"""Every operation, on every kernel set that this machine can run, against NumPy in float64."""

import math
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from reference.corpus import relative_error
from speechenc.engines import ops
from speechenc.engines.engine import Engine
from speechenc.engines.kernels.instruction_sets import usable_instruction_sets
from speechenc.engines.kv_cache import CacheIndex, KVCache
from speechenc.engines.storage import Stored, storage_type
from speechenc.engines.tensor import Rotary, ShapeError
from speechenc.engines.weights import Matrix, Norm

TUNED = [isa.name for isa in usable_instruction_sets()]
TOLERANCE = {"f32": 2e-6, "f16": 1e-3, "bf16": 5e-3, "q8_0": 1e-2}
TOLERANCE |= dict.fromkeys(["q4_0", "q4_1", "q4_k", "q6_k"], TOLERANCE["q8_0"])
LENGTHS = (131, 7, 7, 50)

every_kernel_set = pytest.mark.parametrize("kernels", [*TUNED, "stock"])


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def clips_of(width, lengths=LENGTHS):
    return [noise(length, width, seed=index) for index, length in enumerate(lengths)]


def matrix_of(*shape, kind="f32", groups=1):
    values = noise(shape[0], math.prod(shape[1:])) / math.prod(shape[1:]) ** 0.5
    stored = Stored.of(values, storage_type(kind)).reshaped(*shape)
    return Matrix((stored,), noise(shape[0]), groups)


def run(kernels, forward, clips, matrices=(), threads=2):
    with closing(Engine("cpu", threads, kernels)) as engine:
        engine.prepare(matrices)
        return [outputs[0] for outputs in engine.run("test", lambda x: [forward(x)], clips)]


def check(kernels, forward, reference, clips, matrices=(), tolerance=2e-6):
    for result, clip in zip(run(kernels, forward, clips, matrices), clips, strict=True):
        expected = reference(clip.astype(np.float64))
        assert result.shape == expected.shape
        assert np.linalg.norm(result - expected) <= tolerance * np.linalg.norm(expected)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def affine(x, matrix):
    return x @ matrix.parts[0].floats().T + matrix.bias


@every_kernel_set
@pytest.mark.parametrize(
    ("kind", "inputs", "hidden"),
    [
        ("f32", 37, 150),
        ("f16", 416, 348),
        ("bf16", 64, 480),
        ("q8_0", 96, 1056),
        ("q8_0", 96, 160),
        ("q8_0", 512, 672),
        ("q4_k", 256, 512),
        ("q4_0", 96, 160),
        ("q4_1", 64, 96),
        ("q6_k", 256, 256),
    ],
)
def test_feed_forward_with_residual(kernels, kind, inputs, hidden):
    up, down = matrix_of(hidden, inputs, kind=kind), matrix_of(inputs, hidden, kind=kind)
    check(
        kernels,
        lambda x: x + 0.5 * ops.linear(ops.gelu(ops.linear(x, up)), down),
        lambda x: x + 0.5 * affine(gelu(affine(x, up)), down),
        clips_of(inputs),
        [up, down],
        TOLERANCE[kind],
    )


@pytest.mark.parametrize("kernels", TUNED)
@pytest.mark.parametrize(("width", "is_decoder"), [(256, False), (512, True)])
def test_small_models_and_decoders_keep_their_values(kernels, width, is_decoder):
    """An identity picks each weight out. Rotating them would be out by 5e-3 or more."""
    matrix = replace(matrix_of(40, width, kind="q8_0"), bias=None)
    with closing(Engine("cpu", 1, kernels)) as engine:
        engine.prepare([matrix_of(8, 512, kind="q8_0")] if is_decoder else [])
        engine.prepare([matrix])
        ((found,),) = engine.run("test", lambda x: [ops.linear(x, matrix)], [np.eye(width)])
    assert relative_error(found.T, matrix.parts[0].floats()) < 1e-6


@pytest.mark.parametrize("kernels", TUNED)
def test_rotated_rows_depend_on_no_other_row(kernels):
    up, down = matrix_of(672, 512, kind="q8_0"), matrix_of(32, 672, kind="q8_0")
    forward = lambda x: ops.linear(ops.gelu(ops.linear(x, up)), down)  # noqa: E731
    clips = clips_of(512, (131, 1, 50))
    clips[2][3, 40], clips[2][9, 7] = np.nan, np.inf
    together = run(kernels, forward, clips, [up, down], threads=3)
    assert np.flatnonzero(~np.isfinite(together[2]).all(1)).tolist() == [3, 9]
    for clip, result in zip(clips, together, strict=True):
        np.testing.assert_array_equal(run(kernels, forward, [clip], [up, down], 1)[0], result)


@pytest.mark.parametrize("kernels", TUNED)
def test_weights_of_four_bits_keep_their_values(kernels):
    """An identity picks each weight out. Rounding them again, to 8 bits, would be out by 5e-3."""
    for kind in ("q4_0", "q4_1", "q4_k"):
        matrix = replace(matrix_of(40, 256, kind=kind), bias=None)
        (found,) = run(kernels, partial(ops.linear, matrix=matrix), [np.eye(256)], [matrix])
        assert relative_error(found.T, matrix.parts[0].floats()) < 5e-4


@every_kernel_set
@pytest.mark.parametrize(
    ("kind", "width", "kernel", "stride", "padding", "groups"),
    [
        ("f32", 1, 5, 3, (0, 0), 1),
        ("f16", 20, 3, 2, (1, 1), 1),
        ("q8_0", 64, 2, 2, (0, 0), 1),
        ("f32", 36, 16, 1, (8, 7), 3),
    ],
)
def test_convolution(kernels, kind, width, kernel, stride, padding, groups):
    matrix = matrix_of(42, width // groups, kernel, kind=kind, groups=groups)

    def reference(x):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, (padding, (0, 0))), kernel, 0)
        windows = windows[::stride].reshape(-1, groups, width // groups, kernel)
        weights = matrix.parts[0].floats().reshape(groups, -1, width // groups, kernel)
        return np.einsum("tgik,goik->tgo", windows, weights).reshape(-1, 42) + matrix.bias

    tolerance = TOLERANCE[kind] * (1.5 if kind == "q8_0" else 1)  # Reordered taps are requantised.
    forward = lambda x: ops.convolve(x, matrix, stride, padding)  # noqa: E731
    for lengths in (LENGTHS, (9, 9, 9)):
        check(kernels, forward, reference, clips_of(width, lengths), [matrix], tolerance)


@every_kernel_set
@pytest.mark.parametrize("width", [1, 12])
def test_convolution_in_two_dimensions(kernels, width):
    matrix = matrix_of(10, width, 3, 3)

    def reference(x):
        grid = np.pad(x.reshape(-1, 7, width), ((1, 1), (1, 1), (0, 0)))
        windows = np.lib.stride_tricks.sliding_window_view(grid, (3, 3), (0, 1))[::2, ::2]
        result = np.einsum("thiab,oiba->tho", windows, matrix.parts[0].floats())
        return result.reshape(-1, 10) + matrix.bias

    clips = clips_of(width, (35, 7, 42))
    check(kernels, lambda x: ops.convolve_2d(x, matrix, 7, 2, 1), reference, clips, [matrix])


@every_kernel_set
@pytest.mark.parametrize("width", [21, 256, 300])
def test_depthwise_convolution(kernels, width):
    weights = noise(5, width)

    def reference(x):
        padded = np.pad(x, ((4, 0), (0, 0)))
        return sum(padded[tap : tap + len(x)] * weights[tap] for tap in range(5))

    check(kernels, lambda x: ops.convolve_depthwise(x, weights, (4, 0)), reference, clips_of(width))


@every_kernel_set
@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (ops.gelu, gelu),
        (ops.relu, lambda x: np.maximum(x, 0)),
        (ops.sigmoid, sigmoid),
        (ops.silu, lambda x: x * sigmoid(x)),
        (ops.tanh, np.tanh),
        (ops.glu, lambda x: x[:, :19] * sigmoid(x[:, 19:])),
        (ops.softmax, softmax),
    ],
)
def test_activation(kernels, function, reference):
    clips = [noise(20, 38) * np.float32(scale) for scale in (1e-4, 1, 4, 100)]
    check(kernels, function, reference, clips)


@every_kernel_set
@pytest.mark.parametrize(
    ("function", "options", "axis", "centred"),
    [
        (ops.layer_norm, {}, 1, True),
        (ops.rms_norm, {}, 1, False),
        (ops.group_norm, {"per_column": True}, 0, True),
        (ops.group_norm, {"per_column": False}, None, True),
    ],
)
def test_norm(kernels, function, options, axis, centred):
    norm = Norm(noise(45), noise(45, seed=1), 1e-2)

    def reference(x):
        x = x - centred * x.mean(axis, keepdims=True)
        return x / np.sqrt((x * x).mean(axis, keepdims=True) + 1e-2) * norm.gain + norm.shift

    clips = [clip + 1 for clip in clips_of(45)]
    check(kernels, lambda x: function(x, norm, **options), reference, clips)


@every_kernel_set
@pytest.mark.parametrize("rotary", [Rotary(36, 32, 100.0), Rotary(36, 36, 100.0, halves=True)])
def test_rope(kernels, rotary):
    shape, axis = ((2, 2, 18), 2) if rotary.halves else ((2, 18, 2), 3)

    def reference(x):
        pairs = np.moveaxis(x.reshape(len(x), *shape), axis, -1) @ [1, 1j]
        count = rotary.rotated // 2
        rates = np.pad(100.0 ** -(np.arange(count) / count), (0, 18 - count))
        turned = pairs * np.exp(1j * np.arange(len(x))[:, None, None] * rates)
        return np.stack([turned.real, turned.imag], axis).reshape(x.shape)

    check(kernels, lambda x: ops.rope(x, rotary), reference, clips_of(72), tolerance=1e-5)


@every_kernel_set
def test_norm_of_each_head(kernels):
    norm = Norm(noise(72), None, 1e-2)

    def reference(x):
        heads = x.reshape(-1, 24)
        return (heads / np.sqrt((heads**2).mean(1, keepdims=True) + 1e-2)).reshape(
            x.shape
        ) * norm.gain

    check(kernels, lambda x: ops.rms_norm(x, norm, groups=3), reference, clips_of(72))


@every_kernel_set
def test_lookup_and_join(kernels):
    table = np.array([[2, -1], [0, 0], [4, 1]])

    def reference(x):
        found = np.vstack([x, np.zeros(19)])[table].reshape(3, 38)
        return np.hstack([found[:, 30:], found])

    def forward(x):
        found = ops.lookup(x, table, (3,))
        return ops.join([found.split(30, 8)[1], found])

    check(kernels, forward, reference, [noise(5, 19)])


def attend(queries, keys, values, size, table=None, origin=0, bias=0):
    queries, keys, values = (x.reshape(len(x), -1, size) for x in (queries, keys, values))
    keys, values = (x.repeat(queries.shape[1] // x.shape[1], 1) for x in (keys, values))
    scores = np.einsum("ihd,jhd->hij", queries, keys)
    if table is not None:
        distances = np.arange(len(keys)) - np.arange(len(queries))[:, None]
        found = table.reshape(len(table), -1, size)[np.clip(distances + origin, 0, len(table) - 1)]
        scores += np.einsum("ihd,ijhd->hij", 2 * queries, found)
    weights = softmax(scores / size**0.5 + bias)
    return np.einsum("hij,jhd->ihd", weights, values).reshape(len(queries), -1)


@every_kernel_set
@pytest.mark.parametrize(
    ("kind", "size", "key_heads", "table"),
    [
        ("f32", 36, 4, None),
        ("f16", 64, 2, None),
        ("f32", 12, 4, (73, 1, 64)),
        ("f16", 128, 4, (599, 4, 299)),
        ("q8_0", 36, 2, None),
        ("q8_0", 64, 4, (73, 1, 64)),
    ],
)
def test_attention(kernels, kind, size, key_heads, table):
    widths = (4 * size, key_heads * size, key_heads * size)
    rows, heads, origin = table or (0, 0, 0)
    distances = noise(rows, heads * size) if table else None

    def forward(x):
        queries, keys, values = x.split(*widths)
        relative = table and ops.Relative(2 * queries, ops.constant(distances), origin)
        return ops.attention(queries, keys, values, size, relative, coarse=True)

    def reference(x):
        return attend(*np.split(x, np.cumsum(widths[:2]), 1), size, distances, origin)

    clips = clips_of(sum(widths), (300, 1, 128, 128, 49))
    check(kernels, forward, reference, clips, [matrix_of(8, 32, kind=kind)], TOLERANCE[kind])


@every_kernel_set
@pytest.mark.parametrize(
    ("kind", "distances", "origin"), [("f32", 41, 9), ("f32", 1, 0), ("q8_0", 701, 350)]
)
def test_attention_with_a_gated_bias(kernels, kind, distances, origin):
    table = noise(3, distances)

    def forward(x):
        *parts, gates = x.split(48, 48, 48, 3)
        return ops.attention(*parts, 16, ops.GatedBias(gates, table, origin), coarse=True)

    def reference(x):
        *parts, gates = np.split(x, [48, 96, 144], 1)
        columns = np.clip(np.arange(len(x)) - np.arange(len(x))[:, None] + origin, 0, distances - 1)
        return attend(*parts, 16, bias=gates.T[:, :, None] * table[:, columns])

    clips = clips_of(147, (300, 1, 70, 70))
    check(kernels, forward, reference, clips, [matrix_of(8, 32, kind=kind)], TOLERANCE[kind])


@every_kernel_set
def test_cross_attention(kernels):
    queries = noise(3, 32)

    def forward(x):
        repeated = ops.lookup(ops.constant(queries), np.tile(range(3), 4), (3,) * 4)
        return ops.attention(repeated, *x.split(32, 32), 16)

    check(kernels, forward, lambda x: attend(queries, *np.split(x, 2, 1), 16), clips_of(64))


def attend_causally(x, widths, size):
    queries, keys, values = np.split(x, np.cumsum(widths[:2]), 1)
    return np.vstack(
        [attend(queries[[n]], keys[: n + 1], values[: n + 1], size) for n in range(len(x))]
    )


@every_kernel_set
def test_causal_attention(kernels):
    widths = (48, 24, 24)
    check(
        kernels,
        lambda x: ops.attention(*x.split(*widths), 12, causal=True),
        lambda x: attend_causally(x, widths, 12),
        clips_of(96, (150, 1, 50)),
    )


@every_kernel_set
@pytest.mark.parametrize(("kind", "size"), [("f32", 36), ("f16", 64)])
def test_a_cache_filled_step_by_step_gives_causal_attention(kernels, kind, size):
    widths, cache = (4 * size, 2 * size, 2 * size), KVCache(80, 2, size)
    clips, reads = clips_of(8 * size, (40, 40)), np.arange(80, dtype=np.int32)[::-1].reshape(2, 40)
    index = CacheIndex(reads.copy(), *np.array([[0, 1], [0, 0], [0, 0]], np.int32), extent=80)

    def forward(x):
        queries, keys, values = x.split(*widths)
        return [
            ops.cached_attention(queries, cache, index, ops.cache_write(keys, values, cache, index))
        ]

    def step(position):
        index.positions[:], index.writes[:] = position, reads[:, position]
        return engine.run("step", forward, [clip[[position]] for clip in clips], (index,))

    with closing(Engine("cpu", 2, kernels)) as engine:
        engine.prepare([matrix_of(8, 8, kind=kind)])
        engine.allocate(cache)
        results = np.concatenate([step(position) for position in range(40)], 2)[:, 0]
        index.writes[0] = 80
        with pytest.raises(ValueError, match="outside the cache"):
            engine.run("step", forward, [clip[:1] for clip in clips], (index,))
    expected = [attend_causally(clip.astype(np.float64), widths, size) for clip in clips]
    assert np.linalg.norm(results - expected) <= TOLERANCE[kind] * np.linalg.norm(expected)


def small_network(kind):
    stem, joined = matrix_of(64, 1, 5), matrix_of(192, 64, kind=kind)
    norm = Norm(noise(64), None, 1e-5)

    def forward(x):
        x = ops.gelu(ops.group_norm(ops.convolve(x, stem, 2), norm, per_column=True))
        parts = ops.linear(ops.layer_norm(x, norm), joined).split(64, 64, 64)
        return x + ops.attention(*parts, 16, coarse=True)

    return forward, [stem, joined]


@pytest.mark.parametrize("kernels", TUNED)
@pytest.mark.parametrize("kind", ["f32", "f16", "q8_0", "q4_0"])
def test_a_clip_gives_the_same_bits_in_any_batch_on_any_threads(kernels, kind):
    forward, matrices = small_network(kind)
    clips = clips_of(1, (777, 5, 1203, 7, 19))
    together = run(kernels, forward, clips, matrices, threads=3)
    for clip, result in zip(clips, together, strict=True):
        np.testing.assert_array_equal(run(kernels, forward, [clip], matrices, threads=1)[0], result)


@pytest.mark.parametrize("kernels", TUNED)
@pytest.mark.parametrize("kind", ["f16", "q8_0", "q4_0"])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_quantising_does_not_hide_a_value_that_is_not_finite(kernels, kind, poison):
    matrix, clip = matrix_of(32, 64, kind=kind), noise(4, 64)
    clip[2, 40] = poison
    (result,) = run(kernels, lambda x: ops.linear(x, matrix), [clip], [matrix])
    assert np.isfinite(result).all(1).tolist() == [True, True, False, True]


@pytest.mark.parametrize("kernels", TUNED)
def test_large_activations_do_not_overflow_16_bit_products(kernels):
    matrix = matrix_of(32, 128, kind="f16")
    clips = [np.sign(matrix.parts[0].floats()) * np.float32(1e5)]
    check(
        kernels, lambda x: ops.linear(x, matrix), lambda x: affine(x, matrix), clips, [matrix], 1e-3
    )


@every_kernel_set
@pytest.mark.parametrize(
    "forward",
    [
        lambda x: ops.linear(x, matrix_of(4, 9)),
        lambda x: ops.convolve(x, matrix_of(4, 8, 6)),
        lambda x: x + noise(7),
        lambda x: ops.lookup(x, np.array([5]), (1,)),
        lambda x: ops.attention(x, x, x, 3),
        lambda x: ops.rope(x, Rotary(4, 6, 1e4)),
        lambda x: ops.rope(x, Rotary(0, 0, 1e4)),
        lambda x: ops.attention(x, x, x, 0),
        lambda x: ops.convolve(x, matrix_of(4, 8, 3), stride=0),
        lambda x: ops.convolve(x, matrix_of(4, 8, 3), padding=(-1, 0)),
        lambda x: ops.convolve_2d(x, matrix_of(4, 8, 3, 3), 0, 1, 1),
        lambda x: ops.lookup(x, np.zeros(0, np.int32), (0,)),
        lambda x: ops.rms_norm(x, Norm(noise(8), None, 1e-5), groups=0),
        lambda x: ops.attention(x, x, x, 4, ops.GatedBias(x, noise(2, 3), 1)),
        lambda x: ops.lstm(x, replace(matrix_of(8, 2), bias=None), x.split(4, 4)[0]),
        lambda x: ops.lstm(x, replace(matrix_of(12, 3), bias=None), ops.constant(noise(1, 6))),
        lambda x: x.reshaped(0),
        lambda x: x.split(4, 5)[0],
    ],
)
def test_a_wrong_shape_raises_before_ggml_sees_it(kernels, forward):
    with pytest.raises(ShapeError):
        run(kernels, forward, [noise(5, 8)])


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: x + np.zeros(8, np.float64),
        lambda x: ops.convolve_depthwise(x, noise(8, 3).T, (1, 1)),
        lambda x: ops.cache_write(x, x, KVCache(5, 2, 4), CacheIndex(*np.zeros((4, 1), "i4"), 5)),
    ],
)
def test_a_fault_that_no_setting_can_cause_is_no_shape_error(forward):
    with pytest.raises(ValueError) as raised:
        run("stock", forward, [noise(5, 8)])
    assert not isinstance(raised.value, ShapeError)
