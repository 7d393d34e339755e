"""This module turns a choice of values into a scenario."""

import copy
import random
from typing import Any

from ascendsim.fuzz.cases import Size
from ascendsim.fuzz.generate import ClusterProfile, draw
from ascendsim.matrix.caches import CACHES
from ascendsim.matrix.cells import Cell
from ascendsim.matrix.roles import SMALL_ENGINE
from ascendsim.protocol.fault_kinds import KINDS
from ascendsim.scenario.document import Document, Source
from ascendsim.scenario.loading import from_document
from ascendsim.scenario.presets import merged
from ascendsim.scenario.schema import Scenario
from ascendsim.search.values import Choice, Kinds, Value, all_names, kinds_of, name_of

CELL_TIMEOUT_S = 90  # A cell takes a few seconds, unless its target spins while a request hangs.
# The first request decodes alone, which leaves a rank idle or pads a graph. Then come four requests of unequal
# lengths. One of them is so long that its prefill takes two chunks.
_ARRIVALS = [
    {"at": at, "input_tokens": length, "output_tokens": output, "shared_prefix_tokens": 128}
    for at, length, output in ((0, 300, 24), (5, 250, 12), (5, 700, 5), (5, 1300, 8), (5, 384, 12))
]
_ONE_SERVER = {"instances": {"server": {"stage": "all", "args": SMALL_ENGINE}}, "workload": {"arrivals": _ARRIVALS}}
_DRAWN = ("requests", "input_tokens", "output_tokens", "shared_prefix_tokens", "prefixes", "concurrency")
_ODD_BATCH = 3
_USUAL_PACE_S, _USUAL_BLOCK = 0.03, 128
_FIRST_ADDRESS, _SECOND_ADDRESS = "198.18.0.1", "198.18.0.2"
# A request makes about so many of each kind of move, which a fault can hit.
_MOVES = {
    "handoff": {"transfer": 1.0, "message": 2.0},
    "pool": {"pool-lookup": 1.0, "pool-read": 0.5, "pool-write": 1.0},
}
_SIZES = {"tp_size": "tensor-parallel-size", "dp_size": "data-parallel-size", "pp_size": "pipeline-parallel-size"}


def cell_of(kinds: Kinds, choice: Choice) -> Cell:
    """Return the cell for a choice. It starts from the connector's scenario, and each value adds its settings."""
    names = all_names(kinds, choice)
    connector = kinds["connector"][names["connector"]]
    data: dict[str, Any] = copy.deepcopy(connector.scenario or _ONE_SERVER)
    _apply_cache(data, names["cache"], connector.medium)
    for kind, name in names.items():
        _apply_value(data, kinds[kind][name])
    _finish_instances(
        list(data["instances"].values()), is_apart=connector.medium != "encoder" and names["hosts"] != "shared"
    )
    if names["hosts"] == "split":
        _split(data["instances"])
    if "faults" in choice:
        _add_faults(data, connector, random.Random(name_of(choice)))
    scenario = from_document(Source(Document(name_of(choice), data)), ())
    if "traffic" in choice:
        scenario = _with_traffic(scenario, connector.medium, names["cache"], int(choice["traffic"]))
    return Cell(name_of(choice), dict(choice), scenario)


def largest_scenario() -> Scenario:
    """Return a scenario that needs about as much memory as the largest cell."""
    return cell_of(kinds_of({}), {"cache": "compressed", "parallel": "dp"}).scenario


def _with_traffic(scenario: Scenario, medium: str, cache: str, seed: int) -> Scenario:
    """Return the scenario with the requests, the faults and the size that `fuzz` draws for a seed."""
    has_small_blocks = cache not in ("compressed", "recurrent", "window") and medium != "offload"
    sizes: tuple[Size, ...] = ("as-given", "few-blocks", "one-at-a-time") if has_small_blocks else ("as-given",)
    cluster = ClusterProfile(_USUAL_PACE_S, _MOVES.get(medium, {}), sizes)
    drawn = draw(scenario, "real", cluster, seed).scenario(scenario, _USUAL_BLOCK)
    own = {
        key: getattr(scenario.workload, key) for key in {"sampling", "adapters"} & scenario.workload.model_fields_set
    }
    return drawn.model_copy(update={"workload": drawn.workload.model_copy(update=own)})


def _split(instances: dict[str, Any]) -> None:
    """Move the second half of the only server's ranks to another host."""
    first = instances["server"]
    first["env"] = first.get("env", {}) | {"VLLM_HOST_IP": _FIRST_ADDRESS}
    if "data-parallel-size" in first["args"]:
        first["args"] |= {"data-parallel-size-local": 1, "data-parallel-address": _FIRST_ADDRESS}
        first["args"]["data-parallel-rpc-port"] = 13389
        rank = {"data-parallel-start-rank": 1}
    else:
        first["args"] |= {"nnodes": 2, "master-addr": _FIRST_ADDRESS}
        rank = {"node-rank": 1}
    own = {"host": "node1", "args": {"headless": True, **rank}, "env": {"VLLM_HOST_IP": _SECOND_ADDRESS}}
    instances["second"] = merged(copy.deepcopy(first), own)


