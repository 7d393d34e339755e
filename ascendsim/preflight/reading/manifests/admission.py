"""This module refuses what the API server would: by its schema, and by its rules on the fields that a server needs.

The rules are those of pkg/apis/{core,apps,batch}/validation in Kubernetes.
"""

import itertools
import re
from collections.abc import Iterable

from ascendsim.errors import suggest
from ascendsim.preflight.reading.manifests import schemas
from ascendsim.preflight.reading.manifests.objects import Object
from ascendsim.preflight.reading.manifests.pods import Pod, pods_of, specs_in
from ascendsim.preflight.reading.manifests.values import Value
from ascendsim.preflight.reading.shell.unknowns import MARKS

MOST_PODS = 1000
_CORE = "io.k8s.api.core.v1"
_KEPT_RUNNING = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")
_READ = (*_KEPT_RUNNING, "Pod", "Job", "Service", "ConfigMap", "Secret")
_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_SUBDOMAIN = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_PORT_NAME = re.compile(r"(?=.*[a-z])(?!.*--)[a-z0-9]([-a-z0-9]{0,13}[a-z0-9])?")
_QUANTITY = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?\s*")
_CHOICES = {"imagePullPolicy": ("Always", "IfNotPresent", "Never"), "protocol": ("TCP", "UDP", "SCTP")}
_LAST_PORT = 65535


def admit(added: Object) -> list[Pod]:
    """Return the pods of an object that the API server takes."""
    value = added.value
    if value["apiVersion"].text.startswith("kustomize.config."):
        raise value.error(
            "this is an input of Kustomize", "Render it first: kubectl kustomize FOLDER | ascendsim check -"
        )
    _check_kind(added)
    if not (value["metadata"]["name"].text or value["metadata"]["generateName"].text):
        raise value["metadata"].error(f"this {added.kind} has no metadata.name", "Give it one.")
    if added.kind == "CustomResourceDefinition":
        return []
    specs = list(specs_in(value))
    if specs or added.kind in _READ:
        _check_name(value["metadata"]["name"], _LABEL if added.kind == "Service" else _SUBDOMAIN)
    pods = list(itertools.islice(pods_of(added), MOST_PODS + 1))
    for template, spec in specs:
        if not added.is_custom:
            _check_pod(added, spec)
        elif template is not value and spec.key == "spec":
            schemas.check_kubernetes(spec, f"{_CORE}.PodSpec")
            if any(pod.spec is spec for pod in pods):  # The other rules hold only once a pod is made.
                _check_pod(added, spec)
        else:  # Its controller completes these containers.
            for each in spec["containers"].each():
                schemas.check_kubernetes(each, f"{_CORE}.Container", ignored=("required",))
    if not added.is_custom:
        _check_workload(added)
    return pods


def _check_kind(added: Object) -> None:
    version, kinds = added.value["apiVersion"], schemas.kubernetes_kinds()
    for key in ("apiVersion", "kind"):
        if not added.value[key].text:
            raise added.value.error(f"Kubernetes needs `{key}` in each object", "Add it.")
    if definition := kinds.get((version.text, added.kind)):
        if added.kind != "CustomResourceDefinition":
            schemas.check_kubernetes(added.value, definition)
    elif not added.is_custom:  # The group of a custom resource has a dot.
        versions = [each for each, kind in kinds if kind == added.kind]
        if not versions:
            remedy = suggest(added.kind, {kind for _, kind in kinds if kind in _READ})
            raise added.value["kind"].error(f"{version.text} has no kind {added.kind}", remedy)
        if added.kind in _READ:  # An old cluster may still have the old versions of other kinds.
            raise version.error(f"{version.text} has no kind {added.kind}", f"Write {versions[0]}.")


def _check_workload(added: Object) -> None:
    spec = added.value["spec"]
    if added.kind == "Service":
        _check_service(spec)
    if added.kind in _KEPT_RUNNING:
        labels = spec["template"]["metadata"]["labels"].texts()
        for key, each in spec["selector"]["matchLabels"].items():
            if labels.get(key) != each.text:
                raise each.error("the selector does not match the labels of the template", f"Give both the same {key}.")
    if added.kind in (*_KEPT_RUNNING, "Job"):
        policy = spec["template"]["spec"]["restartPolicy"]
        allowed = ("Never", "OnFailure") if added.kind == "Job" else ("Always",)
        if (policy.text or "Always") not in allowed:
            raise policy.error(f"a {added.kind} does not take this restartPolicy", f"Write {' or '.join(allowed)}.")
    is_indexed = added.kind == "Job" and spec["completionMode"].text == "Indexed"
    if is_indexed and spec["parallelism"] and not spec["completions"]:
        raise spec["completionMode"].error("an Indexed Job needs `completions`", "Give it the number of pods.")


