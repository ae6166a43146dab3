"""Trained models on real speech, against transformers in float32."""

import json

import numpy as np
import pytest

import speechenc
from reference import load_reference
from reference.corpus import (
    COSINE,
    WORD_ERROR_POINTS,
    cosines,
    read,
    relative_error,
    stored_rate,
    trained,
    transcripts,
    utterances,
    word_error_rate,
)
from tests.helpers import SAMPLE, in_subprocess, layer_of

MODELS = ["moonshine-tiny", "wav2vec2-base-960h", "whisper-tiny"]


@pytest.mark.parametrize("name", MODELS)
def test_every_layer_at_f32_from_the_shortest_clip_to_the_longest(name):
    reference, (*clips, longest) = load_reference(trained(name)), utterances(3)
    with speechenc.load(f"{trained(name)}:f32") as model:
        encoder = model.network.encoder
        cuts = [longest[16000:][:count] for count in (encoder.shortest, 2 * encoder.shortest, 8000)]
        for clip in [*cuts, *clips, longest[: int(16000 * encoder.windowing.one_pass)]]:
            expected = reference.layers(clip)
            blocks = model.encode(clip, sample_rate=16000, layer="all").embeddings
            for layer, values in expected.items():
                result = blocks[int(layer)] if layer.isdigit() else layer_of(model, clip, layer)
                assert relative_error(result, values) < 1e-3, (len(clip), layer)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kind", ["f16", "q8_0"])
def test_mean_cosine(trained_outputs, name, kind):
    with speechenc.load(f"{trained(name)}:{kind}") as model:
        pairs = zip(*trained_outputs(name), strict=True)
        frames = [cosines(layer_of(model, clip, "output"), expected) for clip, expected in pairs]
    assert np.concatenate(frames).mean() >= COSINE[kind]


@pytest.mark.parametrize("kind", ["f16", "q8_0"])
def test_word_error_rate_of_the_command(kind):
    name, truth = "wav2vec2-base-960h", transcripts()
    lines = in_subprocess("ctc", *truth, "-m", f"{name}:{kind}", "-f", "jsonl").text.splitlines()
    rate = word_error_rate(truth.values(), [json.loads(x)["text"] for x in lines], normalised=False)
    assert abs(rate - stored_rate(name)) <= WORD_ERROR_POINTS[kind]


def test_words_and_their_times_at_f32():
    reference = load_reference(trained("wav2vec2-base-960h"))
    with speechenc.load("wav2vec2-base-960h:f32") as model:
        for path in list(transcripts())[::15]:
            best = reference.layers(read(path))["ctc"].argmax(1)
            expected = reference.tokenizer.decode(best, output_word_offsets=True).word_offsets
            words = [
                (w.word, round(w.start * 50), round(w.end * 50)) for w in model.ctc(path).words
            ]
            assert words == [tuple(word.values()) for word in expected]


def test_the_sample_clip_with_the_default_model():
    text = in_subprocess("ctc", SAMPLE).text
    assert text == "THE SMALL BOAT LEFT THE HARBOR JUST BEFORE THE RAIN BEGAN\n"
