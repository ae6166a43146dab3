"""The pages of the manual: their examples, links and headings."""

import re
import shlex
from functools import cache
from itertools import groupby
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [
    str(path.relative_to(ROOT)) for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
]


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def blocks(page, language):
    return [each.content for each in _tokens(page) if (each.type, each.info) == ("fence", language)]


def languages(page):
    return {each.info for each in _tokens(page) if each.type == "fence"}


def links(page):
    spans = [span for each in _tokens(page) for span in each.children or ()]
    targets = (span.attrs.get("href") or span.attrs.get("src") for span in spans)
    return list(filter(None, targets))


def anchors(page):
    """As GitHub makes them."""
    tokens = _tokens(page)
    titles = [tokens[n + 1].content for n, each in enumerate(tokens) if each.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def commands(script):
    """The words of each simple command, without any redirection."""
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars="&|;")
        lexer.whitespace_split = True
        for is_operator, words in groupby(lexer, lambda word: word in ("&", "&&", "|", ";")):
            if not is_operator:
                yield next(list(group) for _, group in groupby(words, lambda word: ">" in word[:2]))
