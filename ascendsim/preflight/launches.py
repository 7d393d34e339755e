"""This module picks the servers and the proxies out of the commands that scripts would run."""

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ascendsim.errors import ScenarioError
from ascendsim.preflight import elsewhere
from ascendsim.preflight.manifests.formats import commands_in
from ascendsim.preflight.manifests.kubernetes import Cluster
from ascendsim.preflight.manifests.values import Value, read_documents
from ascendsim.preflight.shell.commands import Streams, new_shell
from ascendsim.preflight.shell.files import STDIN, Script
from ascendsim.preflight.shell.places import HERE
from ascendsim.preflight.shell.state import Command, Reading, Shell
from ascendsim.preflight.shell.statements import Interpreter
from ascendsim.preflight.shell.unknowns import MARKS, Unknown, as_bash_has_them, plain

MAX_SERVERS = 1000
MAX_CONTAINERS = 4 * MAX_SERVERS
_PYTHON = re.compile(r"python[\d.]*")
_MODULES = re.compile(r"vllm\.entrypoints\.(?:[\w.]*api_server[\w.]*)")
_ELSEWHERE = ("kubectl", "helm", "srun", "mpirun", "tmux", "screen", "pdsh", "xargs")
_COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
# The options of launch_online_dp.py that its template gets, and their defaults.
_LAUNCHER = {
    "dp-size": "",
    "tp-size": "1",
    "pcp-size": "1",
    "pp-size": "1",
    "dp-size-local": "-1",
    "dp-rank-start": "0",
}


@dataclass(frozen=True)
class Server:
    command: Command  # with only the words after `vllm serve`
    origin: str  # the script that was named
    launched_at: str = ""  # by launch_online_dp.py, or as a Markdown block


