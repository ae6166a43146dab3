import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import soundfile

from reference.checkpoints import voice_like

STORED = Path(__file__).parent / "stored"
SMALL_MODELS = sorted(path.name for path in STORED.iterdir())
SAMPLE = Path(__file__).parents[1] / "samples" / "hello.flac"
COMMAND = [sys.executable, "-m", "speechenc"]


def slashed(text):
    """With `/` in its paths, on any system."""
    return str(text).replace(os.sep, "/")


@dataclass
class Outcome:
    status: int
    out: bytes
    err: str

    @property
    def text(self):
        assert self.status == 0, self.err
        return self.out.decode()

    def assert_fails(self, status, *words):
        """One line of error that holds the words, and no result."""
        assert self.status == status, self.err
        assert self.out == b""
        assert self.err.startswith("error: ")
        assert self.err.count("\n") == 1, self.err
        assert all(slashed(word) in slashed(self.err) for word in words), self.err


def in_subprocess(*arguments, command=COMMAND, **options):
    """Run the command line where a signal or a traceback would show."""
    done = subprocess.run(
        [*command, *map(str, arguments)], capture_output=True, timeout=120, **options
    )
    return Outcome(done.returncode, done.stdout, done.stderr.decode())


def write_clip(path, seconds=1.0, seed=0):
    """A 16 kHz WAV that decodes to exactly the samples returned."""
    samples = voice_like(round(seconds * 16000), seed)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, 16000, "FLOAT")
    return samples


def layer_of(model, samples, layer):
    """A layer by its name in a reference's results."""
    if layer == "ctc":
        return model.ctc(samples, sample_rate=16000).log_probabilities
    return model.encode(samples, sample_rate=16000, layer=layer).embeddings
