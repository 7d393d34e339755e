"""This module runs one simple command, with its assignments and redirections. It also has the builtins."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from ascendsim.preflight.reading.shell import mistakes, programs, starting
from ascendsim.preflight.reading.shell.assignments import ASSIGNMENT, DECLARERS, assign, declare
from ascendsim.preflight.reading.shell.characters import mended, stray_slip
from ascendsim.preflight.reading.shell.conditions import Condition
from ascendsim.preflight.reading.shell.expansion import Expander
from ascendsim.preflight.reading.shell.files import MAX_BYTES, Script, check_typography
from ascendsim.preflight.reading.shell.lexing import REDIRECT, Token
from ascendsim.preflight.reading.shell.options import set_options
from ascendsim.preflight.reading.shell.parsing import Node
from ascendsim.preflight.reading.shell.slips import Harm, Slip, VariableLost
from ascendsim.preflight.reading.shell.state import Array, Command, Ended, Shell, ShellError
from ascendsim.preflight.reading.shell.unknowns import as_bash_has_them, is_unknown, known, plain
from ascendsim.preflight.reading.shell.utilities import UTILITIES

_SUCCEED = ("true", ":", "wait", "trap", "shopt", "ulimit", "umask", "disown", "sleep", "mkdir", "alias", "exec")
# Each runs the rest of its words. With it, the flags that take a value, and how many words of its own follow them.
_WRAPPERS = {
    **dict.fromkeys(("nohup", "exec", "setsid", "command", "time", "builtin"), ("", 0)),
    "sudo": ("-u -g", 0),
    "env": ("-u -C", 0),
    "nice": ("-n", 0),
    "ionice": ("-c -n", 0),
    "stdbuf": ("-i -o -e", 0),
    "numactl": ("-N -m -C -i -p", 0),
    "timeout": ("-s -k", 1),
    "taskset": ("", 1),
}
_OTHER_NAMES = {".": "source", "[": "test", "sh": "bash", "readarray": "mapfile"}
_CLOSERS = ("then", "elif", "else", "fi", "do", "done", "esac", "}")
NOT_FOUND = 127  # This is the status of a command that a slip has broken.
_FIRST_WORDS = 10  # So many characters are looked for.


class Exit(Exception):
    """The interpreter raises this to end the current shell, as `exit` does."""


class Return(Exception):
    """The interpreter raises this to leave a function or a sourced file, as `return` does."""


class Jump(Exception):
    """The interpreter raises this for `break` or `continue`. `levels` counts the loops that it leaves."""

    def __init__(self, word: str, levels: int) -> None:
        self.word, self.levels = word, levels


@dataclass
class Streams:
    """These are the input and the output of the current command, and whether it runs in the background."""

    stdin: str | None = None  # None if it cannot be known
    output: list[str] | None = None  # "\0" stands for what cannot be known
    background: bool = False
    waits_for: list[Command] = field(default_factory=list)  # a service that was started without &


class StatementRunner(Protocol):
    """A simple command needs these parts of the interpreter, to run a function or another script."""

    shell: Shell
    expander: Expander
    streams: Streams
    program: Callable[[Command], int | None]

    def run(self, script: Script, *, started_by: str | None = None) -> int | None: ...

    def include(self, script: Script, *, own_file: bool = True) -> int | None: ...

    def nested(self, node: Node) -> int | None: ...

    def child(self, shell: Shell | None = None, **streams: Any) -> "StatementRunner": ...


class SimpleCommands:
    """This class runs the simple commands of one interpreter. The method `_do_NAME` is the builtin NAME."""

    def __init__(self, interpreter: StatementRunner) -> None:
        self._interpreter = interpreter
        self._shell = interpreter.shell
        self._expander = interpreter.expander
        self._streams = interpreter.streams
        self._end = 0  # This is the offset at which the current command ends.
        self._rest = Script("", "")  # This is the script from the current command's line on.

    def call(self, command: Command) -> int | None:
        """Run a command whose words are already expanded."""
        self._end = command.end
        return self._dispatch(list(map(Token, command.words, command.offsets)), command.script)

    def run(self, tokens: list[Token], script: Script) -> int | None:
        texts = [token.text for token in tokens]
        if "\n" in texts:  # the parser reads on past a comment or an empty line, and bash does not
            end = texts.index("\n")
            status = self.run(tokens[:end], script)
            return self.run(tokens[end + 1 :], script) if tokens[end + 1 :] else status
        if not tokens:
            return self._shell.status
        shell, reading = self._shell, self._shell.reading
        shell.where = script.where(tokens[0].offset)
        self._end = tokens[-1].offset + len(tokens[-1].text)
        above = reading.ended
        started = len(reading.started)
        tokens, cut = mistakes.broken_end(tokens, script)
        with self.redirected(tokens) as rest:
            count = next((index for index, each in enumerate(rest) if not ASSIGNMENT.fullmatch(each.text)), len(rest))
            settings = [token.text for token in rest[:count]]
            rest = rest[count:]
            if rest and rest[0].text in _CLOSERS:  # The parser takes a keyword with no partner for a command.
                check_typography(script)
                raise ShellError(f"this is not valid bash: `{rest[0].text}` has no partner", "`bash -n` says more.")
            declares = bool(rest) and rest[0].text in DECLARERS
            words = [] if declares else self._expanded(rest)
            if words and self._is_refused(settings, words, script, above):
                return NOT_FOUND
            try:
                if declares:
                    return declare(rest[0].text, [token.text for token in rest[1:]], self._expander)
                if not words:
                    return self._assign(settings)
                with self._temporarily(settings):
                    return self._dispatch(words, script)
            finally:
                harm: Harm = "none"
                if len(reading.started) > started:
                    harm = "certain"
                elif programs.is_carrier([word.text for word in words]) or (cut and not words):
                    harm = "to later servers"
                reading.ended = Ended(harm, cut)
                if cut:
                    shell.slip(replace(cut, harm=harm))
                    self._streams.waits_for[:] = []  # Its & may be on a line that it has lost.

    def _expanded(self, tokens: list[Token]) -> list[Token]:
        """Expand a command's words. Drop the leading ones that are only unset variables."""
        words = [Token(word, token.offset) for token in tokens for word in self._expander.words(token.text)]
        while words and not as_bash_has_them([words[0].text]):
            del words[0]
        return words

    def _assign(self, settings: list[str]) -> int | None:
        """Run a command that has only assignments. Its status is that of its last `$(...)`, or else 0."""
        before = self._expander.substitutions
        for raw in settings:
            assign(raw, self._expander)
        return self._shell.status if self._expander.substitutions > before else 0

    def _is_refused(self, settings: list[str], tokens: list[Token], script: Script, above: Ended) -> bool:
        """Return whether bash finds no such command, because of a slip. If so, record the slip."""
        shell, words = self._shell, as_bash_has_them([token.text for token in tokens])
        slip = None if settings else mistakes.orphan([mended(word).strip() or word for word in words], above, shell)
        if slip:
            shell.reading.ended = Ended(above.harm, slip)
            self._streams.waits_for[:] = []
        slip = slip or mistakes.not_a_command(settings, tokens, script, shell)
        if slip:
            shell.slip(slip, fails=True)
        return slip is not None

    @contextlib.contextmanager
    def redirected(self, tokens: list[Token]) -> Iterator[list[Token]]:
        """Apply the redirections, and yield the other tokens.

        Output goes to files that exist only in this evaluation.
        """
        streams, shell = self._streams, self._shell
        stdin, output = streams.stdin, streams.output
        rest: list[Token] = []
        file = None
        written: list[str] = []
        pending = iter(tokens)
        for token in pending:
            if not REDIRECT.fullmatch(token.text):
                rest.append(token)
                continue
            target = self._expander.string(next(pending, Token("", 0)).text)
            if token.text == "<<<":
                streams.stdin = target.removesuffix("\n") + "\n"
            elif token.text == "<":
                streams.stdin = UTILITIES["cat"]([target], None, shell)
            elif token.text.lstrip("1&") in (">", ">>", ">|", ">&"):
                file = shell.place.locate(shell.folder, plain(target))
                streams.output = written
                written.clear()
                if token.text.endswith(">>"):
                    written.append(shell.reading.files.get(file, ""))
        reads = streams.stdin is not stdin
        try:
            yield rest
        finally:
            if reads:
                streams.stdin = stdin
            streams.output = output
        if file and "\0" not in written and sum(map(len, written)) < MAX_BYTES:
            shell.reading.files[file] = "".join(written)

    @contextlib.contextmanager
    def _temporarily(self, settings: list[str]) -> Iterator[None]:
        """Export the assignments that stand before a command, for that command only."""
        shell = self._shell
        names = [raw.partition("=")[0].rstrip("+") for raw in settings]
        before = {name: (shell.variables.get(name, {}).copy() or None, name in shell.exported) for name in names}
        shell.exported.update(assign(raw, self._expander) for raw in settings)
        try:
            yield
        finally:
            _restore(shell, before)

    def _dispatch(self, tokens: list[Token], script: Script) -> int | None:
        """Run expanded words as a function, a wrapper, a builtin, a script, a utility or else a program."""
        shell = self._shell
        name, *words = as_bash_has_them([token.text for token in tokens])
        name = plain(name)
        if name in shell.functions:
            return self._call(name, words)
        program = os.path.basename(name)
        if program in _WRAPPERS and words and words[0] not in ("-v", "-V"):
            return self._wrapped(program, tokens[1:], script)
        if name in _SUCCEED or name == "false":
            return int(name == "false")
        if builtin := getattr(self, "_do_" + _OTHER_NAMES.get(program, program), None):
            self._rest = script.from_line_of(tokens[0].offset)
            return builtin(name, words)  # type: ignore[no-any-return]
        if name.endswith(".sh"):
            return self._do_bash(name, [name, *words])
        output = UTILITIES[program](words, self._streams.stdin, shell) if program in UTILITIES else None
        if self._streams.output is not None:
            self._streams.output.append("\0" if output is None else output)
            shell.reading.spend(len(output or "") // 1000)
        if output is not None:
            return 0
        texts = [token.text for token in tokens]
        offsets = [token.offset for token in tokens]
        position = script, shell.folder, self._streams.background, offsets[0], self._end
        command = Command(texts, offsets, shell.environment(), *position, shell.place, self._streams.stdin)
        return starting.start(command, shell, self._streams.waits_for, self._interpreter.program)

    def _wrapped(self, wrapper: str, tokens: list[Token], script: Script) -> int | None:
        """Run the command that follows a wrapper such as `sudo`, `env` or `nohup`."""
        valued, own = _WRAPPERS[wrapper]
        child = self._interpreter.child()
        flags = {token.text for token in itertools.takewhile(lambda token: token.text.startswith("-"), tokens)}
        if wrapper == "timeout" or (wrapper, flags) in (("setsid", {"-f"}), ("sudo", {"-b"})):  # The script goes on.
            child = self._interpreter.child(background=True, waits_for=[*self._streams.waits_for])
        clears = wrapper == "sudo" and not re.search(r"-\w*E|--preserve", " ".join(flags))
        dropped: set[str] = set()
        if clears and not programs.is_carrier([each.text for each in tokens]):
            dropped = set(child.shell.exported)
        _unset(child.shell, dropped)
        tokens = _after_options(wrapper, valued.split(), tokens, child.shell)
        if not as_bash_has_them([token.text for token in tokens[own:]]):
            return 0
        commands = SimpleCommands(child)
        commands._end = self._end
        started = len(self._shell.reading.started)
        status = commands._dispatch(tokens[own:], script)
        lost = sorted(filter(programs.is_server_variable, dropped - child.shell.exported))
        if lost and any(each.place == self._shell.place for each in self._shell.reading.started[started:]):
            details = VariableLost(
                "`sudo` clears the environment by default", f"the server runs without {', '.join(lost)}"
            )
            self._shell.slip(Slip(details, self._shell.where, "Write `sudo -E`."))
        if wrapper == "exec":
            self._shell.status = status
            raise Exit
        return status

    def _call(self, name: str, words: list[str]) -> int | None:
        """Call a shell function with these arguments."""
        shell = self._shell
        arguments = shell.arguments
        shell.arguments = words
        shell.scopes.append({})
        try:
            with contextlib.suppress(Return):
                self._interpreter.nested(shell.functions[name])
        finally:
            shell.arguments = arguments
            _restore(shell, shell.scopes.pop())
        return shell.status

    def _find(self, name: str) -> Script | None:
        """Read a script that this one names. If it is not here, add a note and return None."""
        shell = self._shell
        if "\r" in name:
            shell.slip(stray_slip("\r", "the file's name", "bash does not find it", shell.where, "to later servers"))
            name = mended(name)
        # A user's own start-up files here say nothing about the cluster's machines.
        is_foreign = re.search(r"/\.\w*(rc|profile)$|^/etc/|^/proc/", name) and not shell.place.mounted(name)
        found = None if is_foreign else shell.reading.read(name, shell.folder, shell.place)
        if found is None:
            note = f"{shell.where}: {shell.reading.unknowns.spelt(name)} is not here, and was left out."
            shell.reading.notes[note] = None
        return found

    def _do_source(self, name: str, words: list[str]) -> int | None:
        shell = self._shell
        if not words or (script := self._find(plain(words[0]))) is None:
            shell.lacks_variables |= not "".join(words[:1]).endswith("set_env.sh")  # We know the names in CANN's.
            return 0
        arguments = shell.arguments
        source = shell.variables.get("BASH_SOURCE", {})
        shell.arguments = words[1:] or arguments
        with contextlib.suppress(Return):
            self._interpreter.include(script)
        if words[1:]:
            shell.arguments = arguments
        shell.variables["BASH_SOURCE"] = source
        return shell.status

    def _do_bash(self, name: str, words: list[str]) -> int | None:
        inline = False
        stdin = self._streams.stdin
        reads_stdin = "-s" in words[:2] or all(word.startswith("-") for word in words)
        all_words = words
        while words and words[0].startswith(("-", "+")):
            if re.fullmatch(r"-\w*c\w*", words[0]):
                inline = True
            takes_a_value = words[0].endswith("o")  # as in -o pipefail
            words = words[2:] if takes_a_value else words[1:]
        if inline and words:
            script, words = self._inline(words[0]), words[2:]
        elif reads_stdin and stdin:
            script = self._inline(stdin)
        elif words and (found := self._find(plain(words[0]))):
            script, words = found, words[1:]
        else:
            return None
        shell = new_shell(self._shell, script.name, words, self._shell.environment())
        set_options(all_words, shell)
        started = len(shell.reading.started)
        status = self._interpreter.child(shell, stdin=None if reads_stdin else stdin).run(script, started_by=name)
        if len(shell.reading.started) > started:
            starting.warn_of_unexported(self._shell, self._rest.text + script.text)
        return status

    def _inline(self, text: str) -> Script:
        """Return a script that stands in another one. Its lines count from where its first words are found."""
        rest, text = self._rest, plain(text)
        start = len(text) - len(text.lstrip())
        found = rest.text.find(text[start : start + _FIRST_WORDS].partition("\n")[0])
        lines = rest.text.count("\n", 0, found) - text.count("\n", 0, start) if found >= 0 else 0
        return Script(rest.name, text, rest.first_line + lines)

    def _do_eval(self, name: str, words: list[str]) -> int | None:
        self._shell.lacks_variables |= any(map(is_unknown, words))
        return self._interpreter.include(self._inline(" ".join(words)), own_file=False)

    def _do_test(self, name: str, words: list[str]) -> int:
        if name == "[":
            words = words[:-1]
        return Condition(list(map(plain, words)), self._expander, double=False).status()

    def _do_let(self, name: str, words: list[str]) -> int:
        last = 0
        for word in words:
            last = self._expander.number(word)
        return 0 if last else 1

    def _do_cd(self, name: str, words: list[str]) -> int:
        if words and not is_unknown(words[-1]):
            self._shell.variables["OLDPWD"] = {0: str(self._shell.folder)}
            self._shell.folder = Path(os.path.normpath(self._shell.folder / plain(words[-1])))
        return 0

    def _do_unset(self, name: str, words: list[str]) -> int:
        for word in words:
            variable, bracket, subscript = plain(word).partition("[")
            if bracket:
                self._shell.variables.get(variable, {}).pop(self._expander.index(variable, subscript[:-1]), None)
            else:
                _unset(self._shell, [variable])
        return 0

    def _do_set(self, name: str, words: list[str]) -> int | None:
        if any("\r" in word for word in words[:1]):  # Bash refuses the word, and sets none of its options.
            return None
        rest = set_options(words, self._shell)
        if rest[:1] == ["--"]:
            self._shell.arguments = rest[1:]
        elif rest and not rest[0].startswith(("-", "+")):
            self._shell.arguments = rest
        return 0

    def _do_mapfile(self, name: str, words: list[str]) -> int | None:
        variable = plain(words[-1]) if words else "MAPFILE"
        stdin = self._streams.stdin
        lines = [self._expander.unknown(f"what is read into {variable}", variable)]
        if stdin is not None and words[:-1] == ["-t"]:
            lines = stdin.removesuffix("\n").split("\n") if stdin else []
        self._shell.variables[variable] = dict(enumerate(lines))
        return 0

    def _do_getopts(self, name: str, words: list[str]) -> int | None:
        if self._shell.arguments:
            note = f"{self._shell.where}: getopts is not followed, so its options were left out."
            self._shell.reading.notes[note] = None
        return None

    def _do_pushd(self, name: str, words: list[str]) -> int:
        self._shell.pushed_folders += (self._shell.folder,)
        return self._do_cd(name, words)

    def _do_popd(self, name: str, words: list[str]) -> int:
        if not self._shell.pushed_folders:
            return 1
        *earlier, last = self._shell.pushed_folders
        self._shell.pushed_folders = tuple(earlier)
        return self._do_cd(name, [str(last)])

    def _do_shift(self, name: str, words: list[str]) -> int:
        if (count := _count(words)) > len(self._shell.arguments):
            self._shell.reading.unset_reads += 1
            return 1
        self._shell.arguments = self._shell.arguments[count:]
        return 0

    def _do_exit(self, name: str, words: list[str]) -> int:
        if words:
            self._shell.status = None if is_unknown(words[0]) else _count(words) % 256
        if name == "exit" and self._shell.status:
            text = f"{self._shell.where}: the script exits here with an error. --var 1=VALUE gives it an argument."
            self._shell.reading.notes[text] = None
        raise Exit if name == "exit" else Return

    _do_return = _do_exit

    def _do_break(self, name: str, words: list[str]) -> int:
        raise Jump(name, _count(words))

    _do_continue = _do_break

    def _do_read(self, name: str, words: list[str]) -> int | None:
        shell, stdin = self._shell, self._streams.stdin
        flags = "".join(word for word in words if word.startswith("-"))
        names = [word for word in words if word.isidentifier()] or ["REPLY"]
        if stdin is None:
            for variable in names:
                shell.set(variable, self._expander.unknown(f"what is read into {variable}", variable))
            return None
        if "d" in flags:
            line, newline, self._streams.stdin = stdin, "", ""
        else:
            line, newline, self._streams.stdin = stdin.partition("\n")
        ifs = shell.get("IFS")
        separators = " \t\n" if ifs is None else plain(ifs)
        blank = "".join(filter(str.isspace, separators))
        fields = [line.strip(blank)]
        if separators and ("a" in flags or names[1:]):
            between = f"[{re.escape(separators)}]"
            if separators == blank:
                between += "+"
            fields = re.split(between, fields[0], maxsplit=len(names) - 1)
        if "a" in flags:
            shell.variables[names[-1]] = dict(enumerate(fields if line else []))
        else:
            for index, variable in enumerate(names):
                shell.set(variable, fields[index] if index < len(fields) else "")
        return int(not newline)


def new_shell(parent: Shell, name: str, arguments: list[str], env: dict[str, str]) -> Shell:
    """Return the shell of a script that `parent` starts. Its only variables are those of `env`."""
    variables: dict[str, Array] = {key: {0: value} for key, value in env.items()}
    shell = Shell(parent.reading, name, parent.folder, arguments, variables, set(env))
    shell.where = parent.where
    shell.place = parent.place
    shell.pending = [*parent.pending]
    shell.lacks_variables = parent.lacks_variables
    return shell


def _after_options(wrapper: str, valued_flags: list[str], tokens: list[Token], shell: Shell) -> list[Token]:
    """Apply the flags and assignments of a wrapper such as `env` to the shell. Return the tokens after them."""
    while tokens and (tokens[0].text.startswith("-") or ASSIGNMENT.fullmatch(tokens[0].text)):
        word, tokens = tokens[0].text, tokens[1:]
        name, equals, value = word.partition("=")
        if equals and not word.startswith("-"):
            shell.set(name, value)
            shell.exported.add(name)
        elif wrapper == "env" and word == "-i":
            _unset(shell, shell.variables)
        elif wrapper == "env" and word == "-u" and tokens:
            _unset(shell, [tokens[0].text])
        if word in valued_flags:
            tokens = tokens[1:]
    return tokens


def _count(words: list[str]) -> int:
    """Return the number that follows a builtin such as `shift`. It is 1 by default."""
    if not words:
        return 1
    text = known(words[0])
    return int(text) if re.fullmatch(r"\d{1,9}", text) else 1


def _unset(shell: Shell, names: Iterable[str]) -> None:
    _restore(shell, dict.fromkeys(names, (None, False)))


def _restore(shell: Shell, saved: dict[str, tuple[dict[int | str, str] | None, bool]]) -> None:
    """Give each variable its saved values, and its saved state of export. None means that it was not set."""
    for name, (values, exported) in saved.items():
        shell.variables.pop(name, None)
        if values is not None:
            shell.variables[name] = values
        if exported:
            shell.exported.add(name)
        else:
            shell.exported.discard(name)
