"""The published Silero VAD."""

from speechenc.models.family import Family, Published
from speechenc.models.silero.dialects import DIALECTS
from speechenc.models.silero.network import Config, Silero

FAMILY = Family(
    "silero",
    Config,
    Silero,
    dialects=DIALECTS,
    catalogue={"silero-vad": Published("ggml-org/whisper-vad/ggml-silero-v6.2.0.bin", Config())},
    always_f32=True,  # At 16 bits, some probabilities move by 0.05.
)
