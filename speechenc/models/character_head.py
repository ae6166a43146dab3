"""A CTC head over characters: its config, and where checkpoints and GGUFs keep its symbols."""

from dataclasses import dataclass

from speechenc.models.dialect import Key, may_be_zero
from speechenc.store.model_file import ModelFile, setting
from speechenc.store.vocabulary import ENCODER_ONLY_KEY, TOKENS, read_vocabulary
from speechenc.text.alphabet import Alphabet


@dataclass(frozen=True, kw_only=True)
class CharacterHeadConfig:
    symbols: tuple[str, ...] = ()
    """The text of each output; empty for a model that was only pre-trained."""
    blank: int = may_be_zero(0)
    space: str = "|"

    def alphabet(self) -> Alphabet | None:
        if self.symbols and self.blank >= len(self.symbols):
            raise ValueError(f"blank {self.blank} is not among the {len(self.symbols)} symbols")
        return Alphabet(self.symbols, self.blank, self.space) if self.symbols else None


RANDOM_SYMBOLS = ("<pad>", "<s>", "</s>", "<unk>", *"|'ABCDEFGHIJKLMNOPQRSTUVWXYZ")


def find_blank(symbols: list[str], names: tuple[str, ...] = ("<pad>", "[PAD]")) -> int:
    """The number of the blank, which is the padding token. Files often misstate it; names hold."""
    return next((symbols.index(name) for name in names if name in symbols), 0)


def _symbols(checkpoint: ModelFile) -> list[str]:
    head = checkpoint.tensors.get("lm_head.weight")
    if head is None or ENCODER_ONLY_KEY in checkpoint.metadata:
        return []
    symbols: list[str] = read_vocabulary(checkpoint.path, head.shape[0])[TOKENS]
    if setting(checkpoint, "tokenizer.do_lower_case"):
        return [symbol.lower() if len(symbol) == 1 else symbol for symbol in symbols]
    return symbols


def _blank(checkpoint: ModelFile) -> int:
    padding = setting(checkpoint, "tokenizer.pad_token|tokenizer.pad_token.content")
    return find_blank(_symbols(checkpoint), (padding, "<pad>", "[PAD]"))


CHECKPOINT_KEYS: dict[str, Key] = {
    "symbols": _symbols,
    "blank": _blank,
    "space": "tokenizer.word_delimiter_token|tokenizer.word_delimiter_token.content",
}
GGUF_KEYS: dict[str, Key] = {
    "symbols": TOKENS,
    "blank": "tokenizer.ctc.blank_token_id",
    "space": "tokenizer.ctc.word_delimiter",
}
