"""The output that the manual shows is what the trained models give."""

import re
import sys

import pytest

from tests.manual import ROOT, blocks, commands

_DECIMAL = r"-?\d+\.\d+"


@pytest.fixture
def in_a_clone(cli, monkeypatch):
    monkeypatch.chdir(ROOT)


def test_the_readmes_first_command(cli, in_a_clone, monkeypatch):
    *_, (_, *arguments) = commands(blocks("README.md", "sh")[0])
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "dumb")
    printed = {line.split()[0]: line.strip() for line in cli(*arguments).text.splitlines()}
    for line in blocks("README.md", "")[0].splitlines():
        real = printed[line.split()[0]]
        assert re.sub(_DECIMAL, "", real).split() == re.sub(_DECIMAL, "", line).split()
        shown, numbers = ([*map(float, re.findall(_DECIMAL, each))] for each in (line, real))
        assert numbers == pytest.approx(shown, abs=0.01)  # Other kernels round differently.


def test_the_readmes_transcript(cli, in_a_clone):
    pattern = r"^speechenc (ctc samples/\S+) +# (.+)"
    command, text = re.search(pattern, (ROOT / "README.md").read_text(), re.MULTILINE).groups()
    assert cli(*command.split()).text == f"{text}\n"


def test_the_python_example(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(blocks("docs/python.md", "python")[0], {})
    printed = capsys.readouterr().out
    assert "(2, 768)" in printed
    assert "THE SMALL BOAT LEFT THE HARBOR" in printed
    assert printed.endswith("just before the rain began.\n")
