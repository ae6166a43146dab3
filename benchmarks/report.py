"""Put the records of `python -m benchmarks` into `docs/performance.md`, and draw its plot.

    python -m benchmarks.report build/benchmarks/records.jsonl

A table follows a comment with its name, and keeps its header.
Of two records of one case, the later counts.
"""

import json
import re
import sys
from pathlib import Path
from statistics import median

from benchmarks.materials import MODELS

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
LENGTHS, BULK, USUAL = ["1 s", "5 s", "11 s", "35 s"], ["10 min", "100 files"], "11 s"
CLIPS = [(case, threads) for threads in (2, 1) for case in LENGTHS]
OURS, COMMAND = "speechenc q8_0", "speechenc q8_0 command"
ANY_PEER, WIDE_PEER = r"(?!speechenc)(?!.*command)", r"(?!speechenc).* (f32|b?f16)"


class Records:
    def __init__(self, path):
        records = map(json.loads, Path(path).read_text().splitlines())
        self._found = {(r["suite"], r["model"], r["case"], r["threads"]): r for r in records}

    def __call__(self, suite, model, case=USUAL, threads=2):
        return self._found.get((suite, model, case, threads))

    def of(self, suite):
        """Each record, with its model's name."""
        found = [record for record in self._found.values() if record["suite"] == suite]
        return [(name, r) for model, name in MODELS.items() for r in found if r["model"] == model]


def closest(record, ours=OURS, peers=ANY_PEER):
    """The least ratio of a peer's time to ours, and that peer. Medians over rounds cancel drift."""
    seconds = record["seconds"] if record else {}
    ratios = [
        (median(a / b for a, b in zip(times, seconds[ours], strict=True)), peer)
        for peer, times in seconds.items()
        if re.match(peers, peer)
    ]
    return min(ratios, default=(None, ""))


def marked(text, is_met):
    return text if is_met else f"**{text}**"


def ratio(record, target, ours=OURS, peers=ANY_PEER):
    value, _ = closest(record, ours, peers)
    return "" if value is None else marked(f"{value:.2f}", round(value, 2) >= target)


def milliseconds(record, contender):
    if contender not in record["seconds"]:
        return ""
    value = 1000 * median(record["seconds"][contender])
    return f"{value:.{int(value < 100)}f}"


def by_clip(records, suite, *arguments):
    for model, name in MODELS.items():
        cells = [ratio(records(suite, model, *clip), *arguments) for clip in CLIPS]
        if any(cells):
            yield name, *cells


def contenders(records, cell):
    usual = [records("encode", model) for model in MODELS]
    for contender in records("encode", "whisper-base")["seconds"]:
        if any(cells := [cell(record, contender) for record in usual]):
            yield contender, *cells


def cosine(record, contender):
    value = record["accuracy"].get(contender)
    return f"{value:.5f}" if value and contender != "torch f32" else ""


def one_length(records):
    for name, record in records.of("one-length"):
        times = (milliseconds(record, each) for each in (OURS, "onnxruntime int8"))
        yield name, *times, ratio(record, 2), ratio(record, 1.5, "speechenc f16", WIDE_PEER)


def bulk(records, suite, target):
    for name, record in records.of(suite):
        if record["case"] in BULK:
            _, peer = closest(record)
            errors = [record["accuracy"][each] for each in (OURS, peer)]
            yield (
                *(name, record["case"], f"{median(record['seconds'][OURS]):.1f}", peer),
                *(ratio(record, target, each) for each in (OURS, COMMAND)),
                "" if None in errors else "{:.1f}%, {:.1f}%".format(*errors),
            )


def decoders(records):
    for name, record in records.of("decode"):
        kind = record["case"]
        cells = [name, f"`{kind}`", milliseconds(record, f"transcribe.cpp {kind}")]
        for streams, target in (("1 stream", 1), ("8 streams", 3)):
            ours = f"speechenc {kind} {streams}"
            cells += milliseconds(record, ours), ratio(record, target, ours)
        yield cells


