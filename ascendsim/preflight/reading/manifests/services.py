"""This module works out what a pod gets from Services and probes: variables, names, and routes to its ports."""

import re
from collections.abc import Iterator, Sequence

from ascendsim.preflight.reading.manifests.objects import Object, Objects
from ascendsim.preflight.reading.manifests.pods import Pod
from ascendsim.preflight.reading.manifests.values import Value
from ascendsim.preflight.reading.shell.places import Route

_PROBES = ("startupProbe", "readinessProbe", "livenessProbe")


def _of_namespace(pod: Pod, objects: Objects) -> list[Object]:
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
            port, protocol = each["port"].text, (each["protocol"].text or "TCP").lower()
            url, link = f"{protocol}://{address}:{port}", f"PORT_{port}_{protocol}"
            env = {"SERVICE_PORT": port, "PORT": url} | env  # These two are of the first port.
            env |= {link: url, f"{link}_PROTO": protocol, f"{link}_PORT": port, f"{link}_ADDR": address}
            env |= {f"SERVICE_PORT_{each['name'].text}": port} if each["name"].text else {}
        for name, value in env.items():
            yield f"{service.name}_{name}".upper().replace("-", "_"), value, service


def _selects(service: Object, pod: Pod) -> bool:
    selector, labels = service.value["spec"]["selector"].texts(), pod.labels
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
    known = [each for each in objects.of_kind("Service") if each.value["spec"]["selector"].data]
    return tuple(name for each in known if each.namespace == pod.owner.namespace for name in _names(each, objects))


def _names(service: Object, objects: Objects) -> tuple[str, ...]:
    full = f"{service.name}.{service.namespace}"
    names = (service.name, full, f"{full}.svc", f"{full}.svc.cluster.local", _cluster_address(service, objects))
    return tuple(filter(None, names))


def routes_to(pod: Pod, container: Value, text: str, others: Sequence[Pod], objects: Objects) -> tuple[Route, ...]:
    """Return the routes that may be meant for a container. `text` has its command, its variables and its scripts.

    A Service that misses every pod by a label's value is there too, with no target.
    """
    routes = []
    for service in _of_namespace(pod, objects):
        if not _cluster_address(service, objects):
            continue
        owner, names = f"the Service {service.name}", _names(service, objects)
        selector = service.value["spec"]["selector"]
        has_its_keys = selector.data and selector.data.keys() <= pod.labels.keys()
        if _selects(service, pod):
            for each in filter(_is_tcp, service.value["spec"]["ports"].each()):
                target = each["targetPort"] if each["targetPort"].text.strip("0") else each["port"]
                routes.append(Route(owner, target.where, _number(target, pod), names, each["port"].text))
        elif has_its_keys and not any(_selects(service, each) for each in others):
            routes.append(Route(owner, selector.where, ""))
    for probe in _PROBES:
        for action in (container[probe]["httpGet"], container[probe]["tcpSocket"]):
            if action and not action["host"].text:
                routes.append(Route(f"the {probe}", action["port"].where, _number(action["port"], pod)))
    in_use = {*re.findall(r"\d+", text)}
    in_use |= {port for each in pod.running_containers() if each is not container for port in tcp_ports(each)}
    return tuple(each._replace(is_in_use=each.target in in_use) for each in routes)


def _is_tcp(port: Value) -> bool:
    return port["protocol"].text in ("", "TCP")


def tcp_ports(container: Value) -> list[str]:
    return [each["containerPort"].text for each in container["ports"].each() if _is_tcp(each)]


def _number(port: Value, pod: Pod) -> str:
    """Return the number of a port. A name that no container declares stays as it is."""
    declared = (each for container in pod.running_containers() for each in container["ports"].each())
    return next((each["containerPort"].text for each in declared if each["name"].text == port.text), port.text)
