"""Parakeet's published sizes, and what transcribe.cpp wants in a file beside the weights."""

from dataclasses import replace

from speechenc.models.family import Decoder, Extras, Family, Published
from speechenc.models.layers.joint import Transducer, TransducerConfig
from speechenc.models.parakeet.dialects import CTC_DIALECTS, HEAD_KIND, TRANSDUCER_DIALECTS
from speechenc.models.parakeet.network import Config, FastConformer
from speechenc.models.parakeet.transcriber import ParakeetTranscriber
from speechenc.models.parakeet.variants import refusal
from speechenc.models.parakeet.vocabulary import LANGUAGES, languages, pieces, vocabulary_keys
from speechenc.store.model_file import ModelFile


def _extras(source: ModelFile, config: Config, decoder: TransducerConfig | None) -> Extras:
    head = "ctc" if not decoder else "tdt" if decoder.durations else "rnnt"
    metadata = {
        HEAD_KIND: head,
        "stt.variant": head,
        "stt.parakeet.encoder.pos_emb_max_len": 5000,
        "stt.frontend.dither": 0.0,
    }
    if decoder:
        metadata["stt.parakeet.joint.num_extra_outputs"] = len(decoder.durations)
    if decoder or config.symbols:
        tokens = pieces(source)
        known = languages(source, tokens)
        metadata |= vocabulary_keys(tokens)
        metadata |= {LANGUAGES: known, "stt.capability.lang_detect": len(known) > 1}
    return Extras(metadata)


def _from_transcribe_cpp(name: str) -> str:
    """Where its GGUF is, for a model that NVIDIA publishes only as a NeMo archive."""
    return f"handy-computer/{name}-gguf/{name}-F16.gguf"


_RECENT = Config(24, 1024, 8, 4096, bands=128)
_FIRST = {
    size: Config(layers, 1024, 8, 4096, biased=True, scaled=True)
    for size, layers in {"0.6b": 24, "1.1b": 42}.items()
}
_RNNT = TransducerConfig(1024, 1025)
_TDT = replace(_RNNT, durations=(0, 1, 2, 3, 4))
_RANDOM_PIECES = (*(f"\u2581w{number}" for number in range(1024)), "<blank>")
_ONLY_GGUF = {
    "parakeet-tdt-0.6b-v2": (_RECENT, _TDT),
    "parakeet-tdt-1.1b": (replace(_FIRST["1.1b"], scaled=False), _TDT),
    "parakeet-tdt_ctc-110m": (
        Config(17, 512, 8, 2048, biased=True),
        replace(_TDT, source_width=512, layers=1),
    ),
}

FAMILY = Family(
    "parakeet",
    Config,
    FastConformer,
    dialects=TRANSDUCER_DIALECTS,
    catalogue={
        "parakeet-tdt-0.6b-v3": Published(
            "nvidia/parakeet-tdt-0.6b-v3", _RECENT, replace(_TDT, vocabulary=8193)
        ),
        **{name: Published(_from_transcribe_cpp(name), *each) for name, each in _ONLY_GGUF.items()},
        **{
            f"parakeet-rnnt-{size}": Published(f"nvidia/parakeet-rnnt-{size}", config, _RNNT)
            for size, config in _FIRST.items()
        },
    },
    decoder=Decoder(TransducerConfig, Transducer, ParakeetTranscriber, takes_4_bits=False),
    extras=_extras,
    refusal=refusal,
)

CTC_FAMILY = Family(
    "parakeet-ctc",
    Config,
    FastConformer,
    dialects=CTC_DIALECTS,
    catalogue={
        f"parakeet-ctc-{size}": Published(
            f"nvidia/parakeet-ctc-{size}", replace(config, symbols=_RANDOM_PIECES)
        )
        for size, config in _FIRST.items()
    },
    extras=_extras,
)
