import logging
import os
import signal
import tempfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from reference.checkpoints import rebuild
from speechenc.engines.threads.counts import default_threads
from tests.helpers import STORED, Outcome

pytest_plugins = ["tests.systems"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would the processes that tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    """Keep tests out of the user's cache, unless they have named one. Workers inherit it."""
    folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # Windows keeps open files.
    config.add_cleanup(folder.cleanup)
    os.environ.setdefault("SPEECHENC_CACHE", folder.name)


def pytest_xdist_auto_num_workers(config):
    """Only the whole default suite is shared out: the others fill the cores by themselves."""
    is_whole = config.args_source == config.ArgsSource.TESTPATHS
    return min(default_threads(), 4) if is_whole and not config.option.keyword else 0


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SPEECHENC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def believed(monkeypatch):
    """Keep the text of a random transducer, which scores as invented text does."""
    target = "speechenc.models.parakeet.transcriber.ParakeetTranscriber.least_score"
    monkeypatch.setattr(target, None)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """The folder of a small random checkpoint, by its name in `tests/stored`."""
    folder = tmp_path_factory.mktemp("checkpoints")
    return cache(lambda name: rebuild(STORED / name, folder / name))


@pytest.fixture(scope="session")
def small_gguf(checkpoint, tmp_path_factory) -> Path:
    """A small wav2vec2 with a CTC head."""
    import speechenc

    return speechenc.convert(
        checkpoint("wav2vec2-base"), tmp_path_factory.mktemp("gguf") / "small.gguf"
    )


@pytest.fixture
def cli(capsysbinary, tmp_path, monkeypatch):
    """Run the command line in this process, in an empty folder."""
    from speechenc.cli.app import run

    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        capsysbinary.readouterr()
        status = run([str(argument) for argument in arguments])
        out, err = capsysbinary.readouterr()
        return Outcome(status, out, err.decode())

    yield invoke
    logging.getLogger("speechenc").setLevel(logging.NOTSET)  # `-q` would outlive the test.


@pytest.fixture(scope="module")
def models(checkpoint, small_gguf):
    from tests.serving import small_models

    with small_models(checkpoint, small_gguf) as models:
        yield models


@pytest.fixture(scope="module")
def server(models):
    from tests.serving import serving

    with serving(models) as address:
        yield address
