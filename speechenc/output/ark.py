"""Embeddings as records of a binary Kaldi archive."""

import os
import struct
from collections.abc import Iterator

from speechenc.output.sink import Sink
from speechenc.output.spool import Spool
from speechenc.results import Embeddings, Tally


def write_ark(sink: Sink, pieces: Iterator[Embeddings]) -> None:
    """A matrix for each layer, or a vector if it is pooled. kaldiio needs them whole in memory."""
    tally = Tally(pieces)
    axes = 1 if tally.first.pool else 2
    with Spool(sink.spool_folder, -axes) as values:
        for piece in tally:
            values.append(piece.embeddings)
        kind = b" \0BFV " if axes == 1 else b" \0BFM "
        sizes = b"".join(struct.pack("<bi", 4, size) for size in values.shape[-axes:])
        for runs in dict(zip(piece.layers, values.layers(), strict=True)).values():  # Each once.
            sink.file.write(os.fsencode(sink.id) + kind + sizes)
            sink.file.writelines(run.tobytes() for run in runs)
