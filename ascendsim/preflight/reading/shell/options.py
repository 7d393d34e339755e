"""This module has the options of `set`, and the slips at which they make bash stop."""

import difflib
import re
import shlex
from collections.abc import Sequence

from ascendsim.preflight.reading.shell.slips import ScriptStops, Slip
from ascendsim.preflight.reading.shell.state import Shell

_LETTERS = {"a": "allexport", "e": "errexit", "u": "nounset"}
_STOPS = "bash stops here, before the servers below start"
# Bash, the machine or CANN's set_env.sh sets these, and users keep their credentials out of their scripts.
_FROM_OUTSIDE = re.compile(
    r"(BASH|ASCEND|ATB|CONDA|SLURM|SSH|XDG|LC|LD)_?\w*|\w*PATH|\w*(KEY|TOKEN|SECRET|PASSW)\w*|\w*_(proxy|PROXY)|[-_]"
    r"|LINENO|FUNCNAME|PIPESTATUS|PPID|OLDPWD|OPTARG|OPTIND|IFS|EPOCH\w+|(OS|HOST|MACH)TYPE|SHELL|SHLVL|TERM|LANG|LOGNAME"
)


def set_options(words: Sequence[str], shell: Shell) -> list[str]:
    """Apply the options that come first, as `set` and `bash` take them. Return the other words."""
    rest = list(words)
    while rest and re.fullmatch(r"[-+][a-zA-Z]+|--[a-z]+", rest[0]):
        word = rest.pop(0)
        letters = "" if word.startswith("--") else word[1:]
        names = {_LETTERS[letter] for letter in letters if letter in _LETTERS}
        if "o" in letters and rest:
            names.add(rest.pop(0))
        if word[0] == "-":
            shell.options |= names
        else:
            shell.options -= names
    return rest


def command_failed(shell: Shell, where: str, *, counts: bool) -> None:
    """Record that a command has failed, which ends the script under `set -e`."""
    if shell.stops_at_errors and not any(isinstance(each.details, ScriptStops) for each in shell.pending):
        remedy = "Mend it, or add `|| true`."
        if counts:
            remedy = "Arithmetic fails if its result is 0. Write `n=$((n + 1))`, or add `|| true`."
        details = ScriptStops("this command fails under `set -e`", _STOPS)
        shell.slip(Slip(details, where, remedy, "to later servers", quiet=True))


def variable_missing(shell: Shell, name: str, rule: str) -> None:
    """Record that a variable has no value, although the script demands one by `rule`."""
    remedy = f"Set it above, or write ${{{name}:-}}. If the caller sets it, add --var {shlex.quote(f'{name}=VALUE')}."
    nearest = difflib.get_close_matches(name, [each for each in shell.set_at if each != name], n=1, cutoff=0.85)
    is_misspelt = bool(nearest) and name not in nearest[0] and re.sub(r"\d", "", name) != re.sub(r"\d", "", nearest[0])
    if _FROM_OUTSIDE.fullmatch(name) or shell.place.container or shell.lacks_variables:
        text = f"{shell.where}: {name} is assumed to come from the environment. Without it, {rule} stops the script."
        shell.reading.notes[text] = None
        return
    if is_misspelt:
        remedy = f"Did you mean {nearest[0]}? {remedy}"
    details = ScriptStops(f"${name} has no value, and {rule} demands one", _STOPS)
    is_certain = is_misspelt or name in shell.set_at
    shell.slip(Slip(details, shell.where, remedy, "to later servers", quiet=True, asks=not is_certain))
