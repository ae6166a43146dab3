"""Products of bytes that are summed in 16 bits, whose scales must rule out any overflow."""

import itertools

import numpy as np
import pytest

from speechenc.engines import ops
from speechenc.engines.storage import Q8_0, Stored
from speechenc.engines.weights import Matrix
from tests.test_operations import LENGTHS, TOLERANCE, TUNED, check, clips_of, noise, run

pytestmark = pytest.mark.parametrize("kernels", TUNED)


def coarse(values):
    return Matrix((Stored.of(values, Q8_0),), coarse=True)


def extremes():
    """Blocks of equal magnitudes, in runs of every length and sign: the greatest possible sums."""
    runs = itertools.product((1, 2, 3, 4, 8, 16, 32), (0, 1, 2))
    signs = ([1], [-1], [1, -1], [1, 1, -1, -1], [1, 1, 0, 0], [0, 0, -1, -1])
    rows = [
        np.roll(np.resize(pattern, 32) * (np.arange(32) < length), shift)
        for (length, shift), pattern in itertools.product(runs, signs)
    ]
    return np.array([row for row in rows if row.any()], np.float32)


def test_the_greatest_sums_neither_saturate_nor_wrap(kernels):
    rows = extremes()
    matrix = coarse(rows)
    [result] = run(kernels, lambda x: ops.linear(x, matrix), [rows], [matrix])
    # Each side's values are at least 44 steps from zero, and so within 1.2%.
    assert (np.abs(result - rows @ rows.T) <= 0.024 * np.abs(rows) @ np.abs(rows).T).all()


def test_the_error_is_little_above_that_of_8_bits(kernels):
    matrix = coarse(noise(150, 256))
    weights = matrix.parts[0].floats()
    forward, tolerance = lambda x: ops.linear(x, matrix), 1.2 * TOLERANCE["q8_0"]
    check(kernels, forward, lambda x: x @ weights.T, clips_of(256), [matrix], tolerance)


def test_a_row_does_not_depend_on_its_batch_and_hands_a_nan_on(kernels):
    up, down = coarse(noise(96, 64)), coarse(noise(40, 96))
    clips = clips_of(64, (1, 2, *LENGTHS))
    clips[3][2, 5], clips[3][3] = np.nan, 0

    def results(clips):
        return run(kernels, lambda x: ops.linear(ops.linear(x, up), down), clips, [up, down])

    together = results(clips)
    for clip, expected in zip(clips, together, strict=True):
        np.testing.assert_array_equal(results([clip])[0], expected)
    assert np.isnan(together[3][2]).all() and not together[3][3].any()
