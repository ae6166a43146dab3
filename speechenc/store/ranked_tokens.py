"""A byte-level BPE vocabulary that comes as raw tokens in the order of their merges."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from speechenc.store.vocabulary import CONTROL, MERGES, NORMAL, TOKEN_TYPES, TOKENS, USER_DEFINED

# GPT-2's spelling: each byte that is not a visible Latin-1 character moves to U+0100 and on.
_HIDDEN = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
_STAND_INS = {byte: 256 + number for number, byte in enumerate(_HIDDEN)}


def spelled(token: bytes) -> str:
    return token.decode("latin-1").translate(_STAND_INS)


def ranks_of(tokens: Sequence[bytes]) -> dict[bytes, int]:
    return {token: rank for rank, token in enumerate(tokens)}


def pieces(text: bytes, ranks: Mapping[bytes, int], fewest: int = 1) -> list[bytes]:
    """Join the neighbours that make the earliest token, until none do or `fewest` are left."""
    parts = [bytes([byte]) for byte in text]
    while len(parts) > fewest:
        pairs = enumerate(left + right for left, right in pairwise(parts))
        if not (known := [(ranks[pair], place, pair) for place, pair in pairs if pair in ranks]):
            break
        _, place, pair = min(known)
        parts[place : place + 2] = [pair]
    return parts


def ranked_vocabulary(
    tokens: Sequence[bytes], controls: Sequence[str], added: Sequence[str]
) -> dict[str, Any]:
    """The `tokenizer.ggml` keys. A token's merge is the last step of encoding its own bytes."""
    ranks = ranks_of(tokens)
    halves = (pieces(token, ranks, fewest=2) for token in tokens)
    return {
        TOKENS: [*map(spelled, tokens), *controls, *added],
        TOKEN_TYPES: (
            [NORMAL] * len(tokens) + [CONTROL] * len(controls) + [USER_DEFINED] * len(added)
        ),
        MERGES: [" ".join(map(spelled, pair)) for pair in halves if len(pair) == 2],
    }
