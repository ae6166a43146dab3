"""Trained Parakeet TDT 0.6B v3 on a few clips, against transformers and transcribe.cpp.

A pass over the whole corpus takes minutes, and is left to `python -m benchmarks.accuracy`.
"""

import numpy as np
import pytest

import speechenc
from reference import load_reference
from reference.corpus import COSINE, cosines, data_folder, read, trained, utterances
from tests.helpers import layer_of
from tests.reference.helpers import transcribe_cpp_text

NAME = "parakeet-tdt-0.6b-v3"
JFK = (
    "And so, my fellow Americans, ask not what your country can do for you, "
    "ask what you can do for your country."
)


@pytest.fixture(scope="module")
def clips():
    return [*utterances(3)[:2], read(data_folder() / "speech/other/fleurs-de-005.ogg")]


@pytest.fixture(scope="module")
def expected(clips):
    """For each clip: the encoder's output, the text, and each token's text and times."""
    reference, found = load_reference(trained(NAME)), []
    for clip in clips:
        output = reference.generate([clip])
        [text], [tokens] = reference.processor.decode(
            output.sequences, durations=output.durations, skip_special_tokens=True
        )
        found.append((reference.layers(clip)["output"], text, tokens))
    return found


@pytest.fixture(scope="module")
def q8_0(tmp_path_factory):
    return speechenc.convert(
        trained(NAME), tmp_path_factory.mktemp("parakeet") / "q8_0.gguf", "q8_0"
    )


def test_frames_text_and_word_times_at_f16(clips, expected):
    with speechenc.load(f"{trained(NAME)}:f16") as model:
        for clip, (frames, text, tokens) in zip(clips, expected, strict=True):
            assert cosines(layer_of(model, clip, "output"), frames).mean() >= COSINE["f16"]
            result = model.transcribe(clip, sample_rate=16000, words=True)
            assert result.text == text
            firsts = [n for n, each in enumerate(tokens) if not n or each["token"][0] == " "]
            for word, first, stop in zip(result.words, firsts, [*firsts[1:], None], strict=True):
                # A word's start may be moved past a pause.
                assert tokens[first]["start"] - 0.001 <= word.start < word.end
                assert word.end == pytest.approx(tokens[first:stop][-1]["end"], abs=0.081)


def test_frames_at_q8_0(q8_0, clips, expected):
    with speechenc.load(q8_0) as model:
        found = [layer_of(model, clip, "output") for clip in clips]
    frames = map(cosines, found, (each for each, _, _ in expected), strict=True)
    assert np.concatenate(list(frames)).mean() >= COSINE["q8_0"]


def test_transcribe_cpp_transcribes_our_file(q8_0):
    assert transcribe_cpp_text(q8_0, data_folder() / "fixtures/jfk.wav") == JFK


def test_its_languages(q8_0, cli):
    speech = data_folder() / "speech/other"
    outcome = cli("transcribe", speech / "fleurs-ja-1837.wav", "-m", q8_0, "--language", "ja", "-q")
    outcome.assert_fails(2, "no language 'ja'", "bg cs da de")
    for name in ("fleurs-ja-1837.wav", "fleurs-zh-1883.wav"):
        outcome = cli("transcribe", speech / name, "-m", q8_0)
        assert outcome.status == 0 and "warning" in outcome.err
        assert "a language that this model lacks" in outcome.err or not outcome.text.strip()
    outcome = cli("transcribe", speech / "fleurs-es-006.ogg", "-m", q8_0, "--language", "es")
    assert outcome.text.startswith("Los luchadores") and "warning" not in outcome.err


@pytest.mark.parametrize("name", ["parakeet-rnnt", "parakeet-ctc"])
def test_transcribe_cpp_takes_our_files_of_the_other_heads(checkpoint, tmp_path, name):
    path = speechenc.convert(checkpoint(name), tmp_path / "model.gguf")
    assert transcribe_cpp_text(path, data_folder() / "fixtures/jfk.wav")
