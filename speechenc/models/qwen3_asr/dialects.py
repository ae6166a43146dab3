"""The names that four converters and two checkpoint layouts give to Qwen3-ASR."""

from collections.abc import Mapping

from speechenc.audio import SAMPLE_RATE
from speechenc.models.dialect import PRESENT, Dialect, Key, Names, leading_size
from speechenc.models.llama_cpp import TENSORS, language_model_keys, text_file
from speechenc.models.qwen3_asr.network import BANK, CHUNK, HOP
from speechenc.store.model_file import ARCHITECTURE


def _under(prefix: str, **keys: str) -> dict[str, Key]:
    return {
        field: "|".join(prefix + each for each in key.split("|")) for field, key in keys.items()
    }


def _language_model(keys: Mapping[str, Key], tensors: Mapping[str, str]) -> Names:
    """No file says that Qwen3 norms its heads."""
    return Names({**keys, "head_norms": lambda _: True}, tensors)


def _convolutions(pattern: str) -> dict[str, str]:
    return {f"conv.{number}": pattern.format(number + 1) for number in range(3)}


def _tower_keys(prefix: str) -> dict[str, Key]:
    """As in a checkpoint's settings, which qwenasr copies."""
    return _under(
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
        _under(
            "stt.qwen3_asr.encoder.",
            layers="n_layers",
            width="d_model",
            heads="n_heads",
            hidden="ffn_dim",
            output_width="output_dim",
            channels="downsample_hidden",
            attention_span="n_window_infer",
        )
    ),
    decoder=_language_model(
        _under(
            "stt.qwen3_asr.decoder.",
            layers="n_layers",
            width="hidden_size",
            heads="n_heads",
            key_heads="n_kv_heads",
            head_size="head_dim",
            hidden="intermediate_size",
            vocabulary="vocab_size",
            context="max_position_embeddings",
            epsilon="rms_norm_eps",
            rotary_base="rope_theta",
            tied="tie_word_embeddings",
        ),
        {},
    ),
    requires={
        **_chunks("stt.qwen3_asr.encoder."),
        "stt.qwen3_asr.encoder.activation": "gelu",
        "stt.qwen3_asr.decoder.hidden_act": "silu",
        "stt.frontend.num_mels": BANK.bands,
        "stt.frontend.sample_rate": SAMPLE_RATE,
        "stt.frontend.n_fft": BANK.fft_size,
        "stt.frontend.win_length": BANK.fft_size,
        "stt.frontend.hop_length": HOP,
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
        language_model_keys("qwenasr")
        | {"vocabulary": "qwenasr.vocab_size", "tied": "qwenasr.tie_word_embeddings"},
        {**TENSORS, "dec": "thinker"},
    ),
    requires=_chunks("qwenasr.audio."),
)

CRISPASR = Dialect(
    "CrispASR",
    {ARCHITECTURE: ("qwen3asr", "qwen3-asr")},
    encoder=Names(
        _under(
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
        _under(
            "qwen3asr.llm.",
            layers="n_layers",
            width="d_model",
            heads="n_heads",
            key_heads="n_kv_heads",
            head_size="head_dim",
            hidden="ff_dim",
            vocabulary="vocab_size",
            context="max_pos",
            epsilon="rms_norm_eps",
            rotary_base="rope_theta",
        ),
        TENSORS,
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
            **_under(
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
    partner=text_file("qwen3vl", head_norms=lambda _: True),
)

_CHECKPOINT_BLOCKS = {
    "blocks": "layers",
    "attn": "self_attn",
    **{name: f"{name}_proj" for name in ("q", "k", "v", "o", "out", "gate", "up", "down")},
}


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
                **_CHECKPOINT_BLOCKS,
                "norm_attn": "self_attn_layer_norm",
                "norm_ffn": "final_layer_norm",
                "ffn": "",
            },
        ),
        decoder=_language_model(
            _under(
                text,
                layers="num_hidden_layers",
                width="hidden_size",
                heads="num_attention_heads",
                key_heads="num_key_value_heads",
                head_size="head_dim",
                hidden="intermediate_size",
                vocabulary="vocab_size",
                context="max_position_embeddings",
                epsilon="rms_norm_eps",
                rotary_base="rope_parameters.rope_theta|rope_theta",
            )
            | {"tied": f"tie_word_embeddings|{text}tie_word_embeddings"},
            {
                **language_model,
                **_CHECKPOINT_BLOCKS,
                "token_embd": "embed_tokens",
                "norm_attn": "input_layernorm",
                "norm_ffn": "post_attention_layernorm",
                "ffn": "mlp",
                "output_norm": "norm",
            },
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
    {"dec": "model.language_model", "dec.output": "lm_head"},
)

ORIGINAL_CHECKPOINT = _checkpoint(
    "original checkpoint",
    "thinker_config.",
    {"enc": "thinker.audio_tower"},
    {"dec": "thinker.model", "dec.output": "thinker.lm_head"},
)

DIALECTS = (TRANSCRIBE_CPP, QWENASR, CRISPASR, LLAMA_CPP, CHECKPOINT, ORIGINAL_CHECKPOINT)
