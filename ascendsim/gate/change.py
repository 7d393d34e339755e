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
from ascendsim.search.branches import RAN, Function, Reach, functions_in, is_kernel
from ascendsim.targets import meta_kernels
from ascendsim.targets.cache import Cache
from ascendsim.targets.commits import USED, titles_between
from ascendsim.targets.preconditions import NativeSource
from ascendsim.targets.target import Target

_PLACE = re.compile(r", at csrc/\S+?:\d+")  # A check that has only moved has not changed.
# These scores say how closely a run has touched a change.
UNTOUCHED = 0.0
IMPORTED = 0.1  # The run has only imported a changed file.
FUNCTION = 1.0  # It has entered a changed function.
LINE = 2.0  # It has run a changed statement.
_RENAMED = 0.6  # Two files are the same one if they share more than this part of their lines.
_SOURCE_SUFFIXES = (".py", ".json", ".yaml", ".cpp", ".h")


@dataclass(frozen=True)
class Side:
    """A side is what has changed of one file, as the base or the target has it."""

    lines: frozenset[int]  # These are the first lines of changed statements in functions.
    functions: tuple[range, ...]


_NOTHING = Side(frozenset(), ())


@dataclass(frozen=True)
class FileChange:
    """A file change says how one Python file differs between the base and the target."""

    base: Side
    target: Side
    is_outside_functions: bool  # Then it may matter to whoever imports the file.
    text: str  # This has the changed lines, and the names of their functions.
    kernels: tuple[str, ...] = ()  # These Triton kernels have changed.


_WHOLE = FileChange(_NOTHING, _NOTHING, is_outside_functions=True, text="")  # It has moved, or does not compile.


@dataclass(frozen=True)
class Change:
    """A change is everything that differs between the base and the target, and that can affect a run."""

    files: dict[str, FileChange]
    others: tuple[str, ...]  # These changes may matter to any run.
    titles: tuple[str, ...] = ()  # These are the titles of the change's commits.
    edited: tuple[str, ...] = ()  # These Python files are new or changed.

    @property
    def is_empty(self) -> bool:
        return not (self.files or self.others)

    def touched(self, reach: Reach, side: str) -> float:
        """Return the score of a run's closest contact with the change. `side` is "base" or "target"."""
        scores = [UNTOUCHED]
        if self.others or not reach:
            scores.append(IMPORTED)
        for name in self.files.keys() & reach.keys():
            change, record = self.files[name], reach[name]
            own: Side = getattr(change, side)
            scores += [LINE for line in own.lines if record[line] == RAN]
            scores += [FUNCTION for span in own.functions if RAN in record[span.start : span.stop]]
            if change.is_outside_functions:
                scores.append(FUNCTION / 2 if RAN in record else IMPORTED)
        return max(scores)

    def unreached(self, reaches: Iterable[Reach]) -> dict[str, list[int]]:
        """Return the target's changed statements that none of the runs has reached."""
        left = {name: set(change.target.lines) for name, change in self.files.items()}
        for reach in reaches:
            for name in left.keys() & reach.keys():
                left[name] = {line for line in left[name] if reach[name][line] != RAN}
        return {name: sorted(lines) for name, lines in left.items() if lines}


def files_of(target: Target) -> dict[str, bytes]:
    """Return the contents of the files that can affect a run. Files that a build has generated are left out."""
    places = (
        (target.ascend.root, "vllm_ascend/**/*"),
        (target.sources, "csrc/torch_binding*.cpp"),
        (target.sources, "csrc/**/*.h"),
    )
    found = {}
    for root, pattern in places:
        if root is None:
            continue
        for file in sorted(root.glob(pattern)):
            name = os.path.relpath(file, root)
            is_built = file.name in ("_version.py", "_build_info.py") or "_cann_ops_custom" in name
            if file.suffix in _SOURCE_SUFFIXES and file.is_file() and USED.fullmatch(name) and not is_built:
                found[name] = file.read_bytes()
    return found


def surroundings_of(target: Target) -> dict[str, object]:
    """Return what a run depends on besides the target's own files, such as its vLLM."""
    engine = target.vllm
    is_release = engine.root.is_relative_to(Cache().root)  # The cache checks its own files.
    return {
        "vLLM": (str(target.vllm_version), str(engine.root) if is_release else digest_of(engine.folder)),
        "the requirements": (target.runtime, target.torch_npu),
        "the images' contents": [target.image(generation) for generation in ("A2", "A3", "A5", "_310P")],
        "the entry points": target.ascend.entry_points(),
    }


