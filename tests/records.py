"""Keeping the records of runs in git, and putting them back as a release left them."""

import json
import os
import shutil
from pathlib import Path

HOME = "/data"
"""Stands in the records for the folder that they were made in."""


def copy_outputs(folder):
    """Copy what the runs in the working directory wrote."""
    for record in Path().rglob("record.jsonl"):
        record.write_text(record.read_text().replace(str(Path.cwd()), HOME))
    shutil.copytree(".", folder, ignore=shutil.ignore_patterns("checkpoint", "in", "*.gguf"))


def restore_records(monkeypatch):
    """Give the files in the working directory their recorded times, which git does not keep."""
    digests = {}
    for record in Path().rglob("record.jsonl"):
        record.write_text(record.read_text().replace(f'"{HOME}/', f'"{Path.cwd()}/'))
        for line in map(json.loads, record.read_text().splitlines()):
            stamps = line.get("files", {})
            if line["kind"] == "run":
                digests[line["model"]] = line["model_digest"]
            elif line["kind"] == "input":
                stamps = {line["path"]: line["input_stamp"]}
                if record.parent.name == ".speechenc":
                    stamps[record.parents[1] / line["output"]] = line["output_stamp"]
            for path, (_, time) in stamps.items():
                os.utime(path, ns=(time, time))
    # A later converter may write the same weights in other bytes.
    monkeypatch.setattr("speechenc.corpus.task_spec.content_digest", lambda p: digests[p.name])
    monkeypatch.setattr(
        "speechenc.corpus.worker_pool.content_digest", lambda f: digests[f.path.name]
    )
