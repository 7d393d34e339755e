"""This module keeps the Kubernetes objects of all the manifests, because a pod may use one of another file."""

import base64
import ipaddress
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ascendsim.preflight.reading.manifests.values import Value
from ascendsim.preflight.reading.shell.files import Script
from ascendsim.preflight.reading.shell.unknowns import MARKS

DEFAULT_NAMESPACE = "default"
# These addresses are from a range that is reserved for tests.
_FIRST_ADDRESSES = {"pod": "198.19.0.1", "node": "198.19.64.1", "service": "198.19.128.1"}


@dataclass(frozen=True, eq=False)
class Object:
    """This is one Kubernetes object from a manifest, such as a Deployment or a Service."""

    value: Value
    stated_namespace: str  # It is empty if only kubectl's context knows it.

    @property
    def kind(self) -> str:
        return self.value["kind"].text

    @property
    def name(self) -> str:
        metadata = self.value["metadata"]
        return metadata["name"].text or f"{metadata['generateName'].text}x7k2q"

    @property
    def namespace(self) -> str:
        return self.stated_namespace or DEFAULT_NAMESPACE

    @property
    def folder(self) -> str:
        """Return the path under which a reading knows the keys of a ConfigMap or a Secret."""
        return f"{self.kind.lower()}:{self.namespace}/{self.name}"

    @property
    def is_custom(self) -> bool:
        return "." in self.value["apiVersion"].text

    def files(self) -> dict[str, Script]:
        """Return the content of a ConfigMap or a Secret, by its keys."""
        encoded, literal = ("data", "stringData") if self.kind == "Secret" else ("binaryData", "data")
        files = {key: Script(each.script.name, _decoded(each), each.line) for key, each in self.value[encoded].items()}
        return files | {key: each.as_file() for key, each in self.value[literal].items()}


def _decoded(value: Value) -> str:
    if MARKS.search(value.text):
        return value.text
    try:
        data = base64.b64decode(value.text.replace("\n", "").replace("\r", ""), validate=True)
    except ValueError:
        remedy = "Encode it. In a Secret, plain text goes under stringData."
        raise value.error(f"the value of {value.key} is not base64", remedy) from None
    return MARKS.sub("\ufffd", data.decode(errors="replace"))


class Objects:
    """This class holds the Kubernetes objects of all the manifests, and makes up IP addresses for the cluster."""

    def __init__(self) -> None:
        self._all: dict[tuple[str, str, str], Object] = {}
        self._addresses: dict[str, dict[str, str]] = {kind: {} for kind in _FIRST_ADDRESSES}

    def add(self, added: Object) -> None:
        """Add an object. It replaces an earlier one of the same name, as `kubectl apply` does."""
        self._all[added.kind, added.namespace, added.name] = added

    def of_kind(self, kind: str) -> list[Object]:
        return [each for each in self._all.values() if each.kind == kind]

    def find(self, kind: str, name: str, user: Object) -> Object | None:
        """Return the object that another one names. Where one of them states no namespace, the context may give it."""
        if found := self._all.get((kind, user.namespace, name)):
            return found
        others = [each for each in self.of_kind(kind) if each.name == name]
        others = [each for each in others if not (each.stated_namespace and user.stated_namespace)]
        return others[0] if len(others) == 1 else None

    def address(self, kind: str, name: str) -> str:
        """Return the address that stands in for that of a pod, a node or a service."""
        given = self._addresses[kind]
        return given.setdefault(name, str(ipaddress.ip_address(_FIRST_ADDRESSES[kind]) + len(given)))


def is_object(value: Value) -> bool:
    return value.is_mapping and bool(value["kind"] or value["apiVersion"])


def objects_in(documents: Sequence[Value], namespace: str) -> Iterator[Object]:
    """Yield the objects of the documents. `namespace` is that of kubectl's -n."""
    for each in filter(is_object, documents):
        if each["kind"].text.endswith("List") and "items" in each.data:
            yield from objects_in(each["items"].each(), namespace)
            continue
        own = each["metadata"]["namespace"]
        if namespace and own.text not in ("", namespace):
            raise own.error(f"kubectl has the namespace {namespace}, and this object has another", "Use one of them.")
        yield Object(each, own.text or namespace)
