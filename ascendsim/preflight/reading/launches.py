"""This module picks the servers and the proxies out of the commands that scripts would run."""

import contextlib
import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ascendsim.errors import ScenarioError
from ascendsim.findings import Gap
from ascendsim.preflight.reading import applying, containers, elsewhere, entry_points, terminals
from ascendsim.preflight.reading.launchers import Launcher, UnreadableError, read_launcher
from ascendsim.preflight.reading.manifests.formats import commands_in
from ascendsim.preflight.reading.manifests.kubernetes import Cluster
from ascendsim.preflight.reading.manifests.values import Value
from ascendsim.preflight.reading.shell.commands import Streams, new_shell
from ascendsim.preflight.reading.shell.files import Script
from ascendsim.preflight.reading.shell.state import Command, Reading, Shell
from ascendsim.preflight.reading.shell.statements import Interpreter
from ascendsim.preflight.reading.shell.unknowns import MARKS, Unknown, as_bash_has_them, plain
from ascendsim.scenario.limits import oversizes

MAX_SERVERS = 1000
MAX_CONTAINERS = 4 * MAX_SERVERS
_PYTHON = re.compile(r"python[\d.]*")
_MODULES = re.compile(r"vllm\.entrypoints\.(?:[\w.]*api_server[\w.]*)")
_NUMBERS = ("dp-size", "tp-size", "pcp-size", "pp-size", "dp-size-local", "dp-rank-start", "vllm-start-port")
_FLAGS = {
    "dp-size": "data-parallel-size",
    "dp-size-local": "data-parallel-size-local",
    "dp-rank-start": "data-parallel-rank",
    "tp-size": "tensor-parallel-size",
    "pp-size": "pipeline-parallel-size",
    "pcp-size": "prefill-context-parallel-size",
}


@dataclass(frozen=True)
class Server:
    """A server is one `vllm serve` command that the scripts would run."""

    command: Command  # with only the words after `vllm serve`
    origin: str  # the script that was named
    launched_at: str = ""  # by launch_online_dp.py, or as a Markdown block


