"""This module has what `docker run`, a compose file and a pod have in common."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ascendsim.preflight.shell.places import Place, Published
from ascendsim.preflight.shell.state import Command, Reading
from ascendsim.preflight.shell.unknowns import MARKS, as_bash_has_them, plain

_MOST_DEVICES = 64
_MOST_PORTS = 1000
_PROGRAM = re.compile(r"[^/-][^/]*|.*/s?bin/.*|.*\.(sh|py)|\./.*")  # Any other first word is a flag, or a model.


def mapped_devices(paths: Sequence[str], env: Mapping[str, str], *, privileged: bool) -> tuple[int, ...] | None:
    """Return the NPUs that a container gets, or None if it may see them all.

    `paths` are its devices and mounts. Ascend's Docker runtime also maps those of ASCEND_VISIBLE_DEVICES.
    """
    listed = env.get("ASCEND_VISIBLE_DEVICES", "")
    unknown = any(MARKS.search(path) and path.startswith(("/dev/davinci", *MARKS.findall(path))) for path in paths)
    if privileged or unknown or not re.fullmatch(r"[\d,-]*", listed) or "/dev" in (path.rstrip("/") for path in paths):
        return None
    numbers = {int(found[1]) for path in paths if (found := re.fullmatch(r"/dev/davinci(\d{1,2})", path))}
    return tuple(sorted(numbers.union(*(_numbers(each, _MOST_DEVICES) for each in listed.split(",")))))


def _numbers(text: str, most: int) -> range:
    found = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", text)
    return range(int(found[1]), int(found[2] or found[1]) + 1)[:most] if found else range(0)


def published_ports(settings: Iterable[str]) -> tuple[Published, ...]:
    """Read settings such as 8001:8000, 127.0.0.1:8000-8003:8000-8003/tcp, or only the container's port."""
    ports = []
    for setting in settings:
        *_, outside, inside = ["", *plain(setting).partition("/")[0].split(":")]
        outer = [*map(str, _numbers(outside, _MOST_PORTS))]
        for index, port in enumerate(_numbers(inside, _MOST_PORTS)):
            ports.append(Published(outer[index] if index < len(outer) else "", str(port)))
    return tuple(ports)


def mount(outside: str, inside: str, folder: Path, place: Place) -> tuple[str, str]:
    """Return one of a container's mounts. A source that is no path names a volume."""
    return inside, place.locate(folder, outside) if outside.startswith((".", "/")) else f"volume:{outside}"


def read_env_file(text: str) -> dict[str, str]:
    lines = (line.strip().removeprefix("export ").partition("=") for line in text.splitlines())
    return {name.strip(): value for name, equals, value in lines if equals and not name.startswith("#")}


def with_entrypoint(command: Command, entrypoint: Sequence[str], reading: Reading) -> Command:
    """Put the entry point before a container's arguments. The image's own is not known, so it is guessed from them."""
    words, image = as_bash_has_them(command.words), command.place.container.image if command.place.container else ""
    if not entrypoint and words and (words[0] == "serve" or not _PROGRAM.fullmatch(words[0])):
        if "vllm" not in image:
            return replace(command, words=[], offsets=[])
        entrypoint = ["vllm"] if words[0] == "serve" else ["vllm", "serve"]
        reading.notes[f"{command.where}: the entry point of the image is assumed to be `{' '.join(entrypoint)}`."] = (
            None
        )
    offsets = [command.start] * len(entrypoint) + command.offsets
    return replace(command, words=[*entrypoint, *command.words], offsets=offsets)
