"""This module works out the command that `ssh`, `docker run` or `docker exec` would run, and where."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace

from ascendsim.preflight.reading import containers, entry_points, env_files
from ascendsim.preflight.reading.options import Options, split_options
from ascendsim.preflight.reading.ports import published_ports
from ascendsim.preflight.reading.shell.places import DEFAULT_BRIDGE, Container, Place
from ascendsim.preflight.reading.shell.state import Command, Reading
from ascendsim.preflight.reading.shell.unknowns import MARKS, plain

DOCKERS = ("docker", "podman", "nerdctl")
_SSH_VALUES = "BbcDEeFIiJLlmOoPpQRSWw"  # These letters take a value.
_DOCKER_VALUES = "acehlmpuvwH"
_DOCKER_SWITCHES = re.compile(
    "rm|detach|interactive|tty|privileged|init|read-only|publish-all|oom-kill-disable|no-healthcheck|sig-proxy|quiet"
    "|disable-content-trust|replace|use-api-socket|debug|tls|tlsverify|no-TTY|no-tty"
)


def _split(command: Command, start: int, letters: str = _DOCKER_VALUES) -> tuple[Options, int]:
    """Read the options from the word `start` on. Return them, and the index of the word after them."""
    return split_options(command.words, start, letters, _DOCKER_SWITCHES)


def over_ssh(command: Command, reading: Reading) -> Command | None:
    """Return the command that `ssh` runs on the other machine, or None if it names no machine."""
    options, index = _split(command, 1, _SSH_VALUES)
    # A host that is an unset variable has been taken for options.
    unset = options.every("?")[-1:]
    if unset:
        destination = unset[0]
        index -= 1
    elif index < len(command.words):
        destination = command.words[index]
    else:
        return None
    more, start = _split(command, index + 1, _SSH_VALUES)
    host = reading.unknowns.spelt(destination).removeprefix("ssh://").rpartition("@")[2]
    place = replace(command.place, container=None) if host in ("localhost", "127.0.0.1") else Place(host, (host,))
    remote_words = command.words[start:]
    words = ["bash", "-c", " ".join(remote_words)] if remote_words else ["bash"]
    background = command.background or bool(options.last("f") or more.last("f"))
    return replace(
        command, words=words, offsets=[command.start] * len(words), env={}, place=place, background=background
    )


def docker_action(command: Command) -> tuple[str, int]:
    """Return the subcommand, and the index of the word after it."""
    _, index = _split(command, 1)
    if command.words[index : index + 1] == ["container"]:  # `docker container run` is `docker run`.
        index += 1
    return "".join(command.words[index : index + 1]), index + 1


def in_container(command: Command, reading: Reading) -> Command | None:
    """Return what `docker run`, `create` or `exec` runs in its container. Other subcommands run nothing."""
    action, start = docker_action(command)
    if action not in ("run", "create", "exec"):
        _change_containers(action, start, command, reading)
        return None
    options, index = _split(command, start)
    if index >= len(command.words):
        return None
    subject = reading.unknowns.spelt(command.words[index])
    from_files = _from_files(options, command, reading)
    if action == "exec":
        return _inside(_running(subject, command, reading), command, index, options, from_files)
    container = _container(subject, options, from_files | _stated(options, command), command, reading)
    place = replace(command.place, container=container)
    inner = _inside(replace(command, env={}, place=place), command, index, options, from_files)
    inner = replace(inner, background=inner.background or action == "create")
    containers.remember(inner, reading)
    if entry_point := options.last("entrypoint"):
        inner = replace(inner, words=[entry_point, *inner.words], offsets=[inner.start, *inner.offsets])
    return entry_points.with_program(inner, reading, has_entry_point=bool(options.every("entrypoint")))


def in_service(command: Command, start: int, reading: Reading) -> Command | None:
    """Return what `docker compose exec` runs. Its options begin at the word `start`."""
    options, index = _split(command, start)
    if index >= len(command.words):
        return None
    name = reading.unknowns.spelt(command.words[index])
    for (machine, own), each in reading.containers.items():
        if machine == command.place.machine and each.place.container and each.place.container.service == name:
            name = own
    options.append(("i", "true"))
    return _inside(_running(name, command, reading), command, index, options, {})


def _inside(base: Command, command: Command, index: int, options: Options, from_files: dict[str, str]) -> Command:
    """Return the words after the one at `index`, as a command in the container of `base`."""
    return replace(
        command,
        words=command.words[index + 1 :],
        offsets=command.offsets[index + 1 :],
        env=base.env | from_files | _stated(options, command),
        place=base.place,
        folder=base.folder / plain(options.last("w", "workdir")),
        background=command.background or options.last("d", "detach") == "true",
        stdin=command.stdin if options.last("i", "interactive") == "true" else None,
    )


def _change_containers(action: str, start: int, command: Command, reading: Reading) -> None:
    """Follow `docker rm` and `docker stop`, which free ports, and `docker network connect`."""
    words = [reading.unknowns.spelt(word) for word in command.words[start:]]
    for (machine, name), running in reading.containers.items():
        if machine != command.place.machine or name not in words or not running.place.container:
            continue
        if action in ("rm", "stop", "kill"):
            reading.containers[machine, name] = replace(running, background=False)
        elif (action, words[0]) == ("network", "connect"):
            _, index = _split(command, start + 1)
            running.place.container.joined.update(command.words[index : index + 1])


def _running(name: str, command: Command, reading: Reading) -> Command:
    """Return the first command of the named container. If no script starts it, assume that it exists."""
    if found := reading.containers.get((command.place.machine, name)):
        return found
    text = (
        f"{command.where}: no script starts the container {name}. It is assumed to have its host's network and devices."
    )
    reading.notes[text] = None
    return replace(command, env={}, place=replace(command.place, container=Container(name, command.where)))


def _from_files(options: Options, command: Command, reading: Reading) -> dict[str, str]:
    """Return the variables that --env-file gives a container."""
    env: dict[str, str] = {}
    for name in options.every("env-file"):
        if file := env_files.required_file(name, command.folder, command.where, command, reading):
            env |= env_files.read_literally(file, command.env)
    return env


def _stated(options: Options, command: Command) -> dict[str, str]:
    """Return the variables that -e and --env give a container. A bare name takes the caller's value."""
    env = {}
    for setting in options.every("e", "env"):
        name, equals, value = setting.partition("=")
        if equals:
            env[name] = value
        elif name in command.env:
            env[name] = command.env[name]
    return env


