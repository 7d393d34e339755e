"""This module finds the shell blocks of a Markdown page, also those that are indented under a list or a tab."""

import itertools
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from markdown_it import MarkdownIt

from ascendsim.preflight.reading.shell.files import Script

# Tabs and admonitions indent their blocks, so indentation does not start code. HTML may hold blocks too.
_MARKDOWN = MarkdownIt().disable(["code", "html_block", "lheading", "inline"])
_SHELLS = ("", "bash", "sh", "shell", "zsh", "console", "shell-session")


@dataclass(frozen=True)
class Block:
    """A block is a piece of shell code in a Markdown page, with the heading and the text above it."""

    script: Script
    heading: str
    lead: str  # the text since the last block
    tabs: tuple[str, ...] = ()  # These are the titles of the tabs that the block is in.


def is_markdown(script: Script) -> bool:
    named = script.name.lower().endswith((".md", ".markdown", ".mdx"))
    return named or (not script.text.startswith("#!") and bool(re.search(r"^\s*```", script.text, re.M)))


def python_blocks(page: Script) -> Iterator[Script]:
    for kind, start, _, text in _parts(page.text, 0):
        if kind.lower() in ("python", "py"):
            yield Script(page.name, textwrap.dedent(text), start + 2)


def shell_blocks(page: Script) -> Iterator[Block]:
    lines, heading, lead_start = page.text.split("\n"), "", 0
    for kind, start, end, text in _parts(page.text, 0):
        if kind == "#":
            heading = text
            continue
        if kind.lower() in _SHELLS:
            margin = len(re.split("[`~]", lines[start])[0])
            text = re.sub(r"(?m)^\$ |^ *:\w+:.*$", "", text)  # These are a prompt, and a directive's options.
            text = re.sub(r"\{\{ +(\w+) +\}\}", r"<\1>", text)  # The site fills these in before a reader sees them.
            lead = "".join(f"{line}\n" for line in lines[lead_start:start])
            yield Block(Script(page.name, text, start + 2, margin), heading, lead, _tabs(lines[:start], margin))
        lead_start = end


def _tabs(before: list[str], margin: int) -> tuple[str, ...]:
    titles = []
    for line in filter(str.strip, reversed(before)):
        if not margin:
            break
        if (indent := len(line) - len(line.lstrip())) < margin:
            margin = indent
            titles += re.findall(r"^\s*===\S* (.*)", line)
    return tuple(titles)


def _parts(text: str, offset: int) -> Iterator[tuple[str, int, int, str]]:
    """List the headings (as "#") and the code blocks (as their language), each with its lines and its text."""
    for token, following in itertools.pairwise([*_MARKDOWN.parse(text), None]):
        if token is None or token.map is None:
            continue
        start, end = (offset + line for line in token.map)
        if token.type == "heading_open" and token.level == 0 and following:
            yield "#", start, end, following.content
        elif token.type == "fence":
            language = next(iter(re.sub(r"\{code(-block)?\}", "", token.info).split()), "")
            if language.startswith("{"):  # Another MyST directive holds more Markdown.
                yield from _parts(token.content, start + 1)
            else:
                yield language, start, end, token.content
