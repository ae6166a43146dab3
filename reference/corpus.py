"""Real speech and trained checkpoints, and the measures that the accuracy table uses."""

import json
import os
from pathlib import Path

import numpy as np
import soundfile

RATES = Path(__file__).with_name("word_errors.json")
COSINE = {"f16": 0.9999, "bf16": 0.999, "q8_0": 0.995}
"""The least mean cosine per frame at the last layer."""
WORD_ERROR_POINTS = {"f32": 0.0, "f16": 0.1, "bf16": 0.2, "q8_0": 0.3}


def data_folder():
    """Holds `speech/` (FLAC files and `transcripts.tsv`), `fixtures/` and `audio-formats/`."""
    return Path(os.environ["SPEECHENC_TEST_DATA"])


def transcripts():
    """The text of each utterance, by its file."""
    folder = data_folder() / "speech"
    lines = (folder / "transcripts.tsv").read_text().splitlines()
    return {folder / f"{name}.flac": text for name, text in (line.split("\t") for line in lines)}


def read(path):
    return soundfile.read(path, dtype="float32")[0]


def utterances(count):
    """Samples of that many utterances, spread evenly from the shortest to the longest."""
    paths = sorted(transcripts(), key=lambda path: soundfile.info(path).frames)
    return [read(paths[index]) for index in np.linspace(0, len(paths) - 1, count, dtype=int)]


def trained(name):
    """The folder of a checkpoint: in `SPEECHENC_TEST_MODELS` if it is there, else from the hub."""
    from huggingface_hub import snapshot_download

    from speechenc.loading.hub import limit_timeouts
    from speechenc.models.registry import CATALOGUE

    local = Path(os.environ.get("SPEECHENC_TEST_MODELS", "."), name)
    if local.is_dir():
        return local
    limit_timeouts()
    patterns = ["*.json", "merges.txt", "*.safetensors"]
    return Path(snapshot_download(CATALOGUE[name][1].repository, allow_patterns=patterns))


def word_error_rate(truths, texts, normalised=True):
    """In percent, after Whisper's English normaliser unless the model spells as the corpus does."""
    import jiwer
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    if normalised:
        spellings = json.loads((trained("whisper-tiny") / "normalizer.json").read_text())
        truths, texts = (map(EnglishTextNormalizer(spellings), each) for each in (truths, texts))
    return 100 * jiwer.wer(list(truths), list(texts))


def stored_rate(name):
    """That of transformers on the whole corpus, which `python -m reference.word_errors` stores."""
    return json.loads(RATES.read_text())[name]


def relative_error(result, expected):
    assert result.shape == expected.shape
    return np.linalg.norm(result.astype(np.float64) - expected) / np.linalg.norm(expected)


def cosines(result, expected):
    """One per frame."""
    assert result.shape == expected.shape
    result, expected = result.astype(np.float64), expected.astype(np.float64)
    norms = np.linalg.norm(result, axis=-1) * np.linalg.norm(expected, axis=-1)
    return (result * expected).sum(-1) / norms
