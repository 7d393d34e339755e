"""This module has what `docker run`, a compose file and a pod have in common."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ascendsim.findings import Gap
from ascendsim.preflight.reading.shell.places import Place
from ascendsim.preflight.reading.shell.state import Command, Reading
from ascendsim.preflight.reading.shell.unknowns import MARKS

MOST_DEVICES = 64
_CDI_NAME = re.compile(r"[\w.-]*(?:ascend|huawei)[\w.-]*/[\w.-]+=(.+)", re.I)


class Devices(NamedTuple):
    """These are the NPUs that a container can see, by their numbers on the machine."""

    numbers: tuple[int, ...] | None  # With None, the container may see every NPU.
    are_unknown: bool = False


def mapped_devices(paths: Sequence[str], env: Mapping[str, str], *, privileged: bool, is_open: bool) -> Devices:
    """Return the NPUs that a container gets. With `is_open`, something that cannot be known may give it more.

    `paths` are its devices and mounts. Ascend's Docker runtime also maps those of ASCEND_VISIBLE_DEVICES.
    """
    listed = env.get("ASCEND_VISIBLE_DEVICES", "").split(",")
    listed += [found[1] for path in paths if (found := _CDI_NAME.fullmatch(path))]
    listed += [found[1] for path in paths if (found := re.fullmatch(r"/dev/davinci(\d{1,2})", path))]
    has_all_of_dev = any(path.rstrip("/") == "/dev" for path in paths)
    if privileged or "all" in listed or has_all_of_dev:
        return Devices(None)
    is_marked = any(MARKS.match(path) or (path.startswith("/dev/davinci") and MARKS.search(path)) for path in paths)
    spans = [re.fullmatch(r"(\d{1,2})(?:-(\d{1,2}))?", each) for each in listed if each]
    if is_open or is_marked or not all(spans):
        return Devices(None, are_unknown=True)
    numbers: set[int] = set()
    for span in filter(None, spans):
        first, last = span.groups()
        numbers.update(range(int(first), int(last or first) + 1))
    return Devices(tuple(sorted(numbers)))


def mount(outside: str, inside: str, folder: Path, place: Place) -> tuple[str, str]:
    """Return one of a container's mounts. A source that is no path names a volume."""
    if outside.startswith((".", "/")):
        return inside, place.locate(folder, outside)
    return inside, f"volume:{outside}"


def remember(command: Command, reading: Reading) -> None:
    """Keep a container's first command, for `docker exec` and for the ports that it holds."""
    if command.place.container:
        reading.containers[command.place.machine, command.place.container.name] = command


def not_followed(what: str, remedy: str, where: str, reading: Reading) -> None:
    """Record something that the verdict depends on, and that we cannot see. The verdict is then not `pass`."""
    if reading.slips.quiet:  # This is a block of a page that only prepares a machine.
        return
    if (gap := Gap(what, where=where, remedy=remedy)) not in reading.gaps:
        reading.gaps.append(gap)
    reading.notes[f"{where}: {what} was not followed. {remedy}"] = None


def may_serve(command: Command) -> bool:
    """Return whether a container has NPUs, or names vLLM or Mooncake in its image or its command."""
    container = command.place.container
    text = " ".join([container.image if container else "", *command.words])
    return bool(container and container.devices) or bool(re.search("(?i)vllm|mooncake", text))
