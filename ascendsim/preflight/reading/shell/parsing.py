"""This module parses a script into statements, with tree-sitter-bash."""

import functools
import itertools
import re
from dataclasses import dataclass, replace

import tree_sitter
import tree_sitter_bash

from ascendsim.errors import ScenarioError
from ascendsim.preflight.reading.shell.characters import stray_slip
from ascendsim.preflight.reading.shell.files import Script, check_typography
from ascendsim.preflight.reading.shell.slips import NeedsBash, Slip
from ascendsim.preflight.reading.shell.state import Reading
from ascendsim.preflight.reading.shell.unknowns import Unknown

_LANGUAGE = tree_sitter.Language(tree_sitter_bash.language())
_PLACEHOLDER = re.compile(r"(?<!<)<([^\W\d](?:[\w .|/:+-]*\w)?)>")
_EXPANSION = re.compile(r"\$\{[^{}\n]*\}|\$\(\((?:[^()\n]|\([^()\n]*\))*\)\)")
_ASSIGNMENTS = tree_sitter.Query(
    _LANGUAGE, "[(command (variable_assignment) @assignment) (variable_assignments (variable_assignment) @assignment)]"
)
_LINE_END = re.compile(rb"[ \t]*\n|[ \t]+#")
_KEYWORD_AND_RETURN = re.compile(r"(?m)^[^#\n]*?(?:\b(?:then|do|done|fi|esac|in)|[{})]|;;)\r")
_BASHISMS = tree_sitter.Query(
    _LANGUAGE,
    """[(array) (herestring_redirect) (c_style_for_statement) (process_substitution) "[[" "&>" "function" "declare"] @it
    ((command_name) @it (#eq? @it "source"))""",
)
DOCUMENT_IN_BACKGROUND = re.compile(r"(?m)(?<!<)<<(?!<)[^\n]*(?<![&>])&(?=[ \t]*$)")
SIMPLE = ("command", "variable_assignment", "variable_assignments", "declaration_command", "unset_command")


@dataclass(frozen=True)
class Node:
    """This is one node of a script's syntax tree. It wraps tree-sitter's node, and knows its script."""

    script: Script
    text_of_all: str
    own: tree_sitter.Node

    @property
    def type(self) -> str:
        return self.own.type

    @property
    def start(self) -> int:
        return self.own.start_byte

    @property
    def end(self) -> int:
        return self.own.end_byte

    @property
    def text(self) -> str:
        return self.text_of_all[self.start : self.end]

    @functools.cached_property
    def children(self) -> list["Node"]:
        return [Node(self.script, self.text_of_all, each) for each in self.own.children if each.type != "comment"]

    def field(self, name: str) -> "Node | None":
        found = self.own.child_by_field_name(name)
        return next((child for child in self.children if child.own == found), None)

    def after(self, token: str, until: tuple[str, ...] = ()) -> list["Node"]:
        """Return the children after `token`, up to the first whose type is in `until`."""
        rest = list(itertools.dropwhile(lambda child: child.type != token, self.children))[1:]
        return list(itertools.takewhile(lambda child: child.type not in until, rest))


def parse(script: Script, reading: Reading, *, own_file: bool = True) -> Node:
    """Parse a script. Each <placeholder> becomes an unknown value, or the value that --var gives it."""
    root = _parsed(script, reading, own_file=own_file)
    broken = _first_error(root)
    if broken and "\r" in script.text:
        return _without_returns(script, broken, reading, own_file=own_file)
    if broken:
        check_typography(script)
        what = "a quote, a bracket or a keyword has no partner"
        if broken.own.is_missing:
            what = f"{broken.type} is missing"
        raise ScenarioError(f"this is not valid bash: {what}", "`bash -n` on it says more.", script.where(broken.start))
    return root


def _parsed(script: Script, reading: Reading, *, own_file: bool) -> Node:
    text = script.text
    if own_file:
        text = _PLACEHOLDER.sub(lambda found: _placeholder(found, script, reading), text)
    # The parser sees one byte for each character, and none of the expansions, which it often gets wrong.
    masked, count = text, 1
    while count:
        masked, count = _EXPANSION.subn(lambda found: "$" + "_" * (len(found[0]) - 1), masked)
    # It takes a carriage return or an escaped space for a blank, and it loses a lone - before a here-document.
    masked = re.sub(r"\\.", lambda found: "\\_" if found[0][1] in " \t" else found[0], masked)
    masked = DOCUMENT_IN_BACKGROUND.sub(lambda found: f"{found[0][:-1]} ", masked)  # It knows no & in that place.
    source = re.sub(r"[^\0-\x7f]|\r|(?<= )-(?= +<<)", "_", masked).encode()
    return Node(script, text, _tree(bytearray(source + b"\n")))


def _without_returns(script: Script, broken: Node, reading: Reading, *, own_file: bool) -> Node:
    """Report that CRLF line ends break the script's syntax, and return the script as it was meant."""
    root = parse(replace(script, text=script.text.replace("\r", "")), reading, own_file=own_file)
    keyword = _KEYWORD_AND_RETURN.search(script.text)
    where = script.where(keyword.start() if keyword else broken.start)
    reading.slips.add(stray_slip("\r", "the keyword on this line", "bash stops with a syntax error", where, "certain"))
    return root


def bashism_in(root: Node) -> Slip | None:
    """Return the first thing in a script for `sh` that only bash knows."""
    found = tree_sitter.QueryCursor(_BASHISMS).captures(root.own).get("it", [])
    if not found:
        return None
    where = root.script.where(min(each.start_byte for each in found))
    details = NeedsBash(
        "`sh` runs this script, and only bash knows this line", "it fails where sh is dash, as on Ubuntu"
    )
    return Slip(
        details, where, "Start the script with #!/bin/bash, and run it with bash.", key=f"{root.script.name} sh"
    )


def _tree(source: bytearray) -> tree_sitter.Node:
    """Parse the source. After a line with several assignments, the parser reads on, so we end that line for it."""
    while True:
        root = tree_sitter.Parser(_LANGUAGE).parse(bytes(source)).root_node
        found = tree_sitter.QueryCursor(_ASSIGNMENTS).captures(root).get("assignment", [])
        ends = [each.end_byte for each in found if each.next_sibling and _LINE_END.match(source, each.end_byte)]
        if not ends:
            return root
        for end in ends:
            source[end] = ord(";")


FILLER = "\U0010fffe"  # keeps a placeholder's length, so that columns stay right


def _placeholder(found: re.Match[str], script: Script, reading: Reading) -> str:
    return reading.unknowns.mark(Unknown(found[0], script.where(found.start()), found[1])).ljust(len(found[0]), FILLER)


def filled(text: str, reading: Reading) -> str:
    """Replace the placeholders in a value with what --var gives them."""
    if FILLER not in text:
        return text

    def value(found: re.Match[str]) -> str:
        unknown = reading.unknowns.first(found[1])
        assert unknown
        return reading.given.get(unknown.name, reading.given.get(unknown.text, found[1]))

    return re.sub(f"(.){FILLER}+", value, text)


def _first_error(node: Node) -> Node | None:
    """Return the first syntax error.

    Errors inside a command or a test do not count, since we split their words ourselves.
    """
    pending = [node]
    while pending:
        node = pending.pop()
        if node.own.is_error or node.own.is_missing:
            return node
        if node.own.has_error and node.type not in (*SIMPLE, "test_command", "heredoc_body"):
            pending += reversed(node.children)
    return None
