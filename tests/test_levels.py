"""`embed_levels` and `reshaped`, on every kernel set that this machine can run, against NumPy."""

import numpy as np
import pytest

from speechenc.engines import ops
from speechenc.engines.storage import Stored, storage_type
from speechenc.engines.tensor import ShapeError
from speechenc.engines.weights import Table
from tests.test_operations import (
    affine,
    check,
    clips_of,
    every_kernel_set,
    gelu,
    matrix_of,
    noise,
    run,
)

EDGES = np.array([-1, -0.25, 0, 0.5], np.float32)
LEVELS = len(EDGES) + 1


def table_of(columns, width, kind="f32"):
    return Table(Stored.of(noise(columns * LEVELS, width), storage_type(kind)))


def summed(x, table):
    rows = np.searchsorted(EDGES, x, side="left") + LEVELS * np.arange(x.shape[1])
    return table.stored.floats().astype(np.float64)[rows].sum(1)


@every_kernel_set
@pytest.mark.parametrize(
    ("kind", "columns", "width"),
    [("f32", 1, 1), ("f16", 37, 150), ("bf16", 16, 64), ("q8_0", 80, 1056)],
)
def test_levels_between_steps(kernels, kind, columns, width):
    table = table_of(columns, width, kind)
    check(
        kernels,
        lambda x: 0.5 * ops.embed_levels(2.0 * x, EDGES, table),
        lambda x: 0.5 * summed(2 * x, table),
        clips_of(columns),
    )


@every_kernel_set
def test_a_value_on_an_edge_takes_the_lower_level(kernels):
    values = np.array([*EDGES, *(EDGES + 1e-7), -1e30, 1e30], np.float32)
    table = Table(Stored.of(np.eye(LEVELS, dtype=np.float32), storage_type("f32")))
    (result,) = run(kernels, lambda x: ops.embed_levels(x, EDGES, table), [values[:, None]])
    np.testing.assert_array_equal(result, np.eye(LEVELS)[[0, 1, 2, 3, 1, 2, 3, 4, 0, 4]])


@every_kernel_set
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_spoils_its_row_alone(kernels, bad):
    table, x = table_of(37, 150), noise(9, 37)
    expected = summed(x, table)
    x[2, 0] = x[5, 36] = bad
    expected[[2, 5]] = np.nan
    (result,) = run(kernels, lambda x: ops.embed_levels(x, EDGES, table), [x])
    np.testing.assert_allclose(result, expected, atol=1e-5)


@every_kernel_set
@pytest.mark.parametrize(("width", "new"), [(128, 1), (75, 3), (6, 12), (37, 37), (48, 32)])
def test_reshaping_between_products(kernels, width, new):
    """A product leaves its rows padded, and its activation still to be applied."""
    before, after = matrix_of(width, 20), matrix_of(9, new)
    check(
        kernels,
        lambda x: ops.linear(ops.gelu(ops.linear(x, before)).reshaped(new), after),
        lambda x: affine(gelu(affine(x, before)).reshape(-1, new), after),
        clips_of(20, (130, 2, 50)),
        [before, after],
    )


@every_kernel_set
def test_a_reshaped_input_keeps_every_value(kernels):
    clips = clips_of(15)
    clips[1][3, 14] = np.nan
    for result, clip in zip(run(kernels, lambda x: x.reshaped(3), clips), clips, strict=True):
        np.testing.assert_array_equal(result, clip.reshape(-1, 3))


def test_shapes_that_do_not_fit_are_refused():
    with pytest.raises(ShapeError, match="not 5 levels of 4 columns"):
        run("stock", lambda x: ops.embed_levels(x, EDGES, table_of(3, 8)), clips_of(4))
    with pytest.raises(ShapeError, match="no rows of 6"):
        run("stock", lambda x: x.reshaped(6), clips_of(3, (1, 3)))
