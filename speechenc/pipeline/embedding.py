"""What `encode` gives: the chosen layers, pooled and narrowed one piece at a time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from speechenc.audio.blocks import Audio, name_of
from speechenc.errors import AudioError
from speechenc.options import Encode, Pool
from speechenc.pipeline.frames import FramePipeline
from speechenc.pipeline.images import image_patches, is_image
from speechenc.pipeline.layer_selection import select_layers
from speechenc.pipeline.steps import watched
from speechenc.results import Embeddings, Tally


def embeddings(frames: FramePipeline, audio: Audio, task: Encode) -> Iterator[Embeddings]:
    selection = select_layers(task.layer, frames.encoder.depth)
    if is_image(audio):
        pieces = image_patches(frames, name_of(audio), selection, task)
    else:
        pieces = watched(frames.windows(audio, selection, task), task)
    pieces = _pooled(pieces, task.pool) if task.pool else pieces
    return pieces if task.dtype == "f32" else (_as_f16(piece, audio) for piece in pieces)


def _pooled(pieces: Iterator[Embeddings], pool: Pool) -> Iterator[Embeddings]:
    """One piece with no frames axis. `meanstd` is the mean and then the population's deviation."""
    tally = Tally(pieces)
    total, squares = np.zeros((2, *tally.first.embeddings[..., 0, :].shape))
    highest = total - np.inf
    for values in (piece.embeddings for piece in tally):
        if pool == "max":
            highest = np.maximum(highest, values.max(-2, initial=-np.inf))
        else:
            total += values.sum(-2, np.float64)
        if pool == "meanstd":
            squares += np.einsum("...fw,...fw->...w", values, values, dtype=np.float64)
    result = highest if pool == "max" else total / tally.frames
    if pool == "meanstd":
        deviation = np.sqrt(np.maximum(squares / tally.frames - result**2, 0))
        result = np.concatenate([result, deviation], -1)
    yield tally.whole(embeddings=result.astype(np.float32), times=tally.first.times[:1], pool=pool)


def _as_f16(piece: Embeddings, audio: Audio) -> Embeddings:
    if np.abs(piece.embeddings).max(initial=0) > np.finfo(np.float16).max:
        raise AudioError(f"{name_of(audio)}: some values are too large for f16; use f32")
    return replace(piece, embeddings=piece.embeddings.astype(np.float16))
