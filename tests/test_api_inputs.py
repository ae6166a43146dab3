"""Audio as programs hold it. PyTorch's and datasets' own objects are in `reference/test_api.py`."""

import array
import gzip
import io
import os
import socket
import tarfile
import tempfile
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

import speechenc
from reference.checkpoints import voice_like
from speechenc import AudioError, UsageError

PCM = (voice_like(24000, 0) * 32768).astype(np.int16)
VOICE = PCM.astype(np.float32) / 32768
assert_equal = np.testing.assert_array_equal


def encoded(format="WAV", samples=PCM):
    soundfile.write(file := io.BytesIO(), samples, 16000, format=format)
    return file.getvalue()


WAV, FLAC = encoded(), encoded("FLAC")


@pytest.fixture(scope="module")
def model(small_gguf):
    with speechenc.load(small_gguf) as model:
        yield model


@pytest.fixture
def heard(model):
    """The samples that reach the front end."""

    def hear(audio, **options):
        seen = []
        model.encode(audio, watch=lambda progress: seen.append(progress.excerpt.samples), **options)
        return np.concatenate(seen)

    return hear


class Tensor:
    """Like PyTorch's, it is no array until it is detached, on the CPU and in float32."""

    def __init__(self, values, *obstacles):
        self._values, self._obstacles = values, set(obstacles)

    def _without(self, obstacle):
        return Tensor(self._values, *self._obstacles - {obstacle})

    def detach(self):
        return self._without("grad")

    def cpu(self):
        return self._without("cuda")

    def float(self):
        return self._without("bfloat16")

    def is_floating_point(self):
        return self._values.dtype.kind == "f"

    def __array__(self, dtype=None, copy=None):
        if self._obstacles:
            raise RuntimeError(f"can't convert a tensor with {min(self._obstacles)}\nand more")
        return self._values


class Unseekable:
    """It has only `read`, which gives little at a time."""

    def __init__(self, data, error=None):
        self._file, self._error = io.BytesIO(data), error

    def read(self, size):
        if not (data := self._file.read(min(size, 1000))) and size and self._error:
            raise self._error
        return data


