"""The names that `import speechenc` offers, beside its errors."""

from speechenc.audio.speech import count_channels
from speechenc.models.ctc import Word
from speechenc.tasks.corpus.run import run_corpus
from speechenc.tasks.corpus.summary import Summary
from speechenc.tasks.description import describe
from speechenc.tasks.model import Model, load
from speechenc.tasks.results import CtcTranscript, Embeddings, Segment, Transcript
from speechenc.tasks.sources import convert

__all__ = [
    "CtcTranscript",
    "Embeddings",
    "Model",
    "Segment",
    "Summary",
    "Transcript",
    "Word",
    "convert",
    "count_channels",
    "describe",
    "load",
    "run_corpus",
]
