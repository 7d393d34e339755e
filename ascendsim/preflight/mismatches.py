"""The check `mismatch` names settings that have to agree and do not, although no request of a check fails for it.

It is an error if ordinary requests would be turned away, and otherwise a warning.
"""

import itertools
import os
import re
from collections.abc import Iterator, Mapping

from ascendsim.findings import Details, Severity
from ascendsim.preflight.planning.proxies import Proxy, serving
from ascendsim.preflight.planning.servers import Served
from ascendsim.preflight.reading.entry_points import UPSTREAM_IMAGE
from ascendsim.preflight.reading.problem import Problem
from ascendsim.preflight.reading.shell.places import Container
from ascendsim.preflight.reading.shell.state import Reading
from ascendsim.preflight.reading.shell.unknowns import MARKS
from ascendsim.report.report import Capacity
from ascendsim.scenario.roles import Role

# Prefill and decode each tokenise the prompt, and the KV of one is taken for the tokens of the other.
_TOKENISING = ("tokenizer-mode", "default-chat-template-kwargs")
_NAME = "served-model-name"
_FETCHING = re.compile(r"(?<![\w/-])(download|snapshot_download|clone|cp|ln|mv|rsync|tar|unzip|wget)\b(?!-)")
_DRIVER_PATHS = ("/usr/local/", "/dev", "/etc/", "/var/", "/tmp", "/root/.cache")


class SettingsDiffer(Details, check="mismatch", code="settings-differ", cause=("flag",)):
    """Two servers that work together have different values for a flag that should agree."""

    flag: str
    value: str
    peer: str
    peer_value: str
    effect: str

    def describe(self) -> str:
        return f"--{self.flag} is {self.value} here, and {self.peer_value} on {self.peer}. {self.effect}"


class NotPublished(Details, check="mismatch", code="not-published"):
    """A server's container publishes some ports, but not the one on which the server listens."""

    port: str
    published: tuple[str, ...]

    def describe(self) -> str:
        return f"the server listens on port {self.port}, but its container publishes only {', '.join(self.published)}"


class NotMounted(Details, check="mismatch", code="not-mounted"):
    """A server's model path is not inside any mount of its container."""

    path: str

    def describe(self) -> str:
        return f"no mount of the container holds the model {self.path}. It is found only if the image has it"


class NeedsTLS(Details, check="mismatch", code="needs-tls"):
    """A server accepts only HTTPS, but the proxy calls it over HTTP."""

    def describe(self) -> str:
        return "this server speaks only HTTPS, and the proxy calls it over HTTP"


def between_peers(
    servers: Mapping[str, Served], roles: Mapping[str, Role], capacity: Mapping[str, Capacity], reading: Reading
) -> Iterator[Problem]:
    def of(*stages: str) -> list[str]:
        return [name for name, role in roles.items() if role.stage in stages and not role.headless]

    hand_offs = list(itertools.product(of("prefill"), of("decode")))
    reported = set()
    for prefill, decode in (*hand_offs, *itertools.product(of("encode"), of("prefill", "decode", "all"))):
        pair = servers[prefill], servers[decode]
        differences = list(_other_names(*pair))
        if (prefill, decode) in hand_offs:
            differences += _differences(*pair, capacity.get(prefill), capacity.get(decode))
        for flag, own, theirs, effect in differences:
            if (flag, own) not in reported:
                reported.add((flag, own))
                details = SettingsDiffer(
                    flag, reading.unknowns.spelt(own), prefill, reading.unknowns.spelt(theirs), effect
                )
                remedy = f"Give both sides the same --{flag}."
                yield Problem(details, servers[decode].where(flag), remedy, decode, _error_if(flag == _NAME))


