"""This module gives a pod's container its variables and its files, as the kubelet does."""

import re
from collections.abc import Iterator

from ascendsim.errors import suggest
from ascendsim.preflight.reading.manifests import services
from ascendsim.preflight.reading.manifests.objects import Object, Objects
from ascendsim.preflight.reading.manifests.pods import Pod
from ascendsim.preflight.reading.manifests.values import Value
from ascendsim.preflight.reading.shell.state import Reading
from ascendsim.preflight.reading.shell.unknowns import Unknown

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_VARIABLE = re.compile(r"[A-Z_][A-Z\d_]*")  # Any other $(...) is meant for a shell.
_SOURCES = {"configMap": "ConfigMap", "secret": "Secret"}
_MAX_LENGTH = 1 << 20


def node_address(pod: Pod, objects: Objects) -> str:
    return objects.address("node", pod.node or pod.key)


def pod_address(pod: Pod, objects: Objects) -> str:
    return node_address(pod, objects) if pod.has_host_network else objects.address("pod", pod.key)


class Setup:
    """A setup has the variables and the mounted files with which the kubelet starts one container."""

    def __init__(self, container: Value, pod: Pod, objects: Objects, reading: Reading) -> None:
        self._container = container
        self._pod = pod
        self._objects = objects
        self._reading = reading
        self._links = {name: (value, service) for name, value, service in services.links(pod, objects)}
        self._lacks_a_source = False
        self.declared = dict(pod.env)
        if pod.leader:
            self.declared[pod.leader_variable] = pod_address(pod.leader, objects)
        for source in container["envFrom"].each():
            self._take_all(source)
        for setting in container["env"].each():
            self._take_one(setting)

    @property
    def env(self) -> dict[str, str]:
        """Return the whole environment. The runtime sets HOSTNAME, so the kubelet cannot expand it."""
        linked = {name: value for name, (value, _) in self._links.items()}
        return {"HOSTNAME": self._pod.hostname, **linked, **self.declared}

    def injected(self) -> Iterator[tuple[str, str, str]]:
        """Yield each variable that only a Service sets, with the Service's line and a remedy."""
        for name, (_, service) in self._links.items():
            if name not in self.declared:
                remedy = f"This Service sets {name}. Rename it, or set `enableServiceLinks: false` in the pod's spec."
                yield name, service.value["metadata"]["name"].where, remedy

    def expanded(self, value: Value) -> str:
        """Replace each $(NAME) that names a declared variable, or one of a Service."""

        def replacement(found: re.Match[str]) -> str:
            name = found[1]
            if name is None:
                return "$"
            if name in self.declared:
                return self.declared[name]
            if name in self._links:
                return self._links[name][0]
            if self._lacks_a_source and _VARIABLE.fullmatch(name) and name != "HOSTNAME":
                return self._unknown(name, value)
            return found[0]

        text = _REFERENCE.sub(replacement, value.text)
        if len(text) > _MAX_LENGTH:
            raise value.error(f"this value grows past {_MAX_LENGTH:,} characters", "Shorten it.")
        return text

    def _unknown(self, name: str, value: Value) -> str:
        """Return the value that --var gives for the variable, or else a mark that stands for an unknown value."""
        if name in self._reading.given:
            return self._reading.given[name]
        return self._reading.unknowns.mark(Unknown(f"${name}", value.where, name))

    def _source(self, kind: str, reference: Value) -> Object | None:
        """Return the ConfigMap or the Secret that a reference names, if the manifests have it."""
        name = reference["name"].text or reference["secretName"].text
        found = self._objects.find(kind, name, self._pod.owner)
        if not found and not reference["optional"].is_true:
            place = f"{reference.where}: the {kind} {name} of the namespace {self._pod.owner.namespace}"
            self._reading.notes[f"{place} is not in these files. The cluster is assumed to have it."] = None
        return found

    def _take_all(self, source: Value) -> None:
        """Set the variables of one entry of `envFrom`."""
        for key, kind in _SOURCES.items():
            if not (reference := source[f"{key}Ref"]):
                continue
            if found := self._source(kind, reference):
                self.declared |= {source["prefix"].text + name: file.text for name, file in found.files().items()}
                continue
            self.declared |= {name: text for name, text in self._reading.given.items() if name.isidentifier()}
            self._lacks_a_source = True
            self._reading.unchecked[f"the variables of the {kind} {reference['name'].text}"] = None

    def _take_one(self, setting: Value) -> None:
        """Set the variable of one entry of `env`."""
        name = setting["name"].text
        source = setting["valueFrom"]
        if not source:
            self.declared[name] = self.expanded(setting["value"])
            return
        for key, kind in _SOURCES.items():
            if not (reference := source[f"{key}KeyRef"]):
                continue
            if found := self._source(kind, reference):
                if _has_key(found, reference["key"], reference):
                    self.declared[name] = found.files()[reference["key"].text].text
                return
            if reference["optional"].is_true and name not in self._reading.given:
                self._reading.unchecked[f"{name}, which the cluster's {kind} {reference['name'].text} may set"] = None
                return
        field = self._field(source["fieldRef"]["fieldPath"].text)
        self.declared[name] = self._unknown(name, setting) if field is None else field

    def _field(self, path: str) -> str | None:
        """Return a field of the pod, or None if only the cluster knows it."""
        pod = self._pod
        if found := re.fullmatch(r"metadata\.(labels|annotations)\['(.*)'\]", path):
            section, key = found.groups()
            annotations = pod.template["metadata"]["annotations"].texts() | dict(pod.set_labels)
            values = pod.labels if section == "labels" else annotations
            is_an_index = key.endswith(("/pod-index", "/job-completion-index"))
            if key not in values and is_an_index and not pod.owner.is_custom:
                return ""
            return values.get(key)
        return {
            "metadata.name": pod.name,
            "metadata.namespace": pod.owner.namespace,
            "spec.nodeName": pod.node or None,
            "status.podIP": pod_address(pod, self._objects),
            "status.podIPs": pod_address(pod, self._objects),
            "status.hostIP": node_address(pod, self._objects),
            "status.hostIPs": node_address(pod, self._objects),
        }.get(path)

    def mounts(self) -> Iterator[tuple[str, str]]:
        """Yield each path inside the container, and the path under which the reading knows it."""
        volumes = {each["name"].text: each for each in self._pod.spec["volumes"].each()}
        for each in self._container["volumeMounts"].each():
            inside = each["mountPath"].text.rstrip("/")
            name = each["name"].text
            part = each["subPath"].text or self.expanded(each["subPathExpr"])
            volume = volumes.get(name, each["claimed"])  # A StatefulSet claims one that the pod does not list.
            sources = [volume, *volume["projected"]["sources"].each()]
            files = {path: outside for source in sources for path, outside in self._files(source)}
            if part in files:
                yield inside, files[part]
                continue
            base = volume["hostPath"]["path"].text or f"volume:{self._pod.key}/{name}"
            if claim := volume["persistentVolumeClaim"]["claimName"].text:
                base = f"volume:{claim}"
            elif volume["projected"] or any(volume[key] for key in _SOURCES):
                base = f"configmap:{self._pod.key}/{name}"
            yield inside or "/", f"{base}/{part}".rstrip("/") or "/"
            for path, outside in files.items():
                if not part or path.startswith(f"{part}/"):
                    yield f"{inside}/{path[len(part) :].lstrip('/')}", outside

    def _files(self, source: Value) -> Iterator[tuple[str, str]]:
        """Yield each file that a volume takes from a ConfigMap or a Secret: its path there, and the path outside."""
        for key, kind in _SOURCES.items():
            if not source[key] or not (found := self._source(kind, source[key])):
                continue
            if not (items := source[key]["items"].each()):
                yield from ((name, f"{found.folder}/{name}") for name in found.files())
            for item in items:
                if _has_key(found, item["key"], source[key]):
                    yield item["path"].text, f"{found.folder}/{item['key'].text}"


def _has_key(source: Object, key: Value, reference: Value) -> bool:
    """Return whether a ConfigMap or a Secret has the key. The kubelet starts no container that needs a missing one."""
    keys = source.files()
    if key.text not in keys and not reference["optional"].is_true:
        remedy = suggest(key.text, keys) if keys else "Add it."
        raise key.error(f"the {source.kind} {source.name} has no key '{key.text}'", remedy)
    return key.text in keys
