"""This module reads a compose file. All its services run on one machine."""

import re
import shlex
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from ascendsim.errors import ScenarioError
from ascendsim.preflight import containers
from ascendsim.preflight.manifests.values import Value
from ascendsim.preflight.shell.places import Container, Place
from ascendsim.preflight.shell.state import Command, Reading
from ascendsim.preflight.shell.unknowns import VANISHES, Unknown, plain

_VARIABLE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)(?:(:?)([-?+])((?:[^{}]|\{[^{}]*\})*))?\})")


class Compose:
    def __init__(self, root: Value, reading: Reading, env: Mapping[str, str], folder: Path, place: Place) -> None:
        self._root, self._reading, self._folder, self._place = root, reading, folder, place
        defaults = reading.read(str(folder / ".env"), folder, place)
        self._variables = {**_unquoted(defaults.text if defaults else ""), **env, **reading.given}

    def commands(self) -> Iterator[Command]:
        if included := self._root["include"]:
            self._reading.unchecked[f"the files that {included.where} includes"] = None
        for name, service in self._root["services"].items():
            if service["extends"]:
                remedy = "Let compose merge it: docker compose config | ascendsim check -"
                raise ScenarioError("`extends` is not followed", remedy, service["extends"].where)
            active = self._variables.get("COMPOSE_PROFILES", "").split(",")
            if (profiles := [each.text for each in service["profiles"].each()]) and not {*profiles} & {*active, "*"}:
                text = f"The service {name} was left out. --var COMPOSE_PROFILES={profiles[0]} starts it."
                self._reading.notes[text] = None
                continue
            replicas = service["deploy"]["replicas"] or service["scale"]
            count = replace(replicas, data=replicas.data and plain(self._text(replicas))).count()
            for index in range(count):
                yield self._command(name, f"{name}-{index + 1}" if count > 1 else name, service)

    def _command(self, service_name: str, name: str, service: Value) -> Command:
        env, entrypoint = self._environment(service), self._words(service["entrypoint"])
        place = replace(self._place, container=self._container(service_name, name, service, env))
        folder = self._folder / plain(self._text(service["working_dir"]))
        command = service.command([*entrypoint, *self._words(service["command"])], env, folder, place)
        return command if entrypoint else containers.with_entrypoint(command, (), self._reading)

    def _container(self, service_name: str, name: str, service: Value, env: Mapping[str, str]) -> Container:
        volumes = [pair for each in service["volumes"].each() if len(pair := self._pair(each)) == 2]
        paths = [self._pair(each)[0] for each in service["devices"].each()]
        paths += [outside for outside, _ in volumes if outside.startswith("/dev")]
        is_open = service["privileged"].is_true or bool(service["deploy"]["resources"]["reservations"]["devices"])
        mode = self._text(service["network_mode"])
        if mode != "host" and unicodedata.normalize("NFKC", mode).lower().strip(" .") == "host":
            raise ScenarioError(f"there is no network '{mode}'", "Did you mean 'host'?", service["network_mode"].where)
        network = "" if mode == "host" else mode.partition(":")[2] or name
        joined = service["networks"].items() if isinstance(service["networks"].data, dict) else ()
        aliases = [alias for _, each in joined for alias in (each["ipv4_address"], *each["aliases"].each())]
        names = [service_name, *map(self._text, (service["container_name"], service["hostname"], *aliases))]
        ports = [
            ":".join(self._pair(each, "published")) if isinstance(each.data, dict) else self._text(each)
            for each in service["ports"].each()
        ]
        return Container(
            self._text(service["container_name"]) or name,
            service.where,
            self._reading.unknowns.spelt(self._text(service["image"])),
            containers.mapped_devices(paths, env, privileged=is_open),
            network,
            tuple(filter(None, names)) if network else (),
            containers.published_ports(ports) if network else (),
            tuple(containers.mount(outside, inside, self._folder, self._place) for outside, inside in volumes),
        )

    def _pair(self, value: Value, source: str = "source") -> list[str]:
        if isinstance(value.data, dict):
            return [self._text(value[source]), self._text(value["target"])]
        return self._text(value).split(":")[:2]

    def _environment(self, service: Value) -> dict[str, str]:
        env: dict[str, str] = {}
        files, own = service["env_file"], service["environment"]
        for each in [files] if isinstance(files.data, str) else files.each():
            name = plain(self._text(each["path"] if isinstance(each.data, dict) else each))
            if file := self._reading.read(name, self._folder, self._place):
                env |= _unquoted(file.text)
            else:
                self._reading.notes[f"{each.where}: {name} is not here, and was left out."] = None
        if isinstance(own.data, list):
            settings = [self._text(each).partition("=") for each in own.each()]
        else:
            settings = [(name, "=" if value else "", self._text(value)) for name, value in own.items()]
        for name, equals, value in settings:
            if equals or name in self._variables:
                env[name] = value if equals else self._variables[name]
        return env

    def _words(self, value: Value) -> list[tuple[str, Value]]:
        """Return the words of a command. Compose splits a text as a shell would, but runs no shell."""
        if not isinstance(value.data, str):
            return [(self._text(each), each) for each in value.each()]
        try:
            words = shlex.split(self._text(value))
        except ValueError as error:
            raise ScenarioError(
                f"this command cannot be split into words: {error}", "Check its quotes.", value.where
            ) from None
        return [(word if plain(word) or not word else VANISHES + word, value) for word in words if word != "\n"]

    def _text(self, value: Value) -> str:
        return self._filled(value.text, value.where)

    def _filled(self, text: str, where: str) -> str:
        def value_of(found: re.Match[str]) -> str:
            name, colon, sign, operand = found[1] or found[2], found[3], found[4], found[5]
            if not name:
                return "$"
            value = self._variables.get(name)
            is_set = bool(value) if colon else value is not None
            if sign == "+":
                return self._filled(operand, where) if is_set else ""
            if is_set:
                return value or ""
            if sign == "-":
                return self._filled(operand, where)
            return self._reading.unknowns.mark(Unknown(f"${name}", where, name), unset=not sign)

        return _VARIABLE.sub(value_of, text)


def _unquoted(text: str) -> dict[str, str]:
    """Read an env file as compose does. Unlike `docker run`, it takes quotes and comments off a value."""
    settings = containers.read_env_file(text).items()
    return {name: re.sub(r"""^\s*(["'])(.*?)\1.*|\s+#.*|^\s+""", r"\2", value) for name, value in settings}
