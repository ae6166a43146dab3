"""Inkling's audio tower: a frame is the sum of one embedding for the level of each mel band.

Bai et al., "dMel: Speech Tokenization made Simple", 2024.
"""

from dataclasses import dataclass

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.spectral import MelBank, band_energies, framed, hann
from speechenc.audio.windows import Windowing
from speechenc.engines import ops
from speechenc.engines.tensor import Tensor
from speechenc.engines.weights import Table
from speechenc.models.family import Encoder, Grid, States
from speechenc.models.inkling.vision import EPSILON, ImageTower
from speechenc.models.parameters import Parameters, Role
from speechenc.results import Layer

BANK = MelBank(bands=80, fft_size=1600)
HOP = 800
LOWEST, HIGHEST, LEVELS = -7.0, 2.0, 16

_CENTRES = np.linspace(LOWEST, HIGHEST, LEVELS)
_EDGES = ((_CENTRES[:-1] + _CENTRES[1:]) / 2).astype(np.float32)


@dataclass(frozen=True)
class Config:
    width: int
    image_widths: tuple[int, ...] = (128, 320, 4800)
    image_scale: float = 1.0
    longest_scaled_edge: int = 2048


class Inkling(Encoder):
    depth = 0
    shortest = 1
    # A frame sees its own hop and the one before, so that much context makes windows exact.
    windowing = Windowing(alignment=HOP, context=HOP / SAMPLE_RATE)

    def __init__(self, config: Config, parameters: Parameters) -> None:
        tower, shape = parameters / "a.dmel", (BANK.bands * LEVELS, config.width)
        self.embeddings = Table(tower.stored("embedding.weight", shape, Role.MATRIX))
        self.final_norm = tower.norm("final_norm", config.width, EPSILON, bias=False)
        self.images = ImageTower(
            (*config.image_widths, config.width),
            config.image_scale,
            config.longest_scaled_edge,
            parameters / "v.hmlp",
        )

    def grid(self, layer: Layer) -> Grid:
        return Grid(HOP)

    def features(self, samples: Floats) -> Floats:
        size = BANK.fft_size
        frames = framed(np.pad(samples, (size - HOP, -len(samples) % HOP)), size, HOP)
        energies = band_energies(frames, hann(size), BANK.filters, magnitude=True)
        levels: Floats = np.log10(np.maximum(energies, 1e-10))
        return levels

    def forward(self, x: Tensor) -> States:
        x = ops.embed_levels(x, _EDGES, self.embeddings)
        yield 0, x
        x = ops.rms_norm(x, self.final_norm)
        yield "encoder", x
        yield "output", x
