"""This module works out the command that `ssh`, `docker run` or `docker exec` would run, and where."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ascendsim.preflight import containers
from ascendsim.preflight.shell.places import Container, Place
from ascendsim.preflight.shell.state import Command, Reading
from ascendsim.preflight.shell.unknowns import VANISHES, is_unknown, plain

Options = Mapping[str, list[str]]

DOCKERS = ("docker", "podman", "nerdctl")
_SSH_VALUES = "BbcDEeFIiJLlmOoPpQRSWw"  # These letters take a value.
_DOCKER_VALUES = "acehlmpuvwH"
_DOCKER_SWITCHES = re.compile(
    "rm|detach|interactive|tty|privileged|init|read-only|publish-all|oom-kill-disable|no-healthcheck|sig-proxy|quiet"
    "|disable-content-trust|replace|use-api-socket|debug|tls|tlsverify"
)


def _split(command: Command, start: int, letters: str) -> tuple[Options, int]:
    """Return the options from word `start` on, and the index of the first word that follows them.

    A word that cannot be known, and that an option follows, stands for more options. They are kept under "?".
    """
    options: dict[str, list[str]] = defaultdict(list)
    words, index = command.words, start
    while index < len(words):
        word, following = words[index], "".join(words[index + 1 : index + 2])
        name, equals, value = word[2:].partition("=")
        if word.startswith(VANISHES) or (is_unknown(word[:1]) and following.startswith("-")):
            options["?"].append(word)
        elif not word.startswith("-"):
            break
        elif word.startswith("--"):
            takes_next = name and not equals and not _DOCKER_SWITCHES.fullmatch(name)
            options[name].append(following if takes_next else value if equals else "true")
            index += bool(takes_next)
        else:
            for position, letter in enumerate(word[1:], 2):
                attached = word[position:].removeprefix("=")
                options[letter].append((attached or following) if letter in letters else "true")
                if letter in letters:
                    index += not attached
                    break
        index += 1
    return options, index


def _all(options: Options, *names: str) -> list[str]:
    return [value for name in names for value in options.get(name, ())]


def _last(options: Options, *names: str) -> str:
    return "".join(_all(options, *names)[-1:])


def over_ssh(command: Command, reading: Reading) -> Command | None:
    options, index = _split(command, 1, _SSH_VALUES)
    # A host that is an unset variable has been taken for options.
    unset = _all(options, "?")[-1:]
    if not unset and index >= len(command.words):
        return None
    destination, index = (unset[0], index - 1) if unset else (command.words[index], index)
    more, start = _split(command, index + 1, _SSH_VALUES)
    host = reading.unknowns.spelt(destination).removeprefix("ssh://").rpartition("@")[2]
    place = replace(command.place, container=None) if host in ("localhost", "127.0.0.1") else Place(host, (host,))
    words = ["bash", "-c", " ".join(command.words[start:])] if command.words[start:] else ["bash"]
    background = command.background or "f" in options or "f" in more
    return replace(
        command, words=words, offsets=[command.start] * len(words), env={}, place=place, background=background
    )


def docker_action(command: Command) -> tuple[str, int]:
    """Return the subcommand, and the index of the word after it."""
    _, index = _split(command, 1, _DOCKER_VALUES)
    index += command.words[index : index + 1] == ["container"]
    return "".join(command.words[index : index + 1]), index + 1


def in_container(command: Command, reading: Reading) -> Command | None:
    action, start = docker_action(command)
    options, index = _split(command, start, _DOCKER_VALUES)
    if action not in ("run", "create", "exec") or index >= len(command.words):
        return None
    env, subject = _environment(options, command, reading), reading.unknowns.spelt(command.words[index])
    if action == "exec":
        base = _running(subject, command, reading)
    else:
        base = replace(
            command, env={}, place=replace(command.place, container=_container(subject, options, env, command, reading))
        )
    inner = replace(
        command,
        words=command.words[index + 1 :],
        offsets=command.offsets[index + 1 :],
        env=base.env | env,
        place=base.place,
        folder=base.folder / plain(_last(options, "w", "workdir")),
        background=command.background or action == "create" or _last(options, "d", "detach") == "true",
        stdin=command.stdin if _last(options, "i", "interactive") == "true" else None,
    )
    if action == "exec":
        return inner
    remember(inner, reading)
    return containers.with_entrypoint(inner, [word for word in [_last(options, "entrypoint")] if word], reading)


def remember(command: Command, reading: Reading) -> None:
    """Keep a container's first command, for `docker exec`."""
    if command.place.container:
        reading.containers[command.place.machine, command.place.container.name] = command