def _container(image: str, options: Options, env: Mapping[str, str], command: Command, reading: Reading) -> Container:
    """Return the container that `docker run` makes with these options."""
    name = reading.unknowns.spelt(options.last("name"))
    name = name or f"{os.path.basename(command.where)}-{len(reading.containers)}"
    volumes = [each.split(":")[:2] for each in options.every("v", "volume") if ":" in each]
    volumes += map(_long_mount, options.every("mount"))
    paths = [each.partition(":")[0] for each in options.every("device")]
    paths += [outside for outside, _ in volumes if outside.startswith("/dev")]
    is_open = bool(options.every("?"))  # The options that cannot be known may add anything.
    if is_open:
        text = f"{command.where}: some options cannot be known. The container is assumed to see every device."
        reading.notes[text] = None
    devices = containers.mapped_devices(paths, env, privileged=options.last("privileged") == "true", is_open=is_open)
    mounts = [containers.mount(outside, inside, command.folder, command.place) for outside, inside in volumes if inside]
    linked = [each.rpartition(":")[2] for each in options.every("link")]
    linked += [re.split("[:=]", each)[0] for each in options.every("add-host")]
    return replace(
        _network(name, options, command, reading),
        name=name,
        where=command.where,
        image=image,
        devices=devices.numbers,
        has_unknown_devices=devices.are_unknown,
        mounts=tuple(mounts),
        linked=tuple(linked),
    )


def _network(name: str, options: Options, command: Command, reading: Reading) -> Container:
    """Return a container that has only the fields on its network."""
    modes = options.every("net", "network")
    mode = modes[-1] if modes else ""
    ports = [port for each in options.every("p", "publish") for port in published_ports(each, command.where)]
    if mode.startswith("container:"):
        other = reading.unknowns.spelt(mode.removeprefix("container:"))
        shared = reading.containers.get((command.place.machine, other))
        return (shared and shared.place.container) or Container("", "", network=other)
    if mode == "host" or MARKS.search(mode) or (options.every("?") and not mode):
        return Container("", "")
    named = {each.removeprefix("name=").partition(",")[0] for each in modes}
    joined = (named - {"default"}) or {DEFAULT_BRIDGE}
    names = (name, *options.every("h", "hostname", "network-alias", "net-alias", "ip"))
    return Container("", "", network=name, names=names, published=tuple(dict.fromkeys(ports)), joined=joined)


def _long_mount(setting: str) -> list[str]:
    """Return the source and the target of a --mount option."""
    keys = dict(part.partition("=")[::2] for part in setting.split(","))
    return [
        keys.get("source") or keys.get("src", ""),
        keys.get("target") or keys.get("dst") or keys.get("destination", ""),
    ]
