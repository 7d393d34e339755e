"""A first import spends most of its time compiling. Meanwhile, helpers compile the files that it will probably need."""

import contextlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import SourceFileLoader

from ascendsim.guest.instrument import imports

_FIRST = ("vllm_ascend.worker.worker", "vllm_ascend.patch.worker", "vllm.v1.engine.core", "vllm.engine.arg_utils")
_IMPORT = re.compile(r"^( *)(?:import ([\w.]+)|from (\.*)([\w.]*) import (\([^)]*|.*))", re.MULTILINE)


def compile_share(packages: Mapping[str, str], share: int, shares: int) -> None:
    """Compile one of several shares of the files. `packages` gives the folder of each package of the target."""
    os.nice(19)
    for index, (name, path) in enumerate(_crawl(packages)):
        if index % shares == share and not os.path.exists(importlib.util.cache_from_source(path)):
            loader = imports.TargetLoader if name.partition(".")[0] in packages else SourceFileLoader
            with contextlib.suppress(Exception):
                loader(name, path).get_code(name)


def _crawl(packages: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the name and the file of each module.

    An import that is not indented runs for certain, so those come first. The others follow in two more rounds.
    """
    seen: set[str] = set()
    later = list(_FIRST)
    for _ in range(3):
        queue, later = later, []
        for name in queue:
            if name not in seen and (path := _file_of(name, packages)):
                yield name, path
                package = name if path.endswith("/__init__.py") else name.rpartition(".")[0]
                queue.append(name.rpartition(".")[0] or name)
                for indent, imported in _imports_in(path, package):
                    (later if indent else queue).append(imported)
            seen.add(name)


def _file_of(name: str, packages: Mapping[str, str]) -> str | None:
    top = name.partition(".")[0]
    homes = [os.path.dirname(packages[top])] if top in packages else sys.path
    paths = (f"{home}/{name.replace('.', '/')}{end}" for home in homes for end in ("/__init__.py", ".py"))
    return next(filter(os.path.isfile, paths), None)


def _imports_in(path: str, package: str) -> Iterator[tuple[str, str]]:
    with open(path, errors="replace") as stream:
        found = _IMPORT.findall(stream.read())
    for indent, plain, dots, module, names in found:
        parent = package.rsplit(".", len(dots) - 1)[0] if dots else ""
        yield indent, (source := plain or f"{parent}.{module}".strip("."))
        yield from ((indent, f"{source}.{name}") for name in re.findall(r"\b[a-z_]\w*", names))
