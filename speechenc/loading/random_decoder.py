"""The decoder of a `random:` model. It is a file of its own, which only what decodes pays for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from speechenc.loading.naming import RandomWeights
from speechenc.loading.sources import open_entry
from speechenc.models.registry import CATALOGUE
from speechenc.store.model_file import ModelFile
from speechenc.store.ranked_tokens import spelled
from speechenc.store.vocabulary import MERGES, TOKENS

_SPACE = spelled(b" ")


def _vocabulary(size: int, special: Sequence[str]) -> dict[str, Any]:
    """The GGUF keys of a vocabulary that can spell a prompt, filled up with words like `w412`."""
    tokens = [*spelled(bytes(range(256))), f"{_SPACE}w", *special]
    tokens += [f"{_SPACE}w{number}" for number in range(len(tokens), size)]
    return {TOKENS: tokens, "tokenizer.ggml.model": "gpt2", MERGES: [f"{_SPACE} w"]}


def open_random_decoder(name: str, kind: str) -> tuple[ModelFile, str]:
    """The file, in the family's first dialect, and a key for what is made of it."""

    def write(draft: Path) -> None:
        from speechenc.loading.conversion import write_random

        family, published = CATALOGUE[name]
        assert family.decoder
        special = family.decoder.transcriber.special_tokens
        write_random(name, kind, draft, _vocabulary(published.decoder.vocabulary, special))

    return open_entry(RandomWeights(f"{name}-decoder"), kind, write)
