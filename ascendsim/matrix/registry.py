"""This module asks a target which connectors it registers, and which options their source knows."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ascendsim.targets.target import Target


@dataclass(frozen=True)
class Registered:
    """This is one connector that a target has registered with vLLM."""

    kind: str  # "kv" or "ec"
    name: str
    module: str | None


class Sources:
    """This class searches a target's source, to tell which options its connectors know."""

    def __init__(self, target: Target, registered: Sequence[Registered]) -> None:
        self._names = {each.name for each in registered}
        self._roots = {tree.package: tree.root for tree in (target.vllm, target.ascend)}

    def has(self, connector: Registered, word: str) -> bool:
        """Return whether the word is a connector or a module of the target, or a string in this connector's folder."""
        file = self._file(connector.module or "")
        return word in self._names or bool(self._file(word)) or (file is not None and word in _strings_in(file.parent))

    def knows(self, connector: Registered) -> bool:
        return self._file(connector.module or "") is not None

    def _file(self, module: str) -> Path | None:
        root = self._roots.get(module.partition(".")[0])
        if root is None:
            return None
        base = root.joinpath(*module.split("."))
        return next((file for file in (base.with_suffix(".py"), base / "__init__.py") if file.is_file()), None)


@functools.cache
def _strings_in(folder: Path) -> set[str]:
    texts = (file.read_text(errors="replace") for file in folder.rglob("*.py"))
    return {word for text in texts for word in re.findall(r"""["'](\w+)(?=["'])""", text)}
