"""The names of Silero VAD in our own files, in whisper.cpp's and in its makers' safetensors."""

import numpy as np

from speechenc.audio import SAMPLE_RATE
from speechenc.engines.storage import Stored
from speechenc.models.dialect import Dialect, Names, leading_size
from speechenc.models.silero.network import CONTEXT, FFT_SIZE, HOP, WINDOW
from speechenc.store.model_file import ARCHITECTURE, ModelFile
from speechenc.store.silero_files import BIN_KIND, MAKERS_BASIS

SPEECHENC = Dialect(
    "speechenc",
    {ARCHITECTURE: "speechenc_silero"},
    Names({"channels": "stt.silero.conv.channels"}),
    requires={"stt.frontend.sample_rate": SAMPLE_RATE},
)


def _check_basis(file: ModelFile) -> dict[str, Stored]:
    """Nothing. The front end is an FFT, so a file's own basis must be that of the plain DFT."""
    waves = np.fft.rfft(np.diag(WINDOW), axis=0)
    expected = np.concatenate([waves.real, waves.imag]).ravel()
    for name in file.tensors.keys() & {MAKERS_BASIS, "_model.stft.forward_basis_buffer"}:
        found = file.tensors[name].floats().ravel()
        if found.shape != expected.shape or not np.allclose(found, expected, atol=1e-2):
            raise file.error(f"its {name} is not a Hann-windowed DFT of {FFT_SIZE} samples")
    return {}


def _names(convolutions: list[str], lstm: str, head: str, prefix: str = "") -> Names:
    return Names(
        {
            "channels": lambda file: [
                leading_size(file, f"{prefix}{name}.bias") or 1 for name in convolutions
            ],
        },
        {
            **{f"enc.conv.{number}": name for number, name in enumerate(convolutions)},
            **{
                f"enc.lstm.0.{side}.{kind}": f"{lstm}.{kind}_{side}"
                for side in ("ih", "hh")
                for kind in ("weight", "bias")
            },
            "head": head,
        },
        (prefix,),
    )


WHISPER_CPP = Dialect(
    "whisper.cpp",
    {BIN_KIND: "silero-16k"},
    _names(
        [f"encoder.{n}.reparam_conv" for n in range(4)],
        "decoder.rnn",
        "decoder.decoder.2",
        "_model.",
    ),
    requires={"n_window": HOP, "n_context": CONTEXT},
    derive=_check_basis,
)

MAKERS = Dialect(
    "safetensors",
    {"model_type": "silero"},
    _names([f"conv{n + 1}" for n in range(4)], "lstm_cell", "final_conv"),
    derive=_check_basis,
)

DIALECTS = (SPEECHENC, WHISPER_CPP, MAKERS)
