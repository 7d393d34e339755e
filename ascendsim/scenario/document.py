"""This module reads YAML into plain values, within limits, and remembers where each one came from."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from ascendsim.errors import ScenarioError
from ascendsim.files.text_files import open_text
from ascendsim.files.watched import note_input

MAX_BYTES = 256 << 10
MAX_DEPTH = 32
MAX_VALUES = 20_000  # after aliases are expanded

KeyPath = tuple[str | int, ...]
_TAG = "tag:yaml.org,2002:"
# `vllm serve --config` reads YAML 1.1, where these are booleans. Read as text, "off" would switch an option on.
_OLD_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}
_CURLY_QUOTES = "\u201c\u201d\u2018\u2019"


@dataclass
class Document:
    """A document is the data of a YAML file, with the place that each value came from."""

    name: str
    data: Any = None
    places: dict[KeyPath, str] = field(default_factory=dict)
    only_text: bool = False  # This is another tool's file. Every scalar stays text, and a key may come twice.

    def where(self, path: KeyPath) -> str:
        """Return the place of the value at `path`, or else the place of the nearest value that holds it."""
        while path and path not in self.places:
            path = path[:-1]
        return self.places.get(path, self.name)


@dataclass(frozen=True)
class Source:
    """A source says where a scenario came from."""

    document: Document = field(default_factory=lambda: Document("scenario"))
    folder: Path = field(default_factory=Path.cwd)
    arguments: tuple[str, ...] = ()  # those of `ascendsim run` that load it again
    overridden: frozenset[str] = frozenset()  # top-level keys that --set replaced

    def error(self, path: KeyPath, problem: str, remedy: str) -> ScenarioError:
        return ScenarioError(problem, remedy, self.document.where(path))

    def path(self, key: str, value: str) -> Path:
        """Resolve a path. A path in a file starts from that file's folder, and one in --set from the working folder."""
        folder = Path.cwd() if {key, key.partition(".")[0]} & self.overridden else self.folder
        if not os.path.isdir(path := folder / os.path.expanduser(value)):
            note_input(path)
        return path


def read_document(file: Path, path: KeyPath = ()) -> Document:
    """Read a YAML file. `path` is where its content would stand in a scenario."""
    document = Document(str(file))
    document.data = parse(_read_text(file), document, path)
    return document


def parse(text: str, document: Document, path: KeyPath = (), *, numbered: bool = True) -> Any:
    """Return the value of `text`, which stands at `path` in `document`."""
    reader = _Reader(document, numbered)
    with _explaining(reader, text):
        root = YAML(typ="safe", pure=True).compose(text)
    return None if root is None else reader.value(root, path)


def parse_all(text: str, document: Document) -> list[Any]:
    """Return the value of each YAML document of `text`. Its path is its index."""
    reader = _Reader(document, numbered=True)
    with _explaining(reader, text):
        roots = list(YAML(typ="safe", pure=True).compose_all(text))
    return [reader.value(root, (index,)) for index, root in enumerate(roots)]


def nodes_of(text: str, document: Document) -> list[nodes.Node]:
    """Return the root node of each YAML document of another tool's file."""
    with _explaining(_Reader(document, numbered=True), text):
        return list(YAML(typ="safe", pure=True).compose_all(text))


@contextmanager
def _explaining(reader: "_Reader", text: str) -> Iterator[None]:
    try:
        reader.check_nesting(text)
        yield
    except MarkedYAMLError as error:
        raise reader.explain(error, text) from None
    except ReaderError as error:
        where = reader.place(text.count("\n", 0, error.position))
        raise ScenarioError(f"it holds the control character {error.character:#04x}", "Remove it.", where) from None
    except (YAMLError, AssertionError) as error:  # ruamel asserts on a %YAML version that it does not know
        raise ScenarioError(f"this is not valid YAML: {error}", "Correct it.", reader.document.name) from None


def dump(data: Any, *, block: bool = False) -> str:
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.version, yaml.width, yaml.sort_base_mapping_type_on_output = (1, 1), 120, False  # type: ignore[assignment]
    yaml.default_flow_style = False if block else None
    yaml.dump(json.loads(json.dumps(data)), stream)  # without aliases. As YAML 1.1, "on" gets its quotes
    return stream.getvalue().removeprefix("%YAML 1.1\n---\n")


def _read_text(file: Path) -> str:
    if os.path.isdir(file):
        raise ScenarioError("this is a folder", "Name a scenario file in it.", str(file))
    with open_text(file) as stream:
        text = stream.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        remedy = "A scenario describes its workload; it does not list it. Is this the right file?"
        raise ScenarioError(f"the file is larger than the limit of {MAX_BYTES >> 10} KiB", remedy, str(file))
    return text.rstrip("\x1a")


def _keeps_its_spelling(path: KeyPath) -> bool:
    """Return whether a value stays text even if it looks like a number. For names and variables, 0.10 is not 0.1."""
    match path:
        case ("target" | "description" | "model" | "device" | "folder",) | ("faults", _, "instance"):
            return True
        case ("workload", "arrivals", _, "via", _):
            return True
        case ("instances", _, "host" | "container") | ("instances", _, "env", _):
            return True
        case ("recipes", *_, "env", _):
            return True
        case ("matrix", str(key), _):
            return _keeps_its_spelling(tuple(key.split(".")))
    return False


