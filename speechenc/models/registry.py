"""Every family, and the choice among them that a file's own metadata makes."""

from dataclasses import dataclass
from typing import Any

from speechenc.errors import UsageError
from speechenc.models import (
    granite,
    inkling,
    moonshine,
    parakeet,
    qwen3_asr,
    seamless,
    silero,
    wav2vec2,
    whisper,
)
from speechenc.models.dialect import Dialect
from speechenc.models.family import Encoder, Family, Published
from speechenc.models.parameters import Parameters
from speechenc.store.model_file import (
    ARCHITECTURE,
    FORMAT_KEY,
    FORMAT_VERSION,
    ModelFile,
    as_model_error,
    setting,
)

FAMILIES = (
    granite.FAMILY,
    inkling.FAMILY,
    moonshine.FAMILY,
    parakeet.CTC_FAMILY,  # Its files also bear the marks of the next.
    parakeet.FAMILY,
    qwen3_asr.FAMILY,
    seamless.FAMILY,
    seamless.W2V_BERT_FAMILY,
    silero.FAMILY,
    wav2vec2.FAMILY,
    wav2vec2.WAVLM_FAMILY,
    whisper.FAMILY,
)

CATALOGUE: dict[str, tuple[Family, Published]] = {
    name: (family, published) for family in FAMILIES for name, published in family.catalogue.items()
}


def identify(file: ModelFile) -> tuple[Family, Dialect]:
    if (version := setting(file, FORMAT_KEY)) not in (None, *range(1, FORMAT_VERSION + 1)):
        raise file.error(
            f"its format is version {version!r:.20}, and this speechenc reads up to "
            f"{FORMAT_VERSION}; upgrade speechenc, or convert the model again"
        )
    for family in FAMILIES:
        if family.refusal and (reason := family.refusal(file)):
            raise file.error(reason)
    dialects = [(family, dialect) for family in FAMILIES for dialect in family.dialects]
    for family, dialect in dialects:
        if dialect.matches(file):
            dialect.check(file)
            return family, dialect
    key = "model_type" if file.container == "checkpoint" else ARCHITECTURE
    marks = [dialect.marks[key] for _, dialect in dialects if key in dialect.marks]
    known = sorted(
        {str(each) for mark in marks for each in (mark if isinstance(mark, tuple) else [mark])}
    )
    architecture = setting(file, key)
    if architecture in known:
        raise file.error(f"the keys of this {architecture!r} file are in no dialect that is known")
    raise file.error(f"unknown architecture {architecture!r:.60}; known: {', '.join(known)}")


@dataclass(frozen=True)
class Network:
    """A file's encoder, with all of its tensors found and checked."""

    file: ModelFile
    family: Family
    dialect: Dialect
    config: Any
    parameters: Parameters
    encoder: Encoder


def build_network(file: ModelFile, attention: str = "windowed") -> Network:
    family, dialect = identify(file)
    with as_model_error(file):
        if dialect.derive:
            file.tensors.update(dialect.derive(file))
        config: Any = dialect.encoder.read_config(file, family.config)
        if attention == "full":
            if not family.full_attention:
                able = " and ".join(each.name for each in FAMILIES if each.full_attention)
                raise UsageError(f"only {able} has a choice of attention, not {family.name}")
            config = family.full_attention(config)
        parameters = Parameters(dialect.encoder, file)
        return Network(
            file, family, dialect, config, parameters, family.encoder(config, parameters)
        )
