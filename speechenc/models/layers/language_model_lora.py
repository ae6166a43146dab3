"""Low-rank adapters, merged into a language model's weights as those are read.

Hu et al., "LoRA: Low-Rank Adaptation of Large Language Models", 2021.
"""

from speechenc.engines.storage import F16, F32, Q8_0, Derived, StorageType, Stored
from speechenc.store.model_file import ARCHITECTURE, ModelFile, setting


def fits(base: Stored | None, down: Stored | None, up: Stored | None) -> bool:
    if not (base and down and up and len(base.shape) == 2):
        return False
    (outputs, inputs), rank = base.shape, down.shape[0]
    return (up.shape, down.shape) == ((outputs, rank), (rank, inputs))


def merged(base: Stored, down: Stored, up: Stored, scale: float, kind: StorageType) -> Stored:
    """`base + scale * up @ down`."""

    def part(start: int, stop: int) -> Stored:
        values = scale * up.part(start, stop).floats() @ down.floats()
        values += base.part(start, stop).floats()
        base.release()
        up.release()
        return Stored.of(values)

    return Derived(kind, base.shape, part)


def _adapted_names(adapter: ModelFile) -> set[str]:
    return {name.removesuffix(".lora_a").removesuffix(".lora_b") for name in adapter.tensors}


def is_adapter_of(model: ModelFile, adapter: ModelFile) -> bool:
    """Whether a file is llama.cpp's LoRA for a model of this shape."""
    halves, names = adapter.tensors.get, _adapted_names(adapter)
    return (
        setting(adapter, "adapter.type") == "lora"
        and setting(adapter, ARCHITECTURE) == setting(model, ARCHITECTURE)
        and isinstance(setting(adapter, "adapter.lora.alpha"), float | None)
        and bool(names)
        and all(each.is_readable for each in adapter.tensors.values())
        and all(fits(model.tensors.get(n), *(halves(f"{n}.lora_{x}") for x in "ab")) for n in names)
    )


def adapted_tensors(model: ModelFile, adapter: ModelFile) -> dict[str, Stored]:
    """The weights that llama.cpp's LoRA changes."""
    alpha, tensors = setting(adapter, "adapter.lora.alpha"), {}
    for name in _adapted_names(adapter):
        base, (down, up) = model.tensors[name], (adapter.tensors[f"{name}.lora_{x}"] for x in "ab")
        # Rounding to four bits again would swamp the change.
        kind = Q8_0 if base.type.is_quantised else F32 if base.type == F32 else F16
        tensors[name] = merged(base, down, up, alpha / down.shape[0] if alpha else 1.0, kind)
    return tensors
