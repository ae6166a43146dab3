"""The commands that take audio."""

from typing import Annotated, Any

from typer import Argument

from speechenc.cli.flags import with_flags
from speechenc.errors import UsageError
from speechenc.options import Align, Ctc, Encode, Task, Transcribe, Vad
from speechenc.system import is_folder


def _run(task: type[Task], values: dict[str, Any], *also_reads: str) -> int:
    from speechenc.cli.running import run_command  # `--help` needs neither NumPy nor ggml.

    return run_command(task, values, also_reads)


@with_flags(Encode, without="decoder words max_line_width max_line_count")
def encode(**values: Any) -> int:
    """Turn speech into embeddings.

    speechenc encode talk.mp3 --layer 6 -o talk.npy
    speechenc encode recordings/ --layer all --pool mean -o layers.parquet
    """
    return _run(Encode, values)


@with_flags(Ctc, without="attention decoder")
def ctc(**values: Any) -> int:
    """Read text, word times or log-probabilities off a CTC head.

    speechenc ctc talk.mp3 --words
    speechenc ctc talk.mp3 -o log-probabilities.npz
    """
    return _run(Ctc, values)


@with_flags(Transcribe)
def transcribe(**values: Any) -> int:
    """Write text or subtitles with a model's decoder.

    For 25 European languages, -m parakeet-tdt-0.6b-v3:q8_0 makes far fewer errors than the default.

    speechenc transcribe talk.mp3
    speechenc transcribe videos/ -f srt -o subtitles/
    """
    return _run(Transcribe, values)


@with_flags(Align, without="attention decoder words inputs manifest workers shard scheduler")
def align(
    audio: Annotated[
        str, Argument(metavar="AUDIO", help="An audio or video file, or - for a pipe.")
    ],
    text_file: Annotated[
        str | None, Argument(metavar="TEXT_FILE", help="What is said in it: text, SRT or WebVTT.")
    ] = None,
    **values: Any,
) -> int:
    """Time every word of a known transcript, or retime subtitles.

    speechenc align talk.mp3 talk.txt -o talk.srt
    speechenc align talk.mp4 late.srt -o talk.srt
    """
    from speechenc.align.transcripts import read_transcript

    if text_file is None or is_folder(audio):
        raise UsageError("align takes one recording and then its transcript")
    values |= {"inputs": [audio], "text": read_transcript(text_file), "words": True}
    return _run(Align, values, text_file)


@with_flags(Vad, without="attention decoder words max_line_width max_line_count chunk")
def vad(**values: Any) -> int:
    """Find where speech is.

    speechenc vad talk.mp3 -o talk.tsv
    speechenc vad recordings/ --min-silence 0.5 -o speech.rttm
    """
    return _run(Vad, values)
