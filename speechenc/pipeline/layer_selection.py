"""Reading a choice of layers, such as `6`, `-1`, `0,6,12`, `3-9`, `all` or `encoder`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import cast

from speechenc.errors import UsageError
from speechenc.options import LayerChoice
from speechenc.results import Layer

_NAMES = ("output", "encoder", "features")
_NUMBER = r"-?\d{1,9}"


@dataclass(frozen=True)
class Selection:
    layers: tuple[Layer, ...]
    stacked: bool
    """Whether the result has an axis for layers, as it does for any list or range."""


def select_layers(choice: LayerChoice, depth: int) -> Selection:
    is_list = not isinstance(choice, str | Integral)
    text = ",".join(map(str, cast(Iterable[int], choice))) if is_list else str(choice)
    text = text.strip().lower()
    if text in _NAMES and not is_list:
        return Selection((cast(Layer, text),), stacked=False)
    numbers: list[Layer] = []
    for part in (f"0-{depth}" if text == "all" else text).split(","):
        match = re.fullmatch(rf"\s*({_NUMBER})\s*(?:-\s*({_NUMBER})\s*)?", part)
        ends = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        first, last = (end + depth + 1 if end < 0 else end for end in ends)
        if not 0 <= first <= last <= depth:
            raise UsageError(
                f"no layer {text!r}: give blocks from 0 to {depth} (as in 1, 0,1, 0-1 or all; "
                f"-1 is the last), or else just one of {', '.join(_NAMES)}"
            )
        numbers += range(first, last + 1)
    return Selection(tuple(numbers), stacked=is_list or not re.fullmatch(_NUMBER, text))
