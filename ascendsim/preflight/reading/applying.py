"""This module reads the commands `docker compose` and `kubectl apply`, and the files that they name."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ascendsim.errors import ScenarioError
from ascendsim.preflight.reading import elsewhere
from ascendsim.preflight.reading.containers import not_followed
from ascendsim.preflight.reading.manifests.compose import Compose, Up
from ascendsim.preflight.reading.manifests.compose_files import usual_files
from ascendsim.preflight.reading.manifests.values import Value, read_documents
from ascendsim.preflight.reading.options import Options, split_options
from ascendsim.preflight.reading.shell.files import STDIN, Script
from ascendsim.preflight.reading.shell.state import Command, Reading
from ascendsim.preflight.reading.shell.unknowns import plain

_COMPOSE_SWITCHES = re.compile("all-resources|compatibility|dry-run|verbose|no-ansi")
_UP_SWITCHES = re.compile("(?!(attach|no-attach|exit-code-from|pull|scale|timeout|wait-timeout)$).*")
_KUBECTL_SWITCHES = re.compile("(?!(filename|kustomize|namespace|context|kubeconfig|selector|output|cluster)$).*")
_MANIFESTS = (".yaml", ".yml", ".json")
_PUT_IT_THERE = "Put the file beside the script, or check the manifest itself."
MAY_SERVE = re.compile("vllm|prefill|decode", re.I)


def compose_start(command: Command) -> int:
    """Return the index of the word after `docker compose`. It is 0 for another command."""
    program = os.path.basename(plain(command.words[0]))
    if program in ("docker-compose", "podman-compose"):
        return 1
    if program not in elsewhere.DOCKERS:
        return 0
    action, index = elsewhere.docker_action(command)
    return index if action == "compose" else 0


def composed(command: Command, reading: Reading) -> Iterator[Command]:
    """Yield what `docker compose up` or `docker compose exec` starts."""
    general, index = split_options(command.words, compose_start(command), "fp", _COMPOSE_SWITCHES)
    action = "".join(command.words[index : index + 1])
    if action == "exec" and (inner := elsewhere.in_service(command, index + 1, reading)):
        yield inner
    if action == "run":
        not_followed("what `docker compose run` starts", "Use `docker compose up`.", command.where, reading)
    if action not in ("up", "create") or general.last("dry-run"):
        return
    own = _everywhere(command.words, index + 1, "t", _UP_SWITCHES)
    names = general.every("f", "file") or [name for name in command.env.get("COMPOSE_FILE", "").split(":") if name]
    folder = Path(command.place.locate(command.folder, plain(general.last("project-directory"))))
    names = names or _usual(folder, command, reading)
    files = [_file(name, command, reading) for name in names]
    if not names or None in files:
        missing = names[files.index(None)] if names else "compose.yaml"
        not_followed(f"the missing file {reading.unknowns.spelt(missing)}", _PUT_IT_THERE, command.where, reading)
        return
    documents = [each for file in files if file for each in read_documents(file)]
    if not documents:
        raise ScenarioError("the compose file is empty", "Give it `services`.", command.where)
    if not general.last("project-directory"):
        folder = _folder_of(names[0], documents[0].script, command)
    up = Up(
        folder,
        command,
        [os.path.join(command.folder, name) for name in general.every("env-file")],
        general.last("p", "project-name"),
        general.every("profile"),
        [plain(name) for name in own.every("") if plain(name)],
        _scales(own.every("scale"), command, reading),
        with_dependencies=not own.last("no-deps"),
    )
    if unknown := reading.unknowns.first("".join(each for each in (*up.services, *up.profiles) if plain(each))):
        raise unknown.error("which services start")
    yield from Compose(documents, up, reading).commands()


def _usual(folder: Path, command: Command, reading: Reading) -> list[str]:
    """Return the files that Compose loads without -f. A `.env` may name them."""
    defaults = reading.read(".env", folder, command.place)
    if found := re.search(r"""(?m)^COMPOSE_FILE=["']?([^\s"']+)""", defaults.text if defaults else ""):
        return [str(folder / name) for name in found[1].split(":")]
    return [*map(str, usual_files(folder, command.place, reading))]


def _scales(settings: Sequence[str], command: Command, reading: Reading) -> dict[str, int]:
    """Return the number of replicas that --scale gives to each service."""
    scales = {}
    for setting in settings:
        name, _, count = setting.partition("=")
        if unknown := reading.unknowns.first(count):
            raise unknown.error("--scale")
        if not re.fullmatch(r"\d{1,9}", count):
            raise ScenarioError("Compose cannot read this --scale", "Write SERVICE=NUMBER.", command.where)
        scales[name] = int(count)
    return scales


def _everywhere(words: Sequence[str], start: int, letters: str, switches: re.Pattern[str]) -> Options:
    """Return the options before and between the other words. Those are kept under the empty name."""
    found = Options()
    while start < len(words):
        more, start = split_options(words, start, letters, switches)
        found += more
        found += [("", word) for word in (*more.every("?"), *words[start : start + 1])]
        start += 1
    return found


def _file(name: str, command: Command, reading: Reading) -> Script | None:
    """Read a file that the command names, or its standard input. Return None if that is not known."""
    if name != STDIN:
        return reading.read(plain(name), command.folder, command.place)
    if command.stdin is None:
        return None
    line = command.script.from_line_of(command.start)
    return Script(line.name, command.stdin, line.first_line + 1)


def _folder_of(name: str, file: Script, command: Command) -> Path:
    """Return the folder of a file. One of another machine may have been found under another path here."""
    if name != STDIN and os.path.isfile(file.name) and os.path.abspath(file.name) != os.path.abspath(name):
        return Path(os.path.abspath(file.name)).parent
    return Path(os.path.normpath(command.folder / plain(name))).parent


@dataclass(frozen=True)
class Applied:
    """These are the manifests that one `kubectl apply` gives to the cluster."""

    documents: Sequence[Value]
    folder: Path
    namespace: str


def applied(command: Command, reading: Reading) -> Iterator[Applied]:
    """Yield the manifests that `kubectl apply` or `kubectl create` reads."""
    options = _everywhere(command.words, 1, "fknlo", _KUBECTL_SWITCHES)
    action = "".join(options.every("")[:1])
    text = " ".join(command.words)
    if action in ("exec", "run") and MAY_SERVE.search(text) and "serve" in text:
        not_followed(f"what `kubectl {action}` starts", "Make it the command of a pod.", command.where, reading)
    if action not in ("apply", "create", "replace") or options.last("dry-run") not in ("", "none"):
        return
    if options.last("k", "kustomize"):
        not_followed("what Kustomize makes", "Pipe in what `kubectl kustomize` prints.", command.where, reading)
    namespace = reading.unknowns.spelt(options.last("n", "namespace"))
    for given in (name for each in options.every("f", "filename") for name in each.split(",")):
        for name in _in_folder(given, command, is_deep=bool(options.last("R", "recursive"))):
            if file := _file(name, command, reading):
                yield Applied(read_documents(file), _folder_of(name, file, command), namespace)
            elif _is_for_something_else(name, command):
                reading.unchecked[f"what kubectl applies at {command.where}"] = None
            else:
                what = "the manifest that kubectl gets from a pipe" if name == STDIN else f"the missing file {name}"
                not_followed(reading.unknowns.spelt(what), _PUT_IT_THERE, command.where, reading)


def _is_for_something_else(name: str, command: Command) -> bool:
    """Return whether a manifest that is not here is likely to hold no server, as an operator's or a new Secret."""
    if name == STDIN:
        text_before = command.script.text[: command.start]
        last_two_lines = text_before.rsplit("\n", 2)[-2:]
        return "--dry-run" in "".join(last_two_lines)
    return "://" in name and not MAY_SERVE.search(name)


def _in_folder(name: str, command: Command, *, is_deep: bool) -> list[str]:
    """Return the manifests in the named folder. If the name is no folder, return only that name."""
    folder = Path(command.place.locate(command.folder, plain(name)))
    if name == STDIN or not plain(name) or not os.path.isdir(folder):
        return [name]
    return sorted(str(each) for each in folder.glob("**/*" if is_deep else "*") if each.suffix in _MANIFESTS)
