"""A corpus keeps the runs that have reached new branches, and the configurations that the target refuses."""

import ast
import base64
import json
import struct
import zlib
from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from packaging.version import Version
from pydantic import BaseModel, ValidationError

from ascendsim.errors import AscendsimError
from ascendsim.files.package import DATA
from ascendsim.files.saving import write_atomically
from ascendsim.findings import Finding, without_numbers
from ascendsim.search.branches import Source, functions_in, key_of
from ascendsim.search.pairs import Pairs
from ascendsim.search.values import Item, Kinds, completed, name_of
from ascendsim.search.yields import Yields
from ascendsim.targets.target import Target

FILE = "corpus.json"
_KEY, _PAIR = struct.Struct(">I"), struct.Struct(">IB")
_REASON = 150  # So many characters of a message tell one refusal from another.
_ALIKE = 3  # After so many refusals for one reason, what they have in common is taken for that reason.


def shipped_for(target: Target) -> Path:
    """Return the bundled corpus whose release is nearest to the target. A release has the minor version of its vLLM."""
    files = sorted((DATA / "corpus").glob("*.json"), reverse=True)
    return min(files, key=lambda file: abs(Version(file.stem).minor - target.vllm_version.minor))


@dataclass(frozen=True)
class Entry:
    """An entry is a cell, or one of upstream's tests. `reached` has a bit for each of the corpus's keys."""

    name: str
    seconds: float
    serves: bool
    reached: int

    @property
    def size(self) -> int:
        """Return how many values the cell has."""
        return 0 if self.name == "usual" else len(self.name.split())

    @property
    def is_test(self) -> bool:
        return "::" in self.name


class Refusal(BaseModel):
    """The target has refused these cells for one reason. `code` is a hash of the function that did so."""

    file: str
    function: str
    code: int
    cells: list[str] = []


class _Stored(BaseModel):
    """This is the file of a corpus."""

    version: Literal[1] = 1
    runs: int
    entries: dict[str, tuple[float, bool, str]]  # Each has its seconds, whether it serves, and its packed bits.
    refusals: dict[str, Refusal]
    keys: str
    pairs: str = ""  # Each has four bytes for its key, and one for its failures.
    tried: str = ""
    code: int = 0
    yields: Yields = Yields()


