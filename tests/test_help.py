"""Help pages, the page of the manual that is written from them, and shell completion."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from speechenc import __version__
from speechenc.cli.app import app

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [("--version", __version__), ("--help", "transcribe"), ("encode -h", "--offset")],
)
def test_help_and_version_load_neither_numpy_nor_ggml(arguments, shown):
    command = [sys.executable, "-X", "importtime", "-m", "speechenc", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "typer" in loaded
    assert not loaded & {"numpy", "ggml", "av"}
    assert shown in done.stdout


@pytest.mark.parametrize("name", COMMANDS)
def test_a_page_has_every_option_and_no_python_type_in_80_columns(cli, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "80")
    page = cli(name, "--help").text
    assert max(map(len, page.splitlines())) <= 80
    assert f"Examples:\n  speechenc {name}" in page
    assert not re.search(r"\b(bool|str|int|float|None|False)\b|x>=", page)
    options = {word for each in COMMANDS[name].params for word in each.opts if word[0] == "-"}
    assert options <= set(re.findall(r"-[\w-]+", page))


def test_no_command_shows_the_help_as_wrong_usage(cli):
    done = cli()
    assert (done.status, done.out, done.err) == (2, b"", cli("--help").text)


def test_the_manual_has_the_commands_as_they_are():
    page = runpy.run_path(DOCS / "commands.py")["page"]()
    assert (DOCS / "commands.md").read_text("utf-8") == page, "run `python docs/commands.py`"


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_completion_in_bash(tmp_path):
    (program := tmp_path / "speechenc").write_text('#!/bin/sh\nexec "$PYTHON" -m speechenc "$@"')
    program.chmod(0o755)
    (tmp_path / "moon.gguf").touch()
    expected = {
        "tr": "transcribe",
        "encode a.wav --pool mea": "mean meanstd",
        "ctc -m moon": "moonshine-tiny moonshine-base moon.gguf",
    }
    script = """
        eval "$(_SPEECHENC_COMPLETE=source_bash ./speechenc)"
        for line; do
            COMP_WORDS=(speechenc $line) && COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _speechenc_completion ./speechenc && echo "${COMPREPLY[*]}"
        done
    """
    settings = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": str(ROOT)}
    command = ["bash", "-c", script, "bash", *expected]
    shown = subprocess.check_output(command, cwd=tmp_path, env=settings, text=True)
    assert shown.splitlines() == list(expected.values())