def _differences(
    prefill: Served, decode: Served, first: Capacity | None, second: Capacity | None
) -> Iterator[tuple[str, str, str, str]]:
    """Yield each flag, decode's value, prefill's value, and what follows."""
    if first and second and second.max_model_len < first.max_model_len:
        effect = "A longer prompt is prefilled and then turned away, and its blocks stay on prefill until a time-out"
        yield "max-model-len", str(second.max_model_len), str(first.max_model_len), effect
    for flag in _TOKENISING:
        if flag in decode.args and flag in prefill.args and decode.args[flag] != prefill.args[flag]:
            yield (
                flag,
                str(decode.args[flag]),
                str(prefill.args[flag]),
                "The two may make different tokens of one prompt",
            )


def _other_names(earlier: Served, later: Served) -> Iterator[tuple[str, str, str, str]]:
    theirs, own = _names_of(earlier), _names_of(later)
    if not {*own} & {*theirs} and not MARKS.search("".join([*own, *theirs])):
        effect = "The proxy sends both the same name, so one of them answers 404"
        yield _NAME, " ".join(own), " ".join(theirs), effect


def _names_of(served: Served) -> list[str]:
    names = served.names or served.model
    return list(map(str, names)) if isinstance(names, list) else [str(names)]


def with_proxy(proxy: Proxy, servers: Mapping[str, Served]) -> Iterator[Problem]:
    """Find a server that speaks only HTTPS, behind one of upstream's proxies. They call every server over HTTP."""
    if not os.path.basename(proxy.command.words[0]).startswith("load_balance_proxy"):
        return
    listed = dict.fromkeys(name for _, host, port in proxy.peers() for name in serving(host, port, servers))
    for name in listed:
        if "ssl-certfile" in servers[name].offsets:
            remedy = "Leave out the --ssl flags here, and end TLS in front of the proxy."
            yield Problem(NeedsTLS(), servers[name].where("ssl-certfile"), remedy, name)


def with_container(name: str, served: Served, other_ports: set[str], reading: Reading) -> Iterator[Problem]:
    """Compare a server with its container. `other_ports` are those of the proxy and the masters.

    After `docker exec`, somebody works inside the container, and may have copied the model or may call from there.
    So only a container's own command gets errors.
    """
    if (container := served.place.container) is None:
        return
    is_its_own = served.server.command.where in reading.own_commands
    published = tuple(dict.fromkeys(each.inside for each in container.published))
    usable = {served.port, f"{served.port}/udp", *other_ports}  # A port for UDP has a finding of its own.
    if published and not usable & {*published} and not served.args.get("headless"):
        is_cut_off = is_its_own and not container.pod and not _has_neighbours(container, reading)
        remedy = f"Publish port {served.port}, or change --port."
        yield Problem(NotPublished(served.port, published[:8]), container.where, remedy, name, _error_if(is_cut_off))
    if _is_outside_the_mounts(served, container):
        is_absent = is_its_own and bool(UPSTREAM_IMAGE.fullmatch(container.image)) and not _may_fetch(served)
        remedy = "Use the path inside the container, or mount that folder."
        yield Problem(NotMounted(served.model), served.where(), remedy, name, _error_if(is_absent))


def _error_if(is_certain: bool) -> Severity:
    return "error" if is_certain else "warning"


def _has_neighbours(container: Container, reading: Reading) -> bool:
    """Return whether another container, such as a gateway, can reach this one without a published port."""
    others = [each.place.container for each in reading.containers.values() if each.place.container]
    return any(
        other.name != container.name and (other.network == container.network or other.joined & container.joined)
        for other in others
    )


def _is_outside_the_mounts(served: Served, container: Container) -> bool:
    has_data = any(
        not inside.startswith(_DRIVER_PATHS) and not outside.startswith("configmap:")
        for inside, outside in container.mounts
    )
    is_known = not MARKS.search(served.model + "".join(inside for inside, _ in container.mounts))
    if not (has_data and is_known and os.path.isabs(served.model)):
        return False
    return not served.place.mounted(os.path.normpath(served.model))


def _may_fetch(served: Served) -> bool:
    """Return whether the script has a command that can put the model at its path."""
    return bool(_FETCHING.search(served.server.command.script.text))
