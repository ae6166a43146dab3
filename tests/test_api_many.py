"""The `_many` methods, pickling, and `save`."""

import inspect
import io
import itertools
import json
import pickle
import shutil
import threading
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

import speechenc
from reference.checkpoints import voice_like
from speechenc import AudioError, CancelledError, OutputError, UsageError
from speechenc.engines.batching.queue import MOST_IN_A_PASS
from speechenc.options import TASKS
from tests.helpers import SAMPLE, write_clip

CLIPS = [voice_like(size, seed) for seed, size in enumerate([30000, 4000, 9000, 5000, 16000, 4500])]
RATE = {"sample_rate": 16000}
assert_equal = np.testing.assert_array_equal


@pytest.fixture(scope="module")
def model(small_gguf):
    with speechenc.load(small_gguf) as model:
        yield model


def test_each_result_is_that_of_its_own_call(model):
    inputs = [(clip, 16000) for clip in CLIPS] + [SAMPLE, SAMPLE.read_bytes(), (8000, CLIPS[0])]
    for audio, found in zip(inputs, model.encode_many(inputs, layer=-1), strict=True):
        assert_equal(found.embeddings, model.encode(audio, layer=-1).embeddings)
    for audio, found in zip(inputs, model.ctc_many(iter(inputs)), strict=True):
        assert_equal(found.log_probabilities, model.ctc(audio).log_probabilities)


def test_a_decoder_gives_each_clip_its_own_text(checkpoint):
    with speechenc.load(checkpoint("qwen3-asr")) as model:
        speech = soundfile.read(SAMPLE)[0]
        clips = [speech[2000:22000], speech[4000:44000], speech[6000:18000]]
        expected = [model.transcribe(clip, **RATE) for clip in clips]
        assert len({each.text for each in expected}) > 1
        assert list(model.transcribe_many(clips, **RATE)) == expected


def test_the_rows_of_a_batch_are_its_clips(model):
    batch = np.stack([clip[:4000] for clip in CLIPS])
    assert [each.duration for each in model.encode_many(batch, **RATE)] == [0.25] * len(CLIPS)
    assert list(model.encode_many([])) == []


def test_clips_share_passes(model, monkeypatch):
    encoder, run, sizes = model.frames.encoder, model.engine.run, []
    features, all_there = encoder.features, threading.Barrier(4)

    def together(samples):
        values = features(samples)
        all_there.wait(30)
        return values

    def counted(name, forward, clips):
        threading.Event().wait(0.1)  # The others queue meanwhile.
        sizes.append(len(clips))
        return run(name, forward, clips)

    monkeypatch.setattr(encoder, "features", together)
    monkeypatch.setattr(model.engine, "run", counted)
    list(model.encode_many([CLIPS[1]] * 4, **RATE))
    assert sum(sizes) == 4 and max(sizes) > 1


def test_inputs_are_taken_only_a_little_ahead(model):
    count = itertools.count()
    results = model.encode_many((CLIPS[1] for _ in count), **RATE)
    assert next(count) == 0
    assert len(list(itertools.islice(results, 50))) == 50
    results.close()
    assert 50 < next(count) <= 51 + 2 * MOST_IN_A_PASS


def test_a_source_may_close_its_files_and_reuse_its_array(model):
    def source():
        buffer = np.zeros(4000, np.float32)
        for clip in CLIPS:
            buffer[:] = clip[:4000]
            yield buffer
            buffer[:] = 0

    def files():
        for clip in CLIPS:
            with io.BytesIO(clip[:4000].tobytes()) as file:
                yield file

    expected = [model.encode(clip[:4000], **RATE).embeddings for clip in CLIPS]
    for results in (
        model.encode_many(source(), **RATE),
        model.encode_many(files(), raw="f32le", **RATE),
    ):
        assert_equal([each.embeddings for each in results], expected)


@pytest.mark.parametrize("bad", [b"junk", None, "absent.wav", (CLIPS[0] * 32768, 16000)], ids=type)
def test_a_bad_input_fails_in_its_turn(model, bad):
    inputs = [SAMPLE, SAMPLE, bad, SAMPLE]
    results = model.ctc_many(inputs)
    assert next(results).text == next(results).text
    with pytest.raises(AudioError, match=r"^input 2: "):
        next(results)
    kinds = [type(each).__name__ for each in model.ctc_many(inputs, return_errors=True)]
    assert kinds == ["CtcTranscript", "CtcTranscript", "AudioError", "CtcTranscript"]


def test_an_error_of_the_source_loses_no_result(model):
    def source():
        yield from CLIPS[:3]
        raise ConnectionError

    found = []
    with pytest.raises(ConnectionError):
        found.extend(model.encode_many(source(), **RATE))
    assert len(found) == 3


@pytest.mark.parametrize("inputs", [SAMPLE, str(SAMPLE), b"RIFF", {"audio": []}, io.BytesIO(), 3])
def test_one_input_is_not_taken_apart(model, inputs):
    with pytest.raises(UsageError, match="encode_many takes a list"):
        model.encode_many(inputs)


def test_wrong_options_raise_at_once(model):
    with pytest.raises(UsageError, match="no layer"):
        model.encode_many([], layer=99)
    with pytest.raises(UsageError, match="no decoder"):
        model.transcribe_many([], beam=2, **RATE)
    with pytest.raises(UsageError, match=r"input 0: .*needs `sample_rate`"):
        next(model.encode_many(CLIPS, return_errors=True))
    assert [*inspect.signature(model.encode_many).parameters][:2] == ["inputs", "return_errors"]
    assert "layer" in inspect.signature(model.encode_many).parameters


