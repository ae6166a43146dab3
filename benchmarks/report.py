"""One case of `python -m benchmarks` as a Markdown table."""

from statistics import median


def table(record):
    """A row per contender: its median time, that time over the first's, and its accuracy.

    The ratio is the median over rounds, in each of which all had the same audio, so drift cancels.
    """
    ours, accuracies = next(iter(record["seconds"].values())), record.get("accuracy", {})
    lines = [
        "| | ms | Over the first | Rounds | Cosine, or word errors in % |",
        "|---" + "|--:" * 4 + "|",
    ]
    for contender, times in record["seconds"].items():
        ratio = median(theirs / own for theirs, own in zip(times, ours, strict=True))
        accuracy = "" if (value := accuracies.get(contender)) is None else f"{value:.5f}"
        cells = contender, f"{1000 * median(times):.1f}", f"{ratio:.2f}", str(len(times)), accuracy
        lines.append(f"| {' | '.join(cells)} |")
    sizes = [f"\n{name}: {size / 1e6:.0f} MB" for name, size in record.get("bytes", {}).items()]
    return "\n".join(lines + sizes)
