"""The LSTM, along a sequence and step by step, against NumPy in float64."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from speechenc.engines import ops
from speechenc.engines.engine import Engine
from speechenc.engines.storage import Stored
from speechenc.models.dialect import Names
from speechenc.models.layers.lstm import Lstm
from speechenc.models.parameters import Parameters
from tests.test_operations import (
    TOLERANCE,
    TUNED,
    check,
    clips_of,
    every_kernel_set,
    matrix_of,
    noise,
    sigmoid,
)


def lstm_of(inputs, width, kind, two_biases=True):
    """Two layers, their matrices, and the same network in NumPy."""
    tensors = {}
    for n, size in enumerate((inputs, width)):
        tensors[f"{n}.ih.weight"] = matrix_of(4 * width + 1, size, kind=kind).parts[0]
        tensors[f"{n}.hh.weight"] = matrix_of(4 * width + 2 + n, width, kind=kind).parts[0]
        for seed, name in enumerate(["ih", "hh"][: 1 + two_biases]):
            tensors[f"{n}.{name}.bias"] = Stored.of(noise(4 * width, 1, seed=2 * n + seed))
    tensors = {name: stored.part(0, 4 * width) for name, stored in tensors.items()}
    values = {name: stored.floats().squeeze() for name, stored in tensors.items()}

    def reference(x):
        for n in range(2):
            output, cell, outputs = np.zeros(width), np.zeros(width), []
            bias = values[f"{n}.ih.bias"] + values.get(f"{n}.hh.bias", 0)
            for row in x:
                gates = values[f"{n}.ih.weight"] @ row + values[f"{n}.hh.weight"] @ output + bias
                i, f, g, o = np.split(gates, 4)
                cell = sigmoid(f) * cell + sigmoid(i) * np.tanh(g)
                outputs.append(output := sigmoid(o) * np.tanh(cell))
            x = np.array(outputs)
        return x

    parameters = Parameters(Names({}), SimpleNamespace(tensors=tensors))
    return Lstm(inputs, width, 2, parameters, two_biases), parameters.matrices, reference


@every_kernel_set
@pytest.mark.parametrize(
    ("kind", "width", "two_biases"), [("f32", 21, True), ("f16", 160, False), ("q8_0", 64, True)]
)
def test_along_segments(kernels, kind, width, two_biases):
    lstm, matrices, reference = lstm_of(32, width, kind, two_biases)
    clips = clips_of(32, (40, 7, 7, 1))
    check(kernels, lambda x: lstm(x)[0], reference, clips, matrices, TOLERANCE[kind])


@every_kernel_set
@pytest.mark.parametrize("rows", [1, 4])
def test_a_state_carries_streams_from_run_to_run(kernels, rows):
    lstm, matrices, reference = lstm_of(32, 64, "q8_0")
    clips, states, found = clips_of(32, (12,) * 3), np.zeros((3, 1, 256), np.float32), []

    def forward(x):
        inputs, state = x.split(32, 256)
        return lstm(inputs, ops.lookup(state, rows * np.arange(3), (1,) * 3))

    with closing(Engine("cpu", 2, kernels)) as engine:
        engine.prepare(matrices)
        for first in range(0, 12, rows):
            pairs = zip(clips, states, strict=True)
            inputs = [np.hstack([x[first : first + rows], s.repeat(rows, 0)]) for x, s in pairs]
            outputs, states = zip(*engine.run("step", forward, inputs), strict=True)
            found.append(outputs)
        at_once = engine.run("all", lambda x: lstm(x)[:1], clips)
    found, expected = np.concatenate(found, 1), [reference(clip) for clip in clips]
    assert np.linalg.norm(found - expected) <= TOLERANCE["q8_0"] * np.linalg.norm(expected)
    if kernels in TUNED:
        np.testing.assert_array_equal(found, np.concatenate(at_once))
