"""Every published model's graphs, as a GPU gets them, against what CUDA, Metal and Vulkan run.

Nothing is computed, and no weight takes up memory. The rules are from ggml 0.15.3's source.
"""

from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from speechenc.bench.workload import decode_fixed
from speechenc.engines import ops, stock
from speechenc.engines.buffers import Buffers
from speechenc.engines.devices import find_device
from speechenc.engines.graph import Graph, kind_of
from speechenc.engines.native import ggml
from speechenc.engines.scheduler import computing_nodes
from speechenc.engines.stock import StockLowering, resident
from speechenc.engines.stock.abilities import Abilities
from speechenc.engines.storage import F16, F32, Stored, storage_type
from speechenc.engines.tensor import Input, Tensor
from speechenc.models.layers.joint import Transducer
from speechenc.models.parameters import Parameters
from speechenc.models.registry import CATALOGUE
from tests.test_operations import check, clips_of, noise

ON_ALL_THREE = {
    *("add", "sub", "mul", "scale", "repeat", "concat", "cont", "cpy", "pad"),
    *("gelu_erf", "relu", "sigmoid", "silu", "step", "tanh", "norm", "rms_norm", "soft_max"),
    *("mul_mat", "get_rows", "set_rows", "rope", "flash_attn_ext"),
}
"""Among those that are not: kernels, `pool_1d`, `pad_reflect_1d`, `conv_2d_dw` and `ssm_conv`."""
CUDA_GRID = 65535


def faults(node, backend="metal"):
    kind, result = kind_of(node), node[0]
    sources = [source[0] for source in result.src if source]
    types = [source.type for source in sources]
    is_contiguous = [ggml.ggml_is_contiguous(source) for source in result.src if source]
    rules = {"is not on every backend": kind in ON_ALL_THREE}
    match kind:
        case "flash_attn_ext":
            queries, keys, values, *mask = sources
            rules |= {
                "head size": queries.ne[0] == keys.ne[0] == values.ne[0] in (40, 64, 128),
                "types": types[:3] == [F32.code, F16.code, F16.code],
                "mask": not mask
                or (mask[0].ne[2], types[3], is_contiguous[3]) == (1, F16.code, True),
            }
        case "conv_2d_dw":
            rules = {"is not on Metal": backend != "metal", "types": types == [F32.code] * 2}
        case "mul_mat":
            rules["types"] = types[1] == F32.code
            rules["Vulkan broadcasts only over heads"] = sources[0].ne[3] == sources[1].ne[3]
            is_cublas = backend == "cuda" and result.ne[1] > 16 and result.ne[2:] == [1, 1]
            rules["sums in 16 bits"] = is_cublas or result.op_params[0] == ggml.GGML_PREC_F32
            rules["misses the tensor cores"] = not (is_cublas and result.op_params[0])
        case "add":
            rules["types"] = types == [F32.code] * 2
            rules["strided rows"] = all(source.nb[0] == 4 for source in sources)
        case "get_rows":
            rules["K-quant"] = not ggml.ggml_type_name(types[0]).lower().endswith(b"_k")
        case "set_rows":
            rules["types"] = types[0] == F32.code and result.type in (F32.code, F16.code)
        case "pad":
            rules["on the left"] = not any(result.op_params[0:8:2])
            rules["too many rows"] = max(result.ne[1], result.ne[2] * result.ne[3]) <= CUDA_GRID
        case "cont" | "cpy":
            rules["types"] = types[0] == F32.code
        case _:
            rules["strided source"] = all(is_contiguous)
            rules["types"] = types[0] == F32.code
            rules["too many batches"] = max(result.ne[2:]) <= CUDA_GRID or kind not in (
                "norm",
                "rms_norm",
                "soft_max",
            )
    return [f"{kind} {list(result.ne)}: {rule}" for rule, holds in rules.items() if not holds]


class Weightless(Buffers):
    """A GPU's buffers, all of which are one and the same few bytes."""

    def __init__(self, backend):
        super().__init__(replace(find_device("cpu"), backend=backend, kind="gpu"))
        self._only = self._new(64)

    def place(self, node):
        return self._only

    place_permanently = place

    def free(self, buffer):
        pass


class Walker:
    """Stands in for an engine, and notes what is wrong with each graph instead of running it."""

    def __init__(self, kind, backend):
        self.lowering, self.kinds, self.faults = StockLowering(Weightless(backend)), set(), set()
        self._backend = backend
        self.lowering._is_exact = kind == "f32"

    def exclusively(self, job):
        return job()

    def allocate(self, cache, former=None):
        self.lowering.allocate(cache)

    def release(self, cache):
        self.lowering.release(cache)

    def run(self, name, forward, clips, indices=()):
        tensors = forward(Tensor(Input(), (), tuple(map(len, clips)), clips[0].shape[1]))
        with closing(Graph()) as graph:
            outputs = self.lowering.lower(graph, tensors)
            for node in computing_nodes(graph.expand(outputs, 2 * graph.capacity)):
                self.kinds.add(kind_of(node))
                self.faults.update(faults(node, self._backend))
        return [
            [np.zeros((x.segments[n], x.width), np.float32) for x in tensors if x.has_values]
            for n in range(len(clips))
        ]


