"""This module works out the pods that an object's controller makes, with their names, labels and variables."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from ascendsim.preflight.reading.manifests.objects import DEFAULT_NAMESPACE, Object
from ascendsim.preflight.reading.manifests.values import Value

_LEADERS = ("leaderTemplate", "entryTemplate")
_NOT_TEMPLATES = ("metadata", "status")
_HOSTNAME = "kubernetes.io/hostname"
_POD_INDEX = "apps.kubernetes.io/pod-index"
_LWS = "leaderworkerset.sigs.k8s.io"
_LETTERS = "bcdfghjklmnpqrstvwxz"  # A generated name ends in such letters, and not in an index.


@dataclass(frozen=True)
class Pod:
    """A pod is one Kubernetes pod, as the controller of its `owner` would make it from a template."""

    owner: Object
    template: Value  # This has the metadata.
    spec: Value
    name: str
    set_labels: Mapping[str, str] = field(default_factory=dict)  # Its controller sets these.
    env: Mapping[str, str] = field(default_factory=dict)  # And it sets these variables.
    set_hostname: str = ""
    leader: "Pod | None" = None
    leader_variable: str = ""  # This variable has the address of its group's leader.

    @property
    def key(self) -> str:
        """Return a name that no pod of another namespace has."""
        namespace = self.owner.namespace
        return self.name if namespace == DEFAULT_NAMESPACE else f"{self.name}.{namespace}"

    @property
    def labels(self) -> dict[str, str]:
        return self.template["metadata"]["labels"].texts() | dict(self.set_labels)

    @property
    def has_host_network(self) -> bool:
        return self.spec["hostNetwork"].is_true

    @property
    def hostname(self) -> str:
        return (self.has_host_network and self.node) or self.set_hostname or self.spec["hostname"].text or self.name

    @property
    def node(self) -> str:
        """Return the one node that the manifest allows, if it allows only one."""
        if stated := self.spec["nodeName"].text or self.spec["nodeSelector"][_HOSTNAME].text:
            return stated
        required = self.spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        terms = required["nodeSelectorTerms"].each()
        if len(terms) != 1:
            return ""
        for rule in terms[0]["matchExpressions"].each():
            if (rule["key"].text, rule["operator"].text, len(rule["values"].each())) == (_HOSTNAME, "In", 1):
                return rule["values"].each()[0].text
        return ""

    def running_containers(self) -> list[Value]:
        """Return the containers that keep running. Those are the usual ones and the sidecars."""
        sidecars = [each for each in self.spec["initContainers"].each() if each["restartPolicy"].text == "Always"]
        return [*sidecars, *self.spec["containers"].each()]


def has_pods(value: Value) -> bool:
    return any(map(_is_spec, value.walk()))


def _is_spec(value: Value) -> bool:
    return value.is_mapping and isinstance(value["containers"].data, list)


def specs_in(value: Value) -> Iterator[tuple[Value, Value]]:
    """Yield each pod's spec at any depth, after the value that holds it."""
    inside = [each for _, each in value.items()] if value.is_mapping else value.each()
    for each in inside:
        if _is_spec(each):
            yield value, each
        elif each.key not in _NOT_TEMPLATES and isinstance(each.data, dict | list):
            yield from specs_in(each)


def pods_of(owner: Object) -> Iterator[Pod]:
    spec = owner.value["spec"]
    if not has_pods(spec):
        return
    if owner.is_custom:
        yield from _custom(owner, owner.value, owner.name, 0)
    elif owner.kind == "Pod":
        yield Pod(owner, owner.value, spec, owner.name)
    elif owner.kind == "StatefulSet":
        first = spec["ordinals"]["start"].count(0)
        for index in range(first, first + spec["replicas"].count()):
            name = f"{owner.name}-{index}"
            labels = {_POD_INDEX: str(index), "statefulset.kubernetes.io/pod-name": name}
            yield _pod(owner, spec["template"], name, labels, set_hostname=name)
    elif owner.kind in ("Job", "CronJob"):
        yield from _of_job(owner, spec if owner.kind == "Job" else spec["jobTemplate"]["spec"], owner.name)
    else:
        for number in range(spec["replicas"].count()):
            yield _pod(owner, spec["template"], _generated(owner.name, number))