@dataclass
class Launches:
    reading: Reading
    cluster: Cluster
    servers: list[Server] = field(default_factory=list)
    proxies: list[Command] = field(default_factory=list)
    masters: list[Command] = field(default_factory=list)  # of Mooncake
    launchers: list[Command] = field(default_factory=list)  # that wait for a template
    find_template: Callable[[Command, str], Script | None] = lambda command, name: None

    def shell(self, script: Script) -> Shell:
        given = self.reading.given
        names = {name: value for name, value in given.items() if name.isidentifier()}
        shell = Shell(self.reading, script.name, Path(script.name).absolute().parent, where=script.where(0))
        shell.variables = {name: {0: value} for name, value in names.items()}
        shell.exported = {name for name in names if f"<{name}>" not in script.text}
        count = max((int(name) for name in given if name.isdecimal() and len(name) < 3), default=0)
        for place in map(str, range(1, count + 1)):
            left_out = self.reading.unknowns.mark(Unknown(f"${place}", shell.where, place), unset=True)
            shell.arguments.append(given.get(place, left_out))
        return shell

    def follow(self, script: Script, shell: Shell, origin: str, launched_at: str = "") -> None:
        Interpreter(shell, lambda command: self._sort(command, origin, launched_at)).run(script)

    def follow_manifest(self, documents: Sequence[Value], origin: str, caller: Command | None = None) -> None:
        """Follow the containers of a manifest. `caller` is the script's command that applies it."""
        folder = Path(documents[0].script.name if documents else "").absolute().parent
        env, place = (caller.env, caller.place) if caller else ({}, HERE)
        for command in commands_in(documents, self.reading, self.cluster, env, folder, place):
            if len(self.reading.containers) > MAX_CONTAINERS:
                raise ScenarioError(f"it starts over {MAX_CONTAINERS} containers", "Use fewer replicas.", command.where)
            elsewhere.remember(command, self.reading)
            self._call(command, origin, "")

    def _call(self, command: Command | None, origin: str, launched_at: str) -> int | None:
        if command is None or not as_bash_has_them(command.words):
            return None
        parent = Shell(self.reading, command.script.name, command.folder, where=command.where, place=command.place)
        shell, streams = (
            new_shell(parent, parent.name, [], command.env),
            Streams(command.stdin, None, command.background),
        )
        return Interpreter(shell, lambda each: self._sort(each, origin, launched_at), streams).call(command)

    def _apply(self, command: Command, names: Sequence[str], origin: str) -> None:
        """Follow the manifests of `docker compose up` or `kubectl apply`."""
        for name in names:
            if name == STDIN and command.stdin is not None:
                line = command.script.from_line_of(command.start)
                file: Script | None = Script(line.name, command.stdin, line.first_line + 1)
            else:
                file = self.reading.read(plain(name), command.folder, command.place)
            if file is None:
                self.reading.notes[
                    f"{command.where}: {self.reading.unknowns.spelt(name)} is not here, and was left out."
                ] = None
                continue
            self.cluster.add(documents := read_documents(file))
            self.follow_manifest(documents, origin, command)

    def _sort(self, command: Command, origin: str, launched_at: str) -> int | None:
        words = [os.path.basename(plain(word)) for word in command.words]
        start = 0
        if _PYTHON.fullmatch(words[0]) or MARKS.fullmatch(words[0]):
            start = next((index for index, word in enumerate(words) if index and not word.startswith("-")), 0)
        program, following = words[start], words[start + 1 : start + 2]
        if _MODULES.fullmatch(program) or (
            re.fullmatch(r"vllm(\.entrypoints\..*)?", program) and following == ["serve"]
        ):
            self._add(Server(_from(command, start + 1 + (following == ["serve"])), origin, launched_at))
        elif re.fullmatch(r"launch_(online_)?dp\w*\.py", program):
            self.launch(_from(command, start + 1), origin)
        elif re.fullmatch(r"\w*proxy\w*\.py", program):
            self.proxies.append(_from(command, start))
        elif program == "mooncake_master":
            self.masters.append(_from(command, start))
        elif program == "ssh":
            return self._call(elsewhere.over_ssh(command, self.reading), origin, launched_at)
        elif "up" in words and (program == "docker-compose" or (program in elsewhere.DOCKERS and "compose" in words)):
            usual = [name for name in _COMPOSE_FILES if self.reading.read(name, command.folder, command.place)]
            self._apply(command, elsewhere.files_of(command) or usual[:1] or _COMPOSE_FILES[:1], origin)
        elif program in elsewhere.DOCKERS:
            return self._call(elsewhere.in_container(command, self.reading), origin, launched_at)
        elif program == "kubectl" and {"apply", "create"} & {*words}:
            self._apply(command, elsewhere.files_of(command), origin)
        else:
            if program in _ELSEWHERE and re.search(r"vllm serve|\.sh\b", " ".join(command.words)):
                self.reading.notes[f"{command.where}: what {program} would start was not followed."] = None
            return None
        return 0

    def _add(self, server: Server) -> None:
        if len(self.servers) >= MAX_SERVERS:
            raise ScenarioError(
                f"it starts over {MAX_SERVERS} servers", "Make sure that its loop ends.", server.command.where
            )
        for earlier in self.servers[-1:]:
            waiting = not earlier.command.background and earlier.command.script is server.command.script
            if waiting and not server.launched_at:
                text = f"{earlier.command.where}: this server has no &, so bash would start the next only once it ends."
                self.reading.notes[text] = None
        self.servers.append(server)

    def launch(self, command: Command, origin: str, template: Script | None = None) -> None:
        """Call the template once for each local rank, as upstream's launch_online_dp.py does."""
        options = options_of(command)
        name = (options.get("template") or options.get("script") or ["./run_dp_template.sh"])[0]
        template = (
            template
            or self.reading.read(plain(name), command.folder, command.place)
            or self.find_template(command, name)
        )
        if template is None:
            self.launchers.append(command)
            return
        sizes = {key: self._number(command, key, (options.get(key) or [usual])[0]) for key, usual in _LAUNCHER.items()}
        port = self._number(command, "vllm-start-port", (options.get("vllm-start-port") or ["9000"])[0])
        if not options.get("dp-address"):
            raise ScenarioError("the launcher needs --dp-address", "Give it the address of rank 0.", command.where)
        width = sizes["tp-size"] * sizes["pcp-size"] * sizes["pp-size"]
        for index in range(sizes["dp-size"] if sizes["dp-size-local"] < 0 else sizes["dp-size-local"]):
            arguments = [
                ",".join(map(str, range(index * width, (index + 1) * width)[:MAX_SERVERS])),
                *map(str, (port + index, sizes["dp-size"], sizes["dp-rank-start"] + index)),
                options["dp-address"][0],
                (options.get("dp-rpc-port") or ["12345"])[0],
                *(str(sizes[key]) for key in ("tp-size", "pcp-size", "pp-size")),
            ]
            parent = Shell(self.reading, template.name, command.folder, where=command.where, place=command.place)
            self.follow(template, new_shell(parent, template.name, arguments, command.env), origin, command.where)

    def _number(self, command: Command, option: str, value: str) -> int:
        with contextlib.suppress(ValueError):
            return int(plain(value)[:9])
        if unknown := self.reading.unknowns.first(value):
            raise unknown.error(f"--{option}")
        raise ScenarioError(f"the launcher's --{option} needs a whole number", "Give it one.", command.where)


def options_of(command: Command) -> dict[str, list[str]]:
    """Return the options of a helper script, by their long names."""
    options: dict[str, list[str]] = {}
    values: list[str] = []
    for word in command.words:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            values = options[name.replace("_", "-")] = [value] if equals else []
        elif as_bash_has_them([word]) or not values:
            values.append(word)
    return options


def _from(command: Command, start: int) -> Command:
    return replace(command, words=command.words[start:], offsets=command.offsets[start:])
