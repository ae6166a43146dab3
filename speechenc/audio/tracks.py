"""Choosing one of a file's audio tracks, by its number or its language."""

import re
from dataclasses import dataclass

from av.container import InputContainer
from av.stream import Disposition

from speechenc.errors import AudioError
from speechenc.iso639 import find_language, split_tag

_UNTAGGED = ("", "und", "unk")
_ROLES = {
    "commentary": (Disposition.comment, r"[ck]omm?enta"),
    "audio description": (
        Disposition.visual_impaired | Disposition.descriptions,
        r"descri[bpczç]|deskription|hörfilm",
    ),
}
"""Tracks that are not the programme itself: their flags, and what their titles say instead."""


@dataclass(frozen=True)
class Track:
    number: int
    """Among the audio tracks, from 0."""
    language: str
    """As tagged. A broadcast may give several, with commas."""
    title: str
    role: str
    """Empty for the programme itself."""
    is_default: bool

    def __str__(self) -> str:
        title = self.title and f'"{self.title:.40}"'
        role = "" if self.role in title.lower() else self.role
        facts = ", ".join(filter(None, [self.language or "no language", title, role]))
        return f"{self.number} ({facts})"

    def speaks(self, language: str) -> bool:
        return _code(language) in map(_code, self.language.split(","))


def _code(tag: str) -> str:
    language = find_language(tag)
    return language.code if language else split_tag(tag)[0]


def tracks_of(container: InputContainer) -> list[Track]:
    """The audio tracks, from the one that plays by default to the least likely."""
    best, ranked = container.streams.best("audio"), []
    for number, stream in enumerate(container.streams.audio):
        tags = {key.lower(): value for key, value in stream.metadata.items()}
        language, title = tags.get("language", ""), tags.get("title") or tags.get("name", "")
        named = f"{title} {tags.get('handler_name', '')}".lower()
        roles = (
            role
            for role, (flags, words) in _ROLES.items()
            if stream.disposition & flags or re.search(words, named)
        )
        is_default = bool(stream.disposition & Disposition.default)
        language = "" if language.lower() in _UNTAGGED else language
        track = Track(number, language, title, next(roles, ""), is_default)
        rank = stream.codec_context is None, not is_default, bool(track.role), stream is not best
        ranked.append((rank, number, track))
    return [track for *_, track in sorted(ranked)]


def _in_language(tracks: list[Track], language: str) -> list[Track]:
    """The programme comes before a commentary, and then the region asked for before others."""

    def rank(track: Track) -> tuple[bool, bool, bool]:
        region = split_tag(language)[1]
        is_elsewhere = bool(region) and split_tag(track.language)[1] != region
        return track.role == "commentary", bool(track.role), is_elsewhere

    return sorted((track for track in tracks if track.speaks(language)), key=rank)


def choose_track(
    name: str, tracks: list[Track], wanted: int | str | None, language: str | None
) -> tuple[Track, bool]:
    """The track `wanted`, or else one in `language`, or else the default.

    Also returns whether another could have been meant.
    """
    if not tracks:
        raise AudioError(f"{name}: it has no audio track")
    if wanted is None:
        spoken, default = _in_language(tracks, language) if language else [], tracks[0]
        # An untagged programme is probably in the language of its commentary.
        is_tagged = spoken and (default.language or not spoken[0].role)
        return spoken[0] if is_tagged else default, len(tracks) > 1
    if isinstance(wanted, str) and not wanted.isdecimal():
        fitting = _in_language(tracks, wanted)
    else:
        fitting = [track for track in tracks if track.number == int(wanted)]
    if not fitting:
        raise AudioError(f"{name}: no audio track {wanted}; it has {listed(tracks)}")
    return fitting[0], len(fitting) > 1


def listed(tracks: list[Track]) -> str:
    return ", ".join(map(str, sorted(tracks, key=lambda track: track.number)))