def _pod(owner: Object, template: Value, name: str, labels: Mapping[str, str] = {}, set_hostname: str = "") -> Pod:
    return Pod(owner, template, template["spec"], name, labels, set_hostname=set_hostname)


def _generated(name: str, number: int) -> str:
    """Return a pod name that looks like one that Kubernetes generates. Each number gives another."""
    base = len(_LETTERS)
    letters = [_LETTERS[number // base**place % base] for place in range(5)]
    return f"{name}-{''.join(letters)}"


def _of_job(owner: Object, spec: Value, name: str) -> Iterator[Pod]:
    """Yield the pods that a Job runs at the same time."""
    at_once = spec["parallelism"].count()
    for index in range(min(at_once, spec["completions"].count(at_once))):
        labels = {"job-name": name, "batch.kubernetes.io/job-name": name}
        if spec["completionMode"].text != "Indexed":
            yield _pod(owner, spec["template"], _generated(name, index), labels)
            continue
        labels["batch.kubernetes.io/job-completion-index"] = str(index)
        pod = _pod(owner, spec["template"], _generated(f"{name}-{index}", 0), labels, f"{name}-{index}")
        yield replace(pod, env={"JOB_COMPLETION_INDEX": str(index)})


def _custom(owner: Object, value: Value, name: str, index: int) -> Iterator[Pod]:
    """Find the pods of a custom resource at any depth. Each `replicas` on the way multiplies them."""
    if not has_pods(value):
        return
    if not value.is_mapping:
        for position, each in enumerate(value.each()):
            own = (each.is_mapping and (each["name"].text or each["groupName"].text)) or position
            yield from _custom(owner, each, f"{name}-{own}", index)
    elif value["completionMode"]:
        yield from _of_job(owner, value, name)
    elif copies := value["replicas"] or value["parallelism"]:
        for number in range(copies.count()):
            yield from _one_copy(owner, value, f"{name}-{number}", number)
    elif value["leaderWorkerTemplate"] or (value.key == "tasks" and value["template"]):
        yield from _one_copy(owner, value, f"{name}-0", 0)
    else:
        yield from _one_copy(owner, value, name, index)


def _one_copy(owner: Object, value: Value, name: str, index: int) -> Iterator[Pod]:
    """Yield the pods of one replica of a custom resource, or of a part of it."""
    if value["workerTemplate"] or any(value[key] for key in _LEADERS):
        yield from _group(owner, value, name, index)
    elif _is_spec(value) or (_is_spec(value["spec"]) and not value["spec"]["replicas"]):
        pod = Pod(owner, value, value if _is_spec(value) else value["spec"], name)
        is_volcano = owner.value["apiVersion"].text.startswith("batch.volcano.sh")
        if is_volcano and "env" in dict(owner.value["spec"]["plugins"].items()):
            pod = replace(pod, env={"VC_TASK_INDEX": str(index), "VK_TASK_INDEX": str(index)})
        yield pod
    else:
        for key, each in value.items():
            if key not in _NOT_TEMPLATES:  # An AscendJob has a key for each role.
                is_role = not re.search("(?i)spec|template|tasks|roles|jobs", key)
                yield from _custom(owner, each, f"{name}-{key.lower()}" if is_role else name, index)


def _group(owner: Object, value: Value, name: str, index: int) -> Iterator[Pod]:
    """Yield the leader and the workers of a LeaderWorkerSet's group, or of a role of Kthena's."""
    size = value["size"].count(1 + value["workerReplicas"].count(0))
    if value["entryTemplate"]:
        prefix, variable = "", "ENTRY_ADDRESS"
    else:
        prefix, variable = "LWS_", "LWS_LEADER_ADDRESS"
    first = value[_LEADERS[0]] or value[_LEADERS[1]] or value["workerTemplate"]
    leader = None
    for rank in range(size):
        template = value["workerTemplate"] if rank else first
        labels = {f"{_LWS}/name": owner.name, f"{_LWS}/group-index": str(index), f"{_LWS}/worker-index": str(rank)}
        labels[_POD_INDEX] = str(rank or index)
        env = {f"{prefix}GROUP_SIZE": str(size), f"{prefix}WORKER_INDEX": str(rank)}
        pod = _pod(owner, template, f"{name}-{rank}" if rank else name, labels if prefix else {})
        leader = leader or pod
        yield replace(pod, env=env, leader=leader, leader_variable=variable)
