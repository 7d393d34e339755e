"""This module finds what differs between two targets, and tells whether a run has reached any of it."""

import ast
import contextlib
import difflib
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ascendsim.errors import TargetError
from ascendsim.targets import meta_kernels
from ascendsim.targets.cache import Cache
from ascendsim.targets.commits import USED, titles_between
from ascendsim.targets.preconditions import NativeSource
from ascendsim.targets.target import Target

Reach = Mapping[str, bytes]  # `guest/instrument/coverage.py` has the format of each file's record.
_NOT_RUN, _RAN = 1, 2
_PLACE = re.compile(r", at csrc/\S+?:\d+")  # A check that has only moved has not changed.
# A run touches a change in one of these ways.
UNTOUCHED, IMPORTED, FUNCTION, LINE = 0.0, 0.1, 1.0, 2.0
_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Side:
    """A side is what has changed of one file, as the base or the target has it."""

    lines: frozenset[int]  # These are the first lines of changed statements in functions.
    functions: tuple[range, ...]


_NOTHING = Side(frozenset(), ())


@dataclass(frozen=True)
class FileChange:
    base: Side
    target: Side
    is_outside_functions: bool  # Then it may matter to whoever imports the file.
    text: str  # This has the changed lines, and the names of their functions.
    context: str = ""  # This has those functions as a whole.


@dataclass(frozen=True)
class Change:
    files: dict[str, FileChange]
    others: tuple[str, ...]  # These changes may matter to any run.
    titles: tuple[str, ...] = ()  # These are the titles of the change's commits.
    edited: tuple[str, ...] = ()  # These Python files are new or changed.

    @property
    def is_empty(self) -> bool:
        return not (self.files or self.others)

    def touched(self, reach: Reach, side: str) -> float:
        ways = [IMPORTED] if self.others or not reach else []
        for name in self.files.keys() & reach.keys():
            change, record = self.files[name], reach[name]
            own: Side = getattr(change, side)
            ways += [LINE for line in own.lines if record[line] == _RAN]
            ways += [FUNCTION for span in own.functions if _RAN in record[span.start : span.stop]]
            ways += [FUNCTION / 2 if _RAN in record else IMPORTED] if change.is_outside_functions else []
        return max(ways, default=UNTOUCHED)

    def unreached(self, reaches: Iterable[Reach]) -> dict[str, list[int]]:
        """Return the target's changed statements that none of the runs has reached."""
        left = {name: set(change.target.lines) for name, change in self.files.items()}
        for reach in reaches:
            for name in left.keys() & reach.keys():
                left[name] = {line for line in left[name] if reach[name][line] != _RAN}
        return {name: sorted(lines) for name, lines in left.items() if lines}


def files_of(target: Target) -> dict[str, bytes]:
    """Return the files that decide a run. What a build has left in a checkout does not."""
    found = {}
    native = (target.sources, "csrc/torch_binding*.cpp"), (target.sources, "csrc/**/*.h")
    for root, pattern in ((target.ascend.root, "vllm_ascend/**/*"), *native):
        for file in sorted(root.glob(pattern)) if root else ():
            name = os.path.relpath(file, root)
            is_built = file.name in ("_version.py", "_build_info.py") or "_cann_ops_custom" in name
            if (
                file.suffix in (".py", ".json", ".yaml", ".cpp", ".h")
                and file.is_file()
                and USED.fullmatch(name)
                and not is_built
            ):
                found[name] = file.read_bytes()
    return found


def surroundings_of(target: Target) -> dict[str, object]:
    """Return what a target runs with."""
    engine = target.vllm
    is_release = engine.root.is_relative_to(Cache().root)  # The cache checks its own files.
    return {
        "vLLM": (str(target.vllm_version), str(engine.root) if is_release else digest_of(engine.folder)),
        "the requirements": (target.runtime, target.torch_npu),
        "the images' contents": [target.image(generation) for generation in ("A2", "A3", "A5", "_310P")],
        "the entry points": target.ascend.entry_points(),
    }


def digest_of(folder: Path) -> str:
    files = sorted(each for each in folder.rglob("*") if each.suffix in (".py", ".json", ".yaml", ".toml"))
    contents = (os.fsencode(each.relative_to(folder)) + b"\0" + each.read_bytes() for each in files if each.is_file())
    return hashlib.sha256(b"\0".join(contents)).hexdigest()


def change_between(base: Target, target: Target) -> Change:
    old, new, before = files_of(base), files_of(target), surroundings_of(base)
    others = [name for name, value in surroundings_of(target).items() if value != before[name]]
    files = {}
    differing = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    for name in differing:
        if name.endswith(".py"):
            if change := file_change(old.get(name, b""), new.get(name, b"")):
                files[name] = change
        elif not name.endswith(".h") or name.endswith("meta.h"):  # Of an op's own header, only its checks count.
            others.append(name)
    edited = tuple(name for name in files if name in new)
    if any(name.startswith("csrc/") for name in differing):
        _add_calls(files, _changed_ops(base, target), old, new)
    return Change(files, tuple(others), _titles(base, target), edited)


