"""What is saved beside a result: its reference, its errors, and its manifest's other columns."""

from dataclasses import fields
from typing import Any

from speechenc.corpus.job import Job
from speechenc.options import Encode, Task, Vad
from speechenc.output.annotated import ANNOTATED_FORMATS
from speechenc.text.scoring import Score, score

_COMMON = {"id", "path", "model", "start", "duration", "channel", "window", "error", "reference"}
_TEXT = {"language", "text", "segments", "final", *(each.name for each in fields(Score))}
_OWN = {
    Encode: {"layers", "pool", "frame_rate", "shape", "times", "embeddings"},
    Vad: {"regions"},
}


def annotations_of(job: Job, text: str | None, task: Task, format: str) -> dict[str, Any] | None:
    """`text` is the result's. A format with no room for them leaves them to the run's record."""
    found: dict[str, Any] = {} if job.reference is None else {"reference": job.reference}
    if job.reference is not None and text is not None:
        found |= vars(score(job.reference, text))
    if job.columns and format in ANNOTATED_FORMATS:
        taken = _COMMON | _OWN.get(type(task), _TEXT)
        for name, value in job.columns.items():
            free = name
            while free in taken or (free != name and free in job.columns):
                free = f"manifest_{free}"
            found[free] = value
    return found or None
