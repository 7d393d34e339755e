"""A branch is some statements of the target that run together. Its key outlasts edits elsewhere in its function."""

import ast
import functools
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Reach = Mapping[str, bytes]  # `guest/instrument/coverage.py` has the format of each file's record.
NOT_RUN, RAN = 1, 2

Function = ast.FunctionDef | ast.AsyncFunctionDef
Way = Literal["called", "true", "false", "entered", "raised", "matched"]
_EXITS = (ast.Return, ast.Raise, ast.Continue, ast.Break)
_WHY_NOT = {
    "called": "nothing called {}",
    "true": "`{}` was never true",
    "false": "`{}` was never false",
    "entered": "the loop over `{}` never ran",
    "raised": "no {} was caught",
    "matched": "nothing matched `{}`",
}


def key_of(*parts: object) -> int:
    return zlib.crc32(repr(parts).encode())


@dataclass(eq=False)
class Branch:
    """A run gets here from the parent, if the guard goes this way. A function's first branch has no parent."""

    file: str
    function: str
    parent: "Branch | None"
    way: Way
    guard: ast.AST | None
    key: int
    statements: list[ast.stmt] = field(default_factory=list)
    defined_if: str = ""  # Its function exists only under this condition, such as one version of vLLM.

    @property
    def lines(self) -> list[int]:
        return [each.lineno for each in self.statements]

    @property
    def why_not(self) -> str:
        """Say what has kept the runs that reached the parent from this branch."""
        reason = _WHY_NOT[self.way].format(_text_of(self.guard) or self.function)
        return f"{reason}, which is defined only if {self.defined_if}" if self.defined_if else reason

    def upwards(self) -> Iterator["Branch"]:
        """Yield this branch, and then each one that leads to it in its function."""
        branch: Branch | None = self
        while branch:
            yield branch
            branch = branch.parent

    def has_run(self, record: bytes) -> bool:
        line = self.statements[0].lineno
        return line < len(record) and record[line] == RAN


class Source:
    """This class reads the target's Python files, each once and only when it is needed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.tree = functools.cache(self._parse)
        self.branches = functools.cache(self._branches)

    @functools.cached_property
    def texts(self) -> dict[str, str]:
        files = sorted(self.root.glob("vllm_ascend/**/*.py"))
        return {str(file.relative_to(self.root)): file.read_text(errors="replace") for file in files if file.is_file()}

    def files_with(self, word: str) -> list[str]:
        return [name for name, text in self.texts.items() if word in text]

    def keys_reached(self, reach: Reach) -> set[int]:
        """Return the keys of the branches that have run. Their files and their functions' bare names have keys too."""
        keys = set()
        for file, record in reach.items():
            for branch in self.branches(file) if RAN in record else ():
                if branch.has_run(record):
                    keys |= {branch.key} if branch.parent else {branch.key, key_of(branch.function), key_of(file)}
        return keys

    def _parse(self, file: str) -> ast.Module:
        try:
            return ast.parse((self.root / file).read_bytes())
        except (OSError, SyntaxError, ValueError):
            return ast.Module([], [])

    def _branches(self, file: str) -> list[Branch]:
        found: list[Branch] = []
        seen, conditions = Counter[int](), dict(_conditional_functions(self.tree(file)))
        for name, function in functions_in(self.tree(file)):
            if not is_kernel(function):
                own = _Splitter(file, name, seen).split(function.body, None, "called", None)
                own[0].defined_if = conditions.get(function, "")
                found += own
        return [each for each in found if each.statements]


def functions_in(node: ast.AST, scope: str = "") -> Iterator[tuple[str, Function]]:
    """Yield each function and method, with its dotted name. A nested function is a part of the one around it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Function):
            yield scope + child.name, child
        elif isinstance(child, ast.ClassDef):
            yield from functions_in(child, f"{scope}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from functions_in(child, scope)


def _conditional_functions(node: ast.Module | ast.ClassDef) -> Iterator[tuple[Function, str]]:
    for statement in node.body:
        if isinstance(statement, ast.ClassDef):
            yield from _conditional_functions(statement)
        elif isinstance(statement, ast.If):
            for body, way in ((statement.body, "true"), (statement.orelse, "false")):
                condition = f"`{ast.unparse(statement.test)}` is {way}"
                yield from ((function, condition) for _, function in functions_in(ast.Module(body, [])))


def is_kernel(function: Function) -> bool:
    return any("jit" in ast.unparse(decorator) for decorator in function.decorator_list)


@dataclass
class _Splitter:
    """A splitter cuts one function into its branches."""

    file: str
    function: str
    seen: Counter[int]

    def split(self, body: Sequence[ast.stmt], parent: Branch | None, way: Way, guard: ast.AST | None) -> list[Branch]:
        current = self._branch(parent, way, guard)
        found = [current]
        for statement in _flattened(body):
            current.statements.append(statement)
            for inner, inner_way, inner_guard in _bodies(statement):
                found += self.split(inner, current, inner_way, inner_guard)
            if isinstance(statement, ast.If) and isinstance(statement.body[-1], _EXITS):
                found.append(current := self._branch(current, "false", statement.test))
        return found

    def _branch(self, parent: Branch | None, way: Way, guard: ast.AST | None) -> Branch:
        self.seen[label := key_of(self.file, self.function, way, _text_of(guard))] += 1
        return Branch(self.file, self.function, parent, way, guard, key_of(label, self.seen[label]))


def _flattened(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield the statements that run in a row, those within a `with` or a `try` too."""
    for statement in body:
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):  # a docstring
            continue
        yield statement
        if isinstance(statement, ast.With | ast.AsyncWith):
            yield from _flattened(statement.body)
        elif isinstance(statement, ast.Try):
            yield from _flattened([*statement.body, *statement.orelse, *statement.finalbody])


def _bodies(statement: ast.stmt) -> Iterator[tuple[list[ast.stmt], Way, ast.AST | None]]:
    match statement:
        case ast.If() | ast.While():
            yield statement.body, "true", statement.test
            if statement.orelse:
                yield statement.orelse, "false", statement.test
        case ast.For() | ast.AsyncFor():
            yield [*statement.body, *statement.orelse], "entered", statement.iter
        case ast.Try():
            yield from ((each.body, "raised", each.type or ast.Name("exception")) for each in statement.handlers)
        case ast.Match():
            yield from ((each.body, "matched", each.pattern) for each in statement.cases)
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            if isinstance(statement, ast.ClassDef) or not is_kernel(statement):
                yield statement.body, "called", ast.Name(statement.name)


def _text_of(guard: ast.AST | None) -> str:
    return ast.unparse(guard) if guard else ""


def merged(reaches: Sequence[Reach]) -> dict[str, bytes]:
    """Return the lines that any of these runs has reached."""
    files: dict[str, bytes] = {}
    for reach in reaches:
        for name, record in reach.items():
            if record != (known := files.setdefault(name, record)):
                files[name] = bytes(map(max, record, known))
    return files
