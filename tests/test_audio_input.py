"""From files and pipes to mono samples at 16 kHz."""

import numpy as np
import pytest
import soundfile
import soxr

from reference.checkpoints import voice_like
from speechenc import AudioError, UsageError
from speechenc.audio.blocks import Block
from speechenc.audio.decode import decode
from speechenc.options import AudioOptions
from tests.helpers import write_clip
from tests.recordings import chunk, fifo_with, heard, wav_bytes, write_encoded, write_video
from tests.systems import needs_unix

VOICE = voice_like(5 * 16000)
PCM = (VOICE * 32768).astype("<i2")
assert_equal = np.testing.assert_array_equal


def likeness(a, b):
    """The highest correlation at any delay."""
    size = len(a) + len(b)
    products = np.fft.irfft(np.fft.rfft(a, size) * np.fft.rfft(b, size).conj())
    return np.abs(products).max() / np.linalg.norm(a) / np.linalg.norm(b)


def saved(path, data):
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("make", [saved, fifo_with])
@pytest.mark.parametrize(
    "header",
    [
        {},
        {"size": 0xFFFFFFFF},
        {"size": 0x7FFFFFFF},
        {"size": 0},
        {"format_extra": b"\0\0"},
        {"before": chunk(b"JUNK", bytes(28))},
        {"between": chunk(b"LIST", b"INFO" + b"INAM\3\0\0\0\xff\xfe\0")},
    ],
    ids=str,
)
def test_wav_headers(tmp_path, caplog, make, header):
    assert b"\x1a" in PCM.tobytes()
    assert_equal(heard(make(tmp_path / "a", wav_bytes(PCM.tobytes(), **header)))[1], PCM / 32768)
    assert not caplog.text


def test_half_a_sample_at_the_end_is_dropped(tmp_path):
    path = saved(tmp_path / "a.wav", wav_bytes(PCM.tobytes() + b"\1"))
    assert_equal(heard(path)[1], PCM / 32768)


@pytest.mark.parametrize("format", ["WAV", "WAVEX", "RF64", "W64", "AIFF"])
@pytest.mark.parametrize("width", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_every_width_equals_libsndfile(tmp_path, format, width):
    width = "PCM_S8" if (format, width) == ("AIFF", "PCM_U8") else width
    soundfile.write(path := tmp_path / "a", VOICE, 16000, width, format=format)
    assert_equal(heard(path)[1], soundfile.read(path, dtype="float32")[0])


@pytest.mark.parametrize("rate", [8000, 11025, 44100, 192000])
def test_resampling_in_blocks_equals_resampling_at_once(tmp_path, rate):
    samples = np.stack([voice_like(5 * rate + 7, seed) for seed in range(3)], 1)
    soundfile.write(path := tmp_path / "a.wav", samples, rate, "FLOAT")
    expected = soxr.resample(samples.mean(1), rate, 16000)
    np.testing.assert_allclose(heard(path)[1], expected, atol=1e-6)
    np.testing.assert_allclose(heard(samples, sample_rate=rate)[1], expected, atol=1e-6)


@pytest.mark.parametrize("is_piped", [False, True])
@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp3", "mp3"),
        ("a.opus", "libopus"),
        ("a.webm", "libopus"),
        ("a.flac", "flac"),
        ("a.aac", "aac"),
    ],
)
def test_compressed_formats(tmp_path, caplog, name, codec, is_piped):
    path = write_encoded(tmp_path / name, codec, VOICE)
    start, samples = heard(fifo_with(tmp_path / "fifo", path.read_bytes()) if is_piped else path)
    assert (start, caplog.text) == (0, "")
    assert abs(len(samples) - len(VOICE)) < 2048  # AAC adds a frame in front, and fills its last.
    assert likeness(samples, VOICE) > 0.95


def test_an_mp4_with_a_trailing_index_works_by_path_and_says_why_not_from_a_pipe(tmp_path):
    path = write_encoded(tmp_path / "a.m4a", "alac", voice_like(60 * 16000))
    assert len(heard(path)[1]) == 60 * 16000
    with pytest.raises(AudioError, match="give its path"):
        heard(fifo_with(tmp_path / "fifo", path.read_bytes()))


