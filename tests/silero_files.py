"""Files of Silero VAD: in whisper.cpp's format, and with weights whose answers are known."""

import struct

import numpy as np
from safetensors.numpy import save_file

_NAMES = {
    **{f"conv{n + 1}.": f"encoder.{n}.reparam_conv." for n in range(4)},
    "lstm_cell.": "decoder.rnn.",
    "final_conv.": "decoder.decoder.2.",
    "stft_conv.weight": "stft.forward_basis_buffer",
}


def fourier_basis():
    """`[258, 1, 256]`: the Hann-windowed cosines, and then the negated sines."""
    angles = 2 * np.pi * np.outer(np.arange(129), np.arange(256)) / 256
    window = np.sin(np.pi * np.arange(256) / 256) ** 2
    return (np.vstack([np.cos(angles), -np.sin(angles)]) * window)[:, None].astype(np.float32)


def write_silero_bin(tensors, path, window=512):
    """From tensors under the makers' names. Convolutions become float16."""
    sizes = [tensors[f"conv{n + 1}.weight"].shape for n in range(4)]
    width = tensors["lstm_cell.weight_hh"].shape[1]
    header = [6, 2, 0, window, 64, 4, *(n for o, i, k in sizes for n in (i, o, k))]
    header += [sizes[-1][0], width, width, 1]
    data = b"lmgg" + struct.pack(f"<i10s{len(header)}i", 10, b"silero-16k", *header)
    for start, renamed in _NAMES.items():
        for name in (name for name in tensors if name.startswith(start)):
            is_half = tensors[name].ndim == 3
            values = tensors[name] if name.startswith("stft") else tensors[name].squeeze()
            label = f"_model.{name.replace(start, renamed)}".encode()
            fields = (values.ndim, len(label), is_half, *values.shape[::-1])
            data += struct.pack(f"<{len(fields)}i", *fields) + label
            data += values.astype("<f2" if is_half else "<f4").tobytes()
    path.write_bytes(data)
    return path


def write_loudness_detector(path):
    """Weights by which a frame is speech if its last 192 samples are loud. It has no memory."""
    tensors = {"stft_conv.weight": fourier_basis()}
    for number, (inputs, tap) in enumerate([(129, 1), (1, 2), (1, 2), (1, 1)], 1):
        tensors[f"conv{number}.weight"] = np.zeros((1, inputs, 3))
        tensors[f"conv{number}.weight"][..., tap] = 1  # These taps lead to the last spectrum.
        tensors[f"conv{number}.bias"] = np.zeros(1)
    tensors |= {
        "lstm_cell.weight_ih": np.array([[0], [0], [0.05], [0]]),
        "lstm_cell.weight_hh": np.zeros((4, 1)),
        "lstm_cell.bias_ih": np.array([20, -20, 0, 20]),
        "lstm_cell.bias_hh": np.zeros(4),
        "final_conv.weight": np.full((1, 1, 1), 40),
        "final_conv.bias": np.array([-15]),
    }
    save_file({name: values.astype(np.float32) for name, values in tensors.items()}, path)
    return path
