"""The names of Granite's encoder and projector in each GGUF dialect."""

from speechenc.audio import SAMPLE_RATE
from speechenc.models.dialect import PRESENT, Dialect, Key, Names, keys_under, leading_size
from speechenc.models.granite import decoder
from speechenc.models.granite.checkpoints import CHECKPOINT, FRONT_END, SPELT_OUT
from speechenc.models.granite.network import BANK, FEATURES
from speechenc.models.transcribe_cpp import front_end
from speechenc.store.model_file import ARCHITECTURE, ModelFile, setting


def _last_size(tensor: str) -> Key:
    return lambda file: file.tensors[tensor].shape[-1] if tensor in file.tensors else None


def _widening(tensor: str, halves: int = 1) -> Key:
    """How many times wider a matrix makes its input; a gated one has two halves."""

    def factor(file: ModelFile) -> int | None:
        stored = file.tensors.get(tensor)
        return stored.shape[0] // stored.shape[1] // halves if stored else None

    return factor


_TRANSCRIBE_CPP_KEYS = {
    "layers": "n_layers",
    "width": "hidden",
    "heads": "n_heads",
    "head_size": "head_dim",
    "hidden_factor": "feedforward_mult",
    "kernel": "conv_kernel_size",
    "convolution_factor": "conv_expansion",
    "attention_block": "context_size",
    "longest_distance": "max_pos_emb",
    "symbols": "output_dim",
}

TRANSCRIBE_CPP = Dialect(
    "transcribe.cpp",
    {ARCHITECTURE: "granite_speech", "stt.granite.encoder.n_layers": PRESENT},
    Names(
        {
            **keys_under("stt.granite.encoder.", **_TRANSCRIBE_CPP_KEYS),
            "tapped": "stt.granite.encoder.cat_hidden_layers",
            "window": "stt.granite.window_size",
            "downsampling": "stt.granite.downsample_rate",
            "encoder_width": "stt.granite.projector.encoder_hidden_size",
            "projector_layers": "stt.granite.projector.n_layers",
            "projector_width": "stt.granite.projector.hidden",
            "projector_heads": "stt.granite.projector.n_heads",
            "projector_hidden": "stt.granite.projector.intermediate",
            "projector_epsilon": "stt.granite.projector.layer_norm_eps",
            "output_width": "stt.granite.decoder.hidden_size",
        },
        {"fc1": "up", "fc2": "down", "query_norm": "qformer.final_norm"},
    ),
    decoder.TRANSCRIBE_CPP,
    requires={
        "stt.granite.encoder.input_dim": FEATURES,
        "stt.granite.projector.cross_attn_frequency": 1,
        "stt.granite.projector.hidden_act": "gelu",
        "stt.granite.decoder.hidden_act": "silu",
        **front_end(**FRONT_END, num_mels=BANK.bands),
    },
)

_UNDERSCORED = {
    **{f"{name}.fc1": f"{name}_up" for name in ("ff1", "ff2", "ffn")},
    **{f"{name}.fc2": f"{name}_down" for name in ("ff1", "ff2", "ffn")},
    **{f"attn.{name}": f"attn_{name}" for name in ("q", "k", "v", "kv", "out", "rel_pos_emb")},
    **{f"conv.{name}": f"conv_{name}" for name in ("pointwise1", "depthwise", "bn", "pointwise2")},
}

TRANSCRIBE_CPP_NAR = Dialect(
    "transcribe.cpp NAR",
    {ARCHITECTURE: "granite_speech_nar"},
    Names(
        {
            **keys_under("stt.granite_nar.encoder.", **_TRANSCRIBE_CPP_KEYS),
            "feedback_layer": "stt.granite_nar.encoder.self_cond_layer",
            "has_projector": lambda _: False,
        },
        _UNDERSCORED,
    ),
)


def _query_blocks(mmproj: ModelFile) -> int | None:
    blocks = {name.split(".")[2] for name in mmproj.tensors if name.startswith("a.proj_blk.")}
    return len(blocks) or None


_QFORMER_ATTENTIONS = ("self_attn", "cross_attn")

