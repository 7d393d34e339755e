"""This module reads the release and the device from the names of the servers' images."""

import re
from collections.abc import Sequence

from ascendsim.errors import ScenarioError
from ascendsim.preflight.planning.servers import Served
from ascendsim.preflight.reading.shell.places import Container
from ascendsim.preflight.reading.shell.state import Reading

_RELEASE = re.compile(r"vllm[-_]ascend[:_-]v?(\d+\.\d+\.\d+(?:rc\d+)?(?:\.post\d+)?)(?![\d.])")
# These are the words in upstream's tags, and in the names of a pod's resources.
_DEVICES = {"a3": "a3", "310p": "310p3", "ascend310p": "310p3", "950dt": "950dt", "950pr": "950pr"}
_EITHER_950 = {"a5", "950"}  # One image serves both.
EITHER_950 = (
    "The image is for the 950DT and the 950PR. The 950DT has less memory, so it is assumed. "
    "`--set device=950pr` names the other."
)


def _containers(servers: Sequence[Served]) -> list[Container]:
    return [each.place.container for each in servers if each.place.container and each.place.container.image]


def release_of(servers: Sequence[Served], target: str | None, reading: Reading) -> tuple[str, str] | None:
    """Return the release that the images name, with a line that names it. `target` is the user's own choice."""
    releases: dict[str, str] = {}
    for each in _containers(servers):
        if found := _RELEASE.search(each.image):
            releases.setdefault(found[1], each.where)
        elif not target:
            reading.notes[f"The image {each.image} names no release of vllm-ascend. --target names one."] = None
    if target:
        if others := [release for release in releases if release != target.removeprefix("v")]:
            reading.notes[f"The images are of {' and '.join(others)}, but --target {target} was run."] = None
        return None
    if len(releases) > 1:
        problem = f"the servers have images of different releases: {' and '.join(releases)}"
        raise ScenarioError(problem, "A run has one release. Choose it with --target.", [*releases.values()][1])
    return next(iter(releases.items()), None)


def device_of(servers: Sequence[Served], reading: Reading) -> str | None:
    """Return the device that the images' tags or the pods' resources name."""
    texts = [f"{each.hardware} {each.image.rpartition(':')[2]}" for each in _containers(servers)]
    words = re.findall(r"[a-z\d]+", " ".join(texts).lower())
    if named := next((_DEVICES[word] for word in words if word in _DEVICES), None):
        return named
    if not _EITHER_950.intersection(words):
        return None
    if "950PR" in reading.headings and "950DT" not in reading.headings:
        return "950pr"
    reading.notes[EITHER_950] = None
    return "950dt"