class Corpus:
    """Keys name branches by their text. So a corpus also tells much about the commits around its own."""

    def __init__(self) -> None:
        self.runs = 0
        self.entries: dict[str, Entry] = {}
        self.refusals: dict[str, Refusal] = {}
        self.pairs = Pairs()
        self.yields = Yields()
        self.tried: set[int] = set()  # These are the keys of the attempts that each search would repeat.
        self._code = 0  # This is a hash of the target on which they were tried, and on which the pairs have failed.
        self.reached = 0  # Some cell has each of these bits.
        self._bits: dict[int, int] = {}

    @classmethod
    def load(cls, file: Path) -> Self:
        corpus = cls()
        try:
            stored = _Stored.model_validate_json(file.read_bytes())
            corpus._bits = {key: bit for bit, key in enumerate(_keys_in(stored.keys))}
            corpus.tried = set(_keys_in(stored.tried)) if stored.tried else set()
            for name, (seconds, serves, bits) in stored.entries.items():
                corpus._keep(Entry(name, seconds, serves, int.from_bytes(_unpacked(bits))))
            corpus.pairs = Pairs(dict(_PAIR.iter_unpack(_unpacked(stored.pairs))) if stored.pairs else {})
        except (OSError, ValidationError, ValueError, zlib.error, struct.error):
            raise AscendsimError("this is no corpus", "Remove it, or name another --corpus.", str(file)) from None
        corpus.runs, corpus.refusals, corpus._code = stored.runs, stored.refusals, stored.code
        corpus.yields = stored.yields
        return corpus

    def save(self, file: Path) -> None:
        entries = {
            name: (round(each.seconds, 1), each.serves, _packed(each.reached.to_bytes(len(self._bits) // 8 + 1)))
            for name, each in self.entries.items()
        }
        keys, tried = (_packed(b"".join(map(_KEY.pack, each))) for each in (self._bits, sorted(self.tried)))
        pairs = _packed(b"".join(_PAIR.pack(*each) for each in sorted(self.pairs.failures.items())))
        stored = _Stored(
            runs=self.runs,
            entries=entries,
            refusals=self.refusals,
            keys=keys,
            pairs=pairs,
            tried=tried,
            code=self._code,
            yields=self.yields,
        )
        write_atomically(file, json.dumps(stored.model_dump(), indent=0) + "\n")

    def plainest(self, kinds: Kinds, item: Item) -> Entry | None:
        """Return the entry that has this value, and only what that needs."""
        return self.entries.get(name_of(completed(kinds, dict([item])) or {}))

    def mask(self, keys: Iterable[int]) -> int:
        """Return the bits of those keys that some entry has reached."""
        return sum({1 << self._bits[key] for key in keys if key in self._bits})

    def add(self, name: str, seconds: float, keys: Collection[int], *, serves: bool) -> int:
        """Keep a run, and return how many of its keys no cell had. `shrink` drops it again if it adds nothing."""
        for key in sorted(keys):
            self._bits.setdefault(key, len(self._bits))
        new = self.mask(keys) & ~self.reached
        self._keep(Entry(name, seconds, serves, self.mask(keys)))
        return new.bit_count()

    def _keep(self, entry: Entry) -> None:
        self.entries[entry.name] = entry
        self.reached |= 0 if entry.is_test else entry.reached

    def shrink(self, always: Container[str] = ()) -> None:
        """Keep for each key only the simplest cell that has it. Those of `always` stay, as others grow from them."""
        counts = self.own_branches()
        kept = [name for name, count in counts.items() if count or name in always]
        kept += [name for name, entry in self.entries.items() if entry.is_test]
        self.entries = {name: self.entries[name] for name in kept}

    def own_branches(self) -> dict[str, int]:
        """Return how many keys each cell has that no simpler one has. The simplest come first."""
        cells = (each for each in self.entries.values() if not each.is_test)
        counts, reached = {}, 0
        for entry in sorted(cells, key=lambda each: (not each.serves, each.size, each.seconds)):
            counts[entry.name] = (entry.reached & ~reached).bit_count()
            reached |= entry.reached
        return counts

    def add_refusal(self, name: str, finding: Finding, code: "Code") -> None:
        file, _, line = (finding.where or "").rpartition(":")
        if function := code.function_at(file, int(line or 0)):
            refusal = Refusal(file=file, function=function, code=code.hash_of(file, function))
            reason = without_numbers(" ".join(finding.message.split()))[:_REASON]
            self.refusals.setdefault(f"{function}: {reason}", refusal).cells.append(name)

    def forget_changed_refusals(self, code: "Code") -> None:
        known = self.refusals.items()
        self.refusals = {reason: each for reason, each in known if each.code == code.hash_of(each.file, each.function)}

    def forget_old_failures(self, source: Source) -> None:
        """Give another chance to all that was tried in vain, unless the target is still the same."""
        if (code := key_of(source.texts)) != self._code:
            self._code = code
            self.pairs.forget_failures()
            self.tried.clear()
            self.yields = Yields()

    def is_refused(self, name: str, *, exactly: bool = False) -> bool:
        """Return whether the target has refused this cell, or several that have only some of its values in common."""
        words = set(name.split())
        for refusal in self.refusals.values():
            if name in refusal.cells:
                return True
            if not exactly and len(refusal.cells) >= _ALIKE:
                common = set.intersection(*(set(each.split()) for each in refusal.cells))
                if common and common <= words and not self._serves_with(common):
                    return True
        return False

    def _serves_with(self, words: set[str]) -> bool:
        return any(each.serves and words.issubset(name.split()) for name, each in self.entries.items())


class Code:
    """This class finds the functions of a target, in vllm-ascend or in vLLM."""

    def __init__(self, target: Target, own: Source) -> None:
        self._own, self._vllm = own, Source(target.vllm.root)

    def function_at(self, file: str, line: int) -> str | None:
        return next((name for name, each in self._functions(file) if each.lineno <= line <= each.end_lineno), None)

    def hash_of(self, file: str, function: str) -> int:
        return key_of([ast.unparse(each) for name, each in self._functions(file) if name == function])

    def _functions(self, file: str) -> list[tuple[str, Any]]:
        return list(functions_in((self._vllm if file.startswith("vllm/") else self._own).tree(file)))


def _packed(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, 9)).decode()


def _keys_in(text: str) -> list[int]:
    return [key for (key,) in _KEY.iter_unpack(_unpacked(text))]


def _unpacked(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))
