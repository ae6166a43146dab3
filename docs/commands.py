"""Write `commands.md` from the command line itself: `python docs/commands.py`."""

from collections import Counter
from pathlib import Path

import typer

from speechenc.cli.app import app

INTRODUCTION = """\
# Commands

<!-- Written by `python docs/commands.py`; change the commands, not this page. -->

`speechenc COMMAND --help` shows the same. Formats and exit statuses are in [output](output.md).

`speechenc --install-completion` sets up the Tab key in your shell, for commands, options, their
choices and model names. `--show-completion` prints that script instead.\
"""


def table(section):
    def cell(text):
        return text.replace("|", "\\|")

    rows = [f"| `{cell(term)}` | {cell(text)} | {default} |" for term, text, default in section]
    return "\n".join(["| | Meaning | Default |", "|---|---|---|", *rows])


def page():
    """A section that several commands have stands once, at the end."""
    commands = typer.main.get_command(app).commands
    sections = {
        name: [(title, tuple(rows)) for title, rows in each.sections(typer.Context(each)).items()]
        for name, each in commands.items()
    }
    uses = Counter(section for each in sections.values() for section in each)
    shared = [each for each in uses if uses[each] > 1 and len(each[1]) > 1]
    blocks = [INTRODUCTION]
    for name, command in commands.items():
        usage = " ".join(["speechenc", name, *command.collect_usage_pieces(None)])
        blocks += [f"## {name}", f"`{usage}`", command.description]
        blocks.append("\n".join(["```sh", *command.examples, "```"]))
        blocks.append(
            table(row for each in sections[name] if each not in shared for row in each[1])
        )
        if titles := [each[0].lower() for each in sections[name] if each in shared]:
            blocks.append(f"Also the options for {', '.join(f'[{t}](#{t})' for t in titles)}.")
    blocks.append("## Shared options")
    for title, rows in shared:
        blocks += [f"### {title}", table(rows)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
