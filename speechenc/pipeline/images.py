"""The way from a picture to one row per patch, for models with an image tower."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Unpack

import numpy as np

from speechenc.arrays import Bytes, Floats
from speechenc.audio.blocks import Audio, name_of
from speechenc.engines.engine import Engine
from speechenc.errors import AudioError, UsageError
from speechenc.extras import require_extra
from speechenc.models import inkling
from speechenc.models.inkling.network import Inkling
from speechenc.models.inkling.vision import ImageTower
from speechenc.models.registry import Network
from speechenc.pipeline.frames import AudioOptions, Step
from speechenc.pipeline.layer_selection import Selection
from speechenc.pipeline.stopwatch import Stopwatch
from speechenc.results import Embeddings

_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "TIFF", "WEBP")  # Some of pillow's others run programs.
_PATCHES_AT_ONCE = 384


def is_image(source: Audio) -> bool:
    return not isinstance(source, np.ndarray) and Path(source).suffix.lower() in _SUFFIXES


def _read(path: str, tower: ImageTower) -> Bytes:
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


class ImagePipeline:
    def __init__(self, name: str, network: Network, engine: Engine, stopwatch: Stopwatch) -> None:
        self._name, self._engine, self._stopwatch = name, engine, stopwatch
        self._tower = network.encoder.images if isinstance(network.encoder, Inkling) else None

    def __call__(
        self, image: Audio, selection: Selection, **options: Unpack[AudioOptions]
    ) -> Iterator[Step]:
        """Like `FramePipeline`. A picture is one piece, and takes no time."""
        path, tower, layer = name_of(image), self._tower, selection.layers[0]
        if tower is None:
            able = ", ".join(inkling.FAMILY.catalogue)
            raise AudioError(f"{path}: {self._name} cannot encode images; models that can: {able}")
        for option, value in options.items():
            if option not in ("stop", "watch") and value not in (None, 0, "mix"):
                raise UsageError(f"{path}: an image has no {option}")
        if isinstance(layer, int):
            raise UsageError(f"{path}: an image has no numbered layers; use output or features")
        with self._stopwatch.stage("front end"):
            values = tower.features(_read(path, tower))
        if layer != "features":
            with self._stopwatch.stage("encoder"):
                values = self._run(tower, values)
        if not np.isfinite(values).all():
            cause = f"the output of {self._name} is not finite; its weights are damaged"
            raise AudioError(f"{path}: {cause}")
        piece = Embeddings(
            model=self._name,
            duration=0.0,
            window=None,
            embeddings=values,
            times=np.zeros(len(values)),
            layers=selection.layers,
            frame_rate=0.0,
        )
        yield Step(np.zeros(0, np.float32), piece, None, is_last=True)

    def _run(self, tower: ImageTower, patches: Floats) -> Floats:
        batches = np.split(patches, range(_PATCHES_AT_ONCE, len(patches), _PATCHES_AT_ONCE))
        return np.concatenate(
            [self._engine.run("image", lambda x: [tower.forward(x)], [b])[0][0] for b in batches]
        )
