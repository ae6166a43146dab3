"""Where a server listens, who may use it, and its limits. `--help` reads this too."""

import json
import math
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from speechenc.errors import UsageError

KEY_VARIABLE = "SPEECHENC_API_KEY"
LOCAL_HOSTS = ("127.0.0.1", "localhost", "::1")
MEGABYTE = 10**6


@dataclass(frozen=True, kw_only=True)
class ServeOptions:
    host: str = LOCAL_HOSTS[0]
    port: int = 8000
    api_key: str | None = field(default=None, repr=False)
    max_upload: float = 100
    """Megabytes in a request's body."""
    max_duration: float = 7200
    """Seconds of audio in an upload."""
    max_result: float = 1000
    """Megabytes of embeddings or log-probabilities in a response, as float32."""
    max_requests: int = 128
    """Those under way: uploading, waiting, running or live."""
    idle_timeout: float = 60
    """Seconds for which a client may send nothing, or take nothing, when it is its turn."""

    def __post_init__(self) -> None:
        if self.host not in LOCAL_HOSTS and not self.api_key:
            raise UsageError(
                f"--host {self.host or repr('')} needs an API key; "
                f"set {KEY_VARIABLE}, or give --api-key-file"
            )
        if not 0 <= self.port < 2**16:
            raise UsageError(f"the port must be from 0 to 65535, not {self.port}")
        for name in ("max_upload", "max_duration", "max_result", "max_requests", "idle_timeout"):
            if not 0 < (limit := getattr(self, name)) < math.inf:
                raise UsageError(f"--{name.replace('_', '-')} must be more than 0, not {limit:g}")


def read_api_key(file: Path | None) -> str | None:
    """The key in the file, or else the one in the environment, if any."""
    if file:
        data = file.read_bytes()
        text = data.decode(json.detect_encoding(data), "replace")
    elif not (text := os.environ.get(KEY_VARIABLE, "")):
        return None
    if not re.fullmatch("[!-~]+", key := text.strip()):
        raise UsageError(f"{file or KEY_VARIABLE}: an API key is one word of ASCII characters")
    return key
