"""Work as generators, which yield what they need of the engine and are sent the answers."""

import math
from collections.abc import Callable, Generator, Hashable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from speechenc.engines.batching.calls import Call

_TINY_SECONDS, _CLASS_RATIO = 5, 6


class Request(NamedTuple):
    """An item for one pass, which it may share with any that have an equal `key`."""

    key: Hashable
    function: Callable[[list[Any]], Sequence[Any]]
    """Gives an answer for each item. None may depend on the other items."""
    item: Any
    share: float = 0
    """How much of a pass it fills."""


type Work[Result] = Generator[Request, Any, Result]


def answers(requests: Sequence[Request]) -> Sequence[Any]:
    """Run requests that have one key as one pass."""
    return requests[0].function([request.item for request in requests])


def once(request: Request) -> Work[Any]:
    return (yield request)


class Job:
    """Some work under way, and what its place in the queue depends on."""

    def __init__(self, work: Work[Any], call: Call, holds: float) -> None:
        self.work, self.call, self.holds = work, call, holds
        seconds = max(call.length, call.encoded, _TINY_SECONDS)
        self.size = math.ceil(math.log(seconds / _TINY_SECONDS, _CLASS_RATIO) - 1e-9)
        """The class of its call: 0 for up to 5 s of audio, 1 for 30 s, 2 for 3 min, and so on."""
        self.tier = max(self.size, 1)
        """Jobs of one tier may hold each other up for the sake of a fuller batch."""
        self.request: Request | None = None
        """What it waits for. It has none before it is admitted, or once it has ended."""
        self.passes, self.seconds = 0, 0.0
        self.future: Future[Any] = Future()
        self.has_ended = False
        self.result: Any = None
        self.error: BaseException | None = None

    @property
    def is_unwanted(self) -> bool:
        return self.call.is_cancelled or self.future.cancelled()

    def resume(self, answer: Any = None) -> None:
        try:
            self.request = self.work.send(answer)
        except StopIteration as stop:
            self.request, self.has_ended, self.result = None, True, stop.value
        except BaseException as error:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        self.work.close()
        self.request, self.has_ended, self.error = None, True, error
