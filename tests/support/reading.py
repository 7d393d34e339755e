from pathlib import Path

from ascendsim.preflight.reading.shell.files import Script
from ascendsim.preflight.reading.shell.state import Reading, Shell
from ascendsim.preflight.reading.shell.statements import Interpreter
from ascendsim.preflight.reading.shell.unknowns import as_bash_has_them, plain


def commands_of(text, folder=".", **given):
    """The words of each program that the script would start, and the notes."""
    reading, found = Reading(given), []
    Interpreter(Shell(reading, "t.sh", Path(folder)), lambda command: found.append(command) or 0).run(
        Script("t.sh", text)
    )
    return found, reading


def words_of(command):
    return [plain(word) for word in as_bash_has_them(command.words)]
