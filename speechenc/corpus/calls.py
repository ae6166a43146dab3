"""When `--channel each` gives one dialogue for a recording, in place of a result per channel."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

from speechenc.api import Model
from speechenc.corpus.job import Job
from speechenc.options import Ctc, Request, Task, Transcribe
from speechenc.output.destination import choose_destination
from speechenc.pipeline.dialogue import dialogue
from speechenc.results import Result

_FORMATS = ("txt", "tsv", "srt", "vtt")


def _is_for_reading(request: Request) -> bool:
    """A folder or a corpus file keeps a result per channel, as programs and resumed runs expect."""
    run, destination = request.run, choose_destination(request, is_corpus=False)
    if not isinstance(request.task, Ctc | Transcribe) or destination.format not in _FORMATS:
        return False
    is_one = len(run.inputs) == 1 and not os.path.isdir(run.inputs[0])  # noqa: PTH112
    is_alone = is_one and not (destination.folder or run.shard or run.scheduler)
    return is_alone or destination.is_on_screen


def as_dialogues(request: Request, jobs: list[Job]) -> list[Job]:
    """The jobs of single channels, joined by recording if that is what the output is for."""
    if not _is_for_reading(request):
        return jobs
    wholes = groupby(jobs, lambda job: job.id.removesuffix(f".ch{job.channel}"))
    return [
        replace(first, id=id, channel=None, voices=1 + len(others)) if others else first
        for id, (first, *others) in wholes
    ]


def run_job(model: Model, path: str, job: Job, task: Task) -> Iterator[Result]:
    """The pieces of a job's result, with its recording read from `path`."""
    run, task = partial(model.run, path), job.narrow(task)
    return dialogue(run, task, job.voices) if job.voices else run(task)