def distinct_sizes():
    shapes = {
        (family.name, repr(each.config), repr(each.decoder)): name
        for name, (family, each) in CATALOGUE.items()
    }
    return list(shapes.values())


@pytest.mark.parametrize(("kind", "backend"), [("f32", "metal"), ("q4_k", "cuda")])
@pytest.mark.parametrize("name", distinct_sizes())
def test_no_graph_holds_what_a_gpu_refuses(name, kind, backend, monkeypatch):
    def only_shape(matrix):
        shape = (matrix.outputs, matrix.taps * matrix.inputs)
        stored_as = storage_type(kind) if storage_type(kind).holds(shape) else F16
        return Stored(stored_as, shape, np.zeros(0, np.uint8))

    monkeypatch.setattr(resident, "_flattened", only_shape)
    monkeypatch.setattr(resident, "upload", lambda *_: None)
    (family, published), walker = CATALOGUE[name], Walker(kind, backend)
    encoder = family.encoder(published.config, Parameters(family.dialects[0].encoder, None))
    clips = [encoder.features(np.zeros(seconds * 16000, np.float32)) for seconds in (30, 3)]

    def layers(x):
        states = dict(encoder.forward(x))
        return [states.pop("output"), *(states[each] for each in states if isinstance(each, str))]

    frames = [outputs[0] for outputs in walker.run("encoder", layers, clips)]
    assert bool(family.decoder) == bool(published.decoder)
    if family.decoder:
        parameters = Parameters(family.dialects[0].decoder, None)
        network = family.decoder.network(published.decoder, parameters)
        decode_fixed(walker, network, frames, 1)
        if isinstance(network, Transducer):
            assert "tanh" in walker.kinds
        else:
            assert "set_rows" in walker.kinds
            assert ("flash_attn_ext" in walker.kinds) == (kind != "f32")
    assert "mul_mat" in walker.kinds
    assert not walker.faults


@pytest.mark.parametrize("has_depthwise", [False, True])
@pytest.mark.parametrize("taps", [1, 2, 9, 31])
@pytest.mark.parametrize("lengths", [(1,), (40,), (1, 1, 1), (33, 2, 7)])
def test_both_forms_of_depthwise_convolution(monkeypatch, has_depthwise, taps, lengths):
    monkeypatch.setattr(stock, "abilities_of", lambda _: Abilities(False, has_depthwise))
    weights, padding = noise(taps, 6), (taps // 2, (taps - 1) // 2)

    def reference(x):
        padded = np.pad(x, (padding, (0, 0)))
        return sum(padded[tap : tap + len(x)] * weights[tap] for tap in range(taps))

    forward = partial(ops.convolve_depthwise, weights=weights, padding=padding)
    check("stock", forward, reference, clips_of(6, lengths))


def test_the_rules_catch_what_is_known_to_fail():
    with closing(Graph()) as graph:

        def leaf(*shape, kind="f32"):
            return graph.leaf(storage_type(kind).code, shape)

        def flash(size, mask_heads):
            keys, mask = leaf(4, 9, size, kind="f16"), leaf(mask_heads, 9, 9, kind="f16")
            return graph.make(ggml.ggml_flash_attn_ext, leaf(4, 9, size), keys, keys, mask, 1, 0, 0)

        rows = graph.leaf(ggml.GGML_TYPE_I32, (2,))
        cases = {
            "head size": flash(36, 1),
            "mask": flash(64, 4),
            "K-quant": graph.make(ggml.ggml_get_rows, leaf(9, 256, kind="q4_k"), rows),
            "on the left": graph.make(ggml.ggml_pad_ext, leaf(9, 9), 1, 0, 0, 0, 0, 0, 0, 0),
            "too many rows": graph.make(ggml.ggml_pad, leaf(70000, 9), 0, 1, 0, 0),
            "is not on every backend": graph.make(ggml.ggml_pad_reflect_1d, leaf(9, 9), 1, 1),
            "strided source": graph.make(
                ggml.ggml_tanh, graph.make(ggml.ggml_view_2d, leaf(9, 9), 4, 9, 36, 0)
            ),
        }
        assert not faults(flash(64, 1))
        for rule, node in cases.items():
            assert [fault.rpartition(": ")[2] for fault in faults(node)] == [rule]
