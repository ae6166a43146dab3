"""Run commands on damaged copies of a model, under a memory cap: `python -m tests.mutants`.

Arguments: the model, the number of mutants, and the `start:stop` ranges of bytes to damage. It
prints each mutant's seed, so that the last line names the one that crashed, and then its statuses.
"""

import contextlib
import faulthandler
import gc
import io
import random
import sys
from pathlib import Path

from speechenc.cli.app import run
from tests.helpers import write_clip

MEMORY, SECONDS_EACH = 4 * 2**30, 60
WORDS = [0, 1, 2, 3, 255, 2**16, 2**24, 2**31 - 1, 2**31, 2**32 - 1, 0x7FC00000]


def mutated(original, places, seed):
    chance, data = random.Random(seed), bytearray(original)
    place, change = chance.choice(chance.choice(places)), chance.random()
    if change < 0.4:
        data[place] ^= 1 << chance.randrange(8)
    elif change < 0.9:
        data[place : place + 4] = chance.choice(WORDS).to_bytes(4, "little")
    else:
        del data[place : place + chance.choice([1, 8, len(data)])]
    return data


def status_of(*arguments):
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        status = run([*map(str, arguments), "-q"])
    assert (status, errors.getvalue().count("\n")) in ((0, 0), (1, 1)), errors.getvalue()
    return status


def main(model, count, *ranges):
    if sys.platform == "linux":  # macOS refuses the limit, or does not enforce it.
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    original, places = Path(model).read_bytes(), [range(*map(int, r.split(":"))) for r in ranges]
    write_clip("clip.wav", 0.2)
    for seed in range(int(count)):
        print(seed, end=" ", flush=True)
        faulthandler.dump_traceback_later(SECONDS_EACH, exit=True)
        path = Path("mutant" + Path(model).suffix)
        if sys.platform == "win32":  # An error's traceback may hold the last one open.
            gc.collect()
        path.unlink(missing_ok=True)  # The last one may still be mapped.
        path.write_bytes(mutated(original, places, seed))
        encoded = status_of("encode", "clip.wav", "-m", path, "-o", f"{seed}.npy", "-t", 1)
        print(encoded, status_of("convert", path, "-o", f"{seed}.gguf", "--type", "q4_0"))
        Path(f"{seed}.gguf").unlink(missing_ok=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
