"""This module hands a command to its program, and judges whether a service would start as its script means it to."""

import re
from collections.abc import Callable, Sequence

from ascendsim.preflight.reading.shell import characters, programs
from ascendsim.preflight.reading.shell.places import HERE
from ascendsim.preflight.reading.shell.slips import Harm, ScriptWaits, Slip, VariableLost
from ascendsim.preflight.reading.shell.state import Command, Shell
from ascendsim.preflight.reading.shell.unknowns import plain

# A comment with such words says that the commands of a file are not meant to run in one shell.
_RUN_APART = re.compile(
    r"(?im)^\s*#(?!!).*(terminal|window|终端|窗口|分别|(other|second|separate|different) (shell|node|machine|host)"
    r"|\bon (the )?(\w+ )?(node|machine|host))"
)
_ADDRESSES = ("VLLM_HOST_IP", "HCCL_IF_IP")


def start(
    given: Command, shell: Shell, waits_for: list[Command], program: Callable[[Command], int | None]
) -> int | None:
    """Call the program. `waits_for` has the service that keeps this shell busy for ever, if there is one."""
    reading, is_carrier = shell.reading, programs.is_carrier(given.words)
    command = characters.without_strays(given, skip_scripts=is_carrier)
    if not command.words:
        return None
    is_service, before = programs.is_service(command.words), len(reading.started)
    notes = len(reading.notes)
    if is_service:
        reading.started.append(command)
        _judge_service(given, command, shell)
    status = program(command)
    started = reading.started[before:]
    if not is_service and (started or is_carrier):
        harm: Harm = "certain" if started else "to later servers"
        for slip in characters.strays_in_words(given, reading, harm, skip_scripts=True):
            shell.slip(slip)
    if started:
        shell.confirm_slips()
        _judge_waiting(command, waits_for, shell)
        if is_service or any(not each.background for each in started):
            waits_for[:] = waits_for or [command]
    elif status is None and len(reading.notes) == notes and programs.mentions_service(" ".join(command.words)):
        name = reading.unknowns.spelt(command.words[0])
        reading.unchecked[f"what {name} would start at {command.where}, because that is not followed"] = None
    return status


def _judge_service(given: Command, command: Command, shell: Shell) -> None:
    shell.confirm_slips()
    for slip in characters.strays_in_words(given, shell.reading, "certain", skip_scripts=False):
        shell.slip(slip)
    if programs.is_server(command.words):
        for slip in characters.strays_in_variables(given, shell.reading):
            shell.slip(slip)
        warn_of_unexported(shell, command.script.text)


def warn_of_unexported(shell: Shell, text: str) -> None:
    """Warn of the servers' variables that the script sets for nobody. The run shows whether a server needs them."""
    for name, where in shell.set_at.items():
        is_own = name in shell.variables and name not in shell.exported
        if is_own and programs.is_server_variable(name) and not programs.is_read_in(text, name):
            details = VariableLost(f"{name} is set, but not exported", "the server runs without it")
            shell.slip(Slip(details, where, f"Write `export {name}=...`."))


def _judge_waiting(command: Command, waits_for: Sequence[Command], shell: Shell) -> None:
    for first in waits_for:
        if (first.start, first.words) == (command.start, command.words):
            continue  # A loop starts it again once it has ended.
        if shell.pasted:
            text = f"{first.where}: this command has no &, so the next one needs a terminal of its own."
            shell.reading.notes[text] = None
            continue
        harm: Harm = "certain" if _are_for_one_shell(first, command, shell) else "none"
        details = ScriptWaits("this command has no & and never ends", f"bash never gets to {command.where}")
        remedy = "End it with &, and the script with `wait`. Or give each command a terminal of its own."
        shell.slip(Slip(details, first.where, remedy, harm, key=f"{first.where} waits"))


def _are_for_one_shell(first: Command, second: Command, shell: Shell) -> bool:
    """Return whether two commands are parts of one program. A file may also be a list of commands to paste."""
    scripts = first.script, second.script
    if any(
        plain(first.env.get(name, "")) != plain(second.env.get(name, "")) for name in _ADDRESSES if name in first.env
    ):
        return False
    if any(_RUN_APART.search(script.text) for script in scripts):
        return False
    uses_background = any(each.background and each.script in scripts for each in shell.reading.started)
    has_shebang = any(script.text.lstrip("\ufeff").startswith("#!") for script in scripts)
    return has_shebang or uses_background or first.script != second.script or first.place != HERE
