from functools import cache

import pytest

from reference import load_reference
from reference.corpus import trained, utterances


@pytest.fixture(scope="session")
def trained_outputs():
    """By model: 30 utterances, and the reference's output for each."""

    @cache
    def outputs(name):
        reference, clips = load_reference(trained(name)), utterances(30)
        clips = [clip[: 30 * 16000] for clip in clips] if name.startswith("whisper") else clips
        return clips, [reference.layers(clip)["output"] for clip in clips]

    return outputs
