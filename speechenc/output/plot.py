"""A picture of a recording and its frames on one time axis, gathered in constant memory."""

from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from speechenc.arrays import Floats, Seconds
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.spectral import framed, hann
from speechenc.errors import UsageError
from speechenc.extras import require_extra
from speechenc.models.decoding.ctc import log_softmax
from speechenc.results import Progress
from speechenc.text.alphabet import Alphabet

_COLUMNS = 2048
_FRAME, _HOP = 400, 160
_DECIBELS_SHOWN = 70
_MOST_SYMBOLS = 40


class _Track:
    """Rows combined into columns of time, which merge in pairs whenever they run out."""

    def __init__(self, combine: np.ufunc) -> None:
        self._combine, self._seconds = combine, _HOP / SAMPLE_RATE
        self._values, self._counts = np.zeros((_COLUMNS, 1)), np.zeros(_COLUMNS)

    @property
    def is_empty(self) -> bool:
        return not self._counts.any()

    def add(self, times: Seconds, rows: NDArray[Any]) -> None:
        """Add rows at `times`, which count from the start of the picture."""
        if not len(times):
            return
        if self.is_empty:
            self._values = np.zeros((_COLUMNS, rows.shape[1]))
        while times[-1] >= (_COLUMNS - 1) * self._seconds:
            merged = self._combine(self._values[::2], self._values[1::2])
            self._values = np.concatenate([merged, 0 * merged])
            self._counts = np.pad(self._counts[::2] + self._counts[1::2], (0, _COLUMNS // 2))
            self._seconds *= 2
        columns = (times / self._seconds + 1e-6).astype(int)
        used, firsts, counts = np.unique(columns, return_index=True, return_counts=True)
        self._values[used] = self._combine(self._values[used], self._combine.reduceat(rows, firsts))
        self._counts[used] += counts

    def image(self, start: float, end: float) -> tuple[Seconds, NDArray[Any]]:
        """The edges of the columns in use, and their values as `[width, columns]`."""
        used = np.flatnonzero(self._counts)
        scale = self._counts[used] if self._combine is np.add else 1
        return np.append(start + used * self._seconds, end), self._values[used].T / scale


class Plot:
    """Takes each `Progress` of a recording, and is then saved."""

    def __init__(self, model: str, alphabet: Alphabet | None) -> None:
        self._model, self._alphabet = model, alphabet
        self._peaks, self._powers = _Track(np.maximum), _Track(np.add)
        self._start: float | None = None

    def add(self, progress: Progress) -> None:
        excerpt, samples = progress.excerpt, progress.excerpt.samples
        self._end, self._layer = excerpt.start + len(samples) / SAMPLE_RATE, excerpt.layer
        if self._start is None:
            self._start = self._end - progress.seconds
            self._frames = _Track(np.maximum if self._layer == "ctc" else np.add)
        runs: Floats = framed(np.pad(samples, ((_FRAME - _HOP) // 2, _FRAME)), _FRAME, _HOP)
        runs = runs[: -(-len(samples) // _HOP)]
        times = excerpt.start - self._start + np.arange(len(runs)) * _HOP / SAMPLE_RATE
        self._peaks.add(times, np.stack([runs.max(1), -runs.min(1)], 1))
        self._powers.add(times, np.abs(np.fft.rfft(runs * hann(_FRAME))) ** 2)
        values: Any = excerpt.frames
        values = np.exp(log_softmax(values)) if self._layer == "ctc" else values
        self._frames.add(excerpt.times - self._start, values)

    def save(self, file: IO[bytes], title: str) -> None:
        """Write the picture as a PNG."""
        from matplotlib.figure import Figure

        assert self._start is not None
        span = self._start, self._end
        figure = Figure((12, 8), layout="constrained")
        waveform, spectrogram, frames = figure.subplots(3, sharex=True, height_ratios=(1, 2, 4))
        waveform.set_title(f"{title}: {self._model}", parse_math=False)
        waveform.set(ylabel="amplitude", xlim=span)
        spectrogram.set(ylabel="kHz")
        if not self._peaks.is_empty:  # Transcription skips silence, which may be all there is.
            self._draw_sound(waveform, spectrogram, span)
        if not self._frames.is_empty:
            self._draw_frames(frames, *self._frames.image(*span))
        frames.set(xlabel="seconds")
        figure.savefig(file, format="png", dpi=120)

    def _draw_sound(self, waveform: Any, spectrogram: Any, span: tuple[float, float]) -> None:
        edges, (high, low) = self._peaks.image(*span)
        waveform.use_sticky_edges = False  # Or the lowest peak would touch the frame.
        waveform.stairs(high, edges, baseline=-low, fill=True)
        edges, powers = self._powers.image(*span)
        decibels = 10 * np.log10(powers + 1e-12)
        bands = np.linspace(0, SAMPLE_RATE / 2000, len(powers) + 1)
        spectrogram.pcolormesh(
            edges, bands, decibels, cmap="magma", vmin=decibels.max() - _DECIBELS_SHOWN
        )

    def _draw_frames(self, axes: Any, edges: Seconds, values: NDArray[Any]) -> None:
        if self._layer == "ctc" and (alphabet := self._alphabet):
            shown = np.sort(np.argsort(-values.sum(1))[:_MOST_SYMBOLS])
            axes.pcolormesh(
                edges, np.arange(len(shown) + 1), values[shown], cmap="Blues", vmin=0, vmax=1
            )
            names = ["blank" if n == alphabet.blank else alphabet.symbols[n] for n in shown]
            axes.set_yticks(np.arange(len(shown)) + 0.5, names, fontsize=7, parse_math=False)
            axes.set(ylabel="CTC posterior")
        else:
            scores = (values - values.mean(1, keepdims=True)) / (
                values.std(1, keepdims=True) + 1e-9
            )
            axes.pcolormesh(
                edges, np.arange(len(values) + 1), scores, cmap="RdBu_r", vmin=-3, vmax=3
            )
            axes.set(ylabel=f"layer {self._layer}, each dimension standardised")


def check_can_plot(path: Path) -> None:
    if path.suffix.lower() != ".png":
        raise UsageError(f"{path}: the name of a plot must end in .png")
    require_extra("plot", "--plot")
