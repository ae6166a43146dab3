"""The fields of each request. Only these reach a task, so none can name a path or an aligner."""

from pathlib import PurePath
from typing import Any, Literal, Self

from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field, model_validator

from speechenc.align.transcripts import transcript_of
from speechenc.errors import AudioError
from speechenc.options import WIDEST_BEAM, OutputType, Pool
from speechenc.server.refusals import Refusal

LARGEST_TEXT = 2**20
_LONGEST_PROMPT = 10_000

TextFormat = Literal["json", "text", "srt", "vtt", "tsv", "ctm"]


class Fields(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str | None = None


class Upload(Fields):
    file: UploadFile


class Decoding(Fields):
    language: str | None = Field(None, max_length=100)
    prompt: str = Field("", max_length=_LONGEST_PROMPT)
    beam: int = Field(1, ge=1, le=WIDEST_BEAM)


class Transcription(Upload, Decoding):
    """OpenAI's, for translations too."""

    response_format: Literal["json", "text", "srt", "verbose_json", "vtt"] = "json"
    temperature: float = Field(0, ge=0, le=1)
    stream: bool = False
    timestamp_granularities: list[Literal["word", "segment"]] = []
    languages: list[str] = []
    keywords: list[str] = []

    @model_validator(mode="before")
    @classmethod
    def _unbracket(cls, form: Any) -> Any:
        """Clients send a list as `name[]` or `name[0]`. Audio is always cut at its pauses."""
        fields: dict[str, Any] = {}
        for key, value in form.items() if isinstance(form, dict) else ():
            name, is_item, _ = key.partition("[")
            if is_item or isinstance(value, list):
                earlier = fields.get(name, [])
                value = [each for part in (earlier, value) for each in _as_list(part)]
            if name != "chunking_strategy":
                fields[name] = value
        return fields

    @model_validator(mode="after")
    def _take_hints(self) -> Self:
        if len(self.languages) == 1:
            self.language = self.language or self.languages[0]
        self.prompt = " ".join([self.prompt, ", ".join(self.keywords)]).strip()
        Decoding.model_validate({"language": self.language, "prompt": self.prompt})  # Its limits.
        return self


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


class Embedding(Upload):
    response_format: Literal["json", "npy", "npz"] = "json"
    layer: str = Field("output", max_length=200)
    pool: Pool | None = None
    dtype: OutputType = "f32"


class CtcReading(Upload):
    response_format: Literal[TextFormat, "npy", "npz"] = "json"


class Alignment(Upload):
    response_format: TextFormat = "json"
    text: Any
    """A field or a file."""

    def transcript(self) -> str:
        if isinstance(self.text, str):
            data, suffix = self.text.encode(), ""
        else:
            data = self.text.file.read(LARGEST_TEXT + 1)
            suffix = PurePath(self.text.filename or "").suffix
        if len(data) > LARGEST_TEXT:
            raise Refusal(413, "text: it is over the limit of 1 MiB", "upload_too_large", "text")
        try:
            return transcript_of(data, f"text{suffix}")
        except AudioError as error:
            raise Refusal(400, str(error), "invalid_value", "text") from error


class Live(Decoding):
    """The query of the WebSocket's address."""

    sample_rate: int = 16000
    encoding: Literal["s16le", "f32le"] = "s16le"
    channels: int = Field(1, ge=1, le=8)
    translate: bool = False
    words: bool = False
    partial: bool = False
