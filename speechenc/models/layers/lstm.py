"""Stacked LSTM layers, with the gates in PyTorch's order: input, forget, cell, output."""

import numpy as np

from speechenc.engines import ops
from speechenc.engines.tensor import Tensor
from speechenc.models.parameters import Parameters


class LstmLayer:
    """`ih.weight` is `[4 * width, inputs]` and `hh.weight` is `[4 * width, width]`.

    With `two_biases` each has a bias, as in PyTorch. Otherwise `ih.bias` is their sum.
    """

    def __init__(
        self, inputs: int, width: int, parameters: Parameters, two_biases: bool = True
    ) -> None:
        self.width = width
        self.input = parameters.linear("ih", 4 * width, inputs)
        self.recurrent = parameters.linear("hh", 4 * width, width, bias=False)
        self.second_bias = parameters.array("hh.bias", 4 * width) if two_biases else None

    def __call__(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's output, and the `[output, cell]` that each segment ends with."""
        gates = ops.linear(x, self.input)
        gates = gates if self.second_bias is None else gates + self.second_bias
        last = states = ops.lstm(gates, self.recurrent, state)
        if state.rows < x.rows:
            last = ops.lookup(states, np.cumsum(x.segments, dtype=np.int32) - 1, state.segments)
        return states.split(self.width, self.width)[0], last.regrouped(state.segments)


class Lstm:
    """Layers numbered from 0. A state is one row a segment: each layer's output and cell in turn.

    Each segment is a stream, of one row for a decoder's step or of many for a pass over audio.
    """

    def __init__(
        self, inputs: int, width: int, layers: int, parameters: Parameters, two_biases: bool = True
    ) -> None:
        self.layers = [
            LstmLayer(width if n else inputs, width, parameters / n, two_biases)
            for n in range(layers)
        ]
        self.state_width = 2 * width * layers

    def __call__(self, x: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The last layer's outputs, and the state after them. Without a state it begins at zero."""
        if state is None:
            zeros = np.zeros((len(x.segments), self.state_width), np.float32)
            state = ops.constant(zeros).regrouped([1] * len(zeros))
        before, after = state.split(*(2 * layer.width for layer in self.layers)), []
        for layer, first in zip(self.layers, before, strict=True):
            x, last = layer(x, first)
            after.append(last)
        return x, ops.join(after)
