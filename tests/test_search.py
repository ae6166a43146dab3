"""The decoding loop and its repairs, on decoders that are only tables."""

import itertools
import logging
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reference.checkpoints import voice_like
from speechenc.models.decoding.search import NotFiniteError, Request, search
from speechenc.models.decoding.transcriber import ChunkTranscript, Recording
from speechenc.models.whisper.token_times import first_frames
from speechenc.options import DecodeOptions
from speechenc.pipeline.chunks import Chunk, ChunkTranscriber
from speechenc.pipeline.stopwatch import Stopwatch
from speechenc.results import Segment
from speechenc.text.languages import choose_language

END, SIZE = 0, 6


class TableSteps:
    """Logits come from a function of a stream's source and its tokens."""

    def __init__(self, logits):
        self.logits = logits

    def begin(self, prompts, owners):
        self.streams = [(owner, ()) for owner in owners]
        return self.next()

    def advance(self, parents, tokens):
        old = [self.streams[parent] for parent in parents]
        self.streams = [(s, (*past, token)) for (s, past), token in zip(old, tokens, strict=True)]
        return self.next()

    def next(self):
        return np.array([self.logits(*stream) for stream in self.streams], np.float32)


def saying(*scripts):
    return TableSteps(lambda source, past: 20 * np.eye(SIZE)[scripts[source](len(past))])


def requests(count, limit=200):
    return [Request(np.zeros((1, 1)), limit, source) for source in range(count)]


def test_a_loop_is_stopped_and_its_neighbour_unharmed():
    looping, sound = search(
        saying(lambda n: 5 if n == 0 else 1 + n % 3, lambda n: [4, 2, 3, END][n]),
        requests(2),
        {END},
    )
    assert looping.ending == "loop"
    assert looping.tokens == (5, 2, 3, 1)
    assert (sound.ending, sound.tokens) == ("end", (4, 2, 3))


def test_no_no_no_survives():
    (found,) = search(saying(lambda n: END if n == 20 else 1 + n % 2), requests(1), {END})
    assert (found.ending, found.tokens) == ("end", (1, 2) * 10)


def test_a_limit_is_reported():
    (found,) = search(saying(lambda n: 1 + n % 5), requests(1, limit=9), {END})
    assert (found.ending, len(found.tokens)) == ("limit", 9)


def test_a_nan_is_an_error():
    with pytest.raises(NotFiniteError):
        search(TableSteps(lambda *_: np.full(SIZE, np.nan)), requests(1), {END})


def three_tokens(source, past):
    logits = np.random.default_rng([source, *past]).normal(size=SIZE)
    logits[np.arange(SIZE) != END if len(past) == 3 else END] = -np.inf
    return logits


def test_a_beam_wide_enough_finds_the_best_of_all_sequences():
    def score(source, tokens):
        rows = (three_tokens(source, tokens[:n]) for n in range(3))
        return sum(row[t] - np.logaddexp.reduce(row) for row, t in zip(rows, tokens, strict=True))

    every = list(itertools.product(range(1, SIZE), repeat=3))
    best = [max(every, key=lambda tokens, n=n: score(n, tokens)) for n in range(6)]
    wide, greedy = (search(TableSteps(three_tokens), requests(6), {END}, beam) for beam in (25, 1))
    assert [each.tokens for each in wide] == best
    assert [each.tokens for each in greedy] != best


def test_sampling_is_the_same_in_any_batch():
    together = search(TableSteps(three_tokens), requests(4), {END}, temperature=1)
    alone = search(TableSteps(three_tokens), requests(4)[3:], {END}, temperature=1)
    assert alone == together[3:]
    assert together != search(TableSteps(three_tokens), requests(4), {END})


def read_with(read, seconds):
    frames = SimpleNamespace(
        engine=SimpleNamespace(exclusively=lambda job: job()),
        encoder=SimpleNamespace(shortest=1),
        stopwatch=Stopwatch(),
        layers_of=lambda samples, _: [samples[:, None]],
        check_finite=lambda *_: None,
    )
    transcriber = SimpleNamespace(file=None, transcribe=lambda clips, _: [*map(read, clips)])
    reader = ChunkTranscriber(frames, transcriber).transcribe
    samples = voice_like(seconds * 16000) * (np.arange(seconds * 16000) % 8000 < 6000)
    (heard,) = reader(
        [Chunk("talk.wav", 100.0, samples.astype(np.float32), Recording())], DecodeOptions()
    )
    return [(segment.start, segment.end) for segment in heard.segments]


def assert_covers(spans, start, end):
    edges = [start, *itertools.chain(*spans), end]
    assert edges[::2] == pytest.approx(edges[1::2], abs=2e-3)


def test_a_part_that_loops_is_read_again_in_smaller_ones(caplog):
    spans = read_with(
        lambda clip: ChunkTranscript((Segment(0, clip.seconds, "x"),), clip.seconds < 6), 20
    )
    assert len(spans) >= 4
    assert_covers(spans, 100, 120)
    assert not caplog.records


def test_a_decoder_that_never_ends_is_reported(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("speechenc"), "level", logging.INFO)
    assert_covers(
        read_with(lambda clip: ChunkTranscript((Segment(0, clip.seconds, "x"),), False), 4),
        100,
        104,
    )
    assert "talk.wav: the decoder loops from 100.0" in caplog.text


def test_reading_goes_on_where_the_decoder_left_off():
    def seven_seconds(clip):
        end = min(7, clip.seconds)
        return ChunkTranscript((Segment(0, end, "x"),), stopped_at=end)

    assert read_with(seven_seconds, 20) == [(100, 107), (107, 114), (114, 120)]


@given(st.integers(1, 5), st.integers(1, 6), st.integers(0, 999))
def test_the_path_through_attention_is_the_best_one(rows, frames, seed):
    gains = np.random.default_rng(seed).normal(size=(rows, frames)).astype(np.float32)

    def paths(path):
        row, frame = path[-1]
        if (row, frame) == (rows - 1, frames - 1):
            yield path
        for step in ((row + 1, frame), (row, frame + 1), (row + 1, frame + 1)):
            if step[0] < rows and step[1] < frames:
                yield from paths([*path, step])

    best = max(paths([(0, 0)]), key=lambda path: sum(gains[cell] for cell in path))
    assert first_frames(gains).tolist() == [min(f for r, f in best if r == n) for n in range(rows)]


@pytest.mark.parametrize("typed", ["de", "DE", "deu", "german", "de-AT"])
def test_a_language_is_known_by_any_of_its_names(typed):
    for offered in (["en", "de"], ["eng", "deu"], ["English", "German"]):
        assert choose_language(typed, offered) == offered[1]
