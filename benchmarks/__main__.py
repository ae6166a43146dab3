"""Time speechenc beside its peers, on the same weights, audio and threads. Run it alone.

It prints a table per case, and adds every round's times to `records.jsonl` in the folder.
"""

import argparse
import compileall
import json
import math
import os
import shutil
import sys
import time
from contextlib import closing
from pathlib import Path

import speechenc
from benchmarks import commands, races, scaling
from benchmarks.materials import MODELS, prepare
from benchmarks.report import table

SUITES = {
    "encode": races.encode,
    "one-length": races.one_length,
    "transcribe": races.transcribe,
    "bulk-encode": races.bulk_encode,
    "bulk-transcribe": races.bulk_transcribe,
    "avx2": races.avx2,
    "commands": commands.whole_processes,
    "split": scaling.work_split,
}


def _options():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", default=list(SUITES), help=f"of: {', '.join(SUITES)}")
    add("--models", nargs="+", default=MODELS)
    add("--seconds", nargs="+", type=float, default=[1, 5, races.USUAL_SECONDS, 35])
    add("--threads", nargs="+", type=int, default=[2, 1], help="the first is the usual count")
    add("--budget", type=float, default=4, help="seconds after which a case starts no new round")
    add("--rounds", type=int, default=3, help="the least for the usual length and threads")
    add("--minutes", type=float, default=math.inf, help="after which no new case starts")
    add("--recording", type=float, default=600, help="seconds of the long recording; 0 for none")
    add("--files", type=int, default=100, help="how many make a corpus; 0 for none")
    add("--keep", action="store_true", help="keep repacked weights, so the next run starts sooner")
    add("--only", default="", help="a pattern that contenders must match")
    add("--folder", type=Path, default=Path("build/benchmarks"))
    return parser.parse_args()


def _records(options, cache):
    for name in options.models:
        setup = prepare(name, options.folder / name, options.threads[0], options.only)
        for suite in options.suites:
            for record in SUITES[suite](name, setup, options):
                yield {"suite": suite, "model": name} | record
        for large in () if options.keep else ("models", "panels"):
            shutil.rmtree(cache / large, ignore_errors=True)


def main():
    options = _options()
    end = time.monotonic() + 60 * options.minutes
    compileall.compile_dir(speechenc.__path__[0], quiet=1)  # As installing it does.
    os.environ["SPEECHENC_CACHE"] = str(cache := options.folder / "cache")
    with closing(_records(options, cache)) as records:
        for record in records:
            with (options.folder / "records.jsonl").open("a") as file:
                print(json.dumps(record), file=file)
            case = "{suite} {model}, {case}, threads: {threads}".format_map(record)
            print(f"{case}\n\n{table(record)}\n", flush=True)
            if time.monotonic() > end:
                sys.exit(f"stopped after {options.minutes:g} minutes")


if __name__ == "__main__":
    main()
