"""Reads the README and the docs: their blocks, the commands in those, and their links."""

import re
import shlex
from collections import Counter
from itertools import groupby
from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.support.jobs import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"


class Block(NamedTuple):
    line: int
    kind: str
    text: str
    # Empty unless the block is the content of a file.
    file: str


class Line(NamedTuple):
    """Of a shell block. `output` is what a transcript shows below it."""

    text: str
    output: str


def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def blocks(page):
    found, prose = [], []
    for token in _tokens(page):
        prose += [it.content for it in token.children or () if it.type == "code_inline"]
        if token.type in ("fence", "code_block"):
            kind = token.info.strip() if token.type == "fence" else "indented"
            found.append(Block(token.map[0] + 1, kind, *_as_file(kind, token.content, prose)))
            prose = []
    return found


def _as_file(kind, text, prose):
    """The block's content, and the name of its file."""
    if named := re.match(r"(?:#|//) ([\w./-]+\.\w+)\n", text):
        # JSON has no comments, so there the name is no part of the content.
        return text[named.end() :] if kind.startswith("json") else text, named[1]
    names = [it for it in prose if kind == "csv" and re.fullmatch(r"[\w./-]+\.csv", it)]
    return text, names[-1] if names else ""


def lines(text):
    """In a transcript, only those after `$ ` are commands."""
    joined = re.sub(r"\\\n\s*|(?<=\|)\n\s*|(?<=&&)\n\s*", " ", text)
    if not joined.startswith("$ "):
        return [Line(it, "") for it in joined.splitlines() if it.partition("#")[0].strip()]
    entries = (it.partition("\n") for it in re.split(r"(?m)^\$ ", joined)[1:])
    return [Line(command, output) for command, _, output in entries]


def commands(line, variables):
    """The words of each command that `&&` joins. An unset variable is an error."""

    def value(match):
        return variables[name] if (name := match[1] or match[2]) else match[0]

    expanded = re.sub(r"'[^']*'|\s#.*|\$(\w+)|\$\{(\w+)\}", value, line)
    words = shlex.shlex(expanded, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    return [list(group) for is_and, group in groupby(words, "&&".__eq__) if not is_and]


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def code_spans(page):
    return [it.content for it in _inline(page) if it.type == "code_inline"]


def relative_links(page):
    targets = (it.attrGet("href") or it.attrGet("src") for it in _inline(page))
    return [it for it in targets if it and not re.match(r"\w+:", it)]


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens = _tokens(page)
    titles = (tokens[at + 1] for at, it in enumerate(tokens) if it.type == "heading_open")
    texts = ("".join(it.content for it in title.children).lower() for title in titles)
    slugs = Counter(re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in texts)
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}