SAMPLES = {
    "floats in a list": VOICE.tolist(),
    "integers in a list": PCM.tolist(),
    "a tuple": tuple(VOICE.tolist()),
    "float64": VOICE.astype(float),
    "big-endian": PCM.astype(">i2"),
    "int32": PCM.astype(np.int32) << 16,
    "array.array": array.array("h", PCM.tobytes()),
    "a view of floats": memoryview(VOICE),
    "a tensor": Tensor(VOICE, "grad", "cuda", "bfloat16"),
    "a tensor of PCM": Tensor(PCM),
    "one channel, first": Tensor(VOICE[None]),
    "two channels, first": np.stack([1.5 * VOICE, 0.5 * VOICE]),
    "two channels in lists": [VOICE.tolist()] * 2,
}
WHOLE = {
    "bytes": WAV,
    "bytearray": bytearray(FLAC),
    "memoryview": memoryview(b"other" + FLAC)[5:],
    "soundfile": (VOICE, 16000),
    "gradio": (16000, PCM),
    "torchaudio": (Tensor(np.stack([0 * VOICE, 0 * VOICE, 2 * VOICE, 2 * VOICE])), 16000),
    "a pair in a list": [VOICE, np.int64(16000)],
    "a decoded row": {"path": "/elsewhere.mp3", "array": VOICE, "sampling_rate": 16000},
    "a row of tensors": {"array": Tensor(VOICE), "sampling_rate": np.array(16000)},
    "an undecoded row": {"path": "absent.flac", "bytes": FLAC},
    "a whole row": {"path": "absent.mp3", "audio": {"bytes": WAV, "path": None}, "text": "hi"},
    "a flat row": {"audio": VOICE.tolist(), "sampling_rate": 16000},
    "transformers": {"raw": VOICE, "sampling_rate": 16000},
    "pyannote": {"waveform": Tensor(VOICE[None]), "sample_rate": 16000},
    "torchcodec": {
        "audio": SimpleNamespace(
            get_all_samples=lambda: SimpleNamespace(data=Tensor(VOICE[None]), sample_rate=16000)
        )
    },
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_samples_of_any_kind(heard, kind):
    assert_equal(heard(SAMPLES[kind], sample_rate=16000), VOICE)


@pytest.mark.parametrize("kind", WHOLE)
def test_objects_that_bring_their_rate(heard, kind):
    assert_equal(heard(WHOLE[kind]), VOICE)


def test_the_rate_of_a_row_is_used_and_never_contradicted(model):
    row = {"array": VOICE, "sampling_rate": 8000}
    assert model.encode(row).duration == model.encode(row, sample_rate=8000).duration == 3
    with pytest.raises(UsageError, match="8000 Hz, but sample_rate=16000"):
        model.encode(row, sample_rate=16000)


def test_a_row_with_only_a_path_names_a_file_and_never_standard_input(heard, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "-").write_bytes(WAV)
    assert_equal(heard({"bytes": None, "path": "-"}), VOICE)


def test_picking_a_channel_says_that_rows_are_channels(heard):
    rows = np.stack([0 * VOICE, 0 * VOICE, VOICE])
    assert_equal(heard(rows, sample_rate=16000, channel=2), VOICE)


def test_floats_may_pass_full_scale(heard):
    loud = VOICE * np.float32(8 / abs(VOICE).max())
    assert_equal(heard(loud, sample_rate=16000), loud)


@pytest.mark.parametrize(
    ("audio", "words"),
    [
        (PCM.astype(np.float32), "16-bit scale, so divide them by 32768"),
        (Tensor(-abs(PCM[None] / 30)), "16-bit scale"),
        (PCM * 65536.0, "full scale is 1; scale them down"),
        (PCM.astype(np.int32), "int32, but at 16-bit scale"),
        (PCM.astype(np.int64), "int64"),
        ([40000] * 8000, "int64"),
        (VOICE.astype(complex), "complex128"),
        (np.stack([VOICE] * 8), r"\(8, 24000\).*_many"),
        (VOICE.reshape(2, 3, -1), r"\(2, 3, 4000\)"),
        ([VOICE, VOICE[:9000], VOICE], "list cannot be taken as samples"),
        (["a.wav", "b.wav"], "_many"),
        (Tensor(VOICE, "sparse"), "Tensor cannot be taken as samples.*sparse$"),
        ({"array": np.stack([VOICE] * 2), "sampling_rate": np.full(2, 16000)}, "_many"),
        ([], "no samples"),
        ([np.nan] * 8000, "NaN"),
        (None, "NoneType is not audio"),
        (3, "int is not audio"),
        ({"speech": VOICE, "text": ""}, "has speech, text;.*audio, array"),
    ],
)
def test_what_would_be_misread_is_refused_by_name(model, audio, words):
    with pytest.raises(AudioError, match=words):
        model.encode(audio, sample_rate=16000)


def test_a_file_of_floats_may_have_spikes_but_not_the_scale_of_integers(heard):
    def as_file(samples):
        soundfile.write(file := io.BytesIO(), samples, 16000, "FLOAT", format="WAV")
        return file

    knocked = np.concatenate([VOICE, np.full(50, 100, np.float32)])
    assert_equal(heard(as_file(knocked)), knocked)
    with pytest.raises(AudioError, match="16-bit scale"):
        heard(as_file(VOICE * 32768))


def test_pcm_in_bytes_needs_its_encoding(heard):
    assert_equal(heard(PCM.tobytes(), sample_rate=16000, raw="s16le"), VOICE)
    with pytest.raises(UsageError, match="raw='s16le'"):
        heard(PCM.tobytes(), sample_rate=16000)


@pytest.mark.parametrize("data", [WAV, FLAC], ids=["wav", "flac"])
def test_files_of_any_kind(heard, tmp_path, data):
    (path := tmp_path / "clip").write_bytes(data)
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path, "clip")
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        archive.add(path, "clip")
    with (
        path.open("rb") as buffered,
        path.open("rb", 0) as unbuffered,
        zipfile.ZipFile(packed).open("clip") as member,
        tempfile.SpooledTemporaryFile() as spooled,
        tarfile.open(tmp_path / "all.tar", "r|") as streamed,
    ):
        spooled.write(data)
        for file in (
            *(buffered, unbuffered, spooled, Unseekable(data)),
            *(member, streamed.extractfile(streamed.next())),
            gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(data))),
        ):
            assert_equal(heard(file), VOICE)
        assert not buffered.closed


