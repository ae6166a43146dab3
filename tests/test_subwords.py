"""CTC heads whose symbols are SentencePiece's: text, word times and alignment."""

import json
import random
import shutil
from string import ascii_lowercase

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from speechenc.align.forced import align_words
from speechenc.errors import AudioError
from speechenc.pipeline.recognizer import greedy_text
from speechenc.results import Embeddings, Progress
from speechenc.text.alphabet import Alphabet
from tests.helpers import write_clip

PIECES = (
    *("<unk>", "▁", "▁the", "▁The", "▁cat", "▁ca", "ts", "▁s", "at", "▁all", "▁al", "ll"),
    *("▁of▁the", "▁we", ".", ",", "'"),
)
SYMBOLS = (*PIECES, *ascii_lowercase, *(f"▁{each}" for each in "abcdefgh"), "_")
ALPHABET = Alphabet(SYMBOLS, len(SYMBOLS) - 1)
RATE = 12.5


def heard(frames, window=50):
    """A model that is sure of one symbol in each frame. `_` is the blank."""
    logits = 14 * np.eye(len(SYMBOLS), dtype=np.float32)[[*map(SYMBOLS.index, frames.split())]]
    steps = []
    for start in range(0, len(logits), window):
        part = logits[start : start + window]
        times = (start + np.arange(len(part))) / RATE
        shared = dict(model="m", window=None, layers=("ctc",), frame_rate=RATE)
        piece = Embeddings(embeddings=part, times=times, duration=len(part) / RATE, **shared)
        steps.append((piece, Progress(0, None, start + window >= len(logits), None)))
    return [piece for piece, _ in greedy_text(steps, ALPHABET)]


def spans(words):
    """In frames."""
    return [(w.word, round(w.start * RATE, 1), round(w.end * RATE, 1)) for w in words]


@pytest.mark.parametrize("window", [1, 2, 3, 50])
def test_a_piece_with_a_space_begins_a_word(window):
    frames = "_ ▁the ▁the ▁cat _ s ▁ <unk> a ▁a _ ▁a ▁we ' ll _ _ . ▁of▁the"
    words = [word for piece in heard(frames, window) for word in piece.words]
    assert spans(words) == [
        *[("the", 1, 3), ("cats", 3, 6), ("a", 8, 9), ("a", 9, 10), ("a", 11, 12)],
        *[("we'll.", 12, 15), ("of", 18, 19), ("the", 18, 19)],
    ]


@pytest.mark.parametrize("window", [2, 3, 50])
@pytest.mark.parametrize("cats", ["▁cat _ s", "▁ca ts ts", "▁c at s", "▁cat ▁cat s"])
@pytest.mark.parametrize("every", ["▁all ▁all", "▁al l", "▁a ll"])
def test_alignment_holds_however_a_word_is_cut(cats, every, window):
    frames = f"_ _ {every} ▁The _ {cats} _ ▁s at _ . _"
    words = align_words(heard(frames, window), "All the “cats” sat!")
    assert spans(words) == [("All", 2, 4), ("the", 4, 5), ("“cats”", 6, 9), ("sat!", 10, 12)]
    assert min(word.probability for word in words) > 0.99


def test_a_misheard_word_and_a_numeral_keep_their_places():
    frames = "▁the _ _ ▁cat _ s _ _ ▁s i x _ ▁s at _ ▁all _"
    words = align_words(heard(frames), "the carts 6 sat all")
    expected = [("the", 0, 1), ("carts", 3, 6), ("6", 8, 11), ("sat", 12, 14), ("all", 15, 16)]
    assert spans(words) == expected


def test_a_long_text_is_found_and_another_refused():
    rng = random.Random(0)
    said, other = (
        [[rng.choice(SYMBOLS[-9:-1]), *rng.sample(ascii_lowercase, 2), "ts"] for _ in range(150)]
        for _ in range(2)
    )
    pieces = heard(" ".join(symbol for word in said for symbol in word))
    text, wrong = (["".join(word)[1:] for word in each] for each in (said, other))
    expected = [(word, 4 * n, 4 * n + 4) for n, word in enumerate(text)]
    assert spans(align_words(pieces, " ".join(text))) == expected
    with pytest.raises(AudioError, match="not what is said"):
        align_words(pieces, " ".join(wrong))


def test_a_checkpoint_with_such_symbols(cli, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("wav2vec2-base"), tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    symbols = ["<pad>", *(f"▁w{n}" for n in range(1, len(tensors["lm_head.bias"])))]
    (folder / "vocab.json").write_text(json.dumps({each: n for n, each in enumerate(symbols)}))
    tensors["lm_head.bias"][0] = -100
    save_file(tensors, folder / "model.safetensors")
    write_clip("a.wav")
    words = cli("ctc", "-m", folder, "a.wav").text.split()
    assert words
    assert {f"▁{word}" for word in words} <= set(symbols)
