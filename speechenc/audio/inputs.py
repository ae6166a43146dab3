"""From what a caller has, such as a tensor, bytes or a dataset's row, to `Audio`.

Objects are known by their methods, so that none of their packages is imported.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from speechenc.audio.blocks import LOUDEST, Audio, check_scale, peak_of
from speechenc.audio.open_files import OpenFile
from speechenc.errors import AudioError, UsageError
from speechenc.options import MOST_CHANNELS, AudioOptions


class Decoder(Protocol):
    """torchcodec's `AudioDecoder`, which Hugging Face datasets hold from version 4."""

    def get_all_samples(self) -> Any: ...


AudioLike = Audio | ArrayLike | IO[bytes] | Mapping[str, Any] | tuple[Any, Any] | Decoder

_AUDIO_KEYS = ("audio", "array", "raw", "waveform", "bytes", "path")
"""The first that is set counts: a row often names a `path` that only its maker had."""
_RATE_KEYS = ("sampling_rate", "sample_rate")
_PCM = {("u", 1), ("i", 1), ("i", 2), ("i", 4)}
_INT16 = np.iinfo(np.int16)


def audio_of[Options: AudioOptions](source: AudioLike, options: Options) -> tuple[Audio, Options]:
    """The audio in an object, and the options with any sample rate that came with it."""
    content, rate = _unwrapped(source)
    if isinstance(content, str | os.PathLike):
        return content, options
    if file := _file_of(content):
        if options.sample_rate and not options.raw:
            remedy = "for PCM with no header give `raw` too, such as raw='s16le'"
            raise UsageError(f"{file.label}: a file gives its own sample rate; {remedy}")
        return file, options
    if not isinstance(content, Iterator):  # Live audio is checked as each chunk comes.
        content = samples_of(content, is_one_clip=rate is not None or options.channel != "mix")
        _check_int32(content)
    if rate is None:
        return content, options
    if options.sample_rate not in (None, rate):
        raise UsageError(f"the samples come at {rate} Hz, but sample_rate={options.sample_rate}")
    return content, replace(options, sample_rate=rate)


def samples_of(source: object, is_one_clip: bool = False) -> NDArray[Any]:
    """A tensor, a list or an array as `[frames]` or `[frames, channels]`, of floats or PCM.

    Channels may come first, but more than two could be a batch, unless it `is_one_clip`.
    """
    samples = _array_of(source)
    if samples.dtype.kind != "f" and (samples.dtype.kind, samples.dtype.itemsize) not in _PCM:
        raise AudioError(f"the samples are {samples.dtype}; give floats, or 8-, 16- or 32-bit PCM")
    if samples.ndim == 2 and 0 < len(samples) <= MOST_CHANNELS < samples.shape[1]:
        if len(samples) > 2 and not is_one_clip:
            raise AudioError(
                f"the samples have shape {samples.shape}; give channels as [frames, channels], "
                "and a batch of clips to a `_many` method"
            )
        samples = samples.T
    if samples.ndim != 1 and not (samples.ndim == 2 and 0 < samples.shape[1] <= MOST_CHANNELS):
        raise AudioError(f"the samples have shape {samples.shape}; give [frames, channels]")
    if samples.dtype.kind == "f":
        check_scale("the samples", samples)
    return samples


def _check_int32(samples: NDArray[Any]) -> None:
    """Refuse 16-bit values in 32 bits, which would be read 96 dB too quiet."""
    is_int32 = samples.dtype.kind == "i" and samples.dtype.itemsize == 4
    if is_int32 and LOUDEST < peak_of(samples) <= -_INT16.min:
        raise AudioError("the samples are int32, but at 16-bit scale; give them as int16")


def _array_of(source: Any) -> NDArray[Any]:
    kind = type(source).__name__
    try:
        if hasattr(source, "detach"):  # PyTorch's, on any device. NumPy has no bfloat16.
            source = source.detach().cpu()
            source = source.float() if source.is_floating_point() else source
        array = np.asarray(source)
    except (TypeError, ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise AudioError(f"this {kind} cannot be taken as samples: {cause}") from error
    if array.dtype.name == "bfloat16":  # JAX's.
        return array.astype(np.float32)
    if not array.ndim or array.dtype.kind in "OSU":
        remedy = "give a path, bytes, a binary file, samples or a dataset's row"
        remedy = "give several inputs to a `_many` method" if array.ndim else remedy
        raise AudioError(f"this {kind} is not audio; {remedy}")
    is_untyped = isinstance(source, list | tuple) and array.dtype == np.int64
    if is_untyped and _INT16.min <= array.min() and array.max() <= _INT16.max:
        return array.astype(np.int16)
    return array


def _file_of(source: object) -> OpenFile | None:
    if isinstance(source, OpenFile):
        return source
    if isinstance(source, bytes | bytearray | memoryview):  # A view may be of wider samples.
        return OpenFile.of_bytes(source) if memoryview(source).itemsize == 1 else None
    return OpenFile(source) if hasattr(source, "read") else None


def _unwrapped(source: Any) -> tuple[Any, Any]:
    """What a row, a pair or a decoder holds, and its sample rate or `None`."""
    if isinstance(source, Mapping):
        return _in_row(source)
    if hasattr(source, "iloc") and any(key in source.index for key in _AUDIO_KEYS):  # In pandas.
        return _in_row(source.to_dict())
    if hasattr(source, "get_all_samples"):
        try:
            source = source.get_all_samples()
        except (RuntimeError, ValueError) as error:
            raise AudioError(f"the decoder cannot give its samples: {error}") from error
    if hasattr(source, "data") and hasattr(source, "sample_rate"):
        return source.data, source.sample_rate
    if isinstance(source, tuple | list) and len(source) == 2:
        for samples, rate in (source, source[::-1]):
            if isinstance(rate, Real) and not isinstance(samples, Real):
                return samples, rate
    return source, None


def _in_row(row: Mapping[str, Any]) -> tuple[Any, Any]:
    key = next((key for key in _AUDIO_KEYS if row.get(key) is not None), None)
    if key is None:
        found = ", ".join(map(str, row)) or "nothing"
        raise AudioError(
            f"the row has {found:.200}; its audio must be in: {', '.join(_AUDIO_KEYS)}"
        )
    content, rate = _unwrapped(row[key])
    if key == "bytes" and isinstance(content, bytes) and row.get("path"):
        content = OpenFile.of_bytes(content, str(row["path"]))
    elif isinstance(content, str):
        content = Path(content)  # A row's `-` is not standard input.
    rates = (rate, *map(row.get, _RATE_KEYS))
    rate = next((each for each in rates if each is not None), None)
    if hasattr(rate, "__len__") and getattr(rate, "shape", None) != ():
        raise AudioError(
            "the row has several sample rates; give a batch's rows to a `_many` method"
        )
    return content, rate.item() if rate is not None and hasattr(rate, "item") else rate
