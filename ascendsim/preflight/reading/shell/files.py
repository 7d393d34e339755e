"""This module reads a script as editors and web pages leave it, and names the damage that bash would trip over."""

import bisect
import functools
import os
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from ascendsim.errors import ScenarioError
from ascendsim.files.text_files import open_text
from ascendsim.preflight.reading.shell.unknowns import MARKS

STDIN = "-"
MAX_BYTES = 1 << 20  # This limits a file, and also a value.
# These look like a line end, a space or a sign, and are letters to bash.
STRAY = re.compile(
    r"[\r\ufeff\u200b-\u200d\u2060\xa0\u2002\u2003\u2009\u202f\u3000\u2018\u2019\u201c\u201d\u2013\u2014\u2212\uff01-\uff5e]"
)
_COMMENT = re.compile(r"(^|\s)#.*")
_ONLY_PRINTS = re.compile(r"\s*(echo|printf|curl|log\w*)\b")
_DAMAGE = (
    (r"(?<!\\)\\[ \t\xa0\u3000]+(#.*)?$", "a space or a comment follows the backslash", "End the line with it."),
    (r"[\u2018\u2019\u201c\u201d]", "this is a curly quote, which bash takes for a letter", "Type \" or ' instead."),
    (r"(?<!\S)[\u2013\u2014]-?[a-z]", "this flag starts with a typographic dash", "Type -- instead."),
    (r"[\xa0\u3000\u200b]", "this is a special space, which bash takes for a letter", "Type a plain space instead."),
)


@dataclass(frozen=True)
class Script:
    """A script is the text of a file or of a part of one. It can turn an offset into a file name and a line."""

    name: str
    text: str
    first_line: int = 1
    indent: int = 0  # that a Markdown block's lines have lost
    saved: str | None = None  # This is the file's text with its own line ends and byte order mark, if those differ.
    encoding: str = "utf-8"
    executable: bool = False

    def as_saved(self) -> "Script":
        """Return the script as bash reads it. Other programs, and people who paste it, see only `text`."""
        return self if self.saved is None else replace(self, text=self.saved, saved=None)

    @functools.cached_property
    def _starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.text))]

    def where(self, offset: int, *, column: bool = False) -> str:
        index = bisect.bisect_right(self._starts, offset) - 1
        line = f"{self.name}:{self.first_line + index}"
        return f"{line}:{offset - self._starts[index] + self.indent + 1}" if column else line

    def from_line_of(self, offset: int) -> "Script":
        index = bisect.bisect_right(self._starts, offset) - 1
        return Script(self.name, self.text[self._starts[index] :], self.first_line + index)

    def start_of(self, where: str) -> int:
        """Return the offset of the line that a place names."""
        line = where.rpartition(":")[2]
        return self._starts[min(int(line) - self.first_line, len(self._starts) - 1)] if line.isdecimal() else 0


def read_script(path: Path, notes: object = None) -> Script:
    from_stdin = str(path) == STDIN
    name = "stdin" if from_stdin else str(path)
    with open_text(sys.stdin.fileno() if from_stdin else path, name) as stream:
        stream.reconfigure(newline="")
        saved, encoding = stream.read(MAX_BYTES + 1), stream.encoding
    if len(saved) > MAX_BYTES:
        raise ScenarioError(f"it is larger than {MAX_BYTES >> 20} MiB", "Name the launch script alone.", name)
    if "\0" in saved:
        raise ScenarioError("this is not text", "Name a shell script or a Markdown file, saved as UTF-8.", name)
    saved = MARKS.sub("\ufffd", saved).rstrip("\x1a")
    text = re.sub(r"\r\n?", "\n", saved)
    if encoding == "utf-8-sig":
        saved, encoding = f"\ufeff{saved}", "utf-8"
    executable = not from_stdin and os.access(path, os.X_OK)
    return Script(name, text, saved=None if saved == text else saved, encoding=encoding, executable=executable)


def check_typography(script: Script) -> None:
    """Raise for a character that may be why a script is not valid bash."""
    offset = 0
    for line in script.text.split("\n"):
        code = _COMMENT.sub("", line)
        for index, (pattern, problem, remedy) in enumerate(_DAMAGE):
            found = re.search(pattern, code if index else line)
            if found and found.start() < len(code) and not (index and _ONLY_PRINTS.match(code)):
                raise ScenarioError(problem, remedy, script.where(offset + found.start(), column=True))
        offset += len(line) + 1
