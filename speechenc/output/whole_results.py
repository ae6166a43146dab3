"""What `Result.save` does: writing a result that is already whole, with the commands' writers."""

import os
from pathlib import Path

from speechenc.errors import OutputError, UsageError
from speechenc.options import Ctc, Encode, FormatOptions, Name, Task, Transcribe, Vad, check_choice
from speechenc.output.containers import container_for
from speechenc.output.destination import (
    CONTAINERS,
    Destination,
    check_files,
    format_of,
    is_stream,
    target,
    writing,
)
from speechenc.output.formats import writer_for
from speechenc.output.saving import save_result
from speechenc.results import CtcTranscript, Embeddings, Result, Transcript, VoiceActivity


def _task_of(result: Result) -> Task:
    """A task that gives such a result, as far as formats care."""
    if isinstance(result, Embeddings):
        return Encode(dtype="f16" if result.embeddings.itemsize == 2 else "f32")
    if isinstance(result, VoiceActivity):
        return Vad()
    return Ctc() if isinstance(result, CtcTranscript) else Transcribe()


def save(result: Result, name: Name, options: FormatOptions, id: str | None, source: Name) -> None:
    file, task = Path(name), _task_of(result)
    if options.format is not None:
        check_choice("format", options.format, task.formats)
    format, id = format_of(file, options.format, task.formats), id or Path(source or file).stem
    has_words = not isinstance(result, Transcript) or result.words or not result.text
    if (options.words or format == "ctm") and not has_words:
        raise UsageError(f"{file}: the transcript has no word times; transcribe with words=True")
    write = writer_for(task, format, options)
    if format in CONTAINERS and is_stream(file):
        raise UsageError(f"{file}: {format} cannot be streamed; give a file")
    check_files([file], [source] if source else [])
    with writing(file):
        if stranger := container_for(format, target(file), [id]).stranger():
            raise OutputError(f"{stranger}: it does not belong to {file.name}; move it away")
    save_result(Destination(format, file), write, id, os.fspath(source), iter([result]))
