"""This module cuts a large cluster down to the ranks that run. docs/models.md says what is still judged in full."""

import copy
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from ascendsim.protocol.messages import Cut
from ascendsim.protocol.notes import LAYERS_CUT
from ascendsim.scenario.cluster import plan_cluster, replicas_of, sharing_devices, size_of, workers_of
from ascendsim.scenario.roles import connectors_of, roles_of
from ascendsim.scenario.schema import Instance, Scenario

MOST_UNCUT_WORKERS = 12
REAL_RANKS = 3  # These are ranks 0, 1 and the last of a stage that has followers.
_SIZE, _LOCAL = "data-parallel-size", "data-parallel-size-local"


class Rank(NamedTuple):
    """A rank is one engine of a data-parallel group."""

    number: int
    instance: str
    local: int  # This counts among the ranks of its instance.


def running_workers(scenario: Scenario) -> int:
    return sum(workers_of(each.args) for each in scenario.instances.values() if not each.configure_only)


def followed(scenario: Scenario) -> dict[str, int]:
    """Return the instances that may have followers, each with the number of TP and PCP ranks in one pipeline stage.

    With sharded sampling, each rank has tokens of its own. With KVPP, the ranks fetch each other's KV.
    A user's wrapper expects the real runner on each rank.
    """
    is_exact = scenario.scale == "full" or scenario.budget or scenario.slo or scenario.mocks.wrapper
    if is_exact or scenario.runner != "real" or any(sharing_devices(plan_cluster(scenario)).values()):
        return {}
    sizes = {}
    for name, instance in scenario.instances.items():
        args, extra = instance.args, instance.args.get("additional-config")
        size = size_of(args.get("tensor-parallel-size")) * size_of(args.get("prefill-context-parallel-size"))
        shares_layers = isinstance(extra, dict) and extra.get("enable_kvpp")
        ranks_differ = shares_layers or args.get("enable-batch-sharded-sampling")
        if size > REAL_RANKS and not ranks_differ and not instance.configure_only:
            sizes[name] = size
    return sizes


def at_full_scale(scenario: Scenario) -> Scenario:
    """Return the scenario for a command that counts or times the work, or that aims faults at every instance."""
    return scenario.model_copy(update={"scale": "full"})


def cut_down(scenario: Scenario) -> tuple[Scenario, Cut | None, list[str]]:
    """Return the scenario that runs, what its workers must know about the cut, and notes for the report."""
    is_large = running_workers(scenario) > MOST_UNCUT_WORKERS
    if scenario.scale == "full" or scenario.budget or scenario.slo or not (is_large or scenario.scale == "cut"):
        return scenario, None, []
    instances = dict(scenario.instances)
    notes = [LAYERS_CUT] if scenario.runner == "real" else []
    stages = {name: role.stage for name, role in roles_of(scenario).items()}
    shares: dict[str, float] = {}
    resized: dict[tuple[str, int], int] = {}  # This maps a stage and a group's full size to its new size.
    groups = data_parallel_groups(scenario) if is_large and _has_plain_traffic(scenario) else []
    for ranks in groups:
        names = list(dict.fromkeys(rank.instance for rank in ranks))
        full = len(ranks)
        kept = _ranks_to_keep(instances[names[0]].args, full)
        if kept >= full:
            continue
        for name in names:
            instances[name] = _with_ranks_below(kept, instances[name])
            shares[name] = kept / full
        resized[stages[names[0]], full] = kept
        notes.append(
            f"Only {kept} of the {full} data-parallel ranks of {names[0]} ran. The others' arguments, ports, "
            "ipc paths and devices were checked, and memory was counted as at full size."
        )
    instances = {name: _with_peer_sizes(each, resized, scenario) for name, each in instances.items()}
    changed = {name: each.args for name, each in scenario.instances.items() if each != instances[name]}
    cut = Cut(changed, shares, skips_idle_rounds=_has_plain_traffic(scenario))
    return scenario.model_copy(update={"instances": instances}), cut, notes


def _has_plain_traffic(scenario: Scenario) -> bool:
    """Return whether nothing may name an instance that no longer runs."""
    # A `preempt` fault does no harm if its instance does not run. It only does not fire.
    has_faults = any(fault.kind != "preempt" for fault in scenario.faults)
    return not has_faults and not any(each.via for each in scenario.workload.arrivals)


def _first_rank(args: Mapping[str, Any]) -> int:
    text = str(args.get("data-parallel-rank", args.get("data-parallel-start-rank", 0)))
    return int(text[:9]) if text.isdecimal() else 0


def data_parallel_groups(scenario: Scenario) -> list[list[Rank]]:
    """Return the ranks of each data-parallel group that has every rank exactly once. Any other runs as written."""
    groups: dict[tuple[object, ...], list[Rank]] = defaultdict(list)
    for name, instance in scenario.instances.items():
        args = instance.args
        size = size_of(args.get(_SIZE))
        if size == 1 or size_of(args.get("nnodes")) > 1 or instance.configure_only:
            continue
        replicas = replicas_of(args)
        meeting = (str(args.get("data-parallel-address")), str(args.get("data-parallel-rpc-port")))
        key = (size, name) if replicas == size else (size, *meeting)
        groups[key] += [Rank(_first_rank(args) + local, name, local) for local in range(replicas)]
    whole = []
    for (group_size, *_), ranks in groups.items():
        if len(ranks) == group_size and sorted(rank.number for rank in ranks) == list(range(len(ranks))):
            whole.append(sorted(ranks))
    return whole


def _ranks_to_keep(args: Mapping[str, Any], full: int) -> int:
    """Return the smallest divisor of the size that is at least 2, and that holds each group of fine-grained TP."""
    extra = args.get("additional-config")
    fine = extra.get("finegrained_tp_config") if isinstance(extra, dict) else None
    step = math.lcm(*map(size_of, fine.values())) if isinstance(fine, dict) else 1
    for count in range(2, full):
        if full % count == 0 and count % step == 0:
            return count
    return full


def _with_ranks_below(kept: int, instance: Instance) -> Instance:
    """Return the instance with only the ranks below `kept`. If it has none, it is only configured."""
    first = _first_rank(instance.args)
    if first >= kept:
        return instance.model_copy(update={"configure_only": True})
    changes: dict[str, Any] = {_SIZE: kept}
    if _LOCAL in instance.args:
        changes[_LOCAL] = min(replicas_of(instance.args), kept - first)
    return instance.model_copy(update={"args": instance.args | changes})


def _with_peer_sizes(instance: Instance, resized: Mapping[tuple[str, int], int], scenario: Scenario) -> Instance:
    """Change the sizes that a connector is told for each side. A size that was wrong stays wrong."""
    args = copy.deepcopy(instance.args)
    connectors = () if instance.configure_only else connectors_of(args, scenario)
    for connector in connectors:
        for stage, sizes in connector.extra.items():
            if isinstance(sizes, dict) and (kept := resized.get((stage, size_of(sizes.get("dp_size"))))):
                sizes["dp_size"] = kept
    return instance.model_copy(update={"args": args})
