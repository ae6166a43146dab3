"""The markup of a cue: taking it out, and carrying it from one format to the other."""

import html
import re

_JOINER = "\u2060"
_TAGS = {
    "srt": re.compile(r"(?i)(< */? *(?:[ibus]|font\b[^<>]*|br */?) *>|\{\\[^{}]*\}|\{/?[ibu]\})"),
    "vtt": re.compile(r"(<rt\b.*?(?:</rt>|(?=</ruby>))|</?[a-zA-Z][^<>]*>|<\d+:[\d:.]+>)"),
}
"""A reading (`rt`) goes with its tags, since it says again what it stands over."""
_STYLE = re.compile(r"(?i)[<{] *(/?) *([ibu])(?:\.[^>]*)? *[>}]|\{\\([ibu])([01])\}")
_BREAK = re.compile(r"(?i)<br */?>|\\N")
_ENTITY = re.compile(r"&#?\w+;")
_LIKE_SRT_MARKUP = re.compile(r"<(?=\s*[/a-zA-Z>])|\{(?=\\|\w:)|\\(?=[a-zA-Z])|&(?=#?\w+;)|--(?=>)")

_SOUND = re.compile(
    r"""\[[^][]*\] | 【[^【】]*】
    | ^\W*? [(\uff08] [^()\uff08\uff09]* [)\uff09] | \( [^()a-z]*[A-Z][^()a-z]* \)
    | ^\W*? \*[^*]*\* \W*$
    | [♪♫♬] [^♪♫♬]* [♪♫♬]? | ^\#\ .*""",
    re.VERBOSE | re.MULTILINE,
)
"""Descriptions of sounds, and lyrics, which a model of speech cannot follow."""
_SPEAKER = re.compile(r"^\W*([^\W\d][\w.'# -]{0,30}) ?:(?!\S)", re.MULTILINE)


def as_text(text: str, format: str) -> str:
    """Text that a player shows as it is. SRT has no escapes, so a word joiner spoils its tags."""
    if format == "vtt":
        return html.escape(text, quote=False)
    return _LIKE_SRT_MARKUP.sub(f"\\g<0>{_JOINER}", text)


def _parts(text: str, format: str) -> list[str]:
    """Plain text and tags in turn."""
    parts = _TAGS[format].split(_BREAK.sub("\n", text))
    for number in range(0, len(parts), 2):
        unescaped = _ENTITY.sub(lambda found: html.unescape(found[0]), parts[number])
        parts[number] = unescaped.replace(_JOINER, "")
    return parts


def plain(text: str, format: str) -> str:
    return "".join(_parts(text, format)[::2])


def converted(text: str, source: str, target: str) -> str:
    """A cue's text in another format. Italics, bold and underlining are all that both have."""

    def tag(text: str) -> str:
        if not (style := _STYLE.fullmatch(text)):
            return ""
        return f"<{'/' * bool(style[1] or style[4] == '0')}{(style[2] or style[3]).lower()}>"

    if source == target:
        return text
    parts = enumerate(_parts(text, source))
    return "".join(tag(part) if number % 2 else as_text(part, target) for number, part in parts)


def spoken_words(text: str) -> list[str]:
    """The words of plain text, without its sounds, lyrics, dashes and names in capitals."""
    said = _SPEAKER.sub(lambda name: "" if name[1].isupper() else name[0], _SOUND.sub(" ", text))
    return [word for word in said.split() if any(map(str.isalnum, word))]
