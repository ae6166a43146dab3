"""The values that options can take. The command line reads these without loading NumPy or ggml."""

from typing import Literal, get_args

DEFAULT_MODEL = "wav2vec2-base-960h"
DEFAULT_TRANSCRIBER = "whisper-base:q8_0"
MAX_LINE_WIDTH, MAX_LINE_COUNT = 42, 2
"""Of subtitles."""

WeightType = Literal["f32", "f16", "bf16", "q8_0", "q4_0", "q4_k"]
Pool = Literal["mean", "max", "meanstd"]
Attention = Literal["windowed", "full"]
OutputType = Literal["f32", "f16"]
EmbeddingFormat = Literal["npy", "npz", "safetensors", "json", "jsonl", "parquet", "ark"]
TextFormat = Literal["txt", "json", "jsonl", "srt", "vtt", "tsv", "ctm", "parquet"]
CtcFormat = Literal[TextFormat, "npy", "npz"]

WEIGHT_TYPES: tuple[str, ...] = get_args(WeightType)
