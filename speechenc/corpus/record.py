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
from speechenc.corpus.job import Job, Outcome, Stamp
from speechenc.errors import OutputError, check_format_version
from speechenc.files import digest
from speechenc.output.sink import json_bytes

FORMAT_VERSION = 1


def path_of(job: Job) -> str:
    return os.path.abspath(job.path)  # noqa: PTH100 (a link keeps its name)


def part_of(job: Job) -> list[float | None]:
    return [job.offset, job.duration, job.channel]


@dataclass(frozen=True, slots=True)
class Made:
    """A result, and where it came from."""

    recipe: str
    path: str
    part: list[float | None]
    outcome: Outcome


class Record(ExitStack):
    """Keeps `record.jsonl` in the folder `home`, beside a folder of drafts for each live run."""

    def __init__(
        self, home: Path, model: str, weights: str, settings: dict[str, str], sole: Path | None
    ) -> None:
        """If the runs write the file `sole`, there may be only one at a time."""
        super().__init__()
        self._is_sole, self._run = bool(sole), os.urandom(8).hex()
        self.recipe = digest(weights, settings)
        self._header: dict[str, Any] | None = {
            "format_version": FORMAT_VERSION,
            "speechenc": __version__,
            "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "model": model,
            "model_digest": weights,
            "settings": settings,
            "recipe": self.recipe,
        }
        self.made: dict[tuple[str, Stamp | None], Made] = {}
        """By the output's name and stamp."""
        self.corpora: list[dict[str, Any]] = []
        self._recipes = {self._run: self.recipe}
        self.drafts = home / f"drafts-{self._run}"
        home.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            self._file = stack.enter_context((home / "record.jsonl").open("a+b"))
            if sole and not _try_lock(self._file):
                raise OutputError(f"{sole}: another run is writing it; wait, or use --shard")
            self._file.seek(0)
            self._catch_up()
            with self.locked():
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
        fields = {k: v for k, v in asdict(outcome).items() if v not in (None, ())}
        self.add("input", id=job.id, status=status, path=path, part=part, **fields, **place)

    def add(self, kind: str, **fields: Any) -> None:
        """Append a line, while `locked`."""
        if header := self._header:
            self._header = None
            self.add("run", **header)
        line = json_bytes({"kind": kind, "run": self._run, **fields}) + b"\n"
        self._file.write(line)
        self._file.flush()
        self._take(json.loads(line))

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
            self._recipes[line["run"]] = line["recipe"]
        elif line["kind"] == "corpus":
            self.corpora.append(line | {"recipe": self._recipes[line["run"]]})
        elif line["status"] == "done":
            outcome = Outcome(**{name: line[name] for name in Outcome.__slots__ if name in line})
            made = Made(self._recipes[line["run"]], line["path"], line["part"], outcome)
            self.made[line["output"], tuple(line["output_stamp"])] = made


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
