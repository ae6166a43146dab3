"""One input of a run."""

from dataclasses import dataclass

from speechenc.audio.pipes import is_pipe


@dataclass(frozen=True, slots=True)
class Job:
    path: str
    id: str = ""
    offset: float | None = None
    duration: float | None = None
    """Set for a segment."""
    channel: int | None = None
    """Set when each channel gives a result."""
    reference: str | None = None
    """What is said in it."""
    refusal: str | None = None
    """Why it fails without being opened."""

    @property
    def is_live(self) -> bool:
        """Whether it can be read only once."""
        return self.path == "-" or is_pipe(self.path)