LLAMA_CPP = Dialect(
    "llama.cpp",
    {ARCHITECTURE: "clip", "clip.projector_type|clip.audio.projector_type": "granite_speech"},
    Names(
        {
            "layers": "clip.audio.block_count",
            "width": "clip.audio.embedding_length",
            "heads": "clip.audio.attention.head_count",
            "hidden_factor": _widening("a.blk.0.ffn_up.weight"),
            "kernel": "clip.audio.conv_kernel_size",
            "convolution_factor": _widening("a.blk.0.conv_pw1.weight", halves=2),
            "attention_block": "clip.audio.chunk_size",
            "longest_distance": "clip.audio.max_pos_emb",
            "symbols": lambda file: leading_size(file, "a.enc_ctc_out.weight"),
            "tapped": "clip.audio.feature_layer",
            "window": "clip.audio.projector.window_size",
            "downsampling": "clip.audio.projector.downsample_rate",
            "projector_layers": _query_blocks,
            "projector_width": _last_size("a.proj_query"),
            "projector_heads": "clip.audio.projector.head_count",
            "projector_hidden": lambda file: leading_size(file, "a.proj_blk.0.ffn_up.weight"),
            "output_width": "clip.audio.projection_dim",
        },
        {
            **_UNDERSCORED,
            "enc.input_linear": "a.input_projection",
            "enc.ctc_proj": "a.enc_ctc_out",
            "enc.ctc_bypass": "a.enc_ctc_out_mid",
            "enc.blocks": "a.blk",
            "norm_ff1": "ffn_norm",
            "ff1.fc1": "ffn_up",
            "ff1.fc2": "ffn_down",
            "norm_attn": "ln1",
            "attn.rel_pos_emb.weight": "attn_rel_pos_emb",
            "conv.pointwise1": "conv_pw1",
            "conv.depthwise": "conv_dw",
            "conv.bn": "conv_norm|conv_norm_var",  # The converter used the second for a while.
            "conv.pointwise2": "conv_pw2",
            "norm_ff2": "ffn_norm_1",
            "ff2.fc1": "ffn_up_1",
            "ff2.fc2": "ffn_down_1",
            "norm_post": "ln2",
            "proj.query": "a.proj_query",
            "proj.query_norm": "a.proj_norm",
            "proj.linear": "a.proj_linear",
            "proj.qformer.blocks": "a.proj_blk",
            **{f"norm_{name}": f"{name}_norm" for name in (*_QFORMER_ATTENTIONS, "ffn")},
            **{
                f"{kind}.{name}": f"{kind}_{name}"
                for kind in _QFORMER_ATTENTIONS
                for name in ("q", "k", "v", "out")
            },
        },
    ),
    partner=decoder.LLAMA_CPP,
)


def _crispasr_keys(prefix: str) -> dict[str, Key]:
    return {
        "layers": f"{prefix}.enc.n_layers",
        "width": f"{prefix}.enc.d_model",
        "heads": f"{prefix}.enc.n_heads",
        "hidden_factor": _widening("enc.blk.0.ff1_up.weight"),
        "kernel": f"{prefix}.enc.conv_kernel",
        "convolution_factor": _widening("enc.blk.0.conv_up.weight", halves=2),
        "attention_block": f"{prefix}.enc.context_size",
        "longest_distance": f"{prefix}.enc.max_pos_emb",
        "symbols": lambda file: leading_size(file, "enc.ctc_out.weight"),
    }


def _listed_layers(file: ModelFile) -> list[int]:
    text = str(setting(file, "granite_speech.proj.cat_layers") or "")
    return [int(number) for number in text.split(",") if number]


_CRISPASR_TENSORS = {
    **_UNDERSCORED,
    "input_linear": "input",
    "ctc_proj": "ctc_out",
    "ctc_bypass": "ctc_mid",
    "blocks": "blk",
    **{f"norm_{name}": f"{name}_norm" for name in ("ff1", "attn", "conv", "ff2", "post", "ffn")},
    "attn.rel_pos_emb": "attn_rel_pos",
    "conv.pointwise1": "conv_up",
    "conv.depthwise": "conv_dw",
    "conv.pointwise2": "conv_down",
    "query_norm": "ln",
    "qformer.blocks": "blk",
    **{f"norm_{kind}": f"{kind[0]}a_norm" for kind in _QFORMER_ATTENTIONS},
    **{
        f"{kind}.{name}": f"{kind[0]}a_{word}"
        for kind in _QFORMER_ATTENTIONS
        for name, word in (SPELT_OUT | {"out": "out"}).items()
    },
}

CRISPASR = Dialect(
    "CrispASR",
    {ARCHITECTURE: "granite_speech", "granite_speech.enc.n_layers": PRESENT},
    Names(
        {
            **_crispasr_keys("granite_speech"),
            "tapped": _listed_layers,
            "window": "granite_speech.window_size",
            "downsampling": "granite_speech.downsample_rate",
            "projector_layers": "granite_speech.proj.n_layers",
            "projector_width": "granite_speech.proj.d_model",
            "projector_heads": "granite_speech.proj.n_heads",
            "projector_hidden": "granite_speech.proj.ff_dim",
            "output_width": lambda file: leading_size(file, "proj.linear.weight"),
        },
        _CRISPASR_TENSORS,
    ),
    decoder.CRISPASR,
    requires={"granite_speech.sample_rate": SAMPLE_RATE},
)

CRISPASR_NAR = Dialect(
    "CrispASR NAR",
    {ARCHITECTURE: "granite_nle"},
    Names(
        {
            **_crispasr_keys("granite_nle"),
            "feedback_layer": "granite_nle.enc.self_conditioning_layer",
            "has_projector": lambda _: False,
        },
        _CRISPASR_TENSORS,
    ),
)

DIALECTS = (TRANSCRIBE_CPP, LLAMA_CPP, CRISPASR, TRANSCRIBE_CPP_NAR, CRISPASR_NAR, CHECKPOINT)
