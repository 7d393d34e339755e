"""A command may run on another machine, or in a container. This module says where."""

import os
from dataclasses import dataclass
from typing import NamedTuple


class Published(NamedTuple):
    outside: str  # This port of the machine leads to the container.
    inside: str


@dataclass(frozen=True)
class Container:
    name: str
    where: str
    image: str = ""
    devices: tuple[int, ...] | None = None  # The container numbers these NPUs from 0. With None, it sees them all.
    network: str = ""  # This names its own network namespace. It is empty if the container uses the machine's.
    names: tuple[str, ...] = ()  # Other containers reach its own network by these names and addresses.
    published: tuple[Published, ...] = ()
    mounts: tuple[tuple[str, str], ...] = ()  # Each is a path inside, and the path outside.


@dataclass(frozen=True)
class Place:
    machine: str = ""  # This is empty for the machine on which the script itself runs. A pod counts as a machine.
    names: tuple[str, ...] = ()  # These are the machine's names and addresses.
    container: Container | None = None

    @property
    def network(self) -> str:
        return self.container.network if self.container else ""

    def mounted(self, path: str) -> str | None:
        """Return the path outside the container, if a mount covers this one."""
        for inside, outside in sorted(self.container.mounts if self.container else (), reverse=True):
            if f"{path}/".startswith(f"{inside.rstrip('/')}/"):
                return os.path.normpath(f"{outside}/{path[len(inside) :]}")
        return None

    def locate(self, folder: os.PathLike[str], name: str) -> str:
        """Return the path by which all the commands of a reading know this file."""
        path = os.path.normpath(os.path.join(folder, name))
        return self.mounted(path) or path


HERE = Place()
