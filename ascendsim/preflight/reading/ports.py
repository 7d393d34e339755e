"""This module reads the ports that a container publishes, as `docker run -p` and a compose file write them."""

import ipaddress
import re

from ascendsim.errors import ScenarioError
from ascendsim.preflight.reading.shell.places import Published
from ascendsim.preflight.reading.shell.unknowns import MARKS

_MOST_PORTS = 1000
_LAST_PORT = 65535


def published_ports(setting: str, where: str) -> list[Published]:
    """Read a setting such as 8001:8000, 127.0.0.1:8000-8003:8000-8003/udp, or only the container's port."""
    if "=" in setting:  # This is the long form of `docker run`.
        keys = dict(part.partition("=")[::2] for part in setting.split(","))
        setting = f"{keys.get('published', '')}:{keys.get('target', '')}/{keys.get('protocol', '')}"
    numbers, _, protocol = setting.partition("/")
    *_, address, outside, inside = ["", "", *numbers.rsplit(":", 2)]
    if MARKS.search(inside + protocol):
        return []
    address = "" if MARKS.search(address) else address.strip("[]")
    try:
        inner = _ports(inside)
        is_chosen = outside.strip("0") and not MARKS.search(outside)
        outer = _ports(outside) if is_chosen else range(0)
        if address:
            ipaddress.ip_address(address)
        lengths_differ = len(inner) > 1 and len(outer) not in (0, len(inner))
        if protocol.lower() not in ("", "tcp", "udp", "sctp") or lengths_differ:
            raise ValueError
    except ValueError:
        remedy = "Write [ADDRESS:]HOST_PORT:CONTAINER_PORT. Ports end at 65535, and two ranges need one length."
        raise ScenarioError("Docker cannot read this port", remedy, where) from None
    suffix = "" if protocol.lower() in ("", "tcp") else f"/{protocol.lower()}"
    ports = []
    for index, port in enumerate(inner[:_MOST_PORTS]):
        choices = outer[index : index + 1] if len(inner) > 1 else outer[:_MOST_PORTS]
        ports.append(Published(tuple(f"{each}{suffix}" for each in choices), f"{port}{suffix}", address))
    return ports


def _ports(text: str) -> range:
    """Read one port, or a range such as 8000-8003. Raise ValueError for anything else."""
    found = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", text)
    if not found:
        raise ValueError
    first, last = found.groups()
    ports = range(int(first), int(last or first) + 1)
    if not ports or ports[-1] > _LAST_PORT:
        raise ValueError
    return ports
