"""The decoder of a `random:` model. It is a file of its own, which only what decodes pays for."""

from pathlib import Path
from typing import Any

from speechenc.loading.naming import RandomWeights
from speechenc.loading.sources import open_entry
from speechenc.models.registry import CATALOGUE
from speechenc.store.model_file import ModelFile
from speechenc.store.ranked_tokens import spelled
from speechenc.store.vocabulary import MERGES, TOKENS

_IN_PROMPTS = (
    "<|en|> <|endoftext|> <|im_start|> <|im_end|> <|audio_start|> <|audio_end|> <asr_text> "
    "<|start_of_role|> <|end_of_role|> <|end_of_text|>"
)
_SPACE = spelled(b" ")


def _vocabulary(size: int) -> dict[str, Any]:
    """Enough to spell any family's prompt; every other token is a word such as `w412`."""
    tokens = [*spelled(bytes(range(256))), f"{_SPACE}w", *_IN_PROMPTS.split()]
    tokens += [f"{_SPACE}w{number}" for number in range(len(tokens), size)]
    return {TOKENS: tokens, "tokenizer.ggml.model": "gpt2", MERGES: [f"{_SPACE} w"]}


def open_random_decoder(name: str, kind: str) -> tuple[ModelFile, str]:
    """The file, in the family's first dialect, and a key for what is made of it."""

    def write(draft: Path) -> None:
        from speechenc.loading.conversion import write_random

        config: Any = CATALOGUE[name][1].decoder
        write_random(name, kind, draft, _vocabulary(config.vocabulary))

    return open_entry(RandomWeights(f"{name}-decoder"), kind, write)
