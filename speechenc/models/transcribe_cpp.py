"""What transcribe.cpp's files of every family have in common. Our own dialects follow its style."""

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.spectral import MelBank, hann

SIZES = {"layers": "n_layers", "width": "d_model", "heads": "n_heads", "hidden": "ffn_dim"}
"""The keys of a stack of transformer blocks, by config field."""

CENTRED_MEL = {
    "type": "mel",
    "window": "hann_periodic",
    "pad_mode": "reflect",
    "center": True,
    "dither": 0.0,
    "pre_emphasis": 0.0,
    "f_min": 0.0,
    "f_max": SAMPLE_RATE / 2,
}
"""The settings that describe `audio.spectral.log_mel`, whatever its sizes."""


def front_end(**settings: object) -> dict[str, object]:
    return {f"stt.frontend.{name}": value for name, value in settings.items()}


def mel_tensors(bank: MelBank, window_size: int) -> dict[str, Floats]:
    return {"frontend.mel_filterbank": bank.filters, "frontend.window": hann(window_size)}
