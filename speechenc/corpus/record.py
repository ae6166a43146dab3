"""The record of the runs into one place: JSON lines that are only ever added to.

A line that names a file is written before the file takes its place, and holds its stamp. So
wherever a run is killed, a file that is there can be traced to the line that made it.
"""

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from speechenc import __version__
from speechenc.corpus.job import Job, Outcome, Stamp, stamp_of
from speechenc.errors import OutputError, check_format_version
from speechenc.files import digest
from speechenc.locks import Taken, held
from speechenc.output.sink import json_bytes

FORMAT_VERSION = 1
_NAME = "record.jsonl"


def path_of(job: Job) -> str:
    return os.path.abspath(job.path)  # noqa: PTH100 (a link keeps its name)


def home_of(file: Path) -> Path:
    """The folder with the record of a corpus file."""
    return file.with_name(f"{file.name}.run")


def count_joined(file: Path) -> int:
    """How many parts a file was joined from: none unless it is as its record's run left it."""
    stamp, count = list(stamp_of(file) or ()), 0
    with suppress(OSError), (home_of(file) / _NAME).open("rb") as lines:
        for line in lines:
            with suppress(ValueError, LookupError, TypeError):
                if (
                    b'"corpus"' in line
                    and (corpus := json.loads(line))["files"][file.name] == stamp
                ):
                    count = len(corpus["parts"])
    return count


def part_of(job: Job) -> list[float | None]:
    return [job.offset, job.duration, job.channel, *(job.member or ())]


@dataclass(frozen=True, slots=True)
class Made:
    """A result, and where it came from."""

    run: str
    path: str
    part: list[float | None]
    recording: str | None
    side: str | None
    outcome: Outcome


class Record(ExitStack):
    """Keeps `record.jsonl` in the folder `home`, beside a folder of drafts for each live run."""

    def __init__(
        self,
        home: Path,
        sole: Path | None,
        *,
        model: str,
        weights: str,
        aligner: str | None,
        settings: dict[str, str],
        former: dict[str, str] | None = None,
    ) -> None:
        """If the runs write the file `sole`, there may be only one at a time.

        Runs of 0.1.0 are alike too if they have the `former` settings.
        """
        super().__init__()
        self._is_sole, self._run = bool(sole), os.urandom(8).hex()
        self.recipe, self._aligner = digest(weights, settings), aligner
        self._former, self.has_former = former and digest(weights, former), False
        self._header: dict[str, Any] | None = {
            "format_version": FORMAT_VERSION,
            "speechenc": __version__,
            "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "model": model,
            "model_digest": weights,
            **({"aligner_digest": aligner} if aligner else {}),
            "settings": settings,
            "recipe": self.recipe,
        }
        self.made: dict[tuple[str, Stamp | None], Made] = {}
        """By the output's name and stamp."""
        self.corpora: list[dict[str, Any]] = []
        self.alike: set[str] = set()
        """The runs with the same weights, aligner and settings as this one."""
        self._unvouched: set[str] = set()
        """Those of them that did not record their aligner. The next that does speaks for them."""
        self.drafts = home / f"drafts-{self._run}"
        self._path, self._read = home / _NAME, 0
        """The record, and how many of its bytes have been taken in."""
        home.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            if sole:
                try:
                    self._file = stack.enter_context(held(self._path, "for the dead"))
                except Taken:
                    remedy = "wait, or use --shard"
                    raise OutputError(f"{sole}: another run is writing it; {remedy}") from None
            else:
                with suppress(OSError), self._path.open("rb") as self._file:
                    self._catch_up()  # The bulk of it, without keeping others waiting.
            with self.locked():
                if self._unvouched:
                    self._begin()
                _remove_abandoned(home, self._is_sole)
                self.drafts.mkdir()
                stack.callback(shutil.rmtree, self.drafts, ignore_errors=True)
                stack.enter_context(held(self.drafts / "lock"))
            self.push(stack.pop_all())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs from adding anything, and read what they have added."""
        with nullcontext(self._file) if self._is_sole else held(self._path) as self._file:
            if self._catch_up():
                self._append(b"\n")  # Ends the line that a full disk cut short.
                self._catch_up()
            yield

    def add_input(self, job: Job, outcome: Outcome, name: str, stamp: Stamp | None) -> None:
        path, part = path_of(job), part_of(job)
        status = "failed" if outcome.error else "done"
        place = {"output": name, "output_stamp": stamp} if stamp else {}
        named = {"recording": job.recording, "side": job.side}
        fields = {k: v for k, v in (named | asdict(outcome)).items() if v not in (None, ())}
        self.add("input", id=job.id, status=status, path=path, part=part, **fields, **place)

    def add(self, kind: str, **fields: Any) -> None:
        """Append a line, while `locked`."""
        self._begin()
        line = json_bytes({"kind": kind, "run": self._run, **fields}) + b"\n"
        self._append(line)
        self._read = self._file.tell()
        self._take(json.loads(line))

    def _append(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()

    def _begin(self) -> None:
        if header := self._header:
            self._header = None
            self.add("run", **header)

    def _catch_up(self) -> bool:
        """Read the whole lines that are new. Return whether part of one follows."""
        self._file.seek(self._read)
        while (line := self._file.readline()).endswith(b"\n"):
            self._read += len(line)
            with suppress(ValueError, LookupError, TypeError):  # Damage costs only that line.
                self._take(json.loads(line))
        return bool(line)

    def _take(self, line: dict[str, Any]) -> None:
        if line["kind"] == "run":
            check_format_version(self._path, line["format_version"], FORMAT_VERSION, OutputError)
            is_former = line["recipe"] == self._former and line["speechenc"] == "0.1.0"
            self.has_former |= is_former
            if line["recipe"] == self.recipe or is_former:
                self._compare(line["run"], line.get("aligner_digest"))
        elif line["kind"] == "corpus":
            self.corpora.append(line)
        elif line["status"] == "done":
            outcome = Outcome(**{name: line[name] for name in Outcome.__slots__ if name in line})
            named = line.get("recording"), line.get("side")
            made = Made(line["run"], line["path"], line["part"], *named, outcome)
            self.made[line["output"], tuple(line["output_stamp"])] = made

    def _compare(self, run: str, aligner: str | None) -> None:
        """Take in a run of the same recipe. That has the aligner's name only, as in 0.1.0."""
        self.alike.add(run)
        if aligner is None and self._aligner:
            self._unvouched.add(run)
            return
        if aligner != self._aligner:
            self.alike -= {run, *self._unvouched}
        self._unvouched.clear()


def _remove_abandoned(home: Path, is_sole: bool) -> None:
    """Remove the drafts of dead runs. A live one holds the lock among its own."""
    for drafts in home.glob("drafts-*"):
        with suppress(OSError, Taken):
            if not is_sole:
                with held(drafts / "lock", "none"):
                    pass
            shutil.rmtree(drafts)
