"""The names that five converters and two checkpoint layouts give to Qwen3-ASR."""

from collections.abc import Mapping

from speechenc.audio import SAMPLE_RATE
from speechenc.models.dialect import PRESENT, Dialect, Key, Names, keys_under, leading_size
from speechenc.models.layers.language_model_names import (
    CHECKPOINT_KEYS,
    CHECKPOINT_TENSORS,
    CRISPASR_KEYS,
    LLAMA_CPP_TENSORS,
    TRANSCRIBE_CPP_KEYS,
    llama_cpp_keys,
    llama_cpp_partner,
)
from speechenc.models.qwen3_asr.network import BANK, CHUNK, HOP
from speechenc.models.transcribe_cpp import SIZES, front_end
from speechenc.store.model_file import ARCHITECTURE


def _language_model(keys: Mapping[str, Key], tensors: Mapping[str, str]) -> Names:
    """The names of the language model, with the head norms that no file mentions."""
    return Names({**keys, "head_norms": lambda _: True}, tensors)


def _convolutions(pattern: str) -> dict[str, str]:
    return {f"conv.{number}": pattern.format(number + 1) for number in range(3)}


def _tower_keys(prefix: str) -> dict[str, Key]:
    """The audio tower's keys as a checkpoint has them, and as qwenasr copies them."""
    return keys_under(
        prefix,
        layers="encoder_layers",
        width="d_model",
        heads="encoder_attention_heads",
        hidden="encoder_ffn_dim",
        output_width="output_dim",
        channels="downsample_hidden_size",
        attention_span="n_window_infer",
    )


