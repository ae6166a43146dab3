"""fairseq's manifest for wav2vec: a root folder, and then a path and its samples on each line."""

# pathlib is slow for 100,000 paths.
# ruff: noqa: PTH111, PTH118, PTH120, PTH122

import os
import re

from speechenc.corpus.job import Job
from speechenc.corpus.manifests.fields import filled, read_lines, unzipped_name, with_member
from speechenc.errors import UsageError

_ENTRY = re.compile(r'"?([^\t]+?)"? *\t *"?\d[\d.,eE+]*"?')


def lists_samples(lines: list[str]) -> bool:
    return any(_ENTRY.fullmatch(line) for _, line in filled(lines[:20]))


def labels_of(manifest: str) -> str | None:
    """The file beside it with a line of words, or else of letters, for each recording."""
    stem = os.path.splitext(unzipped_name(manifest))[0]
    return next(filter(os.path.isfile, (f"{stem}.wrd", f"{stem}.ltr")), None)


def wav2vec_jobs(manifest: str, lines: list[str], labels: str | None) -> list[Job]:
    entries, root = list(filled(lines)), os.path.dirname(manifest)
    if "\t" not in entries[0][1]:
        root = os.path.expanduser(entries.pop(0)[1].strip('"'))
    jobs, said = [], _said(labels, len(entries)) if labels else [None] * len(entries)
    for (number, line), text in zip(entries, said, strict=True):
        if not (entry := _ENTRY.fullmatch(line)):
            raise UsageError(f"{manifest}:{number}: expected a path, a tab and a count of samples")
        path, member = with_member(os.path.join(root, entry[1]))
        jobs.append(Job("./-" if path == "-" else path, reference=text, member=member))
    return jobs


def _said(labels: str, count: int) -> list[str | None]:
    lines = [line.strip() for line in read_lines(labels)]
    while len(lines) > count and not lines[-1]:
        lines.pop()
    if len(lines) != count:
        raise UsageError(f"{labels}: it has {len(lines)} lines for {count} recordings")
    if labels.endswith(".ltr"):
        return [line.replace(" ", "").replace("|", " ").strip() for line in lines]
    return [*lines]