def _changed_ops(base: Target, target: Target) -> set[str]:
    """Return the ops whose schema or preconditions differ."""
    before, after = NativeSource(base.sources), NativeSource(target.sources)

    def contract(op: str, source: NativeSource, owner: Target) -> str:
        return _PLACE.sub("", repr((source.program_of(op), meta_kernels.schemas_of(owner, op))))

    return {op for op in {*before.ops, *after.ops} if contract(op, before, base) != contract(op, after, target)}


def _add_calls(files: dict[str, FileChange], ops: set[str], old: Mapping[str, bytes], new: Mapping[str, bytes]) -> None:
    """Count each statement that calls one of the ops as changed."""
    call = re.compile(rf"_C_ascend\.({'|'.join(sorted(ops))})\b".encode())
    for name in (name for name, text in new.items() if ops and name.endswith(".py") and call.search(text)):
        own = files.get(name) or FileChange(_NOTHING, _NOTHING, False, " ".join(sorted(ops)))
        base, target = _with_calls(own.base, old.get(name, b""), call), _with_calls(own.target, new[name], call)
        files[name] = replace(own, base=base, target=target)


def _with_calls(side: Side, source: bytes, call: re.Pattern[bytes]) -> Side:
    try:
        functions = [function for _, function in _functions(ast.parse(source))]
    except (SyntaxError, ValueError):
        return side
    calling = {number for number, line in enumerate(source.splitlines(), 1) if call.search(line)}
    return replace(side, lines=side.lines | _side(functions, calling).lines)


def _titles(base: Target, target: Target) -> tuple[str, ...]:
    if base.commit and target.commit and base.commit[0] == target.commit[0]:
        with contextlib.suppress(TargetError):  # They only order the cells, and a checkout may have no commit yet.
            return tuple(titles_between(*base.commit, target.commit[1]))
    return ()


def file_change(old: bytes, new: bytes) -> FileChange | None:
    """Return what has changed in a module. Comments, docstrings and layout do not count."""
    try:
        trees = [_without_docstrings(ast.parse(each)) for each in (old, new)]
    except (SyntaxError, ValueError):
        return FileChange(_NOTHING, _NOTHING, True, "")
    functions = [defaultdict[str, list[_Function]](list) for _ in trees]
    for tree, found in zip(trees, functions, strict=True):
        for name, function in _functions(tree):
            found[name].append(function)
    names = [name for name in {**functions[0], **functions[1]} if len({_dumped(each[name]) for each in functions}) > 1]
    texts = [[line.decode(errors="replace") for line in each.splitlines()] for each in (old, new)]
    edited = [set(range(1, len(text) + 1)) for text in texts]
    for *starts, size in difflib.SequenceMatcher(None, texts[0], texts[1], autojunk=False).get_matching_blocks():
        edited = [own - set(range(start + 1, start + 1 + size)) for own, start in zip(edited, starts, strict=True)]
    sides = [
        _side([f for name in names for f in own[name]], lines) for own, lines in zip(functions, edited, strict=True)
    ]
    context = "\n".join(ast.unparse(each) for name in names for each in functions[1][name] or functions[0][name])
    # A method that comes or goes changes which one its callers get, and a kernel's lines are not recorded.
    is_outside = any(not own[name] or any(map(_is_kernel, own[name])) for name in names for own in functions)
    for function in (function for own in functions for each in own.values() for function in each):
        function.body = []
    is_outside |= ast.dump(trees[0]) != ast.dump(trees[1])
    lines = (text[line - 1] for text, own in zip(texts, edited, strict=True) for line in sorted(own))
    text = "\n".join([*names, *lines])
    return FileChange(sides[0], sides[1], is_outside, text, context) if names or is_outside else None


def _without_docstrings(tree: ast.Module) -> ast.Module:
    for node in ast.walk(tree):
        with contextlib.suppress(TypeError):
            if ast.get_docstring(node) is not None:  # type: ignore[arg-type]
                del node.body[0]  # type: ignore[attr-defined]
    return tree


def _functions(node: ast.AST, scope: str = "") -> Iterator[tuple[str, _Function]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Function):
            yield scope + child.name, child
        else:
            yield from _functions(child, f"{scope}{child.name}." if isinstance(child, ast.ClassDef) else scope)


def _dumped(functions: list[_Function]) -> str:
    return "".join(map(ast.dump, functions))


def _is_kernel(function: _Function) -> bool:
    return any("jit" in ast.unparse(decorator) for decorator in function.decorator_list)


def _side(functions: list[_Function], edited: set[int]) -> Side:
    lines = set()
    for function in (each for each in functions if not _is_kernel(each)):
        for node in ast.walk(function):
            if isinstance(node, ast.stmt) and node is not function:
                inner = getattr(node, "body", None)  # Of an `if` or a loop, only the head counts.
                end = max(inner[0].lineno, node.lineno + 1) if inner else (node.end_lineno or 0) + 1
                lines |= {node.lineno} if edited.intersection(range(node.lineno, end)) else set()
    return Side(frozenset(lines), tuple(range(each.lineno, (each.end_lineno or 0) + 1) for each in functions))
