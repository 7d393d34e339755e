"""This module works out what `tmux`, `screen` and other programs that start a command would run."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ascendsim.preflight.reading.entry_points import STARTS_VLLM, through_shell
from ascendsim.preflight.reading.options import split_options
from ascendsim.preflight.reading.shell.state import Command
from ascendsim.preflight.reading.shell.unknowns import plain

_NO_SWITCHES = re.compile("")
_TMUX_STARTS = ("new", "new-session", "neww", "new-window", "splitw", "split-window")
_ENTER = ("Enter", "C-m", "ENTER", "KPEnter")
# These run the rest of their words as they are, on this machine.
_RUNNERS = ("uv", "conda", "mamba", "micromamba", "poetry", "pixi", "tini", "dumb-init", "gosu", "chrt", "ionice")
# These start a command in ways that we do not follow.
_STARTERS = ("srun", "sbatch", "salloc", "mpirun", "mpiexec", "pdsh", "pssh", "clush", "xargs", "parallel", "ansible")
_ONLY_NAME_IT = re.compile(r"p?kill(all)?|pgrep|[ef]?grep|ps|pidof|logger|sed|awk|curl|echo|printf|tee|which|man")


def in_terminals(command: Command) -> Iterator[tuple[str, Command]]:
    """Yield what `tmux` or `screen` runs. Keys that go to a terminal's own shell come with that terminal's name."""
    command = replace(command, background=True, stdin=None)
    if os.path.basename(command.words[0]) == "screen":
        yield from _screen(command)
        return
    _, start = split_options(command.words, 1, "cfLST", _NO_SWITCHES)
    separators = [index for index, word in enumerate(command.words) if word == ";"]
    for end in [*separators, len(command.words)]:
        if start < end:
            yield from _tmux(replace(command, words=command.words[start:end], offsets=command.offsets[start:end]))
        start = end + 1


def _tmux(command: Command) -> Iterator[tuple[str, Command]]:
    """Yield what one subcommand of tmux runs, if it sends keys or opens a terminal."""
    if command.words[0] in ("send", "send-keys"):
        options, start = split_options(command.words, 1, "tNc", _NO_SWITCHES)
        typed = [word for word in command.words[start:] if not re.fullmatch("C-[^m]", word)]
        keys = ["\n" if word in _ENTER else word for word in typed]
        yield options.last("t") or "tmux", through_shell(command, "".join(keys))
    elif command.words[0] in _TMUX_STARTS:
        options, start = split_options(command.words, 1, "ceFflnpstxy", _NO_SWITCHES)
        env = dict(command.env)
        for setting in options.every("e"):
            name, _, value = setting.partition("=")
            env[name] = value
        folder = command.folder / plain(options.last("c"))
        inner = _from(replace(command, env=env, folder=folder), start)
        if len(inner.words) == 1:  # tmux gives a single word to a shell.
            yield "", through_shell(inner, inner.words[0])
        elif inner.words:
            yield "", inner


def _screen(command: Command) -> Iterator[tuple[str, Command]]:
    """Yield the command that `screen` starts, or the text that its `stuff` types."""
    words = ["--logfile" if word == "-Logfile" else word for word in command.words]
    options, start = split_options(words, 1, "cehpsStTr", _NO_SWITCHES)
    inner = _from(command, start)
    if inner.words[:1] == ["stuff"]:
        text = re.sub(r"\\[nr]|\^M|\r", "\n", "".join(inner.words[1:]))
        yield f"{options.last('S', 'r')}:{options.last('p')}", through_shell(inner, text)
    elif inner.words and not options.last("X"):
        yield "", inner


def _from(command: Command, start: int) -> Command:
    """Return the command without the words before the index `start`."""
    return replace(command, words=command.words[start:], offsets=command.offsets[start:])


def behind_a_runner(command: Command) -> Command | None:
    """Return the server's command in one such as `uv run vllm serve`."""
    if os.path.basename(command.words[0]) not in _RUNNERS or not STARTS_VLLM.search(" ".join(command.words)):
        return None
    is_program = re.compile(r"(.*/)?(vllm|python[\d.]*|bash|sh)").fullmatch
    for index, word in enumerate(command.words[1:], 1):
        is_a_value = command.words[index - 1] in ("-n", "--name", "-p", "--prefix", "--with", "-e")
        if is_program(word) and not is_a_value:
            return _from(command, index)
    return None


def hides_a_server(words: Sequence[str]) -> bool:
    """Return whether a program that we do not follow may start a server."""
    program = os.path.basename(plain(words[0]))
    rest = " ".join(words[1:])
    if program == "helm":
        return bool({"install", "upgrade"} & {*words} and re.search("(?i)vllm|prefill|decode", rest))
    if program in _STARTERS:
        is_cleaning = any(map(_ONLY_NAME_IT.fullmatch, words[1:]))
        names_a_script = re.search(r"\.(sh|sbatch|slurm)\b", rest)
        return bool(STARTS_VLLM.search(rest) or names_a_script) and not is_cleaning
    word_pairs = (" ".join(words[index : index + 2]) for index in range(1, len(words)))
    is_an_argument = any(map(STARTS_VLLM.match, word_pairs))
    runs_a_text = program in ("su", "runuser", "script", "watch", "flock") and bool(STARTS_VLLM.search(rest))
    return runs_a_text or (is_an_argument and "--" in rest and not _ONLY_NAME_IT.fullmatch(program))
