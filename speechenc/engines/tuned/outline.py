"""A pass as its outline, which other passes share, and its parameters, which are its own."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from speechenc.engines.tensor import Input, Tensor, ancestry
from speechenc.engines.tuned.tracing import Variable, derive


class _StandIn(Tensor):
    """A tensor with variables for its segments, and for the `varying` fields of its step."""

    def __post_init__(self) -> None:
        pass

    @property
    def rows(self) -> int:
        return derive(sum, self.segments)


class Outline:
    def __init__(self, outputs: Sequence[Tensor]) -> None:
        """This runs for every tensor of every new length, so it is written for speed."""
        self._outputs, self._tensors = outputs, ancestry(outputs)
        self.parameters: list[object] = []
        self._numbers: dict[Hashable, int] = {}
        self.inputs: list[Tensor] = []
        places: dict[Tensor, int] = {}
        key: list[object] = []
        segments, number = None, 0
        for place, tensor in enumerate(self._tensors):
            places[tensor], step = place, tensor.step
            if tensor.segments is not segments:
                number = self._number(segments := tensor.segments)
            key += type(step), tensor.width, number
            for source in tensor.sources:
                key.append(places[source])
            for name, value in step.__dict__.items():
                if name in step.varying and value is not None:
                    key.append(self._number(value))
                else:
                    key.append(id(value) if type(value) is np.ndarray else value)
            if type(step) is Input:
                self.inputs.append(tensor)
        self.key = (*key, None, *map(places.__getitem__, outputs))
        """Equal for passes that differ only in their parameters, while their weights exist."""

    def _number(self, parameter: Any) -> int:
        identity = (None, id(parameter)) if type(parameter) is np.ndarray else parameter
        if identity not in self._numbers:
            self._numbers[identity] = len(self.parameters)
            self.parameters.append(parameter)
        return self._numbers[identity]

    def stand_ins(self, variables: Sequence[Variable]) -> list[Tensor]:
        """The outputs of the same pass, with a variable in the place of each parameter."""
        made: dict[Tensor, Tensor] = {}
        for tensor in self._tensors:
            step: Any = tensor.step
            for name in step.varying:
                if (value := getattr(step, name)) is not None:
                    step = type(step)(**vars(step) | {name: variables[self._number(value)]})
            segments: Any = variables[self._number(tensor.segments)]
            sources = tuple(map(made.__getitem__, tensor.sources))
            made[tensor] = _StandIn(step, sources, segments, tensor.width)
        return [made[output] for output in self._outputs]
