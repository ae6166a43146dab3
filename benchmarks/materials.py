"""What the contenders are given: model files, and speech cut to lengths that are new each time."""

import re
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import soundfile

import speechenc
from benchmarks.contenders import CONTENDERS, RATE, Job, Setup
from reference import save_published
from reference.corpus import read, trained, transcripts
from speechenc.audio.pauses import utterances
from speechenc.audio.windows import windows

MODELS = [
    *("moonshine-tiny", "wav2vec2-base-960h", "whisper-base", "qwen3-asr-0.6b", "inkling"),
    *("granite-speech-4.1-2b", "w2v-bert-2.0", "seamless-m4t-medium", "parakeet-tdt-0.6b-v3"),
    "whisper-large-v3-turbo",
]
SPREAD = 0.05
_TRAINED = ("moonshine", "wav2vec2", "whisper", "w2v-bert", "parakeet")


def prepare(name, folder, threads, only=""):
    """Random weights at the published size stand in for a model whose own cannot be had."""
    folder.mkdir(parents=True, exist_ok=True)
    is_trained = name.startswith(_TRAINED)
    setup = Setup(trained(name) if is_trained else folder / "random", folder, threads=threads)
    if not is_trained:
        setup.made("random", partial(save_published, name))
    readers = (each for each in CONTENDERS if each.startswith(("speechenc", "transcribe.cpp")))
    for kind in {"q8_0", *(each.split()[1] for each in readers if re.search(only, each))}:
        setup.made(setup.gguf(kind).name, partial(speechenc.convert, setup.checkpoint, type=kind))
    return setup


@cache
def _corpus():
    return [(read(path), text) for path, text in transcripts().items()]


class Jobs:
    def __init__(self, setup):
        self._random, self._folder = np.random.default_rng(), tempfile.TemporaryDirectory()
        if setup.task == "transcribe":
            self._cut = lambda clip: utterances(iter([clip]), 30)
        else:
            with speechenc.load(setup.gguf("q8_0")) as model:
                self._cut = lambda clip, plan=model.network.encoder.windowing: windows([clip], plan)

    def _job(self, clips, text=None):
        paths = [Path(self._folder.name, f"{number:03}.wav") for number in range(len(clips))]
        for path, clip in zip(paths, clips, strict=True):
            soundfile.write(path, clip, RATE)
        pieces = [piece.samples for clip in clips for piece in self._cut(clip)]
        return Job(clips, paths, pieces, text)

    def clip(self, seconds, spread=SPREAD):
        """Its length is drawn from within that share of `seconds`."""
        speech = np.concatenate([samples for samples, _ in _corpus()])
        length = int(RATE * seconds * (1 + self._random.uniform(-spread, spread)))
        return self._job([speech[self._random.integers(len(speech) - length) :][:length].copy()])

    def _drawn(self):
        return [_corpus()[number] for number in self._random.permutation(len(_corpus()))]

    def recording(self, seconds):
        drawn = self._drawn()
        count = np.searchsorted(np.cumsum([len(each) for each, _ in drawn]), seconds * RATE) + 1
        clips, texts = zip(*drawn[:count], strict=True)
        return self._job([np.concatenate(clips)], " ".join(texts))

    def files(self, count):
        clips, texts = zip(*self._drawn()[:count], strict=True)
        return self._job(list(clips), " ".join(texts))
