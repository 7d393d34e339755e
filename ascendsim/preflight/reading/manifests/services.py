"""This module works out what a pod gets from Services and probes: variables, names, and routes to its ports."""

import re
from collections.abc import Iterator, Sequence

from ascendsim.preflight.reading.manifests.objects import Object, Objects
from ascendsim.preflight.reading.manifests.pods import Pod
from ascendsim.preflight.reading.manifests.values import Value
from ascendsim.preflight.reading.shell.places import Route

_PROBES = ("startupProbe", "readinessProbe", "livenessProbe")


def _of_namespace(pod: Pod, objects: Objects) -> list[Object]:
    """Return the Services in the pod's namespace."""
    return [each for each in objects.of_kind("Service") if each.namespace == pod.owner.namespace and not each.is_custom]


def _cluster_address(service: Object, objects: Objects) -> str:
    """Return a Service's own address. A headless one has none."""
    spec = service.value["spec"]
    if spec["clusterIP"].text == "None" or spec["type"].text == "ExternalName":
        return ""
    return spec["clusterIP"].text or objects.address("service", f"{service.name}.{service.namespace}")


def links(pod: Pod, objects: Objects) -> Iterator[tuple[str, str, Object]]:
    """Yield each variable that a Service sets, with its value and the Service (the kubelet's envvars.go)."""
    if pod.spec["enableServiceLinks"] and not pod.spec["enableServiceLinks"].is_true:
        return
    for service in _of_namespace(pod, objects):
        if not (address := _cluster_address(service, objects)):
            continue
        env = {"SERVICE_HOST": address}
        for each in service.value["spec"]["ports"].each():
            port = each["port"].text
            protocol = (each["protocol"].text or "TCP").lower()
            url = f"{protocol}://{address}:{port}"
            link = f"PORT_{port}_{protocol}"
            env = {"SERVICE_PORT": port, "PORT": url} | env  # These two are of the first port.
            env |= {link: url, f"{link}_PROTO": protocol, f"{link}_PORT": port, f"{link}_ADDR": address}
            if port_name := each["name"].text:
                env[f"SERVICE_PORT_{port_name}"] = port
        for name, value in env.items():
            yield f"{service.name}_{name}".upper().replace("-", "_"), value, service


def _selects(service: Object, pod: Pod) -> bool:
    """Return whether the Service's selector matches the pod's labels."""
    selector = service.value["spec"]["selector"].texts()
    labels = pod.labels
    if pod.owner.is_custom:  # Its controller may set further labels, with a prefix.
        selector = {key: text for key, text in selector.items() if key in labels or "/" not in key} or selector
    return bool(selector) and selector.items() <= labels.items()


def names_of(pod: Pod, objects: Objects) -> tuple[str, ...]:
    """Return the names that lead straight to the pod. Each also stands for the longer ones that start with it."""
    services = _of_namespace(pod, objects)
    headless = [each.name for each in services if _selects(each, pod) and not _cluster_address(each, objects)]
    own = {pod.name, pod.hostname} - {each.name for each in services}
    return (*sorted(own), *headless)


def callable_names(pod: Pod, objects: Objects) -> tuple[str, ...]:
    """Return the names of the Services whose pods we know, as this pod may write them."""
    names: list[str] = []
    for service in objects.of_kind("Service"):
        if service.value["spec"]["selector"].data and service.namespace == pod.owner.namespace:
            names += _names(service, objects)
    return tuple(names)


def _names(service: Object, objects: Objects) -> tuple[str, ...]:
    """Return the DNS names and the address by which a pod can call the Service."""
    full = f"{service.name}.{service.namespace}"
    names = (service.name, full, f"{full}.svc", f"{full}.svc.cluster.local", _cluster_address(service, objects))
    return tuple(filter(None, names))


def routes_to(pod: Pod, container: Value, text: str, others: Sequence[Pod], objects: Objects) -> tuple[Route, ...]:
    """Return the routes that may be meant for a container. `text` has its command, its variables and its scripts.

    A Service that misses every pod by a label's value is there too, with no target.
    """
    routes = [*_service_routes(pod, others, objects), *_probe_routes(pod, container)]
    in_use = set(re.findall(r"\d+", text))
    for each in pod.running_containers():
        if each is not container:
            in_use.update(tcp_ports(each))
    return tuple(route._replace(is_in_use=route.target in in_use) for route in routes)


def _service_routes(pod: Pod, others: Sequence[Pod], objects: Objects) -> Iterator[Route]:
    for service in _of_namespace(pod, objects):
        if not _cluster_address(service, objects):
            continue
        owner = f"the Service {service.name}"
        names = _names(service, objects)
        selector = service.value["spec"]["selector"]
        has_its_keys = selector.data and selector.data.keys() <= pod.labels.keys()
        if _selects(service, pod):
            for each in filter(_is_tcp, service.value["spec"]["ports"].each()):
                target = each["targetPort"] if each["targetPort"].text.strip("0") else each["port"]
                yield Route(owner, target.where, _number(target, pod), names, each["port"].text)
        elif has_its_keys and not any(_selects(service, each) for each in others):
            yield Route(owner, selector.where, "")


def _probe_routes(pod: Pod, container: Value) -> Iterator[Route]:
    for probe in _PROBES:
        for action in (container[probe]["httpGet"], container[probe]["tcpSocket"]):
            if action and not action["host"].text:
                yield Route(f"the {probe}", action["port"].where, _number(action["port"], pod))


def _is_tcp(port: Value) -> bool:
    return port["protocol"].text in ("", "TCP")


def tcp_ports(container: Value) -> list[str]:
    return [each["containerPort"].text for each in container["ports"].each() if _is_tcp(each)]


def _number(port: Value, pod: Pod) -> str:
    """Return the number of a port. A name that no container declares stays as it is."""
    for container in pod.running_containers():
        for declared in container["ports"].each():
            if declared["name"].text == port.text:
                return declared["containerPort"].text
    return port.text
