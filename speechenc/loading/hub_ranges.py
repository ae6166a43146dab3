"""Fetching a few tensors of a safetensors file on the hub, by byte ranges."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speechenc.files import replacing

_MOST_SHARE = 0.1
"""Of a file. More is fetched with the whole, which is checked, resumed and shared with others."""
_BLOCK = 2**25


def _read(url: str, start: int, stop: int) -> bytes | None:
    """Those bytes, or `None` from a server that would send the whole file."""
    import huggingface_hub.utils
    from huggingface_hub import constants

    utils: Any = huggingface_hub.utils
    headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
    options: dict[str, Any] = {
        "headers": utils.build_hf_headers(headers=headers),
        "timeout": constants.HF_HUB_DOWNLOAD_TIMEOUT,
    }
    with utils.http_stream_backoff("GET", url, **options) as response:
        utils.hf_raise_for_status(response)
        return response.read() if response.status_code == 206 else None


def _read_exactly(url: str, start: int, stop: int) -> bytes:
    if len(data := _read(url, start, stop) or b"") != stop - start:
        raise ValueError("a part of it came with the wrong length")
    return data


@dataclass(frozen=True)
class ShardPart:
    url: str
    start: int
    """Where the shard's tensors begin."""
    entries: dict[str, Any]
    """Those of its header that are wanted."""

    @property
    def size(self) -> int:
        return sum(last - first for first, last in self._ranges())

    def _ranges(self) -> list[list[int]]:
        return [entry["data_offsets"] for entry in self.entries.values()]

    def download(self, path: Path) -> None:
        """Write the tensors as a safetensors file of their own."""
        header, size = {}, 0
        for (name, entry), (first, last) in zip(self.entries.items(), self._ranges(), strict=True):
            header[name] = entry | {"data_offsets": [size, size := size + last - first]}
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, draft.open("wb") as file:
            file.write(struct.pack("<Q", len(text)) + text)
            for first, last in self._ranges():
                for start in range(self.start + first, self.start + last, _BLOCK):
                    stop = min(start + _BLOCK, self.start + last)
                    file.write(_read_exactly(self.url, start, stop))


def small_part(url: str, size: int, prefixes: tuple[str, ...]) -> ShardPart | None:
    """The tensors with those prefixes, if they are a small part of a file of `size` bytes."""
    if not (length := _read(url, 0, 8)):
        return None
    if (start := 8 + int.from_bytes(length, "little")) > min(size, _BLOCK):
        return None
    header = json.loads(_read_exactly(url, 8, start))
    part = ShardPart(
        url, start, {k: entry for k, entry in header.items() if k.startswith(prefixes)}
    )
    return part if part.size <= _MOST_SHARE * size else None