def _check_service(spec: Value) -> None:
    ports = spec["ports"].each()
    if not ports and spec["clusterIP"].text != "None" and spec["type"].text != "ExternalName":
        raise spec.error("this Service has no ports", "Add one.")
    for each in ports:
        _check_port(each["port"])
        _check_choice(each["protocol"])
        if ports[1:] and not each["name"].text:
            raise each.error("a Service with several ports needs a name for each", "Give this port one.")
        _check_target(each["targetPort"])


def _check_pod(owner: Object, spec: Value) -> None:
    everyone = [*spec["initContainers"].each(), *spec["containers"].each()]
    if not spec["containers"].each():
        raise spec["containers"].error("this pod has no container", "Add one.")
    claims = [each for each in owner.value.walk() if each.key == "volumeClaimTemplates"]
    volumes = {each["name"].text for each in spec["volumes"].each()}
    volumes |= {each["metadata"]["name"].text for each in claims if each.is_mapping}
    for names in ([each["name"] for each in everyone], [each["name"] for each in spec["volumes"].each()]):
        _check_unique(names)
        for name in names:
            _check_name(name, _LABEL)
    for each in everyone:
        if not each["image"].text and not owner.is_custom:
            raise each.error(f"the container {each['name'].text} has no image", "Give it one.")
        _check_container(each, spec)
        for mount in each["volumeMounts"].each():
            if (name := mount["name"]).text not in volumes:
                remedy = suggest(name.text, volumes) if volumes else "Add it to the pod's `volumes`."
                raise name.error(f"the pod has no volume '{name.text}'", remedy)


def _check_container(container: Value, spec: Value) -> None:
    _check_choice(container["imagePullPolicy"])
    _check_resources(container["resources"])
    _check_unique(each["mountPath"] for each in container["volumeMounts"].each())
    for each in container["env"].each():
        if each["value"].text and each["valueFrom"]:
            raise each.error(f"{each['name'].text} has both a value and a valueFrom", "Keep one of them.")
    for each in container["ports"].each():
        _check_port(each["containerPort"])
        _check_choice(each["protocol"])
        _check_target(each["name"])
        if spec["hostNetwork"].is_true and each["hostPort"].text not in ("", "0", each["containerPort"].text):
            raise each["hostPort"].error("with hostNetwork, hostPort has to be the containerPort", "Make them equal.")
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        for kind in ("httpGet", "tcpSocket"):
            _check_target(container[probe][kind]["port"])


def _check_resources(resources: Value) -> None:
    limits = resources["limits"]
    for name, each in (*limits.items(), *resources["requests"].items()):
        if not each or MARKS.search(each.text + limits[name].text):
            continue
        if not _QUANTITY.fullmatch(each.text):
            raise each.error(f"Kubernetes cannot read this amount of {name}", "Write it as 8, 500m or 64Gi.")
        if "/" not in name or "kubernetes.io/" in name:
            continue
        if not limits[name]:
            raise each.error(f"{name} has a request and no limit", "Put the same number under `limits`.")
        if re.fullmatch(r"\d*\.\d*[1-9]\d*", each.text):
            raise each.error(f"{name} has to be a whole number", "Give it one.")
        if (each.text + limits[name].text).isdecimal() and each.count() != limits[name].count():
            raise each.error(f"the request for {name} differs from its limit", "Make them equal.")


def _check_name(name: Value, form: re.Pattern[str]) -> None:
    if name.text and not form.fullmatch(name.text) and not MARKS.search(name.text):
        signs = "-" if form is _LABEL else "- and ."
        raise name.error("Kubernetes does not take this name", f"Use lower-case letters, digits and {signs} inside.")


def _check_unique(values: Iterable[Value]) -> None:
    lines: dict[str, int] = {}
    for each in values:
        if each.text in lines:
            raise each.error(f"this {each.key} is already used on line {lines[each.text]}", "Change one of them.")
        lines[each.text] = each.line


def _check_port(port: Value) -> None:
    if port.tag == "int" and not 0 < port.typed() <= _LAST_PORT:
        raise port.error(f"this {port.key} is no port", f"Use 1 to {_LAST_PORT}.")


def _check_target(port: Value) -> None:
    """Check a port that may be a number or a name. A text is always a name."""
    if port.text and port.tag == "str" and not _PORT_NAME.fullmatch(port.text) and not MARKS.search(port.text):
        remedy = "Write a number without quotes. A name has at most 15 lower-case letters, digits and dashes."
        raise port.error(f"Kubernetes does not take this {port.key} for a port's name", remedy)


def _check_choice(value: Value) -> None:
    if value.text not in ("", *_CHOICES[value.key]) and not MARKS.search(value.text):
        raise value.error(f"Kubernetes does not take this {value.key}", suggest(value.text, _CHOICES[value.key]))
