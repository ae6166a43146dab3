"""Real files of every format, and long recordings, through a trained model."""

import csv
import re

import jiwer
import numpy as np
import pytest
import soundfile

import speechenc
from reference.chapters import chapters
from reference.corpus import data_folder, read, transcripts
from tests.recordings import downmixed, heard

FORMATS = data_folder() / "audio-formats"
ROWS = list(csv.DictReader((FORMATS / "expected.tsv").read_text().splitlines(), delimiter="\t"))
REFUSED = {
    "pydub-test1_empty.wav": "no samples",
    "scipy-test-44100Hz-be-1ch-4bytes.wav": "RIFX",
    "wavefile-RIFX-16bit-mono.wav": "RIFX",
}
HARD = data_folder() / "hard-audio"
UTTERANCE = data_folder() / "speech" / "1320-122612-0006.flac"


@pytest.fixture(scope="module")
def model():
    with speechenc.load("wav2vec2-base-960h:q8_0") as model:
        yield model


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["file"])
def test_a_file_gives_its_duration_or_the_cause(row, caplog):
    path = FORMATS / row["file"]
    if path.name in REFUSED:
        with pytest.raises(speechenc.AudioError, match=REFUSED[path.name]):
            heard(path)
        return
    start, samples = heard(path)
    is_lossy = any(part in path.name for part in ("mp", "m4a", "webm", "opus", "ogg", "adpcm"))
    assert abs(len(samples) / 16000 - float(row["duration_s"])) < (0.1 if is_lossy else 1e-4)
    assert (start, speechenc.count_channels(path)) == (0, int(row["channels"]))
    assert "cut off" not in caplog.text


@pytest.mark.parametrize("path", sorted(FORMATS.glob("speech-*")), ids=lambda path: path.name)
def test_speech_in_any_format_gives_its_text(model, path):
    assert model.ctc(path).text == transcripts()[UTTERANCE]


def test_opposite_phase_and_a_quiet_clip_give_their_text_and_silence_none(model):
    clip = read(UTTERANCE)
    for samples in (np.stack([clip, -clip], 1), clip / 100):
        assert model.ctc(samples, sample_rate=16000).text == transcripts()[UTTERANCE]
    assert model.ctc(np.zeros(80000), sample_rate=16000).text == ""


@pytest.mark.parametrize("chunk", [7, 11.3])
def test_twelve_copies_give_twelve_texts_with_rising_times(model, chunk):
    clip, rate = read(UTTERANCE), 16000
    result = model.ctc(np.tile(clip, 12), sample_rate=rate, chunk=chunk)
    assert result.text == " ".join([transcripts()[UTTERANCE]] * 12)
    starts = np.reshape([word.start for word in result.words], (12, -1))
    np.testing.assert_allclose(np.diff(starts, axis=0), len(clip) / rate, atol=0.1)


def test_joined_chapters_read_as_well_as_their_utterances(model, tmp_path):
    truths, joined, alone = [], [], []
    for clips, text in chapters():
        soundfile.write(tmp_path / "chapter.flac", np.concatenate(clips), 16000)
        truths.append(text)
        joined.append(model.ctc(tmp_path / "chapter.flac").text)
        alone.append(" ".join(model.ctc(clip, sample_rate=16000).text for clip in clips))
    rates = [100 * jiwer.wer(truths, texts) for texts in (joined, alone)]
    print(f"word errors: {rates[0]:.2f}% joined, {rates[1]:.2f}% one by one")
    assert abs(rates[0] - rates[1]) <= 0.5


def test_a_microphone_array_labelled_as_surround_gives_its_mean():
    path = FORMATS / "lhotse-real_8ch.wav"
    np.testing.assert_allclose(heard(path)[1], soundfile.read(path)[0].mean(1), atol=1e-7)


@pytest.mark.parametrize(("name", "end"), [("rate-change.aac", 19.7), ("late-start.mkv", 31.55)])
def test_an_awkward_timeline_ends_on_time_with_no_warning(caplog, name, end):
    start, samples = heard(HARD / name)
    assert (start + len(samples) / 16000, caplog.text) == (pytest.approx(end, abs=0.05), "")


def word_errors(name, transcript):
    lines = (HARD / name).with_suffix(".tsv").read_text().lower().splitlines()
    truth = " ".join(line.split("\t")[2] for line in lines)
    return jiwer.wer(truth, re.sub(r"[^a-z']+", " ", transcript.text.lower()))


def test_a_film_gives_its_dialogue_in_the_language_asked_for():
    with speechenc.load("whisper-base:q8_0") as whisper:
        ours = whisper.transcribe(HARD / "surround.ac3")
        ffmpeg = whisper.transcribe(downmixed(HARD / "surround.ac3"), sample_rate=16000)
        english = whisper.transcribe(HARD / "two-tracks.mkv", language="en")
    assert word_errors("surround", ours) <= word_errors("surround", ffmpeg)
    assert word_errors("two-tracks", english) < 0.15