def _apply_cache(data: dict[str, Any], name: str, medium: str) -> None:
    """Add the arguments and the prompt lengths that this kind of cache needs, if it needs any."""
    if name not in CACHES:
        return
    args, workload = CACHES[name].for_medium(medium)
    data["workload"] |= workload
    for instance in data["instances"].values():
        instance["args"] |= args


def _apply_value(data: dict[str, Any], value: Value) -> None:
    """Add one value's settings to the scenario, and to the instances on the sides that it names."""
    if value.model:
        data["model"] = value.model
    if value.suffix:
        data["model"] += f"-{value.suffix}"
    if value.faults:
        data["faults"] = copy.deepcopy(value.faults)
    if value.device:
        data["device"] = value.device
    if value.frontend:
        data["frontend"] = value.frontend
    if "arrivals" in value.workload:
        data["workload"] = {key: each for key, each in data["workload"].items() if key not in _DRAWN}
    data["workload"] = merged(data["workload"], value.workload)
    sides = value.sides or ("prefill", "decode")
    named = [each for name, each in data["instances"].items() if name in value.sides and each["stage"] == "all"]
    for instance in named or data["instances"].values():
        if instance["stage"] == "all" or instance["stage"] in sides:
            instance.update(merged(instance, {"args": value.args, "env": value.env}))
            if value.beside:
                own = instance["args"]["kv-transfer-config"]
                both = {"kv_connector": "MultiConnector", "kv_role": own["kv_role"]}
                children = [own, {"kv_role": own["kv_role"], **copy.deepcopy(value.beside)}]
                instance["args"]["kv-transfer-config"] = both | {"kv_connector_extra_config": {"connectors": children}}
        if instance["stage"] == "decode":
            instance["args"] = merged(instance["args"], value.decode)
        if value.extra and "kv-transfer-config" in instance["args"]:
            extra = {"kv-transfer-config": {"kv_connector_extra_config": value.extra}}
            instance["args"] = merged(instance["args"], extra)


def _finish_instances(instances: list[dict[str, Any]], *, is_apart: bool) -> None:
    """Give each instance its host, and the settings that depend on several values."""
    args_by_stage = {each["stage"]: each["args"] for each in instances}
    for index, instance in enumerate(instances):
        if is_apart:
            instance["host"] = f"node{index}"
        _pad_graphs(instance["args"])
        _tell_sizes(instance["args"], args_by_stage)


def _add_faults(data: dict[str, Any], connector: Value, rng: random.Random) -> None:
    """Add faults to the scenario, and let its requests overlap."""
    decoding = [name for name, each in data["instances"].items() if not each["args"].get("headless")][-1]
    data["faults"] = _faults(rng, connector.medium, decoding)
    data["workload"].pop("concurrency", None)
    if "arrivals" not in data["workload"]:
        data["workload"]["rate"] = 200


def _pad_graphs(args: dict[str, Any]) -> None:
    """With speculative decoding, capture only one graph, so that smaller batches are padded.

    Otherwise each batch would exactly fill a graph of its own. The batch size is odd, so ranks cannot share it evenly.
    """
    drafts = args.get("speculative-config")
    if drafts and not args.get("enforce-eager"):
        sizes = {"cudagraph_capture_sizes": [_ODD_BATCH * (1 + drafts["num_speculative_tokens"])]}
        args["max-num-seqs"] = _ODD_BATCH
        args["compilation-config"] = args.get("compilation-config", {}) | sizes


def _tell_sizes(config: object, sides: dict[str, dict[str, Any]]) -> None:
    """Write each side's parallel sizes into the connectors that ask for them."""
    if isinstance(config, list):
        for inner in config:
            _tell_sizes(inner, sides)
    elif isinstance(config, dict):
        for key, inner in config.items():
            if key in sides and isinstance(inner, dict) and "tp_size" in inner:
                args = sides[key]
                inner |= {size: args[flag] for size, flag in _SIZES.items() if flag in args}
            else:
                _tell_sizes(inner, sides)


def _faults(rng: random.Random, medium: str, decoding: str) -> list[dict[str, Any]]:
    """Draw an abort, a preemption on the instance that decodes, and a failed move of KV if the cell moves any."""
    failures = [name for name, kind in KINDS.items() if kind.fails_in == medium]
    stages = ["queued", "prefill", "decode"]
    if failures:
        stages += ["kv-load"] * 2
    faults: list[dict[str, Any]] = [
        {"kind": "abort", "request": rng.randrange(1, 3), "during": rng.choice(stages)},
        {"kind": "preempt", "at": 0, "instance": decoding},
    ]
    if failures:
        faults.append({"kind": rng.choice(failures), "nth": rng.randint(1, 3)})
    return faults
