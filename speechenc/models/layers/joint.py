"""A transducer's prediction and joint networks.

Graves, "Sequence Transduction with Recurrent Neural Networks", 2012 (RNN-T). Xu et al., "Efficient
Sequence Transduction by Jointly Predicting Tokens and Durations", 2023 (TDT).
"""

from dataclasses import dataclass

import numpy as np

from speechenc.engines import ops
from speechenc.engines.tensor import Tensor
from speechenc.models.dialect import may_be_zero
from speechenc.models.layers.lstm import Lstm
from speechenc.models.parameters import Parameters, Role

_MOST_SYMBOLS = 50  # Whatever a file says, so that decoding ends.


@dataclass(frozen=True)
class TransducerConfig:
    source_width: int
    vocabulary: int
    """With the blank, which comes last."""
    layers: int = 2
    hidden: int = 640
    joint_width: int = 640
    durations: tuple[int, ...] = may_be_zero(())
    """The numbers of frames that a TDT can move on by. An RNN-T has none."""
    most_symbols: int = may_be_zero(10)
    """The tokens that one frame may give; 0 sets no limit."""


class Transducer:
    def __init__(self, config: TransducerConfig, parameters: Parameters) -> None:
        self.config, self.blank = config, config.vocabulary - 1
        self.most_symbols = min(config.most_symbols or _MOST_SYMBOLS, _MOST_SYMBOLS)
        hidden, width, joint = config.hidden, config.joint_width, parameters / "joint"
        shape = (config.vocabulary, hidden)
        self.embeddings = parameters.stored("pred.embed.weight", shape, Role.MATRIX)
        self.lstm = Lstm(hidden, hidden, config.layers, parameters / "pred.lstm", two_biases=False)
        self.from_source = joint.linear("enc", width, config.source_width)
        self.from_prediction = joint.linear("pred", width, hidden)
        self.out = joint.linear("out", config.vocabulary + len(config.durations), width)

    def project(self, frames: Tensor) -> Tensor:
        """The encoder's frames as the joint network takes them."""
        return ops.linear(frames, self.from_source)

    def step(self, embedded: Tensor, state: Tensor, projected: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of some frames after a token, and the LSTM's state after that token.

        Each argument has a row for each stream, with its projected frames side by side. The logits
        have a row for each frame: those of the tokens, and then those of any durations.
        """
        predicted, state = self.lstm(embedded, state)
        frames = projected.reshaped(self.config.joint_width)
        predicted = ops.linear(predicted, self.from_prediction)
        if frames.rows > predicted.rows:
            streams = np.repeat(np.arange(predicted.rows, dtype=np.int32), frames.segments)
            predicted = ops.lookup(predicted, streams, frames.segments)
        return ops.linear(ops.relu(predicted + frames), self.out), state