@dataclass
class Launches:
    """This class follows scripts, and collects the servers, proxies and pool masters that they would start."""

    reading: Reading
    cluster: Cluster
    servers: list[Server] = field(default_factory=list)
    proxies: list[Command] = field(default_factory=list)
    masters: list[Command] = field(default_factory=list)  # of Mooncake
    launchers: list[Command] = field(default_factory=list)  # that wait for a template
    launcher_of_the_page: Script | None = None
    find_template: Callable[[Command, str], Script | None] = lambda command, name: None
    _applied: list[applying.Applied] = field(default_factory=list)  # Their pods start once the script has ended.
    _composed: set[tuple[str, str]] = field(default_factory=set)  # A second `docker compose up` leaves these running.
    _terminals: dict[tuple[str, str], Shell] = field(default_factory=dict)  # of tmux and screen
    _depth: int = 0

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
        self._depth += 1
        try:
            Interpreter(shell, lambda command: self._sort(command, origin, launched_at)).run(script)
            while self._applied and self._depth == 1:  # A pod waits for a ConfigMap that a later line applies.
                each = self._applied.pop(0)
                self._start(self.cluster.commands(each.documents, each.folder, each.namespace), origin)
        finally:
            self._depth -= 1

    def follow_manifest(self, documents: Sequence[Value], origin: str) -> None:
        """Follow the containers of a manifest that the user names."""
        self._start(commands_in(documents, self.reading, self.cluster), origin)

    def _start(self, commands: Iterable[Command], origin: str) -> None:
        for command in commands:
            if len(self.reading.containers) > MAX_CONTAINERS:
                raise ScenarioError(f"it starts over {MAX_CONTAINERS} containers", "Use fewer replicas.", command.where)
            containers.remember(command, self.reading)
            self._call_container(command, origin, "")

    def _call_container(self, command: Command | None, origin: str, launched_at: str) -> int | None:
        """Follow a container's command. One that has nothing to do with the servers may be beyond our reader."""
        if command is None or command.place.container is None:
            return self._call(command, origin, launched_at)
        container, before = command.place.container, len(self.reading.started)
        try:
            status = self._call(command, origin, launched_at)
        except ScenarioError:
            if containers.may_serve(command) or not (container.pod or container.service):
                raise
            self.reading.unchecked[f"the command of the container {container.name} ({container.where})"] = None
            return None
        entry_points.judge_lifetime(command, self.reading.started[before:], self.reading)
        return status

    def _call(self, command: Command | None, origin: str, launched_at: str) -> int | None:
        if command is None or not as_bash_has_them(command.words):
            return None
        streams = Streams(command.stdin, None, command.background)
        interpreter = Interpreter(self._shell_of(command), lambda each: self._sort(each, origin, launched_at), streams)
        return interpreter.call(command)

    def _shell_of(self, command: Command) -> Shell:
        parent = Shell(self.reading, command.script.name, command.folder, where=command.where, place=command.place)
        return new_shell(parent, parent.name, [], command.env)

    def _in_terminals(self, command: Command, origin: str, launched_at: str) -> None:
        for name, inner in terminals.in_terminals(command):
            if not name:
                self._call(inner, origin, launched_at)
                continue
            # A terminal's shell keeps its variables from one line to the next.
            shell = self._terminals.setdefault((inner.place.machine, name), self._shell_of(inner))
            typed = Script(inner.script.name, plain(inner.words[-1]), inner.script.from_line_of(inner.start).first_line)
            streams = Streams(None, None, True)
            Interpreter(shell, lambda each: self._sort(each, origin, launched_at), streams).run(typed)

    def _compose(self, command: Command, origin: str, launched_at: str) -> None:
        for each in applying.composed(command, self.reading):
            key = each.place.machine, each.place.container.name if each.place.container else ""
            if "exec" in command.words:
                self._call_container(each, origin, launched_at)
            elif key not in self._composed:
                self._composed.add(key)
                self._start([each], origin)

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
            self.launch(_from(command, start), origin)
        elif re.fullmatch(r"\w*proxy\w*\.py", program):
            self.proxies.append(_from(command, start))
        elif program == "mooncake_master":
            self.masters.append(_from(command, start))
        elif program == "ssh":
            return self._call(elsewhere.over_ssh(command, self.reading), origin, launched_at)
        elif applying.compose_start(_from(command, start)):
            self._compose(_from(command, start), origin, launched_at)
        elif program in elsewhere.DOCKERS:
            return self._call_container(elsewhere.in_container(command, self.reading), origin, launched_at)
        elif program == "kubectl":
            for each in applying.applied(command, self.reading):
                self.cluster.add(each.documents, each.namespace)
                self._applied.append(each)
            return 0 if {"apply", "create"} & {*words} else None
        elif program in ("tmux", "screen"):
            self._in_terminals(command, origin, launched_at)
            return None
        elif inner := terminals.behind_a_runner(command):
            return self._call(inner, origin, launched_at)
        else:
            if terminals.hides_a_server(command.words):
                remedy = "Check a script that starts the servers itself, or over ssh."
                if program == "helm":
                    remedy = "Render the chart: helm template NAME CHART | ascendsim check -"
                containers.not_followed(f"what {words[0]} starts", remedy, command.where, self.reading)
            return None
        return 0

    def _add(self, server: Server) -> None:
        if len(self.servers) >= MAX_SERVERS:
            raise ScenarioError(
                f"it starts over {MAX_SERVERS} servers", "Make sure that its loop ends.", server.command.where
            )
        self.servers.append(server)

    def launch(self, command: Command, origin: str, template: Script | None = None) -> None:
        """Call the template once for each local rank, as the launcher does. The command's first word names that."""
        launcher, given = self._launcher(command), options_of(command)
        options = {**launcher.defaults, **{name: values[0] for name, values in given.items() if values}}
        name = options.get("script") or options["template"]
        template = (
            template
            or self.reading.read(plain(name), command.folder, command.place)
            or self.find_template(command, name)
        )
        if template is None:
            self.launchers.append(command)
            return
        sizes = {key: self._number(command, key, options.get(key, "")) for key in _NUMBERS}
        if not options.get("dp-address"):
            raise ScenarioError("the launcher needs --dp-address", "Give it the address of rank 0.", command.where)
        for _, problem, remedy in oversizes({flag: sizes[option] for option, flag in _FLAGS.items()}):
            raise ScenarioError(problem, remedy, command.where)
        template = replace(template, text=launcher.template_text(template.text, sizes))
        width = math.prod(sizes[factor] for factor in launcher.factors)
        for index in range(sizes["dp-size"] if sizes["dp-size-local"] < 0 else sizes["dp-size-local"]):
            values = options | {key: str(size) for key, size in sizes.items()}
            values["devices"] = ",".join(map(str, range(index * width, (index + 1) * width)[:MAX_SERVERS]))
            values["port"], values["rank"] = str(sizes["vllm-start-port"] + index), str(sizes["dp-rank-start"] + index)
            arguments = [values[meaning] for meaning in launcher.arguments]
            parent = Shell(self.reading, template.name, command.folder, where=command.where, place=command.place)
            self.follow(template, new_shell(parent, template.name, arguments, command.env), origin, command.where)

    def _launcher(self, command: Command) -> Launcher:
        """Return the launcher of the page, or of its file. Without either, it is the one in upstream's examples."""
        name = plain(command.words[0])
        script = self.launcher_of_the_page or self.reading.read(name, command.folder, command.place)
        if script is None:
            self.reading.notes[f"{name} is not here, so it was taken to be the one in upstream's examples."] = None
            return Launcher()
        try:
            return read_launcher(script.text)
        except UnreadableError as error:
            remedy = "Check a script that calls the template for each rank itself."
            gap = Gap(f"the launcher {name}, because {error}", where=command.where, remedy=remedy)
            self.reading.gaps += [] if gap in self.reading.gaps else [gap]
            return Launcher()

    def _number(self, command: Command, option: str, value: str) -> int:
        with contextlib.suppress(ValueError):
            return int(plain(value))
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
