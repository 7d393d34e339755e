"""This module decides which servers share a host. It gives a host a stand-in address if the script's is unknown."""

import ipaddress
import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ascendsim.preflight.planning.servers import ADDRESS_FLAGS, ADDRESS_VARIABLES, Served
from ascendsim.preflight.reading.shell.places import Place
from ascendsim.preflight.reading.shell.state import PLACEHOLDER, Reading
from ascendsim.preflight.reading.shell.unknowns import MARKS

STAND_IN_PREFIX = "198.18."
_FIRST_STAND_IN = ipaddress.ip_address(f"{STAND_IN_PREFIX}0.1")
_IP = re.compile(r"\d+(\.\d+){3}")


def is_address(text: str) -> bool:
    """Return whether the text is an address, and not a placeholder or an unknown value."""
    return bool(text) and not MARKS.search(text) and not PLACEHOLDER.fullmatch(text)


def stated_address(env: Mapping[str, str]) -> str:
    """Return the host's address as VLLM_HOST_IP or HCCL_IF_IP gives it, or an empty string."""
    return next(filter(None, map(env.get, ADDRESS_VARIABLES)), "")


def own_names(where: Place) -> tuple[str, ...]:
    """Return the names and addresses of the network that a command's sockets are in."""
    return where.container.names if where.container and where.network else where.names


def is_pod(where: Place) -> bool:
    return bool(where.container and where.container.pod)


def place(servers: Sequence[Served], reading: Reading, *, same_host: bool) -> list[str]:
    """Return each server's host: its machine, or its container if that has a network of its own.

    This also gives each server the VLLM_HOST_IP that vLLM would find.
    """
    stated = [stated_address(each.env) for each in servers]
    if not same_host and _need_one_host(servers, stated):
        same_host = True
        reading.notes["The servers listen only on loopback, so they are taken to share a host."] = None
    _assign_machines(servers, stated, reading, same_host=same_host)
    hosts = [f"{each.machine}/{each.place.network}" if each.place.network else each.machine for each in servers]
    for index, served in enumerate(servers):
        # HCCL_IF_IP may be the machine's, but vLLM finds the container's own address.
        if served.place.network or (served.place.container and served.place.container.node_address):
            stated[index] = served.env.get("VLLM_HOST_IP", "")
    addresses = _known_addresses(servers, hosts, stated)
    free = itertools.filterfalse(stated.__contains__, (str(_FIRST_STAND_IN + n) for n in itertools.count()))
    for served, host, text in zip(servers, hosts, stated, strict=True):
        if host not in addresses:
            addresses[host] = next(free)
        if text and not is_address(text):
            spelt = reading.unknowns.spelt(text)
            reading.notes[f"The address {spelt} cannot be known. {addresses[host]} is used instead."] = None
        for name in ADDRESS_VARIABLES:
            if not is_address(served.env.get(name, "")) and (name in served.env or name == "VLLM_HOST_IP"):
                served.env[name] = text if is_address(text) else addresses[host]
    _resolve_pods(servers)
    _lead_groups(servers, reading)
    return hosts


def _need_one_host(servers: Sequence[Served], stated: Sequence[str]) -> bool:
    """Return whether the scripts name no host, and a proxy could reach the servers only if they share one."""
    if len(servers) < 2 or any(map(is_address, stated)) or any(each.place.machine for each in servers):
        return False
    return all(
        "kv-transfer-config" in each.args and str(each.args.get("host")).startswith(("127.", "localhost"))
        for each in servers
    )


def _assign_machines(servers: Sequence[Served], stated: Sequence[str], reading: Reading, *, same_host: bool) -> None:
    """Set each server's `machine`. `stated` has the address that each server's variables give."""
    known = {
        each.place.machine: text
        for each, text in zip(servers, stated, strict=True)
        if is_address(text) and text not in each.place.names and not is_pod(each.place)
    }
    for served, text in zip(servers, stated, strict=True):
        machine = served.place.machine
        if same_host:
            served.machine = "host"
        elif machine:
            served.machine = known.get(machine, machine)
        else:
            served.machine = _host(served, text, reading)


def _known_addresses(servers: Sequence[Served], hosts: Sequence[str], stated: Sequence[str]) -> dict[str, str]:
    """Return the address of each host for which the scripts give one."""
    addresses = {}
    for served, host in zip(servers, hosts, strict=True):
        for name in own_names(served.place):
            if _IP.fullmatch(name):
                addresses[host] = name
    addresses |= {host: text for host, text in zip(hosts, stated, strict=True) if is_address(text)}
    for served, host in zip(servers, hosts, strict=True):  # A script that names no address may still bind one.
        flags = ("host",) if first_rank(served) else ("host", *ADDRESS_FLAGS)
        for flag in flags:
            text = str(served.args.get(flag, ""))
            is_local = text.startswith(("0.", "127.", "::", "localhost"))
            if is_address(text) and not is_local and text not in addresses.values():
                addresses.setdefault(host, text)
    return addresses


def machine_of(served: Served, host: str) -> str | None:
    """Return the machine whose devices a server uses, if that is not simply its host."""
    container = served.place.container
    if container is None:
        return None
    if container.has_unknown_devices:
        return f"{host}/{container.name}"[-200:]
    machine = container.node or served.machine
    return machine[-200:] if machine != host else None


def _resolve_pods(servers: Sequence[Served]) -> None:
    """Replace the DNS name of a pod with its address, where the ranks of a group meet."""
    pods = [each.place for each in servers if is_pod(each.place)]
    for served, flag in itertools.product(servers, ADDRESS_FLAGS):
        first_label = str(served.args.get(flag, "")).partition(".")[0]
        named = {each.names[0] for each in pods if first_label in each.names}
        if len(named) == 1:
            served.args[flag] = named.pop()


def _host(served: Served, stated: str, reading: Reading) -> str:
    """Return a name for the machine of a server that the scripts start locally."""
    if is_address(stated):
        return stated
    if stated and served.server.launched_at and served.server.origin == served.server.command.script.name:
        # On a page, a placeholder is each node's own address, unless it is a numbered one: xx.xx.xx.1
        is_numbered = stated[-1].isdecimal() and not re.search(r"\d[/~-]\d+$", stated)
        return stated if is_numbered else served.server.launched_at
    return served.server.origin


def first_rank(served: Served) -> int:
    """Return the server's first rank in its data-parallel group, or among the nodes of one engine."""
    texts = (str(served.args.get(flag, 0)) for flag in ("data-parallel-rank", "data-parallel-start-rank", "node-rank"))
    return max(int(text[:9]) if text.isdecimal() else 0 for text in texts)


def _lead_groups(servers: Sequence[Served], reading: Reading) -> None:
    """Replace an unknown address of rank 0 with the address of the last rank 0 that has the same role and size."""
    groups: dict[str, list[Served]] = defaultdict(list)
    for served in servers:
        config = served.args.get("kv-transfer-config")
        role = config.get("kv_role") if isinstance(config, dict) else None
        groups[f"{role} {served.args.get('data-parallel-size')}"].append(served)
    for group in groups.values():
        leader = min(group, key=first_rank)
        for served in group:
            if not first_rank(served):
                leader = served
            for flag in ADDRESS_FLAGS:
                if flag in served.args and not is_address(text := str(served.args[flag])):
                    served.args[flag] = leader.env["VLLM_HOST_IP"]
                    reading.notes[f"--{flag} {reading.unknowns.spelt(text)} is assumed to be rank 0's address."] = None
