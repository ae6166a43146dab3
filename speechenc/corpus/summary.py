"""What a run comes to."""

from dataclasses import dataclass, field

from speechenc.corpus.job import Job, Outcome
from speechenc.text.scoring import score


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
    """In the references of those done and skipped that are scored by word."""
    character_errors: int = 0
    characters: int = 0
    """In those that are scored by character."""
    substitutions: int = 0
    deletions: int = 0
    insertions: int = 0
    """Of both kinds."""

    @property
    def failed(self) -> int:
        return len(self.errors)

    @property
    def word_error_rate(self) -> float | None:
        return self.word_errors / self.words if self.words else None

    @property
    def character_error_rate(self) -> float | None:
        return self.character_errors / self.characters if self.characters else None

    @property
    def error_rate(self) -> float | None:
        """Over words and characters together."""
        length = self.words + self.characters
        return (self.word_errors + self.character_errors) / length if length else None

    def add(self, job: Job, outcome: Outcome, is_new: bool) -> None:
        if outcome.error:
            self.errors[job.id] = outcome.error
            return
        self.done, self.skipped = self.done + is_new, self.skipped + (not is_new)
        self.duration += outcome.duration * is_new
        if job.reference is not None and outcome.text is not None:
            found = score(job.reference, outcome.text)
            self.substitutions += found.substitutions
            self.deletions += found.deletions
            self.insertions += found.insertions
            if found.unit == "word":
                self.word_errors += found.errors
                self.words += found.reference_length
            else:
                self.character_errors += found.errors
                self.characters += found.reference_length
