"""This module reads Kubernetes manifests of any kind that holds pod templates. Each pod counts as one machine."""

import ipaddress
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ascendsim.errors import ScenarioError
from ascendsim.preflight import containers
from ascendsim.preflight.manifests.values import Value
from ascendsim.preflight.shell.places import Container, Place, Published
from ascendsim.preflight.shell.state import Command, Reading
from ascendsim.preflight.shell.unknowns import Unknown

_FIRST_POD = ipaddress.ip_address("198.19.0.1")  # from a range that is reserved for tests
_MOST_PODS = 1000
_MOST_DEVICES = 64
_REFERENCE = re.compile(r"\$\$|\$\(([\w.-]+)\)")
_NPU = re.compile(r"huawei\.com/(ascend|npu)(?!.*(memory|core))", re.I)
_LEADERS = ("leaderTemplate", "entryTemplate")


@dataclass(frozen=True)
class Pod:
    template: Value
    name: str
    index: int  # among its replicas
    address: str
    env: Mapping[str, str]  # Its controller sets these variables.


class Cluster:
    """A cluster has the objects of all the manifests, because a pod may use a ConfigMap of another file."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._objects: dict[tuple[str, str], Value] = {}
        self._addresses = (str(_FIRST_POD + number) for number in range(_MOST_PODS))

    def add(self, documents: Sequence[Value]) -> None:
        for each in _objects_in(documents):
            self._objects[each["kind"].text, (name := each["metadata"]["name"].text)] = each
            for key, value in each["data"].items() if each["kind"].text == "ConfigMap" else ():
                self._reading.supplied[f"configmap:{name}/{key}"] = value.as_file()

    def commands(self, documents: Sequence[Value], folder: Path) -> Iterator[Command]:
        for each in _objects_in(documents):
            if each["kind"].text == "DaemonSet" and "vllm" in str(each.data):
                self._reading.notes[f"{each.where}: the DaemonSet is assumed to have one pod."] = None
            name = each["metadata"]["name"].text or each["kind"].text.lower()
            for pod in self._pods(each, name, 0) if each["kind"].text != "CustomResourceDefinition" else ():
                yield from self._commands_of(pod, folder)

    def _pods(self, value: Value, name: str, index: int) -> Iterator[Pod]:
        """Find the pod templates at any depth. Each `replicas` on the way multiplies them."""
        if isinstance(value.data, list):
            for position, each in enumerate(value.each()):
                if isinstance(each.data, dict) and "containers" in str(each.data):
                    own = each["name"].text or each["groupName"].text or position
                    yield from self._pods(each, f"{name}-{own}", index)
        elif isinstance(value.data, dict) and "containers" in str(value.data):
            copies = value["replicas"] or value["parallelism"]
            if not copies:
                yield from self._pods_inside(value, name, index)
            for number in range(copies.count(0)):
                yield from self._pods_inside(value, f"{name}-{number}", number)

    def _pods_inside(self, value: Value, name: str, index: int) -> Iterator[Pod]:
        if value["workerTemplate"] or any(value[key] for key in _LEADERS):
            yield from self._group(value, name, index)
        elif isinstance(value["spec"].data, dict) and value["spec"]["containers"]:
            yield Pod(value, name, index, self._address(value), {})
        else:
            for key, each in value.items():
                if key not in ("metadata", "status"):  # An AscendJob has a key for each role.
                    yield from self._pods(each, f"{name}-{key.lower()}" if key[:1].isupper() else name, index)

    def _group(self, value: Value, name: str, index: int) -> Iterator[Pod]:
        """Yield the leader and the workers of a LeaderWorkerSet's group, or of a role of Kthena's."""
        size = value["size"].count(1 + value["workerReplicas"].count(0))
        leader = self._address(value)
        for rank in range(size):
            env = {"LWS_LEADER_ADDRESS": leader, "LWS_GROUP_SIZE": str(size), "LWS_WORKER_INDEX": str(rank)}
            if value["entryTemplate"]:
                env = {"ENTRY_ADDRESS": leader, "GROUP_SIZE": str(size), "WORKER_INDEX": str(rank)}
            if rank:
                yield Pod(value["workerTemplate"], f"{name}-{rank}", rank, self._address(value), env)
            else:
                yield Pod(
                    next(filter(None, (value[key] for key in (*_LEADERS, "workerTemplate")))), name, index, leader, env
                )

    def _address(self, value: Value) -> str:
        if address := next(self._addresses, None):
            return address
        raise ScenarioError(f"it makes over {_MOST_PODS} pods", "Check it with fewer replicas.", value.where)

    def _commands_of(self, pod: Pod, folder: Path) -> Iterator[Command]:
        spec, free_devices = pod.template["spec"], itertools.count()
        names = (pod.address, pod.name, *self._services_of(pod))
        for each in spec["containers"].each():
            env = self._environment(each, pod)
            limits = each["resources"]["limits"] or each["resources"]["requests"]
            asked = sum(value.count() for key, value in limits.items() if _NPU.match(key))
            mounts = tuple(self._mounts(each, spec))
            is_open = each["securityContext"]["privileged"].is_true or bool(each["resources"]["claims"])
            devices = containers.mapped_devices([outside for _, outside in mounts], env, privileged=is_open)
            if asked:
                devices = tuple(itertools.islice(free_devices, min(asked, _MOST_DEVICES)))
            ports = tuple(Published("", port["containerPort"].text) for port in each["ports"].each())
            container = Container(each["name"].text, each.where, each["image"].text, devices, "", (), ports, mounts)
            words = [(_filled(word.text, env), word) for word in (*each["command"].each(), *each["args"].each())]
            command = each.command(words, env, folder / each["workingDir"].text, Place(pod.name, names, container))
            yield command if each["command"] else containers.with_entrypoint(command, (), self._reading)

    def _services_of(self, pod: Pod) -> Iterator[str]:
        labels = pod.template["metadata"]["labels"].data or {}
        for (kind, name), each in self._objects.items():
            selector = dict(each["spec"]["selector"].items()) if kind == "Service" else {}
            if (
                selector
                and isinstance(labels, dict)
                and all(labels.get(key) == value.text for key, value in selector.items())
            ):
                yield f"{pod.name}.{name}"  # The service's own name may lead to another port, or to another pod.

    def _environment(self, container: Value, pod: Pod) -> dict[str, str]:
        env = {"HOSTNAME": pod.name, **pod.env}
        for source in container["envFrom"].each():
            data = self._config_map(source["configMapRef"])["data"].items() if source["configMapRef"] else ()
            env |= {source["prefix"].text + key: value.text for key, value in data}
        for setting in container["env"].each():
            name, source = setting["name"].text, setting["valueFrom"]
            value = self._referred(source, pod) if source else _filled(setting["value"].text, env)
            if value is None:
                unknown = Unknown(f"${name}", setting.where, name)
                value = self._reading.given.get(name) or self._reading.unknowns.mark(unknown)
            env[name] = value
        return env

    def _referred(self, source: Value, pod: Pod) -> str | None:
        if reference := source["configMapKeyRef"]:
            value = self._config_map(reference)["data"][reference["key"].text]
            return value.text if value else None
        path = source["fieldRef"]["fieldPath"].text
        if found := re.fullmatch(r"metadata\.(labels|annotations)\['(.*)'\]", path):
            if found[2].endswith(("/pod-index", "/job-completion-index")):
                return str(pod.index)
            if found[2].endswith("/worker-index"):
                return pod.env.get("LWS_WORKER_INDEX")
            return pod.template["metadata"][found[1]][found[2]].text or None
        return {"metadata.name": pod.name, "status.podIP": pod.address, "status.hostIP": pod.address}.get(path)

    def _config_map(self, reference: Value) -> Value:
        name = reference["name"].text
        if ("ConfigMap", name) not in self._objects:
            self._reading.notes[f"{reference.where}: the ConfigMap {name} is not in these files, and was left out."] = (
                None
            )
        return self._objects.get(("ConfigMap", name), reference["data"])

    def _mounts(self, container: Value, spec: Value) -> Iterator[tuple[str, str]]:
        volumes = {each["name"].text: each for each in spec["volumes"].each()}
        for each in container["volumeMounts"].each():
            inside, part, name = each["mountPath"].text, each["subPath"].text, each["name"].text
            if name not in volumes:  # A StatefulSet claims it.
                yield inside, f"volume:{name}"
            elif source := volumes[name]["configMap"]:
                self._config_map(source)
                keys, base = (
                    {item["path"].text: item["key"].text for item in source["items"].each()},
                    f"configmap:{source['name'].text}",
                )
                yield inside, f"{base}/{keys.get(part, part)}"
                yield from ((f"{inside.rstrip('/')}/{path}", f"{base}/{key}") for path, key in keys.items() if not part)
            else:
                base = volumes[name]["hostPath"]["path"].text or f"volume:{name}"
                yield inside, f"{base}/{part}".rstrip("/")


def is_object(value: Value) -> bool:
    return isinstance(value.data, dict) and "kind" in value.data


def _objects_in(documents: Sequence[Value]) -> Iterator[Value]:
    for each in filter(is_object, documents):
        yield from _objects_in(each["items"].each()) if each["kind"].text.endswith("List") else [each]


def _filled(text: str, env: Mapping[str, str]) -> str:
    """Replace each $(NAME) as the kubelet does. It leaves one alone that names no variable."""
    return _REFERENCE.sub(lambda found: env.get(found[1], found[0]) if found[1] else "$", text)
