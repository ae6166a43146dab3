"""Methods that are written for an object of options, and called with its fields as keywords."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Generator, Iterable
from functools import wraps
from typing import Any, Concatenate, Literal, Protocol, cast, overload

from speechenc.audio.blocks import Audio
from speechenc.audio.inputs import AudioLike, audio_of
from speechenc.errors import AudioError
from speechenc.options import Task

Inputs = Iterable[AudioLike]

_KEPT = ("__module__", "__name__", "__qualname__", "__doc__")
"""What a wrapper takes over: all but the annotations."""


class Many[**P, Answer](Protocol):
    """A `_many` method, which yields errors only if it is asked to."""

    @overload
    def __call__(
        self,
        inputs: Inputs,
        return_errors: Literal[False] = False,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Generator[Answer]: ...

    @overload
    def __call__(
        self, inputs: Inputs, return_errors: bool, *args: P.args, **kwargs: P.kwargs
    ) -> Generator[Answer | AudioError]: ...


def _sign(call: Callable[..., Any], kind: Callable[..., Any]) -> None:
    """Show the options' fields in `help`, in place of `*args` and `**kwargs`."""
    own = inspect.signature(call, follow_wrapped=False)
    options = inspect.signature(kind, annotation_format=Format.FORWARDREF)  # It lacks `Progress`.
    parameters = [*[*own.parameters.values()][:-2], *options.parameters.values()]
    returned = inspect.signature(call).return_annotation
    vars(call)["__signature__"] = inspect.Signature(parameters, return_annotation=returned)


def keywords[**P, Options: Task, Answer](
    kind: Callable[P, Options],
) -> Callable[
    [Callable[[Any, Audio, Options], Answer]], Callable[Concatenate[Any, AudioLike, P], Answer]
]:
    """For a method of one input, which may be any object that holds audio."""

    def decorate(method: Callable[..., Answer]) -> Callable[..., Answer]:
        @wraps(method, assigned=_KEPT)
        def call(self: Any, audio: AudioLike, *args: P.args, **kwargs: P.kwargs) -> Answer:
            return method(self, *audio_of(audio, kind(*args, **kwargs)))

        _sign(call, kind)
        return call

    return decorate


def many_keywords[**P, Options: Task, Answer](
    kind: Callable[P, Options],
) -> Callable[
    [Callable[[Any, Inputs, Options, bool], Generator[Answer | AudioError]]],
    Many[P, Answer],
]:
    """For a method of many inputs."""

    def decorate(method: Callable[..., Any]) -> Many[P, Answer]:
        @wraps(method, assigned=_KEPT)
        def call(
            self: Any,
            inputs: Inputs,
            return_errors: bool = False,
            *args: P.args,
            **kwargs: P.kwargs,
        ) -> Any:
            return method(self, inputs, kind(*args, **kwargs), return_errors)

        _sign(call, kind)
        return cast(Many[P, Answer], call)

    return decorate
