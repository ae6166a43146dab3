"""Flash attention, in the one variant that CUDA, Metal and Vulkan all have."""

from contextlib import closing
from functools import cache

from speechenc.engines.devices import Device
from speechenc.engines.graph import Arena
from speechenc.engines.native import Node, ggml
from speechenc.engines.stock.shaping import Shaping

_HEAD_SIZES = (64, 128)


@cache
def flash_size(device: Device, head_size: int) -> int | None:
    """What to pad a head to, or `None` if the device has no flash attention."""
    if not device.is_gpu:
        return None
    size = next(each for each in _HEAD_SIZES if each >= head_size)
    with closing(Arena()) as arena:
        queries = arena.leaf(ggml.GGML_TYPE_F32, (256, size))
        keys, mask = (arena.leaf(ggml.GGML_TYPE_F16, (256, width)) for width in (size, 256))
        node = _attention(arena, queries, keys, keys, mask, 1.0)
        return size if ggml.ggml_backend_dev_supports_op(device.handle, node) else None


def _attention(arena: Arena, *arguments: object) -> Node:
    node = arena.make(ggml.ggml_flash_attn_ext, *arguments, 0.0, 0.0)
    ggml.ggml_flash_attn_ext_set_prec(node, ggml.GGML_PREC_F32)
    return node


def flash_attention(
    shaping: Shaping, queries: Node, keys: Node, values: Node, mask: Node | None, scale: float
) -> Node:
    """Attention of `[count, heads, length, size]` as rows. Keys and values are padded float16."""
    (size, length, heads, count), padded = queries[0].ne, keys[0].ne[0]
    mixed = _attention(shaping.graph, shaping.widened(queries, padded), keys, values, mask, scale)
    if padded > size:
        mixed = shaping.make(ggml.ggml_reshape_2d, mixed, padded, heads * length * count)
        mixed = shaping.columns(mixed, 0, size)
    return shaping.make(ggml.ggml_reshape_2d, mixed, heads * size, length * count)
