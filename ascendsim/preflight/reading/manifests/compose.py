"""This module works out the containers that `docker compose up` starts. They all run on one machine."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ascendsim.errors import ScenarioError, suggest
from ascendsim.preflight.reading import containers, entry_points, env_files
from ascendsim.preflight.reading.manifests import compose_rules
from ascendsim.preflight.reading.manifests.compose_project import ProjectLoader, as_mapping, project_name
from ascendsim.preflight.reading.manifests.values import Value
from ascendsim.preflight.reading.ports import published_ports
from ascendsim.preflight.reading.shell.files import Script
from ascendsim.preflight.reading.shell.places import HERE, Container, Published
from ascendsim.preflight.reading.shell.state import Command, Reading
from ascendsim.preflight.reading.shell.unknowns import MARKS, VANISHES, plain

# Compose splits a command with go-shellwords. That keeps $(...) and `...` whole, and stops at an operator.
_PIECE = re.compile(
    r"""\\(.)|'([^']*)'|"((?:\\.|[^"\\])*)"|(\$\([^)]*\)|`[^`]*`|[^\s\\'"`;&|<>()]|[^\S \t\r\n])""", re.S
)
_BETWEEN = re.compile(r"[ \t\r\n]*")
_OPERATOR = re.compile(r"\d*>|[;&|<]")


@dataclass(frozen=True)
class Up:
    """These are the settings of one `docker compose up`."""

    folder: Path
    caller: Command | None = None
    env_files: Sequence[str] = ()
    name: str = ""
    profiles: Sequence[str] = ()
    services: Sequence[str] = ()
    scales: Mapping[str, int] = field(default_factory=dict)
    with_dependencies: bool = True


