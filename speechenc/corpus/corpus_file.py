"""One file that holds the results of many inputs, and can be resumed and changed like a folder."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import takewhile
from pathlib import Path

from speechenc import system
from speechenc.corpus.job import Job, Outcome, Stamp, stamp_of
from speechenc.corpus.output_store import OLD_ANNOTATIONS, Opener, OutputStore
from speechenc.corpus.plan import Output, Plan
from speechenc.corpus.record import Made, home_of, path_of
from speechenc.errors import OutputError
from speechenc.files import digest, protection_of
from speechenc.options import MOST_CHANNELS, Encode
from speechenc.output.annotated import Annotations
from speechenc.output.containers import Layers, container_for
from speechenc.output.destination import REMEDY, check_not_inputs, check_unprotected, target

_log = logging.getLogger("speechenc")


class CorpusFile(OutputStore):
    """One file of results, which wait as parts beside it and are joined in the inputs' order.

    To change a finished file, the results that stay become parts again.
    """

    def __init__(self, plan: Plan, output: Output, opener: Opener) -> None:
        file, format = output.destination.file, output.destination.format
        assert file
        self._file = target(file)
        self._container = container_for(format, self._file, (job.id for job in plan.jobs))
        check_not_inputs(self._container.present(), plan.files_read())
        home = home_of(self._file)
        super().__init__(plan, output, home / "parts", opener(home, file))
        self._name_of = cache(partial(digest, self.record.recipe))
        self._present = self._look()
        self._stored: dict[str, Made] = {}
        """The results in the files that are there, by the names of their parts."""
        self._held: dict[str, Stamp] = {}
        """The parts that can be taken out again, since none of the files is missing or changed."""
        self._layers: Layers = ()
        self._is_whole = self._has_work = False
        self._read_corpora()
        self._waiting = self._parts_on_disk()
        self._errors: dict[str, str] = {}
        self._jobs = {self._name(each): each for job in plan.jobs for each in self._slots(job)}
        if not self._overwrite:
            self._check_ownership()
        # Only now may a part that is another run's, or damaged, be passed over.
        self._waiting = {n: s for n, s in self._waiting.items() if self._result(n, s)}

    def _look(self) -> dict[str, list[int]]:
        """The stamps of the files that are there, as the record spells them."""
        return {path.name: list(stamp_of(path) or ()) for path in self._container.present()}

    def _parts_on_disk(self) -> dict[str, Stamp]:
        paths = self._folder.iterdir() if self._folder.is_dir() else ()
        return {path.name: stamp for path in paths if (stamp := stamp_of(path))}

    def _read_corpora(self) -> None:
        """Learn what the files hold. A kill may have left them from two different joins."""
        for corpus in (each for each in self.record.corpora if each["run"] in self.record.alike):
            intact = {name for name, s in corpus["files"].items() if self._present.get(name) == s}
            needed = {path.name for path in self._container.files(corpus["layers"])}
            if not needed & intact:
                continue
            parts = {name: (size, time) for name, size, time in corpus["parts"]}
            self._stored |= {k[0]: m for k in parts.items() if (m := self.record.made.get(k))}
            if needed <= intact:
                self._held, self._layers = parts, corpus["layers"]
                self._is_whole = intact == corpus["files"].keys()

    def _slots(self, job: Job) -> list[Job]:
        """The job, and those of its channels that have results if they cannot be counted now."""
        if not (self._plan.request.run.each_channel and job.channel is None):
            return [job]
        return [*takewhile(self._stamp, map(job.on_channel, range(MOST_CHANNELS))), job]

    def _check_ownership(self) -> None:
        """Refuse to replace files that like runs did not leave, or to drop what they hold."""
        ours = [each["files"] for each in self.record.corpora if each["run"] in self.record.alike]
        for name, stamp in self._present.items():
            if not any(files.get(name) == stamp for files in ours):
                raise OutputError(
                    f"{self._file.with_name(name)}: it was edited, put there by something else, "
                    f"or made with another model or other settings; {REMEDY}"
                )
        parts = ((n, self.record.made.get((n, s))) for n, s in self._waiting.items())
        in_the_way = [(name, made) for name, made in parts if made and name in self._jobs]
        self._refuse_to_drop(
            made
            for name, made in [*self._stored.items(), *in_the_way]
            if not (name in self._jobs and self._is_own(made, self._jobs[name]))
        )

    def _refuse_to_drop(self, results: Iterable[Made]) -> None:
        for made in results:
            raise OutputError(
                f"{self.output.destination}: it holds results that this run would drop, "
                f"such as that of {made.path}; {REMEDY}"
            )

    def _result(self, name: str, stamp: Stamp | None) -> Made | None:
        """The result that a part is, if it is of the input that this run has for its place."""
        made, job = self.record.made.get((name, stamp)), self._jobs.get(name)
        is_same = made and job and made.path == path_of(job) and made.run in self.record.alike
        return made if is_same else None

    def settled(self, job: Job) -> Outcome | None:
        outcome = super().settled(job)
        if not (outcome or self._has_work or self._overwrite):
            self._has_work = True
            check_unprotected(self._container.present())
        return outcome

    def _protection(self, job: Job) -> str | None:
        return protection_of(self._file, OLD_ANNOTATIONS)

    def _source(self, job: Job) -> Path:
        if self._name(job) not in self._waiting:
            self._unpack(held := self._held.keys() - self._waiting.keys())
            self._waiting |= {n: s for n in held if self._result(n, s := self._held[n])}
        return super()._source(job)

    def _commit(self, job: Job, outcome: Outcome, draft: Path) -> Outcome:
        outcome = super()._commit(job, outcome, draft)
        if outcome.error:
            self._errors[job.id] = outcome.error
        elif stamp := stamp_of(self._path(job)):
            self._waiting[self._name(job)] = stamp
        return outcome

    def finish(self) -> None:
        """Join the latest result of each input, however this run has fared with it."""
        parts: dict[str, Stamp] = {}
        failures: dict[str, bytes] = {}
        layers: Layers | None = None
        for name, job in self._jobs.items():
            if (stamp := self._stamp(job)) and (made := self._result(name, stamp)):
                parts[name], layers = stamp, made.outcome.layers
            elif self._format == "jsonl" and (error := self._errors.get(job.id)):
                failures[name] = line = self._failure(job, error)
                parts[name] = len(line), int(digest(line)[:7], 16) * 10**9  # The same each time.
        if layers is None:
            return
        is_joined = list(parts.items()) == list(self._held.items())
        if not (is_joined and self._is_whole) or self._container.has_moved(layers):
            self._check_unchanged(parts.keys() - failures.keys())
            drafts = {} if is_joined else self._pack(parts, failures, layers)
            sizes = [(self._jobs[name].id, size) for name, (size, _) in parts.items()]
            drafts |= self._container.index(sizes, layers, self.drafts.folder)
            self._publish(drafts, parts, layers)
        self._remove_parts()

    def _check_unchanged(self, results: set[str]) -> None:
        """The last checks before the files are read and replaced, perhaps hours after the first."""
        if self._look() != self._present:
            raise OutputError(
                f"{self.output.destination}: it changed during the run, and is left as it is; "
                "the results wait for the next"
            )
        if not self._overwrite:
            self._refuse_to_drop(made for name, made in self._stored.items() if name not in results)

    def _pack(
        self, parts: dict[str, Stamp], failures: dict[str, bytes], layers: Layers
    ) -> dict[Path, Path]:
        self._unpack(parts.keys() - self._waiting.keys() - failures.keys())
        for name, line in failures.items():
            (self.drafts.folder / name).write_bytes(line)
        paths = [(self.drafts.folder if n in failures else self._folder) / n for n in parts]
        return self._container.pack(paths, layers, self.drafts.folder, self._all_annotations(parts))

    def _all_annotations(self, parts: dict[str, Stamp]) -> Iterator[Annotations]:
        """Those of each part, and then those of other shards, whose files get the same columns."""
        for name, stamp in parts.items():
            yield self.record.made[name, stamp].outcome.annotations or {}
        for job in self._plan.listed if self._plan.request.run.shard else ():
            yield self._annotations(job, None if isinstance(self.output.task, Encode) else "") or {}

    def _unpack(self, missing: set[str]) -> None:
        """Make parts again, with their old stamps: a kill may come between two files' renames."""
        if not missing:
            return
        self._folder.mkdir(exist_ok=True)
        copiers = self._container.unpack([size for size, _ in self._held.values()], self._layers)
        for (name, (_, time)), copy in zip(self._held.items(), copiers, strict=True):
            if name in missing:
                with (draft := self.drafts.folder / "part").open("wb") as file:
                    copy(file)
                os.utime(draft, ns=(time, time))
                system.replace(draft, self._folder / name)

    def _publish(self, drafts: dict[Path, Path], parts: dict[str, Stamp], layers: Layers) -> None:
        check_unprotected(() if self._overwrite else drafts)
        files = {path: path for path in self._container.files(layers)} | drafts
        stamps = {path.name: stamp_of(source) for path, source in files.items()}
        for name in self._present.keys() - stamps.keys():
            if any(each["files"].get(name) == self._present[name] for each in self.record.corpora):
                self._file.with_name(name).unlink()  # A layer of other settings.
        joined = [(name, *stamp) for name, stamp in parts.items()]
        with self.record.locked():
            self.record.add("corpus", files=stamps, layers=layers, parts=joined)
        for path, draft in drafts.items():
            system.replace(draft, path)

    def _remove_parts(self) -> None:
        """Remove all but the results of other runs, which a later one may still join."""
        kept = 0
        for name, stamp in self._parts_on_disk().items():
            if self._overwrite or name in self._jobs or (name, stamp) not in self.record.made:
                (self._folder / name).unlink()
            else:
                kept += 1
        if kept:
            _log.info(
                "%s: keeping what an unfinished run made of other inputs or with other settings; "
                "--overwrite removes it",
                self._folder,
            )
        with suppress(OSError):
            self._folder.rmdir()

    def _name(self, job: Job) -> str:
        return self._name_of(job.id)

    def _stamp(self, job: Job) -> Stamp | None:
        return self._waiting.get(name := self._name(job)) or self._held.get(name)

    def _objection(self, job: Job) -> None:
        """There is none: all parts were looked over before the work."""
