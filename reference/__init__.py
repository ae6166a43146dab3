"""The transformers models that speechenc is measured against, for tests and benchmarks.

Each module in `families` has `MODEL_TYPES`, a `Reference` subclass called `Model`, and `SMALL`:
functions that save a small checkpoint into a folder, by name. `PUBLISHED` does the same at full
size, for benchmarks. `checkpoints` and `corpus` do not need PyTorch.
"""

import importlib
import json
from pathlib import Path


def family_modules():
    paths = sorted(Path(__file__).with_name("families").glob("[a-z]*.py"))
    return [importlib.import_module(f"reference.families.{path.stem}") for path in paths]


def save_published(name, folder):
    """A checkpoint of random weights whose encoder has that model's size."""
    makers = [getattr(module, "PUBLISHED", {}) for module in family_modules()]
    next(each[name] for each in makers if name in each)(folder)


def load_reference(folder):
    model_type = json.loads(Path(folder, "config.json").read_text())["model_type"]
    return next(each for each in family_modules() if model_type in each.MODEL_TYPES).Model(folder)
