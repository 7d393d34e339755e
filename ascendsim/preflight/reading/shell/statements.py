"""This module follows a script's control flow.

If a condition is unknown, we skip its `exit` branches, leave its wait loops, and treat what its branches would assign
as unknown. If the condition decides which server starts, the user must give its value.
"""

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ascendsim.preflight.reading.shell import patterns
from ascendsim.preflight.reading.shell.characters import slips_of_saving
from ascendsim.preflight.reading.shell.commands import NOT_FOUND, Exit, Jump, Return, SimpleCommands, Streams
from ascendsim.preflight.reading.shell.conditions import Condition
from ascendsim.preflight.reading.shell.expansion import Expander
from ascendsim.preflight.reading.shell.files import Script
from ascendsim.preflight.reading.shell.lexing import Token, tokens
from ascendsim.preflight.reading.shell.options import command_failed, set_options
from ascendsim.preflight.reading.shell.parsing import DOCUMENT_IN_BACKGROUND, SIMPLE, Node, bashism_in, filled, parse
from ascendsim.preflight.reading.shell.programs import mentions_service
from ascendsim.preflight.reading.shell.slips import Harm, ScriptStops, Slip
from ascendsim.preflight.reading.shell.state import Command, Shell, ShellError
from ascendsim.preflight.reading.shell.unknowns import UnknownError, as_bash_has_them, is_unknown, known

Status = int | None
Program = Callable[[Command], Status]

_MAX_DEPTH = 40
_LEAVES = re.compile(r"(?:^|[;&|{\n])\s*(exit|return)\b")
_STARTS = re.compile(r"\bvllm\b\S*\s+(?:serve|--)|launch\w*\.py")
_SHEBANG = re.compile(r"#!\s*(?:\S*/env\s+)?(\S+)(.*)")
_INCLUDES = re.compile(r"(?m)^[^#\n]*?(?:\.sh\b|(?:^|\s)(?:source|export)\s)")
_ASSIGNS = re.compile(r"(?:^|[\s;])([A-Za-z_]\w*)\+?=")


