"""Keeping the records of runs in git, and putting them back as a release left them."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

HOME = "/data"
"""Stands in the records for the folder that they were made in."""


def copy_outputs(folder):
    """Copy what the runs in the working directory wrote."""
    for record in Path().rglob("record.jsonl"):
        record.write_text(record.read_text().replace(str(Path.cwd()), HOME))
    shutil.copytree(".", folder, ignore=shutil.ignore_patterns("checkpoint", "in", "*.gguf"))


def _here(path):
    return json.dumps(str(Path(path[1]).absolute()))


def restore_records(monkeypatch):
    """Give the files in the working directory their recorded times, which git does not keep."""
    digests = {}
    for record in Path().rglob("record.jsonl"):
        here = re.sub(f'"{HOME}/([^"]*)"', _here, record.read_text())
        if sys.platform == "win32":  # Its times are in steps of 100 ns.
            here = re.sub(r"(, \d{17})\d\d\]", r"\g<1>00]", here)
        record.write_text(here, newline="\n")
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
