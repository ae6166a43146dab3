"""The transformers models that speechenc is measured against, for tests and benchmarks.

Each family's module has a `Reference` subclass called `Model`, and `SMALL`: functions that save a
small checkpoint into a folder, by name. Only `checkpoints` can be imported without PyTorch.
"""

import importlib
import json
from pathlib import Path

MODULES = {
    "hubert": "wav2vec2",
    "moonshine": "moonshine",
    "wav2vec2": "wav2vec2",
}
"""By `model_type`."""


def load_reference(folder):
    model_type = json.loads(Path(folder, "config.json").read_text())["model_type"]
    return importlib.import_module(f"reference.{MODULES[model_type]}").Model(folder)