class _Reader:
    """This class turns YAML nodes into plain values, and records their places in a document."""

    def __init__(self, document: Document, numbered: bool) -> None:
        self.document, self.numbered = document, numbered
        self.constructor = YAML(typ="safe", pure=True).constructor
        self.values = 0

    def place(self, line: int) -> str:
        return f"{self.document.name}:{line + 1}" if self.numbered else self.document.name

    def error(self, node: Any, problem: str, remedy: str) -> ScenarioError:
        return ScenarioError(problem, remedy, self.place(node.start_mark.line))

    def check_nesting(self, text: str) -> None:
        """Check the depth on the parser's flat stream of events. This comes first, because the composer recurses."""
        depth = 0
        for event in YAML(typ="safe", pure=True).parse(text):
            depth += isinstance(event, events.CollectionStartEvent) - isinstance(event, events.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise self.error(event, f"values are nested deeper than the limit of {MAX_DEPTH}", "Flatten them.")

    def explain(self, error: MarkedYAMLError, text: str) -> ScenarioError:
        line = (error.problem_mark or error.context_mark).line
        source = "\n".join(text.split("\n")[max(0, line - 1) : line + 1])
        remedy = "Check the indentation, brackets and quotes on this line and the one before it."
        if "```" in source:
            remedy = "Remove the Markdown fence (```) around the scenario."
        elif "\t" in source:
            remedy = "YAML does not allow tabs here. Use spaces."
        elif "\u00a0" in source or "\u3000" in source:
            remedy = "This line holds a no-break or full-width space. Use plain spaces."
        elif "single document" in (error.context or ""):
            remedy = "Keep one scenario to a file."
        elif error.context_mark and error.context_mark.line != line and self.numbered:
            remedy = f"Check the indentation, brackets and quotes from line {error.context_mark.line + 1} to here."
        return ScenarioError(f"this is not valid YAML: {error.problem}", remedy, self.place(line))

    def count(self, node: nodes.Node, depth: int) -> None:
        self.values += 1
        if depth > MAX_DEPTH:
            remedy = "Flatten them, and check that no alias refers to itself."
            raise self.error(node, f"values are nested deeper than the limit of {MAX_DEPTH}", remedy)
        if self.values > MAX_VALUES:
            problem = f"with its aliases expanded, it holds more than the limit of {MAX_VALUES} values"
            raise self.error(node, problem, "Use fewer aliases within aliases.")

    def value(self, node: nodes.Node, path: KeyPath) -> Any:
        self.count(node, len(path))
        self.document.places.setdefault(path, self.place(node.start_mark.line))
        if isinstance(node, nodes.SequenceNode):
            return [self.value(item, (*path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, nodes.ScalarNode):
            return self.scalar(node, path)
        mapping = {}
        for key, (key_node, value_node) in self.entries(node, len(path)).items():
            self.document.places[(*path, key)] = self.place(key_node.start_mark.line)
            mapping[key] = self.value(value_node, (*path, key))
        return mapping

    def entries(self, node: nodes.Node, depth: int) -> dict[str, tuple[nodes.Node, nodes.Node]]:
        self.count(node, depth)
        if not isinstance(node, nodes.MappingNode):
            raise self.error(node, "only a mapping can be merged with <<", "Point the alias at a mapping.")
        own: dict[str, tuple[nodes.Node, nodes.Node]] = {}
        merged: dict[str, tuple[nodes.Node, nodes.Node]] = {}
        for key, value in node.value:
            if key.tag == _TAG + "merge":
                for source in value.value if isinstance(value, nodes.SequenceNode) else [value]:
                    merged = self.entries(source, depth + 1) | merged
                continue
            if not isinstance(key, nodes.ScalarNode):
                raise self.error(key, "a key must be a name", "Put quotes around text that starts with { or [.")
            name = self.text(key)
            if name in own and not self.document.only_text:
                first = own[name][0].start_mark.line + 1
                raise self.error(key, f"'{name}' is given twice, first on line {first}", "Keep one of them.")
            own[name] = key, value
        return merged | own

    def text(self, node: nodes.ScalarNode) -> str:
        text: str = node.value
        if "\ufffd" in text:
            raise self.error(node, "this is not UTF-8 text", "Save the file as UTF-8.")
        if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in text):
            raise self.error(node, "this holds an escape that is not a character", "Remove it.")
        if not node.style and text and text[0] in _CURLY_QUOTES:
            raise self.error(node, f"{text} has curly quotes, which YAML takes as part of it", "Use straight quotes.")
        if text != text.strip("\u00a0\u3000\u200b"):
            raise self.error(node, "this has a no-break or invisible space at one end", "Use plain spaces.")
        return text

    def scalar(self, node: nodes.ScalarNode, path: KeyPath) -> Any:
        kind = str(node.tag).removeprefix(_TAG)
        if kind == "null":
            return None
        if path == ("description",) or self.document.only_text:
            return str(node.value).encode(errors="replace").decode()
        text = self.text(node)
        if _keeps_its_spelling(path) or kind in ("timestamp", "value", "merge"):
            return text
        if kind == "str":
            return text if node.style else _OLD_BOOLEANS.get(text.lower(), text)
        if kind not in ("bool", "int", "float"):
            raise self.error(node, f"the tag {node.tag} is not allowed", "Remove it, or put the value in quotes.")
        try:
            return self.constructor.construct_object(node)
        except (ValueError, KeyError, IndexError):
            raise self.error(node, f"cannot read this as {kind}", "Correct it, or put it in quotes.") from None
