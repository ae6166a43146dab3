"""Checks of a small checkpoint against its reference, for any family."""

import pytest

import speechenc
from reference.corpus import relative_error
from tests.helpers import layer_of

both_kernels = pytest.mark.parametrize("kernels", ["", "stock"], ids=["tuned", "stock"])


def assert_matches(folder, reference, clips):
    with speechenc.load(f"{folder}:f32", device="cpu") as model:
        for clip in clips:
            for layer, values in reference.layers(clip).items():
                error = relative_error(layer_of(model, clip, layer), values)
                assert error < 1e-4, (len(clip), layer)


def assert_packs(folder, reference, clips):
    """Run as one batch, each clip gives what it gives alone."""
    with speechenc.load(f"{folder}:f32", device="cpu") as model:
        encoder = model.network.encoder
        features = [encoder.features(clip) for clip in clips]
        batch = model.engine.run("", lambda x: [dict(encoder.forward(x))["output"]], features)
        for clip, (result,) in zip(clips, batch, strict=True):
            assert relative_error(result, layer_of(model, clip, "output")) < 1e-6
            assert relative_error(result, reference.layers(clip)["output"]) < 1e-4
