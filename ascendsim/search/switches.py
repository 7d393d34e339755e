"""This module reads the condition that guards a branch, and finds the values that may turn it."""

import ast
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ascendsim.search.branches import Branch, Source, functions_in, key_of
from ascendsim.search.corpus import Corpus
from ascendsim.search.values import Choice, Item, Kinds, parsed

_HOPS = 2  # A condition names an attribute, which a helper sets, which reads a setting.
_MOST_FILES = 30  # A name that more files have says little.
_MOST_NAMES = 25  # So does a definition with more names.


def names_in(node: ast.AST | None) -> list[str]:
    """Return the variables, attributes and short strings of an expression. Of a statement, only the head counts."""
    if isinstance(node, ast.stmt) and not isinstance(node, ast.FunctionDef):
        heads = (each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr | ast.withitem))
        return [name for head in heads for name in names_in(head)]
    found = (
        getattr(each, field, None) for each in (ast.walk(node) if node else ()) for field in ("id", "attr", "value")
    )
    return list(dict.fromkeys(each for each in found if isinstance(each, str) and each.isidentifier()))


class Switches:
    """This class ties the names in the target's source to values of the space."""

    def __init__(self, kinds: Kinds, source: Source, corpus: Corpus) -> None:
        self._kinds, self._source, self._corpus = kinds, source, corpus
        self._by_name: dict[str, list[Item]] = defaultdict(list)
        for kind, values in kinds.items():
            for value, settings in list(values.items())[1:]:
                for name in settings.names():
                    self._by_name[name].append((kind, value))
        for items in self._by_name.values():  # A value that sets less besides this name is nearer to it.
            items.sort(key=lambda item: len(kinds[item[0]][item[1]].names()))
        self._defining = functools.cache(self._read_definitions)
        self._callers = functools.cache(self._find_callers)
        self._files_with = functools.cache(source.files_with)

    def named(self, names: Iterable[str], hops: int = _HOPS) -> list[Item]:
        """Return the values that these names stand for, directly or through their definitions. The nearest go first."""
        found: dict[Item, None] = {}
        seen, level = set[str](), list(names)
        for hop in range(hops + 1):
            seen.update(level)
            found |= dict.fromkeys(item for name in level for item in self._by_name.get(name, ()))
            further = (name for name in level if name not in self._by_name and hop < hops)
            level = list(dict.fromkeys(each for name in further for each in self._defining(name) if each not in seen))
        return list(found)

    def for_guard(self, branch: Branch) -> Iterator[Choice]:
        """Yield sets of values that may turn a branch's guard its way."""
        parts = list(parts_of(branch.guard, holds=branch.way == "true")) if branch.way in ("true", "false") else []
        for_each = [self._for_part(*part) for part in parts]
        together = {kind: name for own in for_each for choice in own[:1] for kind, name in choice.items()}
        yield from filter(None, [together, *(choice for own in for_each for choice in own)])

    def _for_part(self, test: ast.expr, holds: bool) -> list[Choice]:
        direct, further = self.named(names_in(test), hops=0), self.named(names_in(test))
        items = [*direct, *(each for each in further if each not in direct)][:3]
        choices: list[Choice] = [dict([item]) for item in items]
        if (elsewhere := self._seen_elsewhere(test, holds)) is not None:  # An empty choice means that it is usual.
            choices.insert(0, elsewhere)
        return choices

    def _seen_elsewhere(self, test: ast.expr, holds: bool) -> Choice | None:
        """Return the simplest entry that has reached another branch which needs this very test."""
        rarest = min(names_in(test), key=lambda name: len(self._files_with(name)), default="")
        files = self._files_with(rarest) if rarest else []
        branches = (each for file in files[:_MOST_FILES] for each in self._source.branches(file))
        needed = _without_owners(test), holds
        alike = (each for each in branches if each.way in ("true", "false") and needed in _needs_of(each))
        mask = self._corpus.mask(each.key for each in alike)
        entries = [each for each in self._corpus.entries.values() if each.serves and each.reached & mask]
        choices = (parsed(self._kinds, each.name) for each in sorted(entries, key=lambda each: each.size))
        return next((each for each in choices if each is not None), None)

    def leads_to(self, branch: Branch) -> Iterator[int]:
        """Yield the keys that a run has on its way to a branch, the nearest first."""
        yield from (each.key for each in branch.upwards())
        yield key_of(branch.function)
        for caller in self.callers_of(branch):
            yield from (each.key for each in caller.upwards())
        yield key_of(branch.file)

    def callers_of(self, branch: Branch) -> list[Branch]:
        """Return the branches that name a branch's function, or its class if that is a constructor."""
        return self._callers(branch.file, branch.function)

    def _find_callers(self, own_file: str, function: str) -> list[Branch]:
        *owners, name = function.split(".")
        name = owners[-1] if owners and name.startswith("__") else name
        files = sorted(self._files_with(name), key=lambda file: file != own_file)
        branches = (each for file in files[:_MOST_FILES] for each in self._source.branches(file))
        return [each for each in branches if each.function != function and name in _names_of(each)]

    def _read_definitions(self, name: str) -> list[str]:
        """Return the names that are used where this one is assigned, or defined as a function."""
        files, found = self._files_with(name), []
        defines = re.compile(rf"def {name}\(|\b{name}(:[^=\n]*)? = ")
        for file in files if len(files) <= _MOST_FILES else ():
            if not defines.search(self._source.texts[file]):
                continue
            tree = self._source.tree(file)
            bodies: list[ast.AST | None] = [each for _, each in functions_in(tree) if each.name == name]
            for node in (each for each in ast.walk(tree) if isinstance(each, ast.Assign | ast.AnnAssign)):
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                bodies += [node.value] if name in (getattr(target, "id", ""), getattr(target, "attr", "")) else []
            found += [each for used in map(names_in, bodies) if len(used) <= _MOST_NAMES for each in used]
        return found


def parts_of(test: ast.AST | None, *, holds: bool) -> Iterator[tuple[ast.expr, bool]]:
    """Yield each simple test within a condition, with the value that helps the whole to hold or not."""
    if isinstance(test, ast.BoolOp):
        yield from (part for each in test.values for part in parts_of(each, holds=holds))
    elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from parts_of(test.operand, holds=not holds)
    elif isinstance(test, ast.expr):
        yield test, holds


@functools.lru_cache(1 << 15)
def _names_of(branch: Branch) -> set[str]:
    return {name for statement in branch.statements for name in names_in(statement)}


@functools.lru_cache(1 << 15)
def _needs_of(branch: Branch) -> list[tuple[str, bool]]:
    """Return the simple tests whose values follow from a branch having run."""

    def implied(test: ast.AST | None, holds: bool) -> Iterator[tuple[str, bool]]:
        if isinstance(test, ast.BoolOp):
            is_certain = isinstance(test.op, ast.And) == holds
            yield from (part for each in test.values if is_certain for part in implied(each, holds))
        elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            yield from implied(test.operand, not holds)
        elif isinstance(test, ast.expr):
            yield _without_owners(test), holds

    return list(implied(branch.guard, branch.way == "true"))


def _without_owners(test: ast.expr) -> str:
    """Return a test as text, in which `self.pcp_size` and `config.pcp_size` are the same."""
    return re.sub(r"(\w+(\(\))?\.)+(?=[A-Za-z_])", "", ast.unparse(test))