def test_a_pipe_gives_what_its_buffer_holds_too(heard):
    reader, writer = os.pipe()
    os.write(writer, b"header\n" + encoded(samples=PCM[:1000]))
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        pipe.readline()
        assert_equal(heard(pipe), VOICE[:1000])


def test_a_file_is_read_from_where_it_stands_and_left_there(heard):
    file = io.BytesIO(b"utterance " + WAV + b"next " + encoded(samples=PCM[::-1]))
    file.seek(10)
    for _ in range(2):
        assert_equal(heard(file), VOICE)
        assert file.tell() == 10
    file.seek(14)
    with pytest.raises(AudioError, match=r"^the open file from byte 14: not audio"):
        heard(file)


def test_a_part_and_the_channels_of_bytes(heard):
    long = np.tile(PCM, 6)
    data = encoded("FLAC", np.stack([0 * long, long], 1))
    assert speechenc.count_channels(data) == 2
    assert_equal(heard(data, offset=6, duration=1.5, channel=1), VOICE)


def test_files_that_cannot_be_read(heard, tmp_path):
    (path := tmp_path / "a.wav").write_bytes(WAV)
    with path.open() as text, path.open("ab") as written:
        (closed := path.open("rb")).close()
        for file, words in (
            (text, "a.wav: it is open as text"),
            (io.StringIO("RIFF"), "open as text"),
            (written, "a.wav: cannot read"),
            (closed, "a.wav: cannot read.*closed"),
            (soundfile.SoundFile(path), "SoundFile does not read bytes"),
            (Unseekable(WAV[:30000], EOFError("connection lost")), "cannot read.*connection lost"),
            (b"", "^the bytes: it is empty"),
            ({"bytes": b"junk", "path": "b.mp3"}, "^b.mp3: not audio"),
        ):
            with pytest.raises(AudioError, match=words):
                heard(file)


@pytest.mark.parametrize("form", [bytes, io.BytesIO, Unseekable])
@pytest.mark.parametrize(
    "text",
    [
        "{}",
        "ffconcat version 1.0\nfile {}\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n",
    ],
)
def test_content_opens_no_other_file_or_address(heard, tmp_path, monkeypatch, form, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret.wav").write_bytes(WAV)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for place in ("secret.wav", f"http://127.0.0.1:{listener.getsockname()[1]}/a.wav"):
            with pytest.raises(AudioError, match="not audio"):
                heard(form(text.format(place).encode()))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    ("choice", "same"), [(-1, 2), (-3, 0), ("-2", 1), ([0, -1], [0, 2]), ("-2--1", "1-2")]
)
def test_layers_count_from_the_end(model, choice, same):
    assert model.frames.encoder.depth == 2
    found, expected = (model.encode(WAV, layer=each) for each in (choice, same))
    assert found.layers == expected.layers
    assert_equal(found.embeddings, expected.embeddings, strict=True)


@pytest.mark.parametrize("choice", [-4, "-1--2", "--1", "1-"])
def test_a_layer_before_the_first_is_refused(model, choice):
    with pytest.raises(UsageError, match="no layer"):
        model.encode(WAV, layer=choice)
