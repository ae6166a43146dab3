"""The decoder of a `random:` model. It is a file of its own, which only what decodes pays for."""

import logging
from pathlib import Path

from speechenc.files import cache_folder, cached, fingerprint
from speechenc.store.containers import read_model
from speechenc.store.model_file import ModelFile
from speechenc.tasks.naming import RandomWeights
from speechenc.tasks.sources import FORMAT_VERSION, entry_stem

_log = logging.getLogger("speechenc")


def open_random_decoder(name: str, kind: str) -> tuple[ModelFile, str]:
    """The file, in the family's first dialect, and a key for whatever else is cached for it."""

    def write(draft: Path) -> None:
        from speechenc.tasks.conversion import write_random

        _log.info("preparing the decoder of random:%s as %s; this happens once", name, kind)
        write_random(name, kind, draft, is_decoder=True)

    stem = f"{entry_stem(RandomWeights(f'{name}-decoder'))}.{kind}"
    path = cache_folder() / "models" / f"{stem}.v{FORMAT_VERSION}.seeded.gguf"
    cached(path, write, replaces=f"{stem}.*.gguf")
    return read_model(path), f"{stem}.{fingerprint(path)}"