def _chunks(prefix: str) -> dict[str, object]:
    return {f"{prefix}num_mel_bins": BANK.bands, f"{prefix}n_window": CHUNK // 2}


_GGML_BLOCKS = {
    "blocks": "blk",
    "norm_attn": "attn_norm",
    "norm_ffn": "ffn_norm",
    **{f"attn.{name}": f"attn_{name}" for name in ("q", "k", "v", "out")},
    "ffn.fc1": "ffn_up",
    "ffn.fc2": "ffn_down",
}

TRANSCRIBE_CPP = Dialect(
    "transcribe.cpp",
    {ARCHITECTURE: "qwen3_asr"},
    encoder=Names(
        keys_under(
            "stt.qwen3_asr.encoder.",
            **SIZES,
            output_width="output_dim",
            channels="downsample_hidden",
            attention_span="n_window_infer",
        )
    ),
    decoder=_language_model(keys_under("stt.qwen3_asr.decoder.", **TRANSCRIBE_CPP_KEYS), {}),
    requires={
        **_chunks("stt.qwen3_asr.encoder."),
        "stt.qwen3_asr.encoder.activation": "gelu",
        "stt.qwen3_asr.decoder.hidden_act": "silu",
        **front_end(
            num_mels=BANK.bands,
            sample_rate=SAMPLE_RATE,
            n_fft=BANK.fft_size,
            win_length=BANK.fft_size,
            hop_length=HOP,
        ),
    },
)

QWENASR = Dialect(
    "qwenasr",
    {ARCHITECTURE: "qwenasr"},
    encoder=Names(
        _tower_keys("qwenasr.audio."),
        {
            "enc": "thinker.audio",
            **_convolutions("conv{}"),
            **_GGML_BLOCKS,
            "attn.out": "attn_output",
            "ln_post": "post_norm",
        },
    ),
    decoder=_language_model(
        llama_cpp_keys("qwenasr")
        | {"vocabulary": "qwenasr.vocab_size", "tied": "qwenasr.tie_word_embeddings"},
        {**LLAMA_CPP_TENSORS, "dec": "thinker"},
    ),
    requires=_chunks("qwenasr.audio."),
)

QWEN3_ASR_CPP = Dialect(
    "qwen3-asr.cpp",
    {ARCHITECTURE: "qwen3-asr", "qwen3-asr.audio.encoder.layer_count": PRESENT},
    encoder=Names(
        keys_under(
            "qwen3-asr.",
            layers="audio.encoder.layer_count",
            width="audio.encoder.embedding_length",
            heads="audio.encoder.attention.head_count",
            hidden="audio.encoder.feed_forward_length",
            output_width="embedding_length",
            channels="audio.conv_channels",
        ),
        {"enc": "audio.encoder", **_convolutions("conv{}"), **_GGML_BLOCKS},
    ),
    decoder=_language_model(llama_cpp_keys("qwen3-asr"), LLAMA_CPP_TENSORS),
    # The second is set in the forced aligner, which is another model.
    requires={"qwen3-asr.audio.num_mel_bins": BANK.bands, "qwen3-asr.classify_num": None},
)

CRISPASR = Dialect(
    "CrispASR",
    {ARCHITECTURE: ("qwen3asr", "qwen3-asr")},
    encoder=Names(
        keys_under(
            "qwen3asr.audio.",
            layers="n_layers",
            width="d_model",
            heads="n_heads",
            hidden="ff_dim",
            output_width="proj_dim",
            channels="conv_channels",
        ),
        {"enc": "audio", **_convolutions("conv.{}"), **_GGML_BLOCKS},
    ),
    decoder=_language_model(
        keys_under("qwen3asr.llm.", **CRISPASR_KEYS, context="max_pos"), LLAMA_CPP_TENSORS
    ),
    requires={
        "qwen3asr.sample_rate": SAMPLE_RATE,
        "qwen3asr.n_mels": BANK.bands,
        "qwen3asr.n_fft": BANK.fft_size,
        "qwen3asr.hop_length": HOP,
    },
)

LLAMA_CPP = Dialect(
    "llama.cpp",
    {ARCHITECTURE: "clip", "clip.audio.projector_type": "qwen3a"},
    encoder=Names(
        {
            **keys_under(
                "clip.audio.",
                layers="block_count",
                width="embedding_length",
                heads="attention.head_count",
                hidden="feed_forward_length",
                output_width="projection_dim",
            ),
            "channels": lambda file: leading_size(file, "a.conv2d.1.weight"),
        },
        {
            "enc": "a",
            **_convolutions("conv2d.{}"),
            **_GGML_BLOCKS,
            "norm_attn": "ln1",
            "norm_ffn": "ln2",
            "ln_post": "post_ln",
            "enc.proj1": "mm.a.mlp.1",
            "enc.proj2": "mm.a.mlp.2",
        },
    ),
    requires={"clip.audio.num_mel_bins": BANK.bands},
    partner=llama_cpp_partner("qwen3vl", head_norms=lambda _: True),
)


def _checkpoint(
    name: str, settings: str, tower: Mapping[str, str], language_model: Mapping[str, str]
) -> Dialect:
    audio, text = f"{settings}audio_config.", f"{settings}text_config."
    return Dialect(
        name,
        {"model_type": "qwen3_asr", f"{audio}d_model": PRESENT},
        encoder=Names(
            _tower_keys(audio),
            {
                **tower,
                **_convolutions("conv2d{}"),
                "blocks": "layers",
                "attn": "self_attn",
                **{name: f"{name}_proj" for name in ("q", "k", "v", "out")},
                "norm_attn": "self_attn_layer_norm",
                "norm_ffn": "final_layer_norm",
                "ffn": "",
            },
        ),
        decoder=_language_model(
            keys_under(text, **CHECKPOINT_KEYS)
            | {"tied": f"tie_word_embeddings|{text}tie_word_embeddings"},
            {**CHECKPOINT_TENSORS, **language_model},
        ),
        requires={
            **_chunks(audio),
            f"{audio}activation_function": "gelu",
            f"{text}hidden_act": "silu",
            f"{text}attention_bias": False,
        },
    )


CHECKPOINT = _checkpoint(
    "checkpoint",
    "",
    {
        "enc": "model.audio_tower",
        "enc.proj1": "model.multi_modal_projector.linear_1",
        "enc.proj2": "model.multi_modal_projector.linear_2",
    },
    {"dec": "model.language_model"},
)

ORIGINAL_CHECKPOINT = _checkpoint(
    "original checkpoint",
    "thinker_config.",
    {"enc": "thinker.audio_tower"},
    {"dec": "thinker.model", "dec.output": "thinker.lm_head"},
)

DIALECTS = (
    TRANSCRIBE_CPP,
    QWENASR,
    QWEN3_ASR_CPP,
    CRISPASR,
    LLAMA_CPP,
    CHECKPOINT,
    ORIGINAL_CHECKPOINT,
)
