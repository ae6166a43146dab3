"""Time speechenc beside its peers, on the same weights, audio and threads. Run it alone.

Records are added to `records.jsonl` in the folder; `python -m benchmarks.report` makes the tables.
"""

import argparse
import compileall
import json
import os
import shutil
from pathlib import Path
from statistics import median

import speechenc
from benchmarks import commands, limits, races
from benchmarks.materials import MODELS, prepare

SUITES = {
    "encode": races.encode,
    "one-length": races.one_length,
    "transcribe": races.transcribe,
    "decode": races.decode,
    "avx2": races.avx2,
    "commands": commands.whole_processes,
    "limit": limits.share_of_a_product,
    "split": limits.work_split,
}


def _options():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", default=list(SUITES), help=f"of: {', '.join(SUITES)}")
    add("--models", nargs="+", default=MODELS)
    add("--bulk", nargs="*", default=MODELS, help="models that get 10 min and 100 files")
    add("--seconds", nargs="+", type=float, default=[1, 5, races.USUAL_SECONDS, 35])
    add("--threads", nargs="+", type=int, default=[2, 1], help="the first is the usual count")
    add("--decoders", nargs="+", default=["q8_0", "q4_k"], help="the language models' types")
    add("--budget", type=float, default=4, help="seconds after which a case starts no new round")
    add("--rounds", type=int, default=3, help="the least for the usual length and threads")
    add("--only", default="", help="a pattern that contenders must match")
    add("--folder", type=Path, default=Path("build/benchmarks"))
    return parser.parse_args()


def main():
    options = _options()
    compileall.compile_dir(speechenc.__path__[0], quiet=1)  # As installing it does.
    os.environ["SPEECHENC_CACHE"] = str(cache := options.folder / "cache")
    for name in options.models:
        setup = prepare(name, options.folder / name, options.threads[0])
        for suite in options.suites:
            for record in SUITES[suite](name, setup, options):
                with (options.folder / "records.jsonl").open("a") as file:
                    print(json.dumps({"suite": suite, "model": name} | record), file=file)
                times = (f"{who} {1000 * median(s):.1f}" for who, s in record["seconds"].items())
                case = f"{suite} {name}, {record['case']}, {record['threads']} threads"
                print(f"{case}, ms: {', '.join(times)}", flush=True)
        for large in ("models", "panels"):
            shutil.rmtree(cache / large, ignore_errors=True)


if __name__ == "__main__":
    main()
