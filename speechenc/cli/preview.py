"""What `encode` shows on a terminal in place of the values."""

import time
from collections import deque
from collections.abc import Iterator

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from speechenc.arrays import Floats
from speechenc.audio.blocks import name_of
from speechenc.cli.messages import printable, real_time
from speechenc.output.sink import Sink
from speechenc.pipeline.images import is_image
from speechenc.results import Embeddings, Tally

_MAP_ROWS, _MAP_COLUMNS = 8, 64
_SHADES = " ░▒▓█"


def _heat_map(frames: Floats) -> Text:
    """A few dimensions as rows of shades, each scaled by itself. Time runs to the right."""
    dimensions = np.linspace(0, frames.shape[1] - 1, min(_MAP_ROWS, frames.shape[1]), dtype=int)
    runs = np.array_split(frames[:, dimensions].astype(np.float64), min(_MAP_COLUMNS, len(frames)))
    means = np.stack([run.mean(0) for run in runs], 1)
    levels = (means - means.min(1, keepdims=True)) / (np.ptp(means, 1, keepdims=True) + 1e-12)
    rows = ["".join(_SHADES[int(level * len(_SHADES) * 0.999)] for level in row) for row in levels]
    return Text("\n".join(rows), "cyan", no_wrap=True, overflow="crop")


def write_preview(sink: Sink, pieces: Iterator[Embeddings]) -> None:
    start = time.perf_counter()
    tally = Tally(pieces)
    deque(tally, maxlen=0)
    first, frames, duration = tally.first, tally.frames, tally.duration
    speed = duration / (time.perf_counter() - start)
    shape, values = list(first.embeddings.shape), first.embeddings
    if not first.pool:
        shape[-2] = frames
    shown = values.reshape(len(first.layers), -1, shape[-1])[-1]

    channel = "" if first.channel is None else f", channel {first.channel}"
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    name, is_picture = printable(name_of(sink.path)), is_image(sink.path)
    unit = "patches" if is_picture else "frames"
    rate = "a row per patch" if is_picture else f"{first.frame_rate:g} frames per second"
    rows = {
        "input": name if is_picture else f"{name}{channel}, {duration:.2f} s",
        "model": f"{first.model}, layer {','.join(map(str, first.layers))}",
        "shape": f"{shape} {values.dtype}, "
        + (f"{first.pool} of all {unit}" if first.pool else rate),
        **({} if is_picture else {"speed": real_time(speed)}),
        "values": " ".join(f"{value:.4f}" for value in values.ravel()[:6]) + " ...",
    }
    for label, text in rows.items():
        table.add_row(label, Text(printable(text)))
    if len(shown) > 1:
        span = unit if is_picture else f"{first.times[0]:.0f}-{first.times[-1]:.0f} s"
        table.add_row(span, _heat_map(shown))
    table.add_row("", Text("-o FILE.npy saves the values", "dim"))
    Console().print(table)
