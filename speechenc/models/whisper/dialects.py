"""Whisper's names in transcribe.cpp's files, in checkpoints, and in whisper.cpp's files."""

from collections.abc import Collection
from typing import Any

from speechenc.audio import SAMPLE_RATE
from speechenc.engines.storage import Stored
from speechenc.models.dialect import PRESENT, Dialect, Key, Names, keys_under
from speechenc.models.transcribe_cpp import CENTRED_MEL, SIZES, front_end
from speechenc.models.whisper import whisper_cpp
from speechenc.models.whisper.network import FFT_SIZE, FRAMES, HOP, MEL_FRAMES, SAMPLES, SECONDS
from speechenc.store.model_file import ARCHITECTURE, ModelFile, setting
from speechenc.store.vocabulary import TOKENS, read_vocabulary
from speechenc.store.whisper_bin import CONTAINER
from speechenc.text.languages import usual_code

TRANSCRIBE_CPP = Dialect(
    "transcribe.cpp",
    {ARCHITECTURE: "whisper", "stt.whisper.encoder.n_layers": PRESENT},
    encoder=Names(keys_under("stt.whisper.encoder.", **SIZES, bands="num_mel_bins")),
    decoder=Names(
        {
            **keys_under("stt.whisper.decoder.", **SIZES),
            "vocabulary": "stt.whisper.decoder.vocab_size",
            "positions": "stt.whisper.decoder.max_target_positions",
            "start_token": "stt.whisper.decoder_start_token_id",
            "end_token": "tokenizer.ggml.eos_token_id",
            "no_timestamps_token": "stt.whisper.no_timestamps_token_id",
            "multilingual": "stt.capability.lang_detect",
            "languages": "general.languages",
            "suppressed": "stt.whisper.suppress_tokens",
            "suppressed_first": "stt.whisper.begin_suppress_tokens",
            "alignment_heads": "speechenc.whisper.alignment_heads",
        }
    ),
    requires={
        "stt.whisper.encoder.activation": "gelu",
        "stt.whisper.encoder.max_source_positions": FRAMES,
        "stt.whisper.decoder.activation": "gelu",
        "stt.whisper.decoder.tie_word_embeddings": True,
        "stt.whisper.decoder.scale_embedding": False,
        **front_end(
            **CENTRED_MEL,
            normalize="whisper_logmel",
            mel_norm="slaney",
            sample_rate=SAMPLE_RATE,
            n_fft=FFT_SIZE,
            win_length=FFT_SIZE,
            hop_length=HOP,
            chunk_length=SECONDS,
            n_samples=SAMPLES,
            nb_max_frames=MEL_FRAMES,
        ),
    },
)


def vocabulary_of(source: ModelFile) -> dict[str, Any]:
    if source.container == CONTAINER:
        return whisper_cpp.vocabulary(source)
    return read_vocabulary(source.path, setting(source, "vocab_size"))


def _token(name: str) -> Key:
    """A token's number, by name: a fine-tune's settings often have those of another size."""

    def number(checkpoint: ModelFile) -> int | None:
        tokens = vocabulary_of(checkpoint)[TOKENS]
        return tokens.index(name) if name in tokens else None

    return number


def _is_multilingual(checkpoint: ModelFile) -> bool:
    stated = setting(checkpoint, "generation.is_multilingual")
    return bool(setting(checkpoint, "vocab_size") > 51864 if stated is None else stated)


def _languages(checkpoint: ModelFile) -> list[str] | None:
    if not _is_multilingual(checkpoint):
        return None
    tokens = vocabulary_of(checkpoint)[TOKENS]
    slots = tokens[tokens.index("<|startoftranscript|>") + 1 : tokens.index("<|translate|>")]
    return [token.strip("<|>") for token in slots]


def own_language(checkpoint: ModelFile, codes: Collection[str]) -> str | None:
    """The one language that a fine-tune is set to write, by name or as a forced token."""
    named = setting(checkpoint, "generation.language")
    for place, token in setting(checkpoint, "generation.forced_decoder_ids") or ():
        if place == 1 and token and not named:
            named = vocabulary_of(checkpoint)[TOKENS][token]
    code = isinstance(named, str) and usual_code(named.strip("<|>"))
    return code if code and code in codes else None


def _alignment_heads(checkpoint: ModelFile) -> list[int]:
    """The heads that follow the audio, less those of layers that a distilled model has lost."""
    pairs = setting(checkpoint, "generation.alignment_heads") or []
    layers = setting(checkpoint, "decoder_layers")
    return [number for layer, head in pairs if layer < layers for number in (layer, head)]


