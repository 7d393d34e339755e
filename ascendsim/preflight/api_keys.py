"""This module compares the servers' API keys, which a run leaves out. A finding never quotes one."""

import itertools
from collections.abc import Iterator, Mapping

from ascendsim.findings import Details
from ascendsim.preflight.planning.proxies import Proxy
from ascendsim.preflight.planning.servers import Served
from ascendsim.preflight.reading.problem import Problem
from ascendsim.preflight.reading.shell.state import PLACEHOLDER
from ascendsim.preflight.reading.shell.unknowns import MARKS
from ascendsim.scenario.roles import Role

_OF_THE_PROXY = "OPENAI_API_KEY"  # Upstream's proxies send this one key to every server.


class ApiKeysDiffer(Details, check="mismatch", code="api-keys-differ"):
    """Two servers behind one proxy have different API keys."""

    peer: str

    def describe(self) -> str:
        return f"its API key differs from that of {self.peer}. The proxy sends every server one key, and gets a 401"


def api_key_problems(
    servers: Mapping[str, Served], roles: Mapping[str, Role], proxy: Proxy | None
) -> Iterator[Problem]:
    """Yield a problem for the first server that would turn the proxy's key away."""
    keys = {name: _known(each.api_keys) for name, each in servers.items() if not roles[name].headless}
    prefills, decodes = ([name for name in keys if roles[name].stage == stage] for stage in ("prefill", "decode"))
    pairs = list(itertools.product(prefills, decodes))
    if proxy:
        pairs += [("the proxy", name) for name in (*prefills, *decodes)]
        keys["the proxy"] = _known([proxy.command.env.get(_OF_THE_PROXY, "")])
    for peer, name in pairs:
        if keys[peer] and keys[name] and keys[peer].isdisjoint(keys[name]):
            served = servers[name]
            where = served.where("api-key") if "api-key" in served.offsets else served.where("", "VLLM_API_KEY")
            remedy = f"Give every server the same key, and give it to the proxy as {_OF_THE_PROXY}."
            yield Problem(ApiKeysDiffer(peer), where, remedy, name)
            return


def _known(keys: list[str]) -> set[str]:
    """Return the keys, or none if one of them cannot be known."""
    if any(MARKS.search(key) or PLACEHOLDER.fullmatch(key) for key in keys):
        return set()
    return set(filter(None, keys))
