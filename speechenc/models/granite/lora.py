"""The low-rank adapter that Granite Speech 3 turns on whenever its language model hears audio."""

import math
import re

from speechenc.engines.storage import F32, Stored
from speechenc.models.layers import language_model_lora as lora
from speechenc.store.checkpoint import ADAPTER_FILE, read_json, read_safetensors
from speechenc.store.model_file import ModelFile, setting

_UNSUPPORTED = ("use_dora", "alpha_pattern", "fan_in_fan_out")


def _unwrapped(name: str) -> str:
    """Each version of transformers and PEFT has its `model` wrappers in other places."""
    return ".".join(part for part in name.split(".") if part not in ("base_model", "model"))


def merge_adapter(checkpoint: ModelFile) -> dict[str, Stored]:
    """The weights that the adapter changes. Without it, the decoder would be the text-only one."""
    path = checkpoint.path / ADAPTER_FILE
    if not path.exists():
        if setting(checkpoint, "has_lora_adapter"):
            raise checkpoint.error(f"its decoder needs {ADAPTER_FILE}; download that as well")
        return {}
    settings = read_json(checkpoint.path / "adapter_config.json")
    alpha = settings.get("lora_alpha")
    if not isinstance(alpha, int | float) or any(map(settings.get, _UNSUPPORTED)):
        raise checkpoint.error("adapter_config.json is missing, or is not that of a plain LoRA")
    adapter, merged = read_safetensors(path), {}
    names = {_unwrapped(name): name for name in checkpoint.tensors}
    for stem in sorted({re.sub(r"\.lora_[AB]\.weight$", "", name) for name in adapter}):
        name = names.get(_unwrapped(f"{stem}.weight"), "")
        down, up = (adapter.get(f"{stem}.lora_{half}.weight") for half in "AB")
        base = checkpoint.tensors.get(name)
        if not (down and up and base and lora.fits(base, down, up)):
            raise checkpoint.error(f"the adapter's {stem} fits no weight of the model")
        rank = down.shape[0]
        scale = alpha / (math.sqrt(rank) if settings.get("use_rslora") else rank)
        merged[name] = lora.merged(base, down, up, scale, F32)
    return merged