def test_a_change_of_rate_part_way(tmp_path):
    parts = [
        write_encoded(tmp_path / "a.mp2", "mp2", VOICE, rate).read_bytes()
        for rate in (16000, 32000)
    ]
    assert abs(len(heard(saved(tmp_path / "b.mp2", b"".join(parts)))[1]) - 7.5 * 16000) < 3200


@pytest.mark.parametrize(("raw", "kind"), [("s16le", "<i2"), ("s16be", ">i2"), ("f32le", "<f4")])
def test_raw_pcm(tmp_path, raw, kind):
    data = np.stack([0 * PCM, PCM], 1) / (32768 if "f" in kind else 1)
    path = fifo_with(tmp_path / "fifo", data.astype(kind).tobytes())
    assert_equal(heard(path, raw=raw, sample_rate=16000, channels=2, channel=1)[1], PCM / 32768)


@pytest.mark.parametrize(
    "name",
    [
        "concat:b.wav",
        "pipe:0",
        "file:b.wav",
        "data:,x",
        "-i",
        pytest.param("a\udcff", marks=needs_unix("names that are not text")),
    ],
)
def test_a_name_is_only_a_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_clip("b.wav")
    with pytest.raises(AudioError, match="No such file"):
        heard(name)
    saved(tmp_path / name, wav_bytes(PCM.tobytes()))
    assert_equal(heard(name)[1], PCM / 32768)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.ffconcat", "ffconcat version 1.0\nfile b.mp3\n"),
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:5\n#EXTINF:5,\nb.mp3\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_opens_nothing(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    write_encoded("b.mp3", "mp3", VOICE)
    with pytest.raises(AudioError, match=name):
        heard(saved(tmp_path / name, text.encode()))


