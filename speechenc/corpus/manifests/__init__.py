"""Manifests: a list of paths, a table, JSON lines, or those of Kaldi, lhotse and fairseq."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath

from speechenc.corpus.job import Job
from speechenc.corpus.manifests.delimited import find_header, table_rows
from speechenc.corpus.manifests.fairseq import labels_of, lists_samples, wav2vec_jobs
from speechenc.corpus.manifests.fields import (
    filled,
    jobs_of,
    json_entries,
    json_rows,
    read_lines,
    unzipped_name,
)
from speechenc.corpus.manifests.layout import layout_of
from speechenc.corpus.manifests.lhotse import is_lhotse, lhotse_jobs
from speechenc.corpus.manifests.wav_scp import data_files, kaldi_jobs
from speechenc.errors import UsageError


@dataclass(frozen=True)
class Manifest:
    jobs: list[Job]
    files: list[str]
    """All that were read to list them."""


def read_manifest(
    manifest: str, is_output: Callable[[str], bool] = lambda _: False, translates: bool = False
) -> Manifest:
    """A file beside it is passed over if it `is_output` of this same run.

    If the run `translates`, a translation is the reference.
    """
    suffix, listing = PurePath(unzipped_name(manifest)).suffix.lower(), manifest
    if suffix == ".scp":
        tables = {name: path for name, path in data_files(manifest).items() if not is_output(path)}
        jobs, beside = kaldi_jobs(manifest, tables), [*tables.values()]
        listing = tables.get("segments", manifest)
    else:
        jobs, beside = _listed(manifest, suffix, is_output, translates)
    if not jobs:
        raise UsageError(f"{listing}: it lists no inputs")
    try:
        names = "".join(job.path + job.id for job in jobs)
        names.encode(sys.getfilesystemencoding(), "surrogateescape")  # Windows would let any pass.
    except UnicodeEncodeError as error:
        raise UsageError(
            f"{manifest}: no file's name can hold {error.object[error.start]!a} in this locale"
        ) from error
    return Manifest(jobs, [manifest, *beside])


def _listed(
    manifest: str, suffix: str, is_output: Callable[[str], bool], translates: bool
) -> tuple[list[Job], list[str]]:
    """The jobs, and any other file that was read for them."""
    lines = read_lines(manifest)
    first = next((line for _, line in filled(lines)), "")
    if re.match(r"\{|\[\s*(\{|$)", first) or suffix in (".json", ".jsonl"):
        entries = json_entries(manifest, lines)
        has_path = entries and "path" in layout_of([*entries[0][1]]).places
        if entries and not has_path and is_lhotse(entries[0][1]):
            return lhotse_jobs(manifest, entries)
        return jobs_of(manifest, json_rows(entries, translates)), []
    header = find_header(lines)
    # A root that is called `audio` looks like the header of one column.
    if not (header and header[1] in lines[header[0]].rstrip()) and lists_samples(lines):
        labels = labels_of(manifest)
        labels = None if labels and is_output(labels) else labels
        return wav2vec_jobs(manifest, lines, labels), [labels] if labels else []
    if header:
        return jobs_of(manifest, table_rows(manifest, lines, *header, translates)), []
    if suffix in (".csv", ".tsv"):
        raise UsageError(f"{manifest}: no header with a column called path or audio_filepath")
    layout = layout_of(["path"])
    return jobs_of(manifest, ((n, layout, layout.row([line])) for n, line in filled(lines))), []
