"""Parakeet's relatives whose files look like its own, and would give fluent but wrong text."""

from speechenc.store.model_file import ModelFile, setting

_STREAMING_TYPES = ("nemotron_asr_streaming", "nemotron_asr_streaming_encoder", "nemotron3_5_asr")


def _encoder_setting(file: ModelFile, name: str) -> object:
    return setting(file, f"stt.parakeet.encoder.{name}|parakeet.encoder.{name}")


def refusal(file: ModelFile) -> str | None:
    """Why a file cannot be run, if it is of such a variant."""
    reaches = (_encoder_setting(file, f"att_context_{side}") for side in ("left", "right"))
    is_limited = any(reach not in (None, -1) for reach in reaches)
    if (
        setting(file, "model_type") in _STREAMING_TYPES
        or (is_limited and _encoder_setting(file, "att_context_style") not in (None, "regular"))
        or _encoder_setting(file, "conv_context_right") == 0
        or any(_encoder_setting(file, flag) for flag in ("conv_causal", "causal_downsampling"))
    ):
        kind = "a streaming variant of Parakeet"
    elif is_limited:
        kind = "a variant of Parakeet with local attention"
    elif setting(file, "stt.parakeet.prompt.num_prompts|parakeet.prompt.num_prompts"):
        kind = "a variant of Parakeet that takes a language prompt"
    else:
        return None
    name = setting(file, "stt.variant|general.name|model_type") or "this model"
    return f"{name!s:.60} is {kind}, which is not supported; use parakeet-tdt-0.6b-v3"
