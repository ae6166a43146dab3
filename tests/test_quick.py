"""The short cuts through typer give what typer itself gives."""

import re
import shlex
import sys

import pytest
import typer
from typer.core import TyperCommand

from speechenc.cli.app import app
from speechenc.cli.quick import QuickCommand, for_arguments
from tests.helpers import SAMPLE, in_subprocess

COMMANDS = typer.main.get_group(app).commands
LINES = [
    *(
        example.removeprefix("speechenc ")
        for each in COMMANDS.values()
        for example in each.examples
    ),
    *COMMANDS,
    "transcribe a.wav b.wav -m x:q8_0 -t 2 -t blas=1 -q -o out/ --prompt '' --words -l de",
    "transcribe --offset 1 --beam 2 -- -a.wav",
    "transcribe a.wav --beam many",
    "encode - --raw s16le --manifest list.txt --plot a.png -o ''",
    "align a.wav b.txt c.txt",
    "convert --no-such-flag",
]


def parsed(parse_args, command, arguments):
    context = typer.Context(command)
    try:
        parse_args(command, context, list(arguments))
    except typer.TyperException as error:
        return error.format_message()
    return {name: repr(value) for name, value in context.params.items()}


@pytest.mark.parametrize("line", LINES)
def test_values_and_errors_are_those_of_typer(line):
    name, *arguments = shlex.split(line)
    ours, theirs = (
        parsed(each.parse_args, COMMANDS[name], arguments) for each in (QuickCommand, TyperCommand)
    )
    assert ours == theirs


def test_only_the_named_command_is_built():
    assert list(typer.main.get_group(for_arguments(app, ["ctc", "encode"])).commands) == ["ctc"]
    for arguments in [], ["--help", "ctc"], ["cct"]:
        assert for_arguments(app, arguments) is app


def test_a_plain_command_does_without_pydantic(checkpoint, tmp_path):
    arguments = ["encode", SAMPLE, "-m", checkpoint("moonshine"), "-o", tmp_path / "a.npy", "-q"]
    done = in_subprocess(*arguments, command=[sys.executable, "-v", "-m", "speechenc"])
    loaded = set(re.findall(r"^import '([\w.]+)'", done.err, re.MULTILINE))
    assert (done.status, "typer" in loaded, "pydantic" in loaded) == (0, True, False)
