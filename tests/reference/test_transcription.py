"""Trained decoders on real speech."""

import json
import subprocess
import time
from functools import cache

import jiwer
import numpy as np
import pytest
import srt
import webvtt

import speechenc
from reference import load_reference
from reference.corpus import data_folder, read, stored_rate, trained, transcripts, word_error_rate
from tests.helpers import COMMAND, in_subprocess

OTHER = data_folder() / "speech/other"
JFK = read(OTHER / "jfk.wav")
CHAPTERS = [
    sorted(p for p in transcripts() if p.name.startswith(c)) for c in ("260-123440", "1320-122612")
]


@cache
def model_of(name):
    return speechenc.load(f"{trained(name)}:q8_0")


def transcribe(name, samples, **options):
    english = {"language": "en"} if name.startswith("whisper") else {}
    return model_of(name).transcribe(samples, sample_rate=16000, **english | options)


@cache
def texts_of(name):
    return {path: transcribe(name, read(path)).text for path in transcripts()}


@pytest.mark.parametrize("name", ["moonshine-tiny", "whisper-tiny", "whisper-base"])
def test_word_error_rate(name):
    assert (
        word_error_rate(transcripts().values(), texts_of(name).values()) <= stored_rate(name) + 0.3
    )


@pytest.mark.parametrize("name", ["moonshine-tiny", "whisper-base"])
def test_whole_chapters_are_as_good_as_their_utterances(name):
    truths, parts = (
        [" ".join(texts[p] for p in c) for c in CHAPTERS]
        for texts in (transcripts(), texts_of(name))
    )
    joined = [transcribe(name, np.concatenate([*map(read, paths)])).text for paths in CHAPTERS]
    assert word_error_rate(truths, joined) <= word_error_rate(truths, parts) + 1


@pytest.mark.parametrize("name", ["moonshine-tiny", "whisper-tiny"])
def test_batched_and_one_by_one_are_the_same(name, monkeypatch):
    samples = np.concatenate([*map(read, CHAPTERS[0][:9])])
    together = transcribe(name, samples, chunk=10)
    monkeypatch.setattr("speechenc.pipeline.transcription.MOST_STREAMS", 1)
    assert transcribe(name, samples, chunk=10) == together
    assert len(together.segments) >= 5


@pytest.mark.parametrize("name", ["moonshine-tiny", "whisper-tiny"])
@pytest.mark.parametrize("chunk", [None, 13])
def test_nothing_is_doubled_or_lost_at_a_cut(name, chunk):
    result = transcribe(name, np.tile(JFK, 12), chunk=chunk)
    text, starts = result.text.lower(), [segment.start for segment in result.segments]
    assert (text.count("fellow"), text.count("country")) == (12, 24)
    assert starts == sorted(starts)
    assert result.duration == pytest.approx(132)


@pytest.mark.parametrize("name", ["moonshine-tiny", "whisper-tiny"])
def test_quiet_speech_and_a_single_word_give_their_text(name):
    assert "what you can do for your country" in transcribe(name, JFK / 100).text
    assert "country" in transcribe(name, JFK[157600:167200]).text.lower()


def test_a_beam_finds_the_text():
    assert "ask what you can do" in transcribe("whisper-tiny", JFK, beam=4).text


def test_languages_are_detected_and_their_scripts_intact():
    reference = load_reference(trained("whisper-base"))
    for line in (OTHER / "transcripts.tsv").read_text().splitlines():
        name, _, truth = line.split("\t")
        samples = read(OTHER / name)
        token = int(reference.whole.detect_language(reference.features(samples)))
        result = transcribe("whisper-base", samples, language=None, words=True)
        assert f"<|{result.language}|>" == reference.tokenizer.id_to_token(token)
        if result.language in ("ja", "zh"):
            assert "\ufffd" not in result.text
            assert jiwer.cer(truth.replace(" ", ""), result.text.replace(" ", "")) < 0.6
            assert "".join(word.word for word in result.words) == result.text.replace(" ", "")


