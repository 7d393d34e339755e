"""This module works out the containers that Kubernetes starts, for objects of any kind that holds pod templates."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ascendsim.preflight.reading import containers, entry_points
from ascendsim.preflight.reading.manifests import admission, kubelet, services
from ascendsim.preflight.reading.manifests.objects import Object, Objects, objects_in
from ascendsim.preflight.reading.manifests.pods import Pod
from ascendsim.preflight.reading.manifests.values import Value
from ascendsim.preflight.reading.shell.places import Container, Place, Published
from ascendsim.preflight.reading.shell.state import Command, Reading

_NPU = re.compile(r"huawei\.com/(ascend|npu)(?!.*(memory|core))", re.I)


class Cluster:
    """A cluster has the objects of all the manifests."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._objects = Objects()
        self._pods: dict[tuple[str, str, str, str], list[Pod]] = {}
        self._devices: dict[str, dict[tuple[str, str], tuple[int, ...]]] = {}  # A node has given these out.

    def add(self, documents: Sequence[Value], namespace: str = "") -> None:
        """Take the objects in, or refuse one. `namespace` is that of kubectl's -n."""
        for each in objects_in(documents, namespace):
            self._pods[_key(each)] = admission.admit(each)
            self._objects.add(each)
            if each.kind in ("ConfigMap", "Secret") and not each.is_custom:
                self._reading.supplied |= {f"{each.folder}/{key}": file for key, file in each.files().items()}
            if sum(map(len, self._pods.values())) > admission.MOST_PODS:
                raise each.value.error(f"it makes over {admission.MOST_PODS} pods", "Check it with fewer replicas.")

    def commands(self, documents: Sequence[Value], folder: Path, namespace: str = "") -> Iterator[Command]:
        """Yield the command of each container that these documents start. `add` must have seen them first."""
        for each in objects_in(documents, namespace):
            for pod in self._pods[_key(each)]:
                if pod.owner.value is not each.value:
                    break  # A later object has replaced this one.
                if each.kind == "DaemonSet" and any("vllm" in str(part.data) for part in _scalars(pod.spec)):
                    self._reading.notes[f"{each.value.where}: the DaemonSet is assumed to have one pod."] = None
                for container in (*pod.spec["initContainers"].each(), *pod.spec["containers"].each()):
                    yield self._command(container, pod, folder)

    def _command(self, container: Value, pod: Pod, folder: Path) -> Command:
        setup = kubelet.Setup(container, pod, self._objects, self._reading)
        stated = [*container["command"].each(), *container["args"].each()]
        words = [(setup.expanded(word), word) for word in stated]
        place = self._place(container, pod, setup, [word for word, _ in words])
        command = container.command(words, setup.env, folder / container["workingDir"].text, place)
        return entry_points.with_program(command, self._reading, has_entry_point=bool(container["command"].data))

    def _place(self, container: Value, pod: Pod, setup: kubelet.Setup, words: Sequence[str]) -> Place:
        """Return the container's place. A pod counts as a machine, unless it has the network of a named node."""
        objects, supplied = self._objects, self._reading.supplied
        mounts = tuple(setup.mounts())
        sources = [outside for _, outside in mounts]
        ends_first = container not in pod.running_containers()
        devices = self._devices_of(container, pod, setup, sources, ends_first=ends_first)
        scripts = [supplied[source].text for source in sources if source in supplied]
        text = " ".join([*words, *setup.declared.values(), *scripts])
        everyone = [each for pods in self._pods.values() for each in pods]
        is_on_node = pod.has_host_network and bool(pod.node)
        name = container["name"].text
        own = Container(
            f"{pod.key}/{name}" if is_on_node else name,
            container.where,
            self._reading.unknowns.spelt(container["image"].text),
            devices.numbers,
            published=() if ends_first else tuple(_published(container, pod)),
            mounts=mounts,
            has_unknown_devices=devices.are_unknown,
            hardware=" ".join([*container["resources"]["limits"].texts(), *pod.spec["nodeSelector"].texts().values()]),
            pod=pod.key,
            ends_first=ends_first,
            node=pod.node,
            node_address="" if pod.has_host_network else kubelet.node_address(pod, objects),
            routes=services.routes_to(pod, container, text, everyone, objects),
            services=services.callable_names(pod, objects),
            injected=tuple(setup.injected()),
        )
        names = (kubelet.pod_address(pod, objects), *services.names_of(pod, objects))
        return Place(pod.node if is_on_node else pod.key, names, own)

    def _devices_of(
        self, container: Value, pod: Pod, setup: kubelet.Setup, paths: Sequence[str], *, ends_first: bool
    ) -> containers.Devices:
        """Return a container's NPUs. The device plugin gives each to only one container of a node."""
        limits = container["resources"]["limits"]
        asked = sum(limit.count() for resource, limit in limits.items() if _NPU.match(resource))
        if not asked or ends_first:
            paths = [path for path in paths if path.startswith("/dev")]
            is_privileged = container["securityContext"]["privileged"].is_true
            is_open = bool(container["resources"]["claims"])
            return containers.mapped_devices(paths, setup.env, privileged=is_privileged, is_open=is_open)
        given = self._devices.setdefault(pod.node or pod.key, {})
        first = sum(map(len, given.values()))
        own = tuple(range(first, first + min(asked, containers.MOST_DEVICES)))
        return containers.Devices(given.setdefault((pod.key, container["name"].text), own))


def _key(each: Object) -> tuple[str, str, str, str]:
    """Return what identifies an object in the cluster."""
    return each.value["apiVersion"].text, each.kind, each.namespace, each.name


def _scalars(value: Value) -> Iterator[Value]:
    return (each for each in value.walk() if isinstance(each.data, str))


def _published(container: Value, pod: Pod) -> Iterator[Published]:
    """Yield the ports that a container declares. With hostNetwork, the scheduler counts each as a port of the node."""
    for each in container["ports"].each():
        protocol = each["protocol"].text
        suffix = "" if protocol in ("", "TCP") else f"/{protocol.lower()}"
        inside = each["containerPort"].text
        outside = inside if pod.has_host_network else each["hostPort"].text.lstrip("0")
        choices = (outside + suffix,) if outside else ()
        yield Published(choices, inside + suffix, each["hostIP"].text)
