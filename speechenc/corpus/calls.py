"""When `--channel each` gives one dialogue for a recording, in place of a result per channel."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

from speechenc.api import Model
from speechenc.corpus.job import Job
from speechenc.options import Ctc, Request, Task, Transcribe
from speechenc.output.destination import Destination
from speechenc.pipeline.dialogue import dialogue
from speechenc.results import Result

_FORMATS = ("txt", "tsv", "srt", "vtt")


def takes_dialogues(request: Request, destination: Destination, is_corpus: bool) -> bool:
    """A folder or a corpus file keeps a result per channel, as programs and resumed runs expect."""
    is_text = isinstance(request.task, Ctc | Transcribe) and destination.format in _FORMATS
    is_alone = not (is_corpus or destination.folder or request.run.scheduler)
    return request.run.each_channel and is_text and (is_alone or destination.is_on_screen)


def as_dialogues(jobs: list[Job]) -> list[Job]:
    """The jobs of single channels, joined by recording."""
    wholes = groupby(jobs, lambda job: job.id.removesuffix(f".ch{job.channel}"))
    return [
        replace(first, id=id, channel=None, voices=1 + len(others)) if others else first
        for id, (first, *others) in wholes
    ]


def run_job(model: Model, path: str, job: Job, task: Task) -> Iterator[Result]:
    """The pieces of a job's result, with its recording read from `path`."""
    run, task = partial(model.run, job.audio(path)), job.narrow(task)
    return dialogue(run, task, job.voices) if job.voices else run(task)
