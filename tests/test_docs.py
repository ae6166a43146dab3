"""The manual's examples run, on small models in place of the named ones, and its links lead
somewhere. `tests/reference/test_manual.py` checks the output that it shows."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from urllib.parse import urlsplit

import pytest
import typer

import speechenc
from reference.checkpoints import voice_like
from speechenc.bench import isolation, rows
from speechenc.cli.app import app
from speechenc.models import registry
from tests import stand_ins
from tests.manual import PAGES, ROOT, anchors, blocks, commands, languages, links

OTHER_PROGRAMS = {
    "arecord",
    "dask",
    "jq",
    "pip",
    "pipx",
    "pytest",
    "python",
    "python3",
    "ssh",
    "uv",
}
"""These install, measure, or need other machines, so they are not run."""
SERVER_ADDRESS = "127.0.0.1:8000"
"""`test_server_manual.py` runs the examples that call it, against a server of its own."""
PLACEHOLDERS = {"$SLURM_ARRAY_TASK_ID": "0", "{}": "0"}


def examples(language):
    return pytest.mark.parametrize(
        "example",
        [
            pytest.param(block, id=f"{page}-{number}")
            for page in PAGES
            for number, block in enumerate(blocks(page, language), 1)
            if SERVER_ADDRESS not in block
        ],
    )


@pytest.fixture(scope="module")
def originals(checkpoint, tmp_path_factory):
    inputs, models = map(tmp_path_factory.mktemp, ("inputs", "models"))
    return stand_ins.write_inputs(inputs), stand_ins.models(checkpoint, models)


@pytest.fixture
def users_folder(originals, tmp_path, monkeypatch):
    inputs, models = originals
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path, dirs_exist_ok=True))
    for name, target in models.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).symlink_to(target)
    # A model with no stand-in is an error, not a download.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    # A process for each row of a sweep would take a minute.
    for module in (isolation, rows):
        monkeypatch.setattr(module, "isolated", lambda call: call())


def our_arguments(words):
    """What a command gives to speechenc, or `None` if it is another program's."""
    if words[0] == "parallel":
        words = words[1 : words.index(":::")]
    program, *arguments = words
    if Path(program).name != "speechenc":
        assert Path(program).name in OTHER_PROGRAMS, words
        if arguments[:1] == ["-m"]:
            assert find_spec(arguments[1]), words
        return None
    for placeholder, value in PLACEHOLDERS.items():
        arguments = [each.replace(placeholder, value) for each in arguments]
    return arguments


@examples("sh")
def test_shell_examples(example, users_folder, cli, monkeypatch):
    for arguments in filter(None, map(our_arguments, commands(example))):
        if arguments[0] == "serve" or any(each.startswith(("rpc:", "tcp:")) for each in arguments):
            # It is a server or needs one, so it is only parsed.
            command = typer.main.get_command(app).commands[arguments[0]]
            command.make_context(arguments[0], arguments[1:])
            continue
        if {"--clear", "--install-completion"} & set(arguments):  # These reach beyond the folder.
            for variable in ("HOME", "SPEECHENC_CACHE"):
                monkeypatch.setenv(variable, str(Path("home").resolve()))
        if arguments[0] == "bench" and not "".join(arguments[1:2]).endswith(".json"):
            arguments += ["-r", "1", "--warm-up", "0", "--tokens", "2", "--no-check"]
        pairs = zip(["", *arguments], arguments, strict=False)
        outcome = cli(*("call.wav" if a == "-" and flag != "-o" else a for flag, a in pairs))
        assert outcome.status == 0, (arguments, outcome.err)
        if "-o" in arguments:  # A layer or a shard may add to the name.
            output = Path(arguments[arguments.index("-o") + 1])
            assert any(output.parent.glob(f"{output.stem}*{output.suffix}")), arguments


@examples("python")
def test_python_examples(example, users_folder):
    """A fragment may take for granted the import and a model."""
    with speechenc.load() as model:
        exec(example, {"__name__": __name__, "speechenc": speechenc, "model": model})


@pytest.mark.parametrize("page", PAGES)
def test_no_example_hides_under_another_name(page):
    assert not languages(page) & {"bash", "console", "py", "pycon", "shell", "zsh"}


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    for link in map(urlsplit, links(page)):
        if not link.scheme:
            target = os.path.normpath(Path(page).parent / link.path) if link.path else page
            assert (ROOT / target).exists(), link.geturl()
            assert not link.fragment or link.fragment in anchors(target), link.geturl()


def test_every_page_is_linked_to():
    targets = {
        os.path.normpath(Path(page).parent / urlsplit(link).path)
        for page in PAGES
        for link in links(page)
    }
    assert set(PAGES) - targets <= {"README.md"}


def test_a_family_is_one_file_and_one_registry_line(monkeypatch):
    module = ModuleType("speechenc.models.plain")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(blocks("docs/adding-a-family.md", "python")[0], vars(module))
    monkeypatch.setitem(registry.FAMILIES, "plain.FAMILY", "plain")
    with speechenc.load("random:plain-small:q8_0") as model:
        result = model.encode(voice_like(45 * 16000), sample_rate=16000, layer="all")
    assert result.embeddings.shape == (3, 45 * 50, 64)