def _checkpoint_keys(side: str) -> dict[str, str]:
    return {
        "layers": f"{side}_layers",
        "width": "d_model",
        "heads": f"{side}_attention_heads",
        "hidden": f"{side}_ffn_dim",
    }


_CHECKPOINT_TENSORS = {
    "enc": "encoder|",  # An encoder that was saved alone has no prefix.
    "dec": "decoder",
    "conv.0": "conv1",
    "conv.1": "conv2",
    "pos_emb": "embed_positions",
    "token_embd": "embed_tokens",
    "final_norm": "layer_norm",
    "blocks": "layers",
    "norm_attn": "self_attn_layer_norm",
    "norm_self": "self_attn_layer_norm",
    "attn": "self_attn",
    "norm_cross": "encoder_attn_layer_norm",
    "cross_attn": "encoder_attn",
    **{name: f"{name}_proj" for name in ("q", "k", "v", "out")},
    "norm_ffn": "final_layer_norm",
    "ffn": "",
}

CHECKPOINT = Dialect(
    "checkpoint",
    {"model_type": "whisper"},
    encoder=Names(
        {**_checkpoint_keys("encoder"), "bands": "num_mel_bins"},
        _CHECKPOINT_TENSORS,
        prefixes=("model.", ""),
    ),
    decoder=Names(
        {
            **_checkpoint_keys("decoder"),
            "vocabulary": "vocab_size",
            "positions": "max_target_positions",
            "start_token": _token("<|startoftranscript|>"),
            "end_token": _token("<|endoftext|>"),
            "no_timestamps_token": _token("<|notimestamps|>"),
            "multilingual": _is_multilingual,
            "languages": _languages,
            "suppressed": "generation.suppress_tokens|suppress_tokens",
            "suppressed_first": "generation.begin_suppress_tokens|begin_suppress_tokens",
            "alignment_heads": _alignment_heads,
        },
        _CHECKPOINT_TENSORS,
        prefixes=("model.", ""),
    ),
    requires={
        "activation_function": "gelu",
        "max_source_positions": FRAMES,
        "tie_word_embeddings": True,
        "scale_embedding": False,
        "preprocessor.sampling_rate": SAMPLE_RATE,
        "preprocessor.n_fft": FFT_SIZE,
        "preprocessor.hop_length": HOP,
    },
)


def _whisper_cpp_keys(side: str) -> dict[str, Key]:
    return {
        "layers": f"n_{side}_layer",
        "width": f"n_{side}_state",
        "heads": f"n_{side}_head",
        "hidden": lambda file: 4 * setting(file, f"n_{side}_state"),
    }


def _flat_biases(file: ModelFile) -> dict[str, Stored]:
    """The biases as vectors. Those of the convolutions are stored as columns."""
    biases = {name: stored for name, stored in file.tensors.items() if name.endswith(".bias")}
    return {name: Stored.of(stored.floats().ravel()) for name, stored in biases.items()}


_WHISPER_CPP_TENSORS = {
    "enc": "encoder",
    "dec": "decoder",
    "conv.0": "conv1",
    "conv.1": "conv2",
    "pos_emb.weight": "positional_embedding",
    "token_embd": "token_embedding",
    "enc.final_norm": "encoder.ln_post",
    "dec.final_norm": "decoder.ln",
    "norm_attn": "attn_ln",
    "norm_self": "attn_ln",
    "self_attn": "attn",
    "norm_cross": "cross_attn_ln",
    "q": "query",
    "k": "key",
    "v": "value",
    "norm_ffn": "mlp_ln",
    "ffn.fc1": "mlp.0",
    "ffn.fc2": "mlp.2",
}

WHISPER_CPP = Dialect(
    "whisper.cpp",
    {"n_audio_state": PRESENT, "tokens": PRESENT},
    encoder=Names({**_whisper_cpp_keys("audio"), "bands": "n_mels"}, _WHISPER_CPP_TENSORS),
    decoder=Names(
        {
            **_whisper_cpp_keys("text"),
            "vocabulary": "n_vocab",
            "positions": "n_text_ctx",
            "start_token": whisper_cpp.start_token,
            "end_token": whisper_cpp.end_token,
            "no_timestamps_token": whisper_cpp.no_timestamps_token,
            "multilingual": whisper_cpp.is_multilingual,
            "languages": lambda f: (
                whisper_cpp.language_slots(f) if whisper_cpp.is_multilingual(f) else None
            ),
            "suppressed": whisper_cpp.suppressed,
            "suppressed_first": whisper_cpp.suppressed_first,
        },
        _WHISPER_CPP_TENSORS,
    ),
    requires={"n_audio_ctx": FRAMES},
    derive=_flat_biases,
)


DIALECTS = (TRANSCRIBE_CPP, CHECKPOINT, WHISPER_CPP)
