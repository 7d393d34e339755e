"""This module finds the names that Python source can read: its variables, its flags and the keys of its configs."""

import contextlib
import functools
import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ascendsim.errors import AscendsimError
from ascendsim.files.package import PACKAGE
from ascendsim.files.saving import write_atomically
from ascendsim.scenario.flags import long_name
from ascendsim.targets.target import Target
from ascendsim.targets.tree import Tree

_STRING = re.compile(r"[\w.-]{1,80}")
_VARIABLE = re.compile(r"""env(?:iron(?:\.\w+)?)?[\[(]\s*["'](\w+)""")
_KEY = re.compile(r"""(?:config|cfg)\w*(?:\.get|\.pop)?[\[(]\s*["'](\w+)""")
_FIELD = re.compile(r"\n    (\w+): ([^=\n]+)")
_PREFIX = re.compile(r"""["']([A-Za-z]\w*_)["'{]""")
_STAND_INS = [PACKAGE / folder for folder in ("guest", "sim")]


@dataclass
class Declared:
    """These are the names of the variables, flags and config keys that some Python source can read."""

    strings: set[str] = field(default_factory=set)  # These are the words that stand in quotes. They are public.
    variables: set[str] = field(default_factory=set)
    keys: set[str] = field(default_factory=set)
    flags: set[str] = field(default_factory=set)  # Only a short one has its dash.
    switches: set[str] = field(default_factory=set)  # These flags are declared as a boolean.
    singles: set[str] = field(default_factory=set)  # These are declared with one value.
    lists: set[str] = field(default_factory=set)  # These are declared with several values.
    prefixes: set[str] = field(default_factory=set)  # The user's own code may build names from these.

    def add(self, other: "Declared") -> None:
        for name, values in vars(other).items():
            vars(self)[name] |= values

    def reads_variable(self, name: str) -> bool:
        return name in self.variables or self._has(name)

    def reads_key(self, name: str) -> bool:
        return name in self.keys or self._has(name)

    def _has(self, name: str) -> bool:
        """Return whether the source has this name. A single word is in any large source, so it does not count."""
        has_several_words = bool(re.search(r"[^\W_][_.][^\W_]", name))
        return (has_several_words and name in self.strings) or name.startswith(tuple(self.prefixes))

    def values_of(self, flag: str) -> int | None:
        """Return how many values a flag takes, or None if it may take any number. An unknown flag takes none."""
        if flag not in self.flags:
            is_abbreviation = not flag.startswith("-") and any(each.startswith(flag) for each in self.flags)
            return None if is_abbreviation else 0
        if flag in self.lists:
            return None
        if flag in self.singles:
            return 1
        return 0 if flag in self.switches else None


def declared_by(targets: Iterable[Target], own_modules: Iterable[Path] = ()) -> Declared:
    """Return what the targets, our stand-ins and the user's own modules can read."""
    declared = Declared()
    declared.add(_of_stand_ins())
    for target in targets:
        for tree in (target.vllm, target.ascend):
            declared.add(_of_tree(tree, target.bytecode))
    for module in own_modules:
        for file in module.rglob("*.py") if module.is_dir() else [module]:
            text = file.read_text(errors="replace")
            names = _strings(text) | {name for name, _ in _FIELD.findall(text)}
            declared.add(Declared(names, names, names, prefixes=set(_PREFIX.findall(text))))
    return declared


@functools.cache
def _of_stand_ins() -> Declared:
    return _scan(file for folder in _STAND_INS for file in folder.rglob("*.py"))


def _of_tree(tree: Tree, bytecode: Path) -> Declared:
    """Scan a package. A release in the cache never changes, so its result is kept beside its bytecode."""
    files = (file for file in tree.folder.rglob("*.py") if "benchmarks" not in file.relative_to(tree.folder).parts)
    if tree.root.parent != bytecode.parent / tree.package:
        return _scan(files)
    version = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:16]
    kept = bytecode / tree.root.relative_to(tree.root.anchor) / f"declared-{version}.json"
    with contextlib.suppress(OSError, ValueError, TypeError):
        return Declared(*map(set, json.loads(kept.read_bytes())))
    declared = _scan(files)
    with contextlib.suppress(OSError, AscendsimError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(kept, json.dumps([sorted(each) for each in vars(declared).values()]))
    return declared


def _scan(files: Iterable[Path]) -> Declared:
    declared = Declared()
    for file in filter(Path.is_file, files):
        text = file.read_text(errors="replace")
        strings = _strings(text)
        declared.strings |= strings
        declared.variables.update(_VARIABLE.findall(text))
        declared.keys.update(_KEY.findall(text))
        has_flags = "add_argument(" in text
        if has_flags:
            declared.flags.update(long_name(each) for each in strings if each.startswith("-"))
        if has_flags or "config" in f"{file.parent.name}/{file.name}":
            for name, annotation in _FIELD.findall(text):
                _add_field(declared, name, annotation.strip(), is_flag=has_flags)
    return declared


def _add_field(declared: Declared, name: str, annotation: str, *, is_flag: bool) -> None:
    """Add a field of a class. vLLM makes its configs' keys and many of its flags from those."""
    declared.keys.add(name)
    if not is_flag:
        return
    flag = name.replace("_", "-")
    declared.flags.add(flag)
    kinds = set(annotation.rstrip(",").split(" | ")) - {"None"}
    if kinds == {"bool"}:
        declared.switches.add(flag)
    elif re.search(r"(?i)list|set|tuple|sequence|^\($", annotation):
        declared.lists.add(flag)
    else:
        declared.singles.add(flag)


def _strings(text: str) -> set[str]:
    return set(filter(_STRING.fullmatch, set(text.replace("'", '"').split('"'))))
