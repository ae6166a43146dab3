"""What a run comes to."""

import re
import unicodedata
from dataclasses import dataclass, field

from speechenc.corpus.job import Job, Outcome


@dataclass
class Summary:
    done: int = 0
    skipped: int = 0
    """Inputs that an earlier run had finished."""
    errors: dict[str, str] = field(default_factory=dict)
    """By the id of each input that failed."""
    duration: float = 0
    """Seconds of audio in those done."""
    seconds: float = 0
    """Of work, not counting the load."""
    word_errors: int = 0
    words: int = 0
    """In the reference texts of those done and skipped."""

    @property
    def failed(self) -> int:
        return len(self.errors)

    @property
    def word_error_rate(self) -> float | None:
        return self.word_errors / self.words if self.words else None

    def add(self, job: Job, outcome: Outcome, is_new: bool) -> None:
        if outcome.error:
            self.errors[job.id] = outcome.error
            return
        self.done, self.skipped = self.done + is_new, self.skipped + (not is_new)
        self.duration += outcome.duration * is_new
        if job.reference is not None and outcome.text is not None:
            from rapidfuzz.distance import Levenshtein

            reference = _words(job.reference)
            self.words += len(reference)
            self.word_errors += Levenshtein.distance(reference, _words(outcome.text))


def _words(text: str) -> list[str]:
    """Its words without case or punctuation, but for an apostrophe within one."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
    text = "".join(" " if unicodedata.category(c)[0] == "P" and c != "'" else c for c in text)
    return re.sub(r"\B'|'\B", " ", text).split()
