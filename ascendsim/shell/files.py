"""Reads a script as editors and web pages leave it, and names the damage that bash would trip over."""

import codecs
import re
import sys
from pathlib import Path

from ascendsim.errors import ScenarioError
from ascendsim.shell.state import MAX_BYTES, Reading, Script
from ascendsim.shell.unknowns import MARKS

STDIN = "-"
_COMMENT = re.compile(r"(^|\s)#.*")
_ONLY_PRINTS = re.compile(r"\s*(echo|printf|curl|log\w*)\b")
_DAMAGE = (
    (r"(?<!\\)\\[ \t\xa0\u3000]+(#.*)?$", "a space or a comment follows the backslash", "End the line with it."),
    (r"[\u2018\u2019\u201c\u201d]", "this is a curly quote, which bash takes for a letter", "Type \" or ' instead."),
    (r"(?<!\S)[\u2013\u2014]-?[a-z]", "this flag starts with a typographic dash", "Type -- instead."),
    (r"[\xa0\u3000\u200b]", "this is a special space, which bash takes for a letter", "Type a plain space instead."),
)


def read_script(path: Path, reading: Reading) -> Script:
    name = "stdin" if str(path) == STDIN else str(path)
    try:
        with open(sys.stdin.fileno() if str(path) == STDIN else path, "rb", closefd=str(path) != STDIN) as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ScenarioError(
            f"cannot read it: {error.strerror}", "Name a shell script or a Markdown file.", name
        ) from None
    if len(data) > MAX_BYTES:
        raise ScenarioError(f"it is larger than {MAX_BYTES >> 20} MiB", "Name the launch script alone.", name)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = MARKS.sub("\ufffd", data.decode("utf-16" if wide else "utf-8-sig", errors="replace"))
    if "\0" in text:
        raise ScenarioError("this is not text", "Name a shell script or a Markdown file, saved as UTF-8.", name)
    if path.suffix != ".md" and ("\r" in text or wide):
        reading.notes[f"{name} has CRLF line ends or is UTF-16. Bash needs it converted, as dos2unix does."] = None
    return Script(name, re.sub("\r\n?", "\n", text).rstrip("\x1a"))


def check_typography(script: Script) -> None:
    offset = 0
    for line in script.text.split("\n"):
        code = _COMMENT.sub("", line)
        for index, (pattern, problem, remedy) in enumerate(_DAMAGE):
            found = re.search(pattern, code if index else line)
            if found and found.start() < len(code) and not (index and _ONLY_PRINTS.match(code)):
                raise ScenarioError(problem, remedy, script.where(offset + found.start(), column=True))
        offset += len(line) + 1
