"""Long recordings with a known text: the chapters that the corpus has every utterance of."""

from reference.corpus import read, transcripts

CHAPTERS = ("260-123440", "1320-122612")


def chapters():
    """For each, the samples of its utterances in order, and its whole text."""
    texts = transcripts()
    groups = [sorted(path for path in texts if path.name.startswith(name)) for name in CHAPTERS]
    return [([read(p) for p in paths], " ".join(texts[p] for p in paths)) for paths in groups]
