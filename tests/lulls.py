"""Live samples without the waiting."""

from speechenc.audio.feed import LULL


def as_spoken(samples, size=1024):
    """The pieces that a model gets if it always keeps up."""
    for first in range(0, len(samples), size):
        yield samples[first : first + size]
        yield LULL