class Compose:
    """This class loads one Docker Compose project, and works out the command of each of its containers."""

    def __init__(self, documents: Sequence[Value], up: Up, reading: Reading) -> None:
        self._up = up
        self._reading = reading
        self._place = up.caller.place if up.caller else HERE
        self._where = up.caller.where if up.caller else documents[0].where
        self._loader = ProjectLoader(reading, up.caller)
        outer = {**(up.caller.env if up.caller else {}), **reading.given}
        self._variables = self._loader.variables(outer, up.env_files, up.folder, self._where)
        self._variables.setdefault("PWD", str(up.caller.folder if up.caller else up.folder))
        stated = [each["name"] for each in documents if each["name"]]
        default_name = up.folder.name
        if stated:
            last = stated[-1]
            default_name = env_files.interpolated(last.text, self._variables, last.where, reading.unknowns)
        self._name = project_name(up.name or self._variables.get("COMPOSE_PROJECT_NAME") or default_name)
        self._variables["COMPOSE_PROJECT_NAME"] = self._name
        self._project = self._loader.load(documents, self._variables, up.folder)
        self._services = dict(self._project["services"].items())

    def commands(self) -> Iterator[Command]:
        for name in self._started():
            if self._services[name]["provider"]:
                continue
            for number in range(1, self._replicas(name) + 1):
                yield self._command(name, number)

    def _started(self) -> list[str]:
        """Return the services that start. One that the command names switches its own profiles on."""
        active = set(self._up.profiles)
        if not active:
            active = {each.strip() for each in self._variables.get("COMPOSE_PROFILES", "").split(",")}
        profiles = {name: [each.text for each in own["profiles"].each()] for name, own in self._services.items()}
        for name in self._up.services:
            if name not in self._services:
                raise ScenarioError(f"there is no service {name}", suggest(name, self._services), self._where)
            active.update(profiles[name])
        enabled = [name for name, own in profiles.items() if not own or active & {*own, "*"}]
        for name in enabled:
            compose_rules.check_service(name, self._project, enabled)
        compose_rules.check_order(self._project, enabled)
        wanted = list(self._up.services or enabled)
        if self._up.with_dependencies:
            for name in wanted:  # The list grows, so this loop also visits the dependencies.
                needed = dict(compose_rules.dependencies(self._services[name]))
                wanted += [other for other in needed if other not in wanted]
        for name in self._services:
            if name not in enabled and not self._up.services:
                text = f"The service {name} was left out. --var COMPOSE_PROFILES={profiles[name][0]} starts it."
                self._reading.notes[text] = None
        return [name for name in enabled if name in wanted]

    def _replicas(self, name: str) -> int:
        service = self._services[name]
        stated = [each for each in (service["scale"], service["deploy"]["replicas"]) if each]
        for each in stated:
            if unknown := self._reading.unknowns.first(each.text):
                raise unknown.error(f"the replicas of {name}")
        if len({each.count() for each in stated}) > 1:
            raise stated[0].error("scale and deploy.replicas differ", "Keep one of them.")
        count = self._up.scales.get(name, stated[0].count() if stated else 1)
        if count > 1 and service["container_name"].text:
            problem = f"the {count} replicas of {name} cannot have one container_name"
            raise service["container_name"].error(problem, "Remove it.")
        return count

    def _command(self, name: str, number: int) -> Command:
        service = self._services[name]
        env = self._from_files(service) | self._stated_variables(service)
        container = self._container(name, number, env)
        entry_point, _ = _words(service["entrypoint"])
        arguments, dropped = _words(service["command"])
        folder = self._up.folder / plain(service["working_dir"].text)
        command = service.command([*entry_point, *arguments], env, folder, replace(self._place, container=container))
        if entry_points.STARTS_VLLM.search(dropped):
            reason = "Compose runs no shell, and drops the command from its first ; & | < or > on"
            entry_points.report(command, reason, "Put the command in quotes after bash -c.", self._reading)
            return entry_points.through_shell(command, service["command"].text)
        command = self._without_backslashes(command)
        if dropped:
            text = f"{service['command'].where}: Compose runs no shell, so it drops this command from {dropped[0]} on."
            self._reading.notes[text] = None
        return entry_points.with_program(
            command, self._reading, has_entry_point=bool(service["entrypoint"]), is_built=bool(service["build"])
        )

    def _without_backslashes(self, command: Command) -> Command:
        """Report the words that a backslash at a line's end leaves in a server's command, and mend them."""
        broken = [word for word in command.words if re.fullmatch(r"\s+(--\S+)?", word)]
        if not broken or not any(word.strip().startswith("--") for word in command.words):
            return command
        is_server = "serve" in command.words or "vllm" in " ".join(command.words[:3])
        if is_server and (len(broken) > 1 or broken[0].strip() or "--served-model-name" not in command.words):
            reason = "Compose keeps the space or the line break after a backslash, as part of an argument"
            entry_points.report(command, reason, "Remove the backslashes at the ends of the lines.", self._reading)
        pairs = zip(command.words, command.offsets, strict=True)
        kept = [(word, offset) for word, offset in pairs if not word.isspace()]
        words = [word.strip() if word in broken else word for word, _ in kept]
        return replace(command, words=words, offsets=[offset for _, offset in kept])

    def _container_name(self, name: str, number: int) -> str:
        stated = self._reading.unknowns.spelt(self._services[name]["container_name"].text)
        return stated or f"{self._name}-{name}-{number}"

    def _container(self, name: str, number: int, env: Mapping[str, str]) -> Container:
        service = self._services[name]
        mounts = self._mounts(name)
        mapped = {inside: outside for outside, inside in map(_device_of, service["devices"].each())}
        paths = [*mapped.values(), *(outside for outside in mounts.values() if outside.startswith("/dev"))]
        reserved = service["deploy"]["resources"]["reservations"]["devices"].each()
        paths += [each.text for device in reserved for each in device["device_ids"].each()]
        is_open = any(device["driver"].text != "cdi" for device in reserved)
        is_open |= bool(MARKS.search(service["privileged"].text))
        devices = containers.mapped_devices(paths, env, privileged=service["privileged"].is_true, is_open=is_open)
        hosts = as_mapping(service["extra_hosts"]).data
        return replace(
            self._network(name, number),
            name=self._container_name(name, number),
            where=service.where,
            image=self._reading.unknowns.spelt(service["image"].text),
            devices=devices.numbers,
            has_unknown_devices=devices.are_unknown,
            mounts=tuple(mounts.items()),
            linked=tuple(each.partition(":")[0] for each in hosts),
            service=name,
        )

    def _network(self, name: str, number: int) -> Container:
        """Return a container that has only the fields on its network."""
        service = self._services[name]
        own = self._container_name(name, number)
        mode = service["network_mode"].text
        kind, _, other = mode.partition(":")
        ports = [port for each in service["ports"].each() for port in _ports_of(each)]
        if kind == "service":
            return self._network(other, 1)
        if kind == "container":
            for each in self._services:
                if each != name and self._container_name(each, 1) == other and not self._services[each]["network_mode"]:
                    return self._network(each, 1)
            running = self._reading.containers.get((self._place.machine, other))
            return (running and running.place.container) or Container("", "", network=other)
        if mode == "host" or MARKS.search(mode):  # Docker drops the ports of such a container, with a warning.
            return Container("", "")
        joined = as_mapping(service["networks"]).data or {"default": service["networks"]["default"]}
        aliases = [alias for each in joined.values() for alias in (each["ipv4_address"], *each["aliases"].each())]
        names = [name, own, *(each.text for each in (service["hostname"], *aliases))]
        networks = {mode} if mode not in ("", "default") else {*map(self._network_name, joined)}
        if "host" in networks:
            return Container("", "")
        return Container(
            "",
            "",
            network=own,
            names=tuple(filter(None, names)),
            published=tuple(dict.fromkeys(ports)),
            joined=networks,
        )

    def _network_name(self, key: str) -> str:
        """Return the name that Docker gives to the project's network `key`."""
        network = self._project["networks"][key]
        if network["external"].is_mapping:
            return network["external"]["name"].text or key
        return network["name"].text or (key if network["external"].is_true else f"{self._name}_{key}")

    def _mounts(self, name: str) -> dict[str, str]:
        """Return the path outside for each path inside. A later mount replaces an earlier one."""
        service = self._services[name]
        mounts: dict[str, str] = {}
        for each in service["volumes_from"].each():
            other = each.text.partition(":")[0]
            if other in self._services:
                mounts |= self._mounts(other)
        for each in service["volumes"].each():
            source, target = compose_rules.volume_of(each)
            if source:
                mounts.update([containers.mount(source, target, each.folder, self._place)])
        for section, folder in (("configs", "/"), ("secrets", "/run/secrets/")):
            for each in service[section].each():
                if each.is_mapping:
                    source = each["source"].text
                    target = each["target"].text or source
                else:
                    source = target = each.text
                if not target.startswith("/"):
                    target = folder + target
                mounts[target] = self._supply(section, source)
        return mounts

    def _supply(self, section: str, name: str) -> str:
        """Make a config or a secret readable, and return its path."""
        definition = self._project[section][name]
        kind = "secret" if section == "secrets" else "configmap"
        path = f"{kind}:{self._name}/{name}"
        file = None
        if definition["file"]:
            file = self._reading.read(plain(definition["file"].text), definition["file"].folder, self._place)
        elif definition["content"]:
            file = definition["content"].as_file()
        elif definition["environment"].text in self._variables:
            file = Script(name, self._variables[definition["environment"].text])
        if file:
            self._reading.supplied[path] = file
        return path

    def _stated_variables(self, service: Value) -> dict[str, str]:
        """Return the variables under a service's `environment`. A bare name takes the project's value."""
        env = {}
        for name, value in as_mapping(service["environment"]).items():
            if value:
                env[name] = _as_go_prints(value)
            elif name in self._variables:
                env[name] = self._variables[name]
        return env

    def _from_files(self, service: Value) -> dict[str, str]:
        """Return the variables of a service's `env_file`."""
        env: dict[str, str] = {}
        for each in service["env_file"].one_or_each():
            settings = each if each.is_mapping else replace(each, data={"path": each})
            name = settings["path"].text
            if settings["required"] and not settings["required"].is_true:
                file = self._reading.read(plain(name), each.folder, self._place)
            else:
                file = env_files.required_file(name, each.folder, each.where, self._up.caller, self._reading)
            known = env | self._stated_variables(service) | self._variables
            if file and settings["format"].text == "raw":
                env |= env_files.read_literally(file, known)
            elif file:
                env |= env_files.read_for_compose(file, known, self._reading.unknowns)
        return env


