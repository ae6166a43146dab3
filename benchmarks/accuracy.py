"""The rows of `docs/accuracy.md`: trained models on real speech, against transformers in float32.

python -m benchmarks.accuracy moonshine-tiny wav2vec2-base-960h
"""

import json
import sys

import numpy as np

import speechenc
from reference import load_reference
from reference.corpus import (
    COSINE,
    RATES,
    cosines,
    relative_error,
    trained,
    transcripts,
    utterances,
    word_error_rate,
)


def embedding_cells(name):
    reference = load_reference(trained(name))
    clips = [clip[: 30 * 16000] if name.startswith("whisper") else clip for clip in utterances(30)]
    expected = [reference.layers(clip)["output"] for clip in clips]
    for kind in ("f32", *COSINE):
        with speechenc.load(f"{trained(name)}:{kind}") as model:
            results = [model.encode(clip, sample_rate=16000).embeddings for clip in clips]
        if kind == "f32":
            yield f"{max(map(relative_error, results, expected, strict=True)):.0e}"
        else:
            yield f"{np.concatenate([*map(cosines, results, expected, strict=True)]).mean():.6f}"


def word_error_cells(name):
    truth, stored = transcripts(), json.loads(RATES.read_text()).get(name)
    if stored is None:
        return ["", ""]
    options = {"language": "en"} if name.startswith("whisper") else {}
    with speechenc.load(f"{trained(name)}:q8_0") as model:
        texts = [model.transcribe(path, **options).text for path in truth]
    ours = word_error_rate(truth.values(), texts, normalised=not name.startswith("wav2vec2"))
    return [f"{ours:.2f}%", f"{stored:.2f}%"]


for name in sys.argv[1:]:
    print(f"| {' | '.join([name, *embedding_cells(name), *word_error_cells(name)])} |", flush=True)
