"""The decoding loop and its repairs, on decoders that are only tables."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechenc.models.decoding.search import NotFiniteError, Request, search
from speechenc.models.whisper.token_times import first_frames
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


def test_a_hypothesis_names_the_rows_of_logits_that_wrote_it():
    steps, rows = TableSteps(three_tokens), []

    def logged(method):
        def call(*arguments):
            logits = method(*arguments)
            rows.extend(logits - np.log(np.exp(logits).sum(1, keepdims=True)))
            return logits

        return call

    steps.begin, steps.advance = logged(steps.begin), logged(steps.advance)
    for found in search(steps, requests(4), {END}, beam=3):
        chosen = [rows[n][token] for n, token in zip(found.rows, (*found.tokens, END), strict=True)]
        assert chosen == pytest.approx(found.log_probabilities, abs=1e-5)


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
