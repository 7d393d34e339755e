"""This module finds what the scripts lack, so that no request can go the whole way. Each lack is a gap."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from ascendsim.findings import Gap
from ascendsim.preflight.planning.hosts import first_rank
from ascendsim.preflight.planning.servers import Served
from ascendsim.scenario.cluster import replicas_of, size_of
from ascendsim.scenario.roles import connectors_of, roles_of
from ascendsim.scenario.schema import Scenario

_MEETING = ("data-parallel-address", "data-parallel-rpc-port", "master-addr")
_OTHER_SIDE = {"prefill": ("decode", "kv_consumer"), "decode": ("prefill", "kv_producer")}


def missing_ranks(servers: Mapping[str, Served]) -> Iterator[tuple[list[str], Gap]]:
    """Yield each group of servers that would wait for ever, because the scripts do not start its other ranks."""
    groups: dict[tuple[tuple[str, ...], int, int], list[str]] = defaultdict(list)
    for name, served in servers.items():
        meeting = tuple(str(served.args.get(flag)) for flag in _MEETING)
        size = size_of(served.args.get("data-parallel-size"))
        nodes = size_of(served.args.get("nnodes"))
        groups[meeting, size, nodes].append(name)
    for (_, size, nodes), names in groups.items():
        started: list[int] = []
        for name in names:
            count = 1 if nodes > 1 else replicas_of(servers[name].args)
            first = first_rank(servers[name])
            started += range(first, first + count)
        needed, kind = (nodes, "node") if nodes > 1 else (size, "data-parallel rank")
        if len(started) < needed:
            missing = _as_ranges(sorted(set(range(needed)) - set(started)))
            what = (
                f"anything but the arguments of {', '.join(names)}. The scripts start {len(started)} of {needed} "
                f"{kind}s, and those would wait for the others"
            )
            remedy = f"Add the script that starts {kind} {missing} to the command line."
            yield names, Gap(what, names[0], servers[names[0]].where(), remedy=remedy)


def _as_ranges(numbers: list[int]) -> str:
    """Return sorted numbers in the form 0, 2-5."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    return ", ".join("-".join(map(str, run)) for run in runs)


def missing_side(scenario: Scenario, servers: Mapping[str, Served]) -> Gap | None:
    """Return a gap if a server hands its work to a side that the scripts do not start."""
    stages = {name: role.stage for name, role in roles_of(scenario).items()}
    of_text = set(stages.values()) - {"encode"}
    if not of_text:
        name = next(iter(stages))
        remedy = "Add the script of the server that takes the encoder's output to the command line."
        return Gap("any request. The scripts start only encoders", name, servers[name].where(), remedy=remedy)
    for name, stage in stages.items():
        if of_text == {stage} and stage in _OTHER_SIDE and _hands_off(name, scenario):
            other, role = _OTHER_SIDE[stage]
            what = f"the hand-off. The scripts start only a {stage} side, so no request went the whole way"
            remedy = f"Add the script of the {other} side, which has the role {role}, to the command line."
            return Gap(what, name, servers[name].where(), remedy=remedy)
    return None


def _hands_off(name: str, scenario: Scenario) -> bool:
    """Return whether an instance needs a peer. One that only uses a pool or offloads serves whole requests alone."""
    for connector in connectors_of(scenario.instances[name].args, scenario):
        if connector.kind != "kv":
            continue
        recipe = connector.recipe
        if recipe is None or (recipe.medium in ("handoff", None) and not recipe.children):
            return True
    return False
