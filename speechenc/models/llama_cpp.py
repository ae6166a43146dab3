"""The language model of a llama.cpp pair, which is a second file beside the `mmproj` one."""

from speechenc.models.dialect import Dialect, Key, Names
from speechenc.store.model_file import ARCHITECTURE, ModelFile

TENSORS = {
    "dec": "",
    "blocks": "blk",
    "norm_attn": "attn_norm",
    **{f"attn.{name}": f"attn_{name}" for name in ("q", "k", "v", "q_norm", "k_norm")},
    "attn.o": "attn_output",
    "norm_ffn": "ffn_norm",
    **{f"ffn.{name}": f"ffn_{name}" for name in ("gate", "up", "down")},
}


def _vocabulary(file: ModelFile) -> int | None:
    embeddings = file.tensors.get("token_embd.weight")
    return embeddings.shape[0] if embeddings else None


def language_model_keys(architecture: str) -> dict[str, Key]:
    leaves = {
        "layers": "block_count",
        "width": "embedding_length",
        "heads": "attention.head_count",
        "key_heads": "attention.head_count_kv",
        "head_size": f"attention.key_length|{architecture}.rope.dimension_count",
        "hidden": "feed_forward_length",
        "context": "context_length",
        "epsilon": "attention.layer_norm_rms_epsilon",
        "rotary_base": "rope.freq_base",
    }
    return {field: f"{architecture}.{leaf}" for field, leaf in leaves.items()} | {
        "vocabulary": _vocabulary
    }


def text_file(architecture: str, **keys: Key) -> Dialect:
    names = Names(language_model_keys(architecture) | keys, TENSORS)
    return Dialect("llama.cpp", {ARCHITECTURE: architecture}, Names({}), decoder=names)
