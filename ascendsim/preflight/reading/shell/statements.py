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
    def __init__(self, shell: Shell, program: Program, streams: Streams | None = None, depth: int = 0) -> None:
        """Start an interpreter. It calls `program` with each command that is not built into the shell."""
        self.shell, self.program, self.streams, self._depth = shell, program, streams or Streams(), depth
        self.expander = Expander(shell, self._output_of)
        self._commands = SimpleCommands(self)

    def run(self, script: Script, *, started_by: str | None = None) -> Status:
        """Run a script as a whole program. `started_by` is the first word of the command that starts it, if known."""
        shell, interpreter = self.shell, os.path.basename(started_by or "")
        shebang = _SHEBANG.match(script.text)
        executed = interpreter not in ("bash", "sh") and (bool(started_by) or script.executable)
        if shebang and interpreter not in ("bash", "sh"):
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
        if self._depth >= _MAX_DEPTH:
            raise self.shell.error(f"calls are nested over {_MAX_DEPTH} deep", "Make sure that the recursion ends.")
        self._depth += 1
        try:
            return self._statement(node)
        finally:
            self._depth -= 1

    def child(self, shell: Shell | None = None, **streams: Any) -> "Interpreter":
        return Interpreter(shell or self.shell.copy(), self.program, replace(self.streams, **streams), self._depth + 1)

    def _apart(self, node: Node, tail: Sequence[Token] = (), **streams: Any) -> Status:
        child = self.child(**streams)
        with contextlib.suppress(Exit, Return, Jump):
            child._statement(node, tail)
        return child.shell.status

    def _output_of(self, text: str) -> str:
        name, _, line = self.shell.where.rpartition(":")
        child = self.child(output=(output := list[str]()))
        child.shell.options.discard("errexit")
        with contextlib.suppress(Exit, Return, Jump):
            child.include(Script(name, text, int(line)), own_file=False)
        self.shell.status = child.shell.status
        return "".join(output)

    def _statement(self, node: Node, tail: Sequence[Token] = ()) -> Status:
        """Run a statement. `tail` follows its last command, and has redirections and any words after them."""
        shell, reading = self.shell, self.shell.reading
        shell.where = node.script.where(node.start)
        doubts = reading.guesses, reading.unset_reads, len(shell.pending)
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
        if (
            status not in (None, 0, NOT_FOUND)
            and can_fail
            and doubts == (reading.guesses, reading.unset_reads, len(shell.pending))
        ):
            command_failed(shell, node.script.where(node.start), counts=counts)
        shell.status = status
        return shell.status

    @contextlib.contextmanager
    def _testing(self) -> Iterator[None]:
        """Run a condition. Its failure does not end the script."""
        before, self.shell.tested = self.shell.tested, True
        try:
            yield
        finally:
            self.shell.tested = before

    def _condition(self, nodes: list[Node]) -> Status:
        with self._testing():
            status = self._sequence(nodes)
        self.shell.reading.guesses += status is None
        return status

    def _tokens(self, node: Node) -> list[Token]:
        reading = self.shell.reading
        reading.spend(len(node.text) // 500)
        return [token._replace(text=filled(token.text, reading)) for token in tokens(node.text, node.start)]

    def _sequence(self, nodes: list[Node]) -> Status:
        status: Status = 0
        for index, (node, following) in enumerate(zip(nodes, [*nodes[1:], None], strict=False)):
            if following and following.type == "&":
                self._apart(node, background=True, waits_for=[*self.streams.waits_for])
                status = self.shell.status = 0
            elif node.own.is_named:
                doubts = self.shell.reading.guesses, self.shell.reading.unset_reads
                try:
                    status = self._statement(node)
                except Exit:
                    is_certain = doubts == (self.shell.reading.guesses, self.shell.reading.unset_reads)
                    self._ends_before(node, nodes[index + 1 :], is_certain=is_certain)
                    raise
        return status

    def _ends_before(self, node: Node, rest: list[Node], *, is_certain: bool) -> None:
        """The script ends in `node`. Say so, if the statements after it would have started a service."""
        shell = self.shell
        unreached = next((each for each in rest if self._starts_service(each)), None)
        if unreached is None:
            return
        where, below = node.script.where(node.start), unreached.script.where(unreached.start)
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
        called = (body.text for name, body in self.shell.functions.items() if name in node.text.split())
        return node.type != "function_definition" and any(map(mentions_service, (node.text, *called)))

    def _block(self, node: Node) -> Status:
        return self._sequence(node.children)

    def _compound_statement(self, node: Node) -> Status:
        return int(not self._number(node.text[2:-2])) if node.text.startswith("((") else self._block(node)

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
            words += [part] if words[-1:] == ["=~"] else [each.text for each in tokens(part) if each.text != "\n"]
        return Condition(words, self.expander, double=True).status()

    def _negated_command(self, node: Node, tail: Sequence[Token]) -> Status:
        with self._testing():
            status = self._statement(node.children[-1], tail)
        return None if status is None else int(not status)

    def _list(self, node: Node, tail: Sequence[Token]) -> Status:
        left, sign, right = node.children
        return self._then(self._condition([left]), sign.type, right, tail)

    def _then(self, status: Status, sign: str, right: Node, tail: Sequence[Token] = ()) -> Status:
        if status is None:
            if self._starts(right.text) and sign == "||":
                self._took_the_server(right)
            if self._starts(right.text) or (sign == "&&" and not _LEAVES.search(right.text)):
                with self._testing():
                    self._statement(right, tail)
            else:
                self._skipped(right.text, right)
            return None
        return self._statement(right, tail) if (status == 0) == (sign == "&&") else status

    def _took_the_server(self, condition: Node) -> None:
        where = condition.script.where(condition.start)
        self.shell.reading.notes[f"{where}: the condition cannot be known. The branch with a server was taken."] = None

    def _skipped(self, text: str, condition: Node) -> None:
        """Say that we skip a branch, if it could change the deployment."""
        if not _LEAVES.search(text) and (_INCLUDES.search(text) or _ASSIGNS.match(text) or mentions_service(text)):
            where = condition.script.where(condition.start)
            self.shell.reading.notes[f"{where}: the condition cannot be known, so its commands were left out."] = None

    def _pipeline(self, node: Node, tail: Sequence[Token]) -> Status:
        *earlier, last = (child for child in node.children if child.own.is_named)
        stdin, statuses = self.streams.stdin, []
        for stage in earlier:
            statuses.append(self._apart(stage, stdin=stdin, output=(output := list[str]())))
            stdin = None if "\0" in output else "".join(output)
        status = self._apart(last, tail, stdin=stdin)
        if "pipefail" in self.shell.options and not status:
            return next(filter(None, reversed(statuses)), None if None in statuses else status)
        return status

    def _redirected_statement(self, node: Node, tail: Sequence[Token]) -> Status:
        documents = (child for child in node.children if child.type == "heredoc_redirect")
        if not any(DOCUMENT_IN_BACKGROUND.match(node.text_of_all, each.start) for each in documents):
            return self._redirected(node, tail)
        with contextlib.suppress(Exit, Return, Jump):
            self.child(background=True, waits_for=[*self.streams.waits_for])._redirected(node, tail)
        return 0

    def _redirected(self, node: Node, tail: Sequence[Token]) -> Status:
        body, redirects = node.field("body"), [child for child in node.children if child != node.field("body")]
        document = next((each for each in redirects if each.type == "heredoc_redirect"), None)
        inner = document.children if document else []
        plain_ones = [each for each in (*redirects, *inner) if each.type in ("file_redirect", "herestring_redirect")]
        own = [token for each in plain_ones for token in self._tokens(each)]
        if document:
            own += [Token("<<<", document.start), Token(shlex.quote(self._document(document)), document.start)]
        if piped := next((each for each in inner if each.type == "pipeline"), None):
            self._apart(body or node, own, output=(output := list[str]()))
            return self._apart(piped, stdin=None if "\0" in output else "".join(output))
        right = document.field("right") if document else None
        with self._testing() if right else contextlib.nullcontext():
            status = self._statement(body, [*own, *tail]) if body else 0
        if document and right:
            return self._then(status, (document.field("operator") or right).type, right)
        return status

    def _document(self, node: Node) -> str:
        parts = {child.type: child for child in node.children}
        start = node.text_of_all.rfind("\n", 0, parts["heredoc_body"].start) + 1
        text = filled(node.text_of_all[start : parts["heredoc_end"].start].rstrip("\t"), self.shell.reading)
        text = re.sub(r"(?m)^\t+", "", text) if "<<-" in parts else text
        return text if re.search(r"['\"\\]", parts["heredoc_start"].text) else self.expander.document(text)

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
        shell, name = self.shell, self.shell.reading.unknowns.spelt(filled(condition.text, self.shell.reading))
        if name in shell.reading.given:
            return int(shell.reading.given[name].lower() not in ("true", "yes", "1"))
        texts = ["\n".join(each.text for each in nodes) for nodes in (body, others)]
        starts, leaves = [self._starts(text) for text in texts], [bool(_LEAVES.search(text)) for text in texts]
        shell.where = condition.script.where(condition.start)
        if all(starts):
            problem = "this condition cannot be known here, and it decides which server starts"
            raise shell.error(problem, f"Give its variables with --var, or add --var {shlex.quote(name + '=true')}.")
        if any(starts):
            self._took_the_server(condition)
        if any(starts) or leaves[0] != leaves[1]:
            return starts.index(True) if any(starts) else leaves.index(False)
        self._forget(" ".join(texts), name)
        self._skipped("\n".join(texts), condition)
        return None

    def _starts(self, text: str) -> bool:
        called = (body.text for name, body in self.shell.functions.items() if name in text)
        return any(map(_STARTS.search, (text, *called)))

    def _forget(self, text: str, condition: str) -> None:
        for variable in dict.fromkeys(_ASSIGNS.findall(text)):
            self.shell.set(variable, self.expander.unknown(f"${variable}, which depends on {condition},", variable))
            if f"export {variable}=" in text:
                self.shell.exported.add(variable)

    def _case_statement(self, node: Node) -> Status:
        subject, status, falling = self.expander.string(self._tokens(node.children[1])[0].text), 0, False
        if is_unknown(subject):
            self._need(subject, node)
            return None
        for item in (child for child in node.children if child.type == "case_item"):
            body = item.after(")")
            closer = next(child for child in item.children if child.type == ")")
            raws = [each.text for each in tokens(item.text[: closer.start - item.start]) if each.text not in "(|\n"]
            if falling or any(patterns.matcher(self.expander.pattern(raw))(known(subject)) for raw in raws):
                status, falling = self._sequence(body) or 0, item.children[-1].type == ";&"
                if not falling and item.children[-1].type != ";;&":
                    break
        return status

    def _need(self, value: str, node: Node) -> None:
        unknown = self.shell.reading.unknowns.first(value)
        assert unknown
        self.shell.reading.guesses += 1
        if self._starts(node.text):
            raise unknown.error("which servers start")
        self._forget(node.text, unknown.text)

    def _for_statement(self, node: Node) -> Status:
        name, listed = node.children[1].text, node.after("in", (";", "do_group"))
        text = filled(node.text_of_all[listed[0].start : listed[-1].end], self.shell.reading) if listed else ""
        raws = [token.text for token in tokens(text)] if any(c.type == "in" for c in node.children) else ['"$@"']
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
        shell, body, status = self.shell, node.field("body") or node.children[-1], 0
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
            if not counted and before == (before := self._state()) and node.type == "while_statement":
                if re.search(r"\b(break|return)\b", body.text):  # it waits for something
                    return 0
                shell.reading.notes[f"{node.script.where(node.start)}: this loop never ends. It was followed once."] = (
                    None
                )
                raise Exit
        return status

    def _state(self) -> object:
        return self.shell.copy().variables, list(self.shell.arguments), self.streams.stdin
