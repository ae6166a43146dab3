"""What a whisper.cpp file leaves unsaid about its tokens. Its vocabulary size implies it all."""

from typing import Any

from speechenc.store.model_file import ModelFile
from speechenc.store.ranked_tokens import pieces, ranked_vocabulary, ranks_of

_ENGLISH_ONLY_SIZE = 51864
_TIMESTAMPS = [f"{step / 50:.2f}" for step in range(1501)]
_TASKS = ["translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps"]
_LANGUAGES = """
    en zh de es ru ko fr ja pt tr pl ca nl ar sv it id hi fi vi he uk el ms cs ro da hu ta no th ur
    hr bg lt la mi ml cy sk te fa lv bn sr az sl kn et mk br eu is hy ne mn bs kk sq sw gl mr pa si
    km sn yo so af oc ka be tg sd gu am yi lo uz fo ht ps tk nn mt sa lb my bo tl mg as tt haw ln ha
    ba jw su yue
"""
_ANNOTATIONS = r"""
    " # ( ) * + / : ; < = > @ [ \ ] ^ _ ` { | } ~ 「 」 『 』 << >> <<< >>> -- --- -( -[ (' ("
    (( )) ((( ))) [[ ]] {{ }} ♪♪ ♪♪♪
"""
_MUSIC = "♩♪♫♬♭♮♯"


def is_multilingual(file: ModelFile) -> bool:
    return bool(file.metadata["n_vocab"] > _ENGLISH_ONLY_SIZE)


def end_token(file: ModelFile) -> int:
    """The end token's number, which is also the count of ordinary tokens."""
    return 50256 + is_multilingual(file)


def start_token(file: ModelFile) -> int:
    return end_token(file) + 1


def no_timestamps_token(file: ModelFile) -> int:
    return int(file.metadata["n_vocab"] - len(_TIMESTAMPS) - 1)


def _task_tokens(file: ModelFile) -> range:
    return range(no_timestamps_token(file) + 1)[-len(_TASKS) :]


def language_slots(file: ModelFile) -> list[str]:
    """The languages that have a token, in order. English-only models have them too."""
    return _LANGUAGES.split()[: _task_tokens(file).start - start_token(file) - 1]


def _ordinary(file: ModelFile) -> list[bytes]:
    tokens: list[bytes] = file.metadata["tokens"][: end_token(file)]
    return tokens + [b""] * (end_token(file) - len(tokens))


def suppressed(file: ModelFile) -> list[int]:
    """The tokens that OpenAI never lets out: speaker tags, brackets, music and prompt tokens."""
    ranks = ranks_of(_ordinary(file))
    texts = [space + mark for mark in _ANNOTATIONS.split() for space in ("", " ")] + [" -", " '"]
    notes = [space + note for note in _MUSIC for space in ("", " ")]
    banned = [text.encode() for text in texts] + [pieces(n.encode(), ranks)[0] for n in notes]
    numbers = {ranks[token] for token in banned if token in ranks}
    return [*sorted(numbers), start_token(file), *_task_tokens(file)[:-1]]


def suppressed_first(file: ModelFile) -> list[int]:
    """The tokens that may not begin a transcript: a lone space, and the end."""
    return [*(n for n, token in enumerate(_ordinary(file)) if token == b" "), end_token(file)]


def vocabulary(file: ModelFile) -> dict[str, Any]:
    controls = ["endoftext", "startoftranscript", *language_slots(file), *_TASKS]
    return ranked_vocabulary(
        _ordinary(file), [f"<|{name}|>" for name in controls], [f"<|{t}|>" for t in _TIMESTAMPS]
    )
