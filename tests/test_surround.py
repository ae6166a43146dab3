"""Surround is mixed for its dialogue, and microphones are not mistaken for it."""

import av
import numpy as np
import pytest
import soundfile
import soxr

from reference.checkpoints import voice_like
from tests.recordings import downmixed, fifo_with, heard, write_encoded

VOICE = voice_like(32000)
RUMBLE = 0.3 * np.sin(2 * np.pi * 50 * np.arange(len(VOICE)) / 16000)
CODECS = {"wav": "pcm_s16le", "flac": "flac", "ac3": "ac3", "ts": "eac3", "m4a": "aac"}
CODECS |= {"opus": "libopus", "mov": "pcm_s16le"}


def noises(count, level):
    return np.random.default_rng(0).normal(0, level, (len(VOICE), count))


def film(layout):
    """Dialogue in the centre, or else in the fronts; rumble in the LFE; noise in the others."""
    names = [channel.name for channel in av.AudioLayout(layout).channels]
    channels = noises(len(names), 0.05)
    if "FC" in names:
        channels[:, names.index("FC")] = VOICE
    else:
        channels[:, :2] += VOICE[:, None] / 2
    if "LFE" in names:
        channels[:, names.index("LFE")] = RUMBLE
    return channels


def clarity(samples):
    """Decibels by which the voice, at any delay, stands above the rest."""
    size = 2 * len(VOICE)
    delay = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(VOICE, size).conj()).argmax()
    samples, voice = np.roll(samples, -(delay - size * (delay > len(VOICE))))[:28000], VOICE[:28000]
    dialogue = voice * (samples @ voice) / (voice @ voice)
    return 20 * np.log10(dialogue.std() / (samples - dialogue).std())


@pytest.mark.parametrize(
    ("layout", "suffix"),
    [
        *((each, "wav") for each in ["2.1", "3.0", "3.1", "quad", "4.0", "5.0", "6.1", "7.1"]),
        *(("5.1", each) for each in ["wav", "flac", "m4a", "opus", "mov"]),
        *(("5.1(side)", each) for each in ["ac3", "ts"]),
        *(("7.1", each) for each in ["flac", "opus"]),
    ],
)
def test_dialogue_is_at_least_as_clear_as_in_ffmpegs_downmix(tmp_path, caplog, layout, suffix):
    channels = soxr.resample(film(layout), 16000, 48000)
    path = write_encoded(tmp_path / f"a.{suffix}", CODECS[suffix], channels, 48000, layout=layout)
    gain = -0.05 if layout in ("2.1", "quad") else 1
    assert clarity(heard(path)[1]) > clarity(downmixed(path)) + gain
    assert not caplog.text


@pytest.mark.parametrize("layout", ["5.1", "6.1", "7.1"])
@pytest.mark.parametrize("rumble", [0, 1])
def test_surround_with_no_label_is_known_by_its_lfe(tmp_path, layout, rumble):
    channels = film(layout)
    channels[:, 3] *= rumble
    labelled = write_encoded(tmp_path / "a.wav", "pcm_f32le", channels, layout=layout)
    soundfile.write(path := tmp_path / "b.wav", channels, 16000, "FLOAT", format="WAV")
    for source in (path, fifo_with(tmp_path / "fifo", path.read_bytes())):
        np.testing.assert_array_equal(heard(source)[1], heard(labelled)[1])
    assert clarity(heard(path)[1]) > clarity(downmixed(labelled)) + 3


@pytest.mark.parametrize(
    ("format", "count"),
    [("WAV", 3), ("WAV", 4), ("WAV", 6), ("WAVEX", 6), ("WAVEX", 8), ("FLAC", 4), ("FLAC", 7)],
)
def test_a_microphone_array_gives_its_mean_however_it_is_labelled(tmp_path, format, count):
    channels = np.stack([np.roll(VOICE, delay) / 2 for delay in range(count)], 1)
    channels += noises(count, 0.002) + RUMBLE[:, None] / 4
    soundfile.write(path := tmp_path / "a", channels, 16000, "PCM_16", format=format)
    np.testing.assert_allclose(heard(path)[1], soundfile.read(path)[0].mean(1), atol=1e-6)


@pytest.mark.parametrize("speaker", range(6))
def test_no_speaker_with_a_channel_of_their_own_is_lost(tmp_path, speaker):
    channels = np.zeros((2 * len(VOICE), 6))
    channels[: len(VOICE), 0] = channels[len(VOICE) :, speaker] = VOICE
    soundfile.write(path := tmp_path / "a.flac", channels, 16000)
    assert heard(path)[1][len(VOICE) :] @ VOICE / (VOICE @ VOICE) > 0.1


def test_arrays_and_raw_pcm_have_no_layout(tmp_path):
    channels = film("5.1").astype("<f4")
    channels.tofile(path := tmp_path / "a.pcm")
    for source, options in [(channels, {}), (path, {"raw": "f32le", "channels": 6})]:
        samples = heard(source, sample_rate=16000, **options)[1]
        np.testing.assert_allclose(samples, channels.mean(1), atol=1e-6)


def test_a_broadcast_that_changes_its_layout(tmp_path):
    path, parts, alone = tmp_path / "a.ac3", [], []
    for layout in ("stereo", "5.1(side)", "3.1", "quad(side)"):
        write_encoded(path, "ac3", soxr.resample(film(layout), 16000, 48000), 48000, layout=layout)
        parts.append(path.read_bytes())
        alone.append(heard(path)[1])
    path.write_bytes(b"".join(parts))
    joined = np.split(heard(path)[1], len(parts))
    assert list(map(clarity, joined)) == pytest.approx(list(map(clarity, alone)), abs=0.2)
