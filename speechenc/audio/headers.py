"""What headers say of a recording's size, where FFmpeg hides it or puts a guess in its place."""

import re

HEAD_BYTES = 128
"""From a file's start, enough for all that is read here."""

_UNKNOWN_SIZE = 0x7FFF0000
"""The least WAV size that, like 0, was left by a program that could not go back to fill it in."""
_EBML, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_FRAMES_SLACK = 5
_MP3_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")
_FRAME_COUNT = re.compile(rb"(?:(?:Xing|Info)\0\0\0[\x03\x07\x0f]|VBRI\0\x01.{8})(.{4})", re.DOTALL)


def stated_size(head: bytes) -> int | None:
    """The least bytes that a whole RIFF or Matroska file has, if its writer filled that in."""
    if head.startswith(b"RIFF"):
        size = int.from_bytes(head[4:8], "little")
        return size if 0 < size < _UNKNOWN_SIZE else None
    before, _, rest = head.partition(_SEGMENT)
    if head.startswith(_EBML) and len(rest) >= 8:
        # The first bit that is set tells the number's width. All ones after it mean unknown.
        width = 9 - rest[0].bit_length()
        unknown = 2 ** (7 * width) - 1
        size = int.from_bytes(rest[:width]) & unknown
        return None if size == unknown else len(before + _SEGMENT) + width + size
    return None


def id3_size(data: bytes) -> int:
    """The bytes of the ID3v2 tag with which `data` begins, or 0."""
    if not data.startswith(b"ID3"):
        return 0
    return 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(data[6:10])))


def mp3_frames(data: bytes) -> int | None:
    """The number of frames that the Xing or VBRI header in `data` announces."""
    found = _FRAME_COUNT.search(data)
    return int.from_bytes(found[1]) if found else None


class Mp3Joins:
    """Follows the packets of MP3 files joined end to end, with tags and headers among them."""

    def __init__(self) -> None:
        self._frames_due = self._tag_bytes = 0

    @property
    def is_cut(self) -> bool:
        """Whether the packets so far end before the latest header or tag has said."""
        return self._frames_due > _FRAMES_SLACK or self._tag_bytes > 0

    def is_tag(self, packet: bytes) -> bool:
        """Whether the next packet begins with a tag, or inside one."""
        is_inside = self._tag_bytes > 0
        is_first = not is_inside and packet.startswith(_MP3_TAGS)
        if is_first:  # The tags that end one file come before the one that begins the next.
            before, mark, rest = packet.partition(b"ID3")
            self._tag_bytes = len(before) + id3_size(mark + rest)
        self._tag_bytes -= len(packet)
        self._frames_due = mp3_frames(packet) or self._frames_due - 1
        return is_first or is_inside
