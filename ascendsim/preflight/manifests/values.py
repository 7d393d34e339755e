"""A manifest's values know their lines, so that a value of the wrong kind gets a clear error."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ascendsim.errors import ScenarioError
from ascendsim.preflight.shell.files import Script
from ascendsim.preflight.shell.places import Place
from ascendsim.preflight.shell.state import Command
from ascendsim.scenario.document import Document, KeyPath, parse_all

_STARTS_AS_YAML = re.compile(r"""(?:\s*(?:#(?!!).*|---.*)?\n)*\s*(?:\{\s*"|["']?[\w.-]+["']?:(?:\s|$))""")


def is_manifest(script: Script) -> bool:
    suffix = Path(script.name).suffix.lower()
    return suffix in (".yaml", ".yml", ".json") or (
        suffix not in (".sh", ".md") and bool(_STARTS_AS_YAML.match(script.text))
    )


@dataclass(frozen=True)
class Value:
    data: Any  # Every scalar is text.
    path: KeyPath
    document: Document
    script: Script

    def __bool__(self) -> bool:
        return self.data is not None

    def __getitem__(self, key: str) -> "Value":
        return replace(self, data=self._as(dict, "a mapping of keys").get(key), path=(*self.path, key))

    def _as(self, kind: type, name: str) -> Any:
        if self.data is not None and not isinstance(self.data, kind):
            key = next((each for each in reversed(self.path) if isinstance(each, str)), "document")
            raise ScenarioError(f"this {key} has to be {name}", "Check its indentation, dashes and quotes.", self.where)
        return self.data or kind()

    @property
    def where(self) -> str:
        return self.document.where(self.path)

    @property
    def text(self) -> str:
        return str(self._as(str, "one value"))

    @property
    def is_true(self) -> bool:
        return self.text.lower() in ("true", "yes", "on")

    def count(self, default: int = 1) -> int:
        if self and not re.fullmatch(r"\d{1,9}", self.text):
            raise ScenarioError(f"{self.path[-1]} has to be a whole number", "Give it one.", self.where)
        return int(self.text) if self else default

    def each(self) -> list["Value"]:
        return [
            replace(self, data=item, path=(*self.path, index)) for index, item in enumerate(self._as(list, "a list"))
        ]

    def items(self) -> Iterator[tuple[str, "Value"]]:
        return ((key, self[key]) for key in self._as(dict, "a mapping of keys"))

    def as_file(self) -> Script:
        """Return the text as a script that keeps its lines. A block starts on the line after its key."""
        line = self.script.from_line_of(self.script.start_of(self.where))
        return Script(self.script.name, self.text, line.first_line + bool(re.match(r".*:\s*[|>]", line.text)))

    def command(
        self, words: Sequence[tuple[str, "Value"]], env: Mapping[str, str], folder: Path, place: Place
    ) -> Command:
        """Return the command of this container. Each word comes with the value that holds it."""
        offsets: list[int] = []
        for index, (word, holder) in enumerate(words):
            start = offsets[-1] if index and words[index - 1][1] is holder else self.script.start_of(holder.where)
            found = self.script.text.find(word, start) if word.startswith("-") else -1
            offsets.append(start if found < 0 else found)
        own = [where for path, where in self.document.places.items() if path[: len(self.path)] == self.path]
        end = max([*map(self.script.start_of, own), *offsets])
        end += len(self.script.from_line_of(end).text.partition("\n")[0])
        start = offsets[0] if offsets else self.script.start_of(self.where)
        return Command([word for word, _ in words], offsets, dict(env), self.script, folder, True, start, end, place)


def read_documents(script: Script) -> list[Value]:
    if found := re.search(r"(?m)^[^#\n]*?\{\{-?\s*(\.Values|\.Release|include|if|range|with|toYaml)\b", script.text):
        remedy = "Render it first: helm template NAME CHART | ascendsim check -"
        raise ScenarioError("this is a template of a Helm chart", remedy, script.where(found.end()))
    document = Document(script.name, only_text=True)
    text = "\n" * (script.first_line - 1) + script.text
    values = [Value(data, (index,), document, script) for index, data in enumerate(parse_all(text, document))]
    return [each for each in values if each]
