"""Silero VAD in PyTorch's own modules, a frame at a time. transformers does not have it."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from reference.base import Reference

MODEL_TYPES = ("silero",)


class Network(torch.nn.Module):
    """Its tensors have the names of the makers' safetensors."""

    def __init__(self, channels):
        super().__init__()
        sizes = zip((129, *channels), channels, (1, 2, 2, 1), strict=False)
        for number, (inputs, outputs, stride) in enumerate(sizes, 1):
            self.add_module(f"conv{number}", torch.nn.Conv1d(inputs, outputs, 3, stride, 1))
        self.lstm_cell = torch.nn.LSTMCell(outputs, outputs)
        self.final_conv = torch.nn.Conv1d(outputs, 1, 1)

    def forward(self, x):
        """From `[frames, bins, 4]`: the LSTM's inputs and outputs, and the probabilities."""
        for convolution in (self.conv1, self.conv2, self.conv3, self.conv4):
            x = convolution(x).relu()
        state, outputs = None, []
        for frame in x[..., 0]:
            state = self.lstm_cell(frame, state)
            outputs.append(state[0])
        outputs = torch.stack(outputs)
        return x[..., 0], outputs, self.final_conv(outputs.relu()[..., None])[..., 0].sigmoid()


class Model(Reference):
    stored_samples = 40_000

    def __init__(self, folder):
        super().__init__()
        tensors = load_file(Path(folder, "model.safetensors"))
        channels = [len(tensors[f"conv{number}.bias"]) for number in range(1, 5)]
        self.network = Network(channels)
        self.network.load_state_dict(tensors)

    def features(self, samples):
        pad = torch.nn.functional.pad
        frames = pad(torch.as_tensor(samples), (64, -len(samples) % 512)).unfold(0, 576, 512)
        frames, window = pad(frames, (0, 64), "reflect"), torch.hann_window(256)
        return torch.stft(frames, 256, 128, window=window, center=False, return_complex=True).abs()

    def forward(self, features):
        return self.network(features)[-1]

    @torch.inference_mode()
    def layers(self, samples):
        first, second, output = (each.numpy() for each in self.network(self.features(samples)))
        return {"0": first, "1": second, "encoder": second, "output": output}


def _save(folder):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps({"model_type": "silero"}) + "\n")
    save_file(Network((24, 16, 20, 36)).state_dict(), folder / "model.safetensors")


SMALL = {"silero": _save}
