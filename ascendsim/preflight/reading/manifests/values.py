"""A manifest's values know their lines, so that a value of the wrong kind gets a clear error."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import nodes

from ascendsim.errors import ScenarioError
from ascendsim.preflight.reading.shell.files import Script
from ascendsim.preflight.reading.shell.places import Place
from ascendsim.preflight.reading.shell.state import Command
from ascendsim.scenario.document import Document, nodes_of

MAX_VALUES = 100_000  # This is Compose's own limit, with all aliases expanded.
_MAX_DEPTH = 64
_STARTS_AS_YAML = re.compile(r"""(?:\s*(?:#(?!!).*|---.*)?\n)*\s*(?:\{\s*"|["']?[\w.-]+["']?:(?:\s|$))""")
_HELM = re.compile(r"(?m)^[^#\n]*?\{\{-?\s*(\.Values|\.Release|include|if|range|with|toYaml)\b")
_TRUE = ("true", "y", "yes", "on")
_OLD_BOOLEAN = re.compile("[yYnN]|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF")


def is_manifest(script: Script) -> bool:
    suffix = Path(script.name).suffix.lower()
    return suffix in (".yaml", ".yml", ".json") or (
        suffix not in (".sh", ".md") and bool(_STARTS_AS_YAML.match(script.text))
    )


@dataclass(frozen=True, eq=False)
class Value:
    """A value is a scalar, a list or a mapping in a manifest. It knows its file and line, for error messages."""

    data: Any  # This is a text, None, or a list or a dict of values.
    key: str  # This is the nearest key above it.
    script: Script
    line: int
    tag: str = ""  # YAML 1.2 takes it for an "int", a "float" or a "bool". Only YAML 1.1 knows an "old-bool".
    repeats: int = 0  # Its key already stood on this line.
    folder: Path = Path()  # In a compose file, a relative path starts here.

    def __bool__(self) -> bool:
        return self.data is not None

    def __getitem__(self, key: str) -> "Value":
        entries: dict[str, Value] = self._as(dict, "a mapping of keys")
        return entries[key] if key in entries else replace(self, data=None, key=key, tag="")

    def _as(self, kind: type, name: str) -> Any:
        if self.data is not None and not isinstance(self.data, kind):
            raise self.error(f"this {self.key} has to be {name}", "Check its indentation, dashes and quotes.")
        return self.data or kind()

    def error(self, problem: str, remedy: str) -> ScenarioError:
        return ScenarioError(problem, remedy, self.where)

    @property
    def where(self) -> str:
        return f"{self.script.name}:{self.line}"

    @property
    def text(self) -> str:
        return str(self._as(str, "one value"))

    @property
    def is_true(self) -> bool:
        return self.text.lower() in _TRUE

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.data, dict)

    def count(self, default: int = 1) -> int:
        if self and not re.fullmatch(r"\d{1,9}", self.text):
            raise self.error(f"{self.key} has to be a whole number", "Give it one.")
        return int(self.text) if self else default

    def each(self) -> list["Value"]:
        return list(self._as(list, "a list"))

    def one_or_each(self) -> list["Value"]:
        return [self] if isinstance(self.data, str) else self.each()

    def items(self) -> Iterator[tuple[str, "Value"]]:
        entries: dict[str, Value] = self._as(dict, "a mapping of keys")
        return iter(entries.items())

    def texts(self) -> dict[str, str]:
        return {key: each.text for key, each in self.items()}

    def walk(self) -> Iterator["Value"]:
        """Yield this value and every value inside it."""
        yield self
        if isinstance(self.data, dict | list):
            for each in self.data.values() if isinstance(self.data, dict) else self.data:
                yield from each.walk()

    def typed(self, *, old_booleans: bool = False) -> Any:
        """Return the plain data that Go's YAML readers make of it. Kubernetes reads `on` and `no` as booleans."""
        if self.is_mapping:
            return {key: each.typed(old_booleans=old_booleans) for key, each in self.items()}
        if isinstance(self.data, list):
            return [each.typed(old_booleans=old_booleans) for each in self.data]
        if self.tag == "bool" or (old_booleans and self.tag == "old-bool"):
            return self.is_true
        if self.tag in ("int", "float"):
            return _number(self.text)
        return self.data

    def as_file(self) -> Script:
        """Return the text as a script that keeps its lines. A block starts on the line after its key."""
        line = self.script.from_line_of(self.script.start_of(self.where))
        return Script(self.script.name, self.text, line.first_line + bool(re.match(r".*:\s*[|>]", line.text)))

    def command(
        self, words: Sequence[tuple[str, "Value"]], env: Mapping[str, str], folder: Path, place: Place
    ) -> Command:
        """Return the command of this container. Each word comes with the value that holds it."""
        script = words[-1][1].script if words else self.script
        own = [holder for _, holder in words if holder.script is script] or [self]
        start = script.start_of(own[0].where)
        offsets: list[int] = []
        for index, (word, holder) in enumerate(words):
            offset = script.start_of(holder.where) if holder.script is script else start
            if index and words[index - 1][1] is holder:
                offset = offsets[-1]
            found = script.text.find(word, offset) if word.startswith("-") else -1
            offsets.append(max(offset, found))
        end = max([start, *offsets, *(script.start_of(each.where) for each in self.walk() if each.script is script)])
        end += len(script.from_line_of(end).text.partition("\n")[0])
        return Command([word for word, _ in words], offsets, dict(env), script, folder, True, start, end, place)


def _number(text: str) -> int | float | str:
    digits = re.sub(r"^([-+]?)0([0-7]+)$", r"\g<1>0o\2", text.replace("_", ""))
    try:
        return int(digits, 0) if re.fullmatch(r"[-+]?(0[xob]\w+|[1-9]\d*|0)", digits) else float(digits)
    except ValueError:
        return text


class _Builder:
    """This class turns YAML nodes into values. It refuses a document that is too large or too deep."""

    def __init__(self, script: Script) -> None:
        self._script, self._count = script, 0

    def value(self, node: nodes.Node, key: str, line: int, depth: int) -> Value:
        tag = str(node.tag).removeprefix("tag:yaml.org,2002:")
        value = Value(None, key, self._script, line + 1, tag)
        self._count += 1
        if depth > _MAX_DEPTH or self._count > MAX_VALUES:
            problem = f"with its aliases expanded, it holds over {MAX_VALUES:,} values, or is nested too deeply"
            raise value.error(problem, "Use fewer aliases within aliases, and none that refers to itself.")
        if isinstance(node, nodes.SequenceNode):
            return replace(value, data=[self.value(each, key, each.start_mark.line, depth + 1) for each in node.value])
        if isinstance(node, nodes.MappingNode):
            return replace(value, data=self._entries(node, depth))
        if tag == "null":
            return value
        if (
            tag == "str"
            and isinstance(node, nodes.ScalarNode)
            and not node.style
            and _OLD_BOOLEAN.fullmatch(node.value)
        ):
            tag = "old-bool"
        return replace(value, data=str(node.value).encode(errors="replace").decode(), tag=tag)

    def _entries(self, node: nodes.MappingNode, depth: int) -> dict[str, Value]:
        own: dict[str, Value] = {}
        merged: dict[str, Value] = {}
        for key, inner in node.value:
            value = self.value(inner, str(key.value), key.start_mark.line, depth + 1)
            if not isinstance(key, nodes.ScalarNode):
                raise value.error("a key must be a name", "Put quotes around text that starts with { or [.")
            if str(key.tag).endswith(":merge"):
                for source in value.data if isinstance(value.data, list) else [value]:
                    merged = dict(source.items()) | merged
            elif key.value in own:
                own[key.value] = replace(value, repeats=own[key.value].line)
            else:
                own[key.value] = value
        return merged | own


def read_documents(script: Script) -> list[Value]:
    try:
        roots = nodes_of("\n" * (script.first_line - 1) + script.text, Document(script.name))
        builder = _Builder(script)
        values = [builder.value(root, "document", root.start_mark.line, 0) for root in roots]
    except ScenarioError:
        if found := _HELM.search(script.text):
            remedy = "Render it first: helm template NAME CHART | ascendsim check -"
            raise ScenarioError("this is a template of a Helm chart", remedy, script.where(found.end())) from None
        raise
    return [each for each in values if each]
