"""Embeddings as records of a binary Kaldi archive."""

import itertools
import os
import struct
from collections.abc import Iterator

from speechenc.output.sink import Sink
from speechenc.output.spool import Spool
from speechenc.results import Embeddings


def write_ark(sink: Sink, pieces: Iterator[Embeddings]) -> None:
    """A matrix for each layer, or a vector if it is pooled. kaldiio needs them whole in memory."""
    first = next(pieces)
    axes = 1 if first.pool else 2
    with Spool(sink.spool_folder, -axes) as values:
        for piece in itertools.chain([first], pieces):
            values.append(piece.embeddings)
        sizes = b"".join(struct.pack("<bi", 4, size) for size in values.shape[-axes:])
        for runs in dict(zip(first.layers, values.layers(), strict=True)).values():  # Each once.
            sink.file.write(os.fsencode(sink.id) + (b" \0BFV ", b" \0BFM ")[axes - 1] + sizes)
            sink.file.writelines(run.tobytes() for run in runs)
