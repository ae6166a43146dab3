"""What a run tells of itself as it goes."""

from collections.abc import Iterator, Sequence

from speechenc.api import Model
from speechenc.corpus.job import Job, Outcome
from speechenc.results import Result


class Observer:
    """This one ignores all of it."""

    def began(self, inputs: int, models: Sequence[Model], in_turn: bool) -> None:
        """The models are loaded. Only inputs that go `in_turn` come to `following`."""

    def following(self, job: Job, pieces: Iterator[Result]) -> Iterator[Result]:
        return pieces

    def ended(self, job: Job, outcome: Outcome, is_new: bool) -> None:
        """An input has ended. It is not new if it needed no work."""
