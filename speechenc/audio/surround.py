"""Telling surround sound from a set of microphones, and its weights in a mix."""

import numpy as np

from speechenc.arrays import Floats

UNNAMED = "NONE"
"""FFmpeg's name for a channel of which a file says nothing."""

_WEIGHTS = {"FC": 1, "FL": 0.35, "FR": 0.35, "FLC": 0.35, "FRC": 0.35, "LFE": 0, "LFE2": 0}
_OTHER_WEIGHT = 0.25
"""Beside the centre, which has the dialogue, all are 6 dB lower than in FFmpeg's downmix."""
_USUAL_LAYOUTS = {
    6: ("FL", "FR", "FC", "LFE", "BL", "BR"),
    7: ("FL", "FR", "FC", "LFE", "BC", "SL", "SR"),
    8: ("FL", "FR", "FC", "LFE", "BL", "BR", "SL", "SR"),
}
_SPEECH_HERTZ = 300, 3400
_NOISE_FLOOR = 1e-9
"""The power of white noise just above that of 16-bit dither."""


class Surround:
    """Follows one layout through a recording.

    Programs label any six channels 5.1, or leave 5.1 unlabelled, so the LFE channel is listened to:
    a real one has nothing in the speech band, and a microphone hears what the others do.
    """

    def __init__(self, layout: tuple[str, ...]) -> None:
        self.layout = layout
        self._is_labelled = self._is_surround = len(layout) > 2 and "FL" in layout
        is_unnamed = set(layout) == {UNNAMED}
        names = _USUAL_LAYOUTS.get(len(layout), ()) if is_unnamed else layout
        self._lfe = names.index("LFE") if "LFE" in names and len(names) > 2 else None
        self._weights = np.array([_WEIGHTS.get(name, _OTHER_WEIGHT) for name in names], np.float32)

    def weights(self, channels: Floats, rate: int) -> Floats | None:
        """Those for the next `[channels, samples]`, or `None` if they are not surround."""
        if self._lfe is not None:
            self._listen(channels, rate, self._lfe)
        return self._weights if self._is_surround else None

    def _listen(self, channels: Floats, rate: int, lfe: int) -> None:
        """Judge by these samples. Where they prove nothing, the last verdict stands."""
        window = np.hanning(channels.shape[1]).astype(np.float32)
        low, high = (hertz * len(window) // rate for hertz in _SPEECH_HERTZ)
        if not low:
            return
        centred = channels - channels.mean(1, keepdims=True)
        powers = abs(np.fft.rfft(centred * window)) ** 2 / (window @ window)
        band, is_other = powers[:, low:high], np.arange(len(channels)) != lfe
        levels = np.median(band, 1)  # Unlike the mean, it takes no tone or harmonic for a voice.
        if levels[lfe] > max(levels[is_other].max() / 10, _NOISE_FLOOR):
            self._is_surround = False
        elif self._is_labelled:
            self._is_surround |= levels[lfe] < levels[is_other].max() / 100
        else:
            # It must be the only channel that is silent, or the only one with nothing but bass.
            is_sounding = powers.mean(1) > _NOISE_FLOOR
            rivals = band[is_other & (is_sounding | ~is_sounding[lfe])].mean(1)
            limit = rivals.min() / 100 if len(rivals) else 0
            self._is_surround |= max(band[lfe].mean(), _NOISE_FLOOR) < limit
