"""What a user meets before any model runs: the package's names, and a system that lacks a part."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import speechenc
from tests.helpers import SAMPLE, in_subprocess

_AS_IF_ON_WINDOWS = """
import sys
sys.platform, sys.modules["fcntl"], sys.modules["resource"] = "win32", None, None
"""


def run_script(script, *arguments):
    return in_subprocess(*arguments, command=[sys.executable, "-c", script])


def test_completion_in_a_prompt_sees_the_lazy_names():
    assert {"load", "Model", "AudioError"} <= set(dir(speechenc))
    assert not hasattr(speechenc, "lode")


def test_windows_gets_one_line():
    command = _AS_IF_ON_WINDOWS + "from speechenc.__main__ import main; main()"
    run_script(command, "encode", SAMPLE).assert_fails(1, "Windows", "WSL")
    library = run_script(_AS_IF_ON_WINDOWS + "import speechenc; speechenc.load()")
    assert "DeviceError: speechenc does not run on Windows" in library.err.splitlines()[-1]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("not a library")])
def test_a_missing_or_broken_ggml_gives_the_remedy(small_gguf, tmp_path, monkeypatch, damage):
    copy = shutil.copytree(Path(find_spec("ggml").origin).parent, tmp_path / "ggml")
    for library in list(copy.rglob("libggml*")):
        damage(library)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    outcome = in_subprocess("encode", SAMPLE, "-m", small_gguf)
    outcome.assert_fails(1, "cannot load ggml", "pip install --force-reinstall")