def test_big_endian_wav_is_refused_by_name(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", VOICE, 16000, endian="BIG")
    for source in (path, fifo_with(tmp_path / "fifo", path.read_bytes())):
        with pytest.raises(AudioError, match="RIFX"):
            heard(source)


def test_a_missing_decoder_is_named(tmp_path):
    data = wav_bytes(PCM.tobytes())
    with pytest.raises(AudioError, match="no decoder"):
        heard(saved(tmp_path / "a.wav", data[:20] + b"\x77\x77" + data[22:]))


def test_a_video_gives_its_default_track_on_its_own_timeline(tmp_path):
    tracks = [[(0, 0 * VOICE)], [(1.5, VOICE[:16000]), (5.5, VOICE[:8000])]]
    path = write_video(tmp_path / "a.mkv", tracks, default=1)
    start, samples = heard(path)
    assert start == 1.5
    assert_equal(samples, np.concatenate([VOICE[:16000], np.zeros(48000), VOICE[:8000]]))
    start, samples = heard(path, offset=2, duration=0.25)
    assert start == 2
    assert_equal(samples, VOICE[8000:12000])
    with pytest.raises(AudioError, match=r"starts at 1\.5 s"):
        heard(path, duration=1)
    with pytest.raises(AudioError, match="no audio track"):
        heard(write_video(tmp_path / "b.mkv", []))


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.wav", "pcm_s16le"), ("a.flac", "flac"), ("a.mp3", "mp3"), ("a.webm", "libopus")],
)
def test_a_cut_recording_gives_what_is_there_and_says_so(tmp_path, caplog, name, codec):
    data = write_encoded(tmp_path / name, codec, VOICE).read_bytes()
    samples = heard(saved(tmp_path / name, data[: len(data) * 2 // 3]))[1]
    assert 2.5 < len(samples) / 16000 < 3.5
    assert likeness(samples, VOICE[: len(samples)]) > 0.95
    assert caplog.text.count("cut off") == 1


def test_a_block_that_starts_between_two_samples_loses_none():
    for count in range(1, 9):
        block = Block(np.zeros((count, 1), np.float32), rate=2, start=0.25)
        assert (block.sample_at(0), block.sample_at(np.inf)) == (0, count)


@pytest.mark.parametrize("is_tagged", [True, False])
def test_a_track_that_starts_late_is_called_cut_only_if_it_is(tmp_path, caplog, is_tagged):
    data = write_video(path := tmp_path / "a.mkv", [[(12, VOICE)]], seconds=20).read_bytes()
    data = data if is_tagged else data.replace(b"DURATION", b"XXXXXXXX")
    start, samples = heard(saved(path, data))
    assert (start, len(samples), caplog.text) == (12, len(VOICE), "")
    heard(saved(path, data[: len(data) // 2]))
    assert "cut off" in caplog.text


def test_a_video_cut_before_its_tags_says_so(tmp_path, caplog):
    data = write_video(path := tmp_path / "a.mkv", [[(0, VOICE)]]).read_bytes()
    heard(saved(path, data.replace(b"DURATION", b"XXXXXXXX")[: len(data) // 2]))
    assert "cut off" in caplog.text


@pytest.mark.parametrize("make", [saved, fifo_with])
@pytest.mark.parametrize("picture", [0, 50_000])
def test_joined_mp3s_are_called_cut_only_if_they_are(tmp_path, caplog, make, picture):
    body = b"\0image/jpeg\0\3\0" + np.random.default_rng(0).bytes(picture)
    frame = b"APIC" + len(body).to_bytes(4) + bytes(2) + body
    tag = b"ID3\3\0\0" + bytes(len(frame) >> shift & 127 for shift in (21, 14, 7, 0)) + frame
    audio = write_encoded(tmp_path / "a.mp3", "mp3", VOICE, id3v2_version="0").read_bytes()
    data = (tag + audio) * 3
    # Bytes of a picture can pass for a few frames.
    assert 15 < len(heard(make(tmp_path / "b", data))[1]) / 16000 < 16
    assert not caplog.text
    heard(make(tmp_path / "c", data[: -len(audio) // 2]))
    assert "cut off" in caplog.text


@pytest.mark.parametrize("rates", [(44100, 48000), (16000, 48000), (48000, 16000)], ids=str)
@pytest.mark.parametrize("name", ["a.aac", "a.ts"])
def test_aac_whose_rate_changes_gets_no_silence(tmp_path, name, rates):
    parts = []
    # A broadcast stamps only the first frame in each of its packets.
    packing = {"pes_payload_size": "30000", "max_delay": "1400000"} if name == "a.ts" else {}
    for number, rate in enumerate(rates):
        noise = np.random.default_rng(0).normal(0, 0.1, 4 * rate)
        path = write_encoded(tmp_path / name, "aac", noise, rate, 1 + 4.1 * number, **packing)
        parts.append(path.read_bytes())
    seconds = sum(len(heard(saved(path, part))[1]) for part in parts) / 16000
    assert len(heard(saved(path, b"".join(parts)))[1]) / 16000 == pytest.approx(seconds, abs=0.001)


def test_a_true_gap_after_a_change_of_rate_is_kept(tmp_path):
    path = tmp_path / "a.ts"
    parts = [
        write_encoded(path, "aac", voice_like(3 * rate), rate, start).read_bytes()
        for rate, start in [(16000, 1), (48000, 4.1), (48000, 9)]
    ]
    assert len(heard(saved(path, b"".join(parts)))[1]) / 16000 == pytest.approx(11, abs=0.15)


def test_a_cut_video_says_so(tmp_path, caplog):
    data = write_video(path := tmp_path / "a.mkv", [[(1, VOICE)]]).read_bytes()
    assert len(heard(path)[1]) == len(VOICE)
    assert not caplog.text
    heard(saved(path, data[: len(data) // 2]))
    assert "cut off" in caplog.text


def test_offset_and_duration(tmp_path):
    path = saved(tmp_path / "a.wav", wav_bytes(PCM.tobytes()))
    start, samples = heard(path, offset=1.75, duration=2.5)
    assert start == 1.75
    assert_equal(samples, PCM[28000:68000] / 32768)
    assert len(heard(path, offset=4, duration=60)[1]) == 16000
    with pytest.raises(AudioError, match="ends at 5 s"):
        heard(path, offset=5)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.wav", "pcm_s16le", {"rate": 22050}),
        ("a.flac", "flac", {"rate": 22050}),
        ("a.mp3", "mp3", {"rate": 22050}),
        ("a.mp3", "mp3", {"rate": 22050, "write_xing": "0"}),
        ("a.opus", "libopus", {}),
        ("a.opus", "libopus", {"start": 10.0001}),
    ],
    ids=str,
)
def test_a_late_part_is_that_of_a_whole_decode_without_its_cost(
    tmp_path, caplog, name, codec, options
):
    path = write_encoded(tmp_path / name, codec, np.tile(VOICE, 4), **options)
    assert next(decode(path, AudioOptions(offset=10))).start > 5
    # At 22,050 Hz, these times lie half way between two samples.
    assert_parts_equal_those_of_a_pipe(path, [7.01, 9.03, 11.05, 13.07])
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [("a.mp3", "mp3", 16000), ("a.mp3", "mp3", 22050), ("a.opus", "libopus", 16000)],
)
def test_a_late_part_of_files_that_were_joined(tmp_path, name, codec, rate):
    rates = (16000, rate, 16000)
    parts = [write_encoded(tmp_path / name, codec, VOICE, each).read_bytes() for each in rates]
    assert_parts_equal_those_of_a_pipe(saved(tmp_path / name, b"".join(parts)), [7, 13])


def test_cover_art_does_not_keep_an_mp3_from_seeking(tmp_path):
    picture = b"\0image/bmp\0\3\0" + b"BM" + bytes(60)
    frame = b"APIC" + len(picture).to_bytes(4) + bytes(2) + picture
    path = write_encoded(tmp_path / "a.mp3", "mp3", np.tile(VOICE, 4), 22050, id3v2_version="0")
    saved(path, b"ID3\3\0\0" + len(frame).to_bytes(4) + frame + path.read_bytes())
    assert next(decode(path, AudioOptions(offset=10))).start > 5
    assert_parts_equal_those_of_a_pipe(path, [7.01])


def assert_parts_equal_those_of_a_pipe(path, offsets):
    """A pipe cannot seek."""
    for offset in offsets:
        fifo = fifo_with(path.with_name(str(offset)), path.read_bytes())
        expected_start, expected = heard(fifo, offset=offset, duration=1)
        start, samples = heard(path, offset=offset, duration=1)
        assert start == expected_start
        np.testing.assert_allclose(samples, expected, atol=2e-5)


def test_an_ogg_that_begins_late_is_not_called_cut(tmp_path, caplog):
    path = write_encoded(tmp_path / "a.opus", "libopus", VOICE, start=10)
    assert abs(len(heard(path)[1]) - len(VOICE)) < 320
    assert not caplog.text


def test_opposite_phase_is_not_cancelled(caplog):
    samples = heard(np.stack([VOICE, -VOICE], 1), sample_rate=16000)[1]
    np.testing.assert_allclose(samples, VOICE, atol=1e-6)
    assert caplog.text.count("opposite phase") == 1


def test_phase_that_changes_part_way():
    right = np.concatenate([VOICE[:24000], -VOICE[24000:56000], VOICE[56000:]])
    assert likeness(heard(np.stack([VOICE, right], 1), sample_rate=16000)[1], VOICE) > 0.995


def test_speech_survives_under_louder_noise_in_opposite_phase():
    noise = np.random.default_rng(0).normal(0, 0.5, len(VOICE))
    samples = heard(np.stack([VOICE + noise, VOICE - noise], 1), sample_rate=16000)[1]
    assert samples @ VOICE / (VOICE @ VOICE) > 0.25


def test_unrelated_channels_give_their_mean(caplog):
    channels = np.stack([VOICE, 0 * VOICE, np.random.default_rng(0).normal(0, 0.2, len(VOICE))], 1)
    np.testing.assert_allclose(heard(channels, sample_rate=16000)[1], channels.mean(1), atol=1e-6)
    assert not caplog.text


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize("channels", [1, 2])
def test_samples_that_are_not_finite(bad, channels):
    samples = np.ones((70000, channels))
    samples[-5, -1] = bad
    with pytest.raises(AudioError, match="NaN or infinite"):
        heard(samples, sample_rate=44100)


@pytest.mark.parametrize(
    "reading",
    [
        {"sample_rate": None},
        {"sample_rate": 0},
        {"offset": -1},
        {"offset": np.nan},
        {"duration": 0},
        {"channel": -1},
        {"channel": "left"},
        {"channels": 2},
        {"raw": "hls"},
    ],
    ids=str,
)
def test_wrong_options(reading):
    with pytest.raises(UsageError):
        heard(VOICE, **{"sample_rate": 16000} | reading)