def commands(records):
    for name, record in records.of("commands"):
        rest, excess = "", (record["peak"] - record["weights"]) / 1e6
        if record["case"] != "convert":
            rounds = zip(*record["seconds"].values(), strict=True)
            imports = median((whole - compute) / numpy for whole, compute, numpy in rounds)
            rest = marked(f"{imports:.1f}", round(imports, 1) <= 5)
        times = (milliseconds(record, each) for each in ("command", "compute"))
        peak = marked(f"{record['peak'] / 1e6:.0f}", excess <= 400 or not rest)
        yield name, f"`{record['case']}`", *times, rest, peak, f"{record['weights'] / 1e6:.0f}"


def limit(records):
    rivals = {
        "q8_0": ["speechenc q8_0", "torch int8"],
        "f16": ["speechenc f16|torch bf16"],
        "f32": ["speechenc f32|torch f32"],
    }
    for name, record in records.of("limit"):
        work, seconds = record["operations"] / 1e9, record["seconds"]
        cells = [name, f"{work:.0f}"]
        for kind, groups in rivals.items():
            (ours,) = seconds[f"encoder {kind}"]
            shares = [min(seconds[each][0] for each in group.split("|")) / ours for group in groups]
            cells += (
                f"{work / ours:.0f}",
                *(marked(f"{s:.0%}", round(s, 2) >= 0.75) for s in shares),
            )
        if work:  # Inkling has no product.
            yield cells


def avx2(records):
    for name, record in records.of("avx2"):
        yield (
            *(name, milliseconds(record, OURS), closest(record)[1], ratio(record, 1)),
            ratio(record, 1, "speechenc f16", WIDE_PEER),
            ratio(record, 1, "speechenc f32", "torch f32"),
        )


def split(records):
    for name, record in records.of("split"):
        serial, one, shared = (record["seconds"][each][0] for each in ("serial", "one", "shared"))
        times = [milliseconds(record, each) for each in ("one", "shared", "serial")]
        whole = (one + serial) / (shared + serial)
        yield name, *times[:2], f"{one / shared:.1f}", times[2], f"{whole:.1f}"


def tables(records):
    return {
        "q8_0": by_clip(records, "encode", 2),
        "transcribe.cpp": by_clip(records, "encode", 4, OURS, "transcribe.cpp q8_0"),
        "f16": by_clip(records, "encode", 1.5, "speechenc f16", WIDE_PEER),
        "f32": by_clip(records, "encode", 1.2, "speechenc f32", "torch f32"),
        "times": contenders(records, milliseconds),
        "cosines": contenders(records, cosine),
        "one length": one_length(records),
        "bulk encoding": (row[:-1] for row in bulk(records, "encode", 2)),
        "transcription": by_clip(records, "transcribe", 2.5),
        "transcription commands": by_clip(
            records, "transcribe", 1, COMMAND, "transcribe.* command"
        ),
        "bulk transcription": bulk(records, "transcribe", 2.5),
        "decoders": decoders(records),
        "commands": commands(records),
        "limit": limit(records),
        "avx2": avx2(records),
        "split": split(records),
    }


def plot(records, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes, width = figure.add_subplot(), 0.8 / len(LENGTHS)
    for number, case in enumerate(LENGTHS):
        ratios = [closest(records("encode", model, case))[0] for model in MODELS]
        places = [place + (number + 0.5) * width - 0.4 for place in range(len(MODELS))]
        axes.bar(places, ratios, width, label=case, color=str(0.8 - 0.2 * number))
    axes.axhline(1, color="tab:red", label="the fastest peer")
    axes.axhline(2, color="tab:green", linestyle="--", label="the aim")
    axes.set_xticks(
        range(len(MODELS)), [name.replace(" ", "\n") for name in MODELS.values()], fontsize=9
    )
    axes.set(ylabel="times as fast", title="Encoders at q8_0 on two threads, by clip length")
    axes.legend(ncols=3, frameon=False, loc="upper left")
    axes.margins(y=0.2)
    figure.savefig(path, dpi=100)


def main():
    records, page = Records(sys.argv[1]), PAGE.read_text()
    for name, rows in tables(records).items():
        body = "".join(f"| {' | '.join(row)} |\n" for row in rows)
        table = rf"(<!-- {re.escape(name)} -->\n\n.*\n.*\n)(\|.*\n)*"
        page, count = re.subn(table, rf"\1{body}", page)
        assert count == 1, name
    PAGE.write_text(page)
    plot(records, PAGE.with_suffix(".png"))


if __name__ == "__main__":
    main()
