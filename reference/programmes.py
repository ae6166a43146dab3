"""Seeded programmes like podcasts, calls and films, mixed from the test data.

Speakers take turns at levels up to 30 dB apart, some over music or noise, some down a telephone
line, and some in another language. Music and other sounds stand before and between the turns.
"""

import re
from dataclasses import dataclass
from functools import cache
from itertools import groupby

import librosa
import numpy as np
import soxr
from rapidfuzz.distance import Levenshtein

from reference.corpus import data_folder, read, transcripts

RATE = 16000
_LOUDEST = 0.08
_MUSIC = ("jazz", "strings")
_TREATMENTS = {"plain": 0.55, "music": 0.17, "noise": 0.14, "telephone": 0.14}


@dataclass(frozen=True)
class Utterance:
    start: float
    end: float
    onset: float
    """When its first word begins."""
    text: str
    language: str
    treatment: str


@dataclass(frozen=True)
class Programme:
    samples: np.ndarray
    utterances: list

    def excerpt(self, utterance):
        return self.samples[round(utterance.start * RATE) : round(utterance.end * RATE)]


@cache
def sounds():
    paths = sorted((data_folder() / "hard-audio/sounds").iterdir())
    return {path.stem: librosa.load(path, sr=RATE)[0] for path in paths}


@cache
def _speakers():
    """The path, text and language of each utterance, by speaker. Japanese and Mandarin have no
    spaces to count words by, and are left out."""
    english = [(path, text, "en") for path, text in sorted(transcripts().items())]
    folder = data_folder() / "speech/other"
    rows = [line.split("\t") for line in (folder / "transcripts.tsv").read_text().splitlines()]
    others = [
        (folder / name, text, code) for name, code, text in rows if code not in ("en", "ja", "zh")
    ]
    return (
        [list(own) for _, own in groupby(english, lambda each: each[0].name.split("-")[0])],
        [list(own) for _, own in groupby(others, lambda each: each[2])],
    )


def _at_level(samples, level):
    return samples * np.float32(level / max(samples.std(), 1e-9))


def _onset(samples):
    """The first time that the clean clip comes within 20 dB of its loudest for 60 ms."""
    frames = samples[: len(samples) // 320 * 320].reshape(-1, 320)
    is_loud = (power := frames.var(1)) > np.percentile(power, 95) / 100
    return 0.02 * int((np.convolve(is_loud, np.ones(3), "valid") == 3).argmax())


def _stretch(rng, names, count):
    sound = sounds()[rng.choice(names)]
    return np.resize(np.roll(sound, -rng.integers(len(sound))), count)


def _treated(rng, speech, treatment):
    if treatment == "telephone":
        spectrum = np.fft.rfft(speech)
        spectrum[np.fft.rfftfreq(len(speech), 1 / RATE) < 300] = 0
        narrow = soxr.resample(np.fft.irfft(spectrum, len(speech)), RATE, 7000)
        return np.resize(soxr.resample(narrow, 7000, RATE), len(speech))
    if treatment == "plain":
        return speech
    under = rng.standard_normal(len(speech))
    if treatment == "music":
        under = _stretch(rng, _MUSIC, len(speech))
    return speech + _at_level(under, speech.std() * 10 ** (-rng.uniform(8, 20) / 20))


def programme(seed, seconds=600, other_languages=True):
    rng, parts, utterances, reached = np.random.default_rng(seed), [], [], 0.0
    english, others = ([list(own) for own in each] for each in _speakers())

    def add(samples):
        nonlocal reached
        parts.append(samples.astype(np.float32))
        reached += len(samples) / RATE

    def add_sound(names):
        stretch = _stretch(rng, names, int(rng.uniform(3, 25) * RATE))
        add(_at_level(stretch, _LOUDEST * 10 ** (-rng.uniform(0, 12) / 20)))

    add_sound(_MUSIC)
    while reached < seconds:
        is_foreign = rng.random() < 0.15 and other_languages and any(others)
        speakers = [own for own in (others if is_foreign else english) if own]
        own = speakers[rng.integers(len(speakers))]
        level = _LOUDEST * 10 ** (-rng.uniform(0, 30) * (rng.random() < 0.6) / 20)
        treatment = str(rng.choice(list(_TREATMENTS), p=list(_TREATMENTS.values())))
        for _ in range(min(len(own), rng.integers(1, 3))):
            path, text, language = own.pop(rng.integers(len(own)))
            speech, start = read(path), reached
            add(_at_level(_treated(rng, speech, treatment), level))
            onset = start + _onset(speech)
            utterances.append(Utterance(start, reached, onset, text, language, treatment))
        add(np.zeros(int(rng.uniform(0, 0.8) * RATE)))
        if rng.random() < 0.25:
            add_sound(list(sounds()))
    samples = np.concatenate(parts)
    # It is saved with 16 bits, as a recording would be.
    return Programme(np.round(samples.clip(-1, 1) * 32767) / np.float32(32768), utterances)


def _bare(text):
    return re.sub(r"[^\w']+", " ", text.lower().replace("\u2019", "'")).split()


def faults(programme, words):
    """The lost utterances, invented words and early first words among `(text, start, end)`s.

    An utterance is lost if under a fifth of its words are right. A word is invented if it is wrong
    and lies outside every utterance, and early if it starts over 0.3 s before it is spoken.
    """
    said = [(word, each) for each in programme.utterances for word in _bare(each.text)]
    written = [(word, start, end) for text, start, end in words for word in _bare(text)]
    steps = Levenshtein.opcodes([word for word, _ in said], [word for word, *_ in written])
    right = {
        step.src_start + n: step.dest_start + n
        for step in steps
        if step.tag == "equal"
        for n in range(step.src_end - step.src_start)
    }
    lost, early, first = [], [], 0
    for each in programme.utterances:
        count = len(_bare(each.text))
        if 5 * sum(n in right for n in range(first, first + count)) < count:
            lost.append(each)
        elif first in right and written[right[first]][1] < each.onset - 0.3:
            early.append((each, written[right[first]]))
        first += count
    matched = set(right.values())
    invented = [
        (word, start, end)
        for n, (word, start, end) in enumerate(written)
        if n not in matched
        and not any(each.start < end and start < each.end for each in programme.utterances)
    ]
    return lost, invented, early
