"""What a user meets before any model runs: the package's names, and a system that lacks a part."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

import speechenc
from tests.helpers import SAMPLE, in_subprocess


def test_completion_in_a_prompt_sees_the_lazy_names():
    assert {"load", "Model", "AudioError"} <= set(dir(speechenc))
    assert not hasattr(speechenc, "lode")


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("not a library")])
def test_a_missing_or_broken_ggml_gives_the_remedy(small_gguf, tmp_path, monkeypatch, damage):
    copy = shutil.copytree(Path(find_spec("ggml").origin).parent, tmp_path / "ggml")
    for library in list(copy.glob("lib/*ggml*")):
        damage(library)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    outcome = in_subprocess("encode", SAMPLE, "-m", small_gguf)
    outcome.assert_fails(1, "cannot load ggml", "pip install --force-reinstall")
