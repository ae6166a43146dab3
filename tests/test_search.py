"""The decoding loop and its repairs, on decoders that are only tables."""

import itertools
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechenc.models.decoding.search import NotFiniteError, Search
from speechenc.models.whisper.token_times import first_frames
from speechenc.text.languages import choose_language

END, SIZE = 0, 6


class TableSteps:
    """Logits come from a function of a stream's tokens. A request is its own answer."""

    def __init__(self, logits):
        self.logits, self.streams, self.rows = logits, [()], []

    def advance(self, parents, tokens):
        self.streams = [(*self.streams[n], token) for n, token in zip(parents, tokens, strict=True)]
        return self.next()

    def next(self):
        logits = np.array([*map(self.logits, self.streams)], np.float32)
        self.rows.extend(logits.copy())
        return logits


def search(steps, limit=200, beam=1):
    work, answer = Search(limit, {END}, beam).run(steps, steps.next()), None
    try:
        while True:
            answer = work.send(answer)
    except StopIteration as stop:
        return stop.value


def saying(script):
    return TableSteps(lambda past: 20 * np.eye(SIZE)[script(len(past))])


def test_a_loop_is_stopped():
    found = search(saying(lambda n: 5 if n == 0 else 1 + n % 3))
    assert (found.ending, found.tokens) == ("loop", (5, 2, 3, 1))


def test_no_no_no_survives():
    found = search(saying(lambda n: END if n == 20 else 1 + n % 2))
    assert (found.ending, found.tokens) == ("end", (1, 2) * 10)


def test_a_limit_is_reported():
    found = search(saying(lambda n: 1 + n % 5), limit=9)
    assert (found.ending, len(found.tokens)) == ("limit", 9)


def test_a_nan_is_an_error():
    with pytest.raises(NotFiniteError):
        search(TableSteps(lambda *_: np.full(SIZE, np.nan)))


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
    wide, greedy = (
        [search(TableSteps(partial(three_tokens, n)), beam=beam) for n in range(6)]
        for beam in (25, 1)
    )
    assert [each.tokens for each in wide] == best
    assert [each.tokens for each in greedy] != best


def test_a_hypothesis_names_the_rows_of_logits_that_wrote_it():
    for source in range(4):
        found = search(steps := TableSteps(partial(three_tokens, source)), beam=3)
        rows = [row - np.logaddexp.reduce(row) for row in steps.rows]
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