def test_cancelling_is_the_callers_to_do(model):
    cancel = threading.Event()
    assert len(list(model.encode_many(CLIPS, cancel=cancel, **RATE))) == len(CLIPS)
    assert not cancel.is_set()
    cancel.set()
    with pytest.raises(CancelledError):
        list(model.encode_many(CLIPS, cancel=cancel, **RATE))


def test_leaving_early_ends_the_work_and_spares_the_model(model):
    threads = set(threading.enumerate())
    endless = {"array": itertools.repeat(CLIPS[0]), "sampling_rate": 16000}
    results = model.encode_many([SAMPLE, endless], pool="mean")
    first = next(results)
    del results
    for thread in set(threading.enumerate()) - threads:
        if thread.name.startswith("speechenc-input"):
            thread.join(30)
            assert not thread.is_alive()
    assert_equal(model.encode(SAMPLE, pool="mean").embeddings, first.embeddings)


def test_a_model_pickles_by_name_for_any_folder(small_gguf, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(small_gguf, "here.gguf")
    with speechenc.load("here.gguf:q8_0", threads=1) as model:
        data, expected = pickle.dumps(model.encode), model.encode(SAMPLE)
    monkeypatch.chdir(SAMPLE.parent)
    found = (encode := pickle.loads(data))(SAMPLE)
    assert len(data) < 1000 and encode.__self__.engine.threads == 1
    assert found.model == "here.gguf:q8_0"
    assert_equal(found.embeddings, expected.embeddings)


CASES = [
    *(
        (task, format, "", {})
        for task in ("encode", "ctc", "vad")
        for format in TASKS[task].formats
    ),
    *(("transcribe", format, "--words", {"words": True}) for format in TASKS["transcribe"].formats),
    ("encode", "npz", "--layer all --dtype f16", {"layer": "all", "dtype": "f16"}),
    ("encode", "ark", "--layer 0,-1 --pool mean", {"layer": [0, -1], "pool": "mean"}),
]


@pytest.mark.parametrize(("task", "format", "flags", "options"), CASES)
def test_save_writes_what_the_command_does(cli, checkpoint, task, format, flags, options):
    name = checkpoint("silero" if task == "vad" else "wav2vec2-base")
    write_clip("talk.wav", 2)
    flags += " --threshold 0.01" * (task == "vad")
    options = options | ({"threshold": 0.01} if task == "vad" else {})
    assert cli(task, "talk.wav", "-m", name, *flags.split(), "-o", f"out/a.{format}").status == 0
    Path("out").rename("expected")
    with speechenc.load(name) as model:
        result = getattr(model, task)("talk.wav", **options)
    result.save(f"out/a.{format}", source="talk.wav", words="words" in options)
    expected = {path.name: path for path in Path("expected").iterdir()}
    assert {path.name for path in Path("out").iterdir()} == expected.keys()
    for path in expected.values():
        found = Path("out", path.name)
        if format == "parquet":
            assert pq.read_table(found).equals(pq.read_table(path), check_metadata=True)
        elif format == "npz":
            np.testing.assert_equal(dict(np.load(found)), dict(np.load(path)))
        else:
            assert found.read_bytes() == path.read_bytes() != b""


def test_save_takes_a_format_an_id_and_a_width(model, tmp_path):
    result = model.ctc(SAMPLE)
    result.save(tmp_path / "talk.json")
    result.save(tmp_path / "plain", format="jsonl", id="other")
    first, second = (json.loads((tmp_path / n).read_text()) for n in ("talk.json", "plain"))
    assert (first["id"], first["text"], second["id"]) == ("talk", result.text, "other")
    result.save(tmp_path / "talk.srt", max_line_width=4)
    lines = [each for each in (tmp_path / "talk.srt").read_text().splitlines() if "-->" not in each]
    assert max(map(len, lines)) == 4


def test_what_cannot_be_saved_leaves_all_as_it_was(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("wav.scp", "a.ctm", "a.wav"):
        Path(name).write_text("mine\n")
    frames, narrow = model.encode(SAMPLE), model.encode(SAMPLE, dtype="f16")
    untimed = speechenc.Transcript(
        model="m", duration=1, window=None, segments=(speechenc.Segment(0, 1, "hello"),)
    )
    for result, name, options, error, words in (
        (frames, "a.srt", {}, UsageError, r"\.npy"),
        (frames, "a.npy", {"format": "npz"}, UsageError, "contradicts"),
        (frames, "a", {"format": "pt"}, UsageError, "format cannot be"),
        (frames, "wav.ark", {}, OutputError, "wav.scp"),
        (frames, "a.wav/b.npy", {}, OutputError, "cannot write"),
        (frames, "a.wav", {"format": "npy", "source": "a.wav"}, UsageError, "overwrite an input"),
        (narrow, "a.ark", {}, UsageError, "16-bit"),
        (untimed, "a.ctm", {}, UsageError, "words=True"),
        (untimed, "a.tsv", {"words": True}, UsageError, "words=True"),
    ):
        with pytest.raises(error, match=words):
            result.save(name, **options)
    assert [path.read_text() for path in Path().iterdir()] == ["mine\n"] * 3
