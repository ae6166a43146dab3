"""What a voice activity detector provides beyond an encoder."""

from abc import abstractmethod

from speechenc.arrays import Floats
from speechenc.engines.tensor import Tensor
from speechenc.models.family import Encoder


class Detector(Encoder):
    """A causal encoder whose `output` is one column: the probability that a frame is speech.

    It can take a recording in passes of any number of frames, with the same result.
    """

    hop: int
    """The samples of a frame."""
    context: int
    """The samples before a frame that it also sees."""
    state_width: int

    @abstractmethod
    def continued_features(self, samples: Floats) -> Floats:
        """`features` of the samples that follow the first `context`."""

    @abstractmethod
    def resume(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The `output` and the state after it. A state has a row a segment, at first zeros."""
