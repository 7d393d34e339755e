"""A command may run on another machine, or in a container. This module says where."""

import os
from dataclasses import dataclass, field
from typing import NamedTuple

NO_NETWORK = "none"
DEFAULT_BRIDGE = "bridge"  # Docker resolves no names in this network.


class Published(NamedTuple):
    """A published port of the machine leads to a container. One that is not for TCP has a suffix, as in 53/udp."""

    outside: tuple[str, ...]  # Docker takes the first of these ports that is free. If there is none, it takes any.
    inside: str
    address: str = ""  # Without one, the port is on every address of the machine.


class Route(NamedTuple):
    """A route leads to a port of a pod. It is one port of a Kubernetes Service, or one of the kubelet's probes."""

    owner: str
    where: str
    target: str
    names: tuple[str, ...] = ()  # A Service has names and a port of its own.
    port: str = ""
    is_in_use: bool = False  # Something of the pod that is not followed may listen on the target.


@dataclass(frozen=True)
class Container:
    """This describes one container of Docker or Kubernetes: its image, NPUs, network and mounts."""

    name: str
    where: str
    image: str = ""
    devices: tuple[int, ...] | None = None  # The container numbers these NPUs from 0. With None, it sees them all.
    network: str = ""  # This names its own network namespace. It is empty if the container uses the machine's.
    names: tuple[str, ...] = ()  # Other containers reach its own network by these names and addresses.
    published: tuple[Published, ...] = ()
    mounts: tuple[tuple[str, str], ...] = ()  # Each is a path inside, and the path outside.
    # These are the Docker networks that its own is in. `docker network connect` adds one while the container runs.
    joined: set[str] = field(default_factory=set, compare=False)
    linked: tuple[str, ...] = ()  # Its /etc/hosts has these further names.
    service: str = ""  # This is its name in a compose file.
    has_unknown_devices: bool = False  # It may have devices of its own, but the scripts do not say which.
    hardware: str = ""  # A pod's resources and node labels may name the kind of device.
    pod: str = ""
    ends_first: bool = False  # It is an init container, and no sidecar.
    node: str = ""  # The manifest puts its pod on this node.
    node_address: str = ""  # This is set if its pod has a network of its own, which lacks that address.
    routes: tuple[Route, ...] = ()
    services: tuple[str, ...] = ()  # These are the names of the Kubernetes Services that it can call.
    injected: tuple[tuple[str, str, str], ...] = ()  # Each is a variable that a Service sets, its line and a remedy.


@dataclass(frozen=True)
class Place:
    """A place is where a command runs: a machine, and possibly a container on it."""

    machine: str = ""  # This is empty for the machine on which the script itself runs. A pod may count as one.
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
