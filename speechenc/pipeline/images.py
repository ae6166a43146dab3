"""The way from a picture to one row per patch, for models with an image tower."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from speechenc.arrays import Bytes
from speechenc.audio.blocks import Audio
from speechenc.errors import AudioError, UsageError
from speechenc.extras import require_extra
from speechenc.models.family import ImageEncoder
from speechenc.options import AudioOptions, field_names
from speechenc.pipeline.frames import FramePipeline
from speechenc.pipeline.layer_selection import Selection
from speechenc.results import Embeddings

_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "TIFF", "WEBP")  # Some of pillow's others run programs.
_PATCHES_AT_ONCE = 384


def is_image(source: Audio) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in _SUFFIXES


def _read(path: str, tower: ImageEncoder) -> Bytes:
    """`[height, width, colours]`, upright and at the size that the tower wants."""
    require_extra("images", f"{path}: reading images")
    from PIL import Image, ImageOps, UnidentifiedImageError

    too_large = Image.DecompressionBombWarning, Image.DecompressionBombError
    try:
        # Its other warnings are about metadata and transparency, which go unused.
        with warnings.catch_warnings(action="ignore"):
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            with Image.open(path, formats=_FORMATS) as file:
                image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # `convert` would clip these greys to white.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert("RGB")
    except UnidentifiedImageError as error:
        raise AudioError(f"{path}: not an image; these are read: {', '.join(_FORMATS)}") from error
    except (OSError, ValueError, SyntaxError, *too_large) as error:
        cause = getattr(error, "strerror", None) or error
        raise AudioError(f"{path}: cannot read the image: {cause}") from error
    return np.asarray(image.resize(tower.scaled(image.size), Image.Resampling.LANCZOS))


def image_patches(
    frames: FramePipeline, path: str, selection: Selection, options: AudioOptions
) -> Iterator[Embeddings]:
    """One piece, which takes no time."""
    tower, layer = frames.encoder.images, selection.layers[0]
    if tower is None:
        from speechenc.loading.description import published_encoders

        able = ", ".join(name for name, encoder, _ in published_encoders() if encoder.images)
        raise AudioError(f"{path}: {frames.name} cannot encode images; models that can: {able}")
    for option in sorted(field_names(AudioOptions) - {"stop", "cancel", "watch"}):
        if getattr(options, option) not in (None, 0, "mix"):
            raise UsageError(f"{path}: an image has no {option}")
    if isinstance(layer, int):
        raise UsageError(f"{path}: an image has no numbered layers; use output or features")
    with frames.stopwatch.stage("front end"):
        values = tower.features(_read(path, tower))
    if layer != "features":
        batches = np.split(values, range(_PATCHES_AT_ONCE, len(values), _PATCHES_AT_ONCE))
        with frames.stopwatch.stage("encoder"):
            passes = [
                frames.engine.run("image", lambda x: [tower.forward(x)], [b]) for b in batches
            ]
        values = np.concatenate([output for [[output]] in passes])
    if not np.isfinite(values).all():
        cause = f"the output of {frames.name} is not finite; its weights are damaged"
        raise AudioError(f"{path}: {cause}")
    yield Embeddings(
        model=frames.name,
        duration=0.0,
        window=None,
        embeddings=values,
        times=np.zeros(len(values)),
        layers=selection.layers,
        frame_rate=0.0,
    )
