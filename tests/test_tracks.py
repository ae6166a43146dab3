"""Which of a file's audio tracks is read."""

import logging
from pathlib import Path

import numpy as np
import pytest

from reference.checkpoints import voice_like
from speechenc import AudioError, UsageError, count_channels
from speechenc.audio.speech import open_speech
from speechenc.options import Transcribe
from tests.corpora import results
from tests.recordings import fifo_with, heard, write_tracks

FILM = [
    ({"language": "eng"}, "comment"),
    ({"language": "ger"}, "default"),
    ({"language": "eng", "title": "Audio Description"}, ""),
    ({"language": "eng"}, ""),
    ({"language": "pt-PT"}, ""),
    ({"language": "pt-BR"}, ""),
    ({"language": "fra", "title": "Commentaire du réalisateur"}, ""),
    ({"language": "fre"}, "visual_impaired"),
    ({"language": "tlh"}, ""),
]


def numbered(path, tracks):
    """Every sample of a track is its number."""
    return write_tracks(path, [(np.full(1600, n), *each) for n, each in enumerate(tracks)])


def chosen(path, **options):
    with open_speech(path, Transcribe(**options)) as speech:
        return next(speech.pieces)[0]


@pytest.mark.parametrize(
    ("options", "number"),
    [
        ({}, 1),
        *(({"track": each}, int(each)) for each in (0, 8, "2", np.int64(4))),
        *(({"track": each}, 1) for each in ("de", "deu", "ger", "German", "de-CH")),
        ({"track": "en"}, 3),
        ({"track": "pt"}, 4),
        ({"track": "pt_BR"}, 5),
        ({"track": "fr"}, 7),
        ({"track": "TLH"}, 8),
        ({"language": "en"}, 3),
        ({"language": "ja"}, 1),
        ({"language": "en", "track": 0}, 0),
        ({"language": "en", "track": "de"}, 1),
    ],
    ids=str,
)
def test_the_choice(tmp_path, options, number):
    path = numbered(tmp_path / "a.mkv", FILM)
    assert chosen(path, **options) == number
    assert chosen(fifo_with(tmp_path / "fifo", path.read_bytes()), **options) == number


def test_a_commentary_is_not_taken_for_the_programme(tmp_path):
    commentary = {"language": "eng", "title": "Director's commentary"}
    path = numbered(tmp_path / "a.mkv", [(commentary, "default"), ({}, "default")])
    assert (chosen(path), chosen(path, language="en"), chosen(path, track="en")) == (1, 1, 0)


def test_a_note_names_the_others_unless_the_choice_is_plain(tmp_path, caplog):
    caplog.set_level(logging.INFO, "speechenc")
    path = numbered(tmp_path / "a.mkv", FILM[:2])
    heard(path, track=0), heard(path, track="de"), heard(numbered(tmp_path / "b.mkv", FILM[:1]))
    count_channels(path)
    assert not caplog.text
    heard(path)
    assert caplog.messages == [
        f"{path}: using audio track 1 (ger); --track picks from 0 (eng, commentary)"
    ]


@pytest.mark.parametrize("track", [2, "es", "nonsense"])
def test_an_unknown_track_lists_those_there_are(tmp_path, track):
    path = numbered(tmp_path / "a.mkv", [FILM[1], ({"title": "Raw"}, "")])
    with pytest.raises(AudioError) as caught:
        heard(path, track=track)
    assert str(caught.value).endswith(f'track {track}; it has 0 (ger), 1 (no language, "Raw")')


@pytest.mark.parametrize("track", [-1, "-1", "", 0.5])
def test_what_cannot_be_a_track(track):
    with pytest.raises(UsageError, match="the track must be"):
        Transcribe(track=track)


def test_an_array_has_no_tracks():
    with pytest.raises(UsageError, match="no tracks"):
        heard(np.zeros(1600), sample_rate=16000, track="en")


@pytest.fixture
def dubbed(tmp_path):
    """German in mono, and English in stereo."""
    voices = np.stack([voice_like(8000, seed) for seed in range(3)], 1)
    tracks = [(voices[:, 0], *FILM[1]), (voices[:, 1:], *FILM[3])]
    return write_tracks(tmp_path / "a.mkv", tracks)


def test_channels_are_those_of_the_track(cli, small_gguf, dubbed):
    counts = [count_channels(dubbed, **each) for each in ({}, {"track": 1}, {"language": "en"})]
    assert counts == [1, 2, 2]
    assert (
        cli(*f"encode a.mkv -m {small_gguf} --track en --channel each -o out/".split()).status == 0
    )
    assert sorted(results()) == ["a.ch0.npy", "a.ch1.npy"]


def test_the_note_comes_once_for_all_channels(cli, small_gguf):
    write_tracks("a.mkv", [(np.zeros((8000, 2)), *each) for each in FILM[:2]])
    assert (
        cli(*f"encode a.mkv -m {small_gguf} --channel each -o out/".split()).err.count("--track")
        == 1
    )


def test_a_result_resumes_only_for_the_same_track(cli, small_gguf, dubbed):
    command, result = f"encode a.mkv -m {small_gguf} -o out/ --track", Path("out/a.npy")
    cli(*f"{command} 0".split())
    german, written = result.read_bytes(), result.stat().st_mtime_ns
    assert (cli(*f"{command} 0".split()).status, result.stat().st_mtime_ns) == (0, written)
    assert cli(*f"{command} 1".split()).status != 0
    assert cli(*f"{command} 1 --overwrite".split()).status == 0
    assert result.read_bytes() != german