def _as_go_prints(value: Value) -> str:
    """Return the text of a variable. A number without quotes loses its spelling, so 0.10 becomes 0.1."""
    data = value.typed()
    return data if isinstance(data, str) else json.dumps(data).removesuffix(".0")


def _device_of(entry: Value) -> tuple[str, str]:
    """Return a device's path on the machine, and its path in the container."""
    if entry.is_mapping:
        return entry["source"].text, entry["target"].text or entry["source"].text
    source, _, rest = entry.text.partition(":")
    target = rest.partition(":")[0] if rest.startswith("/") else source
    return source, target


def _ports_of(entry: Value) -> list[Published]:
    if not entry.is_mapping:
        return published_ports(entry.text, entry.where)
    address, outside, inside, protocol = (entry[key].text for key in ("host_ip", "published", "target", "protocol"))
    return published_ports(f"{address}:{outside}:{inside}/{protocol}", entry.where)


def _words(value: Value) -> tuple[list[tuple[str, Value]], str]:
    """Return the words of a command, and the end of its text that Compose drops."""
    if not isinstance(value.data, str):
        return [(each.text, each) for each in value.each()], ""
    text = value.text
    position = 0
    words = []
    while (between := _BETWEEN.match(text, position)) and (position := between.end()) < len(text):
        if _OPERATOR.match(text, position):
            break
        word, start = "", position
        while piece := _PIECE.match(text, position):
            escaped, single, double, letter = piece.groups("")
            word += escaped + single + re.sub(r"(?s)\\(.)", r"\1", double) + letter
            position = piece.end()
        if position == start:
            raise value.error("Compose cannot split this command into words", "Check its quotes and brackets.")
        vanishes = word and not plain(word) and text[start:position] == word
        words.append((VANISHES + word if vanishes else word, value))
    return words, text[position:]
