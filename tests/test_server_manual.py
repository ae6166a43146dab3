"""The manual's examples that call a server, against one with a small model."""

import shutil
import subprocess

import pytest

from tests import stand_ins
from tests.manual import PAGES, blocks
from tests.serving import loaded, serving
from tests.test_docs import SERVER_ADDRESS


def examples(language):
    found = [block for page in PAGES for block in blocks(page, language) if SERVER_ADDRESS in block]
    assert found
    return pytest.mark.parametrize("example", found, ids=range(len(found)))


@pytest.fixture(scope="module")
def server(checkpoint, tmp_path_factory):
    paths = stand_ins.models(checkpoint, tmp_path_factory.mktemp("models"))
    name = "wav2vec2-base-960h"
    with loaded({name: paths[name]}) as models, serving(models) as address:
        yield address


@pytest.fixture
def script(example, server, tmp_path, monkeypatch):
    monkeypatch.chdir(stand_ins.write_inputs(tmp_path))
    for variable in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(variable, "*")
    return example.replace(SERVER_ADDRESS, f"{server.host}:{server.port}")


@examples("python")
def test_python_examples(script, capsys):
    exec(script, {})
    assert capsys.readouterr().out.strip()


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@examples("sh")
def test_shell_examples(script):
    calls = [line for line in script.replace("\\\n", " ").splitlines() if line.startswith("curl ")]
    assert subprocess.check_output(" && ".join(calls), shell=True)