def test_whispers_word_starts_agree_with_alignment():
    aligner, gaps = speechenc.load("wav2vec2-base-960h:q8_0"), []
    for paths in CHAPTERS:
        samples = np.concatenate([*map(read, paths)])
        result = transcribe("whisper-base", samples, words=True)
        aligned = aligner.align(samples, result.text, sample_rate=16000)
        gaps += [a.start - b.start for a, b in zip(result.words, aligned.words, strict=True)]
    assert np.mean(np.abs(gaps) <= 0.2 + 1e-9) >= 0.9


def test_the_english_aligner_times_other_languages_as_whisper_does():
    def starts_by_character(samples, **options):
        words = transcribe("whisper-base", samples, language=None, **options).words
        firsts = np.cumsum([0, *(len(word.word) for word in words)])
        return {first: word.start for first, word in zip(firsts, words, strict=False)}

    gaps = []
    for samples in map(read, OTHER.glob("fleurs-*")):
        aligned = starts_by_character(samples, aligner="wav2vec2-base-960h:q8_0")
        own = starts_by_character(samples, words=True)
        gaps += [start - aligned.get(first, np.inf) for first, start in own.items()]
    assert np.mean(np.abs(gaps) <= 0.3) >= 0.9


def test_a_japanese_full_stop_takes_no_pause():
    samples = read(OTHER / "fleurs-ja-1837.wav")
    paused = np.concatenate([samples, np.zeros(5 * 16000, np.float32)])
    last = transcribe("whisper-base", paused, language="ja", words=True).words[-1]
    heard = model_of("wav2vec2-base-960h").ctc(paused, sample_rate=16000).words[-1]
    assert last.word.endswith("。")
    assert last.end == pytest.approx(heard.end, abs=0.5)


@pytest.mark.parametrize("model", ["whisper-base:q8_0", trained("moonshine-tiny")])
def test_subtitles_parse_and_follow_the_speech(cli, model, tmp_path):
    for name in ("talk.srt", "talk.vtt"):
        assert cli("transcribe", OTHER / "jfk.wav", "-m", model, "-o", name).status == 0
    cues = list(srt.parse((tmp_path / "talk.srt").read_text()))
    assert [cue.content for cue in cues] == [cue.text for cue in webvtt.read("talk.vtt")]
    assert cues[0].content.startswith("And so")
    assert cues[-1].content.endswith("country.")
    assert 10 < cues[-1].end.total_seconds() <= 11


def test_align_keeps_the_spelling_of_its_transcript(cli, tmp_path):
    text = (
        "And so, my fellow Americans: ask not what your country can do for you - "
        "ask what YOU can do 4 your country!"
    )
    (tmp_path / "speech.txt").write_text(text)
    record = json.loads(cli("align", OTHER / "jfk.wav", "speech.txt", "-f", "json").text)
    assert [word["word"] for each in record["segments"] for word in each["words"]] == text.split()


def test_a_pipe_from_a_file_gives_what_the_file_does():
    arguments = ("transcribe", "-m", f"{trained('moonshine-tiny')}:q8_0")
    piped = in_subprocess(*arguments, "-", input=(OTHER / "jfk.wav").read_bytes())
    assert piped.text == in_subprocess(*arguments, OTHER / "jfk.wav").text


def test_a_live_stream_prints_at_its_pauses():
    model = f"{trained('moonshine-tiny')}:q8_0"
    command = [*COMMAND, "transcribe", "-", "--raw", "f32le", "--rate", "16000", "-m", model]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        for part in np.split(JFK[:96000], 60):
            process.stdin.write(part.tobytes())
            time.sleep(0.1)
        # The pipe is still open, so this would hang if text waited for its end.
        assert b"fellow" in process.stdout.read(100)
        process.stdin.close()
