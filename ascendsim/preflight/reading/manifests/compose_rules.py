"""Compose also refuses some services that fit its schema. These are its rules (compose-go, loader/validate.go)."""

import re
from collections.abc import Collection, Iterator

from ascendsim.errors import suggest
from ascendsim.preflight.reading.manifests.compose_project import as_mapping
from ascendsim.preflight.reading.manifests.values import Value
from ascendsim.preflight.reading.shell.unknowns import MARKS

_SIZE = re.compile(r"-1|\d+(\.\d+)? ?([kmgtp]i?)?b?", re.I)
_BOOLEAN = re.compile("true|false|y|yes|on|n|no|off", re.I)
_MODES = ("host", "none", "bridge", "default")


def dependencies(service: Value) -> Iterator[tuple[str, Value]]:
    """Yield the services that start before this one, each with the value that names it."""
    for name, each in as_mapping(service["depends_on"]).items():
        if not each["required"] or each["required"].is_true:
            yield name, each
    for each in (*service["links"].each(), *service["volumes_from"].each()):
        if not each.text.startswith("container:"):
            yield each.text.partition(":")[0], each
    for each in (service["network_mode"], service["ipc"], service["pid"]):
        if each.text.startswith("service:"):
            yield each.text.removeprefix("service:"), each


def volume_of(entry: Value) -> tuple[str, str]:
    """Return the source and the target of a volume. An anonymous one has no source."""
    if entry.is_mapping:
        source = entry["source"].text
        is_bare = entry["type"].text == "bind" and not source.startswith((".", "/", "~")) and not MARKS.match(source)
        if is_bare:
            source = f"./{source}"
        return source, entry["target"].text
    source, colon, rest = re.sub(r"^[A-Za-z]:(?=[\\/].*:/)", "/", entry.text).partition(":")  # Windows has drives.
    if not colon:
        return "", source
    return source, rest.partition(":")[0]


def check_service(name: str, project: Value, enabled: Collection[str]) -> None:
    """Raise an error if Compose would refuse the service. `enabled` names the services that can start."""
    service = project["services"][name]
    if not (service["image"].text or service["build"] or service["provider"]):
        remedy = "Add one. If this file overrides another, name both."
        raise service.error(f"the service {name} has neither an image nor a build", remedy)
    for other, value in dependencies(service):
        if other not in enabled:
            raise value.error(f"{name} needs the service {other}, which does not start", "Define it, or its profile.")
    _check_network(service)
    _check_references(service, project)
    _check_texts(service)


def check_order(project: Value, enabled: Collection[str]) -> None:
    """Refuse services that wait for each other."""
    waiting = {name: dict(dependencies(project["services"][name])) for name in enabled}
    while ready := [name for name, needs in waiting.items() if not needs.keys() & waiting.keys()]:
        waiting = {name: needs for name, needs in waiting.items() if name not in ready}
    for name, needs in waiting.items():
        first = next(value for other, value in needs.items() if other in waiting)
        raise first.error(f"{name} waits for services that wait for each other", "Break the circle.")


def _check_network(service: Value) -> None:
    mode = service["network_mode"]
    if mode.text and service["networks"].data:
        raise mode.error("Compose takes either network_mode or networks", "Remove one of them.")
    if mode.text.startswith(("service:", "container:")) and service["ports"].data:
        problem = "Docker publishes no port of a container that uses another's network"
        raise service["ports"].error(problem, "Move the ports to that other container.")
    letters = re.sub(r"\W", "", mode.text).casefold()
    if mode.text not in _MODES and letters in _MODES:
        raise mode.error(f"there is no network '{mode.text}'", f"Did you mean '{letters}'?")


def _check_references(service: Value, project: Value) -> None:
    """Refuse a network, volume, config or secret that the project does not define."""
    used = [("networks", name, each) for name, each in as_mapping(service["networks"]).items() if name != "default"]
    for each in service["volumes"].each():
        source = volume_of(each)[0]
        is_volume = not each.is_mapping or each["type"].text == "volume"
        if is_volume and source and not source.startswith((".", "/", "~", "\\")):
            used.append(("volumes", source, each))
    for section in ("configs", "secrets"):
        for each in service[section].each():
            named = each["source"] if each.is_mapping else each
            used.append((section, named.text, each))
    for section, name, value in used:
        known = dict(project[section].items())
        if name not in known and not MARKS.search(name):
            remedy = suggest(name, known) if known else f"Add it under a top-level `{section}`."
            raise value.error(f"'{name}' is not among the project's {section}", remedy)


def _check_texts(service: Value) -> None:
    """Check the texts that Compose turns into sizes and booleans, which the schema leaves open."""
    forms = [(key, _SIZE, "a size such as 16g") for key in ("shm_size", "mem_limit", "mem_reservation")]
    forms += [(key, _BOOLEAN, "true or false") for key in ("privileged", "init", "tty", "stdin_open", "read_only")]
    for key, form, wanted in forms:
        value = service[key]
        if value and not form.fullmatch(value.text) and not MARKS.search(value.text):
            raise value.error(f"Compose cannot read this {key}", f"Write {wanted}.")
    test = service["healthcheck"]["test"]
    if isinstance(test.data, list) and test.data and test.data[0].text not in ("CMD", "CMD-SHELL", "NONE"):
        raise test.error("this healthcheck's list does not say how it runs", "Start it with CMD or CMD-SHELL.")
