"""Greedy decoding of transducers (RNN-T and TDT): from a batch of clips' frames to timed words."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from math import exp, log
from statistics import fmean
from unicodedata import category

import numpy as np

from speechenc.arrays import Floats
from speechenc.engines.batching.jobs import Request, Work
from speechenc.engines.engine import Engine
from speechenc.engines.tensor import Tensor
from speechenc.errors import UsageError
from speechenc.models.decoding.search import NotFiniteError, log_sum_exp
from speechenc.models.decoding.transcriber import MOST_STREAMS, ChunkTranscript, Clip, Transcriber
from speechenc.models.layers.joint import Transducer
from speechenc.options import DecodeOptions
from speechenc.results import Segment, Word
from speechenc.text.boundaries import ends_sentence
from speechenc.text.segments import must_part

_LOOKAHEAD = 6
"""Frames that an RNN-T scores in one step. Most give a blank, which leaves its state as it is."""


@dataclass(frozen=True)
class Emission:
    token: int
    frame: int
    duration: int
    """In frames. Those of an RNN-T are 0."""
    probability: float


@dataclass
class Path:
    """One clip's way through its frames."""

    projected: Floats
    token: int
    state: Floats
    """That of the LSTM before `token`."""
    frame: int = 0
    emissions: list[Emission] = field(default_factory=list)
    has_looped: bool = False
    """Whether a frame gave as many tokens as it may."""
    at_frame: int = 0
    """The tokens that this frame has given."""

    @property
    def is_finished(self) -> bool:
        return self.frame >= len(self.projected)

    def move(self, frames: int) -> None:
        if frames:
            self.frame, self.at_frame = self.frame + frames, 0


def begin(engine: Engine, network: Transducer, sources: Sequence[Floats]) -> list[Path]:
    """A path at the first frame of each clip."""
    state = np.zeros(network.lstm.state_width, np.float32)
    outputs = engine.run("project", lambda x: [network.project(x)], sources)
    return [Path(projected, network.blank, state) for (projected,) in outputs]


def score(engine: Engine, network: Transducer, paths: Sequence[Path]) -> list[list[Floats]]:
    """For each path, the logits of its next frames, and the `[1, width]` state after its token."""
    config, ahead = network.config, np.arange(1 if network.config.durations else _LOOKAHEAD)
    widths = (config.hidden, network.lstm.state_width, len(ahead) * config.joint_width)

    def forward(x: Tensor) -> Sequence[Tensor]:
        return network.step(*x.split(*widths))

    embedded = network.embeddings.rows([path.token for path in paths])
    frames = [path.projected.take(path.frame + ahead, 0, mode="clip").ravel() for path in paths]
    rows = zip(embedded, (path.state for path in paths), frames, strict=True)
    return engine.run("joint", forward, [np.concatenate(row)[None] for row in rows])


def _extend(path: Path, network: Transducer, logits: Floats, state: Floats) -> None:
    """Move past the blanks among the scored frames, and take the token that follows them."""
    config, first = network.config, path.frame
    if not np.isfinite(logits).all():
        raise NotFiniteError
    while not path.is_finished and path.frame - first < len(logits):
        row = logits[path.frame - first]
        tokens, durations = row[: config.vocabulary], row[config.vocabulary :]
        token = int(tokens.argmax())
        duration = config.durations[durations.argmax()] if config.durations else 0
        if token == network.blank:
            path.move(max(duration, 1))
            continue
        probability = exp(tokens[token] - log_sum_exp(tokens))
        path.emissions.append(Emission(token, path.frame, duration, probability))
        path.token, path.state, path.at_frame = token, state, path.at_frame + 1
        if not duration and path.at_frame >= network.most_symbols:
            path.has_looped, duration = True, 1
        path.move(duration)
        return


def greedy(engine: Engine, network: Transducer, sources: Sequence[Floats]) -> list[Path]:
    """The finished path of each clip. The clips share each step, and none depends on another."""
    project, step = partial(begin, engine, network), partial(score, engine, network)

    def walk(frames: Floats) -> Work[Path]:
        path: Path = yield Request("project", project, frames)
        while not path.is_finished:
            logits, state = yield Request("joint", step, path)
            _extend(path, network, logits, state[0])
        return path

    return engine.batcher.streams([*map(walk, sources)], 1 / MOST_STREAMS)


class TransducerTranscriber(Transcriber):
    """Its words always have their times and probabilities, which cost nothing."""

    network: Transducer
    frame_seconds: float
    times_words = True

    def validate(self, options: DecodeOptions) -> DecodeOptions:
        if options.beam > 1:
            raise UsageError("this model cannot honour --beam: a transducer is decoded greedily")
        return super().validate(options)

    def transcribe(self, clips: Sequence[Clip], options: DecodeOptions) -> list[ChunkTranscript]:
        paths = greedy(self.engine, self.network, [clip.frames for clip in clips])
        return [
            ChunkTranscript(
                self.segments(path.emissions, clip.seconds, options.language),
                is_reliable=not path.has_looped,
                log_probabilities=[log(each.probability) for each in path.emissions],
                language=options.language,
            )
            for clip, path in zip(clips, paths, strict=True)
        ]

    def segments(
        self, emissions: Sequence[Emission], seconds: float, language: str | None = None
    ) -> tuple[Segment, ...]:
        """The words of a clip of that length, parted at pauses and at the ends of sentences."""
        groups: list[tuple[list[Word], list[int]]] = []
        for word, tokens in self._words(emissions, seconds):
            last = groups[-1][0] if groups else None
            if not last or must_part(last, word) or ends_sentence(last[-1].word, word.word):
                groups.append(([], []))
            groups[-1][0].append(word)
            groups[-1][1].extend(tokens)
        return tuple(
            Segment(words[0].start, words[-1].end, self._text(tokens), tuple(words), language)
            for words, tokens in groups
        )

    def _text(self, tokens: Sequence[int]) -> str:
        return " ".join(self.tokenizer.decode(tokens).split())

    def _words(self, emissions: Sequence[Emission], seconds: float) -> list[tuple[Word, list[int]]]:
        """Each word with its tokens. No word reaches into the next."""
        words: list[tuple[Word, list[int]]] = []
        rest = iter(emissions)
        for text, count in self.tokenizer.words([each.token for each in emissions]):
            own = list(islice(rest, count))
            # Punctuation may be emitted anywhere in the pause after its word.
            spoken = [each for each in own if self._is_spoken(each.token)] or own
            frames = (spoken[0].frame, spoken[-1].frame + max(spoken[-1].duration, 1))
            start, end = (round(min(frame * self.frame_seconds, seconds), 3) for frame in frames)
            if words and words[-1][0].end > start:
                words[-1] = (replace(words[-1][0], end=start), words[-1][1])
            probability = round(fmean(each.probability for each in spoken), 4)
            words.append((Word(text, start, end, probability), [each.token for each in own]))
        return words

    def _is_spoken(self, token: int) -> bool:
        return any(category(each)[0] not in "PZ" for each in self.tokenizer.decode([token]))