class Interpreter:
    """An interpreter follows the statements of a bash script, without running any real program.

    The method `_TYPE` runs a node whose type in tree-sitter-bash is TYPE. It returns the exit status, or None if that
    cannot be known.
    """

    def __init__(self, shell: Shell, program: Program, streams: Streams | None = None, depth: int = 0) -> None:
        """Start an interpreter. It calls `program` with each command that is not built into the shell."""
        self.shell = shell
        self.program = program
        self.streams = streams or Streams()
        self._depth = depth
        self.expander = Expander(shell, self._output_of)
        self._commands = SimpleCommands(self)

    def run(self, script: Script, *, started_by: str | None = None) -> Status:
        """Run a script as a whole program. `started_by` is the first word of the command that starts it, if known."""
        shell = self.shell
        interpreter = os.path.basename(started_by or "")
        shebang = _SHEBANG.match(script.text)
        is_given_to_a_shell = interpreter in ("bash", "sh")
        executed = not is_given_to_a_shell and (bool(started_by) or script.executable)
        if shebang and not is_given_to_a_shell:
            interpreter = os.path.basename(shebang[1])
            set_options(shebang[2].split(), shell)
        root = self._read(script, executed=executed)
        if interpreter == "sh" and (slip := bashism_in(root)):
            shell.slip(slip)
        with contextlib.suppress(Exit, Return, Jump):
            self.nested(root)
        return shell.status

    def call(self, command: Command) -> Status:
        """Run a command that no shell has read, such as a container's."""
        try:
            with contextlib.suppress(Exit, Return, Jump, UnknownError):
                return self._commands.call(command)
        except ShellError as error:
            raise self.shell.error(*error.args) from None
        return None

    def include(self, script: Script, *, own_file: bool = True) -> Status:
        """Run a script in this shell, as `source` does. `own_file` is false for inline text, such as that of `eval`."""
        if own_file:
            return self.nested(self._read(script, executed=False))
        self.shell.reading.spend(len(script.text) // 200)
        return self.nested(parse(script, self.shell.reading, own_file=False))

    def _read(self, script: Script, *, executed: bool) -> Node:
        """Parse a file as it is saved. If bash could not read it at all, parse what its author sees."""
        self.shell.reading.spend(len(script.text) // 200)
        self.shell.variables["BASH_SOURCE"] = {0: script.name}
        saved = script.as_saved()
        for slip in slips_of_saving(saved, executed=executed):
            self.shell.slip(slip)
            if slip.harm == "certain":
                saved = script
        return parse(saved, self.shell.reading)

    def nested(self, node: Node) -> Status:
        """Run a node one level deeper, and refuse endless recursion."""
        if self._depth >= _MAX_DEPTH:
            raise self.shell.error(f"calls are nested over {_MAX_DEPTH} deep", "Make sure that the recursion ends.")
        self._depth += 1
        try:
            return self._statement(node)
        finally:
            self._depth -= 1

    def child(self, shell: Shell | None = None, **streams: Any) -> "Interpreter":
        """Return the interpreter of a subshell. By default it gets a copy of this shell and of its streams."""
        return Interpreter(shell or self.shell.copy(), self.program, replace(self.streams, **streams), self._depth + 1)

    def _apart(self, node: Node, tail: Sequence[Token] = (), **streams: Any) -> Status:
        """Run a statement in a subshell, so that it cannot change this shell or end it."""
        child = self.child(**streams)
        with contextlib.suppress(Exit, Return, Jump):
            child._statement(node, tail)
        return child.shell.status

    def _output_of(self, text: str) -> str:
        """Run the commands of a `$(...)`, and return what they print."""
        name, _, line = self.shell.where.rpartition(":")
        output: list[str] = []
        child = self.child(output=output)
        child.shell.options.discard("errexit")
        with contextlib.suppress(Exit, Return, Jump):
            child.include(Script(name, text, int(line)), own_file=False)
        self.shell.status = child.shell.status
        return "".join(output)

    def _statement(self, node: Node, tail: Sequence[Token] = ()) -> Status:
        """Run a statement. `tail` follows its last command, and has redirections and any words after them."""
        shell = self.shell
        shell.where = node.script.where(node.start)
        doubts_before = (self._doubts(), len(shell.pending))
        try:
            shell.reading.spend()
            if node.type in SIMPLE or (node.type == "test_command" and node.text[:2] not in ("[[", "((")):
                status = self._commands.run([*self._tokens(node), *tail], node.script)
            elif node.type in ("list", "pipeline", "negated_command", "redirected_statement"):
                status = getattr(self, f"_{node.type}")(node, tail)
            else:
                with self._commands.redirected(list(tail)):
                    status = getattr(self, f"_{node.type}", self._block)(node)
        except ShellError as error:
            raise shell.error(*error.args) from None
        except RecursionError:
            raise shell.error("this is nested too deeply", "Simplify it.") from None
        except UnknownError as error:
            status = None
            if node.type in SIMPLE and mentions_service(node.text):
                self._need(str(error), node)
        counts = node.text.startswith(("((", "let "))
        can_fail = counts or node.type in (*SIMPLE, "test_command", "subshell", "pipeline")
        has_failed = status not in (None, 0, NOT_FOUND)
        if has_failed and can_fail and doubts_before == (self._doubts(), len(shell.pending)):
            command_failed(shell, node.script.where(node.start), counts=counts)
        shell.status = status
        return shell.status

    def _doubts(self) -> tuple[int, int]:
        """Count our guesses, and the reads of unset variables. If a statement adds to them, its result is uncertain."""
        return self.shell.reading.guesses, self.shell.reading.unset_reads

    @contextlib.contextmanager
    def _testing(self) -> Iterator[None]:
        """Run a condition. Its failure does not end the script."""
        before = self.shell.tested
        self.shell.tested = True
        try:
            yield
        finally:
            self.shell.tested = before

    def _condition(self, nodes: list[Node]) -> Status:
        with self._testing():
            status = self._sequence(nodes)
        if status is None:
            self.shell.reading.guesses += 1
        return status

    def _tokens(self, node: Node) -> list[Token]:
        reading = self.shell.reading
        reading.spend(len(node.text) // 500)
        return [token._replace(text=filled(token.text, reading)) for token in tokens(node.text, node.start)]

    def _sequence(self, nodes: list[Node]) -> Status:
        """Run statements in order, and return the status of the last one."""
        status: Status = 0
        for index, node in enumerate(nodes):
            is_in_background = index + 1 < len(nodes) and nodes[index + 1].type == "&"
            if is_in_background:
                self._apart(node, background=True, waits_for=[*self.streams.waits_for])
                status = self.shell.status = 0
            elif node.own.is_named:
                doubts_before = self._doubts()
                try:
                    status = self._statement(node)
                except Exit:
                    is_certain = doubts_before == self._doubts()
                    self._ends_before(node, nodes[index + 1 :], is_certain=is_certain)
                    raise
        return status

    def _ends_before(self, node: Node, rest: list[Node], *, is_certain: bool) -> None:
        """Report that the script ends in `node`, if the statements after it would have started a service."""
        shell = self.shell
        unreached = next((each for each in rest if self._starts_service(each)), None)
        if unreached is None:
            return
        where = node.script.where(node.start)
        below = unreached.script.where(unreached.start)
        word = node.text.split()[0]
        if word in ("exit", "exec"):  # People keep old commands below an `exit`.
            harm: Harm = "certain" if word == "exec" or shell.status else "none"
            details = ScriptStops(f"`{word}` ends the script", f"bash never gets to {below}")
            shell.slip(Slip(details, where, f"Remove `{word}`, or the commands below it.", harm))
        elif shell.status and is_certain:
            details = ScriptStops("the script exits here with an error", f"bash never gets to {below}")
            shell.slip(Slip(details, where, "Mend what this line checks.", "certain"))
        else:
            shell.reading.unchecked[f"what {below} would start, because the script ends at {where}"] = None

    def _starts_service(self, node: Node) -> bool:
        """Return whether the statement, or a function that it calls, mentions a service."""
        called = (body.text for name, body in self.shell.functions.items() if name in node.text.split())
        return node.type != "function_definition" and any(map(mentions_service, (node.text, *called)))

    def _block(self, node: Node) -> Status:
        return self._sequence(node.children)

    def _compound_statement(self, node: Node) -> Status:
        if not node.text.startswith("(("):
            return self._block(node)
        value = self._number(node.text[2:-2])
        return 0 if value else 1

    def _number(self, text: str) -> int:
        return self.expander.number(filled(text, self.shell.reading))

    def _subshell(self, node: Node) -> Status:
        child = self.child()
        with contextlib.suppress(Exit, Return, Jump):
            child._block(node)
        return child.shell.status

    def _function_definition(self, node: Node) -> Status:
        self.shell.functions[(node.field("name") or node).text] = node.field("body")
        return 0

    def _test_command(self, node: Node) -> Status:
        if node.text.startswith("(("):
            return self._compound_statement(node)
        text = filled(node.text[2:-2], self.shell.reading)
        words: list[str] = []
        for part in re.split(r"(?<==~)\s+((?:\\.|\"[^\"]*\"|'[^']*'|\[[^]]*\]|\S)+)", text):
            if words and words[-1] == "=~":  # A regular expression is one word, whatever signs it has.
                words.append(part)
            else:
                words += [each.text for each in tokens(part) if each.text != "\n"]
        return Condition(words, self.expander, double=True).status()

    def _negated_command(self, node: Node, tail: Sequence[Token]) -> Status:
        with self._testing():
            status = self._statement(node.children[-1], tail)
        return None if status is None else int(not status)

    def _list(self, node: Node, tail: Sequence[Token]) -> Status:
        left, sign, right = node.children
        return self._then(self._condition([left]), sign.type, right, tail)

    def _then(self, status: Status, sign: str, right: Node, tail: Sequence[Token] = ()) -> Status:
        """Run the right side of `&&` or `||`, if the `status` of the left side asks for that."""
        if status is None:
            if self._starts(right.text) and sign == "||":
                self._took_the_server(right)
            if self._starts(right.text) or (sign == "&&" and not _LEAVES.search(right.text)):
                with self._testing():
                    self._statement(right, tail)
            else:
                self._skipped(right.text, right)
            return None
        runs_right = status == 0 if sign == "&&" else status != 0
        return self._statement(right, tail) if runs_right else status

    def _took_the_server(self, condition: Node) -> None:
        """Note that we chose the branch that starts a server, because the condition is unknown."""
        where = condition.script.where(condition.start)
        self.shell.reading.notes[f"{where}: the condition cannot be known. The branch with a server was taken."] = None

    def _skipped(self, text: str, condition: Node) -> None:
        """Say that we skip a branch, if it could change the deployment."""
        if _LEAVES.search(text):
            return
        if _INCLUDES.search(text) or _ASSIGNS.match(text) or mentions_service(text):
            where = condition.script.where(condition.start)
            self.shell.reading.notes[f"{where}: the condition cannot be known, so its commands were left out."] = None

    def _pipeline(self, node: Node, tail: Sequence[Token]) -> Status:
        *earlier, last = (child for child in node.children if child.own.is_named)
        stdin = self.streams.stdin
        statuses: list[Status] = []
        for stage in earlier:
            output: list[str] = []
            statuses.append(self._apart(stage, stdin=stdin, output=output))
            stdin = _as_input(output)
        status = self._apart(last, tail, stdin=stdin)
        if status or "pipefail" not in self.shell.options:
            return status
        failures = [each for each in statuses if each]
        if failures:
            return failures[-1]
        return None if None in statuses else status

    def _redirected_statement(self, node: Node, tail: Sequence[Token]) -> Status:
        documents = (child for child in node.children if child.type == "heredoc_redirect")
        if not any(DOCUMENT_IN_BACKGROUND.match(node.text_of_all, each.start) for each in documents):
            return self._redirected(node, tail)
        with contextlib.suppress(Exit, Return, Jump):
            self.child(background=True, waits_for=[*self.streams.waits_for])._redirected(node, tail)
        return 0

    def _redirected(self, node: Node, tail: Sequence[Token]) -> Status:
        """Run a statement with its redirections. The parser puts the rest of a here-document's line inside its node."""
        body = node.field("body")
        redirects = [child for child in node.children if child != body]
        document = next((each for each in redirects if each.type == "heredoc_redirect"), None)
        inner = document.children if document else []
        own: list[Token] = []
        for redirect in (*redirects, *inner):
            if redirect.type in ("file_redirect", "herestring_redirect"):
                own += self._tokens(redirect)
        if document:
            own += [Token("<<<", document.start), Token(shlex.quote(self._document(document)), document.start)]
        if piped := next((each for each in inner if each.type == "pipeline"), None):
            output: list[str] = []
            self._apart(body or node, own, output=output)
            return self._apart(piped, stdin=_as_input(output))
        right = document.field("right") if document else None
        with self._testing() if right else contextlib.nullcontext():
            status = self._statement(body, [*own, *tail]) if body else 0
        if document and right:
            return self._then(status, (document.field("operator") or right).type, right)
        return status

    def _document(self, node: Node) -> str:
        """Return the text of a here-document, as the command reads it."""
        parts = {child.type: child for child in node.children}
        start = node.text_of_all.rfind("\n", 0, parts["heredoc_body"].start) + 1
        text = filled(node.text_of_all[start : parts["heredoc_end"].start].rstrip("\t"), self.shell.reading)
        if "<<-" in parts:
            text = re.sub(r"(?m)^\t+", "", text)
        has_quoted_delimiter = re.search(r"['\"\\]", parts["heredoc_start"].text)
        return text if has_quoted_delimiter else self.expander.document(text)

    def _if_statement(self, node: Node) -> Status:
        others = [child for child in node.children if child.type in ("elif_clause", "else_clause")]
        for index, clause in enumerate([node, *others]):
            if clause.type == "else_clause":
                return self._block(clause)
            condition = clause.after(clause.children[0].type, ("then",))
            body = clause.after("then", ("elif_clause", "else_clause", "fi"))
            if (status := self._condition(condition)) is None:
                status = self._guess(condition[0], body, others[index:])
            if status is None:
                return 0
            if status == 0:
                return self._sequence(body)
        return 0

    def _guess(self, condition: Node, body: list[Node], others: list[Node]) -> Status:
        """Guess the status of an unknown condition. Return None to take neither branch."""
        shell, reading = self.shell, self.shell.reading
        name = reading.unknowns.spelt(filled(condition.text, reading))
        if name in reading.given:
            is_true = reading.given[name].lower() in ("true", "yes", "1")
            return 0 if is_true else 1
        then_text = "\n".join(each.text for each in body)
        else_text = "\n".join(each.text for each in others)
        then_starts, else_starts = self._starts(then_text), self._starts(else_text)
        then_leaves, else_leaves = bool(_LEAVES.search(then_text)), bool(_LEAVES.search(else_text))
        shell.where = condition.script.where(condition.start)
        if then_starts and else_starts:
            problem = "this condition cannot be known here, and it decides which server starts"
            raise shell.error(problem, f"Give its variables with --var, or add --var {shlex.quote(name + '=true')}.")
        if then_starts or else_starts:
            self._took_the_server(condition)
            return 0 if then_starts else 1
        if then_leaves != else_leaves:  # Take the branch in which the script goes on.
            return 1 if then_leaves else 0
        self._forget(f"{then_text} {else_text}", name)
        self._skipped(f"{then_text}\n{else_text}", condition)
        return None

    def _starts(self, text: str) -> bool:
        """Return whether the text, or a function that it names, starts a vLLM server."""
        called = (body.text for name, body in self.shell.functions.items() if name in text)
        return any(map(_STARTS.search, (text, *called)))

    def _forget(self, text: str, condition: str) -> None:
        """Mark the variables that the skipped `text` assigns as unknown."""
        for variable in dict.fromkeys(_ASSIGNS.findall(text)):
            self.shell.set(variable, self.expander.unknown(f"${variable}, which depends on {condition},", variable))
            if f"export {variable}=" in text:
                self.shell.exported.add(variable)

    def _case_statement(self, node: Node) -> Status:
        subject = self.expander.string(self._tokens(node.children[1])[0].text)
        if is_unknown(subject):
            self._need(subject, node)
            return None
        status = 0
        falls_through = False
        for item in node.children:
            if item.type != "case_item":
                continue
            body = item.after(")")
            closer = next(child for child in item.children if child.type == ")")
            head = item.text[: closer.start - item.start]
            raws = [each.text for each in tokens(head) if each.text not in "(|\n"]
            if falls_through or any(patterns.matcher(self.expander.pattern(raw))(known(subject)) for raw in raws):
                status = self._sequence(body) or 0
                terminator = item.children[-1].type
                falls_through = terminator == ";&"
                if terminator not in (";&", ";;&"):
                    break
        return status

    def _need(self, value: str, node: Node) -> None:
        """Skip a statement that needs an unknown value. If it starts a server, ask the user for the value."""
        unknown = self.shell.reading.unknowns.first(value)
        assert unknown
        self.shell.reading.guesses += 1
        if self._starts(node.text):
            raise unknown.error("which servers start")
        self._forget(node.text, unknown.text)

    def _for_statement(self, node: Node) -> Status:
        name = node.children[1].text
        listed = node.after("in", (";", "do_group"))
        text = ""
        if listed:
            text = filled(node.text_of_all[listed[0].start : listed[-1].end], self.shell.reading)
        has_list = any(child.type == "in" for child in node.children)
        raws = [token.text for token in tokens(text)] if has_list else ['"$@"']
        values = as_bash_has_them([word for raw in raws for word in self.expander.words(raw)])
        if unknown := next((value for value in values if len(value) == 1 and is_unknown(value)), None):
            self._need(unknown, node)
            return None

        def rounds() -> Iterator[None]:
            for value in values:
                self.shell.set(name, value)
                yield

        return self._loop(node, rounds(), counted=True)

    def _c_style_for_statement(self, node: Node) -> Status:
        head = node.text_of_all[node.start : (node.field("body") or node).start]
        first, condition, step = head.partition("((")[2].rpartition("))")[0].split(";")

        def rounds() -> Iterator[None]:
            self._number(first)
            while self._number(condition.strip() or "1"):
                yield
                self._number(step)

        try:
            return self._loop(node, rounds(), counted=False)
        except UnknownError as error:
            self._need(str(error), node)
            return None

    def _while_statement(self, node: Node) -> Status:
        keyword = node.children[0].type

        def rounds() -> Iterator[None]:
            while (status := self._condition(node.after(keyword, ("do_group",)))) is not None:
                if (status == 0) != (keyword == "while"):
                    return
                yield
            if self._starts(node.text):
                problem = "this loop starts servers, and its condition cannot be known here"
                raise self.shell.error(problem, "Give its variables with --var NAME=VALUE.")

        return self._loop(node, rounds(), counted=False)

    def _loop(self, node: Node, rounds: Iterator[None], *, counted: bool) -> Status:
        """Run a loop's body once for each item of `rounds`. A `counted` loop goes through a list, so it always ends."""
        shell = self.shell
        body = node.field("body") or node.children[-1]
        status = 0
        before = None if counted else self._state()
        waits = bool(re.search(r"\bsleep\b", body.text)) and not self._starts(body.text)
        for _ in rounds:
            guesses = shell.reading.guesses
            try:
                status = self._statement(body) or 0
            except Jump as jump:
                if jump.levels > 1:
                    raise Jump(jump.word, jump.levels - 1) from None
                if jump.word == "break":
                    return 0
            if waits and shell.reading.guesses > guesses:  # We take it that what the loop waits for does happen.
                if re.search(r"(?m)\breturn( +0)? *($|[;}])", body.text):
                    shell.status = 0
                    raise Return
                if re.search(r"\bbreak\b", body.text):
                    return 0
            if counted:
                continue
            after = self._state()
            if after == before and node.type == "while_statement":
                if re.search(r"\b(break|return)\b", body.text):  # It waits for something.
                    return 0
                note = f"{node.script.where(node.start)}: this loop never ends. It was followed once."
                shell.reading.notes[note] = None
                raise Exit
            before = after
        return status

    def _state(self) -> object:
        """Return a snapshot of what a loop can change. If a round leaves it the same, the loop makes no progress."""
        return self.shell.copy().variables, list(self.shell.arguments), self.streams.stdin


def _as_input(output: list[str]) -> str | None:
    """Return a command's output as the input of the next command, or None if a part of it cannot be known."""
    return None if "\0" in output else "".join(output)
