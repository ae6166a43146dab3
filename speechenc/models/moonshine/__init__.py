"""Moonshine's published sizes, and what transcribe.cpp wants in a file beside the weights."""

from speechenc.models.family import Decoder, Extras, Family, Published
from speechenc.models.moonshine.dialects import DIALECTS
from speechenc.models.moonshine.network import Config, DecoderConfig, Moonshine, text_decoder
from speechenc.models.moonshine.transcriber import MoonshineTranscriber
from speechenc.store.model_file import ModelFile
from speechenc.store.vocabulary import read_vocabulary


def _extras(source: ModelFile, config: Config, decoder: DecoderConfig) -> Extras:
    return Extras(
        {
            "stt.variant": "moonshine-tiny" if config.width <= 288 else "moonshine-base",
            **{
                f"stt.capability.{name}": False
                for name in ("lang_detect", "translate", "timestamps")
            },
            "stt.frontend.type": "raw",
            "stt.frontend.num_mels": 1,
            "stt.moonshine.encoder.n_kv_heads": config.heads,
            "stt.moonshine.decoder.n_kv_heads": decoder.heads,
            "stt.moonshine.pad_head_dim_to_multiple_of": 8,
            "stt.moonshine.conv_stem.channels": [config.width, 2 * config.width, config.width],
            "stt.moonshine.conv_stem.groupnorm_eps": 1e-5,
            "stt.moonshine.bos_token_id": decoder.start_token,
            "stt.moonshine.pad_token_id": decoder.end_token,
            "tokenizer.ggml.model": "bpe",
            "tokenizer.ggml.pre": "default",
            "tokenizer.ggml.byte_fallback": True,
            "tokenizer.ggml.add_bos_token": True,
            "tokenizer.ggml.unknown_token_id": 0,
            "tokenizer.ggml.bos_token_id": decoder.start_token,
            "tokenizer.ggml.eos_token_id": decoder.end_token,
            "tokenizer.ggml.padding_token_id": decoder.end_token,
            **read_vocabulary(source.path, decoder.vocabulary),
        }
    )


FAMILY = Family(
    "moonshine",
    Config,
    Moonshine,
    dialects=DIALECTS,
    catalogue={
        name: Published(
            f"UsefulSensors/{name}", config, DecoderConfig(**vars(config), vocabulary=32768)
        )
        for name, config in {
            "moonshine-tiny": Config(6, 288, 8, 1152),
            "moonshine-base": Config(8, 416, 8, 1664, 0.62),
        }.items()
    },
    decoder=Decoder(DecoderConfig, text_decoder, MoonshineTranscriber),
    extras=_extras,
    kernel_type="f32",
)
