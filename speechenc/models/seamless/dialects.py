"""The GGUF dialects that we write for SeamlessM4T and w2v-BERT 2.0, which no other tool has."""

from speechenc.audio import SAMPLE_RATE
from speechenc.models import character_head
from speechenc.models.dialect import Dialect, Names, keys_under
from speechenc.models.seamless.network import BANDS
from speechenc.models.transcribe_cpp import SIZES, front_end
from speechenc.store.model_file import ARCHITECTURE

_ENCODER_KEYS = {
    **{field: f"encoder.{key}" for field, key in SIZES.items()},
    "epsilon": "encoder.layer_norm_eps",
    "kernel": "encoder.conv_kernel",
    "causal": "encoder.conv_causal",
    "positions": "encoder.position_type",
    "left_reach": "encoder.left_max_position",
    "right_reach": "encoder.right_max_position",
    "expansion": "adaptor.expansion",
    "adaptor_layers": "adaptor.n_layers",
    "adaptor_kernel": "adaptor.kernel_size",
    "adaptor_stride": "adaptor.stride",
    "adaptor_width": "adaptor.projection_dim",
}
_DECODER_KEYS = {
    **{field: f"decoder.{key}" for field, key in SIZES.items()},
    "vocabulary": "decoder.vocab_size",
    "positions": "decoder.max_position_embeddings",
    "first_position": "decoder.first_position",
    "scale_embedding": "decoder.scale_embedding",
    "start_token": "decoder_start_token_id",
    "end_token": "eos_token_id",
    "language_tokens": "language_token_ids",
}
_FRONT_END = front_end(type="kaldi_fbank", sample_rate=SAMPLE_RATE, num_mels=BANDS)

SEAMLESS = Dialect(
    "speechenc",
    {ARCHITECTURE: "speechenc_seamless"},
    Names(keys_under("stt.seamless.", **_ENCODER_KEYS)),
    decoder=Names(
        keys_under("stt.seamless.", **_DECODER_KEYS) | {"languages": "general.languages"}
    ),
    requires=_FRONT_END,
)
W2V_BERT = Dialect(
    "speechenc",
    {ARCHITECTURE: "speechenc_w2v_bert"},
    Names(keys_under("stt.w2v_bert.", **_ENCODER_KEYS) | character_head.GGUF_KEYS),
    requires=_FRONT_END,
)
