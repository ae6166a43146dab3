"""The results of a caller's many inputs: lazily, in their order, and from shared passes."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from speechenc.audio.blocks import Audio
from speechenc.audio.feed import NestedEvent
from speechenc.audio.inputs import AudioLike, audio_of
from speechenc.audio.open_files import OpenFile
from speechenc.engines.batching.batcher import Batcher
from speechenc.errors import AudioError, UsageError
from speechenc.options import Task
from speechenc.pipeline.feeding import Feeder


def _taken[Options: Task](
    source: AudioLike, task: Options
) -> tuple[Audio, Options] | AudioError | UsageError:
    """A copy of an input. Whatever gave it may close the file, or reuse the array, for the next."""
    try:
        audio, task = audio_of(source, task)
        if isinstance(audio, OpenFile):
            return audio.in_memory(), task
        return audio.copy() if isinstance(audio, np.ndarray) else audio, task
    except (AudioError, UsageError) as error:
        return error


def _iterator(inputs: Iterable[AudioLike], method: str) -> Iterator[AudioLike]:
    """The inputs, unless they are what would give letters, lines or the names of columns."""
    is_one = isinstance(inputs, str | bytes | bytearray | memoryview | Mapping)
    if not (is_one or hasattr(inputs, "read") or hasattr(inputs, "iterrows")):
        with suppress(TypeError):
            return iter(inputs)
    raise UsageError(f"{method} takes a list or an iterator of inputs, not {type(inputs).__name__}")


def many_results[Options: Task, Answer](
    whole: Callable[[Audio, Options], Answer],
    batcher: Batcher,
    inputs: Iterable[AudioLike],
    task: Options,
    return_errors: bool,
) -> Generator[Answer | AudioError]:
    """`whole` of each input. Any error comes in its turn, after the results before it."""
    sources, cancel = _iterator(inputs, f"{task.name}_many"), NestedEvent(task.cancel)
    task, failures = replace(task, cancel=cancel), []

    def items() -> Iterator[tuple[int, Any]]:
        try:
            yield from enumerate(_taken(source, task) for source in sources)
        except Exception as error:  # The caller's iterator has raised it.
            failures.append(error)

    def work(_: int, item: tuple[int, Any]) -> Answer | AudioError:
        index, taken = item
        try:
            if isinstance(taken, Exception):
                raise taken
            return whole(*taken)
        except (AudioError, UsageError) as error:
            error.args = (f"input {index}: {error}",)
            if return_errors and isinstance(error, AudioError):
                return error
            raise

    def results() -> Generator[Answer | AudioError]:
        feeder = Feeder([batcher])
        try:
            yield from feeder.map(work, items(), in_order=True)
        finally:
            cancel.set()
            feeder.close(waits=False)  # The garbage collector may call this on any thread.
        if failures:
            raise failures[0]

    return results()