def digest_of(folder: Path) -> str:
    """Return a hash of the names and the contents of the source and data files in a folder."""
    files = sorted(each for each in folder.rglob("*") if each.suffix in (".py", ".json", ".yaml", ".toml"))
    contents = (os.fsencode(each.relative_to(folder)) + b"\0" + each.read_bytes() for each in files if each.is_file())
    return hashlib.sha256(b"\0".join(contents)).hexdigest()


def change_between(base: Target, target: Target) -> Change:
    """Compare the files of two targets, and what they run with."""
    old, new = files_of(base), files_of(target)
    old_surroundings = surroundings_of(base)
    others = [name for name, value in surroundings_of(target).items() if value != old_surroundings[name]]
    files = {}
    differing = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    renamed = list(_renamed(old, new))
    for name in (each for each in differing if not any(each in pair for pair in renamed)):
        if name.endswith(".py"):
            if change := file_change(old.get(name, b""), new.get(name, b"")):
                files[name] = change
        elif not name.endswith(".h") or name.endswith("meta.h"):  # Of an op's own header, only its checks count.
            others.append(name)
    for before, after in renamed:
        change = file_change(old[before], new[after]) or _WHOLE
        files[before] = replace(_WHOLE, base=change.base)
        files[after] = replace(change, base=_NOTHING, is_outside_functions=True)
    edited = tuple(name for name in files if name in new)
    if any(name.startswith("csrc/") for name in differing):
        _add_calls(files, _changed_ops(base, target), r"_C_ascend\.({})\b", old, new)
    _add_calls(files, {kernel for each in files.values() for kernel in each.kernels}, r"\b({})\[", old, new)
    return Change(files, tuple(others), _titles(base, target), edited)


def _renamed(old: Mapping[str, bytes], new: Mapping[str, bytes]) -> Iterator[tuple[str, str]]:
    """Yield each Python file that is gone, with a new file that has most of its lines."""
    gone = {name: set(old[name].splitlines()) for name in sorted(old.keys() - new.keys()) if name.endswith(".py")}
    for after in sorted(name for name in new.keys() - old.keys() if name.endswith(".py")):
        lines = set(new[after].splitlines())
        likeness = {before: len(lines & own) / max(1, len(lines | own)) for before, own in gone.items()}
        if likeness and likeness[before := max(likeness, key=likeness.__getitem__)] > _RENAMED:
            del gone[before]
            yield before, after


def _changed_ops(base: Target, target: Target) -> set[str]:
    """Return the ops whose schema or preconditions differ."""
    before, after = NativeSource(base.sources), NativeSource(target.sources)

    def contract(op: str, source: NativeSource, owner: Target) -> str:
        return _PLACE.sub("", repr((source.program_of(op), meta_kernels.schemas_of(owner, op))))

    return {op for op in {*before.ops, *after.ops} if contract(op, before, base) != contract(op, after, target)}


def _add_calls(
    files: dict[str, FileChange], ops: set[str], form: str, old: Mapping[str, bytes], new: Mapping[str, bytes]
) -> None:
    """Count each statement that calls one of the ops or kernels as changed. `form` is the pattern of such a call."""
    if not ops:
        return
    call = re.compile(form.format("|".join(sorted(ops))).encode())
    for name, source in new.items():
        if name.endswith(".py") and call.search(source):
            own = files.get(name) or FileChange(
                _NOTHING, _NOTHING, is_outside_functions=False, text=" ".join(sorted(ops))
            )
            base = _with_calls(own.base, old.get(name, b""), call)
            target = _with_calls(own.target, source, call)
            files[name] = replace(own, base=base, target=target)


def _with_calls(side: Side, source: bytes, call: re.Pattern[bytes]) -> Side:
    """Return the side, with each statement that matches `call` added to its changed lines."""
    try:
        functions = [function for _, function in functions_in(ast.parse(source))]
    except (SyntaxError, ValueError):
        return side
    calling = {number for number, line in enumerate(source.splitlines(), 1) if call.search(line)}
    return replace(side, lines=side.lines | _side(functions, calling).lines)


def _titles(base: Target, target: Target) -> tuple[str, ...]:
    """Return the titles of the commits between the two, if both are commits of one repository."""
    if base.commit and target.commit and base.commit[0] == target.commit[0]:
        with contextlib.suppress(TargetError):  # They only order the cells, and a checkout may have no commit yet.
            return tuple(titles_between(*base.commit, target.commit[1]))
    return ()


