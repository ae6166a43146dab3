"""Manifests: a list of paths, Kaldi's `wav.scp`, NeMo's JSON lines, or a table."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath

from speechenc.corpus.job import Job
from speechenc.corpus.manifests.delimited import find_header, table_rows
from speechenc.corpus.manifests.fields import filled, jobs_of, json_rows, read_lines
from speechenc.corpus.manifests.wav_scp import data_files, kaldi_jobs
from speechenc.errors import UsageError


@dataclass(frozen=True)
class Manifest:
    jobs: list[Job]
    files: list[str]
    """All that were read to list them."""


def read_manifest(manifest: str, is_output: Callable[[str], bool] = lambda _: False) -> Manifest:
    """A file beside a `wav.scp` is passed over if it `is_output` of this same run."""
    beside = {}
    if PurePath(manifest).suffix.lower() == ".scp":
        beside = {name: path for name, path in data_files(manifest).items() if not is_output(path)}
        jobs = kaldi_jobs(manifest, beside)
    else:
        jobs = _listed(manifest)
    if not jobs:
        raise UsageError(f"{beside.get('segments', manifest)}: it lists no inputs")
    try:
        os.fsencode("".join(job.path + job.id for job in jobs))
    except UnicodeEncodeError as error:
        raise UsageError(
            f"{manifest}: no file's name can hold {error.object[error.start]!a} in this locale"
        ) from error
    return Manifest(jobs, [manifest, *beside.values()])


def _listed(manifest: str) -> list[Job]:
    lines, suffix = read_lines(manifest), PurePath(manifest).suffix.lower()
    first = next((line for _, line in filled(lines)), "")
    if first.startswith("{") or suffix in (".json", ".jsonl"):
        return jobs_of(manifest, json_rows(manifest, lines))
    if header := find_header(lines):
        return jobs_of(manifest, table_rows(manifest, lines, *header))
    if suffix in (".csv", ".tsv"):
        raise UsageError(f"{manifest}: no header with a column called path or audio_filepath")
    return jobs_of(manifest, ((number, {"path": line}) for number, line in filled(lines)))
