"""The record of the runs into one place: JSON lines that are only ever added to.

A line that names a file is written before the file takes its place, and holds its stamp. So
wherever a run is killed, a file that is there can be traced to the line that made it.
"""

import fcntl
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

from speechenc import __version__
from speechenc.corpus.job import Job, Outcome, Stamp, stamp_of
from speechenc.errors import OutputError, check_format_version
from speechenc.files import digest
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
    return [job.offset, job.duration, job.channel]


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
    ) -> None:
        """If the runs write the file `sole`, there may be only one at a time."""
        super().__init__()
        self._is_sole, self._run = bool(sole), os.urandom(8).hex()
        self.recipe, self._aligner = digest(weights, settings), aligner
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
        home.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            self._file = stack.enter_context((home / _NAME).open("a+b"))
            if sole and not _try_lock(self._file):
                raise OutputError(f"{sole}: another run is writing it; wait, or use --shard")
            self._file.seek(0)
            self._catch_up()
            with self.locked():
                if self._unvouched:
                    self._begin()
                _remove_abandoned(home)
                self.drafts.mkdir()
                _try_lock(stack.enter_context((self.drafts / "lock").open("wb")))
            stack.callback(shutil.rmtree, self.drafts, ignore_errors=True)
            self.push(stack.pop_all())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs from adding anything, and read what they have added."""
        if not self._is_sole:
            fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            if self._catch_up():
                self._file.write(b"\n")  # Ends the line that a full disk cut short.
                self._file.flush()
            yield
        finally:
            if not self._is_sole:
                fcntl.flock(self._file, fcntl.LOCK_UN)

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
        self._file.write(line)
        self._file.flush()
        self._take(json.loads(line))

    def _begin(self) -> None:
        if header := self._header:
            self._header = None
            self.add("run", **header)

    def _catch_up(self) -> bool:
        """Read the whole lines that are new. Return whether part of one follows."""
        while (line := self._file.readline()).endswith(b"\n"):
            with suppress(ValueError, LookupError, TypeError):  # Damage costs only that line.
                self._take(json.loads(line))
        self._file.seek(-len(line), os.SEEK_CUR)
        return bool(line)

    def _take(self, line: dict[str, Any]) -> None:
        if line["kind"] == "run":
            check_format_version(
                self._file.name, line["format_version"], FORMAT_VERSION, OutputError
            )
            if line["recipe"] == self.recipe:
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


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _remove_abandoned(home: Path) -> None:
    """Remove the drafts of dead runs. A live one holds the lock among its own."""
    for drafts in home.glob("drafts-*"):
        with suppress(OSError), (drafts / "lock").open("ab") as lock:
            if _try_lock(lock):
                shutil.rmtree(drafts)