class _Module:
    """A module is one version of a Python file, as lines and as a tree without docstrings."""

    def __init__(self, source: bytes) -> None:
        self.tree = _without_docstrings(ast.parse(source))
        self.lines = [line.decode(errors="replace") for line in source.splitlines()]
        self.functions: dict[str, list[Function]] = defaultdict(list)  # A property and its setter share a name.
        for name, function in functions_in(self.tree):
            self.functions[name].append(function)

    def named(self, names: Iterable[str]) -> list[Function]:
        """Return the functions that have these names."""
        return [function for name in names for function in self.functions[name]]

    def strip_bodies(self) -> None:
        """Empty every function, so that the tree holds only signatures and what lies outside functions."""
        for function in self.named(self.functions):
            function.body = []


def file_change(old: bytes, new: bytes) -> FileChange | None:
    """Return what has changed in a module. Comments, docstrings and layout do not count."""
    try:
        before, after = _Module(old), _Module(new)
    except (SyntaxError, ValueError):
        return _WHOLE
    every_name = before.functions | after.functions
    names = [name for name in every_name if _dumped(before.functions[name]) != _dumped(after.functions[name])]
    removed, added, cuts = _edited_lines(before.lines, after.lines)
    base = _side(before.named(names), removed)
    target = _side(after.named(names), added)
    for gone, line in cuts:
        if _side(before.named(names), gone).lines and not _side(after.named(names), added & {line - 1, line}).lines:
            around = _around(line, {name: after.functions[name] for name in names}, before, gone)
            target = replace(target, lines=target.lines | around)
    kernels = tuple(each.name for each in after.named(names) if is_kernel(each))
    is_outside = _matters_outside(before, after, names)  # This empties the functions, so it comes last.
    if not names and not is_outside:
        return None
    removed_text = [before.lines[number - 1] for number in sorted(removed)]
    added_text = [after.lines[number - 1] for number in sorted(added)]
    return FileChange(base, target, is_outside, text="\n".join([*names, *removed_text, *added_text]), kernels=kernels)


def _edited_lines(old: list[str], new: list[str]) -> tuple[set[int], set[int], list[tuple[set[int], int]]]:
    """Return the numbers of the lines that only the old text has, and of those that only the new text has.

    The third result has each run of old lines that is gone, with the new line that follows its place.
    """
    removed, added, cuts = set[int](), set[int](), []
    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if tag != "equal":
            removed.update(gone := set(range(start + 1, end + 1)))
            added.update(range(new_start + 1, new_end + 1))
            cuts += [(gone, new_start + 1)] if gone else []
    return removed, added, cuts


def _around(line: int, functions: Mapping[str, list[Function]], before: _Module, gone: set[int]) -> set[int]:
    """Return the statements on both sides of a cut, in the functions that have lost a statement to it."""
    lines = set()
    for name in (name for name in functions if _side(before.functions[name], gone).lines):
        nodes = (node for function in functions[name] if not is_kernel(function) for node in ast.walk(function))
        starts = {node.lineno for node in nodes if isinstance(node, ast.stmt) and node not in functions[name]}
        lines |= {
            *sorted(each for each in starts if each < line)[-1:],
            *sorted(each for each in starts if each >= line)[:1],
        }
    return lines


def _matters_outside(before: _Module, after: _Module, names: list[str]) -> bool:
    """Return whether the change may matter to a run in which no line of the changed functions is seen to run."""
    for name in names:
        if not before.functions[name] or not after.functions[name]:
            return True  # A method that comes or goes changes which one its callers get.
    if any(is_kernel(function) for function in before.named(names) + after.named(names)):
        return True  # The lines of a Triton kernel are not recorded.
    before.strip_bodies()
    after.strip_bodies()
    return ast.dump(before.tree) != ast.dump(after.tree)


def _without_docstrings(tree: ast.Module) -> ast.Module:
    for node in ast.walk(tree):
        with contextlib.suppress(TypeError):
            if ast.get_docstring(node) is not None:  # type: ignore[arg-type]
                del node.body[0]  # type: ignore[attr-defined]
    return tree


def _dumped(functions: list[Function]) -> str:
    return "".join(map(ast.dump, functions))


def _side(functions: list[Function], edited: set[int]) -> Side:
    """Return the spans of these functions, and those of their statements that have an edited line."""
    lines = set()
    for function in functions:
        if is_kernel(function):
            continue
        for node in ast.walk(function):
            if isinstance(node, ast.stmt) and node is not function and edited.intersection(_own_lines(node)):
                lines.add(node.lineno)
    spans = tuple(range(each.lineno, (each.end_lineno or 0) + 1) for each in functions)
    return Side(frozenset(lines), spans)


def _own_lines(statement: ast.stmt) -> range:
    """Return the lines of a statement. Of an `if` or a loop, only the head counts."""
    if body := getattr(statement, "body", None):
        return range(statement.lineno, max(body[0].lineno, statement.lineno + 1))
    return range(statement.lineno, (statement.end_lineno or 0) + 1)