def _running(name: str, command: Command, reading: Reading) -> Command:
    if found := reading.containers.get((command.place.machine, name)):
        return found
    text = (
        f"{command.where}: no script starts the container {name}. It is assumed to have its host's network and devices."
    )
    reading.notes[text] = None
    return replace(command, env={}, place=replace(command.place, container=Container(name, command.where)))


def _environment(options: Options, command: Command, reading: Reading) -> dict[str, str]:
    env: dict[str, str] = {}
    for name in _all(options, "env-file"):
        if file := reading.read(plain(name), command.folder, command.place):
            env |= containers.read_env_file(file.text)
        else:
            reading.notes[f"{command.where}: {reading.unknowns.spelt(name)} is not here, and was left out."] = None
    for name, equals, value in (setting.partition("=") for setting in _all(options, "e", "env")):
        if equals or name in command.env:
            env[name] = value if equals else command.env[name]
    return env


def _container(image: str, options: Options, env: Mapping[str, str], command: Command, reading: Reading) -> Container:
    name = (
        reading.unknowns.spelt(_last(options, "name")) or f"{os.path.basename(command.where)}-{len(reading.containers)}"
    )
    volumes = [
        *(each.split(":")[:2] for each in _all(options, "v", "volume") if ":" in each),
        *map(_long_mount, _all(options, "mount")),
    ]
    paths = [each.partition(":")[0] for each in _all(options, "device")] + [
        outside for outside, _ in volumes if outside.startswith("/dev")
    ]
    is_open = "?" in options  # The options that cannot be known may add anything.
    mode = _last(options, "net", "network")
    shared = reading.containers.get((command.place.machine, mode.removeprefix("container:"))) if ":" in mode else None
    network = (
        shared.place.network if shared else "" if mode == "host" or is_unknown(mode) or (is_open and not mode) else name
    )
    if is_open:
        text = f"{command.where}: some options cannot be known. The container is assumed to see every device."
        reading.notes[text] = None
    names = [name, *_all(options, "h", "hostname", "network-alias", "ip")]
    return Container(
        name,
        command.where,
        image,
        containers.mapped_devices(paths, env, privileged=is_open or _last(options, "privileged") == "true"),
        network,
        tuple(names) if network else (),
        containers.published_ports(_all(options, "p", "publish")) if network else (),
        _mounts(volumes, command.folder, command.place),
    )


def _long_mount(setting: str) -> list[str]:
    keys = dict(part.partition("=")[::2] for part in setting.split(","))
    return [
        keys.get("source") or keys.get("src", ""),
        keys.get("target") or keys.get("dst") or keys.get("destination", ""),
    ]


def _mounts(volumes: Sequence[Sequence[str]], folder: Path, place: Place) -> tuple[tuple[str, str], ...]:
    return tuple(containers.mount(outside, inside, folder, place) for outside, inside in volumes if inside)


def files_of(command: Command) -> list[str]:
    """Return the files that `-f` names, for `docker compose` or `kubectl apply`."""
    words = [part for word in command.words for part in (word.split("=", 1) if word.startswith("-") else [word])]
    return [name for flag, name in itertools.pairwise(words) if flag in ("-f", "--file", "--filename")]
