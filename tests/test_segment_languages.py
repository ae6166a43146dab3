"""Each segment has its language, and a transcript the one that is spoken longest."""

import io
import json
import shutil

import pyarrow.parquet as pq
import pytest

from speechenc.output.parquet import join_parts, split_parts, write_transcript
from speechenc.output.sink import Sink
from speechenc.output.text_formats import write_json
from speechenc.results import Segment, Transcript
from tests.test_saved_runs import SAVED


def piece(language, *spans):
    segments = tuple(Segment(start, end, "x", language=own) for start, end, own in spans)
    return Transcript(model="m", duration=30, window=30, segments=segments, language=language)


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([piece("en", (0, 2, "en"), (2, 9, "de")), piece("en", (9, 10, "en"))], "de"),
        ([piece("de", (0, 4, "de")), piece("en", (4, 7, "en"), (7, 9, "en")), piece("de")], "en"),
        ([piece("es", (0, 9, None)), piece("en", (9, 10, None))], "es"),
        ([piece("fr"), piece(None)], "fr"),
        ([piece(None, (0, 1, None))], None),
    ],
)
def test_the_language_is_the_one_spoken_longest(pieces, expected):
    write_json(Sink(file := io.BytesIO(), "a", "a.wav"), iter(pieces))
    record = json.loads(file.getvalue())
    assert Transcript.join(pieces).language == record["language"] == expected
    own = [segment.language for each in pieces for segment in each.segments]
    assert [segment["language"] for segment in record["segments"]] == own


@pytest.mark.parametrize("order", [1, -1])
def test_a_table_without_languages_is_extended_with_them(tmp_path, order):
    old, new, table = tmp_path / "old", tmp_path / "new", tmp_path / "all.parquet"
    shutil.copy(SAVED / "whisper.parquet", table)
    (before,) = pq.read_table(table).to_pylist()
    with old.open("wb") as file:
        for copy in split_parts(table):
            copy(file)
    with new.open("wb") as file:
        write_transcript(Sink(file, "b", "b.wav"), iter([piece("en", (0, 9, "de"))]))
    join_parts([old, new][::order], table, [{}, {}])
    kept, added = pq.read_table(table).to_pylist()[::order]
    lacking = dict.fromkeys(["language", "avg_logprob", "no_speech_prob"])
    assert kept == before | {"segments": [s | lacking for s in before["segments"]]}
    assert (added["language"], added["segments"][0]["language"]) == ("de", "de")
